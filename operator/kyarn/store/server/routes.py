"""The store's HTTP API: see docs/internals/store-format.md. The namespace comes from the token, never the URL."""

import asyncio
import errno
import hashlib
import logging
import os
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager
from typing import Annotated, Any, NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import Field, TypeAdapter, ValidationError

from kyarn import tokens
from kyarn.api.constants import CONTAINER_LABEL_PATTERN, TOKEN_HEADER
from kyarn.store import chunk_format, relay_format
from kyarn.store.models import MAX_OBJECT_BYTES, MAX_OUTPUT_KEYS, MAX_READ_RANGES, SELF, StoredApplication
from kyarn.store.server import metrics
from kyarn.store.server.catalog import ApplicationCatalog, Catalog, NamespaceCatalog
from kyarn.store.server.object_storage import NOT_FOUND_ERRORS, PART_BYTES, STORAGE_ERRORS
from kyarn.store.server.quota import RequestRejectedError
from kyarn.store.server.relay import Channel, Relay

log = logging.getLogger(__name__)

_IO_TIMEOUT_SECONDS = 60  # closes a request whose client neither sends nor reads, to release its semaphore
_BLOCK_BYTES = 1 << 20
# The API server's proxy rewrites content that it detects as HTML.
_BINARY_CONTENT_TYPE = "application/octet-stream"

_Offset = Annotated[int, Field(ge=0, lt=2**63)]
_RANGES_ADAPTER = TypeAdapter[list[tuple[str, str, int, int]]](
    Annotated[list[tuple[str, str, _Offset, _Offset]], Field(max_length=MAX_READ_RANGES)]
)
_WAIT_ADAPTER = TypeAdapter[float](Annotated[float, Field(ge=0, le=30)])
_CHUNK_AGE_ADAPTER = TypeAdapter[float](Annotated[float, Field(ge=0, le=10**9)])
_TIME_MS_ADAPTER = TypeAdapter[int](Annotated[int, Field(ge=0, lt=2**63)])
_SIZE_ADAPTER = TypeAdapter[int](_Offset)
_OUTPUT_KEY_ADAPTER = TypeAdapter[str](Annotated[str, Field(max_length=128, pattern=CONTAINER_LABEL_PATTERN)])

_UID_PATTERN = "[A-Za-z0-9][-A-Za-z0-9]{0,63}"
_OWNER_ADAPTER = TypeAdapter[str](Annotated[str, Field(pattern=f"^{_UID_PATTERN}$")])
_USER_CLAIMS = {"ns": _UID_PATTERN}
_RUN_CLAIMS = {"ns": _UID_PATTERN, "app": _UID_PATTERN, "name": r"\w[-.\w]*", "id": r"\w+", "created": r"\d+(\.\d+)?"}
_APPLICATION_PATH = f"/v1/applications/{{application:{_UID_PATTERN}}}"
_UPLOAD_PATH = "/v1/uploads/{sha256:[0-9a-f]{64}}"
_RELAY_KEY = web.AppKey("relay", Relay)


class _AuthenticatedRequest(NamedTuple):
    request: web.Request
    claims: dict[str, Any]
    namespace: NamespaceCatalog

    def require_permission(self, *permissions: str) -> None:
        if self.claims["can"] not in permissions:
            raise RequestRejectedError(403, f"a {self.claims['can']} token does not allow this")

    def get_application(self) -> ApplicationCatalog:
        return self.namespace.get_application(self._authorize_application(self.request.match_info["application"]))

    def get_owner(self) -> str | None:
        """The UID of the application that is to own an upload, if the request names one."""
        return (
            self._authorize_application(_parse_query_parameter(self, "owner", _OWNER_ADAPTER))
            if "owner" in self.request.query
            else None
        )

    def _authorize_application(self, uid: str) -> str:
        if self.claims["can"] == "run":
            if uid not in (SELF, self.claims["app"]):
                raise RequestRejectedError(403, "this token is for another application")
            uid = self.claims["app"]
        elif uid == SELF:
            raise RequestRejectedError(400, "this token is for a whole namespace, so name the application by its UID")
        return uid

    async def register_application(self) -> ApplicationCatalog:
        """Returns the application of a sidecar or master that is about to write, after storing its name and id."""
        self.require_permission("run")
        application, claims = self.get_application(), self.claims
        await application.save_record(
            StoredApplication(claims["app"], claims["name"], claims["id"], int(claims["created"]))
        )
        return application

    def open_channel(self) -> Channel:
        self.require_permission("write", "run")
        application_uid = self._authorize_application(self.request.match_info["application"])
        secret = self.request.headers.get(relay_format.CHANNEL_HEADER, "")
        if not re.fullmatch("[0-9a-f]{64}", secret):
            raise RequestRejectedError(400, f"{relay_format.CHANNEL_HEADER} must be 64 hexadecimal digits")
        return self.request.app[_RELAY_KEY].open_channel(secret, self.claims["ns"], application_uid)

    async def look_up_upload_size(self) -> int | None:
        sha256 = self.request.match_info["sha256"]
        if self.claims["can"] == "read":
            return self.namespace.upload_sizes.get(sha256)
        size = await self.namespace.touch_upload(sha256, requester_uid=self.get_owner() or self.claims.get("app"))
        if size is not None and self.claims["can"] == "run":
            await self.namespace.get_application(self.claims["app"]).add_upload_reference(sha256)
        return size


def _validate_claims(claims: dict[str, Any]) -> None:
    """Claims become parts of object keys, so an empty one would address the directory above it."""
    if claims.get("can") not in ("read", "write", "run"):
        raise RequestRejectedError(401, "the token is not one for the store")
    for name, pattern in (_RUN_CLAIMS if claims["can"] == "run" else _USER_CLAIMS).items():
        value = claims.get(name)
        if value is None or not re.fullmatch(pattern, str(value)):
            raise RequestRejectedError(401, f"the token's claim {name!r} is missing or invalid: {value!r}")


def build_application(catalog: Catalog, get_token_keys: Callable[[], bytes]) -> web.Application:
    def add_authentication(handle: Callable[[_AuthenticatedRequest], Awaitable[web.StreamResponse]]) -> Handler:
        async def handle_request(request: web.Request) -> web.StreamResponse:
            try:
                claims = tokens.verify_token(get_token_keys(), request.headers.get(TOKEN_HEADER), time.time())
            except tokens.InvalidTokenError as error:
                raise RequestRejectedError(401, str(error)) from None
            _validate_claims(claims)
            return await handle(_AuthenticatedRequest(request, claims, await catalog.load_namespace(claims["ns"])))

        return handle_request

    async def get_upload_for_worker(request: web.Request) -> web.StreamResponse:
        channel = _authenticate_worker(request)
        claims = {"can": "run", "ns": channel.namespace_uid, "app": channel.application_uid}
        return await _get_upload(_AuthenticatedRequest(request, claims, await catalog.load_namespace(claims["ns"])))

    routes = [
        ("GET", "/v1/usage", _get_usage),
        ("GET", "/v1/applications", _list_applications),
        ("DELETE", _APPLICATION_PATH, _delete_application),
        ("PUT", f"{_APPLICATION_PATH}/continues/{{id:application_[0-9_]{{1,64}}}}", _put_continued),
        ("GET", f"{_APPLICATION_PATH}/logs", _list_logs),
        ("DELETE", f"{_APPLICATION_PATH}/logs", _delete_logs),
        ("POST", f"{_APPLICATION_PATH}/logs/read", _read_logs),
        ("PUT", f"{_APPLICATION_PATH}/logs/{{slot:{_UID_PATTERN}}}/{{number:[0-9]{{1,10}}}}", _put_chunk),
        ("GET", f"{_APPLICATION_PATH}/outputs", _list_outputs),
        ("POST", f"{_APPLICATION_PATH}/outputs/read", _read_outputs),
        ("PUT", f"{_APPLICATION_PATH}/outputs", _put_output),
        ("DELETE", f"{_APPLICATION_PATH}/outputs", _delete_output),
        ("DELETE", f"{_APPLICATION_PATH}/uploads", _delete_owned_uploads),
        ("POST", f"{_APPLICATION_PATH}/relay/receive", _receive_worker_requests),
        ("POST", f"{_APPLICATION_PATH}/relay/send", _send_executor_replies),
        ("GET", f"{_UPLOAD_PATH}/size", _get_upload_size),
        ("GET", _UPLOAD_PATH, _get_upload),
        ("PUT", _UPLOAD_PATH, _put_upload),
        ("DELETE", _UPLOAD_PATH, _delete_upload),
    ]
    app = web.Application(middlewares=[_translate_errors], client_max_size=chunk_format.MAX_CHUNK_BYTES)
    app.router.add_get("/healthz", _get_health)
    for method, path, handle in routes:
        app.router.add_route(method, path, add_authentication(handle))
    # A worker's token is its channel's secret, which allows only these two requests.
    app[_RELAY_KEY], prefix = Relay(), relay_format.WORKER_PATH_PREFIX
    app.router.add_post(f"{prefix}/v1/requests/{{key:[-_.A-Za-z0-9]{{1,128}}}}", _forward_worker_request)
    app.router.add_route("GET", f"{prefix}{_UPLOAD_PATH}", get_upload_for_worker)
    return app


@web.middleware
async def _translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except RequestRejectedError as error:
        status, message = error.status, str(error)
        metrics.REJECTED_REQUESTS.labels(status).inc()
    except STORAGE_ERRORS as error:
        metrics.STORAGE_FAILURES.inc()
        log.warning("%s %s failed: %r", request.method, request.path, error)
        # obstore's message names the bucket and the endpoint, which only administrators may see.
        is_full = os.strerror(errno.ENOSPC) in str(error)  # obstore's exceptions have no errno attribute
        status = 507 if is_full else 503
        message = "the store's volume is full" if is_full else "the store cannot use its storage: its log says why"
    if request.writer.output_size and request.transport:
        request.transport.abort()  # the response has started, and must not appear to be complete
    return web.json_response({"message": message}, status=status)


async def _get_health(_: web.Request) -> web.Response:
    return web.Response(text="ok")


async def _get_usage(caller: _AuthenticatedRequest) -> web.Response:
    quota = caller.namespace.quota
    if "room" in caller.request.query:
        quota.check(_validate_size(_parse_query_parameter(caller, "room", _SIZE_ADAPTER), MAX_OBJECT_BYTES))
    return web.json_response({"used": quota.used, "quota": quota.limit})


async def _list_applications(caller: _AuthenticatedRequest) -> web.Response:
    name_or_id = caller.request.query.get("find")
    if name_or_id and "related" in caller.request.query:
        records = caller.namespace.find_related_applications(name_or_id)
    else:
        records = caller.namespace.find_applications(name_or_id)
    visible_uid = caller.claims["app"] if caller.claims["can"] == "run" else None
    return web.json_response([record._asdict() for record in records if visible_uid in (None, record.uid)])


async def _delete_application(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write")
    await caller.get_application().delete(may_be_running=True)
    return web.Response(status=204)


async def _put_continued(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write")
    await caller.get_application().add_continued(caller.request.match_info["id"])
    return web.Response(status=204)


async def _delete_logs(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write")
    await caller.get_application().delete_logs()
    return web.Response(status=204)


async def _delete_owned_uploads(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write", "run")
    await caller.get_application().delete_owned_uploads()
    return web.Response(status=204)


async def _list_logs(caller: _AuthenticatedRequest) -> web.Response:
    wait_seconds = _parse_query_parameter(caller, "wait", _WAIT_ADAPTER, "0")
    async with caller.get_application().open() as contents:
        return web.json_response(await contents.logs.list_changes(caller.request.query.get("cursor", ""), wait_seconds))


async def _read_logs(caller: _AuthenticatedRequest) -> web.StreamResponse:
    application = caller.get_application()
    async with caller.namespace.read_semaphore:
        try:
            ranges = _RANGES_ADAPTER.validate_json(await _read_body(caller.request))
        except ValidationError as error:
            raise RequestRejectedError(400, f"the ranges are not valid: {error.errors()[0]['msg']}") from None
        async with application.open() as contents:
            body = b"".join(await contents.logs.read(ranges))
        return await _send_bytes(caller.request, body)


async def _put_chunk(caller: _AuthenticatedRequest) -> web.Response:
    # `waited` is an age, so that the clocks of two nodes are never compared.
    build_time = time.monotonic() - _parse_query_parameter(caller, "waited", _CHUNK_AGE_ADAPTER, "0")
    application, path = await caller.register_application(), caller.request.match_info
    async with caller.namespace.write_semaphore, application.open() as contents:
        await contents.logs.append(path["slot"], int(path["number"]), await _read_body(caller.request))
    metrics.LOG_LAG.observe(time.monotonic() - build_time)
    metrics.LOG_BYTES.inc(caller.request.content_length or 0)
    return web.Response(status=204)


async def _list_outputs(caller: _AuthenticatedRequest) -> web.Response:
    application = caller.get_application()
    outputs = await application.list_outputs(caller.request.query.get("prefix", ""))
    if application.outputs_deleted and caller.claims["can"] == "run":
        raise RequestRejectedError(
            410, "the application's outputs were deleted while it ran, so they are incomplete: run it again"
        )
    return web.json_response(outputs)


async def _read_outputs(caller: _AuthenticatedRequest) -> web.StreamResponse:
    application, objects = caller.get_application(), caller.namespace.objects
    keys = (await _read_body(caller.request)).decode(errors="replace").split()
    if len(keys) > MAX_OUTPUT_KEYS:
        raise RequestRejectedError(400, f"one request may ask for at most {MAX_OUTPUT_KEYS} outputs")
    async with application.open() as contents:
        if unknown_key := next((key for key in keys if key not in contents.outputs), None):
            raise RequestRejectedError(404, f"no outputs are stored under {unknown_key[:200]!r}")
        sizes = [contents.outputs[key].size for key in keys]
        async with _select_read_semaphore(caller.namespace, sum(sizes)):
            response = await _start_response(caller.request, None)
            # Small archives are fetched concurrently, so that S3's latency does not add up.
            batch_size = max(1, min(32, PART_BYTES // max(sizes, default=1)))
            for batch_start in range(0, len(keys), batch_size):
                streams = (
                    objects.stream(application.get_output_key(key))
                    for key in keys[batch_start : batch_start + batch_size]
                )
                for size, parts in await asyncio.gather(*streams):
                    await _write_response(response, b"%d\n" % size)
                    async for part in parts:
                        await _write_response(response, part)
            return response


async def _put_output(caller: _AuthenticatedRequest) -> web.Response:
    key = _parse_query_parameter(caller, "key", _OUTPUT_KEY_ADAPTER)
    application = await caller.register_application()
    async with _receive_content(caller) as (size, content):
        if not size:
            raise RequestRejectedError(400, "outputs are a tar archive, which is never empty")
        await application.put_output(
            key, size, content, _parse_query_parameter(caller, "launched", _TIME_MS_ADAPTER, "0")
        )
    return web.Response(status=204)


async def _delete_output(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write", "run")
    await caller.get_application().delete_output(
        _parse_query_parameter(caller, "key", _OUTPUT_KEY_ADAPTER),
        _parse_query_parameter(caller, "launched", _TIME_MS_ADAPTER, "0"),
    )
    return web.Response(status=204)


async def _get_upload_size(caller: _AuthenticatedRequest) -> web.Response:
    return web.json_response(await caller.look_up_upload_size())


async def _get_upload(caller: _AuthenticatedRequest) -> web.StreamResponse:
    sha256, namespace = caller.request.match_info["sha256"], caller.namespace
    not_found_error = RequestRejectedError(
        404, f"the namespace has no upload {sha256}: it was never sent, or has expired"
    )
    if (size := await caller.look_up_upload_size()) is None:
        raise not_found_error
    if not size:
        return web.Response(content_type=_BINARY_CONTENT_TYPE)
    async with _select_read_semaphore(namespace, size):
        try:
            size, parts = await namespace.objects.stream(namespace.get_upload_key(sha256))
        except NOT_FOUND_ERRORS:
            raise not_found_error from None
        response = await _start_response(caller.request, size)
        async for part in parts:
            await _write_response(response, part)
        return response


async def _put_upload(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write", "run")
    sha256 = caller.request.match_info["sha256"]
    owner = caller.get_owner()
    async with _receive_content(caller, sha256) as (size, content):
        await caller.namespace.put_upload(sha256, size, content, owner)
    await caller.look_up_upload_size()
    return web.Response(status=204)


async def _delete_upload(caller: _AuthenticatedRequest) -> web.Response:
    caller.require_permission("write")
    await caller.namespace.delete_upload(caller.request.match_info["sha256"])
    return web.Response(status=204)


def _authenticate_worker(request: web.Request) -> Channel:
    return request.app[_RELAY_KEY].authenticate_worker(request.headers.get(TOKEN_HEADER))


async def _forward_worker_request(request: web.Request) -> web.StreamResponse:
    channel = _authenticate_worker(request)
    size = _validate_size(request.content_length, relay_format.MAX_MESSAGE_BYTES)
    with ExitStack() as reservations:
        reservations.enter_context(channel.limits.requests.reserve(size))
        message = relay_format.RelayMessage(request.match_info["key"], await _read_body(request))
        return await _send_bytes(request, await channel.forward_request(message, reservations))


async def _receive_worker_requests(caller: _AuthenticatedRequest) -> web.StreamResponse:
    channel = caller.open_channel()
    await channel.wait_for_requests()
    async with caller.namespace.read_semaphore:
        return await _send_bytes(caller.request, relay_format.encode_messages(channel.take_requests()))


async def _send_executor_replies(caller: _AuthenticatedRequest) -> web.Response:
    channel = caller.open_channel()
    async with caller.namespace.write_semaphore:
        try:
            channel.forward_replies(relay_format.decode_messages(await _read_body(caller.request)))
        except ValueError as error:
            raise RequestRejectedError(400, f"the replies are not valid: {error}") from None
    return web.Response(status=204)


def _parse_query_parameter[T](
    caller: _AuthenticatedRequest, name: str, adapter: TypeAdapter[T], default: str = ""
) -> T:
    try:
        return adapter.validate_python(caller.request.query.get(name, default))
    except ValidationError as error:
        raise RequestRejectedError(400, f"{name} is not valid: {error.errors()[0]['msg']}") from None


def _validate_size(size: int | None, limit: int) -> int:
    if size is None:
        raise RequestRejectedError(411, "the request needs a Content-Length")
    if size > limit:
        raise RequestRejectedError(400, f"{size:,} bytes is over the limit of {limit:,}")
    return size


async def _iter_body_blocks(request: web.Request, size: int, sha256: str | None = None) -> AsyncIterator[bytes]:
    digest = hashlib.sha256()
    while size:
        try:
            async with asyncio.timeout(_IO_TIMEOUT_SECONDS):
                block = await request.content.read(_BLOCK_BYTES)
        except OSError, web.RequestPayloadError:
            block = b""
        if not block:
            raise RequestRejectedError(408, "the request's body stopped before its end")
        size -= len(block)
        if sha256:
            digest.update(block)
        yield block
    if sha256 and digest.hexdigest() != sha256:
        raise RequestRejectedError(
            400, f"the bytes sent have the SHA-256 {digest.hexdigest()}, not {sha256}: did the file change?"
        )


async def _read_body(request: web.Request) -> bytes:
    if request.method == "POST" and request.content_length is None:
        # Users' requests arrive chunked through the API server. client_max_size limits their size.
        try:
            async with asyncio.timeout(_IO_TIMEOUT_SECONDS):
                return await request.read()
        except OSError, web.RequestPayloadError:
            raise RequestRejectedError(408, "the request's body stopped before its end") from None
    return b"".join(
        [
            block
            async for block in _iter_body_blocks(
                request, _validate_size(request.content_length, chunk_format.MAX_CHUNK_BYTES)
            )
        ]
    )


@asynccontextmanager
async def _receive_content(
    caller: _AuthenticatedRequest, sha256: str | None = None
) -> AsyncIterator[tuple[int, bytes | AsyncIterator[bytes]]]:
    size = _validate_size(caller.request.content_length, MAX_OBJECT_BYTES)
    blocks = _iter_body_blocks(caller.request, size, sha256)
    # A small body is buffered: it then needs one S3 request instead of three, and does not wait for large transfers.
    is_small = size <= PART_BYTES
    async with caller.namespace.write_semaphore if is_small else caller.namespace.transfer_semaphore:
        yield size, b"".join([block async for block in blocks]) if is_small else blocks


def _select_read_semaphore(namespace: NamespaceCatalog, size: int) -> asyncio.Semaphore:
    return namespace.read_semaphore if size <= PART_BYTES else namespace.transfer_semaphore


async def _send_bytes(request: web.Request, body: bytes) -> web.StreamResponse:
    response = await _start_response(request, len(body))
    await _write_response(response, body)
    return response


async def _start_response(request: web.Request, size: int | None) -> web.StreamResponse:
    response = web.StreamResponse(headers={"Content-Type": _BINARY_CONTENT_TYPE})
    response.content_length = size
    await response.prepare(request)
    return response


async def _write_response(response: web.StreamResponse, data: bytes) -> None:
    for start in range(0, len(data), _BLOCK_BYTES):
        async with asyncio.timeout(_IO_TIMEOUT_SECONDS):
            await response.write(memoryview(data)[start : start + _BLOCK_BYTES])
