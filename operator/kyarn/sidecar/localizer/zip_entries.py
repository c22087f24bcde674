"""What `zipfile` does not interpret as unzip does: an entry's name, mode and time, and the Deflate64 method."""

import contextlib
import copy
import os
import stat
import struct
from collections.abc import Callable, Iterator
from typing import IO
lazy import calendar
lazy import zipfile
lazy import zlib

lazy import inflate64

from kyarn.sidecar.localizer.errors import LocalizationError

# The values of "version made by", of the flags, and of the extra fields' ids are from PKWARE's APPNOTE.TXT.
_UNIX_SYSTEMS = {3, 19}
_WINDOWS_SYSTEMS = {0, 6, 10, 11, 14}
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800
_DOS_DIRECTORY_ATTRIBUTE = 0x10
_NTFS_FIELD = 0x000A
_EXTENDED_TIMESTAMP_FIELD = 0x5455
_OLD_UNIX_FIELD = 0x5855
_UNICODE_PATH_FIELD = 0x7075
_NTFS_EPOCH_OFFSET_SECONDS = 11_644_473_600
_DEFLATE64 = 9
# inflate64 cannot limit its output, and Deflate64 can expand 30,000 times.
_DEFLATE64_INPUT_BYTES = 512


def get_name(entry: zipfile.ZipInfo) -> str:
    """Without the UTF-8 flag or a Unicode path field, the system that wrote the entry determines its encoding."""
    name = entry.filename
    if not (name.isascii() or entry.flag_bits & _UTF8_FLAG or _has_unicode_path(entry)):
        raw_name = name.encode("cp437")  # reverses zipfile's decoding
        # The zip does not record its OEM code page. 850 is unzip's default, and has all the Latin letters of 437.
        name = raw_name.decode("cp850") if entry.create_system in _WINDOWS_SYSTEMS else os.fsdecode(raw_name)
    # Windows PowerShell's Compress-Archive writes backslashes.
    return name if entry.create_system in _UNIX_SYSTEMS else name.replace("\\", "/")


def _has_unicode_path(entry: zipfile.ZipInfo) -> bool:
    """Whether zipfile has replaced the name. It ignores a field whose CRC is that of another name."""
    return entry.filename != entry.orig_filename and _UNICODE_PATH_FIELD in _parse_extra_fields(entry)


def get_mode(entry: zipfile.ZipInfo) -> int:
    """The Unix mode, or 0 if the entry has none."""
    return entry.external_attr >> 16 if entry.create_system in _UNIX_SYSTEMS else 0


def is_directory(entry: zipfile.ZipInfo, name: str) -> bool:
    has_attribute = stat.S_ISDIR(get_mode(entry)) or bool(entry.external_attr & _DOS_DIRECTORY_ATTRIBUTE)
    return name.endswith("/") or (has_attribute and not entry.file_size)


def get_mtime(entry: zipfile.ZipInfo) -> int:
    """Extra fields have the time in UTC. The DOS time is the writer's local time, rounded to two seconds."""
    fields = _parse_extra_fields(entry)
    if len(field := fields.get(_EXTENDED_TIMESTAMP_FIELD, b"")) >= 5 and field[0] & 1:
        return int.from_bytes(field[1:5], "little")
    if len(field := fields.get(_OLD_UNIX_FIELD, b"")) >= 8:  # Finder and ditto
        return int.from_bytes(field[4:8], "little")
    if len(field := fields.get(_NTFS_FIELD, b"")) >= 16 and (ticks := int.from_bytes(field[8:16], "little")):  # 7-Zip
        return ticks // 10_000_000 - _NTFS_EPOCH_OFFSET_SECONDS
    year, month, *rest = entry.date_time
    return calendar.timegm((year, min(max(month, 1), 12), *rest))


def _parse_extra_fields(entry: zipfile.ZipInfo) -> dict[int, bytes]:
    fields = {}
    offset = 0
    while offset + 4 <= len(entry.extra):
        field_id, size = struct.unpack_from("<HH", entry.extra, offset)
        fields[field_id] = entry.extra[offset + 4 : offset + 4 + size]
        offset += 4 + size
    return fields


@contextlib.contextmanager
def open_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> Iterator[Callable[[int], bytes]]:
    """Yields the function that reads the entry's data."""
    if entry.flag_bits & _ENCRYPTED_FLAG:
        raise LocalizationError(f"the entry {get_name(entry)!r} is encrypted")
    if entry.compress_type == _DEFLATE64:
        # Presented as stored and without a CRC, the entry returns its compressed bytes.
        raw_entry = copy.copy(entry)
        raw_entry.compress_type, raw_entry.file_size = zipfile.ZIP_STORED, entry.compress_size
        del raw_entry.CRC
        with archive.open(raw_entry) as compressed:
            yield _Deflate64Reader(compressed, entry).read
        return
    try:
        data = archive.open(entry)
    except NotImplementedError:
        method = zipfile.compressor_names.get(entry.compress_type, "unknown")  # type: ignore[attr-defined]
        raise LocalizationError(
            f"the entry {get_name(entry)!r} has the unsupported compression method {entry.compress_type} ({method})"
        ) from None
    with data:
        yield data.read


class _Deflate64Reader:
    """Windows Explorer uses this method for archives over 2 GiB."""

    def __init__(self, compressed: IO[bytes], entry: zipfile.ZipInfo) -> None:
        self._compressed = compressed
        self._entry = entry
        self._inflater = inflate64.Inflater()
        self._buffer = bytearray()
        self._remaining_size = entry.file_size
        self._crc = 0

    def read(self, size: int) -> bytes:
        size = min(size, self._remaining_size)
        while len(self._buffer) < size and (data := self._compressed.read(_DEFLATE64_INPUT_BYTES)):
            self._buffer += self._inflater.inflate(data)
        chunk = bytes(self._buffer[:size])
        del self._buffer[:size]
        self._crc = zlib.crc32(chunk, self._crc)
        self._remaining_size -= len(chunk)
        if not self._remaining_size and self._crc != self._entry.CRC:
            raise ValueError(f"Bad CRC-32 for file {get_name(self._entry)!r}")
        return chunk
