"""Frees capacity for blocked demands and unschedulable pods. The manager runs a pass about once a second if any exist.

To *drain* a pod is to delete it once its container ends, instead of reusing it. To *preempt* a pod is to warn its
master and stop its container after the grace period. A pass applies six policies, in this order:

1. `preempt_on_node_for_guarantee`: for a pod within its queue's guarantee, preempt on one node that it can run on.
2. `preempt_for_guarantee`: for a demand within its queue's guarantee, preempt until it fits every limit.
3. `drain_node_by_scheduling_order`: for one unschedulable pod, drain the pods of later applications on one node.
4. `drain_node_for_starved_pod`: for one unschedulable pod, drain the smaller pods that were scheduled ahead of it.
5. `resolve_master_deadlock`: if only masters use a limit and all of them are blocked at it, preempt some.
6. `drain_by_scheduling_order`: for any blocked demand, drain the pods of later applications.

Invariants:

- Only policies 1, 2 and 5 stop containers. Priorities and `Fair` ordering only drain.
- Policies 1 and 2 take only idle pods and those of queues above their guarantee, so preemption is never reciprocal.
- Victims are chosen for a grant only if that makes the whole grant fit.
- Each pass decides from scratch, counts terminating pods as released, and prefers the victims of earlier passes. So
  a pod that is slow to terminate costs no second victim, and a warning that is no longer needed is withdrawn.
"""

import collections
import functools
import heapq
import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kyarn.scheduler import resource_math
from kyarn.scheduler.capacity_scheduler import CapacityScheduler
from kyarn.scheduler.model import (
    RESERVATION_TIMEOUT_SECONDS,
    Allocation,
    Demand,
    LimitKind,
    PodRole,
    ResourceLimit,
    SchedulerApplication,
)
from kyarn.scheduler.priority_queue import SortKey
from kyarn.scheduler.resource_math import ResourceList
from kyarn.scheduler.usage_projection import UsageProjection, VictimFilter

MAX_DEMANDS_PER_LIMIT = 32
"""The number of a limit's demands that a policy considers in one pass."""
MAX_GRANTS_PER_PASS = 500
"""The number of grants for which one pass frees capacity."""
MAX_EXAMINED_PER_POLICY = 2000
"""Once a policy has examined this many allocations, it leaves the remaining demands to the next pass."""
MASTER_DEADLOCK_SECONDS = RESERVATION_TIMEOUT_SECONDS
STARVATION_SECONDS = 2 * RESERVATION_TIMEOUT_SECONDS


class UnschedulablePod(NamedTuple):
    """A pod that needs free capacity on a single node."""

    application: SchedulerApplication
    size: ResourceList
    nodes: Collection[str]
    """The nodes that it can run on."""
    pending_since: float
    charged: bool = False
    """It has an allocation, so its size is already in its queue's usage."""
    awaits_permit: bool = False
    """It does not exist yet: the cluster's capacity blocks its demand. Victims that were chosen by totals alone might
    be on the wrong nodes."""


@dataclass
class PreemptionPlan:
    """The result of one pass, for the manager to carry out."""

    allocations_to_drain: list[Allocation] = field(default_factory=list)
    allocations_to_preempt: dict[Allocation, SchedulerApplication] = field(default_factory=dict)
    """Each victim, with the application for which it is preempted."""
    reserved_nodes: dict[str, SchedulerApplication] = field(default_factory=dict)
    """The nodes that other applications' new pods must avoid, each with the application that it is reserved for."""
    exclusive_nodes: set[str] = field(default_factory=set)
    """The reserved nodes that must also be avoided by existing Pending pods of queues above their guarantee."""


def plan_preemption(
    scheduler: CapacityScheduler,
    now: float,
    unschedulable_pods: Sequence[UnschedulablePod] = (),
    capacity_by_node: Mapping[str, ResourceList] | None = None,
) -> PreemptionPlan:
    """Run one pass. `capacity_by_node` is what each node has for kyarn's pods.

    This also expires reservations, and sets each demand's preemption claim and each allocation's `warned_at`.
    """
    scheduler.allocator.expire_reservations(now)
    limits = [limit for limit in scheduler.allocator.contended_limits if limit.kind is LimitKind.CAPACITY]
    planner = _PreemptionPlanner(scheduler, now, capacity_by_node or {})

    remaining_pods = planner.preempt_on_node_for_guarantee(
        sorted(unschedulable_pods, key=lambda pod: pod.pending_since)
    )

    guaranteed_demands = [
        demand
        for limit in limits
        if not limit.namespace  # a namespace's limit is no reason to stop a container
        for demand in _get_first_demands(filter(_fits_guarantee, limit.iter_blocked_demands()))
    ]
    # Existing claims are exempt from the budget, or their victims' warnings would be withdrawn.
    for demand in itertools.chain(
        (demand for demand in guaranteed_demands if demand.preemption_claim_count),
        planner.iter_within_budget(demand for demand in guaranteed_demands if not demand.preemption_claim_count),
    ):
        planner.preempt_for_guarantee(demand)

    if scheduler.root.capacity_limit.maximum:  # otherwise kube-scheduler decides the order
        planner.drain_node_by_scheduling_order(remaining_pods)
    planner.drain_node_for_starved_pod(
        [pod for pod in remaining_pods if pod.application not in planner.plan.reserved_nodes.values()]
    )

    for limit in limits:
        if limit.bypassed_demands:
            planner.resolve_master_deadlock(limit)

    for limit in planner.iter_within_budget(limits):
        groups: list[Iterable[Demand]] = [queue.members for queue in limit.queues_by_resource_set.values()]
        for group in [*groups, limit.bypassed_demands]:
            for demand in _get_first_demands(group):
                if not planner.drain_by_scheduling_order(demand):
                    break  # nothing is drained for the demands behind one that cannot be satisfied

    _record_claims_and_warnings(scheduler, planner, now)
    return planner.plan


def _get_scheduling_order(application: SchedulerApplication) -> SortKey:
    return [queue.sort_key for queue in reversed(application.queue.path[:-1])], application.sort_key


def _get_first_demands(demands: Iterable[Demand]) -> list[Demand]:
    return heapq.nsmallest(
        MAX_DEMANDS_PER_LIMIT,
        demands,
        key=lambda demand: (_get_scheduling_order(demand.application), demand.request.priority),
    )


def _fits_guarantee(demand: Demand) -> bool:
    queue = demand.application.queue
    return queue.is_within_guarantee(
        resource_math.add_resources(queue.capacity_limit.used, demand.next_grant_resources)
    )


def _has_overtaken(pod: UnschedulablePod, allocation: Allocation) -> bool:
    """Whether `allocation` is smaller than `pod` in some resource, and its container started while `pod` waited."""
    is_smaller = resource_math.find_insufficient_resource(pod.size, allocation.size, {}) is not None
    return is_smaller and allocation.role is not PodRole.MASTER and allocation.started_at > pod.pending_since


def _record_claims_and_warnings(scheduler: CapacityScheduler, planner: _PreemptionPlanner, now: float) -> None:
    for application in scheduler.applications.values():
        for demand in application.demands.values():
            scheduler.set_preemption_claim(demand, planner.claim_counts.get(demand, 0))
        for allocation in application.allocations.values():
            if allocation not in planner.plan.allocations_to_preempt:
                allocation.warned_at = None
            elif allocation.warned_at is None:
                allocation.warned_at = now


class _PreemptionPlanner:
    """The state of one pass. Each list of allocations is in victim order."""

    def __init__(self, scheduler: CapacityScheduler, now: float, capacity_by_node: Mapping[str, ResourceList]) -> None:
        self.plan = PreemptionPlan()
        self.claim_counts: dict[Demand, int] = {}
        self._now = now
        self._remaining_grants = MAX_GRANTS_PER_PASS
        self._projection = UsageProjection(scheduler.applications.values())
        self._capacity_by_node = capacity_by_node
        self._usage_by_node: dict[str | None, ResourceList] = collections.defaultdict(dict)
        self._allocations_by_node: dict[str | None, list[Allocation]] = {}
        self._allocations_by_limit: dict[ResourceLimit, list[Allocation]] = {}
        self._preemptible_by_limit: dict[ResourceLimit, list[Allocation]] = {}

        borrowing_queues = {
            queue for queue in scheduler.queues.values() if not queue.is_within_guarantee(queue.capacity_limit.used)
        }
        for allocation in self._projection.allocations:
            self._allocations_by_node.setdefault(allocation.node, []).append(allocation)
            if not allocation.terminating:
                resource_math.add_in_place(self._usage_by_node[allocation.node], allocation.size)
            for limit in allocation.application.limits:
                self._allocations_by_limit.setdefault(limit, []).append(allocation)
                if allocation.idle or allocation.application.queue in borrowing_queues:
                    self._preemptible_by_limit.setdefault(limit, []).append(allocation)

    def iter_within_budget[T: (ResourceLimit, Demand)](self, items: Iterable[T]) -> Iterator[T]:
        """Yield the items, least recently checked first, until MAX_EXAMINED_PER_POLICY allocations were examined."""
        max_examined_count = self._projection.examined_count + MAX_EXAMINED_PER_POLICY
        for item in sorted(items, key=lambda item: item.preemption_checked_at):
            if self._projection.examined_count >= max_examined_count:
                return
            item.preemption_checked_at = self._now
            yield item

    # The six policies

    def preempt_on_node_for_guarantee(self, pods: Sequence[UnschedulablePod]) -> list[UnschedulablePod]:
        """Preempt for each pod that is within its queue's guarantee. Return the existing pods that got no node."""
        projection, placed_pods, remaining_pods = self._projection, [], []
        for pod in pods:
            uncharged_size = {} if pod.charged else pod.size
            victims = None
            if projection.fits_guarantees([pod.application.queue], uncharged_size):
                is_eligible = functools.partial(projection.may_preempt, pod.application, uncharged_size)
                victims = self._reserve_node(pod, is_eligible, exclusive=True)
            if victims is None:
                remaining_pods.append(pod)
            else:
                self._add_victims(pod.application, victims)
                projection.add_usage(pod.application, uncharged_size)
                placed_pods.append(pod)
        for pod in placed_pods:
            if pod.awaits_permit:
                projection.add_usage(
                    pod.application, pod.size, -1
                )  # `preempt_for_guarantee` adds it again, for its demand
        return [pod for pod in remaining_pods if not pod.awaits_permit]

    def preempt_for_guarantee(self, demand: Demand) -> None:
        """Preempt for as many of the demand's pods as its queue's guarantee covers."""
        application, required = demand.application, demand.next_grant_resources
        is_eligible = functools.partial(self._projection.may_preempt, application, required)
        while (
            self._remaining_grants
            and self.claim_counts.get(demand, 0) < demand.pending_count
            and self._projection.fits_guarantees([application.queue], required)
        ):
            victims = self._free_limits(application, required, self._preemptible_by_limit, is_eligible)
            if victims is None:
                return
            self._add_victims(application, victims)
            self.claim_counts[demand] = self.claim_counts.get(demand, 0) + demand.next_grant_count

    def drain_node_by_scheduling_order(self, pods: Sequence[UnschedulablePod]) -> None:
        """Serve one pod only: each reserved node forces other applications' Pending pods to be recreated."""
        for pod in sorted(pods, key=lambda pod: _get_scheduling_order(pod.application)):
            victims = self._reserve_node(
                pod, functools.partial(self._projection.may_drain, pod.application), exclusive=True
            )
            if victims is not None:
                self.plan.allocations_to_drain += victims
                return

    def drain_node_for_starved_pod(self, pods: Sequence[UnschedulablePod]) -> None:
        """Reserve a node for the oldest pod that smaller ones have overtaken. `pods` is sorted oldest first."""
        for pod in pods:
            if self._now - pod.pending_since >= STARVATION_SECONDS:
                victims = self._reserve_node(pod, functools.partial(_has_overtaken, pod), exclusive=False)
                if victims:
                    self.plan.allocations_to_drain += victims
                    return

    def resolve_master_deadlock(self, limit: ResourceLimit) -> None:
        """If only masters use `limit` and each waits for what the others hold, preempt for the oldest application."""
        allocations = self._allocations_by_limit.get(limit, [])
        blocked_applications = {demand.application for demand in limit.bypassed_demands}
        if not allocations or not all(
            allocation.role is PodRole.MASTER and allocation.application in blocked_applications
            for allocation in allocations
        ):
            return
        for demand in heapq.nsmallest(
            MAX_DEMANDS_PER_LIMIT, limit.bypassed_demands, key=lambda demand: demand.application.submission_order
        ):
            if demand.application.allocations and self._now - demand.blocked_since >= MASTER_DEADLOCK_SECONDS:
                other_masters = [
                    allocation for allocation in allocations if allocation.application is not demand.application
                ]
                used = self._projection.get_usage(limit)
                victims = self._projection.select_victims(
                    demand.next_grant_resources, limit.maximum, used, other_masters, lambda _: True
                )
                if victims is not None:
                    self._add_victims(demand.application, victims)
                    return

    def drain_by_scheduling_order(self, demand: Demand) -> bool:
        """Drain pods for the demand, and return whether that covers all of its pending pods.

        Without this, an application that keeps reusing a slot would never release it to one that precedes it.
        """
        is_eligible = functools.partial(self._projection.may_drain, demand.application)
        for _ in range(self.claim_counts.get(demand, 0), demand.pending_count, demand.next_grant_count):
            if not self._remaining_grants:
                return False
            victims = self._free_limits(
                demand.application, demand.next_grant_resources, self._allocations_by_limit, is_eligible
            )
            if victims is None:
                return False
            self.plan.allocations_to_drain += victims
        return True

    # Victim selection

    def _add_victims(self, claimant: SchedulerApplication, victims: Iterable[Allocation]) -> None:
        for victim in victims:
            if victim.busy:
                self.plan.allocations_to_preempt[victim] = claimant
            else:
                self.plan.allocations_to_drain.append(victim)

    def _free_limits(
        self,
        application: SchedulerApplication,
        required: ResourceList,
        candidates_by_limit: Mapping[ResourceLimit, list[Allocation]],
        is_eligible: VictimFilter,
    ) -> list[Allocation] | None:
        """Select victims so that `required` fits every limit of the application. If it cannot, select none."""
        projection = self._projection
        victims: list[Allocation] = []
        for limit in application.limits:
            selected = projection.select_victims(
                required, limit.maximum, projection.get_usage(limit), candidates_by_limit.get(limit, ()), is_eligible
            )
            if selected is None:
                projection.restore_allocations(victims)
                return None
            victims += selected
        projection.add_usage(application, required)
        self._remaining_grants -= 1
        return victims

    def _find_cheapest_node(
        self, pod: UnschedulablePod, is_eligible: VictimFilter
    ) -> tuple[str, list[Allocation]] | None:
        """Return the node, with its victims, on which the fewest masters and then containers are newly affected."""
        options = []
        for node in pod.nodes:
            candidates = self._allocations_by_node.get(node, ())
            victims = self._projection.select_victims(
                pod.size, self._capacity_by_node[node], self._usage_by_node[node], candidates, is_eligible
            )
            if victims is not None:
                self._projection.restore_allocations(victims)
                new_victims = [
                    victim for victim in victims if victim.busy and victim.warned_at is None and not victim.draining
                ]
                master_count = sum(victim.role is not PodRole.TASK for victim in new_victims)
                options.append((master_count, len(new_victims), node, victims))
        return min(options)[2:] if options else None

    def _reserve_node(
        self, pod: UnschedulablePod, is_eligible: VictimFilter, *, exclusive: bool
    ) -> list[Allocation] | None:
        """Select victims on the cheapest node, and reserve that node until they have terminated."""
        if not (choice := self._find_cheapest_node(pod, is_eligible)):
            return None
        node, victims = choice
        if victims or any(
            allocation.terminating and (exclusive or is_eligible(allocation))
            for allocation in self._allocations_by_node.get(node, ())
        ):
            self.plan.reserved_nodes.setdefault(node, pod.application)
            if exclusive:
                self.plan.exclusive_nodes.add(node)
        for victim in victims:
            self._projection.remove_allocation(victim)
            resource_math.add_in_place(self._usage_by_node[node], victim.size, -1)
        resource_math.add_in_place(self._usage_by_node[node], pod.size)
        return victims
