"""Reading logs from the store: listing, tails and following. Standard library only, Python 3.9.

The server only lists changes and returns byte ranges, so every request is short and idempotent.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import urlencode

from kyarn.endpoint import Endpoint
from kyarn.store.models import MAX_READ_BYTES, MAX_READ_RANGES, LogFile, Piece, Selection, StoredContainer
from kyarn.store.retries import retry_transient

_POLL_INTERVAL_SECONDS = 1.0
# After the application has ended, following stops when nothing has changed for one of these timeouts. COMPLETE applies
# if the end of every container is recorded, so that at most one last batch is in flight. INCOMPLETE applies otherwise:
# a sidecar is lagging, or dead.
COMPLETE_IDLE_TIMEOUT_SECONDS = 0.5
INCOMPLETE_IDLE_TIMEOUT_SECONDS = 5.0
_INITIAL_TAIL_WINDOW_BYTES = 16 * 1024


class _ByteRange(NamedTuple):
    container: StoredContainer
    file: str
    start: int
    end: int

    @property
    def file_key(self) -> tuple[str, str]:
        return self.container.id, self.file


class LogReader:
    """One pass over an application's logs."""

    def __init__(self, endpoint: Endpoint, path: str, selection: Selection) -> None:
        self._endpoint = endpoint
        self._path = path
        self._selection = selection
        self._cursor = ""
        # If the first request fails, the error is raised immediately. Later requests are retried through an outage.
        self._retry_timeout: float | None = 0

    def fetch_changes(self, wait_seconds: float = 0) -> list[StoredContainer]:
        """The selected containers that are new or changed since the previous call, oldest first."""
        changed: dict[str, tuple[list[int], StoredContainer]] = {}
        while True:
            path = f"{self._path}?{urlencode({'cursor': self._cursor, 'wait': wait_seconds})}"
            page = retry_transient(partial(self._endpoint.call, "GET", path), self._retry_timeout)
            self._retry_timeout = None
            for record in page["containers"]:
                container = self._parse_container(record)
                if self._selection.matches_container(container):
                    changed[container.id] = (record["order"], container)
            self._cursor, wait_seconds = page["cursor"], 0
            if not page["more"]:
                return [container for _, container in sorted(changed.values(), key=lambda pair: pair[0])]

    def read(
        self, tail_lines: int | None, tail_bytes: int | None, is_running: Callable[[], bool] | None
    ) -> Iterator[Piece]:
        if is_running:
            self._retry_timeout = None
        containers = self.fetch_changes()
        ranges = [
            _ByteRange(container, file.name, 0 if tail_bytes is None else max(0, file.size - tail_bytes), file.size)
            for container in containers
            for file in container.files
        ]
        yield from self._iter_pieces(ranges if tail_lines is None else self._find_tail_ranges(ranges, tail_lines))
        if is_running:
            yield from self._follow(containers, is_running)

    def _follow(self, containers: list[StoredContainer], is_running: Callable[[], bool]) -> Iterator[Piece]:
        read_offsets = {(container.id, file.name): file.size for container in containers for file in container.files}
        has_ended = {container.id: container.ended is not None for container in containers}
        selected_ids = self._selection.containers
        was_running, last_check_time = True, float("-inf")
        idle_since = time.monotonic()
        while not (selected_ids and all(has_ended.get(container_id) for container_id in selected_ids)):
            if was_running and time.monotonic() - last_check_time >= _POLL_INTERVAL_SECONDS:
                was_running = is_running()
                last_check_time = idle_since = time.monotonic()
            have_all_ended = bool(has_ended) and all(has_ended.values())
            changed = self.fetch_changes(COMPLETE_IDLE_TIMEOUT_SECONDS if have_all_ended else _POLL_INTERVAL_SECONDS)
            idle_timeout = COMPLETE_IDLE_TIMEOUT_SECONDS if have_all_ended else INCOMPLETE_IDLE_TIMEOUT_SECONDS
            ranges = []
            for container in changed:
                has_ended[container.id] = container.ended is not None
                for file in container.files:
                    start = read_offsets.get((container.id, file.name), 0)
                    ranges.append(_ByteRange(container, file.name, start, file.size))
                    read_offsets[container.id, file.name] = max(start, file.size)
            yield from self._iter_pieces(ranges)
            if changed:
                idle_since = time.monotonic()
            elif not was_running and time.monotonic() - idle_since >= idle_timeout:
                return

    def _find_tail_ranges(self, ranges: list[_ByteRange], tail_lines: int) -> list[_ByteRange]:
        """Narrows each range to its last `tail_lines` lines. All are searched backward together, in growing windows."""
        if tail_lines == 0:
            return []
        tail_offsets = {}
        # A newline that is a file's last byte ends the last line and starts none.
        searches = {
            byte_range.file_key: (byte_range._replace(end=byte_range.end - 1), tail_lines) for byte_range in ranges
        }
        window_bytes = _INITIAL_TAIL_WINDOW_BYTES
        while searches := {
            key: (byte_range, remaining_line_count)
            for key, (byte_range, remaining_line_count) in searches.items()
            if byte_range.end > byte_range.start
        }:
            windows = [
                byte_range._replace(start=max(byte_range.start, byte_range.end - window_bytes))
                for byte_range, _ in searches.values()
            ]
            for batch in _group_into_batches(windows, can_split=False):
                for window, parts in self._fetch_ranges(batch):
                    key = window.file_key
                    unsearched, remaining_line_count = searches.pop(key)
                    start, remaining_line_count = _search_newlines_backward(parts, remaining_line_count)
                    if not parts:
                        # A gap of a full window ends the search; the caller sees it in `Piece.lost`.
                        start = window.start
                    if start is None:
                        searches[key] = (unsearched._replace(end=window.start), remaining_line_count)
                    else:
                        tail_offsets[key] = start
            window_bytes = min(window_bytes * 4, MAX_READ_BYTES)
        return [
            byte_range._replace(start=tail_offsets.get(byte_range.file_key, byte_range.start)) for byte_range in ranges
        ]

    def _iter_pieces(self, ranges: Iterable[_ByteRange]) -> Iterator[Piece]:
        for byte_range, parts in self._iter_range_parts(ranges):
            position = byte_range.start
            for offset, data in parts:
                yield Piece(byte_range.container, byte_range.file, offset, data, offset - position)
                position = offset + len(data)
            if position < byte_range.end:
                yield Piece(byte_range.container, byte_range.file, byte_range.end, b"", byte_range.end - position)

    def _iter_range_parts(self, ranges: Iterable[_ByteRange]) -> Iterator[tuple[_ByteRange, list[tuple[int, bytes]]]]:
        for initial_batch in _group_into_batches(ranges, can_split=True):
            batch = initial_batch
            while batch:
                results = self._fetch_ranges(batch)
                yield from results
                last_result, requested = results[-1][0], batch[len(results) - 1]
                remainder = [requested._replace(start=last_result.end)] if last_result.end < requested.end else []
                batch = remainder + batch[len(results) :]

    def _fetch_ranges(self, ranges: list[_ByteRange]) -> list[tuple[_ByteRange, list[tuple[int, bytes]]]]:
        """The stored (offset, data) parts of each range.

        The response is limited to MAX_READ_BYTES, so the last range in the result may be shortened, and later ones
        omitted.
        """
        body = json.dumps([(*byte_range.file_key, byte_range.start, byte_range.end) for byte_range in ranges]).encode()

        def request_ranges() -> list[tuple[_ByteRange, list[tuple[int, bytes]]]]:
            with self._endpoint.request("POST", f"{self._path}/read", body=body) as response:
                reply = response.read()
            if not (position := reply.find(b"\n") + 1):
                raise ConnectionError("the store's reply ended inside its header")
            results = []
            for index, (end, extents) in enumerate(json.loads(reply[:position])):
                parts = []
                for offset, length in extents:
                    parts.append((offset, reply[position : position + length]))
                    position += length
                results.append((ranges[index]._replace(end=end), parts))
            if position > len(reply):
                raise ConnectionError(f"the store's reply has {len(reply)} of {position} bytes")
            return results

        return retry_transient(request_ranges, self._retry_timeout)

    def _parse_container(self, record: dict[str, Any]) -> StoredContainer:
        files = tuple(LogFile(*file) for file in record["files"] if self._selection.matches_file(file[0]))
        return StoredContainer(
            id=record["id"],
            attempt=record["order"][0],
            master=record["master"],
            label=record["label"],
            node=record["node"],
            slot=record["slot"],
            started=record["started"],
            ended=record["ended"],
            exit_status=record["exitStatus"],
            diagnostics=record["diagnostics"],
            files=files,
        )


def _group_into_batches(ranges: Iterable[_ByteRange], *, can_split: bool) -> Iterator[list[_ByteRange]]:
    """Groups ranges into requests. Without `can_split`, each batch must fit in a single response."""
    batch: list[_ByteRange] = []
    size = 0
    for byte_range in ranges:
        length = byte_range.end - byte_range.start
        if length <= 0:
            continue
        if batch and (len(batch) == MAX_READ_RANGES or size + (0 if can_split else length) > MAX_READ_BYTES):
            yield batch
            batch, size = [], 0
        batch.append(byte_range)
        size += length
    if batch:
        yield batch


def _search_newlines_backward(parts: list[tuple[int, bytes]], remaining_line_count: int) -> tuple[int | None, int]:
    """Searches backward for `remaining_line_count` newlines.

    Returns (the offset after the earliest of them, 0), or (None, the number still missing).
    """
    for offset, data in reversed(parts):
        position = len(data)
        while (position := data.rfind(b"\n", 0, position)) >= 0:
            remaining_line_count -= 1
            if remaining_line_count == 0:
                return offset + position + 1, 0
    return None, remaining_line_count
