"""Retrying requests through an outage of the store. Standard library only, Python 3.9."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from kyarn.endpoint import ExponentialBackoff, FailedTry, HttpError, call_with_retry

OUTAGE_TIMEOUT_SECONDS = 120.0
_BACKOFF = ExponentialBackoff(initial_seconds=0.05, max_seconds=2.0)
_WARNING_DELAY_SECONDS = 3.0
_TRANSIENT_STATUSES = (408, 429, 500, 502, 503, 504)

T = TypeVar("T")


def is_transient(error: BaseException) -> bool:
    """Whether the same request may succeed later. An error of a local file is not transient."""
    if isinstance(error, HttpError):
        return error.status in _TRANSIENT_STATUSES
    return isinstance(error, (ConnectionError, TimeoutError))


def retry_transient(
    operation: Callable[[], T], timeout_seconds: float | None = None, get_progress: Callable[[], int] = lambda: 0
) -> T:
    """Repeats `call` until it has failed for `timeout` seconds, by default OUTAGE_TIMEOUT_SECONDS.

    The timeout starts again whenever the value of `progress` has changed since the previous failure.
    """
    timeout_seconds = OUTAGE_TIMEOUT_SECONDS if timeout_seconds is None else timeout_seconds
    has_warned = False

    def warn_once(failure: FailedTry) -> None:
        nonlocal has_warned
        if failure.elapsed_seconds >= _WARNING_DELAY_SECONDS and not has_warned:
            import logging  # slow to import, and rarely needed

            logger = logging.getLogger("kyarn")
            logger.warning("The store is unavailable (%s); retrying for %g s.", failure.error, timeout_seconds)
            has_warned = True

    return call_with_retry(
        operation,
        is_retriable=is_transient,
        get_delay=_BACKOFF,
        timeout_seconds=timeout_seconds,
        on_retry=warn_once,
        get_progress=get_progress,
    )
