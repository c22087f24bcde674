"""Computes and writes each Queue's status. No decision depends on it."""

import asyncio
import collections
import logging

from kyarn.api.queue import QueueCondition, QueueStatus
from kyarn.api.queue_tree import DEFAULT_QUEUE
from kyarn.kube.async_client import ApiError
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import queue_admission, scheduler_adapter
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.state_store import StateStore
from kyarn.scheduler import resource_math
from kyarn.scheduler.model import SchedulerQueue
from kyarn.scheduler.resource_math import ResourceList

log = logging.getLogger(__name__)

INTERVAL_SECONDS = 2
WRITES_PER_SECOND = 10


def _update_status(status: QueueStatus, queue: SchedulerQueue, demand: ResourceList, now: float) -> None:
    config = queue.config
    status.state = "INVALID" if config.problem else "RUNNING"
    if config.spec.state == "Stopped" and not config.problem:
        status.state = "DRAINING" if queue.application_count else "STOPPED"
    status.guaranteed, status.max = (
        resource_math.format_resources(config.guaranteed),
        resource_math.format_resources(config.max),
    )
    status.used, status.demand = (
        resource_math.format_resources(queue.capacity_limit.used),
        resource_math.format_resources(demand),
    )
    status.running_applications, status.waiting_applications = (
        queue.running_application_count,
        queue.application_count - queue.running_application_count,
    )
    problem = config.problem or config.warning
    reason, message = problem or ("Valid", "The spec is in force as written.")
    is_valid = str(problem is None)
    unchanged_since = (
        condition.last_transition_time for condition in status.conditions if condition.status == is_valid
    )
    since = next(unchanged_since, timestamps.format_timestamp(now))
    status.conditions = [
        QueueCondition(type="Valid", status=is_valid, reason=reason, message=message, last_transition_time=since)
    ]


def _sum_demand_by_queue(context: RMContext) -> dict[SchedulerQueue, ResourceList]:
    totals: dict[SchedulerQueue, ResourceList] = collections.defaultdict(dict)
    for app in scheduler_adapter.list_scheduled_apps(context):
        requests = [(ask.template.size, pod_count) for ask, pod_count in app.missing_pod_counts.items()]
        requests += [(slot.pod.size, 1) for slot in app.slots.values() if slot.is_free and not slot.charge.is_charged]
        for queue in app.scheduler_app.queue.path if app.scheduler_app else ():
            for size, pod_count in requests:
                resource_math.add_in_place(totals[queue], size, pod_count)
    return totals


def compute_default_queue_status(context: RMContext) -> QueueStatus:
    """The queue `default` exists without a Queue resource, and then has no stored status."""
    status, queue = QueueStatus(), context.scheduler.queues[DEFAULT_QUEUE]
    _update_status(status, queue, _sum_demand_by_queue(context).get(queue, {}), context.now())
    return status


async def publish_statuses(context: RMContext, state_store: StateStore) -> None:
    while True:
        await asyncio.sleep(INTERVAL_SECONDS)
        queue_admission.apply_queue_changes(context)
        demand = _sum_demand_by_queue(context) if context.queues else {}
        records = list(context.queues.values())
        for record in records:
            queue = context.scheduler.queues[record.name]
            _update_status(record.status, queue, demand.get(queue, {}), context.now())
        for record in records:
            try:
                if await state_store.save_queue(record):
                    await asyncio.sleep(1 / WRITES_PER_SECOND)
            except ApiError as error:
                level = logging.DEBUG if error.status == 404 else logging.WARNING
                log.log(level, "the status of queue %s was not written: %s", record.name, error)
