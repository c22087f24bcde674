"""The format and limits of the store's relay, which carries requests from an Executor's workers, and its replies.

It is shipped into users' images: standard library only, Python 3.9.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable
from typing import NamedTuple

CHANNEL_HEADER = "X-Kyarn-Channel"  # a header, because the API server may log the URLs that it proxies
WORKER_PATH_PREFIX = "/worker"
MAX_MESSAGE_BYTES = 6 << 20

_HEADER = struct.Struct("!BI")  # the lengths of the key and of the body


class RelayMessage(NamedTuple):
    key: str
    """Identifies a request. Its reply has the same key."""
    body: bytes


def encode_messages(messages: Iterable[RelayMessage]) -> bytes:
    return b"".join(part for key, body in messages for part in (_HEADER.pack(len(key), len(body)), key.encode(), body))


def decode_messages(data: bytes) -> list[RelayMessage]:
    """Raises ValueError if `data` is truncated."""
    messages, offset = [], 0
    while offset + _HEADER.size <= len(data):
        key_length, body_length = _HEADER.unpack_from(data, offset)
        key_start = offset + _HEADER.size
        body_start = key_start + key_length
        offset = body_start + body_length
        messages.append(RelayMessage(data[key_start:body_start].decode("ascii"), data[body_start:offset]))
    if offset != len(data):
        raise ValueError(f"the last message is truncated: the data ends after {len(data)} bytes")
    return messages


def take_batch(bodies_by_key: dict[str, bytes]) -> list[RelayMessage]:
    """Removes and returns the oldest messages that fit in MAX_MESSAGE_BYTES, and at least one if there is any."""
    messages: list[RelayMessage] = []
    size = 0
    for key, body in list(bodies_by_key.items()):
        size += _HEADER.size + len(key) + len(body)
        if messages and size > MAX_MESSAGE_BYTES:
            break
        messages.append(RelayMessage(key, bodies_by_key.pop(key)))
    return messages
