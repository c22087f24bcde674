"""A server for version 9 of Hadoop's IPC. Clients authenticate with a token; a bad frame closes only its connection."""

import asyncio
import contextlib
import logging
import weakref
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from google.protobuf.message import Message

from kyarn.hadoop import messages as pb
from kyarn.hadoop import sasl
from kyarn.hadoop.errors import RemoteError, get_java_class_name
from kyarn.hadoop.frames import FrameReader, pack_frame
from kyarn.hadoop.protocols import METHODS
from kyarn.server.listener import Listener

log = logging.getLogger(__name__)

IPC_VERSION = 9
MAX_HANDSHAKE_BYTES = 8 << 10
MAX_FRAME_BYTES = 16 << 20
LARGE_FRAME_BYTES = 64 << 10
"""Larger frames are read and handled one at a time for each token, across its connections, to bound memory use."""
MAX_CALLS_IN_FLIGHT = 32
HANDSHAKE_TIMEOUT_SECONDS = 30.0
IDLE_TIMEOUT_SECONDS = 300.0
"""A client with a pending call pings every 60 s, and a client without one disconnects after 10 s."""
LINGER_TIMEOUT_SECONDS = 2.0
"""How long input is discarded after a fatal error, before the connection is closed."""

SASL_CALL_ID, CONNECTION_CONTEXT_CALL_ID, PING_CALL_ID = -33, -3, -4
SASL_AUTH_PROTOCOL = 0xDF
PROXY_PREFACE = b"slot"
"""A sidecar that proxies a connection sends this first, followed by its pod's UID."""
_UID_BYTES = 36
_LARGE_FRAME_LOCKS: weakref.WeakValueDictionary[bytes, asyncio.Lock] = weakref.WeakValueDictionary()
"""Keyed by the token's first password."""

type RpcHandler = Callable[[str, Message], Awaitable[Message]]
"""Takes an RpcMethod's `handler_name` and the request, and returns the response.

It raises RemoteError to reject the call, or ConnectionAbortedError to close the connection.
"""


class RpcCaller(NamedTuple):
    """What a token identifier stands for: its valid passwords, the one protocol that it may call, and the handler."""

    passwords: list[bytes]
    """The client must prove that it has any one of them."""
    protocol: str
    handle_call: RpcHandler


type CallerLookup = Callable[[bytes, str | None], RpcCaller | None]
"""Takes a token identifier and the UID of the proxying pod, if any. Returns None for an unknown identifier."""


def _build_fatal_error(code_suffix: str, message: str, exception: str = "RpcServerException") -> RemoteError:
    return RemoteError(exception, message, f"FATAL_{code_suffix}")


class _IpcConnection:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._last_header = pb.RpcRequestHeader(callId=-1)
        """The header that was read last. A fatal error is sent as the response to it."""
        self._pending_calls: set[asyncio.Task[None]] = set()

    async def _read_frame_size(self, max_bytes: int) -> int:
        size = int.from_bytes(await self._reader.readexactly(4))
        if size > max_bytes:
            raise _build_fatal_error("INVALID_RPC_HEADER", f"a frame of {size} bytes is over the limit of {max_bytes}")
        return size

    async def _read_frame(self, size: int) -> FrameReader:
        """Stores the frame's header in `_last_header`, and returns a reader for the remaining messages."""
        frame = FrameReader(await self._reader.readexactly(size))
        self._last_header = frame.read_message(pb.RpcRequestHeader)
        return frame

    def _send_response(self, request_header: pb.RpcRequestHeader, result: Message | RemoteError) -> None:
        if self._writer.is_closing():
            return
        header = pb.RpcResponseHeader(
            callId=request_header.callId & 0xFFFFFFFF,
            status=pb.RpcResponseHeader.SUCCESS,
            serverIpcVersionNum=IPC_VERSION,
            clientId=request_header.clientId,
            retryCount=request_header.retryCount,
        )
        if isinstance(result, RemoteError):
            header.status = pb.RpcResponseHeader.FATAL if result.is_fatal else pb.RpcResponseHeader.ERROR
            header.errorDetail = pb.RpcErrorCode.Value(result.error_code)
            header.exceptionClassName, header.errorMsg = get_java_class_name(result.exception), str(result)
            self._writer.write(pack_frame(header))
        else:
            self._writer.write(pack_frame(header, result))

    async def _read_sasl_message(self, expected_state: pb.RpcSasl.SaslState.ValueType) -> pb.RpcSasl:
        frame = await self._read_frame(await self._read_frame_size(MAX_HANDSHAKE_BYTES))
        message = frame.read_message(pb.RpcSasl) if self._last_header.callId == SASL_CALL_ID else None
        if message is None or message.state != expected_state:
            state_name = pb.RpcSasl.SaslState.Name(expected_state)
            raise _build_fatal_error("UNAUTHORIZED", f"SASL {state_name} was expected", "AccessControlException")
        return message

    async def _read_preamble(self, hint: str) -> str | None:
        """Validates the connection header. Returns the UID of the proxying pod, or None for a direct connection."""
        magic, proxy_pod_uid = await self._reader.readexactly(4), None
        if magic == PROXY_PREFACE:
            proxy_pod_uid = (await self._reader.readexactly(_UID_BYTES)).decode()
            magic = await self._reader.readexactly(4)
        if magic != b"hrpc":
            raise _build_fatal_error("VERSION_MISMATCH", "this port serves only Hadoop IPC", "VersionMismatch")
        version, _, auth_protocol = await self._reader.readexactly(3)
        if version != IPC_VERSION:
            message = f"IPC version {version} is not {IPC_VERSION}"
            raise _build_fatal_error("VERSION_MISMATCH", message, "VersionMismatch")
        if auth_protocol != SASL_AUTH_PROTOCOL:
            message = f"SIMPLE authentication is not enabled. Available:[TOKEN]. {hint}"
            raise _build_fatal_error("UNAUTHORIZED", message, "AccessControlException")
        return proxy_pod_uid

    async def _authenticate(self, find_caller: CallerLookup, hint: str) -> RpcCaller:
        proxy_pod_uid = await self._read_preamble(hint)
        await self._read_sasl_message(pb.RpcSasl.NEGOTIATE)
        exchange = sasl.DigestExchange()
        mechanism = pb.SaslAuth(
            method="TOKEN",
            mechanism="DIGEST-MD5",
            protocol="",
            serverId=sasl.REALM,
            challenge=exchange.build_challenge(),
        )
        self._send_response(self._last_header, pb.RpcSasl(state=pb.RpcSasl.NEGOTIATE, auths=[mechanism]))
        response = (await self._read_sasl_message(pb.RpcSasl.INITIATE)).token
        if caller := find_caller(sasl.parse_identifier(response), proxy_pod_uid):
            for password in caller.passwords:
                if server_proof := exchange.verify_response(response, password):
                    self._send_response(self._last_header, pb.RpcSasl(state=pb.RpcSasl.SUCCESS, token=server_proof))
                    return caller
        raise _build_fatal_error("UNAUTHORIZED", f"The token is not valid here. {hint}", "InvalidToken")

    def _parse_call(self, caller: RpcCaller, frame: FrameReader) -> tuple[str, Message]:
        """Returns Hadoop's method name and the request."""
        if self._last_header.rpcKind != pb.RPC_PROTOCOL_BUFFER:
            raise _build_fatal_error("UNSUPPORTED_SERIALIZATION", "only protobuf calls are supported")
        call = frame.read_message(pb.RequestHeader)
        protocol, method_name = call.declaringClassProtocolName[:200], call.methodName[:200]
        if protocol != caller.protocol:
            message = f"Unknown protocol: {protocol}. This token is for {caller.protocol}"
            raise RemoteError("RpcNoSuchProtocolException", message, "ERROR_NO_SUCH_PROTOCOL")
        if call.clientProtocolVersion != 1:
            raise RemoteError("VersionMismatch", f"{protocol} has version 1", "ERROR_RPC_VERSION_MISMATCH")
        if method_name not in METHODS[protocol]:
            message = f"Unknown method {method_name} called on {protocol} protocol: kyarn does not serve it"
            raise RemoteError("RpcNoSuchMethodException", message, "ERROR_NO_SUCH_METHOD")
        return method_name, frame.read_message(METHODS[protocol][method_name].request_class)

    async def _run_call(
        self, caller: RpcCaller, header: pb.RpcRequestHeader, method_name: str, request: Message
    ) -> None:
        try:
            handler_name = METHODS[caller.protocol][method_name].handler_name
            self._send_response(header, await caller.handle_call(handler_name, request))
        except RemoteError as error:
            self._send_response(header, error)
        except ConnectionAbortedError:
            self._writer.transport.abort()
        except Exception as error:
            log.exception("%s failed", method_name)
            message = f"{method_name}: {error!r}"
            self._send_response(header, RemoteError("RpcServerException", message, "ERROR_RPC_SERVER"))

    def _start_call(self, caller: RpcCaller, frame: FrameReader) -> asyncio.Task[None] | None:
        """Returns the task that handles the call, or None if the frame needs no handler."""
        header = self._last_header
        if header.callId in {CONNECTION_CONTEXT_CALL_ID, PING_CALL_ID}:
            return None
        if header.callId < 0:
            raise _build_fatal_error("INVALID_RPC_HEADER", f"unknown out-of-band call {header.callId}")
        try:
            method_name, request = self._parse_call(caller, frame)
        except RemoteError as error:
            if error.is_fatal:
                raise
            self._send_response(header, error)
            return None
        call = asyncio.create_task(self._run_call(caller, header, method_name, request))
        self._pending_calls.add(call)
        call.add_done_callback(self._pending_calls.discard)
        return call

    async def _serve_calls(self, caller: RpcCaller) -> None:
        try:
            while True:
                if len(self._pending_calls) >= MAX_CALLS_IN_FLIGHT:
                    await asyncio.wait(self._pending_calls, return_when=asyncio.FIRST_COMPLETED)
                async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                    await self._writer.drain()
                    if (size := await self._read_frame_size(MAX_FRAME_BYTES)) <= LARGE_FRAME_BYTES:
                        self._start_call(caller, await self._read_frame(size))
                        continue
                    async with _LARGE_FRAME_LOCKS.setdefault(caller.passwords[0], asyncio.Lock()):
                        if large_call := self._start_call(caller, await self._read_frame(size)):
                            await large_call
        finally:
            for call in self._pending_calls:
                call.cancel()

    async def _close_with_error(self, error: RemoteError) -> None:
        """Sends `error`, and then discards the remaining input.

        Closing a socket with unread input resets the connection, and the client would retry without seeing `error`.
        """
        log.debug("closing a connection: %s", error)
        self._send_response(self._last_header, error)
        if self._writer.is_closing():
            return
        self._writer.write_eof()
        async with asyncio.timeout(LINGER_TIMEOUT_SECONDS):
            while await self._reader.read(1 << 16):
                pass

    async def run(self, find_caller: CallerLookup, hint: str) -> None:
        try:
            async with asyncio.timeout(HANDSHAKE_TIMEOUT_SECONDS):
                caller = await self._authenticate(find_caller, hint)
            await self._serve_calls(caller)
        except RemoteError as error:
            await self._close_with_error(error)
        except ValueError as error:
            await self._close_with_error(_build_fatal_error("DESERIALIZING_REQUEST", str(error)))


async def listen(find_caller: CallerLookup, host: str | None, port: int, *, hint: str = "") -> Listener:
    """`hint` is appended to authentication errors, and should say how to get a token."""

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            with contextlib.suppress(OSError, EOFError):
                await _IpcConnection(reader, writer).run(find_caller, hint)
        finally:
            writer.transport.abort()

    # Like Hadoop's server, the Listener closes connections beyond its limit without sending an error: clients retry
    # after a disconnect, but not after an error.
    return Listener(lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader(), handle_connection), host, port)
