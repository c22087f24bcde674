"""The scheduler's state: queues and their limits, and each application's allocations and demands.

A pod goes through three forms. The manager states a `ResourceRequest`, which the scheduler tracks as a `Demand`.
The allocator grants the demand a *permit* to create a pod. The created pod replaces its permit with an `Allocation`.
Permits and allocations are both *charged*: they count in the `used` of every `ResourceLimit` of their application.
"""

import enum
import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kyarn.api.queue_limits import get_effective_priority
from kyarn.scheduler import resource_math
from kyarn.scheduler.priority_queue import PriorityQueue, SortKey
from kyarn.scheduler.queue_hierarchy import QueueConfig
from kyarn.scheduler.resource_math import ResourceList

RESERVATION_TIMEOUT_SECONDS = 15.0
ONE_APPLICATION: ResourceList = {"applications": resource_math.MILLIS_PER_UNIT}

type DemandKey = Hashable
"""Identifies a demand within its application. The caller chooses the keys; the scheduler only compares them."""


class LimitKind(enum.Enum):
    """What a `ResourceLimit` counts."""

    CAPACITY = enum.auto()
    """The resources of all pods."""
    MASTER_SHARE = enum.auto()
    """The resources of the pods with `PodRole.MASTER`."""
    RUNNING_APPLICATIONS = enum.auto()
    """Activated applications, in units of ONE_APPLICATION."""


class PodRole(enum.IntEnum):
    """What a pod runs, in the order of preemption."""

    TASK = 0
    COMMAND = 1
    """A master that cannot ask for containers."""
    MASTER = 2
    """A master that can."""


@dataclass(eq=False, kw_only=True)
class ResourceLimit:
    """A maximum, the usage that is charged against it, and the demands that it blocks.

    `queue` and `namespace` give its scope. Only `queue`: that queue's, or the cluster's if it is the root. Only
    `namespace`: the namespace's ResourceQuotas. Both: the queue's `namespaceMax` for that namespace.
    """

    kind: LimitKind = LimitKind.CAPACITY
    queue: SchedulerQueue | None = None
    namespace: str | None = None
    maximum: ResourceList = field(default_factory=dict)
    used: ResourceList = field(default_factory=dict)
    master_limit: ResourceLimit | None = None
    """For CAPACITY: the MASTER_SHARE limit of the same scope."""
    share_base: ResourceList = field(default_factory=dict)
    """For MASTER_SHARE: the resources of which `maximum` is a share."""
    paused_until: float = -math.inf
    """For MASTER_SHARE: until this time it admits no further master, because the running ones block `paused_by`."""
    paused_by: Demand | None = None
    queues_by_resource_set: dict[frozenset[str], DemandQueue] = field(default_factory=dict)
    """The blocked demands, by the resource names that they request, so that a wait for a GPU blocks no CPU-only pod."""
    bypassed_demands: dict[Demand, None] = field(default_factory=dict)
    """Blocked demands that reserve nothing, so later demands may bypass them. They fit only if the maximum grows, or
    if a master or part of `stalled_usage` is released."""
    stalled_usage: ResourceList = field(default_factory=dict)
    """The value of `used` when a reservation last timed out. Empty again once part of it is released."""
    stalled_at: float = -math.inf
    released_at: float = -math.inf
    """When `used` last decreased."""
    preemption_checked_at: float = -math.inf
    """When a preemption pass last searched for victims on behalf of its demands."""

    def iter_blocked_demands(self) -> Iterator[Demand]:
        for demand_queue in self.queues_by_resource_set.values():
            yield from demand_queue.members
        yield from self.bypassed_demands

    def set_maximum(self, maximum: ResourceList, share_base: ResourceList, master_share: float) -> None:
        """Set this CAPACITY limit's maximum, and its master limit's to `master_share` of `share_base`."""
        assert self.master_limit
        self.maximum, self.master_limit.share_base = maximum, share_base
        self.master_limit.maximum = {name: int(amount * master_share) for name, amount in share_base.items()}

    def is_paused(self, now: float) -> bool:
        """A pause ends early if its demand is granted or withdrawn."""
        return self.paused_until > now and self.paused_by is not None and self.paused_by.blocking_limit is not None


def create_capacity_limit(queue: SchedulerQueue | None, namespace: str | None = None) -> ResourceLimit:
    master_limit = ResourceLimit(kind=LimitKind.MASTER_SHARE, queue=queue, namespace=namespace)
    return ResourceLimit(queue=queue, namespace=namespace, master_limit=master_limit)


class SchedulerQueue:
    """A queue's limits and usage. Its usage and its application counts include those of its descendants."""

    def __init__(self, config: QueueConfig, parent: SchedulerQueue | None) -> None:
        self.name = config.name
        self.config = config
        self.parent = parent
        self.path: list[SchedulerQueue] = [self, *(parent.path if parent else ())]
        """This queue and its ancestors. The root is last."""
        self.capacity_limit = create_capacity_limit(self)
        self.running_application_limit = ResourceLimit(kind=LimitKind.RUNNING_APPLICATIONS, queue=self)
        self.namespace_limits: dict[str, ResourceLimit] = {}
        """The `namespaceMax` limit of each namespace."""
        self.application_count = 0
        self.last_grant_serial = 0
        """Breaks ties between siblings, so that they are served round-robin."""
        self.sort_key: SortKey = ()
        """Its order among its siblings: `compute_sort_key` of its usage, then `last_grant_serial`."""
        self.demand_queues: dict[DemandQueue, None] = {}
        """The demand queues that order this queue by `sort_key`, and must be told when that changes."""

    @property
    def running_application_count(self) -> int:
        return self.running_application_limit.used.get("applications", 0) // resource_math.MILLIS_PER_UNIT

    def compute_sort_key(self, used: ResourceList) -> tuple[bool, float]:
        """Return (has reached its guarantee, dominant share) for the usage `used`. The lower key is served first.

        Below the guarantee, the share is of the guarantee. Otherwise it is the excess as a share of the parent.
        """
        guaranteed = self.config.guaranteed
        if any(guaranteed.values()) and (share := resource_math.get_dominant_share(used, guaranteed)) < 1:
            return False, share
        borrowed = {name: max(0, amount - guaranteed.get(name, 0)) for name, amount in used.items()}
        return True, resource_math.get_dominant_share(borrowed, self.parent.config.effective_max if self.parent else {})

    def is_master_guaranteed(self, size: ResourceList) -> bool:
        """Whether a new master fits the guarantee, and is the first or fits `masterShare` of the guarantee too."""
        assert self.capacity_limit.master_limit
        config, master_usage = self.config, self.capacity_limit.master_limit.used
        share = {name: int(amount * config.master_share) for name, amount in config.guaranteed.items()}
        return self.is_within_guarantee(size) and not (
            master_usage and resource_math.find_insufficient_resource(size, share, master_usage)
        )

    def is_within_guarantee(self, used: ResourceList) -> bool:
        """Whether `used` fits the guarantee. False if it has none of the resources that the guarantee names."""
        guaranteed = self.config.guaranteed
        return not guaranteed.keys().isdisjoint(used) and not resource_math.find_insufficient_resource(
            used, guaranteed, {}
        )


@dataclass(eq=False, kw_only=True)
class SchedulerApplication:
    key: str
    namespace: str
    queue: SchedulerQueue
    submission_order: SortKey
    """Lower is older."""
    priority: int = 0
    minimum_task_resources: ResourceList = field(default_factory=dict)
    """The resources that its master needs at once to make progress. Empty if unknown."""
    limits: list[ResourceLimit] = field(default_factory=list)
    """Its CAPACITY limits, innermost first: ResourceQuota, `namespaceMax`, its queue, the ancestors, the cluster."""
    used: ResourceList = field(default_factory=dict)
    is_activated: bool = False
    """True from its first permit or allocation. It then counts against `maxRunningApplications` until it ends."""
    ended: bool = False
    allocations: dict[str, Allocation] = field(default_factory=dict)
    demands: dict[DemandKey, Demand] = field(default_factory=dict)

    def compute_sort_key(self, used: ResourceList) -> tuple[int, float]:
        """Return (negated priority, dominant share) for the usage `used`. The share is 0 in a FIFO queue."""
        config = self.queue.config
        priority = get_effective_priority(self.priority, config.spec.max_priority)
        return -priority, resource_math.get_dominant_share(
            used, config.effective_max
        ) if config.spec.ordering == "Fair" else 0.0

    @property
    def sort_key(self) -> SortKey:
        """Its order within its queue. The lower key is served first."""
        return (*self.compute_sort_key(self.used), *self.submission_order)


@dataclass(eq=False, kw_only=True)
class Allocation:
    """A pod that is charged to an application."""

    key: str
    application: SchedulerApplication
    size: ResourceList
    role: PodRole = PodRole.TASK
    allocated_at: float = 0
    """When it was charged."""

    # The manager sets these before each preemption pass. Only the preemption policy reads them.
    node: str | None = None
    started_at: float = 0
    """When its container was granted."""
    priority: int = 0
    """The priority of its container's ask: higher is less urgent."""
    busy: bool = False
    """It has a container."""
    idle: bool = False
    """It has no container, and no ask is matched to it."""
    draining: bool = False
    """It accepts no further container."""
    terminating: bool = False
    """Its pod is being deleted or its container stopped, so its resources will be released without preemption."""

    warned_at: float | None = None
    """Set by `plan_preemption`: the start of the unbroken series of passes that chose it as a victim."""


class ResourceRequest(NamedTuple):
    """A number of interchangeable pods that an application requests."""

    size: ResourceList
    pod_count: int
    priority: int = 0
    gang: bool = False
    role: PodRole = PodRole.TASK
    has_nodes: bool = False
    """The pods already have nodes, so the cluster's capacity is not checked."""


@dataclass(eq=False, kw_only=True)
class Demand:
    """A request and its scheduling state."""

    application: SchedulerApplication
    request: ResourceRequest
    permits: int = 0
    """The number of pods that the manager may create. They are already charged."""
    preemption_claim_count: int = 0
    """The number of its pods for which capacity is being preempted. While positive, it precedes all other demands."""
    demand_queue: DemandQueue | None = None
    blocking_limit: ResourceLimit | None = None
    """The first limit that it did not fit when the allocator last examined it."""
    blocked_since: float = 0
    """When `blocking_limit` last changed."""
    reservation_timeout_seconds: float = RESERVATION_TIMEOUT_SECONDS
    """How long it keeps its reservation while nothing is released. Each timeout doubles it, to prevent starvation."""
    paused_masters_at: float | None = None
    """When it last paused the admission of masters: see `ResourceLimit.paused_until`."""
    preemption_checked_at: float = -math.inf
    """When a preemption pass last searched for victims on its behalf."""

    @property
    def pending_count(self) -> int:
        """The number of requested pods that have no permit."""
        return self.request.pod_count - self.permits

    @property
    def next_grant_count(self) -> int:
        """The number of permits in its next grant: the whole of a gang, or else one."""
        return self.pending_count if self.request.gang else 1

    @property
    def next_grant_resources(self) -> ResourceList:
        return (
            resource_math.add_resources({}, self.request.size, self.pending_count)
            if self.request.gang
            else self.request.size
        )

    @property
    def sort_key(self) -> SortKey:
        return (*self.application.sort_key, self.request.priority)

    def get_limit_checks(self) -> list[tuple[ResourceLimit, ResourceList]]:
        """Return the limits that its next grant must fit, in the order of checking, each with the required amount."""
        application, required = self.application, self.next_grant_resources
        checks = []
        if not application.is_activated:
            checks = [
                (queue.running_application_limit, ONE_APPLICATION)
                for queue in application.queue.path
                if queue.running_application_limit.maximum
            ]
        if self.request.role is PodRole.MASTER:
            # The masters of other queues must not keep this queue from its guarantee.
            exempt_queues = application.queue.path[1:] if application.queue.is_master_guaranteed(required) else ()
            checks += [
                (limit.master_limit, required)
                for limit in application.limits
                if limit.master_limit and limit.queue not in exempt_queues
            ]
        capacity_limits = application.limits[:-1] if self.request.has_nodes else application.limits
        return checks + [(limit, required) for limit in capacity_limits]


class DemandQueue:
    """Demands in scheduling order, stored as a tree of priority queues that mirrors the queue hierarchy.

    The first demand is found by descending from `top_queue` to the child with the lowest sort key at each level.
    Demands with a preemption claim are outside the tree and precede it. With no `top_queue`, so are all demands.
    """

    def __init__(self, top_queue: SchedulerQueue | None) -> None:
        self._top_queue = top_queue
        self._demands: dict[SchedulerQueue | None, PriorityQueue[Demand]] = {}
        self._children: dict[SchedulerQueue, PriorityQueue[SchedulerQueue]] = {}
        self.members: dict[Demand, SchedulerQueue | None] = {}
        """Each demand, with its key in `_demands`."""

    def put(self, demand: Demand) -> None:
        """Insert the demand, or update its sort key."""
        # Capacity that was preempted for a demand must go to it, whatever the queues' shares are by then.
        queue = self.members[demand] = (
            demand.application.queue if self._top_queue and not demand.preemption_claim_count else None
        )
        if queue not in self._demands:
            self._demands[queue] = PriorityQueue()
        self._demands[queue].put(demand, demand.sort_key)
        while queue and queue is not self._top_queue and queue.parent and self not in queue.demand_queues:
            queue.demand_queues[self] = None
            self.update_queue_order(queue)
            queue = queue.parent
        demand.demand_queue = self

    def update_queue_order(self, queue: SchedulerQueue) -> None:
        assert queue.parent
        if queue.parent not in self._children:
            self._children[queue.parent] = PriorityQueue()
        self._children[queue.parent].put(queue, queue.sort_key)

    def remove(self, demand: Demand) -> None:
        """Remove the demand, and each queue on its path that then has no demand in its subtree."""
        queue, demand.demand_queue = self.members.pop(demand), None
        del self._demands[queue].entries[demand]
        if not self._demands[queue].entries:
            del self._demands[queue]
        while queue and queue is not self._top_queue and queue not in self._demands and queue not in self._children:
            assert queue.parent
            del queue.demand_queues[self], self._children[queue.parent].entries[queue]
            queue = queue.parent
            if not self._children[queue].entries:
                del self._children[queue]

    def peek(self) -> Demand:
        queue = None if None in self._demands else self._top_queue
        while queue and queue not in self._demands:
            queue = self._children[queue].peek()
        return self._demands[queue].peek()
