"""Interprets a pod's status for its slot. This is the fallback when the sidecar cannot report. No I/O."""

from typing import NamedTuple

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager.runtime import timestamps

PROCESS_LOST = 154
"""YARN's exit code for a process whose exit was not observed."""
POD_LIMIT_EXCEEDED = 137
"""For a pod that the kubelet ended at its storage limit or its deadline."""
_STARTING_REASONS = {"ContainerCreating", "PodInitializing"}
_NODE_RESTART_REASONS = {"Unknown", "ContainerStatusUnknown"}
_START_ERROR_REASONS = {"StartError", "CreateContainerError", "RunContainerError", "ContainerCannotRun"}


class ContainerExit(NamedTuple):
    exit_status: int
    cause: str = ""


class TerminatedState(NamedTuple):
    code: int
    reason: str
    message: str


class PodStatus(NamedTuple):
    """The parts of a pod's status that the operator keeps."""

    node: str | None = None
    scheduled_at: float | None = None
    deletion_deadline: float | None = None
    """The pod's deletionTimestamp, if it is being deleted."""
    pending_reason: str | None = None
    """Why it has not started."""
    has_insufficient_resources: bool = False
    """kube-scheduler reports insufficient resources for it."""
    disruption: ContainerExit | None = None
    failed: bool = False
    terminal: bool = False
    """Its phase is Succeeded or Failed. kube-scheduler and ResourceQuota count it until then, shortly after its
    containers end."""
    main: TerminatedState | None = None
    sidecar: TerminatedState | None = None
    sidecar_started: bool = False
    lacks_shell: bool = False
    has_lost_sandbox: bool = False
    has_extra_containers: bool = False
    """It has user containers besides main, which keep it running after the slot has closed."""

    @property
    def has_ended(self) -> bool:
        return self.failed or bool(self.main and self.sidecar)

    @property
    def node_restarted(self) -> bool:
        return any(
            terminated and terminated.reason in _NODE_RESTART_REASONS for terminated in (self.main, self.sidecar)
        )


def _find_disruption(status: Json, conditions: dict[str, Json]) -> ContainerExit | None:
    target = conditions.get("DisruptionTarget", {})
    reason = status.get("reason") or (target.get("reason") if target.get("status") == "True" else None)
    if not reason:
        return None
    message = (status.get("message") or target.get("message") or "").strip()
    if reason in {"PreemptionByScheduler", "Preempting"}:
        return ContainerExit(ExitStatus.PREEMPTED, f"Its pod was preempted: {message}")
    if reason == "DeadlineExceeded" or (reason == "Evicted" and " exceed" in message and "limit" in message):
        # The pod exceeded its own limits. That would recur, so it must count as a failure.
        return ContainerExit(POD_LIMIT_EXCEEDED, f"The kubelet ended its pod: {message}")
    return ContainerExit(ExitStatus.ABORTED, f"Its pod was evicted ({reason}): {message}")


def _has_lost_sandbox(status: Json, conditions: dict[str, Json]) -> bool:
    """Whether the pod's sandbox died after one container was created and before the last one started.

    The kubelet creates no second sandbox for a pod with `restartPolicy: Never`, so the pod stays Pending forever.
    """
    containers = (*status.get("initContainerStatuses", []), *status.get("containerStatuses", []))
    no_sandbox = conditions.get("PodReadyToStartContainers", {}).get("status") == "False"
    return (
        status.get("phase") == "Pending"
        and no_sandbox
        and any(container.get("containerID") for container in containers)
    )


def parse_pod_status(pod: Json) -> PodStatus:
    status, deletion = pod.get("status", {}), pod["metadata"].get("deletionTimestamp")
    conditions = {condition["type"]: condition for condition in status.get("conditions", [])}
    scheduling = conditions.get("PodScheduled", {})
    problem = f"it has no node: {scheduling.get('message')}" if scheduling.get("status") == "False" else None
    terminated, running, lacks_shell = {}, set(), False
    for container in (*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])):
        name, state = container["name"], container.get("state", {})
        detail = state.get("waiting") or state.get("terminated") or {}
        reason, message = detail.get("reason", ""), detail.get("message", "").strip()
        if "terminated" in state:
            terminated[name] = TerminatedState(detail["exitCode"], reason, message)
        if "running" in state:
            running.add(name)
        elif reason not in _STARTING_REASONS and (detail.get("exitCode") or "waiting" in state):
            problem = f"container {name}: {reason}: {message}".removesuffix(": ")
        lacks_shell |= name == constants.MAIN_CONTAINER and reason in _START_ERROR_REASONS and "/bin/sh" in message
    return PodStatus(
        node=pod["spec"].get("nodeName"),
        scheduled_at=timestamps.parse_timestamp(scheduling["lastTransitionTime"])
        if scheduling.get("status") == "True"
        else None,
        deletion_deadline=timestamps.parse_timestamp(deletion) if deletion else None,
        pending_reason=problem,
        has_insufficient_resources=any(
            fragment in scheduling.get("message", "") for fragment in ("Insufficient", "Too many pods")
        ),
        disruption=_find_disruption(status, conditions),
        failed=status.get("phase") == "Failed",
        terminal=status.get("phase") in {"Succeeded", "Failed"},
        main=terminated.get(constants.MAIN_CONTAINER),
        sidecar=terminated.get(constants.SIDECAR_CONTAINER),
        sidecar_started=constants.SIDECAR_CONTAINER in running,
        lacks_shell=lacks_shell,
        has_lost_sandbox=_has_lost_sandbox(status, conditions),
        has_extra_containers=len(pod["spec"]["containers"]) > 2,
    )


def infer_container_exit(pod: PodStatus, container_id: str) -> ContainerExit:
    """Infer the exit of the container `container_id` from its pod, when the sidecar did not report it."""
    if pod.main and pod.main.message.startswith(f"exit {container_id} 0"):
        # This is the launcher's first line, so the command exited before anything stopped it.
        return ContainerExit(0)
    if pod.disruption:
        return pod.disruption
    if pod.deletion_deadline:
        return ContainerExit(ExitStatus.ABORTED, "Its pod was deleted.")
    if pod.node_restarted:
        return ContainerExit(ExitStatus.ABORTED, f"Its node, {pod.node}, restarted.")
    if pod.sidecar and pod.sidecar.code:
        code, reason, message = pod.sidecar
        return ContainerExit(PROCESS_LOST, f"Its sidecar died ({reason}, exit code {code}). {message}".strip())
    if pod.main and pod.main.reason == "OOMKilled":
        return ContainerExit(ExitStatus.KILLED_EXCEEDED_PMEM, "The kernel killed it for want of memory (OOMKilled).")
    if pod.main and pod.main.code:
        return ContainerExit(pod.main.code, f"The container main ended under it ({pod.main.reason}).")
    return ContainerExit(ExitStatus.ABORTED, "Its pod was lost.")
