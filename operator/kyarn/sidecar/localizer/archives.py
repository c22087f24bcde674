"""Unpacks zip, jar and tar. The format is detected from the content, because suffixes are often wrong."""

import contextlib
import io
import os
import re
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, cast
lazy import bz2
lazy import lzma
lazy import tarfile
lazy import zipfile
lazy from compression import zstd

lazy from isal import igzip

from kyarn.sidecar.localizer import disk, zip_entries
from kyarn.sidecar.localizer.directory_writer import MAX_ENTRIES, DirectoryWriter
from kyarn.sidecar.localizer.download_batch import DownloadBatch
from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.local_resource import LocalizableResource

# An archive may unpack to MAX_EXPANSION_RATIO times its size. That limit is at least ALWAYS_ALLOWED_BYTES and at most
# MAX_UNPACKED_BYTES.
MAX_EXPANSION_RATIO = 100
ALWAYS_ALLOWED_BYTES = 2 << 30
MAX_UNPACKED_BYTES = 128 << 30

_CHUNK_BYTES = 1 << 20
_TAR_BLOCK_BYTES = 512
_XZ_HEADER_BYTES = 12


def unpack_archive(
    archive: Path,
    target: Path,
    resource: LocalizableResource,
    batch: DownloadBatch,
    max_bytes: int = MAX_UNPACKED_BYTES,
) -> int:
    """Unpacks `archive` into the new directory `target`, and returns the total size of its files."""
    with archive.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        unpacker = _Unpacker(
            DirectoryWriter(target),
            min(max(size * MAX_EXPANSION_RATIO, ALWAYS_ALLOWED_BYTES), max_bytes),
            batch,
        )
        first_block = file.read(_TAR_BLOCK_BYTES)
        file.seek(0)
        with _translate_format_errors():
            if first_block[257:262] == b"ustar":
                unpacker.unpack_tar(file, is_uncompressed=True)
            elif stream := _open_decompressor(file, first_block):
                with stream:
                    unpacker.unpack_tar(stream, is_uncompressed=False)
            elif not _is_zip(file, first_block):
                unpacker.unpack_tar(file, is_uncompressed=True)
            elif resource.type == "Pattern" and resource.file_name.lower().endswith(".jar"):
                unpacker.unpack_zip(file, _compile_pattern(resource.pattern))
                file.seek(0)
                unpacker.write_file(resource.file_name, disk.EXECUTABLE_MODE, size, file.read, None)
            else:
                unpacker.unpack_zip(file, None)
    unpacker.writer.finish()
    return unpacker.unpacked_bytes


@contextlib.contextmanager
def _translate_format_errors() -> Iterator[None]:
    """Each format and codec has its own exception types. Only a failed system call has an errno."""
    try:
        yield
    except LocalizationError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.errno:
            raise
        raise LocalizationError(f"the archive is corrupt, or is not a zip or tar: {str(error)[:300]}") from error


def _compile_pattern(pattern: str | None) -> re.Pattern[str] | None:
    try:
        return re.compile(pattern) if pattern else None
    except re.error as error:
        raise LocalizationError(f"pattern is not a regular expression: {error}") from error


def _is_zip(file: IO[bytes], first_block: bytes) -> bool:
    # A zip may follow a script, as in an executable jar or a pex.
    is_zip = first_block.startswith(b"PK") or zipfile.is_zipfile(file)
    file.seek(0)
    return is_zip


def _open_decompressor(file: IO[bytes], first_block: bytes) -> IO[bytes] | None:
    if first_block.startswith(b"\x1f\x8b"):
        return cast("IO[bytes]", igzip.IGzipFile(fileobj=file))  # type: ignore[no-untyped-call]
    if first_block.startswith(b"BZh"):
        return bz2.BZ2File(file)
    if first_block.startswith(b"\xfd7zXZ\0"):
        return lzma.LZMAFile(cast("IO[bytes]", _PaddedXzFile(file)), format=lzma.FORMAT_XZ)
    if (
        first_block.startswith(b"\x28\xb5\x2f\xfd") or first_block[1:4] == b"\x2a\x4d\x18"
    ):  # pzstd starts with a skippable frame
        return cast("IO[bytes]", zstd.ZstdFile(file))
    return None


class _PaddedXzFile:
    """bsdtar pads a stream on standard output with zeros, which xz allows. lzma ignores such padding only if it is at
    least as long as a stream header, and reports a shorter one as a truncated stream."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._extra_padding = io.BytesIO(bytes(_XZ_HEADER_BYTES))

    def read(self, size: int) -> bytes:
        data = self._file.read(size)
        return data + self._extra_padding.read(size - len(data))


def _create_tar_info_class() -> type[tarfile.TarInfo]:
    """The class is defined on demand, so that unpacking a zip does not import tarfile."""

    class _LimitedTarInfo(tarfile.TarInfo):
        def _proc_member(self, archive: tarfile.TarFile) -> object:
            # tarfile reads these headers entirely into memory.
            extended_header_types = (
                tarfile.GNUTYPE_LONGNAME,
                tarfile.GNUTYPE_LONGLINK,
                tarfile.XHDTYPE,
                tarfile.XGLTYPE,
            )
            if self.type in (*extended_header_types, tarfile.SOLARIS_XHDTYPE) and self.size > _CHUNK_BYTES:
                raise ValueError("a header is larger than 1 MiB")
            return super()._proc_member(archive)  # type: ignore[misc]

    return _LimitedTarInfo


class _ForwardOnlyStream:
    """The seekable interface that tarfile needs, over a stream that is read once and sequentially."""

    def __init__(self, stream: IO[bytes], limit_bytes: int) -> None:
        self._stream = stream
        self._limit_bytes = limit_bytes
        self._position = 0
        self.last_read = b""

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("an entry has a negative size")
        self.last_read = self._stream.read(size)
        self._position += len(self.last_read)
        if self._position > self._limit_bytes:
            raise ValueError("the stream is far longer than its entries")
        return self.last_read

    def seek(self, position: int) -> None:
        if position < self._position:
            raise ValueError("an entry has a negative size")
        while self._position < position and self.read(min(position - self._position, _CHUNK_BYTES)):
            pass


class _Unpacker:
    def __init__(self, writer: DirectoryWriter, limit_bytes: int, batch: DownloadBatch) -> None:
        self.writer = writer
        self.unpacked_bytes = 0
        self._limit_bytes = limit_bytes
        self._batch = batch

    def unpack_tar(self, source: IO[bytes], *, is_uncompressed: bool) -> None:
        buffered = source if is_uncompressed else io.BufferedReader(cast("io.RawIOBase", source), _CHUNK_BYTES // 4)
        stream = _ForwardOnlyStream(buffered, self._limit_bytes + MAX_ENTRIES * 4 * _TAR_BLOCK_BYTES)
        archive = tarfile.TarFile(fileobj=cast("IO[bytes]", stream), encoding="utf-8", tarinfo=_create_tar_info_class())
        while member := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or memory grows with the archive
            self._batch.raise_if_cancelled()
            if member.isreg():
                read = cast("IO[bytes]", archive.extractfile(member)).read if member.issparse() else stream.read
                self.write_file(member.name, _normalize_mode(member.mode), member.size, read, member.mtime)
            elif member.isdir():
                self.writer.add_directory(member.name)
            elif member.issym():
                self.writer.add_symlink(member.name, member.linkname)
            elif member.islnk():
                self.writer.add_hardlink(member.name, member.linkname)
            else:
                raise LocalizationError(f"the entry {member.name!r} is not a file, a directory or a link")
        # tarfile treats a corrupt or missing header as the end of the archive.
        if stream.last_read != bytes(_TAR_BLOCK_BYTES):
            raise ValueError("a header is damaged or missing")
        while stream.read(_CHUNK_BYTES):  # the codec's checksum is at the very end
            self._batch.raise_if_cancelled()

    def unpack_zip(self, file: IO[bytes], pattern: re.Pattern[str] | None) -> None:
        with zipfile.ZipFile(file) as archive:
            entries = [(zip_entries.get_name(entry), entry) for entry in archive.infolist()]
            entries = [(name, entry) for name, entry in entries if not pattern or pattern.fullmatch(name)]
            self._check_size_limit(sum(entry.file_size for _, entry in entries))
            for name, entry in entries:
                self._batch.raise_if_cancelled()
                if zip_entries.is_directory(entry, name):
                    self.writer.add_directory(name.rstrip("/"))  # Dropbox names the root directory "/"
                    continue
                mode = zip_entries.get_mode(entry)
                with zip_entries.open_entry(archive, entry) as read:
                    if stat.S_ISLNK(mode):
                        self.writer.add_symlink(name, os.fsdecode(read(4096)))
                    else:
                        self.write_file(
                            name, _normalize_mode(mode), entry.file_size, read, zip_entries.get_mtime(entry)
                        )

    def write_file(self, name: str, mode: int, size: int, read: Callable[[int], bytes], mtime: float | None) -> None:
        self._check_size_limit(size)
        self.unpacked_bytes += size
        descriptor = self.writer.create_file(name, mode)
        try:
            while size:
                if not (data := read(min(size, _CHUNK_BYTES // 4))):
                    raise ValueError(f"it ends within {name!r}")
                disk.write_all(descriptor, data)
                if size := size - len(data):
                    self._batch.raise_if_cancelled()
            if mtime is not None:
                os.utime(descriptor, (mtime, mtime))  # compiled Python is valid only with its source's time
        finally:
            os.close(descriptor)

    def _check_size_limit(self, size: int) -> None:
        if self.unpacked_bytes + size > self._limit_bytes:
            raise LocalizationError(f"the archive unpacks past its limit of {self._limit_bytes >> 20} MiB")


def _normalize_mode(recorded_mode: int) -> int:
    """A jar, or a zip from Windows, records no mode; its files are executable, as they are under YARN."""
    return disk.EXECUTABLE_MODE if recorded_mode & 0o111 or not recorded_mode & 0o777 else disk.REGULAR_MODE
