"""The slot's NodeManager port. It proxies each connection to the operator, after a preface with the pod's UID."""

import asyncio
import contextlib
import socket
import time
from collections.abc import Mapping

from kyarn.sidecar.operator_connection import Streams, connect_with_new_sockets

MAX_CONNECTIONS = 64
OPERATOR_TIMEOUT_SECONDS = 50.0
"""How long to retry connecting while the operator restarts. NMClient's call timeout is 60 s."""
FIRST_BYTE_TIMEOUT_SECONDS = 10.0
ADDRESS_TTL_SECONDS = 30.0
"""The address is cached because NMClient connects once per container, and a lookup takes several DNS queries."""


async def _copy_stream(source: asyncio.StreamReader, target: asyncio.StreamWriter) -> None:
    with contextlib.suppress(OSError):
        while data := await source.read(1 << 16):
            target.write(data)
            await target.drain()
    target.close()


class NodeManagerProxy:
    def __init__(self, listener: socket.socket, environ: Mapping[str, str], port: int) -> None:
        self._operator_address = environ["KYARN_OPERATOR"].rpartition(":")[0], port
        self._preface = b"slot" + environ["KYARN_POD_UID"].encode()
        self._resolved_address: tuple[str, int] | None = None
        self._address_expiry_time = 0.0
        self._connection_count = 0
        self._server = asyncio.ensure_future(asyncio.start_server(self._handle_connection, sock=listener))

    async def close(self) -> None:
        server = await self._server
        server.close()
        server.abort_clients()

    async def _open_connection(self) -> Streams:
        if self._resolved_address and time.monotonic() < self._address_expiry_time:
            try:
                return await asyncio.open_connection(*self._resolved_address)
            except OSError, asyncio.CancelledError:  # a connect timeout cancels this call
                self._resolved_address = None
                raise
        reader, writer = await asyncio.open_connection(*self._operator_address)
        peer = writer.get_extra_info("peername")  # None if the peer has already closed the connection
        self._resolved_address, self._address_expiry_time = peer and peer[:2], time.monotonic() + ADDRESS_TTL_SECONDS
        return reader, writer

    async def _connect_with_retry(self) -> Streams:
        async with asyncio.timeout(OPERATOR_TIMEOUT_SECONDS):
            while True:
                with contextlib.suppress(OSError):
                    return await connect_with_new_sockets(self._open_connection)
                await asyncio.sleep(0.5)

    async def _handle_connection(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._connection_count += 1
        try:
            if self._connection_count <= MAX_CONNECTIONS:
                first_byte = await asyncio.wait_for(reader.readexactly(1), FIRST_BYTE_TIMEOUT_SECONDS)
                # asyncio sets TCP_NODELAY only on sockets that it creates itself.
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                operator_reader, operator_writer = await self._connect_with_retry()
                operator_writer.write(self._preface + first_byte)
                await asyncio.gather(_copy_stream(reader, operator_writer), _copy_stream(operator_reader, writer))
        except OSError, EOFError:
            pass
        finally:
            self._connection_count -= 1
            writer.close()
