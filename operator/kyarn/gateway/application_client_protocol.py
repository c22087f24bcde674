"""Hadoop's ApplicationClientProtocol, implemented with the ClientService. Each call runs in a worker thread."""

import base64
import time
from collections.abc import Callable
from datetime import datetime

from google.protobuf.message import Message

from kyarn.api.ids import ApplicationId
from kyarn.client.errors import Conflict, Forbidden, KyarnError, NotFound, Unavailable
from kyarn.client.models import Application
from kyarn.gateway import protobuf_converters, reports
from kyarn.gateway.client_rm_service import ATTEMPT_KIND, CONTAINER_KIND, ClientService, get_cpu_per_vcore
from kyarn.gateway.filters import ApplicationFilter
from kyarn.gateway.submissions import SubmitFunction
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials
from kyarn.hadoop.errors import RemoteError

_UNLIMITED_DEPTH = -1
_JAVA_EXCEPTIONS: dict[type[KyarnError], str] = {
    NotFound: "ApplicationNotFoundException",
    Unavailable: "RetriableException",
}


def _format_application_id(message: pb.ApplicationId) -> str:
    return str(converters.decode_application_id(message))


def _decode_filter(request: pb.GetApplicationsRequest, service: ClientService) -> ApplicationFilter:
    return ApplicationFilter(
        types=request.application_types,
        states=[pb.YarnApplicationState.Name(state) for state in request.application_states],
        users=request.users,
        queues=service.resolve_queue_filter(request.queues),
        tags=request.applicationTags,
        name=request.name if request.HasField("name") else None,
        start_range=(request.start_begin, request.start_end if request.HasField("start_end") else None),
        finish_range=(request.finish_begin, request.finish_end if request.HasField("finish_end") else None),
        limit=request.limit if request.HasField("limit") else None,
    )


class ClientProtocol:
    """Each public method but `dispatch_call` is named after a method in application_client.proto: do not rename it."""

    def __init__(self, service: ClientService, submit: SubmitFunction) -> None:
        self._service = service
        self._submit = submit

    def dispatch_call(self, handler_name: str, request: Message) -> Message:
        handler: Callable[[Message], Message] = getattr(self, handler_name)
        try:
            return handler(request)
        except KyarnError as error:
            exception = _JAVA_EXCEPTIONS.get(type(error), "YarnException")
            if isinstance(error, NotFound) and error.kind in {ATTEMPT_KIND, CONTAINER_KIND}:
                exception = f"{error.kind}NotFoundException"
            raise RemoteError(exception, f"{error}; {error.hint}" if error.hint else str(error)) from None

    # Applications

    def get_new_application(self, _: pb.GetNewApplicationRequest) -> pb.GetNewApplicationResponse:
        return pb.GetNewApplicationResponse(
            application_id=converters.encode_application_id(ApplicationId.parse(self._service.issue_application_id())),
            maximumCapability=converters.encode_maximum_allocation(self._service.get_cluster().maximum_allocation),
        )

    def submit_application(self, request: pb.SubmitApplicationRequest) -> pb.SubmitApplicationResponse:
        self._submit(request.application_submission_context)
        return pb.SubmitApplicationResponse()

    def _fetch_master_token(self, app: Application) -> pb.Token | None:
        try:
            reply = self._service.call_operator("attempt-token", app, write=True)
        except Conflict, Forbidden:
            return None  # the attempt has just ended, or the user has read-only access
        credentials = Credentials.parse(base64.b64decode(reply.get("hadoopCredentials", "")))
        return next(map(converters.encode_token, credentials.tokens.values()), None)

    def get_application_report(self, request: pb.GetApplicationReportRequest) -> pb.GetApplicationReportResponse:
        application_id = _format_application_id(request.application_id)
        app, attempt = self._service.cache.read_application(application_id)
        report = reports.build_application_report(app, attempt, application_id)
        message = protobuf_converters.encode_application_report(report)
        if report.unmanaged and attempt and attempt.state == "LAUNCHED" and (token := self._fetch_master_token(app)):
            message.am_rm_token.CopyFrom(token)
        return pb.GetApplicationReportResponse(application_report=message)

    def get_applications(self, request: pb.GetApplicationsRequest) -> pb.GetApplicationsResponse:
        matching = _decode_filter(request, self._service).select_reports(self._service.cache.list_reports())
        return pb.GetApplicationsResponse(applications=map(protobuf_converters.encode_application_report, matching))

    def force_kill_application(self, request: pb.KillApplicationRequest) -> pb.KillApplicationResponse:
        has_ended = self._service.kill_application(_format_application_id(request.application_id))
        return pb.KillApplicationResponse(is_kill_completed=has_ended)

    def move_application_across_queues(
        self, request: pb.MoveApplicationAcrossQueuesRequest
    ) -> pb.MoveApplicationAcrossQueuesResponse:
        self._service.move_application(_format_application_id(request.application_id), request.target_queue)
        return pb.MoveApplicationAcrossQueuesResponse()

    def update_application_priority(
        self, request: pb.UpdateApplicationPriorityRequest
    ) -> pb.UpdateApplicationPriorityResponse:
        application_id = _format_application_id(request.applicationId)
        self._service.update_spec(application_id, priority=request.applicationPriority.priority)
        effective_priority = self._service.get_report(application_id).priority
        return pb.UpdateApplicationPriorityResponse(applicationPriority=pb.Priority(priority=effective_priority))

    def update_application_timeouts(
        self, request: pb.UpdateApplicationTimeoutsRequest
    ) -> pb.UpdateApplicationTimeoutsResponse:
        application_id = _format_application_id(request.applicationId)
        for timeout in request.application_timeouts:
            try:
                expiry = datetime.strptime(timeout.expire_time, "%Y-%m-%dT%H:%M:%S.%f%z")
            except ValueError:
                raise RemoteError("YarnException", "Expire time is not in ISO8601 format") from None
            self._service.set_expiry_time(application_id, expiry.timestamp(), time.time())
            report = self._service.get_report(application_id)
            # The client compares the strings, and takes any difference to mean that the queue capped the lifetime.
            if report.expire_time and report.expire_time < round(expiry.timestamp() * 1000):
                timeout.expire_time, _ = protobuf_converters.format_expiry(report)
        return pb.UpdateApplicationTimeoutsResponse(application_timeouts=request.application_timeouts)

    # Attempts

    def get_application_attempt_report(
        self, request: pb.GetApplicationAttemptReportRequest
    ) -> pb.GetApplicationAttemptReportResponse:
        _, attempt = self._service.get_attempt(converters.decode_attempt_id(request.application_attempt_id))
        message = protobuf_converters.encode_attempt_report(reports.build_attempt_report(attempt))
        return pb.GetApplicationAttemptReportResponse(application_attempt_report=message)

    def get_application_attempts(self, request: pb.GetApplicationAttemptsRequest) -> pb.GetApplicationAttemptsResponse:
        _, attempts = self._service.list_attempts(_format_application_id(request.application_id))
        messages = map(protobuf_converters.encode_attempt_report, map(reports.build_attempt_report, attempts))
        return pb.GetApplicationAttemptsResponse(application_attempts=messages)

    def fail_application_attempt(self, request: pb.FailApplicationAttemptRequest) -> pb.FailApplicationAttemptResponse:
        app, attempt = self._service.get_attempt(converters.decode_attempt_id(request.application_attempt_id))
        self._service.call_operator("fail-attempt", app, write=True, attempt=attempt.number)
        return pb.FailApplicationAttemptResponse()

    # Containers

    def get_containers(self, request: pb.GetContainersRequest) -> pb.GetContainersResponse:
        app, containers = self._service.list_containers(converters.decode_attempt_id(request.application_attempt_id))
        cpu_per_vcore = get_cpu_per_vcore(app)
        messages = [protobuf_converters.encode_container_report(container, cpu_per_vcore) for container in containers]
        return pb.GetContainersResponse(containers=messages)

    def get_container_report(self, request: pb.GetContainerReportRequest) -> pb.GetContainerReportResponse:
        app, container = self._service.get_container(converters.decode_container_id(request.container_id))
        message = protobuf_converters.encode_container_report(container, get_cpu_per_vcore(app))
        return pb.GetContainerReportResponse(container_report=message)

    def signal_to_container(self, request: pb.SignalContainerRequest) -> pb.SignalContainerResponse:
        container_id = converters.decode_container_id(request.container_id)
        self._service.signal_container(container_id, converters.SIGNAL_NAMES[request.command])
        return pb.SignalContainerResponse()

    # The cluster and its queues

    def get_cluster_metrics(self, _: pb.GetClusterMetricsRequest) -> pb.GetClusterMetricsResponse:
        node_count = len(self._service.get_cluster().nodes)
        metrics = pb.YarnClusterMetrics(num_node_managers=node_count, num_active_nms=node_count)
        return pb.GetClusterMetricsResponse(cluster_metrics=metrics)

    def get_cluster_nodes(self, request: pb.GetClusterNodesRequest) -> pb.GetClusterNodesResponse:
        if request.nodeStates and pb.NS_RUNNING not in request.nodeStates:
            return pb.GetClusterNodesResponse()
        nodes = self._service.get_cluster().nodes
        return pb.GetClusterNodesResponse(nodeReports=map(protobuf_converters.encode_node_report, nodes))

    def get_cluster_node_labels(self, _: pb.GetClusterNodeLabelsRequest) -> pb.GetClusterNodeLabelsResponse:
        return pb.GetClusterNodeLabelsResponse()

    def get_queue_info(self, request: pb.GetQueueInfoRequest) -> pb.GetQueueInfoResponse:
        (name,) = self._service.resolve_queue_filter([request.queueName])
        root = self._service.get_root_queue()
        queue = next((candidate for candidate in root.walk_subtree() if candidate.name == name), None)
        if queue is None:
            return pb.GetQueueInfoResponse()  # YARN's response for an unknown queue
        depth = (_UNLIMITED_DEPTH if request.recursive else 1) if request.includeChildQueues else 0
        applications = self._service.cache.list_reports()
        info = protobuf_converters.encode_queue_info(queue, depth, applications, root.status["guaranteed"])
        if request.includeApplications:
            names = {descendant.name for descendant in queue.walk_subtree()}
            active = (report for report in applications if report.queue in names and not report.ended)
            info.applications.extend(map(protobuf_converters.encode_application_report, active))
        return pb.GetQueueInfoResponse(queueInfo=info)

    def get_queue_user_acls(self, _: pb.GetQueueUserAclsInfoRequest) -> pb.GetQueueUserAclsInfoResponse:
        queues = self._service.get_root_queue().walk_subtree()
        acls = [pb.QueueUserACLInfo(queueName=queue.name, userAcls=[pb.QACL_SUBMIT_APPLICATIONS]) for queue in queues]
        return pb.GetQueueUserAclsInfoResponse(queueUserAcls=acls)

    def get_resource_type_info(self, _: pb.GetAllResourceTypeInfoRequest) -> pb.GetAllResourceTypeInfoResponse:
        resource_types = converters.encode_resource_types(
            node.allocatable for node in self._service.get_cluster().nodes
        )
        return pb.GetAllResourceTypeInfoResponse(resource_type_info=resource_types)

    def get_resource_profiles(self, _: pb.GetAllResourceProfilesRequest) -> pb.GetAllResourceProfilesResponse:
        raise RemoteError("YARNFeatureNotEnabledException", "Resource profile is not enabled")

    def get_resource_profile(self, _: pb.GetResourceProfileRequest) -> pb.GetResourceProfileResponse:
        raise RemoteError("YARNFeatureNotEnabledException", "Resource profile is not enabled")
