"""Gives the preemption policy each pod's current state, and applies its decisions."""

import itertools
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.scheduling import idle_pods, scheduler_adapter, slot_matching
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import DemandKey, PendingAsk
from kyarn.manager.state.context import NodeReservation, RMContext
from kyarn.manager.state.isolation import isolate_failure
from kyarn.manager.state.slot import Slot
from kyarn.manager.transitions import containers
from kyarn.scheduler import resource_math
from kyarn.scheduler.model import Allocation, SchedulerApplication
from kyarn.scheduler.preemption_policy import PreemptionPlan, UnschedulablePod, plan_preemption

MAX_UNSCHEDULABLE_PODS = 64
"""The pods for which one cycle seeks a node."""
RESERVATION_SECONDS = 15
"""How long a node stays reserved once the capacity is free. kube-scheduler backs off from a pod for up to 10 s."""


class _PendingPod(NamedTuple):
    app: RMApp
    ask: PendingAsk
    slot: Slot | None
    """None if the pod has not been created, because the cluster is full."""


class _ScheduledPreemption(NamedTuple):
    app: RMApp
    container_id: str
    deadline: float


def run_preemption(context: RMContext, apps: list[RMApp]) -> None:
    decisions = _plan_preemption(context, apps) if _is_under_contention(context, apps) else PreemptionPlan()
    for allocation in decisions.allocations_to_drain:
        context.slots[allocation.key].drain_and_enqueue_owner(DrainReason.CAPACITY_RECLAIMED)
    deadlines_by_app: dict[RMApp, dict[str, float]] = {app: {} for app in apps if app.preemption_deadlines}
    for allocation, claimant in decisions.allocations_to_preempt.items():
        if scheduled := _preempt_container(context, allocation, claimant):
            deadlines_by_app.setdefault(scheduled.app, {})[scheduled.container_id] = scheduled.deadline
    for app, deadlines in deadlines_by_app.items():
        if deadlines != app.preemption_deadlines:
            app.preemption_deadlines = deadlines
            app.notify_waiters()
    _update_node_reservations(context, apps, decisions)
    _drain_slots_with_outdated_affinity(context, apps, decisions)


def _is_unschedulable(context: RMContext, slot: Slot) -> bool:
    return (
        slot.pod.status.has_insufficient_resources
        and not slot.charge.is_placeholder
        and context.now() >= slot.first_seen_at + scheduler_adapter.UNSCHEDULABLE_SECONDS
    )


def _is_under_contention(context: RMContext, apps: list[RMApp]) -> bool:
    return bool(
        context.scheduler.allocator.contended_limits
        or context.reserved_nodes
        or any(app.preemption_deadlines for app in apps)
        or any(_is_unschedulable(context, slot) for app in apps for slot in app.slots.values())
    )


def _plan_preemption(context: RMContext, apps: list[RMApp]) -> PreemptionPlan:
    """Pools' slots are evicted first, so that they are not mistaken for free capacity."""
    pairs = [(app, ask, slot) for app in apps for ask, slot in slot_matching.match_free_slots(context, app).pairs]
    claimed_slots = {slot for _, _, slot in pairs}
    for scheduler_app in context.scheduler.applications.values():
        for allocation in scheduler_app.allocations.values():
            _update_allocation(allocation, context.slots.get(allocation.key), claimed_slots)
    created = [(app, ask, slot) for app, ask, slot in pairs if _is_unschedulable(context, slot)]
    pending_pods = [_PendingPod(*pair) for pair in sorted(created, key=lambda pair: pair[2].first_seen_at)]
    uncreated = (_PendingPod(app, ask, None) for app in apps for ask in _iterate_guaranteed_asks(context, app))
    pending_pods += itertools.islice(uncreated, MAX_UNSCHEDULABLE_PODS)
    unschedulable = _find_candidate_nodes(context, pending_pods)
    idle_pods.free_nodes(context, [pod for pod in unschedulable if not pod.awaits_permit])
    return plan_preemption(context.scheduler, context.now(), unschedulable, context.capacity.get_available_by_node())


def _update_allocation(allocation: Allocation, slot: Slot | None, claimed_slots: set[Slot]) -> None:
    if slot is None or slot.owner is None:
        allocation.terminating = True
        return
    container, is_draining = slot.container, slot.drain_reason is not None
    allocation.node, allocation.busy = slot.node, container is not None or slot.awaits_first_status
    allocation.draining = is_draining and not slot.hosted_attempt
    allocation.idle = slot.is_free and not allocation.busy and slot not in claimed_slots
    is_stopping = container.requested_exit if container else is_draining
    allocation.terminating = bool(slot.pod.status.deletion_deadline or slot.preempted or is_stopping)
    allocation.started_at, allocation.priority = allocation.allocated_at, 0
    if container:
        allocation.started_at, allocation.priority = container.granted_at or allocation.allocated_at, container.priority


def _iterate_guaranteed_asks(context: RMContext, app: RMApp) -> Iterator[PendingAsk]:
    """Yields an ask for each missing pod that is within its queue's guarantee, and is blocked only by the cluster."""
    scheduler_app, cluster_limit = app.scheduler_app, context.scheduler.root.capacity_limit
    assert scheduler_app
    queue = scheduler_app.queue
    seen_keys: set[DemandKey] = set()
    for ask in slot_matching.list_open_asks(app) if queue.config.guaranteed else ():
        demand = scheduler_app.demands.get(ask.demand_key)
        if demand and demand.blocking_limit is cluster_limit and not ask.is_gang and ask.demand_key not in seen_keys:
            seen_keys.add(ask.demand_key)
            for pod_count in range(1, demand.pending_count + 1):
                request = resource_math.add_resources({}, demand.request.size, pod_count)
                exceeds_limit = any(
                    resource_math.find_insufficient_resource(request, limit.maximum, limit.used)
                    for limit in scheduler_app.limits
                    if limit is not cluster_limit
                )
                if exceeds_limit or not queue.is_within_guarantee(
                    resource_math.add_resources(queue.capacity_limit.used, request)
                ):
                    break
                yield ask


def _find_candidate_nodes(context: RMContext, pending_pods: list[_PendingPod]) -> list[UnschedulablePod]:
    """Pairs each pod with the nodes that its spec allows. A pod that allows none is left out."""

    def is_guarantee_met(pod: _PendingPod) -> bool:
        return bool(pod.app.scheduler_app.queue.sort_key[0]) if pod.app.scheduler_app else True

    unschedulable: list[UnschedulablePod] = []
    nodes_by_constraints: dict[Hashable, list[str]] = {}
    capacity = context.capacity
    for app, ask, slot in sorted(pending_pods, key=is_guarantee_met):
        assert app.scheduler_app
        blacklist = slot_matching.get_blacklist(app)
        constraints = (ask.template.shape, ask.placement, blacklist)
        if constraints not in nodes_by_constraints:
            nodes_by_constraints[constraints] = []
            with isolate_failure(app):
                spec = ask.placement.apply_node_affinity(ask.template.pod["spec"], blacklist)
                nodes_by_constraints[constraints] = [
                    name for name in capacity.get_available_by_node() if capacity.nodes[name].accepts_pod(spec)
                ]
        if (nodes := nodes_by_constraints[constraints]) and slot:
            is_charged = slot.charge.is_charged
            unschedulable.append(
                UnschedulablePod(app.scheduler_app, slot.pod.size, nodes, slot.first_seen_at, charged=is_charged)
            )
        elif nodes:
            unschedulable.append(
                UnschedulablePod(app.scheduler_app, ask.template.size, nodes, context.now(), awaits_permit=True)
            )
        if len(unschedulable) == MAX_UNSCHEDULABLE_PODS:
            break
    return unschedulable


def _preempt_container(
    context: RMContext, allocation: Allocation, claimant: SchedulerApplication
) -> _ScheduledPreemption | None:
    """Stops the container if its grace period has expired. Otherwise returns the warning for its master."""
    slot = context.slots[allocation.key]
    app, container = slot.owner, slot.container
    if not (isinstance(app, RMApp) and container and allocation.warned_at):
        return None
    slot.drain(DrainReason.PREEMPTED)
    deadline = allocation.warned_at + (allocation.application.queue.config.spec.preemption_grace_seconds or 0)
    if context.now() < deadline:
        return _ScheduledPreemption(app, container.id, deadline)
    # The claimant is not named: it may be in another namespace.
    if claimant.queue is allocation.application.queue or not claimant.queue.config.guaranteed:
        cause = "so that another master has capacity for its containers"
    else:
        cause = f"for queue {claimant.queue.name}'s guarantee"
    containers.stop_container(
        context, app, container, ContainerExit(ExitStatus.PREEMPTED, f"It was preempted {cause}.")
    )
    app.add_kubernetes_event("Warning", "Preempted", f"{container.id} was preempted {cause}")
    slot.mark_preempted()
    app.enqueue()
    return None


def _update_node_reservations(context: RMContext, apps: list[RMApp], decisions: PreemptionPlan) -> None:
    now = context.now()
    waiting_uids = {
        app.uid
        for app in apps
        for slot in app.slots.values()
        if slot.pod.status.has_insufficient_resources and not slot.drain_reason
    }
    context.reserved_nodes = {
        node: reservation
        for node, reservation in context.reserved_nodes.items()
        if reservation.app_uid in waiting_uids and now < reservation.expires_at
    }
    for node, scheduler_app in decisions.reserved_nodes.items():
        context.reserved_nodes[node] = NodeReservation(scheduler_app.key, now + RESERVATION_SECONDS)


def _drain_slots_with_outdated_affinity(context: RMContext, apps: list[RMApp], decisions: PreemptionPlan) -> None:
    """A pod's affinity is immutable, so a pending pod that excludes the wrong nodes is recreated."""
    reservations = context.reserved_nodes
    for app in apps:
        for slot in app.slots.values():
            pod = slot.pod
            if not (pod.status.pending_reason and app.scheduler_app) or slot.node:
                continue
            queue = app.scheduler_app.queue
            # A pod above its queue's guarantee would take the freed capacity, and cause another preemption.
            may_take_node = any(
                reservations[node].app_uid != app.uid for node in decisions.exclusive_nodes - pod.avoided_nodes
            )
            usage = resource_math.add_resources(queue.capacity_limit.used, pod.size, not slot.charge.is_charged)
            competes = may_take_node and pod.status.has_insufficient_resources and not queue.is_within_guarantee(usage)
            if competes or not pod.avoided_nodes <= reservations.keys():
                slot.drain_and_enqueue_owner(DrainReason.AFFINITY_OUTDATED)
