"""Uploads a slot's chunks to the store in order, retrying each until it is stored or permanently rejected."""

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from functools import partial
from http import HTTPStatus

from kyarn.endpoint import Endpoint, ExponentialBackoff, FailedTry, HttpError, call_with_retry
from kyarn.store import chunk_format
from kyarn.store.models import SELF

MAX_QUEUE_BYTES = 8 << 20  # compressed; above this, data stays in the log files
_BACKOFF = ExponentialBackoff(initial_seconds=0.25, max_seconds=5.0)


class ChunkUploader:
    """Its state is guarded by the aggregator's lock, which is also held when `on_change` is called."""

    def __init__(self, store: Endpoint, slot: str, lock: threading.RLock, on_change: Callable[[], None]) -> None:
        self.last_error: str | None = None  # of the chunk that is being retried
        self.loss_reason: str | None = None
        self.is_over_limit = False  # if True, the store accepts only headers for this application
        self._store = store
        self._path = f"/v1/applications/{SELF}/logs/{slot}"
        self._on_change = on_change
        self._queue_changed = threading.Condition(lock)
        self._skip_backoff = threading.Event()
        self._queue: deque[tuple[bytes, float]] = deque()  # (chunk, enqueue time)
        self._queued_bytes = 0
        self._closing = False
        self._stopped = False

    @property
    def is_idle(self) -> bool:
        return not self._queue

    @property
    def has_capacity(self) -> bool:
        return self._queued_bytes < MAX_QUEUE_BYTES

    def enqueue(self, chunk: bytes) -> None:
        with self._queue_changed:
            self._queue.append((chunk, time.monotonic()))
            self._queued_bytes += len(chunk)
            self._queue_changed.notify()

    def begin_closing(self) -> None:
        """Retries immediately, and makes a full quota a permanent error from now on.

        Otherwise the pod would occupy cluster capacity until a user frees quota.
        """
        self._closing = True
        self._skip_backoff.set()

    def stop(self) -> None:
        with self._queue_changed:
            self._stopped = True
            self._queue_changed.notify()
        self._skip_backoff.set()

    def run(self) -> None:
        chunk_number = 0
        while True:
            with self._queue_changed:
                self._queue_changed.wait_for(lambda: self._queue or self._stopped)
                if self._stopped:
                    return
            call_with_retry(
                partial(self._upload_chunk, chunk_number, *self._queue[0]),
                # Even a 401 is retried, because the operator sends a new token when it is available again.
                is_retriable=lambda _: True,
                get_delay=_BACKOFF,
                on_retry=self._record_failure,
                sleep=self._wait_before_retry,
            )
            chunk_number += 1
            with self._queue_changed:
                if self._stopped:
                    return
                self._queued_bytes -= len(self._queue.popleft()[0])
                self.last_error = None
                self._on_change()

    def _upload_chunk(self, chunk_number: int, chunk: bytes, enqueue_time: float) -> None:
        """Returns once the chunk is stored or permanently rejected. Raises if the upload must be retried."""
        while not self._stopped:
            is_closing = self._closing
            body = chunk_format.strip_body(chunk) if self.is_over_limit else chunk
            path = f"{self._path}/{chunk_number}?waited={time.monotonic() - enqueue_time:.3f}"
            try:
                with self._store.request("PUT", path, body=body) as response:
                    response.read()
                return
            except HttpError as error:
                is_full = is_closing and error.status == HTTPStatus.INSUFFICIENT_STORAGE
                if error.status == HTTPStatus.BAD_REQUEST or (is_full and self.is_over_limit):
                    self.loss_reason = error.message
                    return
                if not (is_full or (error.status == HTTPStatus.CONTENT_TOO_LARGE and not self.is_over_limit)):
                    raise
                self.loss_reason, self.is_over_limit = error.message, True  # the next iteration sends only the header

    def _record_failure(self, failure: FailedTry) -> None:
        error = failure.error
        if isinstance(error, HttpError):
            message = error.message
        elif isinstance(error, OSError):
            message = f"the store cannot be reached: {error}"
        else:  # http.client raises ValueError, OverflowError and others for a malformed response
            traceback.print_exception(error)
            message = f"the request to the store failed: {error!r}"
        with self._queue_changed:
            self.last_error = message
            self._on_change()

    def _wait_before_retry(self, delay_seconds: float) -> None:
        self._skip_backoff.wait(delay_seconds)
        self._skip_backoff.clear()
