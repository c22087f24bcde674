"""A joblib backend that runs its tasks on an Executor."""

from __future__ import annotations

import queue
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from joblib import ParallelBackendBase  # type: ignore[import-not-found,import-untyped,unused-ignore]

from kyarn.client.executor.pool import DEFAULT_MAX_WORKERS, Executor


class JoblibBackend(ParallelBackendBase):  # type: ignore[misc]
    """Uses `executor`, or creates one from `executor_options` that lasts until the backend is garbage-collected."""

    default_n_jobs = -1
    supports_retrieve_callback = True

    def __init__(
        self, nesting_level: int | None = None, executor: Executor | None = None, **executor_options: Any
    ) -> None:
        if executor and executor_options:
            raise ValueError(f"give executor or {min(executor_options)}, not both")
        super().__init__(nesting_level=nesting_level)
        self._executor = executor
        self._executor_options = executor_options
        self._max_workers: int | None = executor.max_workers if executor else executor_options.get("max_workers")
        self._unfinished_futures: set[Future[Any]] = set()

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        if n_jobs == 0:
            raise ValueError("n_jobs must not be 0")
        if n_jobs is None or n_jobs < 0:
            return max(1, (self._max_workers or DEFAULT_MAX_WORKERS) + 1 + (n_jobs or -1))
        return min(n_jobs, self._max_workers or n_jobs)

    def configure(self, n_jobs: int | None = 1, parallel: object = None, **_: Any) -> int:
        job_count = self.effective_n_jobs(n_jobs)
        if self._executor is None and job_count > 1:  # with one job, joblib runs the tasks in the caller
            self._max_workers = self._max_workers or job_count
            self._executor = Executor(**{**self._executor_options, "max_workers": self._max_workers})
            _shut_down_after_collection(self, self._executor)
        return job_count

    def submit(self, func: Callable[[], Any], callback: Callable[[Future[Any]], None]) -> Future[Any]:
        assert self._executor
        try:
            future = self._executor.submit(func)
        except Exception as error:
            # joblib also submits from callbacks, where an exception would be lost and its caller would hang.
            future = Future()
            future.set_exception(error)
        self._unfinished_futures.add(future)
        future.add_done_callback(self._unfinished_futures.discard)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future[Any]) -> Any:
        return out.result()

    def abort_everything(self, ensure_ready: bool = True) -> None:
        """Cancels the calls that have not started."""
        for future in self._unfinished_futures.copy():
            future.cancel()


def _shut_down_after_collection(backend: JoblibBackend, executor: Executor) -> None:
    # A finalizer can interrupt a thread that holds one of the Executor's locks, so it only signals another thread.
    collected: queue.SimpleQueue[None] = queue.SimpleQueue()
    weakref.finalize(backend, collected.put, None)

    def shut_down_executor() -> None:
        collected.get()
        executor.shutdown(cancel_futures=True)

    threading.Thread(target=shut_down_executor, name="kyarn_joblib", daemon=True).start()
