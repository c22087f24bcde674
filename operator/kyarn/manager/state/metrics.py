"""The operator's metrics. Counters are updated by events; gauges are read from the records at each scrape."""

import asyncio
import collections
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import Counter, Gauge
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.rm_app import State
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot
from kyarn.scheduler import resource_math
from kyarn.scheduler.resource_math import ResourceList
from kyarn.server import monitoring

_OUTCOMES = {status.value: status.name for status in ExitStatus}
_RESOURCES = {"cpu", "memory", "pods"}

APPLICATIONS_ENDED = monitoring.create_counter(
    "kyarn_applications_ended_total", "Applications that ended.", "final_status", ["SUCCEEDED", "FAILED", "KILLED"]
)
ATTEMPTS_FAILED = Counter("kyarn_attempts_failed_total", "Attempts that failed.")
_CONTAINERS_ENDED = monitoring.create_counter(
    "kyarn_containers_ended_total", "Containers that ended.", "outcome", [*_OUTCOMES.values(), "FAILED"]
)
START_LATENCY = monitoring.create_latency_histogram(
    "kyarn_application_start_seconds", "From submission until the first attempt is RUNNING."
)
_ALLOCATE = monitoring.create_latency_histogram(
    "kyarn_container_allocate_seconds", "From an ask to a container's grant.", "role"
)
_LAUNCH = monitoring.create_latency_histogram(
    "kyarn_container_launch_seconds", "From the launch command to the start.", "role"
)
# Indexed by RMContainer.is_master.
ALLOCATE_LATENCY = {True: _ALLOCATE.labels("master"), False: _ALLOCATE.labels("task")}
LAUNCH_LATENCY = {True: _LAUNCH.labels("master"), False: _LAUNCH.labels("task")}


def _count_asyncio_tasks() -> int:
    try:
        return len(asyncio.all_tasks())
    except RuntimeError:  # no event loop is running
        return 0


Gauge("kyarn_asyncio_tasks", "The operator's tasks: watches, reconciles and calls in progress.").set_function(
    _count_asyncio_tasks
)


def count_container_exit(exit_status: int) -> None:
    _CONTAINERS_ENDED.labels(_OUTCOMES.get(exit_status, "FAILED")).inc()


def _build_gauge(name: str, description: str, label: str, values: Mapping[str, float]) -> Metric:
    family = GaugeMetricFamily(name, description, labels=[label])
    for key, value in values.items():
        family.add_metric([key], value)
    return family


def _get_phase_label(slot: Slot) -> str:
    if slot.container:
        return "busy"
    if slot.drain_reason:
        return "closing"
    if slot.sidecar.has_reported:
        return "idle"
    return "starting" if slot.pod.status.node else "unscheduled"


def _collect_workload_metrics(context: RMContext) -> Iterator[Metric]:
    states = collections.Counter(app.status.state for app in context.apps.values())
    yield _build_gauge(
        "kyarn_applications", "Applications that exist.", "state", {state.value: states[state] for state in State}
    )
    slots = [slot for slot in context.slots.values() if slot.logs.final_status is None and not slot.pod.gone]
    phases = collections.Counter(dict.fromkeys(["unscheduled", "starting", "idle", "busy", "closing"], 0))
    phases.update(map(_get_phase_label, slots))
    yield _build_gauge("kyarn_slots", "Pods of applications and pools.", "phase", phases)
    failing_count = sum(slot.logs.status == "RUNNING_WITH_FAILURE" for slot in slots)
    yield GaugeMetricFamily(
        "kyarn_slots_with_log_trouble", "Pods whose logs are delayed, or have a gap.", failing_count
    )


def _collect_queue_metrics(context: RMContext) -> Iterator[Metric]:
    labels, scheduler = ["queue", "resource"], context.scheduler
    used = GaugeMetricFamily("kyarn_queue_used", "The requests of the queue's pods.", labels=labels)
    guaranteed = GaugeMetricFamily("kyarn_queue_guaranteed", "The queue's guaranteed resources.", labels=labels)
    maximum = GaugeMetricFamily(
        "kyarn_queue_max", "The minimum of its max, its ancestors' and the cluster's.", labels=labels
    )
    apps = GaugeMetricFamily("kyarn_queue_applications", "Applications in the queue.", labels=["queue", "state"])
    defined_names, validity = {record.name for record in context.queues.values()}, {}
    for name, queue in scheduler.queues.items():
        if queue is scheduler.root:
            continue
        config = queue.config
        # Only names from a Queue's spec: a tenant can request arbitrary resources, and each would add a series.
        for resource in _RESOURCES.union(config.guaranteed, config.max):
            used.add_metric(
                [name, resource], queue.capacity_limit.used.get(resource, 0) / resource_math.MILLIS_PER_UNIT
            )
            for family, limit in (guaranteed, config.guaranteed), (maximum, config.effective_max):
                if resource in limit:
                    family.add_metric([name, resource], limit[resource] / resource_math.MILLIS_PER_UNIT)
        apps.add_metric([name, "running"], queue.running_application_count)
        apps.add_metric([name, "waiting"], queue.application_count - queue.running_application_count)
        if name in defined_names:
            validity[name] = int(not (config.problem or config.warning))
    yield from (used, guaranteed, maximum, apps)
    yield _build_gauge("kyarn_queue_valid", "1 if the Queue's spec is in force as written.", "queue", validity)

    def convert_to_units(total: ResourceList) -> dict[str, float]:
        return {
            name: total.get(name, 0) / resource_math.MILLIS_PER_UNIT for name in _RESOURCES.union(scheduler.capacity)
        }

    yield _build_gauge(
        "kyarn_cluster_capacity",
        "The nodes' resources that are available to kyarn.",
        "resource",
        convert_to_units(scheduler.capacity),
    )
    yield _build_gauge(
        "kyarn_cluster_used",
        "The requests of all queues.",
        "resource",
        convert_to_units(scheduler.root.capacity_limit.used),
    )


class StateCollector(Collector):
    def __init__(self, writes: Mapping[tuple[str, str], int], is_leader: Callable[[], bool]) -> None:
        self._writes = writes
        self._is_leader = is_leader
        self.context: RMContext | None = None
        """Set once this operator serves. A standby reports no work, so sums over replicas are correct."""

    def collect(self) -> Iterator[Metric]:
        context = self.context if self._is_leader() else None
        yield GaugeMetricFamily("kyarn_leader", "1 if it holds the lease and serves.", int(context is not None))
        writes = CounterMetricFamily("kyarn_api_writes", "Writes to the Kubernetes API.", labels=["resource", "verb"])
        for labels, count in self._writes.items():
            writes.add_metric(labels, count)
        yield writes
        if context:
            yield from _collect_workload_metrics(context)
            yield from _collect_queue_metrics(context)
