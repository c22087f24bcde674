"""The sidecar's connection to the operator, which carries `api.sidecar_protocol`. It reconnects indefinitely."""

import asyncio
import contextlib
import functools
import json
import os
import ssl
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Literal, Protocol

from kyarn.api import constants
lazy from kyarn.api.sidecar_protocol import Hello, Refused, SidecarCommand, SidecarStatus, Welcome

MAX_MESSAGE_BYTES = 64 << 20
CONNECT_TIMEOUTS_SECONDS = (0.5, 0.75, 1, 2, 5)
MIN_REPLY_TIMEOUT_SECONDS = 5.0
MAX_REPLY_TIMEOUT_SECONDS = 60.0
HANDSHAKE_EXTRA_SECONDS = 30.0
"""Added to the reply timeout for the handshake, which may be queued behind that of every sidecar in the cluster."""
INITIAL_BACKOFF_SECONDS = 0.05
SHORT_OUTAGE_BACKOFF_SECONDS = 1.0
MAX_BACKOFF_SECONDS = 5.0

type Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect_with_new_sockets(connect: Callable[[], Awaitable[Streams]]) -> Streams:
    """Calls `connect` again after each timeout in CONNECT_TIMEOUTS_SECONDS, and raises TimeoutError after the last.

    conntrack keeps sending a socket's SYNs to the Service endpoint first chosen, even after that pod is deleted.
    Only a new socket can reach another pod.
    """
    for timeout_seconds in CONNECT_TIMEOUTS_SECONDS[:-1]:
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(connect(), timeout_seconds)
    return await asyncio.wait_for(connect(), CONNECT_TIMEOUTS_SECONDS[-1])


def _get_next_backoff(backoff_seconds: float, outage_seconds: float) -> float:
    """A low limit detects a failover within a second. It rises in a long outage: a large restart, or an overload."""
    return min(backoff_seconds * 2, max(SHORT_OUTAGE_BACKOFF_SECONDS, outage_seconds / 10), MAX_BACKOFF_SECONDS)


class SlotHandler(Protocol):
    def build_status(self, is_full: bool) -> SidecarStatus:
        """Returns the changes since the last call, or everything for a new connection."""

    def handle_command(self, command: SidecarCommand) -> None: ...


class OperatorConnection:
    handler: SlotHandler
    """Must be set before `run`."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self._environ = environ
        self._writer: asyncio.StreamWriter | None = None
        self._is_status_scheduled = False
        self._status_timer: asyncio.TimerHandle | None = None
        self._tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls_context.load_verify_locations(cadata=environ["KYARN_CA"])
        self._reply_timeout_seconds = MIN_REPLY_TIMEOUT_SECONDS
        self._ticket: str | None = None
        self._last_send_time = 0.0
        self.ping_interval_seconds = 10.0

    def publish_status(self) -> None:
        """Schedules a status. Changes made in one iteration of the event loop are sent as one message."""
        if not self._is_status_scheduled:
            self._is_status_scheduled = True
            asyncio.get_running_loop().call_soon(self._flush_status)

    def publish_status_within(self, delay_seconds: float) -> None:
        """Schedules a status, which an earlier one replaces."""
        if self._status_timer:
            self._status_timer.cancel()
        self._status_timer = asyncio.get_running_loop().call_later(delay_seconds, self.publish_status)

    def _flush_status(self) -> None:
        self._is_status_scheduled = False
        if self._status_timer:
            self._status_timer.cancel()
        self._send_status("status")

    def _send_status(self, message_type: Literal["status", "ping"], *, is_full: bool = False) -> None:
        status = self.handler.build_status(is_full)
        status["type"] = message_type
        if self._writer:
            self._last_send_time = time.monotonic()
            self._writer.write(json.dumps(status).encode() + b"\n")

    async def run(self) -> None:
        """Runs until it is cancelled, and may then be called again."""
        backoff_seconds, last_logged_error, disconnect_time = INITIAL_BACKOFF_SECONDS, "", time.monotonic()
        while True:
            try:
                await self._run_session()
                backoff_seconds, last_logged_error, disconnect_time = INITIAL_BACKOFF_SECONDS, "", time.monotonic()
            except (OSError, EOFError, ValueError) as error:
                if repr(error) != last_logged_error:
                    last_logged_error = repr(error)
                    print(f"cannot reach the operator, and will keep trying: {error!r}", file=sys.stderr, flush=True)
                backoff_seconds = _get_next_backoff(backoff_seconds, time.monotonic() - disconnect_time)
            # Without jitter, every sidecar in the cluster would reconnect at the same time.
            jitter_factor = 0.5 + os.urandom(1)[0] / 512
            await asyncio.sleep(backoff_seconds * jitter_factor)

    @contextlib.asynccontextmanager
    async def _apply_reply_timeout(self, extra_seconds: float = 0) -> AsyncIterator[None]:
        """Also raises the next timeout to twice the time that this reply takes.

        With a fixed timeout, an operator with a longer queue delay would serve only sidecars that have timed out.
        """
        start_time = time.monotonic()
        try:
            async with asyncio.timeout(self._reply_timeout_seconds + extra_seconds):
                yield
        finally:
            timeout_seconds = max(self._reply_timeout_seconds, 2 * (time.monotonic() - start_time))
            self._reply_timeout_seconds = min(timeout_seconds, MAX_REPLY_TIMEOUT_SECONDS)

    async def _connect(self, host: str, port: str) -> Streams:
        connect = functools.partial(asyncio.open_connection, host, port, limit=MAX_MESSAGE_BYTES)
        return await connect_with_new_sockets(connect)

    def _build_hello(self) -> Hello:
        with open(self._environ["KYARN_POD_TOKEN"]) as token_file:  # on tmpfs, so the read does not block
            return {"version": constants.SIDECAR_PROTOCOL, "token": token_file.read(), "ticket": self._ticket}

    async def _run_session(self) -> None:
        """Raises if the handshake fails, and returns when an established connection is lost."""
        host, _, port = self._environ["KYARN_OPERATOR"].rpartition(":")
        reader, writer = await self._connect(host, port)
        try:
            async with self._apply_reply_timeout(HANDSHAKE_EXTRA_SECONDS):
                await writer.start_tls(self._tls_context, server_hostname=host)
                writer.write(json.dumps(self._build_hello()).encode() + b"\n")
                reply: Welcome | Refused = json.loads(await reader.readuntil())
            if reply["type"] != "welcome":
                raise ConnectionRefusedError(reply["reason"])
            self._writer, self._ticket = writer, reply["ticket"]
            self._send_status("status", is_full=True)
            with contextlib.suppress(OSError, EOFError):
                await self._receive_commands(reader)
        finally:
            self._writer = None
            writer.transport.abort()

    async def _receive_commands(self, reader: asyncio.StreamReader) -> None:
        while True:
            try:
                # Measured from the last send, so that commands which need no reply do not delay the usage report.
                async with asyncio.timeout(self._last_send_time + self.ping_interval_seconds - time.monotonic()):
                    line = await reader.readuntil()
            except TimeoutError:
                self._send_status("ping")
                async with self._apply_reply_timeout():
                    line = await reader.readuntil()
                    self._reply_timeout_seconds = max(self._reply_timeout_seconds / 2, MIN_REPLY_TIMEOUT_SECONDS)
            self.handler.handle_command(json.loads(line))

    async def close(self) -> None:
        """Sends the final status, if the sidecar is connected."""
        if writer := self._writer:
            self._flush_status()
            writer.close()
            with contextlib.suppress(OSError):
                await asyncio.wait_for(writer.wait_closed(), 1)
