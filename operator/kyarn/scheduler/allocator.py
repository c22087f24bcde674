"""Grants permits to demands in scheduling order.

A blocked demand is stored at the one limit that blocks it, and is examined again only when it is first there. So a
grant scans nothing: it costs a few heap operations for each level of the queue hierarchy.

Invariants:

1. Location. A demand with pending pods is in exactly one of: the ready queue, a demand queue of its `blocking_limit`,
   or that limit's `bypassed_demands`. The ready queue is empty after `allocate`.
2. Limits. A grant fits every limit in `Demand.get_limit_checks`, except that a MASTER_SHARE limit with no usage
   admits a master of any size. A gang gets all of its permits in one grant.
3. Reservation. Within one `allocate`, the first demand of a demand queue that does not fit reserves its next grant.
   Later demands must fit in what remains, so small requests cannot starve a large one.
4. Reservation timeout. If a limit releases nothing for the first demand's `reservation_timeout_seconds`, its usage is
   recorded as `stalled_usage` and that timeout doubles. Demands that cannot fit beside `stalled_usage` are bypassed
   until part of it is released. A demand with a preemption claim never times out and is never bypassed.
5. Master deadlock avoidance. A further master is admitted only if its `minimum_task_resources` also fit beside all
   masters. If other applications' masters alone block a demand, it is bypassed and the admission of masters pauses.
"""

import math
from collections.abc import Callable

from kyarn.scheduler import resource_math
from kyarn.scheduler.model import Demand, DemandQueue, LimitKind, ResourceLimit, SchedulerQueue
from kyarn.scheduler.resource_math import ResourceList


def find_blocking_resource(
    limit: ResourceLimit, demand: Demand, required: ResourceList, reserved: ResourceList
) -> str | None:
    """Return the resource of which `limit`, less `reserved`, has too little for the demand, or None if it fits."""
    used = resource_math.add_resources(limit.used, reserved) if reserved else limit.used
    if limit.kind is LimitKind.MASTER_SHARE and not used:
        return None
    resource = resource_math.find_insufficient_resource(required, limit.maximum, used)
    if not resource and limit.kind is LimitKind.MASTER_SHARE and demand.application.minimum_task_resources:
        # The banker's algorithm: the last master admitted can always finish, and then so can each earlier one.
        master_and_tasks = resource_math.add_resources(required, demand.application.minimum_task_resources)
        if not resource_math.find_insufficient_resource(master_and_tasks, limit.share_base, {}):
            return resource_math.find_insufficient_resource(master_and_tasks, limit.share_base, used)
    return resource


class Allocator:
    def __init__(self, root: SchedulerQueue) -> None:
        self._ready = DemandQueue(root)
        """The demands that the next `allocate` examines."""
        self._changed_limits: dict[ResourceLimit, None] = {}
        """The limits whose first blocked demands the next `allocate` examines again."""
        self.contended_limits: dict[ResourceLimit, None] = {}
        """The limits that block at least one demand."""

    def add_demand(self, demand: Demand) -> None:
        """Move the demand to the ready queue."""
        self._dequeue_demand(demand)
        self._ready.put(demand)

    def remove_demand(self, demand: Demand) -> None:
        """Remove the demand, and have the demands that its reservation blocked examined again."""
        if demand.blocking_limit:
            self._changed_limits[demand.blocking_limit] = None
            self._changed_limits.update(
                (limit, None) for limit, _ in demand.get_limit_checks() if limit.queues_by_resource_set
            )
        self._dequeue_demand(demand)
        demand.blocking_limit = None

    def _dequeue_demand(self, demand: Demand) -> None:
        demand_queue, limit = demand.demand_queue, demand.blocking_limit
        if demand_queue:
            demand_queue.remove(demand)
        if limit and demand_queue is not self._ready:
            limit.bypassed_demands.pop(demand, None)
            if demand_queue and not demand_queue.members:
                limit.queues_by_resource_set = {
                    names: other for names, other in limit.queues_by_resource_set.items() if other is not demand_queue
                }
            if not (limit.queues_by_resource_set or limit.bypassed_demands):
                self.contended_limits.pop(limit, None)

    def record_release(self, limit: ResourceLimit, allocated_at: float, now: float) -> None:
        """Record that usage which was charged to `limit` at `allocated_at` has been subtracted from it."""
        limit.released_at = now
        if limit.queues_by_resource_set:
            self._changed_limits[limit] = None
        if limit.stalled_usage and (allocated_at <= limit.stalled_at or _is_below_stalled_usage(limit)):
            self.retry_bypassed_demands(limit)

    def retry_bypassed_demands(self, limit: ResourceLimit) -> None:
        """Clear the limit's `stalled_usage`, so that its bypassed demands can reserve again."""
        limit.stalled_usage, limit.stalled_at = {}, -math.inf
        self._changed_limits[limit] = None
        for demand in list(limit.bypassed_demands):
            self.add_demand(demand)

    def expire_reservations(self, now: float) -> None:
        """Apply the reservation timeout (invariant 4).

        Without it there can be a deadlock: the running pods may be waiting for pods that the reservation blocks.
        """
        for limit in self.contended_limits:
            self._changed_limits[limit] = None
            if limit.kind is LimitKind.RUNNING_APPLICATIONS:
                continue
            for demand_queue in limit.queues_by_resource_set.values():
                demand = demand_queue.peek()
                timed_out = now - max(demand.blocked_since, limit.released_at) >= demand.reservation_timeout_seconds
                if (
                    timed_out
                    and not demand.preemption_claim_count
                    and resource_math.find_insufficient_resource(demand.next_grant_resources, limit.maximum, limit.used)
                ):
                    limit.stalled_usage, limit.stalled_at = dict(limit.used), now
                    demand.reservation_timeout_seconds *= 2

    def allocate(self, now: float, grant_permits: Callable[[Demand], None]) -> None:
        """Call `grant_permits` for each grant that fits, in scheduling order, until every demand is met or blocked."""
        reserved: dict[ResourceLimit, ResourceList] = {}
        blocked_queues: set[DemandQueue] = set()  # those whose first demand has made its reservation in this call
        visited_limits, self._changed_limits = self._changed_limits, {}
        for limit in visited_limits:
            self._retry_first_demands(limit, blocked_queues)

        while self._ready.members:
            demand = self._ready.peek()
            checks, previous_limit = demand.get_limit_checks(), demand.blocking_limit
            unvisited = [limit for limit, _ in checks if limit.queues_by_resource_set and limit not in visited_limits]
            if unvisited:
                # A demand that is blocked at one of these limits may precede this one.
                for limit in unvisited:
                    visited_limits[limit] = None
                    self._retry_first_demands(limit, blocked_queues)
                continue

            self._ready.remove(demand)
            failed_index = _find_failed_check(demand, checks, reserved, now)
            if failed_index is None:
                demand.blocking_limit = None
                grant_permits(demand)
                if demand.pending_count:
                    self._ready.put(demand)
            else:
                limit, required = checks[failed_index]
                visited_limits[limit] = None
                if demand_queue := self._block_demand(demand, limit, required, now):
                    blocked_queues.add(demand_queue)
                    _reserve_resources(reserved, limit, checks[: failed_index + 1])
            if previous_limit:
                self._retry_first_demands(previous_limit, blocked_queues)

    def _retry_first_demands(self, limit: ResourceLimit, blocked_queues: set[DemandQueue]) -> None:
        for demand_queue in list(limit.queues_by_resource_set.values()):
            if demand_queue not in blocked_queues:
                self.add_demand(demand_queue.peek())

    def _block_demand(
        self, demand: Demand, limit: ResourceLimit, required: ResourceList, now: float
    ) -> DemandQueue | None:
        """Store the demand at `limit`. Return the demand queue that it joins, or None if it is bypassed."""
        if demand.blocking_limit is not limit:
            demand.blocking_limit, demand.blocked_since = limit, now
        self.contended_limits[limit] = None

        master_limit, blocked_by_masters = limit.master_limit, False
        if master_limit and resource_math.find_insufficient_resource(required, limit.maximum, master_limit.used):
            blocked_by_masters = True
            if not resource_math.find_insufficient_resource(
                required, limit.maximum, demand.application.used
            ):  # so other applications' masters
                _pause_master_admission(master_limit, demand, now)

        # A master that exceeds the share is admitted once the others have ended, so size alone does not bypass it.
        may_bypass_by_size = limit.kind is LimitKind.CAPACITY or limit.stalled_usage
        if not demand.preemption_claim_count and (
            blocked_by_masters
            or (
                may_bypass_by_size
                and resource_math.find_insufficient_resource(required, limit.maximum, limit.stalled_usage)
            )
        ):
            limit.bypassed_demands[demand] = None
            return None

        resource_set = frozenset(required)
        if resource_set not in limit.queues_by_resource_set:
            limit.queues_by_resource_set[resource_set] = DemandQueue(limit.queue)
        demand_queue = limit.queues_by_resource_set[resource_set]
        demand_queue.put(demand)
        return demand_queue


def _find_failed_check(
    demand: Demand,
    checks: list[tuple[ResourceLimit, ResourceList]],
    reserved: dict[ResourceLimit, ResourceList],
    now: float,
) -> int | None:
    """Return the index in `checks` of the first limit that blocks the demand, or None."""
    for index, (limit, required) in enumerate(checks):
        is_paused = limit.is_paused(now) and limit.used
        if is_paused or find_blocking_resource(limit, demand, required, reserved.get(limit, {})):
            return index
    return None


def _reserve_resources(
    reserved: dict[ResourceLimit, ResourceList],
    blocking_limit: ResourceLimit,
    checks: list[tuple[ResourceLimit, ResourceList]],
) -> None:
    """Reserve at `blocking_limit`, and at the queue limits of its kind that were checked before it.

    Without those inner reservations, every demand that is blocked at an inner limit would move to `blocking_limit`,
    and later back.
    """
    for limit, required in checks:
        if limit is blocking_limit or (limit.kind is blocking_limit.kind and limit.queue):
            resource_math.add_in_place(reserved.setdefault(limit, {}), required)


def _pause_master_admission(master_limit: ResourceLimit, demand: Demand, now: float) -> None:
    """Pause for the demand's timeout, and double it. A demand pauses again only after a master has been released."""
    if demand.paused_masters_at is None or master_limit.released_at > demand.paused_masters_at:
        demand.paused_masters_at, master_limit.paused_until = now, now + demand.reservation_timeout_seconds
        # The pause stays with the oldest application, for which `resolve_master_deadlock` preempts the others.
        holder = master_limit.paused_by
        if not (holder and holder.blocking_limit) or (
            demand.application.submission_order < holder.application.submission_order
        ):
            master_limit.paused_by = demand
        demand.reservation_timeout_seconds *= 2


def _is_below_stalled_usage(limit: ResourceLimit) -> bool:
    return any(limit.used.get(name, 0) < amount for name, amount in limit.stalled_usage.items())
