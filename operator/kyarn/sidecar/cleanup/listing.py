"""Compares two listings of a file system, as `find -print0` and `stat` write them."""

import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

STAT_FORMAT = "%f|%u %g|%Z|%s %z|%n//"
"""No path has two slashes in a row, so they end a record even if a name has a newline in it."""
MAX_ENTRIES = 500_000
# Allows for a file system whose timestamps are whole seconds.
_CLOCK_MARGIN_SECONDS = 2
# Building a Java image leaves these files, and the next JVM of that user deletes them.
_JVM_COUNTERS_PATTERN = rb"/tmp/hsperfdata_[^/]+/[0-9]+"


class DirtySlotError(Exception):
    """The slot's file system cannot be returned to its initial state."""


class FileListing(NamedTuple):
    names: Path
    """A file with every path."""
    stats: Path
    """A file with a record for each path with a recent ctime; in a baseline, also for each directory."""


class FileMetadata(NamedTuple):
    path: bytes
    is_directory: bool
    ctime: int
    digest: int


class AddedPaths(NamedTuple):
    """The topmost paths that are not in the baseline, and those of them that are directories."""

    paths: list[bytes]
    directories: list[bytes]


def read_records(path: Path, terminator: bytes) -> Iterator[bytes]:
    """The launcher ends a file with an empty record, which shows that the disk had space for all of it."""
    with path.open("rb") as file:
        remainder = b""
        while chunk := file.read(1 << 16):
            *records, remainder = (remainder + chunk).split(terminator)
            for record in records:
                if not record:
                    return
                yield record
    raise DirtySlotError(f"the listing {path} is truncated")


def _read_names(listing: FileListing) -> Iterator[bytes]:
    for path in read_records(listing.names, b"\0"):
        if not (path.startswith(b"/tmp/hsperfdata_") and re.fullmatch(_JVM_COUNTERS_PATTERN, path)):
            yield path


def _read_metadata(listing: FileListing) -> Iterator[FileMetadata]:
    for record in read_records(listing.stats, b"//\n"):
        raw_mode, owner, ctime, version, path = record.split(b"|", 4)
        mode = int(raw_mode, 16)
        # The list of names shows a directory's changes, unless the directory is writable but not readable.
        is_write_only = bool(mode & 0o022 & ~(mode >> 1))
        has_content = stat.S_ISREG(mode) or stat.S_ISLNK(mode) or is_write_only
        yield FileMetadata(path, stat.S_ISDIR(mode), int(ctime), hash((mode, owner, version if has_content else None)))


def read_directories(listing: FileListing) -> Iterator[bytes]:
    return (metadata.path for metadata in _read_metadata(listing) if metadata.is_directory)


class Baseline:
    """Holds hashes instead of paths, because an image may have several hundred thousand files."""

    def __init__(self, listing: FileListing, timestamp: float) -> None:
        self.timestamp = timestamp
        self._digests: dict[int, int | None] = {}
        for path in _read_names(listing):
            self._digests[hash(path)] = None
            if len(self._digests) > MAX_ENTRIES:
                raise DirtySlotError(f"a container can alter more than {MAX_ENTRIES} files")
        for metadata in _read_metadata(listing):
            if hash(metadata.path) in self._digests:
                self._digests[hash(metadata.path)] = metadata.digest

    def __len__(self) -> int:
        return len(self._digests)

    def find_additions(self, listing: FileListing) -> AddedPaths:
        """Raises DirtySlotError if the listing differs from the baseline in anything but additions."""
        kept_count, unverified_paths = 0, set()
        for path in _read_names(listing):
            if hash(path) in self._digests:
                kept_count += 1
            elif hash(os.path.dirname(path)) in self._digests:
                unverified_paths.add(path)
        if kept_count != len(self._digests):
            raise DirtySlotError(f"{len(self._digests) - kept_count} of the image's files were removed")

        additions = AddedPaths([], [])
        for path, is_directory, ctime, digest in _read_metadata(listing):
            is_recent = ctime >= self.timestamp - _CLOCK_MARGIN_SECONDS
            if path in unverified_paths and is_recent:
                unverified_paths.remove(path)
                additions.paths.append(path)
                if is_directory:
                    additions.directories.append(path)
            elif hash(path) in self._digests:
                expected = self._digests[hash(path)]
                if is_recent if expected is None else digest != expected:
                    raise DirtySlotError(f"{os.fsdecode(path)!r} was changed")
        if unverified_paths:
            raise DirtySlotError(f"{os.fsdecode(min(unverified_paths))!r} is not in the baseline, but is older than it")
        return additions
