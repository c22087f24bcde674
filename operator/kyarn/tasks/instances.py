"""The state of one task's instances: pending, running, succeeded or failed. No I/O."""

import math
import re
from collections import OrderedDict, deque

from kyarn.api.constants import DEFAULT_PARALLELISM
from kyarn.api.task_indexes import count_instances, get_instance_parameters, parse_index_ranges
from kyarn.client.amrm.messages import Container, Json

_MIN_LAUNCH_FAILURES = 3

# An instance's state is one byte, and is stored in checkpoints. SKIPPED: not selected by the task's `indexes`.
# A value below SUCCEEDED is an unfinished instance's count of failed runs.
SUCCEEDED, FAILED, SKIPPED = 253, 254, 255
_UNFINISHED_PATTERN = re.compile(rb"[\x00-\xfc]+")
_FAILED_PATTERN = re.compile(rb"\xfe+")


class TaskInstances:
    def __init__(self, spec: Json, saved_states: bytes | None = None) -> None:
        """`spec` is an entry of spec.tasks. `saved_states` is an earlier attempt's `instance_states`, or a prefix."""
        self.name: str = spec["name"]
        self.is_service: bool = spec.get("service", False)
        self.is_gang: bool = spec.get("gang", False)
        self.dependencies: list[str] = spec.get("dependsOn") or []
        self.output_prefixes: list[str] = spec.get("outputPrefixes") or []
        """The labels in its kyarn://outputs/ URLs."""
        self.max_retries: int = spec.get("maxRetries", 0)
        self.max_failed_instances: int | None = spec.get("maxFailedInstances")
        self.timeout_seconds: float = spec.get("timeoutSeconds") or math.inf
        self._parameters: Json = spec.get("parameters") or {}
        self.instance_count = count_instances(spec.get("instances"), self._parameters)
        self.instance_states = _build_initial_states(spec.get("indexes"), self.instance_count)
        if saved_states:
            self.instance_states[: len(saved_states)] = saved_states
        self.selected_count = self.instance_count - self.instance_states.count(SKIPPED)
        self.succeeded_count = self.instance_states.count(SUCCEEDED)
        self.failed_count = self.instance_states.count(FAILED)
        self.parallelism: int = spec.get("parallelism") or (
            self.selected_count if self.is_service or self.is_gang else DEFAULT_PARALLELISM
        )
        self.running_containers: dict[int, Container] = {}
        self.stopped_indexes: list[int] = []
        """The instances that were running when the application ended. They stay unfinished."""
        # All runs of a task have the same timeout, so insertion order is deadline order.
        self._deadlines: OrderedDict[int, float] = OrderedDict()
        self._failed_run_counts: dict[int, int] = {}
        self._rerun_queue: deque[int] = deque()
        self._next_new_index = 0
        self.launch_failure_count = 0
        """The number of consecutive pods that could not start."""

    @property
    def unfinished_count(self) -> int:
        return self.selected_count - self.succeeded_count - self.failed_count

    @property
    def available_parallelism(self) -> int:
        """How many more instances could start now."""
        return max(0, min(self.parallelism, self.unfinished_count) - len(self.running_containers))

    @property
    def has_reached_launch_failure_limit(self) -> bool:
        """Whether `parallelism` instances failed because no pod started. Each further batch takes a launch timeout."""
        limit = max(self.parallelism, _MIN_LAUNCH_FAILURES) * (self.max_retries + 1)
        return self.launch_failure_count >= limit and self.unfinished_count > 0 and not self.running_containers

    @property
    def is_within_failure_limit(self) -> bool:
        return self.failed_count <= (self.max_failed_instances or 0) and not self.has_reached_launch_failure_limit

    def is_unfinished(self, index: int) -> bool:
        return index < self.instance_count and self.instance_states[index] < SUCCEEDED

    def has_failed(self, index: int) -> bool:
        return index < self.instance_count and self.instance_states[index] == FAILED

    def is_pending(self, index: int) -> bool:
        return self.is_unfinished(index) and index not in self.running_containers

    def take_next_pending_index(self) -> int:
        """Returns the instance to start next, reruns first. Requires `available_parallelism` > 0."""
        while self._rerun_queue:
            if self.is_pending(index := self._rerun_queue.popleft()):
                return index
        while not self.is_pending(self._next_new_index):
            self._next_new_index += 1
        return self._next_new_index

    def build_env(self, index: int) -> dict[str, str]:
        env = get_instance_parameters(self._parameters, index)
        env.update(KYARN_TASK=self.name, KYARN_TASK_INDEX=str(index), KYARN_TASK_COUNT=str(self.instance_count))
        return env

    def record_start(self, index: int, container: Container, now: float) -> None:
        self.running_containers[index] = container
        self._deadlines[index] = now + self.timeout_seconds

    def record_end(self, index: int) -> None:
        """The instance is pending again, unless `record_success` or a final `record_failure` follows."""
        del self.running_containers[index]
        self._deadlines.pop(index, None)
        self._rerun_queue.append(index)

    def record_success(self, index: int) -> None:
        self._failed_run_counts.pop(index, None)
        self.instance_states[index] = SUCCEEDED
        self.succeeded_count += 1

    def record_failure(self, index: int) -> bool:
        """Counts a failed run. Returns whether the instance has no retry left."""
        failed_run_count = self._failed_run_counts.pop(index, self.instance_states[index]) + 1
        if failed_run_count <= self.max_retries:
            self._failed_run_counts[index] = failed_run_count
            self.instance_states[index] = min(failed_run_count, SUCCEEDED - 1)
            return False
        self.instance_states[index] = FAILED
        self.failed_count += 1
        return True

    def get_next_deadline(self) -> float:
        return next(iter(self._deadlines.values()), math.inf)

    def take_timed_out_containers(self, now: float) -> list[Container]:
        """Returns the containers whose deadline has passed. Each is returned only once."""
        containers = []
        while self.get_next_deadline() <= now:
            containers.append(self.running_containers[self._deadlines.popitem(last=False)[0]])
        return containers

    def format_failed_indexes(self) -> str:
        return _format_matching_indexes(_FAILED_PATTERN, self.instance_states)

    def format_unfinished_indexes(self) -> str:
        return _format_matching_indexes(_UNFINISHED_PATTERN, self.instance_states)


def _build_initial_states(indexes: str | None, count: int) -> bytearray:
    if not indexes:
        return bytearray(count)
    instance_states = bytearray([SKIPPED]) * count
    for span in parse_index_ranges(indexes):
        instance_states[span.start : span.stop] = bytes(len(span))
    return instance_states


def _format_matching_indexes(pattern: re.Pattern[bytes], instance_states: bytearray) -> str:
    match_spans = (match.span() for match in pattern.finditer(instance_states))
    return ",".join(str(start) if end == start + 1 else f"{start}-{end - 1}" for start, end in match_spans)
