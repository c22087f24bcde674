"""The responses that make `yarn logs` read from the store. They are served to no other client.

For an application that has ended, `yarn logs` would look for aggregated files in HDFS. For a running one, it requests
each container's logs from its node over HTTP. So this module reports every application as RUNNING, and reports as its
containers all those that have stored logs.
"""

import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import override

from aiohttp import web

from kyarn.api.constants import Json
from kyarn.api.ids import ApplicationId, ContainerId
from kyarn.client.errors import NotFound
from kyarn.client.service_proxy import translate_errors
from kyarn.gateway.application_client_protocol import ClientProtocol
from kyarn.gateway.client_rm_service import CONTAINER_KIND, ClientService
from kyarn.gateway.configuration import client_settings
from kyarn.gateway.protobuf_converters import NODE_PORT
from kyarn.gateway.submissions import SubmitFunction
from kyarn.gateway.web import server
from kyarn.gateway.web.logs import ContainerLogsApi
from kyarn.gateway.web.request_context import RequestContext, wrap_blocking_handler
from kyarn.hadoop import configuration, converters
from kyarn.hadoop import messages as pb
from kyarn.store.models import Selection, StoredContainer


class YarnLogsProtocol(ClientProtocol):
    def __init__(self, service: ClientService, submit: SubmitFunction, user: str) -> None:
        super().__init__(service, submit)
        self._user = user
        self.http_address = ""
        """HOST:PORT/KEY, once the routes are served. The client treats it as HOST:PORT, and appends its paths."""

    def get_routes(self) -> list[web.RouteDef]:
        # Before each request, Hadoop checks with OPTIONS whether it must authenticate, and with HEAD if the node is up.
        empty_response = wrap_blocking_handler(lambda _: web.Response())
        return [
            *(web.route(method, "/{path:.*}", empty_response) for method in ("OPTIONS", "HEAD")),
            web.get("/ws/v1/cluster/apps/{app}/appattempts", wrap_blocking_handler(self._list_attempts)),
            *ContainerLogsApi(self._service).get_routes(),
        ]

    def _list_stored_containers(
        self, application_id: ApplicationId | str, selection: Selection
    ) -> list[StoredContainer]:
        client = self._service.client
        with translate_errors("store"):
            return list(client.store().containers(client.locate(str(application_id))[0], selection))

    def _list_attempts(self, request: RequestContext) -> Json:
        masters = self._list_stored_containers(request.application_id, Selection(master=True))
        infos = [
            {"containerId": master.id, "nodeId": f"{master.node}:{NODE_PORT}", "nodeHttpAddress": self.http_address}
            for master in sorted(masters, key=lambda master: master.attempt)
        ]
        return {"appAttempts": {"appAttempt": infos}}

    def _encode_container_report(self, container: StoredContainer) -> pb.ContainerReport:
        return pb.ContainerReport(
            container_id=converters.encode_container_id(container.id),
            node_id=pb.NodeId(host=container.node, port=NODE_PORT),
            container_state=pb.C_RUNNING if container.ended is None else pb.C_COMPLETE,
            node_http_address=f"http://{self.http_address}",
        )

    @override
    def get_application_report(self, request: pb.GetApplicationReportRequest) -> pb.GetApplicationReportResponse:
        self._service.client.locate(str(converters.decode_application_id(request.application_id)), wait_for_logs=True)
        report = pb.ApplicationReport(
            applicationId=request.application_id, user=self._user, yarn_application_state=pb.RUNNING
        )
        return pb.GetApplicationReportResponse(application_report=report)

    @override
    def get_application_attempts(self, request: pb.GetApplicationAttemptsRequest) -> pb.GetApplicationAttemptsResponse:
        containers = self._list_stored_containers(converters.decode_application_id(request.application_id), Selection())
        attempt_ids = {container.attempt: ContainerId.parse(container.id).attempt for container in containers}
        reports = [
            pb.ApplicationAttemptReport(application_attempt_id=converters.encode_attempt_id(attempt_id))
            for attempt_id in attempt_ids.values()
        ]
        return pb.GetApplicationAttemptsResponse(application_attempts=reports)

    @override
    def get_containers(self, request: pb.GetContainersRequest) -> pb.GetContainersResponse:
        attempt_id = converters.decode_attempt_id(request.application_attempt_id)
        containers = self._list_stored_containers(attempt_id.application, Selection(attempt=attempt_id.number))
        return pb.GetContainersResponse(containers=map(self._encode_container_report, containers))

    @override
    def get_container_report(self, request: pb.GetContainerReportRequest) -> pb.GetContainerReportResponse:
        container_id = converters.decode_container_id(request.container_id)
        selection = Selection(containers=[str(container_id)])
        for container in self._list_stored_containers(container_id.attempt.application, selection):
            return pb.GetContainerReportResponse(container_report=self._encode_container_report(container))
        raise NotFound(f"no logs of {container_id} are stored", kind=CONTAINER_KIND)


@asynccontextmanager
async def serve_logs(
    service: ClientService, submit: SubmitFunction, user: str, host: str, conf_dir: Path
) -> AsyncIterator[YarnLogsProtocol]:
    """The client gets the path's secret key over its authenticated RPC and in `conf_dir`, which must be private."""
    protocol, key = YarnLogsProtocol(service, submit, user), secrets.token_hex(24)
    async with server.serve_web_app(server.build_keyed_web_app(key, protocol.get_routes()), host, 0) as port:
        protocol.http_address = f"{host}:{port}/{key}"
        forced = {"yarn.resourcemanager.webapp.address": protocol.http_address, "yarn.http.policy": "HTTP_ONLY"}
        yarn_site = conf_dir / client_settings.YARN_SITE
        yarn_site.write_bytes(configuration.amend_file(yarn_site, forced=forced, defaults={}))
        yield protocol
