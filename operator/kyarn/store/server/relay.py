"""The relay between Executors and their workers. Both connect to the store, so neither must accept a connection.

The relay holds a message in memory only while its worker waits. It never repeats one: the worker does.
"""

import asyncio
import collections
import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from kyarn.store.relay_format import RelayMessage, take_batch
from kyarn.store.server.quota import RequestRejectedError, round_up_to_blocks

WAIT_SECONDS = 10.0
CHANNEL_EXPIRY_SECONDS = 60.0
MAX_CHANNELS_PER_NAMESPACE = 1000
MAX_BUFFERED_BYTES = 32 << 20
"""For each namespace. Requests and replies are limited separately, because only a reply releases a request."""


class _BufferLimit:
    def __init__(self) -> None:
        self._used_bytes = 0

    @contextlib.contextmanager
    def reserve(self, size: int) -> Iterator[None]:
        size = round_up_to_blocks(size)  # so that it limits the number of messages too
        if self._used_bytes + size > MAX_BUFFERED_BYTES:
            raise RequestRejectedError(429, f"the namespace has {MAX_BUFFERED_BYTES >> 20} MiB of messages in transit")
        self._used_bytes += size
        try:
            yield
        finally:
            self._used_bytes -= size


@dataclass
class _NamespaceLimits:
    requests: _BufferLimit = field(default_factory=_BufferLimit)
    replies: _BufferLimit = field(default_factory=_BufferLimit)


@dataclass
class _WaitingWorker:
    reservations: contextlib.ExitStack
    reply: bytes = b""
    has_reply: asyncio.Event = field(default_factory=asyncio.Event)


class Channel:
    """The messages of one Executor."""

    def __init__(self, namespace_uid: str, application_uid: str, limits: _NamespaceLimits) -> None:
        self.namespace_uid = namespace_uid
        self.application_uid = application_uid
        self.limits = limits
        self.expiry_time = 0.0
        self._undelivered_requests: dict[str, bytes] = {}
        self._has_requests = asyncio.Event()
        self._waiting_workers: dict[str, _WaitingWorker] = {}

    async def forward_request(self, request: RelayMessage, reservations: contextlib.ExitStack) -> bytes:
        """Returns the reply, or no bytes after WAIT_SECONDS. The reply is charged until `reservations` closes."""
        worker = self._waiting_workers[request.key] = _WaitingWorker(reservations)
        self._undelivered_requests[request.key] = request.body
        self._has_requests.set()
        try:
            await _wait_for_event(worker.has_reply)
            return worker.reply
        finally:
            if self._waiting_workers.get(request.key) is worker:  # otherwise a repeated request has replaced it
                del self._waiting_workers[request.key]
                self._undelivered_requests.pop(request.key, None)

    async def wait_for_requests(self) -> None:
        if not self._undelivered_requests:
            self._has_requests.clear()
            await _wait_for_event(self._has_requests)

    def take_requests(self) -> list[RelayMessage]:
        return take_batch(self._undelivered_requests)

    def forward_replies(self, replies: list[RelayMessage]) -> None:
        for key, body in replies:
            if (worker := self._waiting_workers.get(key)) and not worker.has_reply.is_set():
                worker.reservations.enter_context(self.limits.replies.reserve(len(body)))
                worker.reply = body
                worker.has_reply.set()


async def _wait_for_event(event: asyncio.Event) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS):
            await event.wait()


class Relay:
    def __init__(self) -> None:
        self._channels_by_secret: dict[str, Channel] = {}
        self._limits_by_namespace: dict[str, _NamespaceLimits] = collections.defaultdict(_NamespaceLimits)

    def open_channel(self, secret: str, namespace_uid: str, application_uid: str) -> Channel:
        """Creates the channel if it is missing, and postpones its expiry."""
        channel = self._channels_by_secret.get(secret) or self._create_channel(secret, namespace_uid, application_uid)
        if (channel.namespace_uid, channel.application_uid) != (namespace_uid, application_uid):
            raise RequestRejectedError(403, "this channel belongs to another application")
        channel.expiry_time = time.monotonic() + CHANNEL_EXPIRY_SECONDS
        return channel

    def _create_channel(self, secret: str, namespace_uid: str, application_uid: str) -> Channel:
        now = time.monotonic()
        channels = {key: channel for key, channel in self._channels_by_secret.items() if channel.expiry_time > now}
        if sum(channel.namespace_uid == namespace_uid for channel in channels.values()) >= MAX_CHANNELS_PER_NAMESPACE:
            raise RequestRejectedError(429, f"the namespace has {MAX_CHANNELS_PER_NAMESPACE} active Executors")
        channels[secret] = Channel(namespace_uid, application_uid, self._limits_by_namespace[namespace_uid])
        self._channels_by_secret = channels
        return channels[secret]

    def authenticate_worker(self, secret: str | None) -> Channel:
        if not secret:
            raise RequestRejectedError(401, "no token was sent")
        channel = self._channels_by_secret.get(secret)
        if channel is None or channel.expiry_time <= time.monotonic():
            raise RequestRejectedError(401, "the token is not valid here, or its channel has expired")
        return channel
