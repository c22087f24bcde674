"""Slot's rules: when a slot is drained, retired and closed, and when its pod is deleted.

An application's reconcile runs them in this order, and `controllers/pod_provisioner.py` makes the API calls:

1. `handle_slot_failures` drains the slots that cannot start or have lost their container.
2. `retire_slots` retires each slot at the time that `_get_retirement` gives, and closes it when its logs are final.
3. `get_pod_deletion_time` says when the pod is deleted. `Slot.drain_reason` says why.

`recycling.py` has the exception: a slot that returns to its pool.
"""

from typing import Any, NamedTuple

from kyarn.api.quantities import parse_quantity
from kyarn.lifecycle import rm_app
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.slot import DrainReason, State
from kyarn.manager.pods import pod_status
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.scheduling import slot_matching
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.resource import SlotOwner
from kyarn.manager.state.slot import Slot
from kyarn.manager.transitions import containers, sidecar_status, status_summary

KUBELET_WAIT_SECONDS = 15
"""How long one of a pod's containers may outlive the other before the operator stops waiting for the pod's status."""
TERMINATION_WAIT_SECONDS = 60
"""How long the kubelet may take to report why it sent SIGTERM. The sidecar may use the grace period for its logs."""
RECONNECT_SECONDS = 2 * KUBELET_WAIT_SECONDS
"""How long an idle slot is kept while its sidecar is disconnected."""
MASTER_EXIT_SECONDS = 4 * KUBELET_WAIT_SECONDS
"""How long the containers of a retained pod may keep running after its slot has closed."""
HADOOP_HEARTBEAT_SECONDS = 3
"""Hadoop masters send asks only with their heartbeat, whose default interval is at most this."""
HADOOP_STOP_CALL_SECONDS = 60


class StartFailure(NamedTuple):
    deadline: Deadline
    """When the pod counts as failed, unless it has started by then."""
    message: str


class Retirement(NamedTuple):
    deadline: Deadline
    reason: DrainReason


# Step 1: failures


def handle_slot_failures(context: RMContext, app: RMApp) -> Deadline:
    """Completes the containers of lost slots, and drains the slots whose pods cannot start or have terminated."""
    now, deadline = context.now(), NEVER
    for slot in app.slots.values():
        if slot.recovered and not (slot.sidecar.has_reported or slot.recovery_timed_out):
            if now >= (timeout_at := slot.first_seen_at + slot_matching.RECOVERY_TIMEOUT_SECONDS):
                slot.mark_recovery_timed_out()
            else:
                deadline = min(deadline, timeout_at)
        if slot.container:
            deadline = min(deadline, _complete_container_if_lost(context, app, slot, slot.container))
    match = slot_matching.match_free_slots(context, app)
    slot_matching.claim_slots(match)
    for ask, slot in match.pairs:
        if needs_static_shell(slot):
            recreate_with_static_shell(context, slot, ask.template)
        elif failure := get_start_failure(app, slot, app.spec.launch_timeout_seconds):
            if now >= failure.deadline:
                slot.drain(DrainReason.START_FAILED)
                report_start_failure(app, ask, failure.message)
            else:
                deadline = min(deadline, failure.deadline)
    for slot in app.slots.values():
        if is_pod_terminated(slot):
            slot.drain(DrainReason.POD_TERMINATED)
    return deadline


def is_pod_terminated(slot: Slot) -> bool:
    pod = slot.pod.status
    # A status from the sidecar outweighs the pod's status, which may be stale.
    lost_sandbox = pod.has_lost_sandbox and not slot.sidecar.has_reported
    return bool(slot.pod.gone or pod.deletion_deadline or pod.failed or pod.sidecar or pod.main or lost_sandbox)


def needs_static_shell(slot: Slot) -> bool:
    return slot.pod.status.lacks_shell and not slot.pod.has_static_shell


def recreate_with_static_shell(context: RMContext, slot: Slot, template: SlotTemplate) -> None:
    """The slot's replacement, and every later pod of its image, gets kyarn's shell. This costs no attempt."""
    if template.image not in context.images_without_shell:
        context.images_without_shell.append(template.image)
    slot.drain(DrainReason.NO_SHELL)


def get_start_failure(owner: SlotOwner[Any], slot: Slot, timeout_seconds: float) -> StartFailure | None:
    """None if the slot has started, has no node yet, or was ended by the cluster and can be replaced."""
    pod = slot.pod.status
    if slot.sidecar.is_idle or slot.may_have_run_container:
        return None
    if pod.disruption and pod.disruption.exit_status == pod_status.POD_LIMIT_EXCEEDED:
        return StartFailure(IMMEDIATELY, f"Pod {slot.name} failed to start. {pod.disruption.cause}")
    if pod.deletion_deadline or pod.disruption or pod.node_restarted:
        return None
    if pod.main or pod.sidecar:
        if slot.pod.was_adopted:
            return None
        return StartFailure(
            IMMEDIATELY, f"Pod {slot.name} failed to start: {pod.pending_reason or 'its containers ended'}."
        )
    if not pod.scheduled_at:
        return None
    warning = owner.pod_warning if isinstance(owner, RMApp) else None
    reason = pod.pending_reason or warning or "its sidecar has not reached the operator"
    return StartFailure(
        max(pod.scheduled_at + 1, owner.first_seen_at, slot.first_seen_at) + timeout_seconds,
        f"Pod {slot.name} did not start within {timeout_seconds:g} s (spec.launchTimeoutSeconds): {reason}",
    )


def report_start_failure(app: RMApp, ask: PendingAsk, message: str) -> None:
    """Fails the attempt for a master's ask. For a task's, the master gets a failed container."""
    assert app.attempt
    if ask.is_master:
        app.attempt.launch_error = message
        app.enqueue()
    elif ask.needed_slot_count > 0:
        ask.start_failures += [message] * (ask.needed_slot_count if ask.is_gang else 1)
        app.notify_waiters()


def _get_pod_loss_time(slot: Slot, container: RMContainer) -> Deadline:
    """When the pod's status, instead of the sidecar's, decides the container's exit status."""
    pod = slot.pod.status
    # The kubelet reports the reason for an eviction or an exceeded deadline only with the pod's terminal phase.
    has_reason = pod.terminal or pod.disruption or pod.deletion_deadline or pod.node_restarted
    only_main_exited = container.orphaned_at and pod.main and not pod.sidecar
    has_ended = has_reason if container.got_sigterm else (pod.has_ended and has_reason) or only_main_exited
    if slot.pod.gone or has_ended:
        return IMMEDIATELY
    timeout = TERMINATION_WAIT_SECONDS if container.got_sigterm else KUBELET_WAIT_SECONDS
    return min(pod.deletion_deadline or NEVER, container.orphaned_at + timeout if container.orphaned_at else NEVER)


def _get_sidecar_expiry_time(context: RMContext, slot: Slot, container: RMContainer) -> Deadline:
    if container.is_master:
        return NEVER  # the attempt's liveness timeout applies
    last_seen_at = max(slot.sidecar.last_heartbeat_time, slot.first_seen_at)
    return context.get_liveness_start_time(last_seen_at) + context.settings.slot_expiry_seconds


def _complete_container_if_lost(context: RMContext, app: RMApp, slot: Slot, container: RMContainer) -> Deadline:
    """Completes the container if its sidecar is not going to report its exit."""
    now, pod = context.now(), slot.pod.status
    if pod.sidecar and container.orphaned_at is None:
        container.orphaned_at = now
    if now >= (loss_time := _get_pod_loss_time(slot, container)):
        if slot.pod.gone and not pod.deletion_deadline:
            pod = pod._replace(deletion_deadline=now)
        result = pod_status.infer_container_exit(pod, container.id)
    elif now >= (expiry_time := _get_sidecar_expiry_time(context, slot, container)):
        expiry_seconds = context.settings.slot_expiry_seconds
        result = ContainerExit(ExitStatus.ABORTED, f"Its sidecar on {slot.node} was silent for {expiry_seconds:g} s.")
    else:
        return min(loss_time, expiry_time)
    slot.drain(DrainReason.CONTAINER_LOST)
    if result.exit_status == ExitStatus.KILLED_EXCEEDED_PMEM and "limits.memory" in slot.pod.size:
        # cgroup v2 kills the launcher too, so no peak is reported. It was the limit, which is at least the request.
        status_summary.record_memory_peak(app, int(parse_quantity(container.resources.get("memory", "0"))))
    containers.abort_container(context, app, container, container.requested_exit or result)
    return NEVER


# Step 2: retirement


def retire_slots(context: RMContext, app: RMApp) -> Deadline:
    """Sends `retire` to each slot that is no longer needed, and closes each retired slot whose logs are final."""
    now, deadline = context.now(), NEVER
    match = slot_matching.match_free_slots(context, app)
    slot_matching.claim_slots(match)
    claimed_slots = {slot for _, slot in match.pairs}
    for slot in app.slots.values():
        if slot.state is State.STARTING and not (slot in claimed_slots or slot.awaits_first_status):
            slot.mark_unclaimed(now)
        if retirement := _get_retirement(context, app, slot, is_claimed=slot in claimed_slots):
            if now >= retirement.deadline:
                slot.drain(retirement.reason)
                slot.retire(now)
                sidecar_status.send_retire_command(context, slot)
            else:
                deadline = min(deadline, retirement.deadline)
        if slot.state is State.RETIRING:
            deadline = min(deadline, _close_slot_if_logs_final(context, app, slot))
    return deadline


def _get_retirement(context: RMContext, app: RMApp, slot: Slot, *, is_claimed: bool) -> Retirement | None:
    """When the slot is to be retired if nothing changes, and why. None if it is needed, or is already retired."""
    sidecar, app_ended = slot.sidecar, app.stored.finish_time is not None
    if slot.container or slot.retired_at is not None:
        return None
    if slot.awaits_first_status and not (slot.pod.gone or app_ended):
        expiry_time = context.get_liveness_start_time(slot.first_seen_at) + context.settings.slot_expiry_seconds
        return Retirement(expiry_time, DrainReason.RECOVERY_TIMED_OUT)
    if slot.drain_reason:
        # The sidecar has the only copy of an unacknowledged completion that survives a restart of the operator.
        keeps_completion = sidecar.unacknowledged_ids and sidecar.channel and not slot.pod.status.deletion_deadline
        return None if keeps_completion else Retirement(IMMEDIATELY, slot.drain_reason)
    if app_ended:
        return Retirement(IMMEDIATELY, DrainReason.APPLICATION_ENDED)
    candidates = []
    if sidecar.has_reported and sidecar.channel is None:
        candidates.append(Retirement(sidecar.last_heartbeat_time + RECONNECT_SECONDS, DrainReason.SIDECAR_DISCONNECTED))
    is_cleaning_up = sidecar.last_launched_id and not sidecar.is_idle
    if not (is_claimed or sidecar.unacknowledged_ids or is_cleaning_up):
        candidates.append(Retirement(_get_linger_end_time(context, app, slot), DrainReason.UNUSED))
    return min(candidates, default=None)


def _get_linger_end_time(context: RMContext, app: RMApp, slot: Slot) -> Deadline:
    unused_since = max(slot.idle_since, slot.first_seen_at)
    if slot.unclaimed_since and not (slot.sidecar.has_reported or slot.recovery_timed_out):
        # Each short container that completes leaves a starting pod unclaimed until the master's next ask.
        unused_since = slot.unclaimed_since
    linger_seconds = context.settings.slot_linger_seconds
    if app.hadoop:
        # When NMClient closes, it stops every container that it ever started, and blocks on each deleted pod.
        expects_stop_call = app.hadoop.expects_stop_call(slot) and not slot_matching.list_open_asks(app)
        linger_seconds += HADOOP_STOP_CALL_SECONDS if expects_stop_call else HADOOP_HEARTBEAT_SECONDS
    return unused_since + linger_seconds


def _get_final_log_status(slot: Slot) -> str | None:
    """None while the sidecar may still be uploading."""
    sidecar_exit = slot.pod.status.sidecar
    if slot.logs.final_status:
        return slot.logs.final_status
    if sidecar_exit and sidecar_exit.code == 0:
        return sidecar_exit.message or "SUCCEEDED"
    exited_unreported = sidecar_exit and slot.recovered and not slot.sidecar.has_reported
    if not (slot.may_have_run_container or exited_unreported):
        return "SUCCEEDED"
    if not (slot.pod.gone or sidecar_exit or slot.pod.status.failed):
        return None
    return slot.logs.status if slot.logs.status in {"SUCCEEDED", "FAILED"} else "TIME_OUT"


def _close_slot_if_logs_final(context: RMContext, app: RMApp, slot: Slot) -> Deadline:
    assert slot.retired_at is not None
    final_status = _get_final_log_status(slot)
    timeout_at = slot.retired_at + context.settings.log_wait_seconds + 2 * KUBELET_WAIT_SECONDS
    if final_status is None and context.now() < timeout_at:
        return timeout_at
    slot.close(final_status or "TIME_OUT")
    status_summary.record_lost_logs(app, slot)
    if slot.lender:
        slot.lender.enqueue()
    return NEVER


# Step 3: deletion


def get_pod_deletion_time(app: RMApp, slot: Slot) -> Deadline:
    """When the operator deletes the pod of an application's slot, if nothing changes."""
    pod, sidecar = slot.pod.status, slot.sidecar
    if slot.pod.deletion_requested or slot.pod.gone or pod.deletion_deadline:
        return NEVER
    if slot.preempted and slot.container:
        return IMMEDIATELY  # the pod's grace period then bounds the wait, whatever its sidecar does
    if slot.state is State.RETIRING:
        # Only if the sidecar misses three pings. The kubelet's SIGTERM and SIGKILL then do what it cannot.
        first_ping_time = slot.first_seen_at + (0 if sidecar.has_reported else KUBELET_WAIT_SECONDS)
        return max(sidecar.last_heartbeat_time, first_ping_time) + 3 * containers.get_ping_interval(app)
    if slot.state is not State.CLOSED:
        return NEVER
    if sidecar.is_clean:
        return IMMEDIATELY  # unless it returns to its pool
    # The pod of a master that exited by itself is retained for `kubectl logs`, provided that nothing runs in it.
    if not slot.retains_pod or slot.hosted_attempt not in app.attempts or app.stored.state is rm_app.State.KILLED:
        return IMMEDIATELY
    if pod.has_ended:
        return IMMEDIATELY if pod.has_extra_containers else NEVER
    return max(slot.retired_at or 0, sidecar.last_heartbeat_time) + MASTER_EXIT_SECONDS


def remove_deleted_slots(app: RMApp) -> None:
    """A slot whose pod is gone stays with its application until its container and its logs are accounted for."""
    for slot in [slot for slot in app.slots.values() if slot.pod.gone and slot.state is State.CLOSED]:
        del app.slots[slot.uid]
        if app.hadoop:
            app.hadoop.on_slot_removed(slot)
