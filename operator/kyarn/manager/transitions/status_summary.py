"""The parts of an application's status that summarize its slots: diagnostics, usage and log aggregation."""

from kyarn.api.status import Usage
from kyarn.lifecycle.rm_app import State
from kyarn.manager.scheduling import pending_diagnostics, slot_matching
from kyarn.manager.scheduling.slot_matching import SlotMatch
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.manager.state.slot import Slot
from kyarn.manager.transitions import accounting

USAGE_SECONDS = 10
"""The minimum interval between two writes that only update usage."""
RECOVERY_SECONDS = 120
"""How long after a restart the stored usage is kept, while a sidecar has not reported."""
_OPEN_LOG_STATUSES = {"NOT_START", "RUNNING", "RUNNING_WITH_FAILURE"}
_MIN_MEMORY_CHANGE_BYTES = 16 << 20
_MIN_CPU_CHANGE_MILLIS = 100
_NO_USAGE = Usage()


def update_summary(context: RMContext, app: RMApp) -> Deadline:
    deadline = min(_update_diagnostics(context, app), _update_usage(context, app))
    _update_log_status(app)
    return deadline


def _describe_pending_reason(app: RMApp, match: SlotMatch) -> str | None:
    if match.shortfalls and app.pod_creation_error:
        return f"the API server refuses its pod: {app.pod_creation_error}"
    queue_reason = app.pending_diagnostic.message if app.pending_diagnostic else None
    retiring = (slot for slot in app.slots.values() if slot.retired_at is not None and slot.logs.final_status is None)
    failing = (slot for slot in retiring if slot.logs.status == "RUNNING_WITH_FAILURE")
    if queue_reason and (blocked := next(failing, None)):
        queue_reason += f"; pod {blocked.name} has finished, and is waiting to store its logs"
        queue_reason += f": {blocked.logs.diagnostics}"
    starting = [slot for _, slot in match.pairs if not (slot.sidecar.is_idle or slot.sidecar.last_launched_id)]
    for slot in starting:
        if slot.pod.status.pending_reason and not slot.pod.status.lacks_shell:
            pod_reason = f"pod {slot.name} cannot start: {slot.pod.status.pending_reason}"
            return f"{queue_reason}; {pod_reason}" if queue_reason else pod_reason
    return (app.pod_warning if starting else None) or queue_reason


def _update_diagnostics(context: RMContext, app: RMApp) -> Deadline:
    status = app.status
    waits_for_master = status.state is State.ACCEPTED and (app.attempt or status.attempt == 1)
    if not (waits_for_master or status.state is State.RUNNING):
        return NEVER
    app.pending_diagnostic = pending_diagnostics.get_pending_diagnostic(context, app)
    reason = _describe_pending_reason(app, slot_matching.match_free_slots(context, app))
    if waits_for_master:
        action = "register" if app.master.mode == "Unmanaged" else "start"
        lines = [f"Waiting for the master's pod: {reason}" if reason else f"Waiting for the master to {action}."]
        if (previous := app.attempts.get(status.attempt - 1)) and previous.status.diagnostics:
            lines.append(f"Attempt {previous.number} failed. {previous.status.diagnostics}")
        status.diagnostics = "\n".join(lines)
    else:
        optional_lines = [app.launch_rejection, reason and f"Waiting for containers: {reason}", status.oom_diagnostics]
        status.diagnostics = "\n".join(filter(None, optional_lines)) or None
    return app.pending_diagnostic.expires_at if app.pending_diagnostic else NEVER


def _exceeds_threshold(stored_value: int, value: int, min_change: int) -> bool:
    return abs(value - stored_value) > max(min_change, stored_value // 4)


def _has_significant_usage_change(app: RMApp) -> bool:
    """Usage changes with every sample. Only a significant change causes a write; others are stored with the next."""
    usage, stored = app.usage, app.stored.usage or _NO_USAGE
    return (
        usage.containers != stored.containers
        or (stored is not _NO_USAGE and usage.allocated_memory_mib != stored.allocated_memory_mib)
        or _exceeds_threshold(stored.peak_memory_bytes, usage.peak_memory_bytes, _MIN_MEMORY_CHANGE_BYTES)
        or bool(usage.memory_bytes and not stored.memory_bytes)
        or _exceeds_threshold(stored.memory_bytes, usage.memory_bytes, _MIN_MEMORY_CHANGE_BYTES)
        or _exceeds_threshold(stored.cpu_millis, usage.cpu_millis, _MIN_CPU_CHANGE_MILLIS)
    )


def record_usage_sample(app: RMApp, container: RMContainer, memory_bytes: int, cpu_millis: int) -> None:
    """Every ping has a sample, and few justify a reconcile. A reconcile computes the totals again."""
    usage, is_first = app.usage, not container.memory_bytes
    usage.memory_bytes += memory_bytes - container.memory_bytes
    usage.cpu_millis += cpu_millis - container.cpu_millis
    container.memory_bytes, container.cpu_millis = memory_bytes, cpu_millis
    is_new_peak = usage.memory_bytes > usage.peak_memory_bytes
    if memory_bytes and (is_first or is_new_peak or _has_significant_usage_change(app)):
        app.enqueue_after(1)


def record_memory_peak(app: RMApp, peak_memory_bytes: int) -> None:
    """Records the kernel's peak for one container, which sampling can miss."""
    if peak_memory_bytes > app.usage.peak_memory_bytes:
        app.usage.peak_memory_bytes = peak_memory_bytes
        app.enqueue_after(1)


def _update_usage(context: RMContext, app: RMApp) -> Deadline:
    usage, running = app.usage, [container for container in app.containers.values() if container.started]
    usage.containers = len(running)
    usage.memory_bytes = sum(container.memory_bytes for container in running)
    usage.cpu_millis = sum(container.cpu_millis for container in running)
    usage.peak_memory_bytes = max(usage.peak_memory_bytes, usage.memory_bytes)
    now, deadline = context.now(), NEVER
    is_recovering = now < context.get_liveness_start_time(app.first_seen_at) + RECOVERY_SECONDS
    if app.ended:
        usage.containers = usage.memory_bytes = usage.cpu_millis = 0
    elif is_recovering and any(slot.awaits_first_status for slot in app.slots.values()):
        return NEVER  # or each restart would write every application twice, first with nothing running
    accounting.charge_application(context, app)
    if _has_significant_usage_change(app):
        write_time = app.stored.written_at + USAGE_SECONDS
        app.usage_write_due = app.ended or now >= write_time
        if not app.usage_write_due:
            deadline = write_time
    usage.cpu_seconds = round(usage.cpu_seconds, 3)
    app.status.usage = usage
    return deadline


def record_lost_logs(app: RMApp, slot: Slot) -> None:
    status, final_status = app.status, slot.logs.final_status
    if final_status not in {None, "SUCCEEDED"} and status.log_aggregation_status in _OPEN_LOG_STATUSES:
        status.logs_lost = "FAILED" if "FAILED" in {final_status, status.logs_lost} else "TIME_OUT"
        detail = slot.logs.diagnostics or "it ended before they were stored"
        status.log_aggregation_diagnostics = f"The logs of pod {slot.name} are incomplete: {detail}"


def _update_log_status(app: RMApp) -> None:
    status = app.status
    if status.log_aggregation_status not in _OPEN_LOG_STATUSES:
        return
    for slot in app.slots.values():
        record_lost_logs(app, slot)
    open_slots = [slot for slot in app.slots.values() if slot.logs.final_status is None]
    failing_slot = next(
        (slot for value in ("RUNNING_WITH_FAILURE", "FAILED") for slot in open_slots if slot.logs.status == value), None
    )
    # The first line records a loss, and is kept. The current error follows it.
    loss = (status.log_aggregation_diagnostics or "").partition("\n")[0] if status.logs_lost else None
    current_error = f"Pod {failing_slot.name}: {failing_slot.logs.diagnostics}" if failing_slot else None
    status.log_aggregation_diagnostics = "\n".join(filter(None, (loss, current_error))) or None
    if app.ended and not open_slots:
        status.log_aggregation_status = status.logs_lost or "SUCCEEDED"
    elif failing_slot or status.logs_lost:
        status.log_aggregation_status = "RUNNING_WITH_FAILURE"
    elif status.log_aggregation_status != "NOT_START" or app.ended or status.state is State.RUNNING:
        status.log_aggregation_status = "RUNNING"
