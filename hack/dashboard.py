"""Writes the Grafana dashboard: `python hack/dashboard.py FILE`."""

import json
import sys
from pathlib import Path
from typing import Any

RATE_INTERVAL = "[$__rate_interval]"
QUEUE_SELECTOR = '{queue=~"$queue", resource="$resource"}'
DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
WIDTH, HEIGHT, COLUMNS = 8, 8, 3


def sum_by_labels(query: str, *labels: str) -> dict[str, str]:
    """Return {legend: query} for the sum of `query` by `labels`."""
    return {" ".join(f"{{{{{label}}}}}" for label in labels): f"sum by ({', '.join(labels)}) ({query})"}


def query_percentiles(name: str, *labels: str) -> dict[str, str]:
    buckets = f"sum by ({', '.join([*labels, 'le'])}) (rate({name}_bucket{RATE_INTERVAL}))"
    prefix = "".join(f"{{{{{label}}}}} " for label in labels)
    return {f"{prefix}p{percentile}": f"histogram_quantile({percentile / 100}, {buckets})" for percentile in (50, 99)}


def query_queue_share(limit: str) -> dict[str, str]:
    return sum_by_labels(f"kyarn_queue_used{QUEUE_SELECTOR} / ({limit} > 0)", "queue")


# Each row's panels: title, unit, and queries by legend.
ROWS: dict[str, list[tuple[str, str, dict[str, str]]]] = {
    "Work": [
        ("Active applications", "short", sum_by_labels('kyarn_applications{state!~"FINISHED|FAILED|KILLED"}', "state")),
        (
            "Applications ended",
            "opm",
            sum_by_labels(f"60 * rate(kyarn_applications_ended_total{RATE_INTERVAL})", "final_status"),
        ),
        ("Pods", "short", sum_by_labels("kyarn_slots", "phase")),
        ("Submission to RUNNING", "s", query_percentiles("kyarn_application_start_seconds")),
        ("Ask to grant", "s", query_percentiles("kyarn_container_allocate_seconds", "role")),
        ("Launch to start", "s", query_percentiles("kyarn_container_launch_seconds", "role")),
        ("Containers ended", "ops", sum_by_labels(f"rate(kyarn_containers_ended_total{RATE_INTERVAL}) > 0", "outcome")),
        ("Failed attempts", "opm", {"failed": f"60 * sum(rate(kyarn_attempts_failed_total{RATE_INTERVAL}))"}),
        (
            "Cluster in use",
            "percentunit",
            sum_by_labels("kyarn_cluster_used / (kyarn_cluster_capacity > 0)", "resource"),
        ),
    ],
    "Queues": [
        ("Use of the guarantee: $resource", "percentunit", query_queue_share("kyarn_queue_guaranteed")),
        ("Use of the maximum: $resource", "percentunit", query_queue_share("kyarn_queue_max")),
        ("Applications", "short", sum_by_labels('kyarn_queue_applications{queue=~"$queue"}', "queue", "state")),
    ],
    "Logs and files": [
        ("Log lag", "s", query_percentiles("kyarn_store_log_lag_seconds")),
        ("Pods with log trouble", "short", {"pods": "sum(kyarn_slots_with_log_trouble)"}),
        ("Fullest namespace in the store", "percentunit", {"of its quota": "max(kyarn_store_fullest_quota_ratio)"}),
        ("Cache lookups", "ops", sum_by_labels(f"rate(kyarn_cache_lookups_total{RATE_INTERVAL})", "result")),
        (
            "Traffic",
            "Bps",
            {
                "logs stored": f"sum(rate(kyarn_store_log_bytes_total{RATE_INTERVAL}))",
                "from caches": f"sum(rate(kyarn_cache_served_bytes_total{RATE_INTERVAL}))",
            },
        ),
        ("Kept", "bytes", {part: f"sum(kyarn_{part}_used_bytes)" for part in ("store", "cache", "shuffle")}),
    ],
    "kyarn itself": [
        ("Leader", "short", sum_by_labels("kyarn_leader", "pod")),
        (
            "Writes to the Kubernetes API",
            "ops",
            sum_by_labels(f"rate(kyarn_api_writes_total{RATE_INTERVAL})", "resource"),
        ),
        (
            "Warnings and errors",
            "opm",
            sum_by_labels(f"60 * rate(kyarn_complaints_total{RATE_INTERVAL})", "component", "level"),
        ),
        (
            "CPU cores",
            "short",
            sum_by_labels(f'rate(process_cpu_seconds_total{{job="kyarn"}}{RATE_INTERVAL})', "component"),
        ),
        ("Memory", "bytes", sum_by_labels('process_resident_memory_bytes{job="kyarn"}', "component")),
        (
            "The store's refusals and faults",
            "ops",
            sum_by_labels(f"rate(kyarn_store_refusals_total{RATE_INTERVAL}) > 0", "code")
            | {"faults": f"sum(rate(kyarn_store_faults_total{RATE_INTERVAL}))"},
        ),
    ],
}


def build_panels() -> list[dict[str, Any]]:
    panels: list[dict[str, Any]] = []
    top = 0
    for heading, row in ROWS.items():
        panels.append({"type": "row", "title": heading, "gridPos": {"x": 0, "y": top, "w": COLUMNS * WIDTH, "h": 1}})
        for index, (title, unit, queries) in enumerate(row):
            line, column = divmod(index, COLUMNS)
            panels.append(
                {
                    "type": "timeseries",
                    "title": title,
                    "datasource": DATASOURCE,
                    "gridPos": {"x": column * WIDTH, "y": top + 1 + line * HEIGHT, "w": WIDTH, "h": HEIGHT},
                    "fieldConfig": {"defaults": {"unit": unit, "min": 0}, "overrides": []},
                    "targets": [
                        {"refId": chr(ord("A") + number), "expr": query, "legendFormat": legend}
                        for number, (legend, query) in enumerate(queries.items())
                    ],
                }
            )
        top = panels[-1]["gridPos"]["y"] + HEIGHT
    return [{"id": number, **panel} for number, panel in enumerate(panels, 1)]


def build_variable(label: str, default_value: str, **options: bool) -> dict[str, Any]:
    query = f"label_values(kyarn_queue_used, {label})"
    fixed = {"type": "query", "datasource": DATASOURCE, "refresh": 2, "sort": 1}
    return {"name": label, "query": query, "current": {"value": default_value}, **fixed, **options}


if __name__ == "__main__":
    variables = [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        build_variable("queue", "$__all", multi=True, includeAll=True),
        build_variable("resource", "cpu"),
    ]
    dashboard = {
        "uid": "kyarn",
        "title": "kyarn",
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "30s",
        "time": {"from": "now-3h", "to": "now"},
        "templating": {"list": variables},
        "panels": build_panels(),
    }
    Path(sys.argv[1]).write_text(json.dumps(dashboard, indent=1) + "\n")
