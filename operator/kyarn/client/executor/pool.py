"""A concurrent.futures.Executor whose calls run in containers.

Four threads share one Dispatcher. The first asks the ApplicationMaster for workers, the second receives the workers'
requests, the third sends the replies, and the fourth unpickles outcomes and resolves the futures.
"""

from __future__ import annotations

import atexit
import concurrent.futures
import functools
import itertools
import math
import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor, Future
from typing import TYPE_CHECKING, Any, TypeVar

from kyarn.client.amrm.application_master import ApplicationMaster
from kyarn.client.amrm.messages import Events, Json, Launch, MasterError
from kyarn.client.executor.dispatcher import Dispatcher, SubmittedCall
from kyarn.client.executor.payload_store import PayloadStore
from kyarn.client.worker import protocol, serialization
from kyarn.store import relay_format
from kyarn.store.client import SELF
from kyarn.store.relay_client import ExecutorChannel

if TYPE_CHECKING:
    from kyarn.client.client import Client

DEFAULT_MAX_WORKERS = 8
_POLL_SECONDS = 1.0
_WORKER_EXIT_TIMEOUT_SECONDS = 10.0
_masters_in_use: set[ApplicationMaster] = set()

T = TypeVar("T")


class Executor(concurrent.futures.Executor):
    """Runs calls in up to `max_workers` containers, each of which serves many. A call whose worker is lost runs again.

    With a registered `master`, the Executor consumes all of that master's events until shutdown. Without one, it
    creates an Unmanaged application from `image` and `spec` (any other fields of an Application's spec), and finishes
    that application at shutdown. The default image is `python:X.Y-slim`, where X.Y is the caller's Python version.
    """

    def __init__(
        self,
        master: ApplicationMaster | None = None,
        *,
        max_workers: int = DEFAULT_MAX_WORKERS,
        initializer: Callable[..., object] | None = None,
        initargs: Sequence[Any] = (),
        max_tasks_per_child: int | None = None,
        resources: Mapping[str, str | float] | None = None,
        profile: str | None = None,
        env: Mapping[str, str] | None = None,
        files: Sequence[Json] = (),
        python: str = "python3",
        image: str | None = None,
        spec: Json | None = None,
        name: str | None = None,
        client: Client | None = None,
    ) -> None:
        if max_workers < 1:
            raise ValueError("max_workers must be greater than 0")
        if max_tasks_per_child is not None and max_tasks_per_child < 1:
            raise ValueError("max_tasks_per_child must be greater than 0")
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        if master and (image or spec or name):
            raise ValueError("image, spec and name are for a new application: with a master, use spec.profiles")
        if master in _masters_in_use:
            raise RuntimeError("this master already has an Executor: shut that one down first")
        self.max_workers = max_workers
        self._owns_master = master is None
        if master and master.managed:
            self.master, store, application = master, master.store(), SELF
        elif not master and not client and "KYARN_RM_URL" in os.environ:
            raise RuntimeError(
                "in a master's pod, write `with ApplicationMaster() as master, Executor(master) as pool`"
            )
        else:
            from kyarn.client.executor import unmanaged_application

            self.master, store, application = unmanaged_application.connect_executor(
                master, client, name=name, image=image, spec=spec or {}
            )
        self._payload_store = PayloadStore(store, application)
        self._channel = ExecutorChannel(store.endpoint, application)
        self._outcomes: queue.SimpleQueue[tuple[Future[Any], list[bytes] | BaseException] | None] = queue.SimpleQueue()
        self._dispatcher = Dispatcher(
            max_workers=max_workers,
            max_tasks_per_child=max_tasks_per_child,
            initializer=self._store_initializer(initializer, initargs) if initializer else None,
            on_outcome=lambda future, outcome: self._outcomes.put((future, outcome)),
        )
        _masters_in_use.add(self.master)

        self._ask_for_containers = functools.partial(self.master.ask, profile=profile, resources=resources)
        self._launch_template = Launch(
            "",
            command=[python, "-m", "kyarn.client.worker", protocol.VERSION],
            env=env,
            files=[*files, {"name": protocol.CHANNEL_FILE, "content": self._channel.secret}],
            sdk=True,
        )
        self._worker_labels = map(f"worker/{os.urandom(4).hex()}-{{}}".format, itertools.count())
        self._lock = threading.RLock()
        self._workers_changed, self._has_replies = threading.Condition(self._lock), threading.Condition(self._lock)
        self._submitted_count = self._asked_count = 0
        self._is_shutting_down = self._is_aborted = self._is_closed = False
        self._exit_deadline = math.inf
        self._error: BaseException | None = None
        self._collector = _start_thread(self._resolve_futures)
        _start_thread(self._receive_requests)
        _start_thread(self._send_replies)
        self._manager = _start_thread(self._manage_workers)
        atexit.register(self.shutdown)

    def _store_initializer(self, initializer: Callable[..., object], initargs: Sequence[Any]) -> protocol.Call:
        store_payload = self._payload_store.store_payload
        try:
            return protocol.Call(protocol.INITIALIZER_ID, store_payload(initializer), store_payload((initargs, {})))
        except BaseException as error:
            if self._owns_master:
                self.master.__exit__(type(error), error, None)
            raise

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """The function and its arguments are pickled, and uploaded if large, before this returns."""
        self._check_open()
        return self._enqueue_call(self._payload_store.store_payload(fn), args, kwargs)

    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[T]:
        """Like the built-in map. Each call processes `chunksize` items, and `fn` is pickled only once.

        With `buffersize`, at most that many chunks of the input are read ahead of the results.
        """
        if chunksize < 1:
            raise ValueError("chunksize must be at least 1")
        if buffersize is not None and buffersize < 1:
            raise ValueError("buffersize must be at least 1")
        self._check_open()
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        function = self._payload_store.store_payload(functools.partial(serialization.apply_to_chunk, fn))
        argument_tuples = zip(*iterables)
        chunks = iter(lambda: list(itertools.islice(argument_tuples, chunksize)), [])
        unsubmitted = (self._enqueue_call(function, (chunk,), {}) for chunk in chunks)
        futures: deque[Future[list[T]]] = deque()
        try:
            futures.extend(itertools.islice(unsubmitted, buffersize))
        except BaseException:
            _cancel_futures(futures)
            raise
        return _iterate_results(futures, unsubmitted, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_shutting_down = True
            pending_futures = self._dispatcher.pending_futures if cancel_futures else []
        _cancel_futures(pending_futures)
        self._wake_manager()
        if wait and threading.current_thread() is not self._collector:
            self._manager.join()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        """Waits for every call, like any Executor. A KeyboardInterrupt cancels the calls instead."""
        try:
            if not isinstance(error, KeyboardInterrupt):
                self._error = self._error or error
                self.shutdown()
        finally:
            if self._manager.is_alive():
                self.shutdown(wait=False, cancel_futures=True)
                self._stop_with_error(KeyboardInterrupt())
                self._manager.join()

    def _check_open(self) -> None:
        if self._is_shutting_down:
            if isinstance(self._error, BrokenExecutor):
                raise BrokenExecutor(*self._error.args)
            raise RuntimeError("cannot schedule new futures after shutdown")

    def _enqueue_call(self, function: protocol.Payload, args: tuple[Any, ...], kwargs: Json) -> Future[Any]:
        arguments = self._payload_store.store_payload((args, kwargs))
        future: Future[Any] = Future()
        with self._lock:
            self._check_open()
            self._submitted_count += 1
            call = protocol.Call(protocol.INITIALIZER_ID + self._submitted_count, function, arguments)
            future.add_done_callback(functools.partial(self._on_future_done, call.id))
            self._dispatcher.add_call(SubmittedCall(call, future))
            self._dispatch_calls()
        return future

    def _on_future_done(self, call_id: int, future: Future[Any]) -> None:
        if future.cancelled():
            with self._lock:
                self._dispatcher.remove_cancelled_call(call_id)
                self._dispatch_calls()

    def _dispatch_calls(self) -> None:
        """Follows every change to the Dispatcher, under the lock. Wakes the threads that then have work."""
        dispatcher = self._dispatcher
        dispatcher.assign_calls(time.monotonic())
        if dispatcher.unsent_replies:
            self._has_replies.notify()
        has_just_finished = self._is_finished and self._exit_deadline == math.inf
        if has_just_finished or dispatcher.missing_worker_count != self._asked_count:
            self._asked_count = dispatcher.missing_worker_count
            self._wake_manager()

    @property
    def _is_finished(self) -> bool:
        return self._is_shutting_down and not self._dispatcher.unfinished_count

    def _wake_manager(self) -> None:
        with self._lock:
            self._workers_changed.notify_all()
            if not self._is_closed:
                self.master.wake()

    def _stop_with_error(self, error: BaseException) -> None:
        with self._lock:
            if not (self._is_aborted or self._is_closed):
                self._is_shutting_down = self._is_aborted = True
                self._error = error
                self._wake_manager()

    def _mark_broken(self, cause: Exception) -> None:
        error = BrokenExecutor(f"no more calls can run: {cause}")
        error.__cause__ = cause
        self._stop_with_error(error)

    def _receive_requests(self) -> None:
        try:
            while True:
                with self._lock:
                    self._workers_changed.wait_for(lambda: self._is_closed or self._dispatcher.container_ids)
                    if self._is_closed:
                        return
                requests = self._channel.receive_requests()
                with self._lock:
                    while requests:
                        self._dispatcher.handle_request(requests.pop(0), time.monotonic())
                    self._dispatch_calls()
        except Exception as error:
            self._mark_broken(error)

    def _send_replies(self) -> None:
        try:
            while True:
                with self._lock:
                    self._has_replies.wait_for(lambda: self._is_closed or self._dispatcher.unsent_replies)
                    if self._is_closed:
                        return
                    replies = relay_format.take_batch(self._dispatcher.unsent_replies)
                self._channel.send_replies(replies)
        except Exception as error:
            self._mark_broken(error)

    def _resolve_futures(self) -> None:
        while item := self._outcomes.get():
            _resolve_future(*item)
            del item  # releases a large result now, not when the next call completes

    def _manage_workers(self) -> None:
        try:
            while self._request_workers():
                self._handle_events(self.master.poll(_POLL_SECONDS))
        except Exception as error:
            self._mark_broken(error)
        try:
            container_ids = self._close_dispatcher()
            self._outcomes.put(None)
            self._collector.join()
            self._release_master(container_ids)
            self._payload_store.delete_uploads(timeout=0 if isinstance(self._error, KeyboardInterrupt) else None)
        finally:
            atexit.unregister(self.shutdown)
            _masters_in_use.discard(self.master)

    def _request_workers(self) -> bool:
        """Updates the ask, blocking while there is nothing to poll for. Returns False when the Executor must close."""
        dispatcher = self._dispatcher
        with self._lock:
            while not self._is_aborted:
                if self._is_finished:
                    self._exit_deadline = min(self._exit_deadline, time.monotonic() + _WORKER_EXIT_TIMEOUT_SECONDS)
                    self.master.release(*dispatcher.retire_all_workers())
                self._asked_count = dispatcher.missing_worker_count
                self._ask_for_containers(self._asked_count)
                self._dispatch_calls()
                if self._is_finished:
                    return bool(dispatcher.container_ids) and time.monotonic() < self._exit_deadline
                # Polling proves liveness. An idle Executor must not do that for a caller's master, which may be hung.
                if dispatcher.unfinished_count or dispatcher.container_ids or self._owns_master:
                    return True
                self._workers_changed.wait()
        return False

    def _handle_events(self, events: Events) -> None:
        launches = []
        unused_ids = [container.id for container in events.recovered]
        with self._lock:
            for container in events.allocated:
                if self._dispatcher.missing_worker_count:
                    self._dispatcher.add_worker(container.id)
                    launches.append(self._launch_template._replace(id=container.id, label=next(self._worker_labels)))
                    self._workers_changed.notify_all()
                else:
                    unused_ids.append(container.id)
            for container_id in events.warned:
                self._dispatcher.retire_worker(container_id)
            for status in events.completed:
                self._dispatcher.handle_completion(status)
            progress = 1 - self._dispatcher.unfinished_count / max(self._submitted_count, 1)
        self.master.start(*launches)
        self.master.release(*unused_ids)
        if self._owns_master and self._submitted_count:
            self.master.report(progress)

    def _close_dispatcher(self) -> list[str]:
        """Fails each call that has not finished, and returns the containers that remain."""
        with self._lock:
            self._is_closed = True
            self._workers_changed.notify_all()
            self._has_replies.notify()
            container_ids, error = self._dispatcher.container_ids, self._error
            self._dispatcher.fail_all_calls(
                error if isinstance(error, BrokenExecutor) else BrokenExecutor("interrupted")
            )
        return container_ids

    def _release_master(self, container_ids: list[str]) -> None:
        try:
            if self._owns_master:
                self.master.__exit__(type(self._error), self._error, None)
            else:
                self._ask_for_containers(0)
                self.master.release(*container_ids)
        except MasterError:
            return  # The attempt has already ended, which released its containers.


def _resolve_future(future: Future[Any], outcome: list[bytes] | BaseException) -> None:
    if isinstance(outcome, BaseException):
        future.set_exception(outcome)
        return
    data = b"".join(outcome)
    outcome.clear()
    try:
        result = serialization.load_outcome(data)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)


def _start_thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, name=f"kyarn{target.__name__}", daemon=True)
    thread.start()
    return thread


def _cancel_futures(futures: Iterable[Future[Any]]) -> None:
    for future in futures:
        future.cancel()


def _iterate_results(
    futures: deque[Future[list[T]]], unsubmitted: Iterator[Future[list[T]]], deadline: float
) -> Iterator[T]:
    try:
        while futures:
            results = futures[0].result(min(deadline - time.monotonic(), threading.TIMEOUT_MAX))
            futures.popleft()
            futures.extend(itertools.islice(unsubmitted, 1))
            yield from results
    finally:
        _cancel_futures(futures)
