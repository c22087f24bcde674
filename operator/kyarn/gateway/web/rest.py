"""The ResourceManager's REST API, /ws/v1/cluster, implemented with the ClientService."""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from datetime import datetime
from importlib.metadata import version

from aiohttp import web

from kyarn.api.constants import Json
from kyarn.client.errors import Invalid, NotFound
from kyarn.gateway.client_rm_service import ClientService
from kyarn.gateway.filters import ApplicationFilter, TimeRange
from kyarn.gateway.reports import ApplicationReport
from kyarn.gateway.submissions import SubmitFunction
from kyarn.gateway.web import rest_converters, submission_schema
from kyarn.gateway.web.request_context import RequestContext, parse_integer, reject_invalid_input, wrap_blocking_handler
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb

BASE_PATH = "/ws/v1/cluster"
HADOOP_VERSION = "3.5.0"
"""The release whose API this implements. Tools read it to decide which calls to make."""
_STATES = pb.YarnApplicationState.keys()
_NODE_STATES = [state.removeprefix("NS_") for state in pb.NodeState.keys()]  # noqa: SIM118
_FINAL_STATUSES = "UNDEFINED", "SUCCEEDED", "FAILED", "KILLED", "ENDED"


def _parse_choices(values: Iterable[str], choices: Collection[str], description: str) -> list[str]:
    """Returns `values` in upper case. Raises Invalid if one is not among `choices`."""
    normalized = [value.upper() for value in values]
    for value in normalized:
        if value not in choices:
            raise Invalid(f"{value[:100]!r} is not {description}", f"use one of {', '.join(choices)}")
    return normalized


def _parse_time_range(request: RequestContext, name: str) -> TimeRange:
    begin, end = request.get_query_integer(f"{name}Begin") or 0, request.get_query_integer(f"{name}End")
    if begin < 0 or (end is not None and end < begin):
        raise Invalid(f"{name}Begin must be from 0 to {name}End")
    return begin, end


def _parse_filter(request: RequestContext, service: ClientService) -> ApplicationFilter:
    if (limit := request.get_query_integer("limit")) is not None and limit <= 0:
        raise Invalid("limit must be greater than 0")
    return ApplicationFilter(
        types=request.get_query_list("applicationTypes"),
        states=_parse_choices(request.get_query_list("states", "state"), _STATES, "a state"),
        final_statuses=_parse_choices(request.get_query_list("finalStatus"), _FINAL_STATUSES, "a final status"),
        users=request.get_query_list("user"),
        queues=service.resolve_queue_filter(request.get_query_list("queue")),
        tags=request.get_query_list("applicationTags"),
        name=request.get_query_string("name"),
        start_range=_parse_time_range(request, "startedTime"),
        finish_range=_parse_time_range(request, "finishedTime"),
        limit=limit,
    )


def _get_string_field(body: object, name: str) -> str:
    value = body.get(name) if isinstance(body, dict) else None
    if not (isinstance(value, str) and value.strip()):
        raise Invalid(f"the body needs {name}, as a non-empty string")
    return value.strip()


class RestApi:
    def __init__(self, service: ClientService, submit: SubmitFunction) -> None:
        self._service = service
        self._submit = submit
        self._start_time_ms = round(time.time() * 1000)

    def get_routes(self) -> list[web.RouteDef]:
        app, attempt = "/apps/{app}", "/apps/{app}/appattempts/{attempt}"
        handlers: list[tuple[str, str, Callable[[RequestContext], object]]] = [
            ("GET", "", self.get_info),
            ("GET", "/info", self.get_info),
            ("GET", "/metrics", self.get_metrics),
            ("GET", "/scheduler", self.get_scheduler),
            ("GET", "/nodes", self.list_nodes),
            ("GET", "/nodes/{node}", self.get_node),
            ("GET", "/appstatistics", self.get_statistics),
            ("GET", "/apps", self.list_applications),
            ("POST", "/apps", self.submit_application),
            ("POST", "/apps/new-application", self.create_application_id),
            ("GET", app, self.get_application),
            ("GET", f"{app}/state", lambda request: {"state": self._get_report(request).state}),
            ("PUT", f"{app}/state", self.kill_application),
            ("GET", f"{app}/queue", lambda request: {"queue": self._get_report(request).queue}),
            ("PUT", f"{app}/queue", self.move_application),
            ("GET", f"{app}/priority", lambda request: {"priority": self._get_report(request).priority}),
            ("PUT", f"{app}/priority", self.update_priority),
            ("GET", f"{app}/timeouts", self.list_timeouts),
            ("GET", f"{app}/timeouts/{{type}}", self.get_timeout),
            ("PUT", f"{app}/timeout", self.update_timeout),
            ("GET", f"{app}/appattempts", self.list_attempts),
            ("GET", attempt, self.get_attempt),
            ("GET", f"{attempt}/containers", self.list_containers),
            ("GET", f"{attempt}/containers/{{container}}", self.get_container),
            ("POST", "/containers/{container}/signal/{command}", self.signal_container),
        ]
        return [
            web.route(method, BASE_PATH + path + trailing_slash, wrap_blocking_handler(handler))
            for method, path, handler in handlers
            for trailing_slash in ("", "/")
        ]

    def _get_report(self, request: RequestContext) -> ApplicationReport:
        """Not read from the namespace watch, so that a caller sees its own changes."""
        return self._service.get_report(request.application_id)

    def get_info(self, _: RequestContext) -> Json:
        self._service.get_cluster()  # report ACTIVE only if the operator responds
        return {
            "clusterInfo": {
                "id": self._start_time_ms,
                "startedOn": self._start_time_ms,
                "state": "STARTED",
                "haState": "ACTIVE",
                "resourceManagerVersion": HADOOP_VERSION,
                "resourceManagerBuildVersion": f"kyarn {version('kyarn')}",
                "hadoopVersion": HADOOP_VERSION,
            }
        }

    def get_metrics(self, _: RequestContext) -> Json:
        reports, nodes = self._service.cache.list_reports(), self._service.get_cluster().nodes
        return {"clusterMetrics": rest_converters.encode_metrics(reports, nodes)}

    def get_scheduler(self, _: RequestContext) -> Json:
        return {"scheduler": {"schedulerInfo": rest_converters.encode_scheduler(self._service.get_root_queue())}}

    def list_nodes(self, request: RequestContext) -> Json:
        states = _parse_choices(request.get_query_list("states"), _NODE_STATES, "a node's state")
        nodes = map(rest_converters.encode_node, self._service.get_cluster().nodes)
        return {"nodes": {"node": [node for node in nodes if not states or node["state"] in states]}}

    def get_node(self, request: RequestContext) -> Json:
        id_or_name = request.path_parameters["node"]
        for node in map(rest_converters.encode_node, self._service.get_cluster().nodes):
            if id_or_name in (node["id"], node["nodeHostName"]):
                return {"node": node}
        raise NotFound(f"there is no node {id_or_name}")

    def get_statistics(self, request: RequestContext) -> Json:
        states = _parse_choices(request.get_query_list("states"), _STATES, "a state") or _STATES
        types = [name.lower() for name in request.get_query_list("applicationTypes")] or ["*"]
        reports = self._service.cache.list_reports()
        counts = Counter((report.state, name) for report in reports for name in {report.type.lower(), "*"})
        items = [{"state": state, "type": name, "count": counts[state, name]} for state in states for name in types]
        return {"appStatInfo": {"statItem": items}}

    def list_applications(self, request: RequestContext) -> Json:
        reports = _parse_filter(request, self._service).select_reports(self._service.cache.list_reports())
        infos = [rest_converters.encode_application(report, request.origin) for report in reports]
        if "timeouts" in map(str.lower, request.get_query_list("deSelects")):
            for info in infos:
                del info["timeouts"]
        return {"apps": {"app": infos}}

    def get_application(self, request: RequestContext) -> Json:
        return {"app": rest_converters.encode_application(self._get_report(request), request.origin)}

    def create_application_id(self, _: RequestContext) -> Json:
        maximum = converters.encode_maximum_allocation(self._service.get_cluster().maximum_allocation)
        return {
            "application-id": self._service.issue_application_id(),
            "maximum-resource-capability": rest_converters.encode_resource(maximum),
        }

    def submit_application(self, request: RequestContext) -> web.Response:
        context = submission_schema.parse_submission(request.parse_json_body())
        self._submit(context)
        application_id = converters.decode_application_id(context.application_id)
        return web.Response(status=202, headers={"Location": f"{request.origin}{BASE_PATH}/apps/{application_id}"})

    def kill_application(self, request: RequestContext) -> web.Response:
        state = _get_string_field(request.parse_json_body(), "state")
        _parse_choices([state], ["KILLED"], "a state that can be requested")
        self._service.kill_application(request.application_id)
        report = self._get_report(request)
        headers = {} if report.ended else {"Location": f"{request.origin}{BASE_PATH}/apps/{report.id}/state"}
        return web.json_response({"state": report.state}, status=200 if report.ended else 202, headers=headers)

    def move_application(self, request: RequestContext) -> Json:
        self._service.move_application(request.application_id, _get_string_field(request.parse_json_body(), "queue"))
        return {"queue": self._get_report(request).queue}

    def update_priority(self, request: RequestContext) -> Json:
        priority = parse_integer(request.parse_json_body().get("priority"), "priority")
        self._service.update_spec(request.application_id, priority=priority)
        return {"priority": self._get_report(request).priority}

    def list_timeouts(self, request: RequestContext) -> Json:
        return {"timeouts": {"timeout": [rest_converters.encode_timeout(self._get_report(request))]}}

    def get_timeout(self, request: RequestContext) -> Json:
        _parse_choices([request.path_parameters["type"]], ["LIFETIME"], "a type of timeout")
        return {"timeout": rest_converters.encode_timeout(self._get_report(request))}

    def update_timeout(self, request: RequestContext) -> Json:
        body = request.parse_json_body()
        timeout = body.get("timeout", body)
        _parse_choices([_get_string_field(timeout, "type")], ["LIFETIME"], "a type of timeout")
        with reject_invalid_input():
            expiry = datetime.fromisoformat(_get_string_field(timeout, "expiryTime"))
        if expiry.tzinfo is None:
            raise Invalid("expiryTime has no time zone", "write it as 2030-01-31T12:00:00.000+0000")
        self._service.set_expiry_time(request.application_id, expiry.timestamp(), time.time())
        return {"timeout": rest_converters.encode_timeout(self._get_report(request))}

    def list_attempts(self, request: RequestContext) -> Json:
        app, attempts = self._service.list_attempts(request.application_id)
        infos = [rest_converters.encode_attempt(attempt, app, request.origin) for attempt in attempts]
        return {"appAttempts": {"appAttempt": infos}}

    def get_attempt(self, request: RequestContext) -> Json:
        app, attempt = self._service.get_attempt(request.attempt_id)
        return {"appAttempt": rest_converters.encode_attempt(attempt, app, request.origin)}

    def list_containers(self, request: RequestContext) -> Json:
        app, containers = self._service.list_containers(request.attempt_id)
        infos = [rest_converters.encode_container(container, app, request.origin) for container in containers]
        return {"container": infos}

    def get_container(self, request: RequestContext) -> Json:
        container_id = request.container_id
        if container_id.attempt.application != request.attempt_id.application:
            raise Invalid(f"{container_id} does not belong to {request.application_id}")
        app, container = self._service.get_container(container_id)
        return {"container": rest_converters.encode_container(container, app, request.origin)}

    def signal_container(self, request: RequestContext) -> web.Response:
        (command,) = _parse_choices([request.path_parameters["command"]], pb.SignalContainerCommand.keys(), "a signal")
        signal_name = converters.SIGNAL_NAMES[pb.SignalContainerCommand.Value(command)]
        self._service.signal_container(request.container_id, signal_name)
        return web.Response()
