"""The mapreduce_shuffle service. Sidecars and the operator use the cache's own port, with its tokens:

    PUT  /v1/shuffle/<map>?reducers=<n>    a sidecar uploads the index's records, followed by the data
    POST /v1/shuffle {"ended": [UID]}      the operator removes output; the rest is listed: {"applications": [UID]}

Reducers use Hadoop's port, and prove that they know their job's secret:

    GET  /mapOutput?job=<id>&reduce=<n>&map=<id>,<id>
"""

import asyncio
import base64
import contextlib
import hmac
import re
from collections.abc import Callable
from pathlib import Path

from aiohttp import web

from kyarn.filecache.lease_server import CHUNK_BYTES, READ_TIMEOUT_SECONDS, verify_sidecar_token, verify_token
from kyarn.filecache.lru_cache import InsufficientStorageError
from kyarn.filecache.map_outputs import MapOutputStore, Partition, find_partition
from kyarn.hadoop import shuffle
from kyarn.hadoop.shuffle import JobToken

# How long a fetch waits for a map output's upload. A map reports success to its master, and the master to the reducers,
# before the map's process exits.
UPLOAD_TIMEOUT_SECONDS = 30.0
MAX_WAITING_FETCHES = 2048


def _build_retry_later_error() -> web.HTTPException:
    return web.HTTPTooManyRequests(headers={"Retry-After": "1000"})  # Hadoop reads it as milliseconds


class ShuffleServer:
    def __init__(
        self,
        outputs: MapOutputStore,
        get_token_keys: Callable[[], bytes],
        upload_timeout_seconds: float = UPLOAD_TIMEOUT_SECONDS,
    ) -> None:
        self._outputs = outputs
        self._get_token_keys = get_token_keys
        self._upload_timeout_seconds = upload_timeout_seconds
        self._upload_completed = asyncio.Event()
        self._waiting_count = 0

    def build_routes(self) -> list[web.RouteDef]:
        return [
            web.put("/v1/shuffle/{map:" + shuffle.MAP_ID_PATTERN + "}", self._put_map_output),
            web.post("/v1/shuffle", self._remove_ended_applications),
        ]

    def build_reducer_application(self) -> web.Application:
        app = web.Application()
        app.router.add_get("/mapOutput", self._fetch_map_outputs, allow_head=False)
        return app

    async def _remove_ended_applications(self, request: web.Request) -> web.Response:
        if verify_token(self._get_token_keys(), request).get("can") != "sweep":
            raise web.HTTPUnauthorized(text="the token is not the operator's")
        for application in (await request.json())["ended"]:
            await self._outputs.remove(application)
        return web.json_response({"applications": self._outputs.list_applications()})

    async def _put_map_output(self, request: web.Request) -> web.Response:
        application, size = verify_sidecar_token(self._get_token_keys(), request)["app"], request.content_length
        if size is None or "Content-Encoding" in request.headers:
            raise web.HTTPLengthRequired(text="the request needs a Content-Length and no Content-Encoding")
        try:
            job = JobToken.parse(base64.b64decode(request.headers.get(shuffle.JOB_TOKEN_HEADER, "")))
            reducer_count = int(request.query.get("reducers", ""))
            if not 0 <= reducer_count <= size // shuffle.INDEX_RECORD.size:
                raise ValueError("the index is longer than the body")
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"the job's token or the number of reducers is invalid: {error}") from None
        try:
            with self._outputs.receive_file(application, job, request.match_info["map"], reducer_count, size) as file:
                for remaining_bytes in range(size, 0, -CHUNK_BYTES):
                    async with asyncio.timeout(READ_TIMEOUT_SECONDS):
                        data = await request.content.readexactly(min(remaining_bytes, CHUNK_BYTES))
                    await asyncio.to_thread(file.write, data)
        except ConnectionError, TimeoutError, asyncio.IncompleteReadError:
            raise web.HTTPRequestTimeout(text="the upload was interrupted") from None
        except (InsufficientStorageError, OSError) as error:
            raise web.HTTPInsufficientStorage(text=str(getattr(error, "strerror", error))) from None
        self._upload_completed.set()
        self._upload_completed = asyncio.Event()
        return web.Response(status=204)

    async def _wait_for_outputs(
        self, job_id: str, map_ids: list[str], message: str, url_hash: str
    ) -> tuple[JobToken, list[Path]]:
        """Returns the job whose secret produced `url_hash`, and the paths of the map outputs, which may not exist."""
        deadline = asyncio.get_running_loop().time() + self._upload_timeout_seconds
        while True:
            authenticated = [
                (job, [job_directory / name for name in map_ids])
                for job_directory, job in self._outputs.get_job_directories(job_id).items()
                if hmac.compare_digest(job.sign(message), url_hash)
            ]
            missing_paths = [path for path in authenticated[0][1] if not path.exists()] if authenticated else []
            if (authenticated and not missing_paths) or asyncio.get_running_loop().time() >= deadline:
                break
            if self._waiting_count >= MAX_WAITING_FETCHES:
                raise _build_retry_later_error()
            self._waiting_count += 1
            try:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(deadline):
                        await self._upload_completed.wait()
            finally:
                self._waiting_count -= 1
        if not authenticated:
            raise web.HTTPUnauthorized(text="no job with that id and secret has output on this node")
        if any(map(self._outputs.is_receiving, missing_paths)):
            raise _build_retry_later_error()
        return authenticated[0]

    async def _fetch_map_outputs(self, request: web.Request) -> web.StreamResponse:
        query, url_hash = request.query, request.headers.get("UrlHash", "")
        map_ids = [name for names in query.getall("map", [""]) for name in names.split(",")]
        if not (
            all(request.headers.get(name) == value for name, value in shuffle.VERSION_HEADERS.items())
            and all(re.fullmatch(shuffle.MAP_ID_PATTERN, name) for name in map_ids)
            and re.fullmatch(r"[0-9]{1,9}", query.get("reduce", ""))
        ):
            raise web.HTTPBadRequest(text="this is not a request of MapReduce's shuffle, version 1.0.0")
        if not re.fullmatch(r"[A-Za-z0-9+/]{27}=", url_hash):
            raise web.HTTPUnauthorized(text="the request has no UrlHash")
        reducer, port = int(query["reduce"]), request.get_extra_info("sockname", (None, 0))[1]
        job, paths = await self._wait_for_outputs(query.get("job", ""), map_ids, f"{port}{request.raw_path}", url_hash)
        # Missing outputs are omitted. A reducer reports an omission to its master immediately, but an error status only
        # after ten failures.
        partitions = await asyncio.to_thread(
            lambda: [partition for path in paths if (partition := find_partition(path, reducer))]
        )
        headers_and_partitions = [
            (
                shuffle.encode_partition_header(
                    partition.path.name, reducer, stored_length=partition.stored_size, raw_length=partition.raw_size
                ),
                partition,
            )
            for partition in partitions
        ]
        response = web.StreamResponse(headers={**shuffle.VERSION_HEADERS, "ReplyHash": job.sign(url_hash)})
        response.content_length = sum(
            len(header) + partition.stored_size for header, partition in headers_and_partitions
        )
        try:
            await response.prepare(request)
            for header, partition in headers_and_partitions:
                await response.write(header)
                await _send_partition(response, partition)
        except OSError:  # a reducer that is low on memory disconnects, or the application has ended
            response.force_close()
        return response


async def _send_partition(response: web.StreamResponse, partition: Partition) -> None:
    with partition.path.open("rb") as file:
        file.seek(partition.offset)
        for remaining_bytes in range(partition.stored_size, 0, -CHUNK_BYTES):
            await response.write(await asyncio.to_thread(file.read, min(remaining_bytes, CHUNK_BYTES)))
