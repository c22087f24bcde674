"""Applies a sidecar's status to its slot and containers. A status may repeat anything that an earlier one reported."""

from kyarn.api.ids import ContainerId
from kyarn.api.sidecar_protocol import NMContainerStatus, SidecarStatus
from kyarn.lifecycle import nm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.state import metrics
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import CommandChannel, Slot
from kyarn.manager.transitions import accounting, containers, file_versions, recycling, status_summary

MAX_MESSAGE_LENGTH = 4096


def handle_connect(context: RMContext, slot: Slot, channel: CommandChannel, status: SidecarStatus) -> None:
    """Handles the first status on a connection, which is a full one."""
    sidecar = slot.sidecar
    slot.attach_sidecar(channel, status)
    if not sidecar.has_reported:
        slot.restart_idle_timer(context.now())
        if sidecar.last_launched_id:
            context.last_reconnect_time = context.now()
    handle_status(context, slot, status)
    sidecar.mark_reported()
    if isinstance(app := slot.owner, RMApp):
        request_verification(app, slot)
        if slot.container:
            containers.send_pending_commands(context, app, slot.container)
        if slot.retired_at is not None:
            send_retire_command(context, slot)
    elif slot.pod.status.deletion_deadline and not sidecar.last_launched_id:
        send_retire_command(context, slot)  # the kubelet's SIGTERM is lost if it arrives while Python is starting
    elif slot.owner:
        sidecar.send({"type": "preload"})
    if slot.owner:
        slot.owner.enqueue()


def handle_disconnect(slot: Slot, channel: CommandChannel) -> None:
    if slot.sidecar.channel is channel:
        slot.sidecar.detach()
        if slot.owner:
            slot.owner.enqueue()


def request_verification(app: RMApp, slot: Slot) -> None:
    if slot.awaits_verification:
        slot.sidecar.send({"type": "verify", "adopter": app.uid})


def _drain_outdated_slots(context: RMContext, slot: Slot) -> None:
    """Also drains the pool's other slots, so that applications do not adopt and reject them one by one."""
    slot.drain(DrainReason.SOURCES_CHANGED)
    for pool in context.pools.values():
        for other in pool.slots.values() if pool.namespace == slot.namespace else ():
            if other.shape == slot.shape:
                other.drain_and_enqueue_owner(DrainReason.SOURCES_CHANGED)


def send_retire_command(context: RMContext, slot: Slot) -> None:
    wait_seconds = context.settings.log_wait_seconds
    slot.sidecar.send({"type": "retire", "logWaitSeconds": wait_seconds, "recycle": recycling.can_recycle(slot)})


def handle_status(context: RMContext, slot: Slot, status: SidecarStatus) -> None:
    was_ready, previous_drain_reason = slot.is_ready, slot.drain_reason
    slot.sidecar.record_status(status, context.now())
    if slot.sidecar.sources_unchanged is False and slot.drain_reason is None:
        _drain_outdated_slots(context, slot)
    if status["spent"]:
        slot.drain(DrainReason.SIDECAR_REQUESTED)
    log_status, log_diagnostics = status["logs"]
    logs_changed = slot.logs.update(log_status, log_diagnostics[:MAX_MESSAGE_LENGTH], status["closed"])
    if (owner := slot.owner) is None:
        return
    if isinstance(owner, RMApp):
        _update_application(context, owner, slot, status)
    if slot.is_ready and not was_ready:
        slot.restart_idle_timer(context.now())
        # A used slot gets its next container in an allocate call, which needs no reconcile.
        owner.enqueue_after(context.settings.slot_linger_seconds if slot.sidecar.last_launched_id else 0)
    if logs_changed or slot.drain_reason is not previous_drain_reason:
        owner.enqueue_after(0 if slot.drain_reason else 1)


def _update_application(context: RMContext, app: RMApp, slot: Slot, status: SidecarStatus) -> None:
    for report in status["containers"]:
        _handle_container_status(context, app, slot, report)
    if app.hadoop and "hadoop" in status and slot.hosted_attempt == app.status.attempt:
        app.hadoop.on_master_status(status["hadoop"])
    if slot.sidecar.last_launched_id:
        containers.send_assignment(context, app, slot)
    if versions := status.get("fileVersions"):
        file_versions.record_versions(context, app, slot, versions)
    if status["type"] != "ping":  # every change also arrives as a message of type status
        app.notify_waiters()


def _recover_container(context: RMContext, app: RMApp, slot: Slot, report: NMContainerStatus) -> RMContainer | None:
    grant, container_id = report["grant"], ContainerId.parse(report["id"])
    if grant["master"]:
        # A live master is recovered from its stored attempt, so this one's attempt has ended.
        slot.reserve_for_master(container_id.attempt.number)
        return None
    if container_id.attempt.application != app.id or report["id"] in app.containers or slot.container:
        return None
    container = RMContainer(
        id=report["id"],
        attempt_number=container_id.attempt.number,
        slot=slot,
        priority=grant["priority"],
        request_id=grant["requestId"],
        profile=grant["profile"],
        resources=grant["resources"],
        label=grant["label"],
        accounted_at=accounting.get_recovery_time(context, app, grant.get("time")),
        cpu_seconds=report["cpuSeconds"],  # the stored total already includes most of it
    )
    containers.recover_container(app, container)
    return container


def _handle_container_status(context: RMContext, app: RMApp, slot: Slot, report: NMContainerStatus) -> None:
    container_id, is_done = report["id"], report["state"] == nm_container.State.DONE
    container = slot.container if slot.container and slot.container.id == container_id else None
    if container is None and not slot.sidecar.has_reported and container_id not in app.completed_missing_ids:
        container = _recover_container(context, app, slot, report)
    if container is None:
        # The operator has already completed it, and the sidecar has missed the stop or the acknowledgement.
        if not is_done:
            containers.send_stop_command(
                slot, container_id, ContainerExit(ExitStatus.ABORTED, "It is no longer needed.")
            )
        elif container_id not in slot.sidecar.unacknowledged_ids:
            slot.sidecar.acknowledge_completion(container_id)
        return

    if container.is_master and (container.launch_command or report["started"] != container.started):
        app.enqueue()
    container.launch_command, container.started = None, report["started"]
    if container.started and container.launched_at is not None:
        metrics.LAUNCH_LATENCY[container.is_master].observe(context.now() - container.launched_at)
        container.launched_at = None
    _record_usage(app, slot, container, report)
    if is_done:
        _handle_container_exit(context, app, slot, container, report)


def _record_usage(app: RMApp, slot: Slot, container: RMContainer, report: NMContainerStatus) -> None:
    if slot.sidecar.has_reported:
        app.usage.cpu_seconds += max(0, report["cpuSeconds"] - container.cpu_seconds)
    status_summary.record_usage_sample(app, container, report["memoryBytes"], report["cpuMillis"])
    container.cpu_seconds = report["cpuSeconds"]
    # A 0.1.0 sidecar sends neither of these two keys.
    status_summary.record_memory_peak(app, report.get("peakMemoryBytes", 0))
    if (oom_kill_count := report.get("oomKills", 0)) > container.oom_kill_count:
        container.oom_kill_count = oom_kill_count
        app.status.oom_diagnostics = containers.describe_oom_kills(container)
        app.enqueue()


def _handle_container_exit(
    context: RMContext, app: RMApp, slot: Slot, container: RMContainer, report: NMContainerStatus
) -> None:
    exit_status, pod = report["exitStatus"], slot.pod.status
    container.stderr = report["stderr"][-MAX_MESSAGE_LENGTH:]
    container.got_sigterm = exit_status == ExitStatus.ABORTED and not container.requested_exit
    if exit_status is None or (container.got_sigterm and not (pod.disruption or pod.deletion_deadline)):
        # Only the pod's status has the reason. `slots.handle_slot_failures` waits for it.
        container.orphaned_at = container.orphaned_at or context.now()
        app.enqueue()
        return
    result = ContainerExit(exit_status, report["cause"][:MAX_MESSAGE_LENGTH])
    containers.complete_container(context, app, container, (container.got_sigterm and pod.disruption) or result)
