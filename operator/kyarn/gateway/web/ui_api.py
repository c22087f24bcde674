"""The JSON endpoints of the web UI's scripts in static/. Unlike the REST API, they may change with those scripts."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict
from urllib.parse import urlsplit

from aiohttp import web

from kyarn.api.constants import Json
from kyarn.api.quantities import parse_quantity, sum_cpu_and_memory
from kyarn.client.errors import NotFound, Unavailable
from kyarn.gateway import reports
from kyarn.gateway.application_cache import CachedApplication
from kyarn.gateway.client_rm_service import ClientService
from kyarn.gateway.reports import QueueReport
from kyarn.gateway.web.proxy import MasterUiProxy
from kyarn.gateway.web.request_context import RequestContext, wrap_blocking_handler
from kyarn.store.models import is_within_prefix

MAX_CONTAINERS = 200
_LIST_FIELDS = "id", "name", "user", "queue", "type", "tags", "state", "final_status", "start_time", "finish_time"


def _get_progress(entry: CachedApplication) -> float:
    """YARN reports 100% for every ended application. The UI shows the last progress of one that did not succeed."""
    return 1 if entry.app.succeeded else entry.app.progress / 100


def _encode_transitions(raw: Json) -> list[Json]:
    transitions = raw["status"].get("transitions", ())
    return [
        {"state": transition["state"], "time": reports.parse_epoch_millis(transition["time"])}
        for transition in transitions
    ]


def _parse_quantities(resources: dict[str, str]) -> dict[str, float]:
    return {name: float(parse_quantity(amount)) for name, amount in resources.items()}


def _flatten_queues(report: QueueReport, parent_maximum: dict[str, float], depth: int = 0) -> Iterator[Json]:
    """Yields the descendants of `report`, depth first. `parent_maximum` also limits each child."""
    for child in report.children:
        status = child.status
        queue_maximum = _parse_quantities(status.get("max", {}))
        effective_maximum = parent_maximum | {
            name: min(amount, parent_maximum.get(name, amount)) for name, amount in queue_maximum.items()
        }
        yield {
            "name": child.name,
            "depth": depth,
            "max": effective_maximum,
            "leaf": not child.children,
            "state": status.get("state", child.state),
            "running": status.get("runningApplications", 0),
            "waiting": status.get("waitingApplications", 0),
            "problems": [
                condition["message"] for condition in status.get("conditions", ()) if condition["status"] != "True"
            ],
        } | {kind: _parse_quantities(status.get(kind, {})) for kind in ("used", "guaranteed", "demand")}
        yield from _flatten_queues(child, effective_maximum, depth + 1)


class UiApi:
    def __init__(self, service: ClientService, proxy: MasterUiProxy) -> None:
        self._service = service
        self._proxy = proxy

    def get_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/ui/session", wrap_blocking_handler(lambda _: {"namespace": self._service.client.namespace})),
            web.get("/ui/apps", wrap_blocking_handler(self.list_applications)),
            web.get("/ui/apps/{app}", wrap_blocking_handler(self.get_application)),
            web.get("/ui/apps/{app}/containers", wrap_blocking_handler(self.list_containers)),
            web.get("/ui/queues", wrap_blocking_handler(self.list_queues)),
        ]

    def _get_entry(self, request: RequestContext) -> CachedApplication:
        if entry := self._service.cache.get_entry(request.application_id):
            return entry
        raise NotFound(
            f"there is no application {request.application_id} in namespace {self._service.client.namespace}"
        )

    def list_applications(self, request: RequestContext) -> Json:
        changes = self._service.cache.get_changes(request.get_query_string("cursor") or "")
        rows = [
            {field: getattr(entry.report, field) for field in _LIST_FIELDS} | {"progress": _get_progress(entry)}
            for entry in changes.entries
        ]
        return {
            "cursor": changes.cursor,
            "whole": changes.is_full_snapshot,
            "rows": rows,
            "removed": changes.removed_ids,
        }

    def get_application(self, request: RequestContext) -> Json:
        entry = self._get_entry(request)
        app, running_labels = entry.app, []
        indexes_by_task = {task["name"]: task.get("indexes") for task in app.raw["spec"].get("tasks", ())}
        if app.get_status_field("tasks"):
            with suppress(Unavailable):  # the page must also work while the operator is down
                containers = self._service.list_live_containers(app)
                running_labels = [
                    container.label for container in containers if container.label and container.state == "RUNNING"
                ]
        attempts = [
            {
                "number": attempt.number,
                "final_status": attempt.final_status,
                "node": attempt.node,
                "steps": _encode_transitions(attempt.raw),
            }
            | reports.build_attempt_report(attempt)._asdict()
            for attempt in entry.attempts
        ]
        return entry.report._asdict() | {
            "resource": app.name,
            "diagnostics": app.diagnostics,
            "progress": _get_progress(entry),
            "ended": entry.report.ended,
            "killing": bool(app.raw["spec"].get("kill")),
            "logs_pending": app.logs_pending,
            "log_diagnostics": app.get_status_field("logAggregationDiagnostics"),
            "peak_memory_bytes": app.get_status_field("usage", {}).get("peakMemoryBytes", 0),
            "page": self._proxy.build_link(entry, urlsplit(request.origin).port or 80),
            "steps": _encode_transitions(app.raw),
            "attempts": attempts,
            "tasks": [
                raw | asdict(counts) | {"indexes": indexes_by_task.get(counts.name)}
                for raw, counts in zip(app.get_status_field("tasks", []), app.task_counts, strict=True)
            ],
            "failures": app.get_status_field("taskFailures", []),
            "running": running_labels,
        }

    def list_containers(self, request: RequestContext) -> Json:
        """Sorts masters first, then running containers, then failed ones, then the rest; newest first in each group."""
        label = request.get_query_string("label") or ""
        all_reports = self._service.client.containers(self._get_entry(request).app)
        matching = [report for report in reversed(all_reports) if is_within_prefix(report.label or "", label)]
        if not label:
            matching.sort(key=lambda report: (not report.master, report.state == "COMPLETE", not report.exit_status))
        return {"total": len(matching), "containers": [asdict(report) for report in matching[:MAX_CONTAINERS]]}

    def list_queues(self, _: RequestContext) -> Json:
        root, nodes = self._service.get_root_queue(), self._service.get_cluster().nodes
        return {
            "cluster": _parse_quantities(root.status["guaranteed"]),
            "nodes": len(nodes),
            "own": _parse_quantities(sum_cpu_and_memory([node.used for node in nodes])),
            "queues": list(_flatten_queues(root, {})),
        }
