"""Serves containers' logs from the store, at the URLs of a NodeManager and of the history server."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from aiohttp import web

from kyarn.api.constants import Json
from kyarn.client.errors import KyarnError, NotFound, Unavailable
from kyarn.client.service_proxy import translate_errors
from kyarn.gateway.client_rm_service import ClientService
from kyarn.gateway.protobuf_converters import NODE_PORT
from kyarn.gateway.web.request_context import RequestContext, wrap_blocking_handler
from kyarn.store.models import LogFile, Selection, StoredContainer

MAX_READERS = 32


class _LogSource(NamedTuple):
    application_id: str
    uid: str
    container: StoredContainer

    @property
    def aggregation_type(self) -> str:
        return "LOCAL" if self.container.ended is None else "AGGREGATED"

    def get_file(self, name: str) -> LogFile:
        for file in self.container.files:
            if file.name == name:
                return file
        raise NotFound(f"{self.container.id} has no log {name}")


_LogReader = Callable[[RequestContext, threading.Event], Iterator[bytes]]


class ContainerLogsApi:
    def __init__(self, service: ClientService) -> None:
        self._service = service
        self._executor = ThreadPoolExecutor(MAX_READERS)
        self._reader_count = 0

    def get_routes(self) -> list[web.RouteDef]:
        framed = partial(self._stream_response, self._read_framed)
        plain = partial(self._stream_response, self._read_plain)
        definitions = [
            web.get("/node/containerlogs/{container}/{user}/{file:.+}", plain, allow_head=False),
            web.get("/node/containerlogs/{container}/{user}{slash:/?}", wrap_blocking_handler(self._list_files)),
        ]
        for base in "/ws/v1/node", "/ws/v1/applicationhistory", "/ws/v1/cluster":
            definitions += [
                web.get(base + "/containers/{container}/logs", wrap_blocking_handler(self._list_files)),
                web.get(base + "/containers/{container}/logs/{file:.+}", framed, allow_head=False),
                web.get(base + "/containerlogs/{container}/{file:.+}", framed, allow_head=False),
            ]
        return definitions

    def _find_source(self, request: RequestContext) -> _LogSource:
        container_id, client = request.container_id, self._service.client
        application_id = str(container_id.attempt.application)
        entry = self._service.cache.peek_entry(application_id)
        uid = entry.app.uid if entry else client.locate(application_id)[0]
        with translate_errors("store"):
            for container in client.store().containers(uid, Selection(containers=[str(container_id)])):
                return _LogSource(application_id, uid, container)
        raise NotFound(f"no logs of {container_id} are stored")

    def _list_files(self, request: RequestContext) -> Json:
        source = self._find_source(request)
        info = {
            "containerId": source.container.id,
            "nodeId": f"{source.container.node}:{NODE_PORT}",
            "logAggregationType": source.aggregation_type,
            "containerLogInfo": [
                {"fileName": file.name, "fileSize": str(file.size)} for file in source.container.files
            ],
        }
        return {"containerLogsInfo": info}

    def _expects_more_logs(self, source: _LogSource, disconnected: threading.Event) -> bool:
        entry = self._service.cache.peek_entry(source.application_id)
        return bool(entry and not disconnected.is_set() and entry.app.expects_more_logs)

    def _read_range(
        self, source: _LogSource, file: LogFile, start: int, end: int | None, follow: Callable[[], bool] | None = None
    ) -> Iterator[bytes]:
        """A negative `start` counts from the file's end."""
        selection = Selection(containers=[source.container.id], files=[file.name])
        tail, start = (-start, 0) if start < 0 else (None, start)
        if start and source.container.ended is not None:
            tail = max(0, file.size - start)  # the store seeks only from the end, and the size is now final
        with translate_errors("store"):
            for piece in self._service.client.store().logs(source.uid, selection, tail_bytes=tail, follow=follow):
                if piece.file != file.name:
                    continue  # the store also matches the name as a glob pattern
                if piece.lost and piece.offset > start and (end is None or piece.offset - piece.lost < end):
                    yield f"\n[kyarn: {piece.lost} bytes were not stored]\n".encode()
                if end is not None and piece.offset >= end:
                    return
                yield piece.data[max(0, start - piece.offset) : None if end is None else end - piece.offset]

    def _read_plain(self, request: RequestContext, disconnected: threading.Event) -> Iterator[bytes]:
        source = self._find_source(request)
        file = source.get_file(request.path_parameters["file"])
        should_follow = request.get_query_string("follow") == "true"
        follow = partial(self._expects_more_logs, source, disconnected) if should_follow else None
        start, end = request.get_query_integer("start") or 0, request.get_query_integer("end")
        yield b""  # sends the headers, even if the log is empty or idle
        yield from self._read_range(source, file, start, end, follow)

    def _read_framed(self, request: RequestContext, _: threading.Event) -> Iterator[bytes]:
        """Yields the log between the header and footer that a NodeManager adds."""
        source, size = self._find_source(request), request.get_query_integer("size")
        file = source.get_file(request.path_parameters["file"])
        title = f"Container: {source.container.id} on {source.container.node}:{NODE_PORT}"
        footer = f"End of LogType:{file.name}"
        header_lines = title, f"LogAggregationType: {source.aggregation_type}", "=" * len(title), f"LogType:{file.name}"
        yield "\n".join([*header_lines, f"LogLength:{file.size}", "LogContents:\n"]).encode()
        yield from self._read_range(source, file, min(size or 0, 0), size if size is not None and size >= 0 else None)
        yield f"\n{footer}\n{'*' * len(footer)}\n".encode()

    async def _stream_response(self, reader: _LogReader, request: web.Request) -> web.StreamResponse:
        """`reader` must look up its file before its first yield, while an error can still set the HTTP status."""
        context, disconnected = await RequestContext.from_request(request), threading.Event()
        if self._reader_count >= MAX_READERS:
            raise Unavailable(f"{MAX_READERS} logs are being read already", "close some")
        blocks = reader(context, disconnected)
        read_next_block = partial(
            asyncio.get_running_loop().run_in_executor, self._executor, lambda: next(blocks, None)
        )
        response = web.StreamResponse(headers={"Content-Type": "text/plain; charset=utf-8"})
        self._reader_count += 1
        try:
            while (block := await read_next_block()) is not None:
                await response.prepare(request)
                await response.write(block)
        except KyarnError, ConnectionError:
            if not response.prepared:
                raise
            if request.transport:
                request.transport.abort()  # otherwise the client would take the truncated log as complete
        finally:
            self._reader_count -= 1
            disconnected.set()
        return response
