"""Retry policies for failed attempts and failed containers. Times are in seconds."""

from collections import deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from kyarn.lifecycle.exit_status import ExitStatus

MAX_BACKOFF_SECONDS = 60.0
MIN_INTERVAL_SECONDS = 1.0
UNLIMITED_RETRIES = -1

# Failures that the cluster caused, not the application.
_UNCOUNTED_STATUSES = frozenset(
    {ExitStatus.ABORTED, ExitStatus.DISKS_FAILED, ExitStatus.PREEMPTED, ExitStatus.KILLED_BY_RESOURCEMANAGER}
)
# 128 + SIGKILL and 128 + SIGTERM: the process was stopped on purpose.
_SIGNAL_EXIT_CODES = frozenset({137, 143})


class AttemptFailure(NamedTuple):
    """A failed attempt, with the exit status of its AM's container."""

    exit_status: int
    end_time: float


def counts_toward_max_attempts(exit_status: int) -> bool:
    """Whether an attempt that failed with this status uses up one of `maxAttempts`."""
    return exit_status not in _UNCOUNTED_STATUSES


def should_retry(
    failures: Iterable[AttemptFailure], *, max_attempts: int, validity_seconds: int | None, now: float
) -> bool:
    """Whether another attempt follows. `failures` includes the one that has just happened."""
    # `maxAttempts: 1` guarantees that the command never starts twice, whatever caused the failure.
    if max_attempts <= 1:
        return False
    failure_count = sum(
        counts_toward_max_attempts(status) and _is_within_validity(now - end_time, validity_seconds)
        for status, end_time in failures
    )
    return failure_count < max_attempts


def get_backoff_seconds(consecutive_failures: int) -> float:
    """Return the delay before the next attempt: 1 s after the first failure, doubling up to MAX_BACKOFF_SECONDS."""
    if consecutive_failures < 1:
        return 0.0
    # Uncounted failures have no limit, and a float overflows after 1,023 doublings.
    return min(2.0 ** min(consecutive_failures - 1, 32), MAX_BACKOFF_SECONDS)


class ContainerRetries:
    """One container's retry policy, and the failures that it has had."""

    def __init__(self, policy: Mapping[str, Any] | None) -> None:
        policy = policy or {}
        self._max_retries: int = policy.get("maxRetries") or 0
        if self._max_retries < UNLIMITED_RETRIES:
            raise ValueError(f"maxRetries is {self._max_retries}: give 0 or more, or {UNLIMITED_RETRIES} for no limit")
        self._exit_codes = frozenset(policy.get("exitCodes") or ())
        self._interval_seconds = max(float(policy.get("intervalSeconds") or 0), MIN_INTERVAL_SECONDS)
        self._validity_seconds: float | None = policy.get("failuresValiditySeconds")
        self._failure_times: deque[float] = deque()

    def record_exit(self, exit_status: int, now: float) -> float | None:
        """Record an exit. Return the delay before the next launch, or None if the container is not retried."""
        if exit_status <= 0 or exit_status in _SIGNAL_EXIT_CODES:
            return None
        if self._exit_codes and exit_status not in self._exit_codes:
            return None
        if self._max_retries == UNLIMITED_RETRIES:
            return self._interval_seconds
        while self._failure_times and not _is_within_validity(now - self._failure_times[0], self._validity_seconds):
            self._failure_times.popleft()
        self._failure_times.append(now)
        return self._interval_seconds if len(self._failure_times) <= self._max_retries else None


def _is_within_validity(age_seconds: float, validity_seconds: float | None) -> bool:
    """A failure never expires unless `validity_seconds` is positive."""
    return validity_seconds is None or validity_seconds <= 0 or age_seconds <= validity_seconds
