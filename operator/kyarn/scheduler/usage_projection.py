"""Selects victims on a projection of the scheduler's usage. Nothing here changes the scheduler's state."""

from collections.abc import Callable, Iterable

from kyarn.scheduler import resource_math
from kyarn.scheduler.model import Allocation, PodRole, ResourceLimit, SchedulerApplication, SchedulerQueue
from kyarn.scheduler.priority_queue import SortKey
from kyarn.scheduler.resource_math import ResourceList

type VictimFilter = Callable[[Allocation], bool]


def _get_victim_order(allocation: Allocation) -> SortKey:
    """Sort the allocations that cost nothing or were chosen before first, then the least urgent and the newest."""
    return (
        not allocation.terminating,
        not allocation.idle,
        allocation.warned_at is None,
        allocation.role is not PodRole.TASK,
        allocation.busy,
        not allocation.draining,
        allocation.application.priority,
        -allocation.priority,
        -allocation.started_at,
    )


def _get_diverging_paths(
    first: SchedulerQueue, second: SchedulerQueue
) -> tuple[list[SchedulerQueue], list[SchedulerQueue]]:
    """Return the part of each queue's path that is below their lowest common ancestor, leaf first."""
    return (
        [queue for queue in first.path if queue not in second.path],
        [queue for queue in second.path if queue not in first.path],
    )


class UsageProjection:
    """The usage as it will be once the terminating pods and the victims are gone, and the claimants have their pods."""

    def __init__(self, applications: Iterable[SchedulerApplication]) -> None:
        self.allocations = sorted(
            (allocation for application in applications for allocation in application.allocations.values()),
            key=_get_victim_order,
        )
        self.examined_count = 0
        """The number of calls to victim filters so far, which measures the cost of the pass."""
        self._removed: set[Allocation] = set()
        self._usage_deltas: dict[ResourceLimit | SchedulerApplication, ResourceList] = {}
        for allocation in self.allocations:
            if allocation.terminating:
                self.remove_allocation(allocation)

    def get_usage(self, scope: ResourceLimit | SchedulerApplication) -> ResourceList:
        return resource_math.add_resources(scope.used, self._usage_deltas.get(scope, {}))

    def add_usage(self, application: SchedulerApplication, size: ResourceList, factor: int = 1) -> None:
        scopes: list[ResourceLimit | SchedulerApplication] = [application, *application.limits]
        for scope in scopes:
            resource_math.add_in_place(self._usage_deltas.setdefault(scope, {}), size, factor)

    def remove_allocation(self, allocation: Allocation) -> None:
        self._removed.add(allocation)
        self.add_usage(allocation.application, allocation.size, -1)

    def restore_allocations(self, allocations: Iterable[Allocation]) -> None:
        for allocation in allocations:
            self._removed.remove(allocation)
            self.add_usage(allocation.application, allocation.size)

    def fits_guarantees(self, queues: Iterable[SchedulerQueue], required: ResourceList) -> bool:
        return all(
            queue.is_within_guarantee(resource_math.add_resources(self.get_usage(queue.capacity_limit), required))
            for queue in queues
        )

    def may_preempt(self, claimant: SchedulerApplication, required: ResourceList, victim: Allocation) -> bool:
        """Whether `victim` is idle, or is above its queues' guarantees while `claimant` stays within its queues'.

        The victim therefore cannot preempt the claimant in return.
        """
        if victim.idle:
            return True
        claimant_path, victim_path = _get_diverging_paths(claimant.queue, victim.application.queue)
        if not (
            claimant_path and victim_path and (victim.application.queue.config.spec.preemptible or not victim.busy)
        ):
            return False
        return self.fits_guarantees(claimant_path, required) and not any(
            queue.is_within_guarantee(self.get_usage(queue.capacity_limit)) for queue in victim_path
        )

    def may_drain(self, claimant: SchedulerApplication, victim: Allocation) -> bool:
        """Whether `victim` is idle, or runs a task of an application that is scheduled after `claimant`."""
        return victim.idle or (
            victim.role is PodRole.TASK and victim.busy and self._is_scheduled_after(claimant, victim)
        )

    def _is_scheduled_after(self, claimant: SchedulerApplication, victim: Allocation) -> bool:
        """Compare as if `victim` were already released. Otherwise two applications could swap a pod forever."""
        claimant_path, victim_path = _get_diverging_paths(claimant.queue, victim.application.queue)
        if claimant_path and victim_path:
            claimant_queue, victim_queue = claimant_path[-1], victim_path[-1]  # siblings
            remaining = resource_math.add_resources(self.get_usage(victim_queue.capacity_limit), victim.size, -1)
            claimant_usage = self.get_usage(claimant_queue.capacity_limit)
            return victim_queue.compute_sort_key(remaining) > claimant_queue.compute_sort_key(claimant_usage)
        victim_key = victim.application.compute_sort_key(
            resource_math.add_resources(self.get_usage(victim.application), victim.size, -1)
        )
        claimant_key = claimant.compute_sort_key(self.get_usage(claimant))
        if victim_key != claimant_key:
            return victim_key > claimant_key
        return (
            claimant.queue.config.spec.ordering == "FIFO"
            and victim.application.submission_order > claimant.submission_order
        )

    def select_victims(
        self,
        required: ResourceList,
        maximum: ResourceList,
        used: ResourceList,
        candidates: Iterable[Allocation],
        is_eligible: VictimFilter,
    ) -> list[Allocation] | None:
        """Remove eligible candidates, in order, until `used + required` fits `maximum`, and return them.

        If it cannot fit, remove nothing and return None.
        """
        used, victims = dict(used), []
        insufficient = {
            name for name in required.keys() & maximum.keys() if used.get(name, 0) + required[name] > maximum[name]
        }
        for candidate in candidates:
            if not insufficient:
                break
            if candidate in self._removed or insufficient.isdisjoint(candidate.size):
                continue
            self.examined_count += 1
            if is_eligible(candidate):
                self.remove_allocation(candidate)
                resource_math.add_in_place(used, candidate.size, -1)
                victims.append(candidate)
                insufficient = {name for name in insufficient if used.get(name, 0) + required[name] > maximum[name]}
        if insufficient:
            self.restore_allocations(victims)
            return None
        # A large victim may have made smaller, earlier ones unnecessary.
        for victim in reversed(victims[:-1]):
            used_with_victim = resource_math.add_resources(used, victim.size)
            if not resource_math.find_insufficient_resource(required, maximum, used_with_victim):
                used = used_with_victim
                self.restore_allocations([victim])
        return [victim for victim in victims if victim in self._removed]
