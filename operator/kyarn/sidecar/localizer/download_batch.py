"""Runs downloads in parallel, and stops all of them at the first failure or on cancellation."""

import threading
from collections.abc import Callable, Iterable

from kyarn.sidecar.localizer.errors import LocalizationCancelledError

PARALLEL_DOWNLOADS = 8
_POLL_INTERVAL_SECONDS = 0.05


class DownloadBatch:
    """The downloads of one launch."""

    def __init__(self, cancelled: threading.Event) -> None:
        self.download_semaphore = threading.Semaphore(PARALLEL_DOWNLOADS)
        self.finished = threading.Event()
        self._cancelled = cancelled

    def raise_if_cancelled(self) -> None:
        if self.finished.is_set() or self._cancelled.is_set():
            raise LocalizationCancelledError

    def sleep(self, seconds: float) -> None:
        self.finished.wait(seconds)
        self.raise_if_cancelled()

    def run_parallel[T](self, process_item: Callable[[T], None], items: Iterable[T], *, abandon_threads: bool) -> None:
        """Calls `process_item` for each of `items` in threads, and raises the first error.

        With `abandon_threads` it raises immediately, and a thread that is blocked on an unresponsive server cleans up
        after its read times out. Without it, no thread is still writing when this returns.
        """
        pending = list(items)[::-1]
        failures: list[BaseException] = []

        def run_worker() -> None:
            while not failures:
                try:
                    item = pending.pop()
                except IndexError:
                    return
                try:
                    self.raise_if_cancelled()
                    process_item(item)
                except BaseException as error:
                    failures.append(error)

        threads = [
            threading.Thread(target=run_worker, daemon=True) for _ in range(min(len(pending), PARALLEL_DOWNLOADS))
        ]
        for thread in threads:
            thread.start()
        for thread in threads:
            while thread.is_alive() and not (abandon_threads and failures):
                thread.join(_POLL_INTERVAL_SECONDS)
                if abandon_threads:
                    self.raise_if_cancelled()
        if failures:
            raise failures[0]
