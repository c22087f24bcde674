"""The log chunk format of docs/internals/store-format.md. The sidecar imports it, so it has no heavy imports."""

import json
import struct
from collections.abc import Iterator
from compression import zstd
from typing import Any

VERSION = 1
MAX_BODY_BYTES = 4 << 20  # before compression
MAX_HEADER_BYTES = 2 << 20
MAX_CHUNK_BYTES = 7 << 20  # header and body together, if they do not compress at all

# The header is in a skippable zstd frame, so that `zstd -d` turns a chunk into its log bytes.
_PREFIX = struct.Struct("<II4sI")
_SKIPPABLE_FRAME_MAGIC = 0x184D2A5B
_SIGNATURE = b"KYLG"
_FRAME_HEADER_BYTES = 8
_COMPRESSION_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}

ChunkHeader = dict[str, Any]


class CorruptChunkError(ValueError):
    """The data is not a chunk that this version can read."""


class ChunkBuilder:
    """Builds one chunk from the records and log data of many containers, compressing incrementally."""

    def __init__(self, node: str) -> None:
        self._node = node
        self._containers: dict[str, dict[str, Any]] = {}
        self._segments: list[list[Any]] = []
        self._compressor: zstd.ZstdCompressor | None = None
        self._body: list[bytes] = []
        self._estimated_header_bytes = 0  # an upper bound
        self.free_bytes = MAX_BODY_BYTES

    def __bool__(self) -> bool:
        return bool(self._containers)

    @property
    def is_full(self) -> bool:
        return self.free_bytes == 0 or self._estimated_header_bytes > MAX_HEADER_BYTES // 2

    def set_container(self, container: dict[str, Any]) -> None:
        """Adds or updates a container's record. Call it before `add_data` for that container."""
        previous_record = self._containers.get(container["id"])
        if previous_record is None or container.get("ended"):
            self._estimated_header_bytes += 500 + 12 * len(container.get("diagnostics", ""))
        self._containers[container["id"]] = {**container, "files": previous_record["files"] if previous_record else {}}

    def add_data(self, container_id: str, name: str, offset: int, data: bytes = b"") -> None:
        """Adds `data` at `offset` in the file `name`. Empty `data` only records that the file has reached `offset`."""
        files = self._containers[container_id]["files"]
        entry_bytes = 100 + 12 * len(name)
        if name not in files:
            self._estimated_header_bytes += entry_bytes
        files[name] = max(files.get(name, 0), offset + len(data))
        if not data:
            return
        last_segment = self._segments[-1] if self._segments else None
        if last_segment and last_segment[:2] == [container_id, name] and last_segment[2] + last_segment[3] == offset:
            last_segment[3] += len(data)
        else:
            self._segments.append([container_id, name, offset, len(data)])
            self._estimated_header_bytes += entry_bytes
        self._compressor = self._compressor or zstd.ZstdCompressor(options=_COMPRESSION_OPTIONS)
        if compressed := self._compressor.compress(data):
            self._body.append(compressed)
        self.free_bytes -= len(data)

    def build(self) -> bytes:
        header = {"node": self._node, "containers": list(self._containers.values()), "segments": self._segments}
        return b"".join([_pack_header(header), *self._body, self._compressor.flush() if self._compressor else b""])


def get_header_size(prefix: bytes) -> int:
    """The number of leading bytes that `read_header` needs, given at least the first 16 in `prefix`."""
    if len(prefix) < _PREFIX.size:
        raise CorruptChunkError("it is too short to be a log chunk")
    magic, length, signature, version = _PREFIX.unpack_from(prefix)
    if (magic, signature) != (_SKIPPABLE_FRAME_MAGIC, _SIGNATURE):
        raise CorruptChunkError("it is not a log chunk")
    if version != VERSION:
        raise CorruptChunkError(f"its format is version {version}, and this store reads version {VERSION}")
    return int(_FRAME_HEADER_BYTES + length)


def read_header_json(chunk: bytes) -> bytes:
    return _decompress(chunk[_PREFIX.size : get_header_size(chunk)], MAX_HEADER_BYTES)


def read_header(chunk: bytes) -> ChunkHeader:
    header: ChunkHeader = json.loads(read_header_json(chunk))
    return header


def read_body(chunk: bytes) -> bytes:
    frame = memoryview(chunk)[get_header_size(chunk) :]
    return _decompress(frame, MAX_BODY_BYTES) if frame else b""


def iter_segments(header: ChunkHeader) -> Iterator[tuple[str, str, int, int, int]]:
    """Each segment as (container id, file, offset in the file, length, position in the body)."""
    position = 0
    for container_id, name, offset, length in header["segments"]:
        yield container_id, name, offset, length, position
        position += length


def strip_body(chunk: bytes) -> bytes:
    """A chunk with the same container records and file sizes, in which all log data has become a gap."""
    return _pack_header({**read_header(chunk), "segments": []})


def merge_chunks(chunks: list[bytes]) -> bytes:
    """Combines consecutive chunks of one slot. Together they must be within the limits of one chunk."""
    headers = [read_header(chunk) for chunk in chunks]
    builder = ChunkBuilder(headers[0]["node"])
    segments = []
    for chunk, header in zip(chunks, headers, strict=True):
        for container in header["containers"]:
            builder.set_container(container)
            for name, size in container["files"].items():
                builder.add_data(container["id"], name, size)
        body = read_body(chunk)
        segments += [
            (container_id, name, offset, body[position : position + length])
            for container_id, name, offset, length, position in iter_segments(header)
        ]
    for segment in sorted(segments):
        builder.add_data(*segment)
    return builder.build()


def _pack_header(header: ChunkHeader) -> bytes:
    compressed = zstd.compress(json.dumps(header, separators=(",", ":")).encode(), options=_COMPRESSION_OPTIONS)
    return (
        _PREFIX.pack(_SKIPPABLE_FRAME_MAGIC, _PREFIX.size - _FRAME_HEADER_BYTES + len(compressed), _SIGNATURE, VERSION)
        + compressed
    )


def _decompress(frame: bytes | memoryview, max_bytes: int) -> bytes:
    decompressor = zstd.ZstdDecompressor(options={zstd.DecompressionParameter.window_log_max: 23})
    try:
        data = decompressor.decompress(frame, max_bytes + 1)
    except zstd.ZstdError as error:
        raise CorruptChunkError(str(error)) from error
    if len(data) > max_bytes:
        raise CorruptChunkError(f"it unpacks to more than {max_bytes} bytes")
    if not decompressor.eof:
        raise CorruptChunkError("it is truncated")
    return data
