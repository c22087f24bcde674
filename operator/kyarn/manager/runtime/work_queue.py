"""Runs a record's reconciles one at a time, coalesces requests for them, and retries failures with backoff."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from kyarn.kube.async_client import ApiError

log = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 10


class ReconcileWorker:
    """One record's worker. It has a task only while it reconciles, so an idle record costs at most one timer."""

    def __init__(self, name: str, reconcile: Callable[[], Awaitable[None]], limit: asyncio.Semaphore) -> None:
        self._name = name
        self._reconcile = reconcile
        self._concurrency_limit = limit
        self._task: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._timer_deadline = 0.0
        self._is_requested = False
        self._stopped = False

    def enqueue_after(self, delay: float) -> None:
        """Reconcile after `delay` seconds. Only the earliest timer is kept: each reconcile requests the next again."""
        loop = asyncio.get_running_loop()
        if self._stopped:
            return
        if delay <= 0:
            self._is_requested = True
            if self._task is None:
                self._task = loop.create_task(self._run())
        elif self._timer is None or loop.time() + delay < self._timer_deadline:
            self._cancel_timer()
            self._timer_deadline = loop.time() + delay
            # Without the margin, the timer could repeatedly fire just before a wall-clock deadline.
            self._timer = loop.call_later(delay + 0.002, self._on_timer)

    def _on_timer(self) -> None:
        self._timer = None
        self.enqueue_after(0)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def stop(self) -> None:
        self._stopped, self._is_requested = True, False
        self._cancel_timer()

    async def _run(self) -> None:
        backoff_seconds = INITIAL_BACKOFF_SECONDS
        while self._is_requested and not self._stopped:
            try:
                async with self._concurrency_limit:
                    self._is_requested = False
                    await self._reconcile()
                    await asyncio.sleep(0)  # inside the semaphore, which so bounds the work per loop iteration
                backoff_seconds = INITIAL_BACKOFF_SECONDS
            except Exception as error:
                # The object was probably deleted, and the watch is about to report it.
                probably_deleted = (
                    isinstance(error, ApiError) and error.status in {403, 404, 422} and backoff_seconds < 1
                )
                level = logging.DEBUG if probably_deleted else logging.WARNING
                log.log(level, "%s: %s", self._name, error, exc_info=not isinstance(error, ApiError))
                self._is_requested, backoff_seconds = True, min(backoff_seconds * 2, MAX_BACKOFF_SECONDS)
                await asyncio.sleep(backoff_seconds)
        self._task = None
