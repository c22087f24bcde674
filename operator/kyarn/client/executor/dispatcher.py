"""Decides which worker runs which call, and when a worker stops. It does no I/O, and its caller holds a lock."""

from __future__ import annotations

import dataclasses
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from kyarn.client.amrm.messages import ContainerStatus
from kyarn.client.worker.protocol import (
    INITIALIZER_ID,
    PIECE_BYTES,
    Call,
    ExecutorReply,
    OutcomePiece,
    WorkerRequest,
    decode_message,
    encode_message,
)
from kyarn.client.worker.serialization import CallFailed, load_outcome
from kyarn.store.relay_format import RelayMessage

IDLE_TIMEOUT_SECONDS = 30.0
_MAX_WAITING_REQUEST_BYTES = 16 * 1024  # a larger request is answered at once, because the store holds it until then


@dataclasses.dataclass(eq=False)
class SubmittedCall:
    call: Call
    future: Future[Any]
    runs_alone: bool = False
    """It was in the batch of a worker that died without a report, so it may be the cause."""


@dataclasses.dataclass(eq=False)
class _Worker:
    container_id: str
    is_initialized: bool
    sequence: int = -1
    """Of its latest request."""
    reply: bytes | None = None
    """To its latest request. None while the worker waits for it."""
    capacity: int = 0
    idle_since: float = math.inf
    calls: dict[int, SubmittedCall] = dataclasses.field(default_factory=dict)
    partial_outcome: list[bytes] = dataclasses.field(default_factory=list)
    finished_count: int = 0
    is_retiring: bool = False
    """It gets no further call."""


class Dispatcher:
    """Passes each finished call's future to `on_outcome`, with the pieces of its pickled outcome or an exception."""

    def __init__(
        self,
        *,
        max_workers: int,
        max_tasks_per_child: int | None,
        initializer: Call | None,
        on_outcome: Callable[[Future[Any], list[bytes] | BaseException], None],
    ) -> None:
        self._max_workers = max_workers
        self._max_tasks_per_child = max_tasks_per_child
        self._initializer = initializer
        self._on_outcome = on_outcome
        self._pending_calls: OrderedDict[int, SubmittedCall] = OrderedDict()
        self._requeued_calls: deque[SubmittedCall] = deque()  # their futures are running, and cannot be cancelled
        self._workers: dict[str, _Worker] = {}
        self._waiting_workers: dict[str, _Worker] = {}
        self.unfinished_count = 0
        self.unsent_replies: dict[str, bytes] = {}
        """By request key. The caller removes and sends them."""

    @property
    def container_ids(self) -> list[str]:
        return list(self._workers)

    @property
    def missing_worker_count(self) -> int:
        return max(0, min(self._max_workers, self.unfinished_count) - len(self._workers))

    @property
    def pending_futures(self) -> list[Future[Any]]:
        return [submitted.future for submitted in self._pending_calls.values()]

    def add_call(self, submitted: SubmittedCall) -> None:
        self._pending_calls[submitted.call.id] = submitted
        self.unfinished_count += 1

    def remove_cancelled_call(self, call_id: int) -> None:
        if submitted := self._pending_calls.pop(call_id, None):
            self.unfinished_count -= 1
            submitted.future.set_running_or_notify_cancel()  # only this releases wait() and as_completed()

    def add_worker(self, container_id: str) -> None:
        self._workers[container_id] = _Worker(container_id, is_initialized=self._initializer is None)

    def retire_worker(self, container_id: str) -> None:
        """The worker stops after its current batch."""
        if worker := self._workers.get(container_id):
            worker.is_retiring = True

    def retire_all_workers(self) -> list[str]:
        """Returns the containers that are still starting, which the caller must release."""
        workers = [worker for worker in self._workers.values() if not worker.is_retiring]
        for worker in workers:
            worker.is_retiring = True
        return [worker.container_id for worker in workers if worker.sequence < 0 or not worker.is_initialized]

    def handle_request(self, message: RelayMessage, now: float) -> None:
        container_id, _, sequence_text = message.key.rpartition(".")
        worker, sequence = self._workers.get(container_id), int(sequence_text)
        if worker is None:
            self.unsent_replies[message.key] = encode_message(ExecutorReply(stop=True))
        elif sequence == worker.sequence:
            # An empty reply makes an idle worker's next request a small one.
            self._set_reply(worker, worker.reply or encode_message(ExecutorReply()))
        elif sequence > worker.sequence:
            request: WorkerRequest = decode_message(message.body)
            worker.sequence, worker.reply, worker.capacity = sequence, None, request.capacity
            for piece in request.pieces:
                self._add_piece(worker, piece)
            self._requeued_calls.extend(
                worker.calls.pop(call_id) for call_id in request.unstarted_ids if call_id != INITIALIZER_ID
            )
            if request.capacity and len(message.body) <= _MAX_WAITING_REQUEST_BYTES:
                worker.idle_since = min(worker.idle_since, now)
                self._waiting_workers[container_id] = worker
            else:
                self._set_reply(worker, encode_message(ExecutorReply()))

    def _add_piece(self, worker: _Worker, piece: OutcomePiece) -> None:
        worker.partial_outcome.append(piece.data)
        if not piece.is_last:
            return
        outcome, worker.partial_outcome = worker.partial_outcome, []
        if piece.call_id == INITIALIZER_ID:
            self._check_initializer(outcome)
            worker.is_initialized = True
        else:
            worker.finished_count += 1
            worker.is_retiring |= worker.finished_count == self._max_tasks_per_child
            self._finish_call(worker.calls.pop(piece.call_id), outcome)

    @staticmethod
    def _check_initializer(outcome: list[bytes]) -> None:
        try:
            load_outcome(b"".join(outcome))
        except BaseException as error:
            raise RuntimeError(f"the initializer failed: {error!r}") from error

    def handle_completion(self, status: ContainerStatus) -> None:
        self._waiting_workers.pop(status.id, None)
        if (worker := self._workers.pop(status.id, None)) is None:
            return
        calls = list(worker.calls.values())
        error = CallFailed(status.diagnostics or f"the process of {status.id} exited before the call returned")
        if status.lost:
            self._requeued_calls.extend(calls)
        elif len(calls) == 1:
            self._finish_call(calls[0], error)
        elif calls:
            self._requeued_calls.extend(dataclasses.replace(submitted, runs_alone=True) for submitted in calls)
        elif not (worker.finished_count or worker.is_retiring):
            self._handle_start_failure(error)

    def _handle_start_failure(self, error: CallFailed) -> None:
        """Fails one call unless another worker is usable. Otherwise a broken image would be retried indefinitely."""
        has_usable_worker = any(worker.calls or worker.finished_count for worker in self._workers.values())
        if not has_usable_worker and (submitted := self._take_next_call()):
            self._finish_call(submitted, error)

    def fail_all_calls(self, error: BaseException) -> None:
        for worker in self._workers.values():
            self._requeued_calls.extend(worker.calls.values())
        self._workers.clear()
        self._waiting_workers.clear()
        while submitted := self._take_next_call():
            self._finish_call(submitted, error)

    def _finish_call(self, submitted: SubmittedCall, outcome: list[bytes] | BaseException) -> None:
        self.unfinished_count -= 1
        self._on_outcome(submitted.future, outcome)

    def assign_calls(self, now: float) -> None:
        """Replies to each waiting worker that has something to do."""
        # The most recently used first, so that surplus workers reach their idle timeout.
        for worker in sorted(self._waiting_workers.values(), key=lambda worker: -worker.idle_since):
            if worker.is_retiring:
                reply = ExecutorReply(stop=True)
            elif self._initializer and not worker.is_initialized:
                reply = ExecutorReply([self._initializer])
            elif calls := self._take_batch(worker):
                reply = ExecutorReply(calls)
            elif now - worker.idle_since >= IDLE_TIMEOUT_SECONDS:
                worker.is_retiring, reply = True, ExecutorReply(stop=True)
            else:
                continue
            worker.idle_since = math.inf
            self._set_reply(worker, encode_message(reply))

    def _take_batch(self, worker: _Worker) -> list[Call]:
        limit = min(worker.capacity, math.ceil(self.unfinished_count / len(self._workers)))
        if self._max_tasks_per_child:
            limit = min(limit, self._max_tasks_per_child - worker.finished_count)
        size = 0
        while len(worker.calls) < limit and size < PIECE_BYTES and (submitted := self._take_next_call()):
            if submitted.runs_alone and worker.calls:
                self._requeued_calls.appendleft(submitted)
                break
            worker.calls[submitted.call.id] = submitted
            size += sum(map(len, (*submitted.call.function, *submitted.call.arguments)))
            if submitted.runs_alone:
                break
        return [submitted.call for submitted in worker.calls.values()]

    def _take_next_call(self) -> SubmittedCall | None:
        if self._requeued_calls:
            return self._requeued_calls.popleft()
        while self._pending_calls:
            _, submitted = self._pending_calls.popitem(last=False)
            if submitted.future.set_running_or_notify_cancel():
                return submitted
            self.unfinished_count -= 1
        return None

    def _set_reply(self, worker: _Worker, reply: bytes) -> None:
        self._waiting_workers.pop(worker.container_id, None)
        worker.reply = self.unsent_replies[f"{worker.container_id}.{worker.sequence}"] = reply
