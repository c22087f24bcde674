"""A simulated cluster that carries out the scheduler's decisions. It has no nodes, and advances in whole seconds."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

from kyarn.api.queue import QueueSpec
from kyarn.scheduler import resource_math
from kyarn.scheduler.capacity_scheduler import CapacityScheduler
from kyarn.scheduler.model import Allocation, PodRole, ResourceRequest, SchedulerApplication
from kyarn.scheduler.preemption_policy import plan_preemption
from kyarn.scheduler.resource_math import ResourceList

FOREVER = 10**9
GRACE_SECONDS = 3

type InvariantCheck = Callable[[Simulation], None]


def make_size(cpu, memory_gib=1, **other_resources) -> ResourceList:
    return resource_math.parse_resources({"cpu": cpu, "memory": f"{memory_gib}Gi", "pods": 1, **other_resources})


@dataclass(eq=False)
class Workload:
    """An application that runs tasks, under a master if `master_size` is set. A preempted task runs again."""

    application: SchedulerApplication
    task_size: ResourceList
    unfinished_count: int
    task_seconds: int
    gang: bool
    master_size: ResourceList | None
    running_tasks: dict[Allocation, int] = field(default_factory=dict)
    """Each running task's allocation, with the time at which it ends."""
    started_at: int | None = None
    finished_at: int | None = None

    def list_allocations(self, role: PodRole) -> list[Allocation]:
        return [allocation for allocation in self.application.allocations.values() if allocation.role is role]

    def get_requests(self) -> dict[str, ResourceRequest]:
        if self.master_size and not self.list_allocations(PodRole.MASTER):
            return {"master": ResourceRequest(self.master_size, 1, role=PodRole.MASTER)}
        pending_count = self.unfinished_count - len(self.running_tasks)
        return {"task": ResourceRequest(self.task_size, pending_count, gang=self.gang)} if pending_count else {}


class Simulation:
    def __init__(self, capacity, **queues) -> None:
        self.scheduler = CapacityScheduler()
        self.configure_queues(**queues)
        self.scheduler.set_capacity(resource_math.parse_resources(capacity))
        self.workloads: list[Workload] = []
        self.preempted: list[Allocation] = []
        self.now = 0
        self._serials = itertools.count()

    def configure_queues(self, **queues) -> None:
        self.scheduler.configure_queues({name: QueueSpec.model_validate(spec) for name, spec in queues.items()})

    def submit_workload(
        self, queue, task_size, task_count=1, seconds=FOREVER, *, gang=False, master=None, namespace="ns", priority=0
    ) -> Workload:
        serial = next(self._serials)
        application = self.scheduler.add_application(f"app{serial}", namespace, queue, (serial,), priority)
        workload = Workload(application, task_size, task_count, seconds, gang, master)
        self.workloads.append(workload)
        self.scheduler.set_requests(application, workload.get_requests())
        return workload

    def get_used_cores(self, queue: str) -> float:
        return self.scheduler.queues[queue].capacity_limit.used.get("cpu", 0) / resource_math.MILLIS_PER_UNIT

    def _release_allocation(self, workload: Workload, allocation: Allocation) -> None:
        workload.running_tasks.pop(allocation, None)
        self.scheduler.release_allocation(allocation, self.now)

    def _release_ended_pods(self, workload: Workload) -> None:
        for allocation, end_time in list(workload.running_tasks.items()):
            if end_time <= self.now:
                self._release_allocation(workload, allocation)
                workload.unfinished_count -= 1
        for allocation in list(workload.application.allocations.values()):
            if allocation.warned_at is not None and self.now >= allocation.warned_at + GRACE_SECONDS:
                self.preempted.append(allocation)
                self._release_allocation(workload, allocation)
        if workload.unfinished_count:
            self.scheduler.set_requests(workload.application, workload.get_requests())
        else:
            workload.finished_at = self.now
            self.workloads.remove(workload)
            self.scheduler.remove_application(workload.application)

    def _start_permitted_pods(self, workload: Workload) -> None:
        for demand_key, demand in list(workload.application.demands.items()):
            assert not demand.request.gang or demand.permits in {0, demand.request.pod_count}, (
                "part of a gang was admitted"
            )
            for _ in range(demand.permits):
                request = demand.request
                allocation = Allocation(
                    key=f"pod{next(self._serials)}",
                    application=workload.application,
                    size=request.size,
                    role=request.role,
                    allocated_at=self.now,
                    started_at=self.now,
                    busy=True,
                )
                self.scheduler.add_allocation(allocation, demand_key)
                if request.role is PodRole.TASK:
                    workload.running_tasks[allocation] = self.now + workload.task_seconds
                    workload.started_at = workload.started_at or self.now

    def advance_time(self, seconds: int = 1, check_invariants: InvariantCheck | None = None) -> None:
        for _ in range(seconds):
            self.now += 1
            for workload in list(self.workloads):
                self._release_ended_pods(workload)
            self.scheduler.schedule(self.now)
            for workload in self.workloads:
                self._start_permitted_pods(workload)
            if check_invariants:
                check_invariants(self)
            plan_preemption(self.scheduler, self.now)

    def run_to_completion(self, deadline: float, check_invariants: InvariantCheck | None = None) -> None:
        while self.workloads:
            assert self.now < deadline, (
                f"unfinished: {[(workload.application.key, workload.get_requests()) for workload in self.workloads]}"
            )
            self.advance_time(1, check_invariants)
