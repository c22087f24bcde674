"""The scheduler's interface and its accounting.

The caller states each application's allocations and requests. `schedule` grants permits to create pods.

Invariants:

- The `used` of an application, and of each limit, is the sum of the allocations and permits within its scope.
- A pod that exists is charged even if that exceeds a limit. Limits restrict only new permits.
- A gang never has only some of the permits that it requests.
- Nothing here is stored. After a restart, the caller rebuilds the state from the Applications and their pods.
"""

import itertools
from collections.abc import Iterator, Mapping

from kyarn.api.queue import QueueSpec
from kyarn.api.queue_tree import QueueProblem
from kyarn.scheduler import queue_hierarchy, resource_math
from kyarn.scheduler.allocator import Allocator
from kyarn.scheduler.model import (
    ONE_APPLICATION,
    Allocation,
    Demand,
    DemandKey,
    LimitKind,
    PodRole,
    ResourceLimit,
    ResourceRequest,
    SchedulerApplication,
    SchedulerQueue,
    create_capacity_limit,
)
from kyarn.scheduler.priority_queue import SortKey
from kyarn.scheduler.resource_math import ResourceList


class CapacityScheduler:
    def __init__(self) -> None:
        self.applications: dict[str, SchedulerApplication] = {}
        self.queues: dict[str, SchedulerQueue] = {}
        self.capacity: ResourceList = {}
        self._enforces_cluster_capacity = True
        self._quota_maxima: dict[str, ResourceList] = {}
        self._quota_limits: dict[str, ResourceLimit] = {}
        self._grant_serials = itertools.count(1)
        self._now = 0.0
        self.configure_queues({})

    @property
    def root(self) -> SchedulerQueue:
        return self.queues[queue_hierarchy.ROOT_NAME]

    # Configuration

    def configure_queues(
        self, specs: Mapping[str, QueueSpec], problems: Mapping[str, QueueProblem] | None = None
    ) -> None:
        """Rebuild the queues and their limits from `specs`, and attach every application again."""
        queues_in_use = {application.queue.name for application in self.applications.values()}
        self._hierarchy = queue_hierarchy.build_hierarchy(specs, problems or {}, queues_in_use)
        self.queues, self._quota_limits = {}, {}
        for config in self._hierarchy:
            self.queues[config.name] = SchedulerQueue(
                config, self.queues[config.parent.name] if config.parent else None
            )
        self.allocator = Allocator(self.root)
        self._update_all_limits()
        for application in self.applications.values():
            for demand in application.demands.values():
                demand.demand_queue = demand.blocking_limit = None
            self._attach_application(application, self.queues[application.queue.name])

    def set_capacity(self, capacity: ResourceList, *, enforces_cluster_capacity: bool = True) -> None:
        """Set the cluster's capacity.

        Unless `enforces_cluster_capacity` is true, it is only the base of percentages and blocks no permit, so
        kube-scheduler decides the order of pods.
        """
        if (capacity, enforces_cluster_capacity) != (self.capacity, self._enforces_cluster_capacity):
            self.capacity, self._enforces_cluster_capacity = capacity, enforces_cluster_capacity
            self._update_all_limits()

    def set_quota(self, namespace: str, maximum: ResourceList) -> None:
        """Set what the namespace's ResourceQuotas leave for kyarn's pods. An empty `maximum` is unlimited."""
        if maximum != self._quota_maxima.get(namespace, {}):
            self._quota_maxima[namespace] = maximum
            if not maximum:
                del self._quota_maxima[namespace]
            if limit := self._quota_limits.get(namespace):
                self._update_limit(limit)

    def remove_namespace(self, namespace: str) -> None:
        self._quota_limits.pop(namespace, None)
        for queue in self.queues.values():
            queue.namespace_limits.pop(namespace, None)

    def _update_all_limits(self) -> None:
        queue_hierarchy.compute_quantities(self._hierarchy, self.capacity)
        for queue in self.queues.values():
            max_running = queue.config.spec.max_running_applications
            queue.running_application_limit.maximum = (
                {} if max_running is None else {"applications": max_running * resource_math.MILLIS_PER_UNIT}
            )
            for limit in queue.capacity_limit, *queue.namespace_limits.values():
                self._update_limit(limit)
            self._update_sort_key(queue)
        for limit in self._quota_limits.values():
            self._update_limit(limit)

    def _update_limit(self, limit: ResourceLimit) -> None:
        """Recompute the maxima of a CAPACITY limit and its master limit. If one grew, retry its bypassed demands."""
        assert limit.master_limit
        old_maxima = limit.maximum, limit.master_limit.maximum
        config = (limit.queue or self.root).config
        if limit.queue is None:
            maximum = share_base = self._quota_maxima.get(limit.namespace or "", {})
        elif limit.namespace:
            maximum = share_base = config.namespace_max
        elif limit.queue is self.root:
            maximum, share_base = self.capacity if self._enforces_cluster_capacity else {}, self.capacity
        else:
            maximum, share_base = config.max, config.effective_max
        limit.set_maximum(maximum, share_base, config.master_share)
        for updated, old_maximum in zip((limit, limit.master_limit), old_maxima, strict=True):
            if any(
                name not in updated.maximum or updated.maximum[name] > amount for name, amount in old_maximum.items()
            ):
                self.allocator.retry_bypassed_demands(updated)

    def _update_sort_key(self, queue: SchedulerQueue) -> None:
        queue.sort_key = (*queue.compute_sort_key(queue.capacity_limit.used), queue.last_grant_serial)
        for demand_queue in queue.demand_queues:
            demand_queue.update_queue_order(queue)

    def _get_or_create_queue(self, name: str) -> SchedulerQueue:
        if name not in self.queues:
            # The Queue was deleted while the operator was down.
            (config,) = (config for config in queue_hierarchy.build_hierarchy({}, {}, [name]) if config.name == name)
            config.parent = self.root.config
            self._hierarchy.append(config)
            self.queues[name] = SchedulerQueue(config, self.root)
            self._update_all_limits()
        return self.queues[name]

    def _get_or_create_namespace_limit(
        self, limits: dict[str, ResourceLimit], queue: SchedulerQueue | None, namespace: str
    ) -> ResourceLimit:
        if namespace not in limits:
            limits[namespace] = create_capacity_limit(queue, namespace)
            self._update_limit(limits[namespace])
        return limits[namespace]

    # Applications

    def add_application(
        self, key: str, namespace: str, queue_name: str, submission_order: SortKey, priority: int = 0
    ) -> SchedulerApplication:
        application = self.applications[key] = SchedulerApplication(
            key=key, namespace=namespace, queue=self.root, submission_order=submission_order, priority=priority
        )
        self._attach_application(application, self._get_or_create_queue(queue_name))
        return application

    def move_application(self, application: SchedulerApplication, queue_name: str) -> None:
        """Move the application with its charges. Moving it to its own queue applies a change of its priority."""
        self._detach_application(application)
        self._attach_application(application, self._get_or_create_queue(queue_name))

    def end_application(self, application: SchedulerApplication) -> None:
        """Cancel the application's demands and stop counting it. Its allocations stay charged until released."""
        self.set_requests(application, {})
        self._update_application_counts(application, -1)
        application.ended = True

    def remove_application(self, application: SchedulerApplication) -> None:
        self._detach_application(application)
        del self.applications[application.key]

    def get_headroom(self, application: SchedulerApplication) -> ResourceList:
        """Return the unused amount of each resource under the application's strictest limit."""
        bounds = [(limit.maximum, limit.used) for limit in application.limits] + [
            (self.capacity, self.root.capacity_limit.used)
        ]
        unused = (
            {name: max(0, amount - used.get(name, 0)) for name, amount in maximum.items()} for maximum, used in bounds
        )
        return resource_math.componentwise_min(*unused)

    def _attach_application(self, application: SchedulerApplication, queue: SchedulerQueue) -> None:
        namespace = application.namespace
        application.queue, application.used = queue, {}
        application.limits = [self._get_or_create_namespace_limit(self._quota_limits, None, namespace)]
        if queue.config.spec.namespace_max:
            application.limits.append(self._get_or_create_namespace_limit(queue.namespace_limits, queue, namespace))
        application.limits += [ancestor.capacity_limit for ancestor in queue.path]
        self._update_application_counts(application, 1)
        for size, role, pod_count in _iter_charges(application):
            self._charge_pods(application, size, role, pod_count)
        for demand in application.demands.values():
            if demand.pending_count:
                self.allocator.add_demand(demand)

    def _detach_application(self, application: SchedulerApplication) -> None:
        for demand in application.demands.values():
            self.allocator.remove_demand(demand)
        for size, role, pod_count in _iter_charges(application):
            self._charge_pods(application, size, role, -pod_count)
        self._update_application_counts(application, -1)

    def _update_application_counts(self, application: SchedulerApplication, delta: int) -> None:
        if application.ended:
            return
        for queue in application.queue.path:
            queue.application_count += delta
            if application.is_activated:
                resource_math.add_in_place(queue.running_application_limit.used, ONE_APPLICATION, delta)
                if delta < 0:
                    self.allocator.record_release(queue.running_application_limit, 0, self._now)

    def _activate_application(self, application: SchedulerApplication) -> None:
        if application.is_activated:
            return
        application.is_activated = True
        if not application.ended:
            for queue in application.queue.path:
                resource_math.add_in_place(queue.running_application_limit.used, ONE_APPLICATION)
        for demand in application.demands.values():
            if demand.blocking_limit:
                self._requeue_demand(demand)

    # Demands

    def set_requests(self, application: SchedulerApplication, requests: Mapping[DemandKey, ResourceRequest]) -> None:
        """Replace the application's requests. They count every pod that it lacks, including those with permits."""
        for key in [key for key in application.demands if key not in requests]:
            self._replace_request(application.demands.pop(key), None)
        for key, request in requests.items():
            if key not in application.demands:
                application.demands[key] = Demand(application=application, request=request)
                self.allocator.add_demand(application.demands[key])
            elif request != application.demands[key].request:
                self._replace_request(application.demands[key], request)

    def set_preemption_claim(self, demand: Demand, pod_count: int) -> None:
        """Put the demand before all others until it has been granted `pod_count` permits."""
        order_changed = bool(pod_count) != bool(demand.preemption_claim_count)
        demand.preemption_claim_count = pod_count
        # A master may have become exempt from the master share that blocked it.
        limit = demand.blocking_limit
        if order_changed or (
            limit and limit.kind is LimitKind.MASTER_SHARE and limit not in dict(demand.get_limit_checks())
        ):
            self._requeue_demand(demand)

    def schedule(self, now: float) -> list[SchedulerApplication]:
        """Grant every permit that fits. Return the applications that received any."""
        self._now = now
        granted_applications: dict[SchedulerApplication, None] = {}

        def grant_permits(demand: Demand) -> None:
            application, pod_count = demand.application, demand.next_grant_count
            demand.permits += pod_count
            demand.preemption_claim_count = max(0, demand.preemption_claim_count - pod_count)
            for queue in application.queue.path:
                queue.last_grant_serial = next(self._grant_serials)
            self._charge_pods(application, demand.request.size, demand.request.role, pod_count)
            self._activate_application(application)
            granted_applications[application] = None

        self.allocator.allocate(now, grant_permits)
        return list(granted_applications)

    def _replace_request(self, demand: Demand, request: ResourceRequest | None) -> None:
        """Set the demand's request, or cancel it if `request` is None. Release the permits that no longer apply."""
        old_request, kept_permits = demand.request, 0
        if request and (request.size, request.role) == (old_request.size, old_request.role):
            kept_permits = min(demand.permits, request.pod_count)
            if request.gang and kept_permits < request.pod_count:
                kept_permits = 0  # a gang that has grown must not keep some permits while it waits for the rest
        if kept_permits < demand.permits:
            self._charge_pods(demand.application, old_request.size, old_request.role, kept_permits - demand.permits)
        demand.request, demand.permits = request or _copy_with_pod_count(old_request, 0), kept_permits
        self._requeue_demand(demand)

    def _requeue_demand(self, demand: Demand) -> None:
        blocking_limit = demand.blocking_limit
        self.allocator.remove_demand(demand)
        if demand.pending_count:
            self.allocator.add_demand(demand)
            demand.blocking_limit = blocking_limit  # so that `blocked_since` is kept if the same limit blocks it again

    # Allocations

    def add_allocation(self, allocation: Allocation, demand_key: DemandKey = None) -> None:
        """Charge a pod, even above the limits. If the demand `demand_key` has a permit, the pod consumes it."""
        application = allocation.application
        application.allocations[allocation.key] = allocation
        demand = application.demands.get(demand_key)
        if demand and demand.permits:
            demand.permits -= 1
            demand.request = _copy_with_pod_count(demand.request, demand.request.pod_count - 1)
            if (allocation.size, allocation.role) == (demand.request.size, demand.request.role):
                return
            self._charge_pods(application, demand.request.size, demand.request.role, -1)
        self._charge_pods(application, allocation.size, allocation.role, 1)
        self._activate_application(application)

    def release_allocation(self, allocation: Allocation, now: float) -> None:
        self._now = now
        del allocation.application.allocations[allocation.key]
        self._charge_pods(allocation.application, allocation.size, allocation.role, -1, allocation.allocated_at)

    def _charge_pods(
        self,
        application: SchedulerApplication,
        size: ResourceList,
        role: PodRole,
        pod_count: int,
        allocated_at: float = 0,
    ) -> None:
        """Add `pod_count` pods to the usage of the application and its limits. A negative count releases them."""
        resource_math.add_in_place(application.used, size, pod_count)
        for limit in application.limits:
            resource_math.add_in_place(limit.used, size, pod_count)
            if pod_count < 0:
                self.allocator.record_release(limit, allocated_at, self._now)
            if role is PodRole.MASTER and limit.master_limit:
                resource_math.add_in_place(limit.master_limit.used, size, pod_count)
                if pod_count < 0:
                    self.allocator.record_release(limit.master_limit, allocated_at, self._now)
                    self.allocator.retry_bypassed_demands(limit)
        for queue in application.queue.path[:-1]:
            self._update_sort_key(queue)
        if application.queue.config.spec.ordering == "Fair":  # only then does its sort key depend on its usage
            for demand in application.demands.values():
                if demand.demand_queue:
                    demand.demand_queue.put(demand)


def _copy_with_pod_count(request: ResourceRequest, pod_count: int) -> ResourceRequest:
    """Return a copy of `request` for `pod_count` pods."""
    return ResourceRequest(request.size, pod_count, request.priority, request.gang, request.role, request.has_nodes)


def _iter_charges(application: SchedulerApplication) -> Iterator[tuple[ResourceList, PodRole, int]]:
    """Yield (pod size, role, pod count) for the application's allocations and permits."""
    for allocation in application.allocations.values():
        yield allocation.size, allocation.role, 1
    for demand in application.demands.values():
        if demand.permits:
            yield demand.request.size, demand.request.role, demand.permits
