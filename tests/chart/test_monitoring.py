"""Checks the ServiceMonitor, the alerts, the dashboard and the manual against the metrics that the servers export."""

import json
import re

import pytest
import urllib3
import yaml
from prometheus_client import REGISTRY, generate_latest

import kyarn.filecache.metrics
import kyarn.store.server.metrics  # noqa: F401
from kyarn.manager.state.metrics import StateCollector
from kyarn.server import monitoring
from tests.support.chart import ROOT, WORKLOADS, get_pod_spec, render_chart
from tests.support.harness import wait_until
from tests.support.operator.cluster_harness import ClusterHarness
from tests.support.servers.process import find_free_ports, run_process
from tests.support.servers.web import start_http_server

ALL_ENABLED = {part: {"enabled": True, "labels": {"team": "ops"}} for part in ("serviceMonitor", "alerts", "dashboard")}
TARGET_LABELS = {"job", "pod", "component"}
MANUAL = (ROOT / "docs/operations/monitoring.md").read_text()


@pytest.fixture(scope="module")
def chart():
    return render_chart(monitoring=ALL_ENABLED, crds={"install": False})


@pytest.fixture(scope="module")
def registry():
    """The metrics of all three servers, in a cluster that has an invalid Queue."""
    harness = ClusterHarness(red={"guaranteed": {"cpu": 2}}, orphan={"parent": "nobody"})
    collector = StateCollector({("pods", "create"): 1}, lambda: True)
    collector.context = harness.context
    REGISTRY.register(collector)
    with harness.runner:
        yield REGISTRY
    REGISTRY.unregister(collector)


def list_alerts(chart):
    return [rule for group in chart["PrometheusRule/kyarn"]["spec"]["groups"] for rule in group["rules"]]


def list_panel_queries(chart):
    dashboard = json.loads(chart["ConfigMap/kyarn-dashboard"]["data"]["kyarn.json"])
    return [target["expr"] for panel in dashboard["panels"] for target in panel.get("targets", ())]


def test_nothing_is_added_by_default(chart):
    added = chart.keys() - render_chart(crds={"install": False}).keys()
    extras = {"ServiceMonitor/kyarn", "PrometheusRule/kyarn", "ConfigMap/kyarn-dashboard"}
    assert added == {"Service/kyarn-metrics", *extras}
    assert {chart[name]["metadata"]["labels"]["team"] for name in extras} == {"ops"}


def test_the_service_monitor_reaches_every_server(chart):
    monitor = chart["ServiceMonitor/kyarn"]["spec"]
    services = (resource for resource in chart.values() if resource["kind"] == "Service")
    (service,) = (
        candidate
        for candidate in services
        if monitor["selector"]["matchLabels"].items() <= candidate["metadata"]["labels"].items()
    )
    (port,) = service["spec"]["ports"]
    assert port["name"] == monitor["endpoints"][0]["port"]
    for workload in map(chart.get, WORKLOADS):
        assert service["spec"]["selector"].items() <= workload["spec"]["template"]["metadata"]["labels"].items()
        assert {"name": port["targetPort"], "containerPort": monitoring.PORT} in get_pod_spec(workload)["containers"][
            0
        ]["ports"]


def test_an_absent_store_raises_no_alert():
    rules = list_alerts(render_chart(monitoring=ALL_ENABLED, store={"enabled": False}, crds={"install": False}))
    assert rules and not [rule for rule in rules if "kyarn_store" in rule["expr"]]


def test_queries_name_only_metrics_and_labels_that_exist(chart, registry):
    labels = {sample.name: set(sample.labels) for family in registry.collect() for sample in family.samples}
    for query in [*(rule["expr"] for rule in list_alerts(chart)), *list_panel_queries(chart)]:
        used = set(re.findall(r"(\w+)(?:=~?|!=|!~)\"", query))
        used.update(*(group.split(", ") for group in re.findall(r"by \((.*?)\)", query)))
        stripped = re.sub(r"\{.*?\}|\[.*?\]|by \(.*?\)|\w+\(|\b(sum|min|max|and)\b", " ", query)
        names = set(re.findall(r"[a-z_]\w*", stripped))
        assert names and names <= labels.keys(), query
        assert used <= TARGET_LABELS.union(*map(labels.get, names)), query


def test_the_manual_lists_every_metric_and_alert(chart, registry):
    served = {
        family.name + "_total" * (family.type == "counter"): set(family.samples[0].labels) - {"le"}
        for family in registry.collect()
        if family.name.startswith("kyarn_")
    }
    rows = re.findall(r"^\| `(kyarn_\w+)` \|(.*?)\|", MANUAL, re.MULTILINE)
    assert {name: set(re.findall(r"\w+", labels)) for name, labels in rows} == served
    assert re.findall(r"^\| `(Kyarn\w+)`", MANUAL, re.MULTILINE) == [rule["alert"] for rule in list_alerts(chart)]


@pytest.mark.slow
def test_prometheus_evaluates_every_query_and_raises_the_right_alert(chart, registry, tmp_path):
    variables = {"$__rate_interval": "1m", "$queue": ".*", "$resource": "cpu"}
    panels = [re.sub(r"\$\w+", lambda name: variables[name[0]], query) for query in list_panel_queries(chart)]
    rules = list_alerts(chart) + [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(panels)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    (port,) = find_free_ports("127.0.0.1", 1)

    def query_prometheus(path, **fields):
        try:
            response = urllib3.request("GET", f"http://127.0.0.1:{port}/api/v1/{path}", fields=fields, retries=False)
        except urllib3.exceptions.HTTPError:
            return {}
        return response.json()["data"] if response.status == 200 else {}

    with start_http_server("127.0.0.1") as http_server:
        http_server.add("/metrics", generate_latest(registry))
        job = {"job_name": "kyarn", "static_configs": [{"targets": [http_server.url.removeprefix("http://")]}]}
        intervals = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = {"global": intervals, "rule_files": ["rules.yaml"], "scrape_configs": [job]}
        (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
        with run_process(["prometheus", f"--web.listen-address=127.0.0.1:{port}"], tmp_path):
            wait_until(
                lambda: query_prometheus("query", query="count_over_time(up[1m]) > 3").get("result"), "four scrapes", 60
            )
            (group,) = query_prometheus("rules")["groups"]
    assert {rule["health"] for rule in group["rules"]} == {"ok"}
    (alert,) = (alert for rule in group["rules"] for alert in rule.get("alerts", ()))
    assert "The spec of queue orphan is not in force" in alert["annotations"]["summary"]
