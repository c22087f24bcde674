"""The messages between an Executor and a worker. The worker sends one request at a time, and waits for its reply.

A request's key is `CONTAINER_ID.SEQUENCE`. The Executor answers a repeated request with the same reply.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from typing import Any, NamedTuple, Union

VERSION = "1"
CHANNEL_FILE = ".kyarn-channel"
"""In the work directory. It has the secret of the Executor's channel in the store."""
INITIALIZER_ID = 0
SALT_BYTES = 16
"""Each upload ends with random bytes of its Executor, so that nothing else shares it."""
PIECE_BYTES = 2 << 20
"""A larger outcome is split, and a request is sent as soon as it has this many bytes."""

Payload = Sequence[Union[bytes, str]]
"""The consecutive segments of a pickle. Each is the bytes themselves, or the SHA-256 of an upload."""


class Call(NamedTuple):
    id: int
    function: Payload
    arguments: Payload


class OutcomePiece(NamedTuple):
    call_id: int
    data: bytes
    is_last: bool


class WorkerRequest(NamedTuple):
    pieces: Sequence[OutcomePiece]
    unstarted_ids: Sequence[int]
    """The calls that the worker gives back, because an earlier call of their batch is slow or has crashed."""
    capacity: int
    """How many calls the reply may have. With 0, the Executor replies at once."""


class ExecutorReply(NamedTuple):
    calls: Sequence[Call] = ()
    stop: bool = False


def encode_message(message: object) -> bytes:
    return pickle.dumps(message, protocol=5)  # the newest that Python 3.9 reads


def decode_message(data: bytes) -> Any:
    return pickle.loads(data)
