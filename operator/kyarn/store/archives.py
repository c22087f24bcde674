"""Reads the tar archive of one container's outputs, and writes its entries to disk. Standard library only, Python 3.9.

A master holds its application's token, so an archive may contain anything and every entry is validated.
"""

from __future__ import annotations

import io
import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

_BLOCK_BYTES = 1 << 20
_TRAILER_BYTES = 2 * tarfile.BLOCKSIZE


class OutputEntry(NamedTuple):
    """A regular file if it has `content`, a symbolic link if it has `link_target`, and otherwise a directory."""

    key: str
    name: str
    mode: int
    content: IO[bytes] | None
    link_target: str | None


class CorruptArchiveError(OSError):
    """The stored archive is invalid, so a retry would not help."""


def is_contained_link(target: str, depth: int) -> bool:
    """Whether a link that is `depth` directories below a root stays under it, given that all other links do.

    `..` is allowed only at the start of `target`, because after a link it would not undo the previous component.
    """
    parts = [part for part in target.split("/") if part not in ("", ".")]
    parent_count = parts.count("..")
    return bool(target) and target[0] != "/" and parent_count <= depth and ".." not in parts[parent_count:]


def read_archive(key: str, response: IO[bytes], size: int) -> Iterator[OutputEntry]:
    """Consumes the next `size` bytes of `response`. Read an entry's content before taking the next entry."""
    stream = _BoundedReader(response, size)
    try:
        with tarfile.open(fileobj=stream, mode="r|", bufsize=64 * 1024, encoding="utf-8") as archive:
            for member in archive:
                if member.offset_data + member.size > size:
                    raise tarfile.ReadError(f"{member.name!r} is truncated")
                yield _to_entry(key, archive, member)
            # tarfile treats a truncated or invalid header as the end of the archive.
            if not _TRAILER_BYTES <= size - archive.offset <= _TRAILER_BYTES + tarfile.RECORDSIZE:
                raise tarfile.ReadError(f"there is no valid header at offset {archive.offset}")
    except tarfile.TarError as error:
        raise CorruptArchiveError(f"the outputs of {key} are damaged: {error}") from error
    while stream.read(_BLOCK_BYTES):
        pass


def write_entry(root: Path, entry: OutputEntry) -> Path:
    """Writes `entry` under `root` and returns its path. As with tar, an existing link is replaced, not followed."""
    root.mkdir(parents=True, exist_ok=True)
    is_directory = entry.content is None and entry.link_target is None
    parts = Path(entry.name).parts
    directory = root
    for part in parts if is_directory else parts[:-1]:
        directory = directory / part
        if directory.is_symlink():
            directory.unlink()
        directory.mkdir(exist_ok=True)
    if is_directory:
        return directory
    path, temporary = directory / parts[-1], directory / f".kyarn-{os.urandom(8).hex()}"
    try:
        if entry.link_target is not None:
            temporary.symlink_to(entry.link_target)
        elif entry.content is not None:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, entry.mode), "wb") as file:
                while block := entry.content.read(_BLOCK_BYTES):
                    file.write(block)
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
    return path


def _to_entry(key: str, archive: tarfile.TarFile, member: tarfile.TarInfo) -> OutputEntry:
    name = Path(member.name)
    if name.parts and not name.anchor and ".." not in name.parts and "\0" not in member.name + member.linkname:
        if member.isreg() and not member.issparse():
            mode = 0o755 if member.mode & 0o100 else 0o644
            return OutputEntry(key, member.name, mode, archive.extractfile(member), None)
        if member.isdir():
            return OutputEntry(key, member.name, 0o755, None, None)
        # Path splits at this platform's separators, which on Windows include the backslash.
        if member.issym() and member.linkname and is_contained_link(_to_posix(member.linkname), len(name.parts) - 1):
            return OutputEntry(key, member.name, 0o777, None, member.linkname)
    raise CorruptArchiveError(
        f"the outputs of {key} hold {member.name!r}, which is not a plain file, directory or link inside them"
    )


def _to_posix(target: str) -> str:
    path = Path(target)
    return "/" if path.anchor else path.as_posix()


class _BoundedReader(io.RawIOBase):
    """The next `size` bytes of a response."""

    def __init__(self, response: IO[bytes], size: int) -> None:
        self._response = response
        self._remaining = size

    def read(self, size: int = -1) -> bytes:
        expected = self._remaining if size < 0 else min(size, self._remaining)
        data = self._response.read(expected) if expected else b""
        if len(data) < expected:
            raise ConnectionError("the store's reply ended inside an archive")
        self._remaining -= expected
        return data
