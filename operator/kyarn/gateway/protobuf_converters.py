"""Encodes the gateway's reports as Hadoop's protobuf messages."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from kyarn.api import amrm
from kyarn.api.ids import ApplicationId, AttemptId
from kyarn.api.quantities import parse_quantity, sum_cpu_and_memory
from kyarn.api.queue_tree import ROOT_QUEUE
from kyarn.gateway.reports import ApplicationReport, AttemptReport, QueueReport
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb

NOT_AVAILABLE = "N/A"
NODE_PORT = 8041
"""A placeholder for node ids. Nothing listens on it: each container is reached at its own pod."""
UNKNOWN_VALUE = -1
"""What YARN reports for a number that is not available."""


def format_expiry(report: ApplicationReport) -> tuple[str, int]:
    """Returns the application's expiry time in YARN's format, and the remaining seconds."""
    expiry, remaining_seconds = "UNLIMITED", -1
    if report.expire_time:
        expiry = datetime.fromtimestamp(report.expire_time // 1000, UTC).strftime("%Y-%m-%dT%H:%M:%S.000%z")
        remaining_seconds = 0 if report.ended else max(0, int(report.expire_time / 1000 - time.time()))
    return expiry, remaining_seconds


def _encode_lifetime(report: ApplicationReport) -> pb.AppTimeoutsMap:
    expiry, remaining_seconds = format_expiry(report)
    timeout = pb.ApplicationTimeout(
        application_timeout_type=pb.APP_TIMEOUT_LIFETIME, expire_time=expiry, remaining_time=remaining_seconds
    )
    return pb.AppTimeoutsMap(application_timeout_type=pb.APP_TIMEOUT_LIFETIME, application_timeout=timeout)


def _encode_resource_seconds(memory_seconds: int, vcore_seconds: int) -> list[pb.StringLongMap]:
    return [
        pb.StringLongMap(key=converters.MEMORY_MB, value=memory_seconds),
        pb.StringLongMap(key=converters.VCORES, value=vcore_seconds),
    ]


def _encode_usage(report: ApplicationReport) -> pb.ApplicationResourceUsageReport:
    allocated = converters.encode_resource({"memory": f"{report.allocated_mib}Mi", "cpu": str(report.allocated_vcores)})
    memory_seconds, vcore_seconds = report.get_resource_seconds(time.time())
    return pb.ApplicationResourceUsageReport(
        num_used_containers=report.containers,
        num_reserved_containers=0,  # kyarn makes no reservations
        used_resources=allocated,
        needed_resources=allocated,
        reserved_resources=converters.encode_resource({}),
        memory_seconds=memory_seconds,
        vcore_seconds=vcore_seconds,
        application_resource_usage_map=_encode_resource_seconds(memory_seconds, vcore_seconds),
        # Preempted resources are not measured, and a client would show absent fields as 0.
        preempted_memory_seconds=UNKNOWN_VALUE,
        preempted_vcore_seconds=UNKNOWN_VALUE,
        application_preempted_resource_usage_map=_encode_resource_seconds(UNKNOWN_VALUE, UNKNOWN_VALUE),
    )


def encode_application_report(report: ApplicationReport) -> pb.ApplicationReport:
    application_id = ApplicationId.parse(report.id)
    attempt_id = converters.encode_attempt_id(AttemptId(application_id, report.attempt)) if report.attempt else None
    return pb.ApplicationReport(
        applicationId=converters.encode_application_id(application_id),
        user=report.user,
        queue=report.queue,
        name=report.name,
        host=report.host or NOT_AVAILABLE,
        rpc_port=report.rpc_port,
        yarn_application_state=pb.YarnApplicationState.Value(report.state),
        trackingUrl=report.tracking_url or NOT_AVAILABLE,
        originalTrackingUrl=report.tracking_url or NOT_AVAILABLE,
        diagnostics=report.diagnostics,
        submitTime=report.start_time,
        startTime=report.start_time,
        launchTime=report.launch_time,
        finishTime=report.finish_time,
        final_application_status=pb.FinalApplicationStatus.Value(f"APP_{report.final_status}"),
        app_resource_Usage=_encode_usage(report),
        currentApplicationAttemptId=attempt_id,
        progress=report.progress,
        applicationType=report.type,
        applicationTags=report.tags,
        log_aggregation_status=pb.LogAggregationStatus.Value(f"LOG_{report.log_status}"),
        unmanaged_application=report.unmanaged,
        priority=pb.Priority(priority=report.priority),
        appTimeouts=[_encode_lifetime(report)],
    )


def encode_attempt_report(report: AttemptReport) -> pb.ApplicationAttemptReport:
    return pb.ApplicationAttemptReport(
        application_attempt_id=converters.encode_attempt_id(AttemptId.parse(report.id)),
        host=report.host or NOT_AVAILABLE,
        rpc_port=report.rpc_port,
        tracking_url=report.tracking_url or NOT_AVAILABLE,
        original_tracking_url=report.tracking_url or NOT_AVAILABLE,
        diagnostics=report.diagnostics,
        yarn_application_attempt_state=pb.YarnApplicationAttemptState.Value(f"APP_ATTEMPT_{report.state}"),
        am_container_id=converters.encode_container_id(report.master_container) if report.master_container else None,
        startTime=report.start_time,
        finishTime=report.finish_time,
    )


def encode_container_report(container: amrm.LiveContainer, cpu_per_vcore: str) -> pb.ContainerReport:
    return pb.ContainerReport(
        container_id=converters.encode_container_id(container.id),
        resource=converters.encode_resource(container.resources, cpu_per_vcore),
        node_id=pb.NodeId(host=container.host, port=container.port),
        priority=pb.Priority(priority=container.priority),
        creation_time=round(container.granted * 1000),
        diagnostics_info=container.diagnostics,
        log_url=NOT_AVAILABLE,
        container_exit_status=container.exit_status or 0,
        container_state=pb.C_RUNNING,  # as in YARN, even if it is only allocated
        node_http_address=f"http://{container.host}:{container.port}",
    )


def encode_node_report(node: amrm.NodeMessage) -> pb.NodeReport:
    return pb.NodeReport(
        nodeId=pb.NodeId(host=node.name, port=NODE_PORT),
        httpAddress=f"{node.name}:{NODE_PORT + 1}",
        rackName=f"/{node.zone or 'default-rack'}",
        used=converters.encode_resource(node.used),
        capability=converters.encode_resource(node.allocatable),
        numContainers=node.containers,
        node_state=pb.NS_RUNNING,
        health_report="",
        last_health_report_time=round(time.time() * 1000),
    )


def _encode_queue_statistics(
    report: QueueReport, applications: Sequence[ApplicationReport], cluster_resources: Mapping[str, str]
) -> pb.QueueStatistics:
    """For `yarn top`. Applications are counted in the gateway's namespace, and resources in all namespaces."""
    names = {queue.name for queue in report.walk_subtree()}
    state_counts = Counter(application.state for application in applications if application.queue in names)
    non_pending_count = sum(state_counts[state] for state in ("RUNNING", "FINISHED", "KILLED", "FAILED"))
    statuses = [child.status for child in report.children] if report.path == ROOT_QUEUE else [report.status]
    used, demand = (sum_cpu_and_memory([status.get(field, {}) for status in statuses]) for field in ("used", "demand"))
    limits = {name: report.status.get("max", {}).get(name, amount) for name, amount in cluster_resources.items()}
    allocated, pending, maximum = map(converters.encode_resource, (used, demand, limits))

    def count_pods(field: str) -> int:
        return sum(int(parse_quantity(status.get(field, {}).get("pods", "0"))) for status in statuses)

    return pb.QueueStatistics(
        numAppsSubmitted=state_counts.total(),
        numAppsPending=state_counts.total() - non_pending_count,
        numAppsRunning=state_counts["RUNNING"],
        numAppsCompleted=state_counts["FINISHED"],
        numAppsKilled=state_counts["KILLED"],
        numAppsFailed=state_counts["FAILED"],
        allocatedMemoryMB=allocated.memory,
        pendingMemoryMB=pending.memory,
        availableMemoryMB=max(0, maximum.memory - allocated.memory),
        allocatedVCores=allocated.virtual_cores,
        pendingVCores=pending.virtual_cores,
        availableVCores=max(0, maximum.virtual_cores - allocated.virtual_cores),
        allocatedContainers=count_pods("used"),
        pendingContainers=count_pods("demand"),
    )


def encode_queue_info(
    report: QueueReport, depth: int, applications: Sequence[ApplicationReport], cluster_resources: Mapping[str, str]
) -> pb.QueueInfo:
    """Includes `depth` levels of child queues, or all levels if `depth` is negative."""
    children = report.children if depth else []
    return pb.QueueInfo(
        queueName=report.name,
        queuePath=report.path,
        schedulerType="CapacityScheduler",
        state=pb.QueueState.Value(f"Q_{report.state}"),
        capacity=report.capacity,
        maximumCapacity=report.maximum_capacity,
        currentCapacity=report.current_capacity,
        queueStatistics=_encode_queue_statistics(report, applications, cluster_resources),
        childQueues=[encode_queue_info(child, depth - 1, applications, cluster_resources) for child in children],
    )
