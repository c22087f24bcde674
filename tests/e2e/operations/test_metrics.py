"""The metrics and logs of the three servers, as they are deployed."""

import collections
import json

from prometheus_client.parser import text_string_to_metric_families

from tests.support.harness import cluster, kube, wait_until
from tests.support.servers.web import start_http_server

COMPONENTS = ("operator", "store", "cache")
INCREASING_METRICS = (
    "kyarn_applications_ended_total",
    "kyarn_containers_ended_total",
    "kyarn_application_start_seconds_count",
    "kyarn_container_allocate_seconds_count",
    "kyarn_container_launch_seconds_count",
    "kyarn_api_writes_total",
    "kyarn_store_log_lag_seconds_count",
    "kyarn_store_log_bytes_total",
    "kyarn_cache_lookups_total",
)


def list_server_pods():
    pods = (pod["metadata"] for component in COMPONENTS for pod in cluster.list_component_pods(component))
    return [pod["name"] for pod in pods if "deletionTimestamp" not in pod]


def sum_metrics():
    """Returns each metric's value, summed over its labels and over the servers."""
    totals = collections.Counter()
    for pod in list_server_pods():
        response = kube.send_request(
            "GET", kube.build_path("pods", cluster.SYSTEM.name, f"{pod}:8080") + "/proxy/metrics"
        )
        for family in text_string_to_metric_families(response.data.decode()):
            for sample in family.samples:
                totals[sample.name] += sample.value
    return totals


def test_an_application_increments_the_metrics_and_appears_in_the_json_log(namespace, host_address):
    before = sum_metrics()
    with start_http_server(host_address) as http_server:
        app = namespace.submit(
            "counted", "wc data", files=[{"name": "data", "url": http_server.add("/data", bytes(1 << 19))}]
        )
        app.wait_succeeded()
        app.wait_logs_stored()
    after = sum_metrics()
    assert [name for name in INCREASING_METRICS if after[name] <= before[name]] == []
    assert after["kyarn_leader"] == 1
    assert after["kyarn_applications"] and after["kyarn_queue_max"] and after["kyarn_store_used_bytes"]
    wait_until(lambda: sum_metrics()["kyarn_cache_used_bytes"] >= 1 << 19, "the cache to hold the file")

    logs = (
        kube.send_request("GET", kube.build_path("pods", cluster.SYSTEM.name, pod) + "/log").data
        for pod in list_server_pods()
    )
    lines = [json.loads(line) for log in logs for line in log.splitlines()]
    assert all({"time", "level", "logger", "message"} <= line.keys() for line in lines)
    assert "FINISHED" in [line["state"] for line in lines if line.get("namespace") == namespace.name]
