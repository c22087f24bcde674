"""YARN's ResourceTrackerService: the listener to which each sidecar keeps one connection."""

import asyncio
import json
import logging
import ssl
import weakref

from pydantic import TypeAdapter, ValidationError

from kyarn import tokens
from kyarn.api import constants
from kyarn.api.base import format_validation_error
from kyarn.api.sidecar_protocol import Hello, Refused, SidecarCommand, SidecarStatus, Welcome
from kyarn.kube.async_client import TOKEN_REVIEWS, ApiError, AsyncKubeClient
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot
from kyarn.manager.transitions import sidecar_status
from kyarn.server.listener import Listener

log = logging.getLogger(__name__)

HELLO_TIMEOUT_SECONDS = 10
MAX_HELLO_BYTES = 16 << 10
MAX_STATUS_BYTES = 16 << 20
MAX_UNSENT_BYTES = 128 << 20
CONCURRENT_TOKEN_REVIEWS = 32
ACK_DELAY_SECONDS = 0.25
"""How long an acknowledgement waits for another command, so that each short container wakes its sidecar once."""
_TICKET_KEY_PURPOSE = "sidecars"
_POD_UID_CLAIM = "authentication.kubernetes.io/pod-uid"
_STATUS_ADAPTER = TypeAdapter(SidecarStatus)


class AuthenticationError(Exception):
    """The sidecar is rejected. The message is sent to it."""


def _encode_message(message: SidecarCommand | Welcome | Refused) -> bytes:
    return json.dumps(message).encode() + b"\n"


def _encode_rejection(reason: str) -> bytes:
    return _encode_message({"type": "refused", "reason": reason})


class ResourceTrackerService:
    def __init__(self, context: RMContext, kube: AsyncKubeClient) -> None:
        self.context = context
        self._kube = kube
        self._review_limit = asyncio.Semaphore(CONCURRENT_TOKEN_REVIEWS)
        self._connections: weakref.WeakValueDictionary[str, SidecarServerProtocol] = weakref.WeakValueDictionary()

    def listen(self, host: str | None, port: int, tls: ssl.SSLContext | None) -> Listener:
        return Listener(lambda: SidecarServerProtocol(self), host, port, encode_rejection=_encode_rejection, tls=tls)

    async def authenticate(self, hello: Hello) -> tuple[Slot, str]:
        """Also returns a ticket for the next connection. Otherwise a restart would need a TokenReview for each pod."""
        context, version = self.context, constants.SIDECAR_PROTOCOL
        if hello["version"] != version:
            raise AuthenticationError(f"this operator speaks protocol {version}, not {hello['version']}")
        ticket = hello["ticket"] or ""
        try:
            pod_uid = tokens.verify_token(
                context.keys.get_accepted_keys(_TICKET_KEY_PURPOSE), str(ticket), context.now()
            )["pod"]
        except tokens.InvalidTokenError:
            # A ticket is issued only after a review, so none outlives the key that signed it.
            pod_uid = await self._review_token(hello["token"])
            ticket = context.keys.sign_token(_TICKET_KEY_PURPOSE, {"pod": pod_uid}, None)
        slot = context.slots.get(pod_uid)
        if slot is None:
            raise AuthenticationError("the token is not bound to a slot's pod")
        return slot, ticket

    async def _review_token(self, token: str) -> str:
        """Returns the UID of the pod to which a service account token is bound."""
        spec = {"token": token, "audiences": [constants.TOKEN_AUDIENCE]}
        async with self._review_limit:
            review = (await self._kube.create(TOKEN_REVIEWS, None, {"spec": spec}))["status"]
        if not review.get("authenticated") or constants.TOKEN_AUDIENCE not in review.get("audiences", ()):
            raise AuthenticationError("the token is not valid")
        (pod_uid,) = review["user"].get("extra", {}).get(_POD_UID_CLAIM, [""])
        return str(pod_uid)

    def replace_connection(self, slot: Slot, connection: SidecarServerProtocol) -> None:
        """Each connection may buffer a full status, so a slot has only one."""
        if previous := self._connections.get(slot.uid):
            previous.close()
        self._connections[slot.uid] = connection


class SidecarServerProtocol(asyncio.Protocol):
    """One sidecar's connection. It is a Protocol and not a stream, so that an idle connection needs no task."""

    def __init__(self, service: ResourceTrackerService) -> None:
        self._service = service
        self._buffer = bytearray()
        self._unsent_data = b""
        self._flush_timer: asyncio.TimerHandle | None = None
        self._handshake: asyncio.Task[None] | None = None
        self._slot: Slot | None = None
        self._has_received_status = False
        self._closed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport: asyncio.Transport = transport  # type: ignore[assignment]  # uvloop's is not a subclass
        self._timer = asyncio.get_running_loop().call_later(HELLO_TIMEOUT_SECONDS, self.close)

    def connection_lost(self, exc: Exception | None) -> None:
        self._closed = True
        self._timer.cancel()
        if self._handshake:
            self._handshake.cancel()  # or peers that have timed out would queue for reviews ahead of connected ones
        if self._slot:
            sidecar_status.handle_disconnect(self._slot, self)

    def send(self, message: SidecarCommand | Welcome | Refused) -> None:
        self._unsent_data += _encode_message(message)
        if message["type"] != "ack":
            self._flush()
        elif self._flush_timer is None:
            self._flush_timer = asyncio.get_running_loop().call_later(ACK_DELAY_SECONDS, self._flush)

    def _flush(self) -> None:
        if self._flush_timer:
            self._flush_timer.cancel()
        data, self._unsent_data, self._flush_timer = self._unsent_data, b"", None
        if self._closed or not self._service.context.is_leader():
            return
        self._transport.write(data)
        if self._transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.close()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._transport.abort()

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        try:
            if len(self._buffer) > (limit := MAX_STATUS_BYTES if self._slot else MAX_HELLO_BYTES):
                raise ValueError(f"a message is over the limit of {limit} bytes")
            if b"\n" in data:
                *lines, self._buffer = self._buffer.split(b"\n")
                for line in lines:
                    self._handle_line(line)
                self._apply_rate_limit(lines)
        except (ValueError, LookupError, TypeError, RecursionError) as error:
            peer = self._slot.name if self._slot else "an unauthenticated peer"
            log.warning("closing the connection of %s: %r", peer, error)
            self.close()

    def _apply_rate_limit(self, lines: list[bytearray]) -> None:
        """A pod template can give `main` a token like the sidecar's, so a sidecar is limited like any other caller."""
        if self._slot and not self._closed:
            rate_limiter = self._service.context.rate_limiter
            if delay_seconds := max(rate_limiter.charge_call(self._slot.uid, len(line)) for line in lines):
                self._transport.pause_reading()
                self._timer = asyncio.get_running_loop().call_later(delay_seconds, self._resume_reading)

    def _resume_reading(self) -> None:
        if not self._closed:
            self._transport.resume_reading()

    def _handle_line(self, line: bytearray) -> None:
        message = json.loads(line)
        if self._closed:
            return
        if self._slot is None:
            if self._handshake:
                raise ValueError("a message was sent before the welcome")
            self._timer.cancel()
            self._handshake = asyncio.create_task(self._run_handshake(message))
        elif self._slot.pod.gone:
            self.close()
        else:
            self._handle_status(self._slot, message)

    def _handle_status(self, slot: Slot, message: object) -> None:
        try:
            status = _STATUS_ADAPTER.validate_python(message, strict=True)
        except ValidationError as error:
            raise ValueError(format_validation_error(error, "status")) from None
        if self._has_received_status:
            sidecar_status.handle_status(self._service.context, slot, status)
        else:
            self._has_received_status = True
            sidecar_status.handle_connect(self._service.context, slot, self, status)
        if status["type"] == "ping":
            self.send({"type": "pong"})

    async def _run_handshake(self, hello: Hello) -> None:
        """`hello` has not been validated: a malformed one raises LookupError or TypeError, and is rejected."""
        try:
            self._slot, ticket = await self._service.authenticate(hello)
            self._service.replace_connection(self._slot, self)
            self.send({"type": "welcome", "ticket": ticket})
        except (AuthenticationError, ApiError, LookupError, TypeError) as error:
            reason = str(error) if isinstance(error, AuthenticationError) else "the token could not be checked"
            self.send({"type": "refused", "reason": reason})
            self._transport.close()
