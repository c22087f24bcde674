"""Runs a blocking function in a background thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_background[T](function: Callable[[], T]) -> Future[T]:
    """Runs `function` in a new daemon thread.

    A thread pool is unsuitable: a few long waits would block all other calls, and would delay the interpreter's exit.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run_function, name="kyarn-client", daemon=True).start()
    return future
