"""Decides what the built-in master asks for, starts and stops, and when it is done. No I/O; `now` is a parameter."""

import graphlib
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from kyarn.api.constants import TASK_PROFILE_PREFIX
from kyarn.api.outputs import find_dependencies
from kyarn.api.task_indexes import format_indexes
from kyarn.client.amrm.messages import Container, ContainerStatus, Events, Json, Launch
from kyarn.lifecycle.exit_status import ExitStatus, describe_exit_status
from kyarn.tasks import checkpoint
from kyarn.tasks.instances import TaskInstances

_MAX_FAILURES = 20
_MAX_DIAGNOSTICS_CHARACTERS = 2048
_MAX_LIST_CHARACTERS = 200


class TaskAsk(NamedTuple):
    container_count: int
    request_id: int
    """The task's position in spec.tasks."""
    priority: int
    profile: str
    gang: bool = False


class PlannedActions(NamedTuple):
    start: list[Launch]
    stop: list[str]
    release: list[str]
    asks: list[TaskAsk]
    """The asks whose count has changed."""


class _Instance(NamedTuple):
    task: TaskInstances
    instance_index: int


class FinalResult(NamedTuple):
    status: Literal["SUCCEEDED", "FAILED"]
    diagnostics: str


class Planner:
    def __init__(self, specs: list[Json], saved_checkpoint: str | None = None) -> None:
        saved_states, self.failures = checkpoint.parse_checkpoint(saved_checkpoint)
        self.tasks = [TaskInstances(spec, saved_states.get(spec["name"])) for spec in specs]
        self._tasks_by_name = {task.name: task for task in self.tasks}
        order = graphlib.TopologicalSorter({task.name: task.dependencies for task in self.tasks}).static_order()
        self._tasks_in_dependency_order = [self._tasks_by_name[name] for name in order]
        self._ask_counts = [0] * len(self.tasks)
        self._instances_by_container_id: dict[str, _Instance] = {}
        self._timed_out_ids: set[str] = set()
        self._service_addresses: dict[str, str] = {}

    def plan_actions(self, events: Events, now: float) -> PlannedActions:
        actions = PlannedActions([], [], [], [])
        for container in events.recovered:
            self._adopt_container(container, now, actions)
        completed_by_id = {status.id: status for status in events.completed}
        for status in events.completed:
            self._handle_completion(status, actions)
        should_continue = not self._should_abort()
        for container in events.allocated:
            self._ask_counts[container.request_id] -= 1
            task = self.tasks[container.request_id]
            if container.id in completed_by_id:
                self._handle_launch_failure(task, container, completed_by_id[container.id], actions)
            elif should_continue and task.available_parallelism and self._are_dependencies_ready(task):
                actions.start.append(self._build_launch(task, container, now))
            else:
                actions.release.append(container.id)
        for request_id, task in enumerate(self.tasks):
            for container in task.take_timed_out_containers(now):
                self._timed_out_ids.add(container.id)
                actions.stop.append(container.id)
            can_start = should_continue and task.available_parallelism and self._are_dependencies_ready(task)
            count = task.available_parallelism if can_start else 0
            if count != self._ask_counts[request_id]:
                self._ask_counts[request_id] = count
                # Services come first, so that their dependants cannot take all of the capacity.
                priority = 0 if task.is_service else 1
                actions.asks.append(TaskAsk(count, request_id, priority, TASK_PROFILE_PREFIX + task.name, task.is_gang))
        return actions

    def get_next_deadline(self) -> float:
        return min(task.get_next_deadline() for task in self.tasks)

    def _are_dependencies_ready(self, task: TaskInstances) -> bool:
        """A service is ready when none of its instances is waiting to start, and another task when it has finished."""
        if self._find_failed_input(task):
            return False
        for dependency in map(self._tasks_by_name.__getitem__, task.dependencies):
            awaited_count = dependency.available_parallelism if dependency.is_service else dependency.unfinished_count
            if awaited_count or not dependency.is_within_failure_limit:
                return False
        return True

    def _find_failed_input(self, task: TaskInstances) -> str | None:
        """Returns a label that `task` reads by URL and that has no outputs, because all its instances failed."""
        for prefix in task.output_prefixes:
            if instance := self._parse_label(prefix):
                if instance.task.has_failed(instance.instance_index):
                    return prefix
            elif (producer := self._tasks_by_name.get(prefix)) and producer.failed_count == producer.selected_count:
                return prefix
        return None

    def _build_launch(self, task: TaskInstances, container: Container, now: float) -> Launch:
        index = task.take_next_pending_index()
        self._record_start(task, index, container, now)
        task.launch_failure_count = 0
        env = task.build_env(index)
        for dependency in map(self._tasks_by_name.__getitem__, task.dependencies):
            if dependency.is_service:
                variable_name = f"KYARN_SERVICE_{dependency.name.upper().replace('-', '_')}"
                env[variable_name] = self._get_service_addresses(dependency)
        return Launch(container.id, env=env, label=f"{task.name}/{index}")

    def _handle_launch_failure(
        self, task: TaskInstances, container: Container, status: ContainerStatus, actions: PlannedActions
    ) -> None:
        """`container` completed before its launch. Unless it was lost, the next pending instance has a failed run."""
        if task.available_parallelism and not status.lost:
            task.launch_failure_count += 1
            self._record_start(task, task.take_next_pending_index(), container, 0)
            self._handle_completion(status, actions)

    def _get_service_addresses(self, service: TaskInstances) -> str:
        if service.name not in self._service_addresses:
            # An instance that has ended leaves an empty entry, so that each address keeps its index.
            hosts = {index: container.host for index, container in service.running_containers.items()}
            indexes = range(max(hosts, default=-1) + 1)
            self._service_addresses[service.name] = ",".join(hosts.get(index, "") for index in indexes)
        return self._service_addresses[service.name]

    def _record_start(self, task: TaskInstances, index: int, container: Container, now: float) -> None:
        task.record_start(index, container, now)
        self._instances_by_container_id[container.id] = _Instance(task, index)
        self._service_addresses.pop(task.name, None)

    def _record_end(self, container_id: str) -> None:
        task, index = self._instances_by_container_id.pop(container_id)
        task.record_end(index)
        self._service_addresses.pop(task.name, None)

    def _parse_label(self, label: str | None) -> _Instance | None:
        name, _, index = (label or "").partition("/")
        if name in self._tasks_by_name and index.isdecimal():
            return _Instance(self._tasks_by_name[name], int(index))
        return None

    def _adopt_container(self, container: Container, now: float, actions: PlannedActions) -> None:
        instance = self._parse_label(container.label)
        if instance and instance.task.is_pending(instance.instance_index):
            self._record_start(*instance, container, now)
        else:
            actions.release.append(container.id)

    def _handle_completion(self, status: ContainerStatus, actions: PlannedActions) -> None:
        timed_out = status.id in self._timed_out_ids
        self._timed_out_ids.discard(status.id)
        instance = self._instances_by_container_id.get(status.id)
        if instance:
            self._record_end(status.id)
        else:
            # It completed while no master was registered, or it is a duplicate run of an instance.
            instance = self._parse_label(status.label)
        if not instance or not instance.task.is_unfinished(instance.instance_index):
            return
        task, index = instance
        other_container = task.running_containers.get(index)
        if status.succeeded:
            if other_container:
                self._record_end(other_container.id)
                actions.release.append(other_container.id)
            task.record_success(index)
        elif not other_container and (timed_out or not status.lost) and task.record_failure(index):
            self._add_failure_entry(task, index, status, timed_out)

    def _add_failure_entry(self, task: TaskInstances, index: int, status: ContainerStatus, timed_out: bool) -> None:
        if len(self.failures) == _MAX_FAILURES and not self._evict_failure_entry(task):
            return
        exit_status = ExitStatus.INVALID if status.exit_status is None else status.exit_status
        text = status.diagnostics or describe_exit_status(exit_status)
        if timed_out:
            text = f"Timed out after {task.timeout_seconds} s. {text}"
        if len(text) > _MAX_DIAGNOSTICS_CHARACTERS:
            # The cause is at the start, and the tail of stderr at the end.
            text = f"{text[:500]}\n...\n{text[505 - _MAX_DIAGNOSTICS_CHARACTERS :]}"
        self.failures.append(
            {
                "task": task.name,
                "index": index,
                "containerId": status.id,
                "exitStatus": int(exit_status),
                "diagnostics": text,
            }
        )

    def _evict_failure_entry(self, task: TaskInstances) -> bool:
        """Frees an entry for the first failure of `task`, which another task's tolerated failures must not hide."""
        counts = Counter(failure["task"] for failure in self.failures)
        name, count = counts.most_common(1)[0]
        if task.name in counts or count == 1:
            return False
        self.failures.remove(next(failure for failure in reversed(self.failures) if failure["task"] == name))
        return True

    def _should_abort(self) -> bool:
        """Whether to fail the application now. The dependants of a failed service could wait indefinitely."""
        return any(
            not task.is_within_failure_limit
            and (task.is_service or task.has_reached_launch_failure_limit or task.max_failed_instances is not None)
            for task in self.tasks
        )

    def _find_blocked_tasks(self) -> set[str]:
        """Returns the names of the tasks that can never start."""
        blocked_names: set[str] = set()
        for task in self._tasks_in_dependency_order:
            if self._find_failed_input(task) or any(
                dependency in blocked_names or not self._tasks_by_name[dependency].is_within_failure_limit
                for dependency in task.dependencies
            ):
                blocked_names.add(task.name)
        return blocked_names

    def finish_if_done(self, unsent_launches: Iterable[Launch] = ()) -> FinalResult | None:
        """Returns the application's result, or None if it must continue.

        With a result, running instances are marked as stopped, except those of `unsent_launches`, which never ran.
        """
        batch_tasks = [task for task in self.tasks if not task.is_service] or self.tasks
        blocked_names = self._find_blocked_tasks()
        if not self._should_abort() and any(
            task.unfinished_count and task.name not in blocked_names for task in batch_tasks
        ):
            return None
        unsent_ids = {launch.id for launch in unsent_launches}
        for container_id, (task, index) in list(self._instances_by_container_id.items()):
            self._record_end(container_id)
            if container_id not in unsent_ids:
                task.stopped_indexes.append(index)
        if blocked_names or not all(task.is_within_failure_limit for task in self.tasks):
            return FinalResult("FAILED", self._describe_failure(blocked_names))
        succeeded_count = sum(task.succeeded_count for task in batch_tasks)
        failed_count = sum(task.failed_count for task in self.tasks)
        total_count = sum(task.selected_count for task in batch_tasks)
        tolerated = f"; {failed_count} failed, which is tolerated" if failed_count else ""
        summary = f"{succeeded_count} of {total_count} instances succeeded{tolerated}."
        lines = [summary, *self._describe_partial_inputs(), *self._describe_stopped_instances()]
        return FinalResult("SUCCEEDED", "\n".join(lines))

    def _describe_partial_inputs(self) -> Iterator[str]:
        graph = {task.name: task.dependencies for task in self.tasks}
        for producer in (task for task in self.tasks if task.failed_count and not task.is_service):
            readers = [
                task.name
                for task in self.tasks
                if {producer.name, ""} & set(task.output_prefixes)
                and producer.name in find_dependencies(graph, task.name)
            ]
            if readers:
                missing = _shorten_list([f"{producer.name}/{producer.format_failed_indexes()}"])
                yield f"{_shorten_list(readers)} ran without the outputs of {missing}, which failed."

    def _describe_stopped_instances(self) -> Iterator[str]:
        if labels := [
            f"{task.name}/{format_indexes(task.stopped_indexes)}" for task in self.tasks if task.stopped_indexes
        ]:
            yield f"Stopped at the end, with no outputs stored: {_shorten_list(labels)}."

    def _describe_failure(self, blocked_names: set[str]) -> str:
        lines = []
        for task in self.tasks:
            if task.has_reached_launch_failure_limit:
                lines.append(f"Task {task.name}: {task.launch_failure_count} pods in a row could not start.")
            elif not task.is_within_failure_limit:
                maximum = task.max_failed_instances
                limit = "" if maximum is None else f" (maxFailedInstances is {maximum})"
                lines.append(f"Task {task.name}: {task.failed_count} of {task.selected_count} instances failed{limit}.")
        failed_inputs = {task.name: label for task in self.tasks if (label := self._find_failed_input(task))}
        for name, label in failed_inputs.items():
            lines.append(f"Task {name} was not run: it reads kyarn://outputs/{label}, and {label} failed.")
        if dependants := sorted(blocked_names - failed_inputs.keys()):
            lines.append(f"Not run, as they depend on a failed task: {', '.join(dependants)}.")
        lines += self._describe_stopped_instances()
        for failure in self.failures:
            if not self._tasks_by_name[failure["task"]].is_within_failure_limit:
                lines.append(f"First failure, {failure['task']}/{failure['index']}: {failure['diagnostics']}")
                break
        return "\n".join(lines)


def _shorten_list(items: list[str]) -> str:
    text = ", ".join(items)
    return text if len(text) <= _MAX_LIST_CHARACTERS else text[:_MAX_LIST_CHARACTERS].rpartition(",")[0] + ", ..."
