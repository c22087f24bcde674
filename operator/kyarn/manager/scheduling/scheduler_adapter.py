"""Reports an application's pods and demands to the scheduler, and uses the permits that the scheduler issues.

A pod may run a container only while its queue is charged for it. Two kinds of pod are not charged, and both exist so
that a cluster autoscaler sees them:

- an *unschedulable* pod was charged but found no node, and would otherwise block its queue;
- a *placeholder* pod was created while the cluster was full.

Either needs a permit to be charged.
"""

from collections.abc import Hashable

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.scheduling import queue_admission, slot_matching
from kyarn.manager.scheduling.slot_matching import SlotMatch
from kyarn.manager.state.application import GangTimer, RMApp
from kyarn.manager.state.ask import DemandKey, PendingAsk
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.slot import Slot
from kyarn.scheduler.model import Allocation, PodRole, ResourceRequest, SchedulerApplication

UNSCHEDULABLE_SECONDS = 5
"""How long a pod without a node stays charged."""
STUCK_TERMINATING_SECONDS = 5
"""How long a pod stays charged after its deletionTimestamp."""
CREATION_FAILURE_SECONDS = 10
"""How long an application keeps its permits while the API server rejects its pods."""
MAX_PERMITS = 1024
MAX_GANG_BACKOFF_SECONDS = 300


def list_scheduled_apps(context: RMContext) -> list[RMApp]:
    """The applications that are in the scheduler and have not been deleted."""
    return [app for uid in context.scheduler.applications if (app := context.apps.get(uid))]


def get_permit_key(ask: PendingAsk, slot: Slot) -> DemandKey:
    """The demand whose permit an uncharged slot needs."""
    if slot.node and not (slot.charge.is_placeholder or ask.is_gang):
        return ask.demand_key._replace(has_node=True)
    return ask.demand_key


def count_permits(app: RMApp, ask: PendingAsk) -> int:
    demand = app.scheduler_app and app.scheduler_app.demands.get(ask.demand_key)
    return demand.permits if demand else 0


def _get_role(app: RMApp, *, is_master: bool) -> PodRole:
    if not is_master:
        return PodRole.TASK
    return PodRole.MASTER if app.master.mode == "Protocol" else PodRole.COMMAND


def _has_freed_capacity(slot: Slot | None, now: float) -> bool:
    if slot is None or slot.pod.gone or slot.pod.status.terminal:
        return True
    deletion_time = slot.pod.status.deletion_deadline
    return deletion_time is not None and now >= deletion_time + STUCK_TERMINATING_SECONDS


def release_ended_pods(context: RMContext, scheduler_app: SchedulerApplication) -> None:
    now = context.now()
    for allocation in list(scheduler_app.allocations.values()):
        if _has_freed_capacity(context.slots.get(allocation.key), now):
            context.scheduler.release_allocation(allocation, now)


def release_slot(context: RMContext, app: RMApp, slot: Slot) -> None:
    """For a slot that has left the application although its pod still runs."""
    if app.scheduler_app and (allocation := app.scheduler_app.allocations.get(slot.uid)):
        context.scheduler.release_allocation(allocation, context.now())


def _charge_slot(
    context: RMContext, app: RMApp, slot: Slot, role: PodRole, permit_key: DemandKey | None = None
) -> None:
    if app.scheduler_app and not app.removed and slot.uid not in app.scheduler_app.allocations:
        allocation = Allocation(
            key=slot.uid, application=app.scheduler_app, size=slot.pod.size, role=role, allocated_at=context.now()
        )
        context.scheduler.add_allocation(allocation, permit_key)
        slot.charge.mark_charged()


def consume_permit(context: RMContext, app: RMApp, ask: PendingAsk, slot: Slot) -> None:
    """Charges a slot that was just created or adopted for `ask`."""
    _charge_slot(context, app, slot, _get_role(app, is_master=ask.is_master), ask.demand_key)


def run_scheduler(context: RMContext, reconciling_app: RMApp | None = None) -> None:
    """Issues permits, and enqueues each application that got one, except `reconciling_app`."""
    queue_admission.apply_queue_changes(context)
    for namespace in context.capacity.changed_namespaces:
        context.scheduler.set_quota(namespace, context.capacity.get_available_quota(namespace))
    context.capacity.changed_namespaces.clear()
    context.scheduler.set_capacity(
        context.scheduler.capacity, enforces_cluster_capacity=context.enforces_cluster_capacity
    )
    for scheduler_app in context.scheduler.schedule(context.now()):
        if (app := context.apps.get(scheduler_app.key)) and app is not reconciling_app:
            app.enqueue()


def _update_allocations(
    context: RMContext, app: RMApp, scheduler_app: SchedulerApplication, match: SlotMatch
) -> Deadline:
    now, deadline = context.now(), NEVER
    asks_by_slot = {slot: ask for ask, slot in match.pairs}
    release_ended_pods(context, scheduler_app)
    for slot in app.slots.values():
        if _has_freed_capacity(slot, now):
            continue
        pod = slot.pod.status
        if pod.deletion_deadline:
            deadline = min(deadline, pod.deletion_deadline + STUCK_TERMINATING_SECONDS)
        ask, allocation = asks_by_slot.get(slot), scheduler_app.allocations.get(slot.uid)
        role = _get_role(app, is_master=bool(slot.hosted_attempt or (ask and ask.is_master)))
        if allocation and allocation.role is not role and (ask or slot.hosted_attempt):
            context.scheduler.release_allocation(allocation, now)
        if not slot.charge.is_charged:
            continue
        _charge_slot(context, app, slot, role)
        if ask and not ask.is_gang and pod.pending_reason and not slot.node:
            allocation = scheduler_app.allocations[slot.uid]
            if now < allocation.allocated_at + UNSCHEDULABLE_SECONDS:
                deadline = min(deadline, allocation.allocated_at + UNSCHEDULABLE_SECONDS)
            else:
                context.scheduler.release_allocation(allocation, now)
                slot.charge.mark_unschedulable()
    return deadline


def _release_timed_out_gangs(app: RMApp, scheduler_app: SchedulerApplication, match: SlotMatch, now: float) -> Deadline:
    """Drains the slots of each gang whose pods did not all get a node within gangTimeoutSeconds."""
    slots_by_gang: dict[PendingAsk, list[Slot]] = {ask: [] for ask in slot_matching.list_open_asks(app) if ask.is_gang}
    for ask, slot in match.pairs:
        if ask.is_gang:
            slots_by_gang[ask].append(slot)
    app.gang_timers = {ask.demand_key: app.gang_timers.get(ask.demand_key) or GangTimer() for ask in slots_by_gang}
    timeout, deadline = scheduler_app.queue.config.spec.gang_timeout_seconds or 0, NEVER
    for ask, slots in slots_by_gang.items():
        timer = app.gang_timers[ask.demand_key]
        if timer.backoff_until > now:
            deadline = min(deadline, timer.backoff_until)
        bound_count = sum(bool(slot.charge.is_charged and slot.node) for slot in slots)
        if bound_count == ask.needed_slot_count or not any(slot.charge.is_charged for slot in slots):
            timer.partial_since = None
            continue
        timer.partial_since = timer.partial_since or now
        if now < timer.partial_since + timeout:
            deadline = min(deadline, timer.partial_since + timeout)
            continue
        for slot in slots:
            slot.drain(DrainReason.GANG_TIMED_OUT)
        # The back-off lets the next application have all the capacity that this gang held.
        timer.partial_since, timer.timeout_count = None, timer.timeout_count + 1
        backoff_seconds = UNSCHEDULABLE_SECONDS * 2 ** min(timer.timeout_count, 10)
        timer.backoff_until = now + min(backoff_seconds, MAX_GANG_BACKOFF_SECONDS)
        timer.timeout_message = (
            f"only {bound_count} of its {ask.needed_slot_count} pods had a node after {timeout} s (gangTimeoutSeconds)"
        )
        message = f"A gang was released and is queued again: {timer.timeout_message}"
        app.add_kubernetes_event("Warning", "GangReleased", message)
        deadline = IMMEDIATELY
    return deadline


def _find_unschedulable_demands(match: SlotMatch) -> set[DemandKey]:
    return {
        ask.demand_key
        for ask, slot in match.pairs
        if not (slot.charge.is_charged or slot.node or slot.charge.is_placeholder or ask.is_gang)
    }


def _build_requests(app: RMApp, match: SlotMatch, now: float) -> dict[Hashable, ResourceRequest]:
    requests: dict[Hashable, ResourceRequest] = {}

    def add_pods(key: DemandKey, ask: PendingAsk, pod_count: int) -> None:
        if (timer := app.gang_timers.get(key)) and timer.backoff_until > now:
            return
        role = _get_role(app, is_master=ask.is_master)
        # A demand that several asks share has the priority of the first.
        first = requests.get(key) or ResourceRequest(
            ask.template.size, 0, ask.priority, ask.is_gang, role, key.has_node
        )
        total_count = first.pod_count + pod_count if ask.is_gang else min(first.pod_count + pod_count, MAX_PERMITS)
        requests[key] = ResourceRequest(first.size, total_count, first.priority, ask.is_gang, role, key.has_node)

    # While one of a demand's pods is unschedulable, more of them would only take capacity from other applications.
    for ask, slot in match.pairs:
        if not slot.charge.is_charged and (slot.node or ask.demand_key not in app.unschedulable_demands):
            add_pods(get_permit_key(ask, slot), ask, 1)
    permits_expire_at = app.pod_creation_failing_since + CREATION_FAILURE_SECONDS
    if not (app.pod_creation_error and permits_expire_at < now < app.next_pod_creation_time):
        for ask, pod_count in match.shortfalls:
            if ask.demand_key not in app.unschedulable_demands:
                add_pods(ask.demand_key, ask, pod_count)
    return requests


def report_application(context: RMContext, app: RMApp, match: SlotMatch) -> Deadline:
    """Updates the application's allocations and demands in the scheduler. No permit is issued."""
    now = context.now()
    if app.scheduler_app is None and app.status.application_id:
        holds_nothing = app.ended and all(_has_freed_capacity(slot, now) for slot in app.slots.values())
        if not holds_nothing:
            queue_admission.add_to_scheduler(context, app)
    if (scheduler_app := app.scheduler_app) is None:
        return NEVER
    deadline = _update_allocations(context, app, scheduler_app, match)
    if app.ended:
        withdraw_application(context, app)
        return deadline
    deadline = min(deadline, _release_timed_out_gangs(app, scheduler_app, match, now))
    app.unschedulable_demands = _find_unschedulable_demands(match)
    context.scheduler.set_requests(scheduler_app, _build_requests(app, match, now))
    app.missing_pod_counts = dict(match.shortfalls)
    if scheduler_app.priority or app.gang_timers:
        context.prioritized_app_uids.add(app.uid)
    else:
        context.prioritized_app_uids.discard(app.uid)
    return deadline


def sync_application(context: RMContext, app: RMApp, *, provisions_next: bool) -> Deadline:
    """Reports the application, runs the scheduler, and charges the existing pods that got permits.

    Unless the caller `provisions_next`, a new permit enqueues the application.
    """
    if app.removed:
        return NEVER
    match = slot_matching.match_free_slots(context, app)
    deadline = report_application(context, app, match)
    run_scheduler(context, app if provisions_next else None)
    if app.scheduler_app is None:
        return deadline
    uncharged_pairs = [(ask, slot) for ask, slot in match.pairs if not slot.charge.is_charged]
    for ask, slot in sorted(uncharged_pairs, key=lambda pair: not pair[1].node):
        key = get_permit_key(ask, slot)
        if (demand := app.scheduler_app.demands.get(key)) and demand.permits:
            _charge_slot(context, app, slot, demand.request.role, key)
            app.notify_waiters()
            deadline = IMMEDIATELY
    return deadline


def withdraw_application(context: RMContext, app: RMApp) -> None:
    """For an application that has ended or was deleted. Its pods stay charged until they are gone."""
    context.prioritized_app_uids.discard(app.uid)
    app.missing_pod_counts.clear()
    if scheduler_app := app.scheduler_app:
        if not scheduler_app.ended:
            context.scheduler.end_application(scheduler_app)
        if not scheduler_app.allocations:
            context.scheduler.remove_application(scheduler_app)
            app.scheduler_app = None
