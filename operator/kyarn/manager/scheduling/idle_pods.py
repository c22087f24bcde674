"""Deletes pods that run nothing when they block an application's pod: a pool's slots, and ended masters' pods.

No queue is charged for them, so the scheduler counts their resources as free.
"""

import collections
from collections.abc import Sequence

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.scheduler import resource_math
from kyarn.scheduler.preemption_policy import UnschedulablePod
from kyarn.scheduler.resource_math import ResourceList

REFILL_DELAY_SECONDS = 30
"""Longer than kube-scheduler's and the operator's back-off, so that the blocked pod gets the capacity first."""


def _evict_pool_slot(context: RMContext, slot: Slot) -> None:
    pool = slot.owner
    assert isinstance(pool, SlotPoolRecord)
    pool.next_pod_creation_time = max(pool.next_pod_creation_time, context.now() + REFILL_DELAY_SECONDS)
    slot.drain_and_enqueue_owner(DrainReason.POOL_EVICTED)


def free_quota(context: RMContext, namespace: str, *, counts_ended_pods: bool) -> None:
    """Deletes one pod for each creation that a ResourceQuota rejected. A quota on count/pods counts ended pods too."""
    slots = (slot for slot in context.slots.values() if slot.namespace == namespace and not slot.pod.deletion_requested)
    for slot in sorted(slots, key=lambda slot: (not slot.retains_pod, slot.first_seen_at)):
        owner = slot.owner
        if (
            isinstance(owner, RMApp)
            and counts_ended_pods
            and slot.retains_pod
            and slot.logs.final_status == "SUCCEEDED"
        ):
            if owner.status.log_aggregation_status == "DISABLED":
                continue  # the pod has the only copy of its logs
            slot.set_pod_retention(retain=False)
            owner.enqueue()
            return
        if isinstance(owner, SlotPoolRecord) and slot.is_free:
            _evict_pool_slot(context, slot)
            return


def free_nodes(context: RMContext, pods: Sequence[UnschedulablePod]) -> None:
    """Evicts pools' slots for each unschedulable pod that would fit a node without them."""
    evictable_slots: dict[str, list[Slot]] = collections.defaultdict(list)
    used: dict[str, ResourceList] = collections.defaultdict(dict)
    for slot in context.slots.values() if context.pools and pods else ():
        is_terminating = slot.pod.status.deletion_deadline or (slot.drain_reason and not slot.container)
        if slot.node and not (slot.pod.status.terminal or is_terminating):
            resource_math.add_in_place(used[slot.node], slot.pod.size)
            if isinstance(slot.owner, SlotPoolRecord) and slot.is_free:
                evictable_slots[slot.node].append(slot)
    capacities = context.capacity.get_available_by_node()
    for pod in pods if evictable_slots else ():
        options = [
            (node, victims)
            for node in pod.nodes
            if (victims := _choose_victims(pod.size, capacities[node], used[node], evictable_slots[node])) is not None
        ]
        if options:
            node, victims = min(options, key=lambda option: len(option[1]))
            resource_math.add_in_place(used[node], pod.size)
            for slot in victims:
                resource_math.add_in_place(used[node], slot.pod.size, -1)
                evictable_slots[node].remove(slot)
                _evict_pool_slot(context, slot)


def _choose_victims(
    size: ResourceList, capacity: ResourceList, used: ResourceList, candidates: list[Slot]
) -> list[Slot] | None:
    """None if `size` does not fit even without all of the candidates."""
    used, victims = dict(used), []
    for slot in candidates:
        if (resource := resource_math.find_insufficient_resource(size, capacity, used)) and resource in slot.pod.size:
            resource_math.add_in_place(used, slot.pod.size, -1)
            victims.append(slot)
    return None if resource_math.find_insufficient_resource(size, capacity, used) else victims
