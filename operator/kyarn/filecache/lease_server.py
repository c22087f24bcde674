"""The part of the HTTP API that the file cache and the tree cache share: one sidecar at a time downloads a file.

<file> is <visibility>/<key>[?sha256=<digest>]. The sidecar derives the key from the source's address and version.
The scope (namespace or application) comes only from its token.

    POST   /v1/leases/<file>  {"holder", "size"} -> {"state": "present" | "granted" | "wait" | "uncached"}
    DELETE /v1/leases/<file>  {"holder"}            releases a lease
    POST   /v1/renew          {"holder"}         -> {"awaited": whether another pod waits for the holder}
"""

import abc
import asyncio
import contextlib
import re
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple

from aiohttp import web

from kyarn import tokens
from kyarn.endpoint import TOKEN_HEADER
from kyarn.filecache import metrics
from kyarn.filecache.leases import LeaseTable

LEASE_WAIT_SECONDS = 1.0
READ_TIMEOUT_SECONDS = 60.0
CHUNK_BYTES = 512 << 10
FILE_PATH_PATTERN = "{visibility:Application|Private|Public}/{key:[0-9a-f]{64}}"


class FileKey(NamedTuple):
    name: str
    sha256: str | None
    namespace: str
    """The UID of the caller's namespace."""


def verify_token(key: bytes, request: web.Request) -> dict[str, Any]:
    try:
        return tokens.verify_token(key, request.headers.get(TOKEN_HEADER), time.time())
    except tokens.InvalidTokenError as error:
        raise web.HTTPUnauthorized(text=str(error)) from None


def verify_sidecar_token(key: bytes, request: web.Request) -> dict[str, Any]:
    claims = verify_token(key, request)
    if not (claims.get("ns") and claims.get("app")):
        raise web.HTTPUnauthorized(text="the token is not a sidecar's")
    return claims


def build_file_key(claims: Mapping[str, str], visibility: str, source_key: str, sha256: str | None) -> FileKey:
    if visibility == "Application":
        scope = f"{claims['ns']}/{claims['app']}"
    elif visibility == "Public" and sha256:
        scope = "*"  # safe because the file cache checks every upload against its digest
    else:
        scope = claims["ns"]
    return FileKey(f"{scope} {source_key} {sha256}", sha256, claims["ns"])


def get_body_size(request: web.Request) -> int:
    if request.content_length is None or "Content-Encoding" in request.headers:
        raise web.HTTPLengthRequired(text="the request needs a Content-Length and no Content-Encoding")
    return request.content_length


async def read_body(request: web.Request) -> AsyncIterator[bytes]:
    """Raises HTTPRequestTimeout if the upload stalls or is interrupted."""
    remaining_bytes = get_body_size(request)
    while remaining_bytes:
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                data = await request.content.readexactly(min(CHUNK_BYTES, remaining_bytes))
        except ConnectionError, TimeoutError, asyncio.IncompleteReadError:
            raise web.HTTPRequestTimeout(text="the upload was interrupted") from None
        remaining_bytes -= len(data)
        yield data


class LeaseServer(abc.ABC):
    expiry_interval_seconds = 60.0

    def __init__(self, get_token_keys: Callable[[], bytes], clock: Callable[[], float]) -> None:
        self._get_token_keys = get_token_keys
        self._clock = clock
        self._leases = LeaseTable()

    @abc.abstractmethod
    def _look_up(self, key: FileKey) -> dict[str, str] | None:
        """None if the file is not cached, and otherwise the additional fields of the reply."""

    @abc.abstractmethod
    def _can_store(self, key: FileKey, size: int) -> bool: ...

    @abc.abstractmethod
    async def _expire_entries(self) -> None: ...

    def build_application(self) -> web.Application:
        app = web.Application(client_max_size=4096)  # limits JSON bodies; files are streamed
        app.cleanup_ctx.append(self._run_expiry_task)
        app.add_routes(
            [
                web.get("/healthz", self._get_health),
                web.post(f"/v1/leases/{FILE_PATH_PATTERN}", self._claim_lease),
                web.delete(f"/v1/leases/{FILE_PATH_PATTERN}", self._release_lease),
                web.post("/v1/renew", self._renew_leases),
            ]
        )
        return app

    async def _run_expiry_task(self, _: web.Application) -> AsyncIterator[None]:
        async def expire_periodically() -> None:
            while True:
                await asyncio.sleep(self.expiry_interval_seconds)
                self._leases.expire(self._clock())
                await self._expire_entries()

        task = asyncio.create_task(expire_periodically())
        yield
        task.cancel()

    def _parse_file_key(self, request: web.Request) -> FileKey:
        claims = verify_sidecar_token(self._get_token_keys(), request)
        visibility, sha256 = request.match_info["visibility"], request.query.get("sha256")
        if sha256 is not None and not re.fullmatch(r"[0-9a-f]{64}", sha256):
            raise web.HTTPBadRequest(text="sha256 must be 64 hexadecimal digits")
        return build_file_key(claims, visibility, request.match_info["key"], sha256)

    async def _parse_holder_and_size(self, request: web.Request) -> tuple[tuple[str, str], int]:
        namespace = verify_sidecar_token(self._get_token_keys(), request)["ns"]
        try:
            body = await request.json()
            return (namespace, str(body["holder"])[:64]), int(body.get("size", 0))
        except ValueError, KeyError, TypeError, OverflowError:
            raise web.HTTPBadRequest(text='the body must be {"holder": text, "size": number}') from None

    async def _get_health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok")

    async def _claim_lease(self, request: web.Request) -> web.Response:
        key = self._parse_file_key(request)
        holder, size = await self._parse_holder_and_size(request)
        if lease := self._leases.get_active_lease(key.name, self._clock()):
            lease.has_waiters = True
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(lease.ended.wait(), LEASE_WAIT_SECONDS)
        now = self._clock()
        if (fields := self._look_up(key)) is not None:
            state = "present"
        elif self._leases.get_active_lease(key.name, now):
            state = "wait"
        elif self._can_store(key, size) and self._leases.grant(key.name, holder, now):
            state = "granted"
        else:
            state = "uncached"
        if result := metrics.LOOKUP_RESULTS.get(state):
            metrics.LOOKUPS.labels(result).inc()
        return web.json_response({"state": state, **(fields or {})})

    async def _release_lease(self, request: web.Request) -> web.Response:
        name = self._parse_file_key(request).name
        holder, _ = await self._parse_holder_and_size(request)
        if (lease := self._leases.get_active_lease(name, self._clock())) and lease.holder == holder:
            self._leases.end(name)
        return web.Response(status=204)

    async def _renew_leases(self, request: web.Request) -> web.Response:
        holder, _ = await self._parse_holder_and_size(request)
        return web.json_response({"awaited": self._leases.renew(holder, self._clock())})
