"""Applies a queue's rules to an application: admission, size limits, lifetime, and moves between queues.

The queries read the scheduler's tree. Call `apply_queue_changes` before them.
"""

import fnmatch
from collections.abc import Iterator

from kyarn.api.queue import QueueSpec
from kyarn.api.queue_limits import EffectiveLifetime, get_effective_lifetime
from kyarn.api.status import QueueLimits
from kyarn.manager.errors import InvalidResourceRequestException
from kyarn.manager.scheduling import resource_profiles
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.scheduler import resource_math
from kyarn.scheduler.model import PodRole, SchedulerQueue
from kyarn.scheduler.resource_math import ResourceList

MOVE_RETRY_SECONDS = 10


def apply_queue_changes(context: RMContext) -> None:
    """Rebuilds the scheduler's tree if a Queue has changed. Consecutive changes cost one rebuild."""
    if context.queues_changed:
        context.queues_changed = False
        records = context.queues.values()
        context.scheduler.configure_queues(
            {record.name: record.spec for record in records},
            {record.name: record.spec_error for record in records if record.spec_error},
        )
        for record in records:
            record.status.observed_generation = record.generation
        for scheduler_app in context.scheduler.applications.values():
            if app := context.apps.get(scheduler_app.key):
                app.enqueue()


def _allows_namespace(spec: QueueSpec, namespace: str) -> bool:
    return spec.namespaces is None or any(fnmatch.fnmatchcase(namespace, pattern) for pattern in spec.namespaces)


def _list_entered_queues(app: RMApp, target: SchedulerQueue) -> list[SchedulerQueue]:
    """`target` and its ancestors, except the root and those that the application is already in."""
    current_path = app.scheduler_app.queue.path if app.scheduler_app else ()
    return [queue for queue in target.path[:-1] if queue not in current_path]


def find_queue_rejection(context: RMContext, app: RMApp) -> str | None:
    """Why spec.queue does not accept the application, regardless of its size."""
    name = app.spec.queue
    target = context.scheduler.queues.get(name)
    if target is None or (target.config.problem and target.config.problem.reason == "Deleted"):
        return f"there is no queue {name}"
    config = target.config
    if config.problem:
        return f"queue {name} is not valid: {config.problem.message}"
    if config.children:
        return f"queue {name} is a parent: choose a leaf, such as {config.children[0].name}"
    if config.spec.state == "Stopped":
        return f"queue {name} is stopped"
    if not _allows_namespace(config.spec, app.namespace):
        return f"namespace {app.namespace} may not submit to queue {name} (its spec.namespaces)"
    for queue in _list_entered_queues(app, target):
        if (maximum := queue.config.spec.max_applications) is not None and queue.application_count >= maximum:
            return f"queue {queue.name} already has {queue.application_count} applications (maxApplications: {maximum})"
    return None


def _get_absolute_max(queue: SchedulerQueue) -> ResourceList:
    """The limits that do not depend on the cluster's size, which may grow."""
    namespace_max = queue.config.spec.namespace_max or {}
    absolute_values = {name: text for name, text in namespace_max.items() if not text.endswith("%")}
    return resource_math.componentwise_min(queue.config.absolute_max, resource_math.parse_resources(absolute_values))


def _check_fits_queue(queue: SchedulerQueue, subject: str, request: ResourceList) -> None:
    maximum = _get_absolute_max(queue)
    if name := resource_math.find_insufficient_resource(request, maximum, {}):
        needed, allowed = (
            resource_math.format_quantity(name, request[name]),
            resource_math.format_quantity(name, maximum[name]),
        )
        raise InvalidResourceRequestException(
            f"{subject} can never fit: it needs {name} {needed}, sidecars included, and "
            f"the max in queue {queue.name} is {allowed}"
        )


def check_ask(app: RMApp, pod_size: ResourceList, pod_count: int) -> None:
    """Raises if `pod_count` pods can never run at once beside the master."""
    queue = app.scheduler_app.queue if app.scheduler_app else None
    if queue and (queue.config.absolute_max or queue.config.spec.namespace_max):
        master_slot = app.attempt and app.attempt.master and app.attempt.master.slot
        subject = f"a gang of {pod_count}" if pod_count > 1 else "the container"
        request = resource_math.add_resources(master_slot.pod.size if master_slot else {}, pod_size, pod_count)
        _check_fits_queue(queue, f"{subject}, with its master," if master_slot else subject, request)


def get_maximum_allocation(context: RMContext, app: RMApp) -> dict[str, str]:
    """The largest container that the application can be granted."""
    cluster_max = context.settings.maximum_allocation
    if not (app.scheduler_app and (queue_max := _get_absolute_max(app.scheduler_app.queue))):
        return cluster_max
    sidecar_size = resource_math.parse_resources(context.settings.sidecar_resources.get("requests", {}))
    master_size = resource_math.sum_resources(
        allocation.size for allocation in app.scheduler_app.allocations.values() if allocation.role is not PodRole.TASK
    )
    overhead = resource_math.add_resources(sidecar_size, master_size)
    available = {name: max(0, amount - overhead.get(name, 0)) for name, amount in queue_max.items() if name != "pods"}
    return resource_math.format_resources(
        resource_math.componentwise_min(resource_math.parse_resources(cluster_max), available)
    )


def _iterate_task_minimums(context: RMContext, app: RMApp) -> Iterator[tuple[str, ResourceList]]:
    """The resources that each task needs to make progress: one pod or its gang, and the services it depends on."""
    tasks = {task.name: task for task in app.spec.tasks or ()}
    sizes = {name: resource_profiles.get_task_template(context, app, name).size for name in tasks}
    for name, task in tasks.items():
        minimum = resource_math.add_resources({}, sizes[name], task.count_selected_instances() if task.gang else 1)
        for dependency in (tasks[dependency_name] for dependency_name in task.depends_on or ()):
            if dependency.service:
                pod_count = min(
                    dependency.count_selected_instances(),
                    dependency.parallelism or dependency.count_selected_instances(),
                )
                resource_math.add_in_place(minimum, sizes[dependency.name], pod_count)
        yield name, minimum


def _find_size_rejection(context: RMContext, app: RMApp, queue: SchedulerQueue) -> str | None:
    if not _get_absolute_max(queue) or app.master.mode == "Unmanaged":
        return None
    try:
        master_size = resource_profiles.render_master_template(context, app).size
        _check_fits_queue(queue, "the master", master_size)
        for name, minimum in _iterate_task_minimums(context, app):
            _check_fits_queue(
                queue, f"task {name}, with its master,", resource_math.add_resources(master_size, minimum)
            )
    except InvalidResourceRequestException as error:
        return str(error)
    return None


def find_rejection(context: RMContext, app: RMApp) -> str | None:
    """Why the application cannot be submitted to spec.queue."""
    return find_queue_rejection(context, app) or _find_size_rejection(
        context, app, context.scheduler.queues[app.spec.queue]
    )


def add_to_scheduler(context: RMContext, app: RMApp) -> None:
    """For an application that this operator, or an earlier one, has accepted."""
    if app.removed:
        return
    # Creation times are whole seconds. Within one second, the ids give the order of arrival.
    arrival_order = (app.created_at, *app.id)
    queue_name = app.status.queue or app.spec.queue
    app.scheduler_app = context.scheduler.add_application(
        app.uid, app.namespace, queue_name, arrival_order, app.spec.priority
    )
    if not app.ended:
        app.status.queue = queue_name
        try:
            minimums = [minimum for _, minimum in _iterate_task_minimums(context, app)]
            app.scheduler_app.minimum_task_resources = resource_math.componentwise_max(*minimums)
        except InvalidResourceRequestException:
            # The settings have changed since admission, so its master's ask will be rejected.
            app.scheduler_app.minimum_task_resources = {}


def _find_move_rejection(app: RMApp, target: SchedulerQueue) -> str | None:
    """The limit that the application's current usage would exceed in `target`."""
    scheduler_app = app.scheduler_app
    assert scheduler_app
    for queue in _list_entered_queues(app, target):
        limits = [(queue.capacity_limit.maximum, queue.capacity_limit.used, "max")]
        if queue is target:
            namespace_limit = queue.namespace_limits.get(app.namespace)
            limits.append((queue.config.namespace_max, namespace_limit.used if namespace_limit else {}, "namespaceMax"))
        for limit, used, field in limits:
            if name := resource_math.find_insufficient_resource(scheduler_app.used, limit, used):
                app_usage, queue_usage, allowed = (
                    resource_math.format_quantity(name, resources.get(name, 0))
                    for resources in (scheduler_app.used, used, limit)
                )
                return (
                    f"it holds {name} {app_usage}, and queue {queue.name} uses {queue_usage} "
                    f"of its {field} of {allowed}"
                )
        max_running = queue.config.spec.max_running_applications
        if scheduler_app.is_activated and max_running is not None and queue.running_application_count >= max_running:
            count = queue.running_application_count
            return f"queue {queue.name} runs {count} applications (maxRunningApplications: {max_running})"
    return None


def apply_spec_changes(context: RMContext, app: RMApp) -> Deadline:
    """Applies a change of spec.queue or spec.priority. A rejected move is retried at the returned deadline."""
    scheduler_app, status, target_name = app.scheduler_app, app.status, app.spec.queue
    if scheduler_app is None or app.spec_error or app.removed:
        return NEVER
    if scheduler_app.priority != app.spec.priority:
        scheduler_app.priority = app.spec.priority
        context.scheduler.move_application(scheduler_app, scheduler_app.queue.name)
    rejection = None
    if target_name != scheduler_app.queue.name:
        if reason := find_rejection(context, app) or _find_move_rejection(app, context.scheduler.queues[target_name]):
            rejection = f"Not moved to queue {target_name}: {reason}"
            if status.move_refusal is None:
                app.add_kubernetes_event("Warning", "MoveRefused", rejection)
        else:
            app.add_kubernetes_event("Normal", "Moved", f"Moved from queue {scheduler_app.queue.name} to {target_name}")
            context.scheduler.move_application(scheduler_app, target_name)
            status.queue = target_name
    status.move_refusal, status.refused_queue = rejection, target_name if rejection else None
    limits = {name: getattr(scheduler_app.queue.config.spec, name) for name in QueueLimits.model_fields}
    status.queue_limits = QueueLimits(**limits) if any(value is not None for value in limits.values()) else None
    return context.now() + MOVE_RETRY_SECONDS if rejection else NEVER


def get_lifetime(app: RMApp) -> EffectiveLifetime | None:
    if app.scheduler_app is None:
        return get_effective_lifetime(app.spec.lifetime_seconds, None, None)
    spec = app.scheduler_app.queue.config.spec
    return get_effective_lifetime(app.spec.lifetime_seconds, spec.default_lifetime_seconds, spec.max_lifetime_seconds)
