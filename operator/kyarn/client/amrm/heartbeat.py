"""The master's connection to the operator: allocate calls, retries, and re-registration after an operator restart.

An allocate call is the operator's only proof that the program is alive, so none is sent on a timer. One is sent when
the program has made a call since the previous allocate, or is waiting for events. A program that does neither expires.

There are two threads. The allocate loop sends one allocate at a time, as a long poll while the program waits. The wake
loop makes the operator end that long poll early when there are changes to send.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterator, Mapping

from kyarn.client.amrm.messages import AttemptEnded, Events, Json, MasterError, Registration
from kyarn.client.amrm.request_table import RequestTable
from kyarn.endpoint import Endpoint, ExponentialBackoff, FailedTry, HttpError, call_with_retry

_RESPONSE_ID_MODULUS = 2**31  # response ids wrap around, like the Java int that holds them in YARN
_LONG_POLL_SECONDS = 30
_TIMEOUT_SECONDS = _LONG_POLL_SECONDS + 15
# How long changes are batched before they are sent, unless the program polls first. Reports are less urgent.
_REQUEST_DELAY_SECONDS = 0.01
_REPORT_DELAY_SECONDS = 0.25
_BACKOFF = ExponentialBackoff(initial_seconds=0.05, max_seconds=0.5)
_FAILURES_BEFORE_WARNING = 5

_NOT_REGISTERED = "ApplicationMasterNotRegisteredException"
_ATTEMPT_NOT_FOUND = "ApplicationAttemptNotFoundException"
_INVALID_ASK = "InvalidResourceRequestException"


class Heartbeat:
    def __init__(self, endpoint: Endpoint) -> None:
        self.headroom: Mapping[str, str] = {}
        self.preemption: Mapping[str, float] = {}
        self._endpoint = endpoint
        self._requests = RequestTable()
        self._lock = threading.RLock()
        self._allocate_condition = threading.Condition(self._lock)
        self._wake_condition = threading.Condition(self._lock)
        self._closed = threading.Event()
        self._register_body: Json | None = None
        self._response_id = 0
        self._send_deadline = math.inf
        self._is_polling = False
        self._listeners: set[Callable[[], object]] = set()
        self._is_interrupted = False
        self._is_finishing = False
        self._keep_alive_deadlines: list[float] = []
        # The body of the long poll in progress, until the operator replies or is woken.
        self._long_poll_body: Json | None = None
        self._ask_error: MasterError | None = None
        self._fatal_error: Exception | None = None

    def register(self, register_body: Json) -> Registration:
        if self._register_body is not None:
            raise MasterError("InvalidApplicationMasterRequestException", "this master is already registered")
        reply = self._call_operator("register", register_body)
        self._register_body = register_body
        self._requests.receive_containers(recovered=reply["containers"], allocated=(), completed=reply["completed"])
        for target in (self._run_allocate_loop, self._run_wake_loop):
            threading.Thread(target=target, name=f"kyarn{target.__name__}", daemon=True).start()
        return Registration.from_json(reply)

    def close(self, error: Exception) -> None:
        """Stops the heartbeats. Every later call raises `error`."""
        with self._lock:
            self._fatal_error = self._fatal_error or error
            self._closed.set()
            self._allocate_condition.notify()
            self._wake_condition.notify()
            self._notify_listeners()

    def _check_usable(self) -> None:
        if self._fatal_error:
            raise self._fatal_error.with_traceback(None)
        if self._register_body is None:
            raise MasterError(_NOT_REGISTERED, "call register() first, or use the master in a with statement")

    @contextlib.contextmanager
    def lock_requests(self) -> Iterator[RequestTable]:
        """Locks the request table for the program, then schedules an allocate, which also proves liveness."""
        with self._lock:
            self._check_usable()
            yield self._requests
            self._schedule_allocate(
                _REQUEST_DELAY_SECONDS if self._requests.has_unsent_requests else _REPORT_DELAY_SECONDS
            )

    def _schedule_allocate(self, delay_seconds: float) -> None:
        deadline = time.monotonic() + delay_seconds
        if deadline < self._send_deadline:
            self._send_deadline = deadline
            (self._wake_condition if self._long_poll_body else self._allocate_condition).notify()

    def take_events(self, listener: Callable[[], object]) -> Events | None:
        """Returns the pending events, or else None, in which case `listener` is called once after the next reply."""
        with self.lock_requests() as requests:
            if self._ask_error:
                ask_error, self._ask_error = self._ask_error, None
                raise ask_error
            events = requests.deliver_events()
            if events or self._is_interrupted:
                self._is_interrupted = False
                return events
            self._listeners.add(listener)
            self._is_polling = True
            self._allocate_condition.notify()
            if requests.has_unsent_requests:
                self._schedule_allocate(0)
            return None

    def remove_listener(self, listener: Callable[[], object]) -> None:
        with self._lock:
            self._listeners.discard(listener)

    def interrupt(self) -> None:
        with self._lock:
            self._is_interrupted = True
            self._notify_listeners()

    def _notify_listeners(self) -> None:
        while self._listeners:
            self._listeners.pop()()

    @contextlib.contextmanager
    def keep_alive(self, seconds: float) -> Iterator[None]:
        deadline = time.monotonic() + seconds
        with self.lock_requests():
            self._keep_alive_deadlines.append(deadline)
            self._allocate_condition.notify()
        try:
            yield
        finally:
            with self._lock:
                self._keep_alive_deadlines.remove(deadline)

    def call(self, path: str, body: Json, *, is_final: bool = False) -> Json:
        """Makes a call for the program, retrying until the operator replies. `is_final` marks the finish call."""

        def request_registration(_: FailedTry) -> None:
            # Only the allocate loop re-registers, so that a registration is never concurrent with an allocate.
            with self._lock:
                self._schedule_allocate(0)

        self._is_finishing |= is_final
        with self._lock:
            self._check_usable()
        return call_with_retry(
            lambda: self._call_operator(path, body),
            is_retriable=lambda error: isinstance(error, MasterError) and error.name == _NOT_REGISTERED,
            get_delay=_BACKOFF,
            on_retry=request_registration,
            sleep=self._sleep_unless_closed,
        )

    def _sleep_unless_closed(self, seconds: float) -> None:
        if self._closed.wait(seconds):
            self._check_usable()

    def _call_operator(self, path: str, body: Json) -> Json:
        """Retries until the operator replies. Raises MasterError if it rejects the call."""

        def prepare_retry(failure: FailedTry) -> None:
            nonlocal body
            if failure.failure_count == _FAILURES_BEFORE_WARNING:
                import logging  # slow to import, and rarely needed

                message = "The operator is unavailable (%s); retrying until it responds."
                logging.getLogger("kyarn").warning(message, failure.error)
            if "waitSeconds" in body:
                # Do not long-poll in the retry, because a wake call may have been lost along with this one.
                body = {**body, "waitSeconds": 0}

        try:
            reply: Json = call_with_retry(
                lambda: self._endpoint.call("POST", f"/v1/{path}", body, timeout=_TIMEOUT_SECONDS),
                is_retriable=_is_operator_unavailable,
                get_delay=_BACKOFF,
                on_retry=prepare_retry,
                sleep=self._sleep_unless_closed,
            )
        except HttpError as error:
            raise _create_master_error(error) from None
        return reply

    def _run_allocate_loop(self) -> None:
        try:
            while body := self._wait_for_next_allocate():
                self._allocate(body)
        except Exception as error:
            # `finish` must learn of the attempt's end from its own reply, so it must not be closed with this error.
            if not (self._is_finishing and isinstance(error, AttemptEnded)):
                self.close(error)

    def _wait_for_next_allocate(self) -> Json | None:
        with self._lock:
            while not self._fatal_error:
                now = time.monotonic()
                is_long_poll = self._is_polling or any(deadline > now for deadline in self._keep_alive_deadlines)
                if is_long_poll or self._send_deadline <= now:
                    self._send_deadline, self._is_polling = math.inf, False
                    body = self._requests.take_unsent_changes()
                    body.update(responseId=self._response_id, waitSeconds=_LONG_POLL_SECONDS if is_long_poll else 0)
                    self._long_poll_body = body if is_long_poll else None
                    return body
                self._allocate_condition.wait(_get_seconds_until(self._send_deadline))
        return None

    def _allocate(self, body: Json) -> None:
        try:
            reply = self._call_operator("allocate", body)
        except MasterError as error:
            if error.name == _NOT_REGISTERED:
                self._register_again(body)
            elif error.name == _INVALID_ASK and any(ask["count"] for ask in body.get("asks", ())):
                with self._handle_reply():
                    self._requests.withdraw_asks(body)
                    self._ask_error = error
            else:
                raise
            return
        with self._handle_reply():
            self._response_id = reply["responseId"]
            self.headroom = reply["headroom"]
            deadlines = {notice["id"]: time.monotonic() + notice["seconds"] for notice in reply.get("preemption", ())}
            self._requests.add_preemption_warnings(sorted(deadlines.keys() - self.preemption.keys()))
            self.preemption = deadlines
            self._requests.receive_containers(
                recovered=reply["recovered"], allocated=reply["allocated"], completed=reply["completed"]
            )

    def _register_again(self, rejected_body: Json) -> None:
        with self._lock:
            self._long_poll_body = None
            # Use a response id that was never sent, so that a delayed duplicate of an old allocate is not taken as new.
            self._response_id = (self._response_id + 1) % _RESPONSE_ID_MODULUS
            body = {
                **(self._register_body or {}),
                "containers": sorted(self._requests.held_ids),
                "responseId": self._response_id,
            }
            body["started"] = sorted(self._requests.started_ids)
        reply = self._call_operator("register", body)
        with self._handle_reply():
            self._requests.mark_for_resend(rejected_body)
            # An unknown, unstarted container of this attempt was granted in a reply that was lost in the restart.
            granted = [
                container
                for container in reply["containers"]
                if _get_attempt_number(container["id"]) == reply["attempt"] and not container.get("label")
            ]
            self._requests.receive_containers(recovered=(), allocated=granted, completed=())
            self._requests.receive_containers(recovered=reply["containers"], allocated=(), completed=reply["completed"])

    @contextlib.contextmanager
    def _handle_reply(self) -> Iterator[None]:
        with self._lock:
            self._long_poll_body = None
            yield
            if self._requests.has_pending_events:
                self._is_polling = False
            if self._requests.has_unsent_requests:
                self._schedule_allocate(_REQUEST_DELAY_SECONDS)
            # Notify even without events: a listener proves liveness by polling again.
            self._notify_listeners()

    def _run_wake_loop(self) -> None:
        """Ends the long poll in progress when changes are due to be sent."""
        while True:
            with self._lock:
                while not self._fatal_error and not (self._long_poll_body and self._send_deadline <= time.monotonic()):
                    self._wake_condition.wait(_get_seconds_until(self._send_deadline) if self._long_poll_body else None)
                if self._fatal_error or not self._long_poll_body:
                    return
                long_poll_body = self._long_poll_body
            try:
                self._endpoint.call(
                    "POST", "/v1/wake", {"responseId": long_poll_body["responseId"]}, timeout=_TIMEOUT_SECONDS
                )
            except (HttpError, OSError):
                self._closed.wait(_REPORT_DELAY_SECONDS)
                continue
            with self._lock:
                if self._long_poll_body is long_poll_body:
                    self._long_poll_body = None


def _is_operator_unavailable(error: Exception) -> bool:
    if isinstance(error, HttpError):
        return error.status >= 500 or error.status == 429
    return isinstance(error, OSError)


def _get_seconds_until(deadline: float) -> float | None:
    return None if deadline == math.inf else max(0, deadline - time.monotonic())


def _get_attempt_number(container_id: str) -> int:
    return int(container_id.split("_")[-2])


def _create_master_error(error: HttpError) -> MasterError:
    name = error.body.get("exception", f"HTTP {error.status}")
    return (AttemptEnded if name == _ATTEMPT_NOT_FOUND else MasterError)(name, error.message)
