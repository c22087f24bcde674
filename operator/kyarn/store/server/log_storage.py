"""One application's stored logs: appending chunks, merging small ones, and reading byte ranges."""

import asyncio
import json
import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from kyarn.store import chunk_format
from kyarn.store.models import MAX_READ_BYTES
from kyarn.store.server.log_index import Extent, LogIndex, validate_header
from kyarn.store.server.object_storage import NOT_FOUND_ERRORS, STORAGE_ERRORS, ObjectStorage, run_concurrently
from kyarn.store.server.quota import RequestRejectedError, StorageQuota, round_up_to_blocks

log = logging.getLogger(__name__)

# A slot that logs continuously sends one chunk a second. Merging reduces those to a few hundred objects a day.
MAX_UNMERGED_CHUNKS = 256
_MIN_CHUNKS_TO_MERGE = 16
MAX_INDEX_ENTRIES = 4_000_000  # files and extents in one application's index
_HEADER_PREFETCH_BYTES = 16 * 1024


@dataclass(slots=True)
class _SlotChunks:
    next_number: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    # The numbers of the newest chunks, which together fit in one chunk, and their total uncompressed sizes.
    unmerged_chunks: list[int] = field(default_factory=list)
    unmerged_header_bytes: int = 0
    unmerged_body_bytes: int = 0


class LogStorage:
    def __init__(self, objects: ObjectStorage, quota: StorageQuota, prefix: str) -> None:
        self._objects = objects
        self._quota = quota
        self._prefix = prefix
        self._chunk_sizes: dict[str, int] = {}  # by "<slot>/<first>-<last>"
        self._used_bytes = 0
        self._slots: defaultdict[str, _SlotChunks] = defaultdict(_SlotChunks)
        self._index: LogIndex | None = None  # built at the first read
        self._changed = asyncio.Condition()  # held to change the chunks or to build the index

    async def load(self) -> None:
        chunks = []
        async for object_info in self._objects.scan(self._prefix):
            slot, _, numbers = object_info.key.removeprefix(f"{self._prefix}/").partition("/")
            first_text, _, last_text = numbers.partition("-")
            if first_text.isdecimal() and last_text.isdecimal():
                chunks.append((slot, int(first_text), -int(last_text), object_info.size))
        redundant_chunks = []
        for slot, first, negated_last, size in sorted(chunks):
            name = _format_chunk_name(slot, first, -negated_last)
            self._register_chunk(name, size)
            if first < self._slots[slot].next_number:
                redundant_chunks.append(name)  # a merge was interrupted before it deleted its inputs
            else:
                self._slots[slot].next_number = 1 - negated_last
        await self._delete_chunks(redundant_chunks)

    async def append(self, slot_id: str, number: int, chunk: bytes) -> None:
        """A slot sends its chunks in order, so a `number` below `next_number` is a duplicate, and is ignored."""
        try:
            header, header_bytes, body_bytes = await asyncio.to_thread(_validate_chunk, chunk)
        except chunk_format.CorruptChunkError as error:
            raise RequestRejectedError(400, f"the log chunk was refused: {error}") from None
        slot = self._slots[slot_id]
        async with slot.lock:
            if number < slot.next_number:
                return
            if body_bytes and self._used_bytes + round_up_to_blocks(len(chunk)) > self._quota.limit // 2:
                raise RequestRejectedError(
                    413,
                    f"the application's logs have reached their limit of {self._quota.limit // 2:,} compressed bytes, "
                    "half of the namespace's quota",
                )
            with self._quota.reserve(len(chunk)):
                await self._store_chunk(slot_id, _format_chunk_name(slot_id, number, number), chunk, header)
            slot.next_number = number + 1
            if (
                len(slot.unmerged_chunks) == MAX_UNMERGED_CHUNKS
                or slot.unmerged_header_bytes + header_bytes > chunk_format.MAX_HEADER_BYTES
                or slot.unmerged_body_bytes + body_bytes > chunk_format.MAX_BODY_BYTES
            ):
                if len(slot.unmerged_chunks) >= _MIN_CHUNKS_TO_MERGE:
                    await self._merge_chunks(slot_id, slot.unmerged_chunks)
                slot.unmerged_chunks, slot.unmerged_header_bytes, slot.unmerged_body_bytes = [], 0, 0
            slot.unmerged_chunks.append(number)
            slot.unmerged_header_bytes += header_bytes
            slot.unmerged_body_bytes += body_bytes

    async def list_changes(self, cursor: str, wait_seconds: float) -> dict[str, Any]:
        index = await self._load_index()
        page = index.list_changes(cursor)
        if not page["containers"] and wait_seconds:
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_seconds), self._changed:
                    await self._changed.wait_for(lambda: index.list_changes(cursor)["containers"])
            page = index.list_changes(cursor)
        return page

    async def read(self, ranges: list[tuple[str, str, int, int]]) -> list[bytes]:
        """Returns a JSON line with the end offset and the stored spans of each range served, followed by their data."""
        index = await self._load_index()
        while True:
            plan = _plan_read(index, ranges)
            if (
                data_by_extent := await self._fetch_extents([extent for _, extents in plan for extent in extents])
            ) is not None:
                break
        range_headers, data = [], []
        for end, extents in plan:
            spans: list[list[int]] = []
            for extent in extents:
                if extent not in data_by_extent:
                    continue
                data.append(data_by_extent[extent])
                if spans and sum(spans[-1]) == extent.offset:
                    spans[-1][1] += extent.length
                else:
                    spans.append([extent.offset, extent.length])
            range_headers.append((end, spans))
        return [json.dumps(range_headers, separators=(",", ":")).encode() + b"\n", *data]

    async def _fetch_extents(self, extents: list[Extent]) -> dict[Extent, bytes] | None:
        """Reads each chunk once. A corrupt chunk becomes a gap. Returns None if a concurrent merge replaced a chunk."""
        extents_by_chunk = defaultdict(list)
        for extent in extents:
            extents_by_chunk[extent.chunk].append(extent)
        data_by_extent: dict[Extent, bytes] = {}
        merged_chunks = []

        async def fetch_chunk(name: str) -> None:
            try:
                body = await asyncio.to_thread(chunk_format.read_body, await self._objects.get(self._get_key(name)))
            except (*NOT_FOUND_ERRORS, chunk_format.CorruptChunkError) as error:
                if name in self._chunk_sizes:
                    log.error("cannot read %s: %s", self._get_key(name), error)
                else:
                    merged_chunks.append(name)
                return
            data_by_extent.update(
                (extent, body[extent.position : extent.position + extent.length]) for extent in extents_by_chunk[name]
            )

        await run_concurrently(extents_by_chunk, fetch_chunk, concurrency=8)
        return None if merged_chunks else data_by_extent

    async def _load_index(self) -> LogIndex:
        async with self._changed:
            if self._index is None:
                index = LogIndex()

                async def index_chunk(name: str) -> None:
                    try:
                        index.add(name.partition("/")[0], name, await self._read_header(name))
                    except (*NOT_FOUND_ERRORS, chunk_format.CorruptChunkError) as error:
                        log.error("cannot read %s: %s", self._get_key(name), error)
                    if index.entry_count > MAX_INDEX_ENTRIES:
                        raise RequestRejectedError(
                            413, f"the logs are in over {MAX_INDEX_ENTRIES:,} files and segments, too many to list"
                        )

                await run_concurrently(list(self._chunk_sizes), index_chunk, concurrency=32)
                self._index = index
            return self._index

    async def _read_header(self, name: str) -> chunk_format.ChunkHeader:
        prefix = (
            await self._objects.get(self._get_key(name), _HEADER_PREFETCH_BYTES) if self._chunk_sizes[name] else b""
        )
        if (size := chunk_format.get_header_size(prefix)) > len(prefix):
            prefix = await self._objects.get(self._get_key(name), size)
        return validate_header(chunk_format.read_header_json(prefix))

    async def _store_chunk(
        self,
        slot_id: str,
        name: str,
        chunk: bytes,
        header: chunk_format.ChunkHeader,
        replaced_chunks: frozenset[str] = frozenset(),
    ) -> None:
        await self._objects.put(self._get_key(name), chunk)
        async with self._changed:
            self._register_chunk(name, len(chunk))
            for replaced_name in replaced_chunks:
                self._used_bytes -= round_up_to_blocks(self._chunk_sizes.pop(replaced_name))
            if self._index:
                self._index.add(slot_id, name, header, replaced_chunks)
            self._changed.notify_all()

    async def _merge_chunks(self, slot_id: str, numbers: list[int]) -> None:
        names = [_format_chunk_name(slot_id, number, number) for number in numbers]
        sizes = [self._chunk_sizes[name] for name in names]
        parts = {}

        async def fetch_chunk(name: str) -> None:
            parts[name] = await self._objects.get(self._get_key(name))

        try:
            await run_concurrently(names, fetch_chunk, concurrency=32)
            merged = await asyncio.to_thread(chunk_format.merge_chunks, [parts[name] for name in names])
            name = _format_chunk_name(slot_id, numbers[0], numbers[-1])
            await self._store_chunk(
                slot_id, name, merged, validate_header(chunk_format.read_header_json(merged)), frozenset(names)
            )
            self._quota.charge(len(merged))
            await self._objects.delete([self._get_key(name) for name in names])
        except (*STORAGE_ERRORS, chunk_format.CorruptChunkError) as error:
            # Either the input chunks remain in use, or the next `load` deletes them.
            log.warning("cannot merge chunks of %s: %s", self._get_key(slot_id), error)
            return
        for size in sizes:
            self._quota.refund(size)

    def _register_chunk(self, name: str, size: int) -> None:
        self._chunk_sizes[name] = size
        self._used_bytes += round_up_to_blocks(size)

    async def _delete_chunks(self, names: list[str]) -> None:
        await self._objects.delete([self._get_key(name) for name in names])
        for name in names:
            size = self._chunk_sizes.pop(name)
            self._used_bytes -= round_up_to_blocks(size)
            self._quota.refund(size)

    def _get_key(self, name: str) -> str:
        return f"{self._prefix}/{name}"


def _format_chunk_name(slot: str, first: int, last: int) -> str:
    return f"{slot}/{first:010}-{last:010}"


def _validate_chunk(chunk: bytes) -> tuple[chunk_format.ChunkHeader, int, int]:
    """Returns the header, and the uncompressed sizes of the header and the body."""
    header_json = chunk_format.read_header_json(chunk)
    header, body_size = validate_header(header_json), len(chunk_format.read_body(chunk))
    if body_size != sum(segment[3] for segment in header["segments"]):
        raise chunk_format.CorruptChunkError("its body is not as long as its header says")
    return header, len(header_json), body_size


def _plan_read(index: LogIndex, ranges: list[tuple[str, str, int, int]]) -> list[tuple[int, list[Extent]]]:
    """The extents of as many ranges as fit in one response, each with the offset up to which it is served."""
    plan = []
    remaining_bytes = MAX_READ_BYTES
    for container_id, name, start, end in ranges:
        extents: list[Extent] = []
        for extent in index.locate(container_id, name, start, end):
            if extent.length > remaining_bytes:
                plan.append(
                    (
                        extent.offset + remaining_bytes,
                        [*extents, extent._replace(length=remaining_bytes)] if remaining_bytes else extents,
                    )
                )
                return plan
            extents.append(extent)
            remaining_bytes -= extent.length
        plan.append((end, extents))
    return plan
