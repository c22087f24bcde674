"""Encodes the gateway's reports as the JSON objects of YARN's REST API."""

import time
from collections import Counter
from urllib.parse import quote

from kyarn.api import amrm
from kyarn.api.constants import Json
from kyarn.api.ids import ApplicationId
from kyarn.api.quantities import sum_cpu_and_memory
from kyarn.client.models import Application, Attempt
from kyarn.gateway import protobuf_converters, reports
from kyarn.gateway.client_rm_service import get_cpu_per_vcore
from kyarn.gateway.reports import ApplicationReport, QueueReport
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb

_PENDING_STATES = "NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED"


def encode_resource(resource: pb.Resource) -> Json:
    return {"memory": resource.memory, "vCores": resource.virtual_cores}


def _get_memory_and_vcores(resources: dict[str, str], cpu_per_vcore: str = "1") -> tuple[int, int]:
    resource = converters.encode_resource(resources, cpu_per_vcore)
    return resource.memory, resource.virtual_cores


def _get_now_millis() -> int:
    return round(time.time() * 1000)


def _build_logs_url(origin: str, container_id: str | None, user: str) -> str:
    return f"{origin}/node/containerlogs/{container_id}/{quote(user, safe='')}" if container_id else ""


def encode_timeout(report: ApplicationReport) -> Json:
    expiry, remaining = protobuf_converters.format_expiry(report)
    return {"type": "LIFETIME", "expiryTime": expiry, "remainingTimeInSeconds": remaining}


def encode_application(report: ApplicationReport, origin: str) -> Json:
    ended = report.ended
    memory_seconds, vcore_seconds = report.get_resource_seconds(time.time())
    info = {
        "id": report.id,
        "user": report.user,
        "name": report.name,
        "queue": report.queue,
        "state": report.state,
        "finalStatus": report.final_status,
        "progress": round(report.progress * 100, 2),
        "trackingUI": "History" if ended else "ApplicationMaster" if report.tracking_url else "UNASSIGNED",
        "trackingUrl": f"{origin}/proxy/{report.id}/",
        "diagnostics": report.diagnostics,
        "clusterId": ApplicationId.parse(report.id).timestamp,
        "applicationType": report.type,
        "applicationTags": ",".join(report.tags),
        "priority": report.priority,
        "startedTime": report.start_time,
        "launchTime": report.launch_time,
        "finishedTime": report.finish_time,
        "elapsedTime": max(0, (report.finish_time or _get_now_millis()) - report.start_time),
        "allocatedMB": -1 if ended else report.allocated_mib,
        "allocatedVCores": -1 if ended else report.allocated_vcores,
        "reservedMB": -1 if ended else 0,
        "reservedVCores": -1 if ended else 0,
        "runningContainers": -1 if ended else report.containers,
        "memorySeconds": memory_seconds,
        "vcoreSeconds": vcore_seconds,
        "logAggregationStatus": report.log_status,
        "unmanagedApplication": report.unmanaged,
        "timeouts": {"timeout": [encode_timeout(report)]},
    }
    if report.master_container:
        info["amContainerLogs"] = _build_logs_url(origin, report.master_container, report.user)
        info["amHostHttpAddress"] = origin.partition("//")[2]
    if report.host:
        info["amRPCAddress"] = f"{report.host}:{report.rpc_port}"
    return info


def encode_attempt(attempt: Attempt, app: Application, origin: str) -> Json:
    report = reports.build_attempt_report(attempt)
    return {
        "id": attempt.number,
        "appAttemptId": report.id,
        "appAttemptState": report.state,
        "startTime": report.start_time,
        "finishedTime": report.finish_time,
        "containerId": report.master_container or "",
        "nodeId": f"{attempt.node}:{protobuf_converters.NODE_PORT}" if attempt.node else "",
        # Tools request the logs from this address.
        "nodeHttpAddress": origin.partition("//")[2],
        "logsLink": _build_logs_url(origin, report.master_container, reports.get_user(app)),
        "diagnosticsInfo": report.diagnostics,
    }


def encode_container(container: amrm.LiveContainer, app: Application, origin: str) -> Json:
    (memory, vcores), start_time = (
        _get_memory_and_vcores(container.resources, get_cpu_per_vcore(app)),
        round(container.granted * 1000),
    )
    node_id = f"{container.node}:{protobuf_converters.NODE_PORT}"
    return {
        "containerId": container.id,
        "allocatedMB": memory,
        "allocatedVCores": vcores,
        "assignedNodeId": node_id,
        "nodeId": node_id,
        "priority": container.priority,
        "startedTime": start_time,
        "finishedTime": 0,
        "elapsedTime": _get_now_millis() - start_time if start_time else 0,
        "diagnosticsInfo": container.diagnostics,
        "logUrl": _build_logs_url(origin, container.id, reports.get_user(app)),
        "containerExitStatus": container.exit_status or 0,
        "containerState": "RUNNING",
        "nodeHttpAddress": origin,
    }


def encode_node(node: amrm.NodeMessage) -> Json:
    report = protobuf_converters.encode_node_report(node)
    used, capacity = encode_resource(report.used), encode_resource(report.capability)
    free = {name: max(0, capacity[name] - used[name]) for name in capacity}
    return {
        "id": f"{node.name}:{protobuf_converters.NODE_PORT}",
        "nodeHostName": node.name,
        "nodeHTTPAddress": report.httpAddress,
        "rack": report.rackName,
        "state": "RUNNING",
        "healthReport": "",
        "lastHealthUpdate": report.last_health_report_time,
        "numContainers": node.containers,
        "usedMemoryMB": used["memory"],
        "availMemoryMB": free["memory"],
        "usedVirtualCores": used["vCores"],
        "availableVirtualCores": free["vCores"],
        "usedResource": used,
        "availableResource": free,
        "totalResource": capacity,
    }


def encode_metrics(applications: list[ApplicationReport], nodes: list[amrm.NodeMessage]) -> Json:
    states = Counter(report.state for report in applications)
    used = _get_memory_and_vcores(sum_cpu_and_memory([node.used for node in nodes]))
    capacity = _get_memory_and_vcores(sum_cpu_and_memory([node.allocatable for node in nodes]))
    metrics = {
        "appsSubmitted": len(applications),
        "appsCompleted": states["FINISHED"],
        "appsPending": sum(states[state] for state in _PENDING_STATES),
        "appsRunning": states["RUNNING"],
        "appsFailed": states["FAILED"],
        "appsKilled": states["KILLED"],
        "containersAllocated": sum(node.containers for node in nodes),
        "containersReserved": 0,
        "totalNodes": len(nodes),
        "activeNodes": len(nodes),
    }
    for unit, allocated, total_amount in zip(("MB", "VirtualCores"), used, capacity, strict=True):
        metrics |= {f"allocated{unit}": allocated, f"total{unit}": total_amount, f"reserved{unit}": 0}
        metrics[f"available{unit}"] = max(0, total_amount - allocated)
    # An unschedulable node is not listed at all, so these counts are always 0.
    unreported_states = "lost", "unhealthy", "decommissioning", "decommissioned", "rebooted", "shutdown"
    return metrics | {f"{kind}Nodes": 0 for kind in unreported_states}


def encode_queue(report: QueueReport, cluster_resources: dict[str, str]) -> Json:
    status = report.status
    active, pending = status.get("runningApplications", 0), status.get("waitingApplications", 0)
    info = {
        "queueName": report.name,
        "queuePath": report.path,
        "state": report.state,
        "capacity": 100 * report.capacity,
        "usedCapacity": 100 * report.current_capacity,
        "maxCapacity": 100 * report.maximum_capacity,
        "absoluteCapacity": 100 * reports.compute_dominant_share(status.get("guaranteed", {}), cluster_resources, 0),
        "absoluteMaxCapacity": 100 * reports.compute_dominant_share(status.get("max", {}), cluster_resources, 1),
        "absoluteUsedCapacity": 100 * reports.compute_dominant_share(status.get("used", {}), cluster_resources, 0),
        "numApplications": active + pending,
        "resourcesUsed": encode_resource(converters.encode_resource(status.get("used", {}))),
    }
    if report.children:
        return info | {"queues": {"queue": [encode_queue(child, cluster_resources) for child in report.children]}}
    leaf_fields = {"numActiveApplications": active, "numPendingApplications": pending}
    return info | leaf_fields | {"type": "capacitySchedulerLeafQueueInfo"}


def encode_scheduler(root: QueueReport) -> Json:
    info = encode_queue(root, root.status["guaranteed"])
    root_fields = "queueName", "queuePath", "capacity", "usedCapacity", "maxCapacity", "queues"
    return {"type": "capacityScheduler"} | {name: info[name] for name in root_fields}
