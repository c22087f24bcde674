"""The file cache's HTTP API, in addition to that of `lease_server`.

PUT    /v1/files/<file>     stores the file, and ends its lease
GET    /v1/files/<file>
"""

import asyncio
import contextlib
import hashlib
import time
from collections.abc import Callable
from typing import BinaryIO

from aiohttp import web

from kyarn.filecache import metrics
from kyarn.filecache.lease_server import CHUNK_BYTES, FILE_PATH_PATTERN, FileKey, LeaseServer, get_body_size, read_body
from kyarn.filecache.lru_cache import CachedFile, InsufficientStorageError, LruFileCache


class CacheServer(LeaseServer):
    def __init__(
        self, file_cache: LruFileCache, get_token_keys: Callable[[], bytes], clock: Callable[[], float] = time.monotonic
    ) -> None:
        super().__init__(get_token_keys, clock)
        self._file_cache = file_cache

    def build_application(self) -> web.Application:
        app = super().build_application()
        app.router.add_put(f"/v1/files/{FILE_PATH_PATTERN}", self._put_file)
        app.router.add_get(f"/v1/files/{FILE_PATH_PATTERN}", self._get_file, allow_head=False)
        return app

    def _look_up(self, key: FileKey) -> dict[str, str] | None:
        return {} if self._file_cache.get_and_touch(key.name, self._clock()) else None

    def _can_store(self, key: FileKey, size: int) -> bool:
        return self._file_cache.can_fit(size) and not self._file_cache.was_recently_rejected(key.name, self._clock())

    async def _expire_entries(self) -> None:
        self._file_cache.expire(self._clock())

    async def _put_file(self, request: web.Request) -> web.Response:
        name, sha256, _ = self._parse_file_key(request)
        size = get_body_size(request)
        try:
            if not self._file_cache.can_fit(size):
                raise InsufficientStorageError
            with self._file_cache.receive_file() as (cached_file, file):
                digest = await self._receive_body(request, cached_file, file, compute_digest=bool(sha256))
                if digest != sha256:
                    raise web.HTTPUnprocessableEntity(text="the body does not match sha256")
                cached_file.is_application_scoped = request.match_info["visibility"] == "Application"
                self._file_cache.commit(name, cached_file, self._clock())
        except (InsufficientStorageError, OSError) as error:
            if isinstance(error, OSError):
                # The node's disk has less free space than the target size assumes.
                self._file_cache.evict_bytes(size)
            self._file_cache.record_rejection(name, self._clock())
            self._leases.end(name)
            raise web.HTTPInsufficientStorage(text="the cache has no space for the file") from None
        self._leases.end(name)
        return web.Response(status=204)

    async def _receive_body(
        self, request: web.Request, cached_file: CachedFile, file: BinaryIO, *, compute_digest: bool
    ) -> str | None:
        digest = hashlib.sha256() if compute_digest else None

        def write(data: bytes) -> None:
            file.write(data)
            file.flush()
            if digest:
                digest.update(data)

        async for data in read_body(request):
            self._file_cache.reserve_for_write(cached_file, len(data))
            await asyncio.to_thread(write, data)
        return digest.hexdigest() if digest else None

    async def _get_file(self, request: web.Request) -> web.StreamResponse:
        name = self._parse_file_key(request).name
        cached_file = self._file_cache.get_and_touch(name, self._clock())
        if cached_file is None:
            raise web.HTTPNotFound(text="the file is not cached")
        try:
            file = cached_file.path.open("rb", buffering=0)
        except FileNotFoundError:
            self._file_cache.remove(name)
            raise web.HTTPNotFound(text="the file is not cached") from None
        response = web.StreamResponse(headers={"Content-Length": str(cached_file.size)})
        with file, contextlib.suppress(ConnectionError):
            await response.prepare(request)
            while data := await asyncio.to_thread(file.read, CHUNK_BYTES):
                metrics.SERVED_BYTES.inc(len(data))
                await response.write(data)
        return response
