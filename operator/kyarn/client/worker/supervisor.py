"""A worker's main process. It exchanges messages with the Executor, and runs each call in one child process.

It survives a call that crashes the child, so it can still deliver the earlier outcomes and give back the other calls.
"""

from __future__ import annotations

import contextlib
import itertools
import subprocess
import sys
import time
from collections import deque
from multiprocessing.connection import Pipe
from typing import NoReturn

from kyarn.client.worker.payload_cache import PayloadCache
from kyarn.client.worker.protocol import (
    PIECE_BYTES,
    Call,
    ExecutorReply,
    OutcomePiece,
    WorkerRequest,
    decode_message,
    encode_message,
)
from kyarn.endpoint import Endpoint
from kyarn.store.relay_client import call_executor
from kyarn.store.relay_format import RelayMessage

TARGET_BATCH_SECONDS = 0.025
MAX_BATCH_SECONDS = 0.1
"""After this time, finished outcomes and unstarted calls no longer wait for the running call."""
MAX_BATCH_CALLS = 1000
_MAX_BATCH_GROWTH = 4
_EXIT_CHECK_SECONDS = 1.0


class _ChildExitedError(Exception):
    pass


class Supervisor:
    def __init__(self, endpoint: Endpoint, container_id: str, cache: PayloadCache) -> None:
        self._endpoint = endpoint
        self._request_keys = (f"{container_id}.{sequence}" for sequence in itertools.count())
        self._cache = cache
        self._unstarted_calls: deque[Call] = deque()
        self._unsent_pieces: list[OutcomePiece] = []
        self._unsent_bytes = 0
        self._connection, child_connection = Pipe()
        with child_connection:
            descriptor = child_connection.fileno()
            command = [sys.executable, "-m", "kyarn.client.worker.call_runner", str(descriptor), str(cache.directory)]
            self._child = subprocess.Popen(command, pass_fds=[descriptor])

    def run(self) -> NoReturn:
        capacity = 1
        try:
            while True:
                if calls := self._send_request(capacity).calls:
                    self._unstarted_calls.extend(calls)
                    capacity = self._run_batch()
        except _ChildExitedError:
            # The Executor then fails only the call that remains, with the container's diagnostics.
            self._send_request(0)
            self._exit_with_child()

    def _send_request(self, capacity: int) -> ExecutorReply:
        """Delivers the unsent pieces, and gives back the unstarted calls."""
        request = WorkerRequest(self._unsent_pieces, [call.id for call in self._unstarted_calls], capacity)
        message = RelayMessage(next(self._request_keys), encode_message(request))
        self._unsent_pieces, self._unsent_bytes = [], 0
        self._unstarted_calls.clear()
        reply: ExecutorReply = decode_message(call_executor(self._endpoint, message))
        if reply.stop:
            self._exit_with_child()
        return reply

    def _flush_batch(self) -> None:
        if self._unsent_pieces or self._unstarted_calls:
            self._send_request(0)

    def _exit_with_child(self) -> NoReturn:
        self._connection.close()
        return_code = self._child.wait()
        sys.exit(return_code if return_code >= 0 else 128 - return_code)

    def _run_batch(self) -> int:
        """Returns how many calls like these fit in TARGET_BATCH_SECONDS."""
        start_time, call_count = time.monotonic(), 0
        deadline = start_time + MAX_BATCH_SECONDS
        while self._unstarted_calls and (call_count == 0 or time.monotonic() < deadline):
            if self._child.poll() is not None:
                raise _ChildExitedError
            self._run_call(self._unstarted_calls.popleft(), deadline)
            call_count += 1
        estimate = int(call_count * TARGET_BATCH_SECONDS / (time.monotonic() - start_time))
        return max(1, min(estimate, _MAX_BATCH_GROWTH * call_count, MAX_BATCH_CALLS))

    def _run_call(self, call: Call, deadline: float) -> None:
        if not self._cache.has_segments(call):
            self._flush_batch()
        self._cache.fetch_segments(call)
        with contextlib.suppress(ConnectionError):  # the child has exited, which the next step detects
            self._connection.send_bytes(encode_message(call))
        is_complete = False
        while not is_complete:
            piece = self._receive_piece(deadline)
            self._unsent_pieces.append(piece)
            self._unsent_bytes += len(piece.data)
            is_complete = piece.is_last
            if self._unsent_bytes >= PIECE_BYTES:
                self._flush_batch()

    def _receive_piece(self, deadline: float) -> OutcomePiece:
        if not self._connection.poll(max(0, deadline - time.monotonic())):
            self._flush_batch()
            # There is no EOF while a process that the child has forked is alive.
            while not self._connection.poll(_EXIT_CHECK_SECONDS):
                if self._child.poll() is not None:
                    raise _ChildExitedError
        try:
            piece: OutcomePiece = decode_message(self._connection.recv_bytes())
        except (EOFError, OSError):
            raise _ChildExitedError from None
        return piece
