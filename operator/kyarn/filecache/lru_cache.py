"""The cached files on disk, limited to a target size by evicting the least recently used."""

import collections
import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import cachetools

# Charged for each file in addition to its size, which also limits the inode count and this process's memory.
OVERHEAD_BYTES = 64 << 10
# The cache is not told when an application ends, so Application-scoped files expire after this idle time.
APPLICATION_IDLE_TIMEOUT_SECONDS = 3600
REJECTION_TTL_SECONDS = 60
_MAX_REJECTIONS = 4096
_SUFFIX = ".cached"


class InsufficientStorageError(Exception):
    """The file does not fit within a size limit."""


@dataclass
class CachedFile:
    path: Path
    size: int = 0
    last_used_time: float = 0
    is_committed: bool = False
    is_application_scoped: bool = False

    @property
    def charged_bytes(self) -> int:
        return self.size + OVERHEAD_BYTES


class LruFileCache:
    def __init__(self, directory: Path, target_bytes: int) -> None:
        self._directory = directory
        self._target_bytes = target_bytes
        # Not cachetools.LRUCache: uploads in progress count against the target too, and the scan in `expire`
        # must not count as a use.
        self._files: collections.OrderedDict[str, CachedFile] = collections.OrderedDict()
        self._rejection_expiry_times = cachetools.FIFOCache[str, float](_MAX_REJECTIONS)
        self._stored_bytes = 0
        self._incoming_bytes = 0
        # Files are not fsynced, so those of a previous process may be corrupt.
        directory.mkdir(parents=True, exist_ok=True)
        for path in directory.glob(f"*{_SUFFIX}"):
            path.unlink()

    def get_used_bytes(self) -> int:
        return self._stored_bytes

    def can_fit(self, size: int) -> bool:
        return size + OVERHEAD_BYTES <= self._target_bytes

    def record_rejection(self, name: str, now: float) -> None:
        """Records that a file did not fit, so that the pods waiting for it download it concurrently and not in turn."""
        self._rejection_expiry_times[name] = now + REJECTION_TTL_SECONDS

    def was_recently_rejected(self, name: str, now: float) -> bool:
        return self._rejection_expiry_times.get(name, now) > now

    def get_and_touch(self, name: str, now: float) -> CachedFile | None:
        if cached_file := self._files.get(name):
            cached_file.last_used_time = now
            self._files.move_to_end(name)
        return cached_file

    @contextlib.contextmanager
    def receive_file(self) -> Iterator[tuple[CachedFile, BinaryIO]]:
        """Yields a new file that lookups do not return. It is deleted unless `commit` is called inside this block."""
        cached_file = CachedFile(self._directory / f"{os.urandom(16).hex()}{_SUFFIX}")
        self._reserve(cached_file.charged_bytes)
        try:
            with cached_file.path.open("xb") as file:
                yield cached_file, file
        finally:
            self._incoming_bytes -= cached_file.charged_bytes
            if not cached_file.is_committed:
                cached_file.path.unlink(missing_ok=True)

    def reserve_for_write(self, cached_file: CachedFile, size: int) -> None:
        """Space is reserved as data arrives, so a stalled upload evicts no more bytes than it has sent."""
        self._reserve(size)
        cached_file.size += size

    def commit(self, name: str, cached_file: CachedFile, now: float) -> None:
        self.remove(name)
        cached_file.last_used_time, cached_file.is_committed = now, True
        self._files[name] = cached_file
        self._stored_bytes += cached_file.charged_bytes

    def remove(self, name: str) -> None:
        """A concurrent reader is not affected, because it has the file open."""
        if cached_file := self._files.pop(name, None):
            self._stored_bytes -= cached_file.charged_bytes
            cached_file.path.unlink(missing_ok=True)

    def evict_bytes(self, size: int) -> None:
        self._shrink_to(self._stored_bytes - size)

    def expire(self, now: float) -> None:
        for name, cached_file in list(self._files.items()):
            if (
                cached_file.is_application_scoped
                and now - cached_file.last_used_time > APPLICATION_IDLE_TIMEOUT_SECONDS
            ):
                self.remove(name)

    def _reserve(self, size: int) -> None:
        if self._incoming_bytes + size > self._target_bytes:
            raise InsufficientStorageError
        self._incoming_bytes += size
        self._shrink_to(self._target_bytes - self._incoming_bytes)

    def _shrink_to(self, size: int) -> None:
        while self._files and self._stored_bytes > size:
            self.remove(next(iter(self._files)))
