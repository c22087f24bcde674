"""The in-memory index from log file offsets to chunks, for one application. It is rebuilt from the chunk headers."""

import secrets
import sys
from bisect import bisect_right, insort
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Annotated, Any, NamedTuple, NotRequired, TypedDict

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from kyarn.api.ids import ContainerId
from kyarn.store import chunk_format

MAX_PAGE_CONTAINERS = 5000  # containers in one reply


def _validate_container_id(text: str) -> str:
    ContainerId.parse(text)
    return text


_Size = Annotated[int, Field(ge=0, lt=2**63)]
_Time = Annotated[float, Field(allow_inf_nan=False)]


class _ContainerRecord(TypedDict):
    id: Annotated[str, AfterValidator(_validate_container_id)]
    master: bool
    label: Annotated[str, Field(max_length=128)] | None
    started: _Time
    ended: NotRequired[_Time]
    exitStatus: NotRequired[int]
    diagnostics: NotRequired[str]
    files: dict[str, _Size]


class _HeaderSchema(TypedDict):
    node: Annotated[str, Field(max_length=253)]
    containers: list[_ContainerRecord]
    segments: list[tuple[str, str, _Size, Annotated[int, Field(gt=0)]]]


_HEADER_ADAPTER = TypeAdapter(_HeaderSchema)


def validate_header(header_json: bytes) -> chunk_format.ChunkHeader:
    """Parses and validates a header. It is untrusted input, because a master has its application's token too."""
    try:
        header = _HEADER_ADAPTER.validate_json(header_json, strict=True)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise chunk_format.CorruptChunkError(
            f"in its header, {'.'.join(map(str, first_error['loc']))}: {first_error['msg']}"
        ) from None
    file_sizes = {record["id"]: record["files"] for record in header["containers"]}
    for container_id, name, offset, length in header["segments"]:
        if offset + length > file_sizes.get(container_id, {}).get(name, 0):
            raise chunk_format.CorruptChunkError("a segment lies outside the files that its header lists")
    return dict(header)


class Extent(NamedTuple):
    """`length` bytes at `offset` in a log file, which are stored at `position` in the body of `chunk`."""

    offset: int
    length: int
    chunk: str
    position: int


@dataclass(slots=True)
class _IndexedFile:
    size: int = 0
    stored_bytes: int = 0
    extents: list[Extent] = field(default_factory=list)


@dataclass(slots=True)
class _IndexedContainer:
    record: dict[str, Any]
    files: dict[str, _IndexedFile] = field(default_factory=dict)
    version: int = 0


class LogIndex:
    """Chunks may be added in any order."""

    def __init__(self) -> None:
        self.entry_count = 0
        self._generation = secrets.token_hex(8)
        self._version = 0
        self._containers: dict[str, _IndexedContainer] = {}  # in the order of their last change

    def add(
        self, slot: str, chunk: str, header: chunk_format.ChunkHeader, replaced_chunks: Collection[str] = ()
    ) -> None:
        for record in header["containers"]:
            container = self._containers.pop(record["id"], None) or _IndexedContainer({})
            self._containers[record["id"]] = container
            self._version += 1
            container.version = self._version
            if container.record.get("ended") is None:
                container.record = _build_listing_record(record, slot, header["node"])
            for name, size in record["files"].items():
                if name not in container.files:
                    container.files[sys.intern(name)] = _IndexedFile()
                    self.entry_count += 1
                file = container.files[name]
                file.size = max(file.size, size)
                if replaced_chunks:
                    self.entry_count -= len(file.extents)
                    file.extents = [extent for extent in file.extents if extent.chunk not in replaced_chunks]
                    file.stored_bytes = sum(extent.length for extent in file.extents)
                    self.entry_count += len(file.extents)
        for container_id, name, offset, length, position in chunk_format.iter_segments(header):
            file = self._containers[container_id].files[name]
            insort(file.extents, Extent(offset, length, chunk, position))
            file.stored_bytes += length
            self.entry_count += 1

    def list_changes(self, cursor: str) -> dict[str, Any]:
        """One page of the containers changed since `cursor`. A cursor from before a rebuild restarts the listing."""
        generation, _, version = cursor.partition("-")
        since_version = (
            int(version) if generation == self._generation and version.isdecimal() and len(version) < 20 else 0
        )
        changed = list(
            takewhile(lambda container: container.version > since_version, reversed(self._containers.values()))
        )
        page = changed[: -MAX_PAGE_CONTAINERS - 1 : -1]
        return {
            "containers": [
                {
                    **container.record,
                    "files": [
                        (name, file.size, max(0, file.size - file.stored_bytes))
                        for name, file in sorted(container.files.items())
                    ],
                }
                for container in page
            ],
            "cursor": f"{self._generation}-{page[-1].version if page else self._version}",
            "more": len(changed) > MAX_PAGE_CONTAINERS,
        }

    def locate(self, container_id: str, name: str, start: int, end: int) -> Iterator[Extent]:
        """Yields the stored extents of the range from `start` to `end`, in order and trimmed to that range."""
        container = self._containers.get(container_id)
        extents = container.files[name].extents if container and name in container.files else []
        first_index = max(0, bisect_right(extents, start, key=lambda extent: extent.offset) - 1)
        for index in range(first_index, len(extents)):
            offset, length, chunk, position = extents[index]
            if offset >= end:
                return
            overlap_start, overlap_end = max(start, offset), min(end, offset + length)
            if overlap_start < overlap_end:
                yield Extent(overlap_start, overlap_end - overlap_start, chunk, position + overlap_start - offset)
                start = overlap_end


def _build_listing_record(record: dict[str, Any], slot: str, node: str) -> dict[str, Any]:
    container_id = ContainerId.parse(record["id"])
    return {
        "id": record["id"],
        "order": (container_id.attempt.number, not record["master"], container_id.epoch, container_id.number),
        "master": record["master"],
        "label": record["label"],
        "node": node,
        "slot": slot,
        "started": record["started"],
        "ended": record.get("ended"),
        "exitStatus": record.get("exitStatus"),
        "diagnostics": record.get("diagnostics", ""),
    }
