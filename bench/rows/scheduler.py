"""Measures the scheduler alone on a full cluster: a pod is released, and the next demand is granted."""

import functools
import random
import time
from collections.abc import Iterator

from bench.figures import Figure, measure_alternately
from kyarn.api.queue import QueueSpec
from kyarn.scheduler import resource_math
from kyarn.scheduler.capacity_scheduler import CapacityScheduler
from kyarn.scheduler.model import Allocation, ResourceRequest
from tests.support.harness import NamespaceHandle

ROUNDS = 5
DECISIONS = 5000
SIZES = [
    resource_math.parse_resources({"cpu": cpu, "memory": f"{gib}Gi", "pods": 1})
    for cpu, gib in ((1, 2), (1, 4), (2, 4))
]


class SchedulerLoad:
    """Ten leaf queues per parent, ten pending applications per leaf, and capacity for about three pods per leaf."""

    def __init__(self, queue_count: int) -> None:
        self._random = random.Random(1)
        self._scheduler = scheduler = CapacityScheduler()
        self._pods: list[Allocation] = []
        self._grant_count = 0
        specs = {f"p{index}": QueueSpec(max={"cpu": "60"}) for index in range(queue_count // 10)}
        for index in range(queue_count):
            specs[f"q{index}"] = QueueSpec(
                parent=f"p{index // 10}",
                guaranteed={"cpu": "2"},
                max={"cpu": str(4 + index % 5)},
                ordering="Fair" if index % 2 else "FIFO",
            )
        scheduler.configure_queues(specs)
        scheduler.set_capacity(
            resource_math.parse_resources({"cpu": 4 * queue_count, "memory": f"{12 * queue_count}Gi"})
        )
        for index in range(10 * queue_count):
            application = scheduler.add_application(
                str(index), f"ns{index % queue_count}", f"q{index % queue_count}", (index,)
            )
            scheduler.set_requests(application, {0: ResourceRequest(self._random.choice(SIZES), 10**9)})
        self._start_granted_pods()

    def _start_granted_pods(self) -> None:
        for application in self._scheduler.schedule(0):
            demand = application.demands[0]
            while demand.permits:
                self._grant_count += 1
                self._pods.append(
                    Allocation(key=str(self._grant_count), application=application, size=demand.request.size)
                )
                self._scheduler.add_allocation(self._pods[-1], 0)

    def measure_grant_rate(self) -> float:
        pods, initial_count, start_time = self._pods, self._grant_count, time.process_time()
        while self._grant_count < initial_count + DECISIONS:
            index = self._random.randrange(len(pods))
            pods[index], pods[-1] = pods[-1], pods[index]
            self._scheduler.release_allocation(pods.pop(), 0)
            self._start_granted_pods()
        return (self._grant_count - initial_count) / (time.process_time() - start_time)


def run(_: NamespaceHandle) -> Iterator[Figure]:
    small, large = measure_alternately(
        ROUNDS, SchedulerLoad(100).measure_grant_rate, SchedulerLoad(1000).measure_grant_rate
    )
    make_rate_figure = functools.partial(Figure, unit="decisions/s", higher_is_better=True)
    yield make_rate_figure("100 queues, 1,000 waiting applications", samples=small)
    yield make_rate_figure("1,000 queues, 10,000 waiting applications", samples=large)
    yield Figure(
        "cost of a decision at ten times both", "x", [a / b for a, b in zip(small, large, strict=True)], at_most=2
    )
