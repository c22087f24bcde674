"""Builds the built-in master's report to the operator: progress, the summary for status, and the checkpoint."""

from typing import NamedTuple

from kyarn.api.task_indexes import format_indexes
from kyarn.client.amrm.messages import Json
from kyarn.tasks import checkpoint
from kyarn.tasks.instances import TaskInstances
from kyarn.tasks.planner import Planner

# For all tasks together. A list that does not fit is omitted, because a rerun from a truncated one would be wrong.
_MAX_INDEX_LIST_CHARACTERS = 65_536


class ProgressReport(NamedTuple):
    progress: float
    summary: Json
    checkpoint: str


class _EncodedTask(NamedTuple):
    instance_states: bytes
    packed_states: str
    failed_indexes: str
    unfinished_indexes: str


class ProgressReporter:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._encoded_tasks: dict[str, _EncodedTask] = {}

    def build_report(self) -> ProgressReport:
        tasks, failures = self._planner.tasks, self._planner.failures
        encoded_tasks = [self._encode_task(task) for task in tasks]
        counts: list[Json] = [
            {
                "name": task.name,
                "total": task.selected_count,
                "running": len(task.running_containers),
                "succeeded": task.succeeded_count,
                "failed": task.failed_count,
                "stopped": len(task.stopped_indexes),
            }
            for task in tasks
        ]
        index_lists = [
            ("failedIndexes", entry, encoded.failed_indexes)
            for entry, encoded in zip(counts, encoded_tasks, strict=True)
        ]
        index_lists += [
            ("unfinishedIndexes", entry, encoded.unfinished_indexes)
            for entry, encoded in zip(counts, encoded_tasks, strict=True)
        ]
        for entry, task in zip(counts, tasks, strict=True):
            index_lists.append(("runningIndexes", entry, format_indexes(task.running_containers)))
            index_lists.append(("stoppedIndexes", entry, format_indexes(task.stopped_indexes)))
        remaining_characters = _MAX_INDEX_LIST_CHARACTERS
        for field, entry, text in index_lists:
            if 0 < len(text) <= remaining_characters:
                entry[field] = text
                remaining_characters -= len(text)
        batch_tasks = [task for task in tasks if not task.is_service] or tasks
        unfinished_count = sum(task.unfinished_count for task in batch_tasks)
        packed_states = {name: encoded.packed_states for name, encoded in self._encoded_tasks.items()}
        return ProgressReport(
            progress=1 - unfinished_count / sum(task.selected_count for task in batch_tasks),
            summary={"tasks": counts, "failures": list(failures)},
            checkpoint=checkpoint.serialize_checkpoint(packed_states, failures),
        )

    def _encode_task(self, task: TaskInstances) -> _EncodedTask:
        """Caches the result until the task's instance states change."""
        encoded = self._encoded_tasks.get(task.name)
        if not encoded or encoded.instance_states != task.instance_states:
            encoded = _EncodedTask(
                bytes(task.instance_states),
                checkpoint.pack_bytes(task.instance_states),
                task.format_failed_indexes(),
                task.format_unfinished_indexes(),
            )
            self._encoded_tasks[task.name] = encoded
        return encoded
