"""Opens every port that kyarn serves, so that one rule limits all connections.

This module accepts connections itself. The event loop would not expose one until its TLS handshake had finished.
"""

import asyncio
import contextlib
import errno
import functools
import json
import logging
import resource
import select
import socket
import ssl
import time
from collections.abc import AsyncIterator, Callable, Hashable

lazy from aiohttp import web

log = logging.getLogger(__name__)

MAX_CONNECTIONS = 65_536
"""For all the ports of a process."""
MAX_CONNECTIONS_PER_POD = 512
"""Connections from one address to one port. On some networks, all pods of a node have the node's address."""
MAX_CONNECTIONS_PER_PROXY = 4096
"""The same limit for a port that many users reach through one API server or ingress."""
MIN_CONNECTIONS_PER_PEER = 4
"""At MAX_CONNECTIONS, a peer with fewer connections than this evicts one from the peer that has the most."""
MAX_OPEN_REJECTIONS = 64
"""Sending the reason for a rejection occupies a connection too. Beyond this many, they are closed with no reply."""
HANDSHAKE_TIMEOUT_SECONDS = 10
REJECTION_TIMEOUT_SECONDS = 2
# The listen() backlog. An overloaded process must drain it within the sidecar's handshake timeout. Connections beyond
# it are dropped by the kernel, and cost the process nothing.
_BACKLOG = 1024
# Each costs a TLS handshake in the next loop iteration, which must stay short while all sidecars reconnect.
_ACCEPTS_PER_ITERATION = 32
_WARNING_INTERVAL_SECONDS = 10


class _TrackedSocket(socket.socket):
    """Calls `on_release` when its descriptor is released: asyncio closes the socket, and uvloop detaches it."""

    on_release: Callable[[_TrackedSocket], object] | None = None

    def notify_release(self) -> None:
        on_release, self.on_release = self.on_release, None
        if on_release:
            on_release(self)

    def close(self) -> None:
        self.notify_release()
        super().close()

    def detach(self) -> int:
        self.notify_release()
        return super().detach()


class ConnectionLimiter:
    """Counts a process's connections by peer, and enforces the limits."""

    def __init__(self, max_connections: int) -> None:
        self._max_connections = max_connections
        self._connection_count = 0
        self._connections_by_peer: dict[Hashable, dict[_TrackedSocket, None]] = {}
        self._peers_above_minimum: set[Hashable] = set()

    def admit_connection(self, peer: Hashable, connection: _TrackedSocket, per_peer: int) -> str | None:
        """Count the connection and return None, or return the reason for rejecting it."""
        peer_count = len(self._connections_by_peer.get(peer, ()))
        if peer_count >= per_peer:
            return f"one address may have at most {per_peer} connections to this port"
        if self._connection_count >= self._max_connections:
            if peer_count >= MIN_CONNECTIONS_PER_PEER or not self._peers_above_minimum:
                return f"the server has reached its limit of {self._max_connections} connections"
            largest = max(self._peers_above_minimum, key=lambda other: len(self._connections_by_peer[other]))
            newest = next(reversed(self._connections_by_peer[largest]))
            newest.notify_release()
            with contextlib.suppress(OSError):
                newest.shutdown(socket.SHUT_RDWR)  # its transport reads EOF and closes it
        self._connection_count += 1
        self._connections_by_peer.setdefault(peer, {})[connection] = None
        if peer_count >= MIN_CONNECTIONS_PER_PEER:
            self._peers_above_minimum.add(peer)
        connection.on_release = functools.partial(self._release_connection, peer)
        return None

    def _release_connection(self, peer: Hashable, connection: _TrackedSocket) -> None:
        connections = self._connections_by_peer[peer]
        del connections[connection]
        self._connection_count -= 1
        if len(connections) <= MIN_CONNECTIONS_PER_PEER:
            self._peers_above_minimum.discard(peer)
        if not connections:
            del self._connections_by_peer[peer]


@functools.cache
def _get_process_limiter() -> ConnectionLimiter:
    """Raise RLIMIT_NOFILE, and leave a quarter of the descriptors for files and outgoing connections."""
    desired_limit = MAX_CONNECTIONS * 2
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < desired_limit:
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (min(desired_limit, hard) if hard >= 0 else desired_limit, hard))
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    max_connections = min(MAX_CONNECTIONS, soft * 3 // 4) if soft >= 0 else MAX_CONNECTIONS
    if max_connections < MAX_CONNECTIONS:
        log.info("the limit of %d open files allows only %d connections", soft, max_connections)
    return ConnectionLimiter(max_connections)


class _RejectionProtocol(asyncio.Protocol):
    """Replies to the first bytes and keeps reading. Closing with unread data would send RST and discard the reply."""

    def __init__(self, reply: bytes) -> None:
        self._reply = reply

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]  # uvloop's are no subclass
        asyncio.get_running_loop().call_later(REJECTION_TIMEOUT_SECONDS, self._transport.abort)

    def data_received(self, data: bytes) -> None:
        if self._reply:
            self._transport.write(self._reply)
            self._reply = b""


def _bind_sockets(host: str | None, port: int) -> list[socket.socket]:
    addresses = list(dict.fromkeys(socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)))
    sockets: list[socket.socket] = []
    with contextlib.ExitStack() as cleanup:
        for entry in addresses:
            family, *_, address = entry
            try:
                bound = socket.create_server((address[0], port, *address[2:]), family=family, backlog=_BACKLOG)
            except OSError as error:
                # A host may lack IPv6, or IPv4.
                if error.errno in {errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL} and (sockets or entry is not addresses[-1]):
                    continue
                raise
            sockets.append(cleanup.enter_context(bound))
            bound.setblocking(False)
            port = bound.getsockname()[1]
        cleanup.pop_all()
    return sockets


def _is_closed_by_peer(connection: socket.socket) -> bool:
    """Whether the peer has closed. A read would return its earlier data first. Always False except on Linux."""
    poll = select.poll()
    poll.register(connection, getattr(select, "POLLRDHUP", 0))
    return bool(poll.poll(0))


class Listener:
    def __init__(
        self,
        protocol: Callable[[], asyncio.BaseProtocol],
        host: str | None,
        port: int,
        *,
        per_peer: int = MAX_CONNECTIONS_PER_POD,
        encode_rejection: Callable[[str], bytes] | None = None,
        tls: ssl.SSLContext | None = None,
        limiter: ConnectionLimiter | None = None,
    ) -> None:
        """`encode_rejection` encodes a reason in the port's protocol. Without it, a rejected connection is just
        closed."""
        self._protocol = protocol
        self._per_peer = per_peer
        self._encode_rejection = encode_rejection
        self._tls = tls
        self._limiter = limiter or _get_process_limiter()
        self._loop = asyncio.get_running_loop()
        self._handshake_tasks: set[asyncio.Task[None]] = set()
        self._rejected_connections: set[_TrackedSocket] = set()
        self._next_warning_time = 0.0
        self.sockets = _bind_sockets(host, port)
        self.port: int = self.sockets[0].getsockname()[1]
        for listening in self.sockets:
            self._start_accepting(listening)

    def close(self) -> None:
        """Stop accepting. Established connections stay open."""
        while self.sockets:
            with self.sockets.pop() as listening:
                self._loop.remove_reader(listening.fileno())
        for task in self._handshake_tasks:
            task.cancel()

    def _start_accepting(self, listening: socket.socket) -> None:
        if listening in self.sockets:
            self._loop.add_reader(listening.fileno(), self._accept_connections, listening)

    def _log_warning(self, message: str) -> None:
        if time.monotonic() >= self._next_warning_time:
            self._next_warning_time = time.monotonic() + _WARNING_INTERVAL_SECONDS
            log.warning("port %d %s", self.port, message)

    def _accept_connections(self, listening: socket.socket) -> None:
        admitted = 0
        for _ in range(_BACKLOG):
            try:
                accepted, (address, *_) = listening.accept()
            except BlockingIOError, ConnectionError:
                return
            except OSError as error:
                self._log_warning(f"cannot accept: {error}")
                self._loop.remove_reader(listening.fileno())
                self._loop.call_later(0.2, self._start_accepting, listening)
                return
            if self._tls and _is_closed_by_peer(accepted):
                # Handshakes with peers that timed out in the backlog would delay the others until they timed out too.
                accepted.close()
                continue
            self._handle_connection(
                _TrackedSocket(listening.family, socket.SOCK_STREAM, socket.IPPROTO_TCP, accepted.detach()), address
            )
            if (admitted := admitted + 1) == _ACCEPTS_PER_ITERATION:
                return

    def _handle_connection(self, connection: _TrackedSocket, address: str) -> None:
        protocol, timeout_seconds = self._protocol, HANDSHAKE_TIMEOUT_SECONDS
        if reason := self._limiter.admit_connection((self.port, address), connection, self._per_peer):
            self._log_warning(f"is refusing {address}: {reason}")
            if self._encode_rejection is None or len(self._rejected_connections) >= MAX_OPEN_REJECTIONS:
                connection.close()
                return
            self._rejected_connections.add(connection)
            connection.on_release = self._rejected_connections.discard
            protocol, timeout_seconds = (
                functools.partial(_RejectionProtocol, self._encode_rejection(reason)),
                REJECTION_TIMEOUT_SECONDS,
            )
        task = self._loop.create_task(self._start_transport(connection, protocol, timeout_seconds))
        self._handshake_tasks.add(task)
        task.add_done_callback(self._handshake_tasks.discard)

    async def _start_transport(
        self, connection: _TrackedSocket, protocol: Callable[[], asyncio.BaseProtocol], timeout_seconds: int
    ) -> None:
        try:
            connection.setblocking(False)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:
            connection.close()
            return
        with contextlib.suppress(OSError):  # a handshake that fails closes its own transport
            await self._loop.connect_accepted_socket(
                protocol, connection, ssl=self._tls, ssl_handshake_timeout=timeout_seconds if self._tls else None
            )


def _encode_http_rejection(reason: str) -> bytes:
    body = json.dumps({"exception": "RetriableException", "message": reason})
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close"
    return f"HTTP/1.1 429 Too Many Requests\r\n{headers}\r\n\r\n{body}".encode()


async def start_http(
    runner: web.AppRunner,
    host: str | None,
    port: int,
    *,
    per_peer: int = MAX_CONNECTIONS_PER_POD,
    tls: ssl.SSLContext | None = None,
) -> Listener:
    await runner.setup()
    assert runner.server
    return Listener(runner.server, host, port, per_peer=per_peer, encode_rejection=_encode_http_rejection, tls=tls)


@contextlib.asynccontextmanager
async def serve_http(
    runner: web.AppRunner,
    host: str | None,
    port: int,
    *,
    per_peer: int = MAX_CONNECTIONS_PER_POD,
    tls: ssl.SSLContext | None = None,
) -> AsyncIterator[Listener]:
    try:
        with contextlib.closing(await start_http(runner, host, port, per_peer=per_peer, tls=tls)) as listener:
            yield listener
    finally:
        await runner.cleanup()
