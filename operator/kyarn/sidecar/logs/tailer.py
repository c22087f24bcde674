"""Tails one container's log directory.

The data stored under a name is append-only. When a file is truncated, or rotated and replaced, the new data is appended
to the old. Files are identified by inode, so a rotated file is not stored twice.
"""

import os
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Protocol

from kyarn.sidecar import safe_files

MAX_FILES = 10_000
STREAM_FILES = ("stdout", "stderr")  # the launcher appends the command's streams to them
HIDDEN_PREFIX = ".kyarn-"  # of a stream's file that has holes; launcher.sh has it too
_STREAMS_BY_HIDDEN_PATH = {HIDDEN_PREFIX + name: name for name in STREAM_FILES}
RECLAIM_THRESHOLD_BYTES = 256 << 20  # processed data above which its disk space is deallocated
_RETAINED_TAIL_BYTES = 64 * 1024  # never deallocated, for diagnostics
_BLOCK_BYTES = 512 * 1024
_MAX_BYTES_PER_READ = 4 << 20  # per file, so that a fast-growing file cannot starve the others
_FINGERPRINT_BYTES = 128


class LogSink(Protocol):
    def get_free_bytes(self) -> int:
        """How many bytes `write` accepts now."""

    def write(self, name: str, offset: int, data: bytes = b"") -> None: ...

    def report_loss(self, reason: str) -> None: ...


class _TailedFile:
    __slots__ = (
        "fingerprint",
        "is_modified",
        "missed_scan_count",
        "mtime_ns",
        "name",
        "path",
        "position",
        "reclaimed_bytes",
        "size",
        "stream",
    )

    def __init__(self, path: str, name: str | None) -> None:
        self.path = path  # the current path, relative to the log directory
        self.name = name  # the name in the store; None if the policy excludes the file
        self.size = self.position = self.reclaimed_bytes = self.mtime_ns = self.missed_scan_count = 0
        self.fingerprint = b""  # the bytes before `position`, to detect a rewritten file
        self.is_modified = False
        self.stream = _get_stream(path)  # survives a rename, as the launcher's descriptor does


class LogTailer:
    def __init__(
        self, path: Path, should_keep_file: Callable[[str], bool], sink: LogSink, copied_bytes: Mapping[str, int]
    ) -> None:
        self._copied_bytes = copied_bytes
        self._path = path
        self._should_keep_file = should_keep_file
        self._sink = sink
        self._files: dict[int, _TailedFile] = {}  # by inode, oldest first
        self._stored_lengths: dict[str, int] = {}
        self._hidden_streams: set[str] = set()
        self._has_ended = False

    @property
    def backlog_bytes(self) -> int:
        return sum(file.size - file.position for file in self._files.values())

    @property
    def reclaimable_backlog_bytes(self) -> int:
        return sum(max(0, self._get_reclaimable_size(file) - file.position) for file in self._files.values())

    def scan(self, *, is_final: bool) -> None:
        """Updates the list of files. Errors are reported only if `is_final`: the launcher repairs permissions."""
        self._has_ended = is_final
        on_error = self._sink.report_loss if is_final else lambda _: None
        try:
            with safe_files.open_root(self._path) as root:
                entries = list(islice(safe_files.walk_files(root, on_error), MAX_FILES + 1))
        except OSError as error:
            on_error(f"the log directory cannot be read: {error.strerror}")
            entries = []
        if len(entries) > MAX_FILES:
            on_error(f"the log directory holds more than {MAX_FILES:,} files")
        paths = dict(reversed(entries[:MAX_FILES]))  # a name that is listed twice was rotated meanwhile
        entries_by_inode = {}
        for path, status in sorted(paths.items(), key=lambda pair: pair[1].st_mtime_ns):
            tracked_file = self._files.get(status.st_ino)
            # Otherwise it is a second hard link.
            if status.st_ino not in entries_by_inode or (tracked_file and tracked_file.path == path):
                entries_by_inode[status.st_ino] = (path, status)
        for inode, file in list(self._files.items()):
            file.missed_scan_count = 0 if inode in entries_by_inode else file.missed_scan_count + 1
            # One scan can miss a file that is being renamed.
            if file.missed_scan_count > (0 if is_final else 1):
                self._skip_to(file, file.size, "was removed before it was read")
                del self._files[inode]
        for inode, (path, status) in entries_by_inode.items():
            self._update_file(inode, path, status, paths)

    def report_missing_streams(self) -> None:
        """The launcher keeps writing to a stream's file after it is unlinked, and that data cannot be read."""
        paths = {_get_visible_path(file.path) for file in self._files.values()}
        for name in STREAM_FILES:
            if name not in paths and self._should_keep_file(name):
                self._sink.report_loss(f"{name} was removed from $KYARN_LOG_DIR, so later output is missing from it")

    def read(self, *, is_final: bool) -> bool:
        """Passes new data to the sink while it has capacity. Returns whether a file still has unread data."""
        blocked_names: set[str] = set()
        unread_files: list[tuple[int, _TailedFile]] = []
        for inode, file in self._files.items():
            if file.name is None:
                file.position = file.size
            elif file.is_modified or file.missed_scan_count or file.position < file.size:
                unread_files.append((inode, file))
            elif file.name not in self._stored_lengths:
                self._advance(file, 0)
        has_more_data = False
        for inode, file in unread_files:
            name = str(file.name)
            if name in blocked_names:
                continue  # the previous file with this name must be read first
            if file.missed_scan_count:
                blocked_names.add(name)
                continue
            try:
                with self._open_file(inode, file, os.O_RDONLY) as (descriptor, _):
                    self._copy_to_sink(descriptor, file)
                has_more_data |= file.position < file.size
            except OSError as error:
                if is_final:
                    self._skip_to(file, file.size, f"cannot be read: {error.strerror or error}")
            if file.position < file.size:
                blocked_names.add(name)
        return has_more_data

    def drop_backlog(self, max_bytes: int, reason: str, *, reclaimable_only: bool = False) -> int:
        """Skips up to `max_bytes` of unread data, the oldest of the largest backlog first. Returns the count."""
        remaining_bytes = max_bytes
        for file in sorted(self._files.values(), key=lambda file: file.position - file.size):
            end = self._get_reclaimable_size(file) if reclaimable_only else file.size
            skipped_bytes = min(remaining_bytes, max(0, end - file.position))
            self._skip_to(file, file.position + skipped_bytes, reason)
            remaining_bytes -= skipped_bytes
        return max_bytes - remaining_bytes

    def reclaim_disk_space(self) -> None:
        """Punches holes over processed data, so that a command with unbounded output cannot fill the disk."""
        ends = {inode: min(file.position, self._get_reclaimable_size(file)) for inode, file in self._files.items()}
        if sum(end - self._files[inode].reclaimed_bytes for inode, end in ends.items()) < RECLAIM_THRESHOLD_BYTES:
            return
        for inode, file in self._files.items():
            end = ends[inode] - _RETAINED_TAIL_BYTES
            is_readable_by_program = not (self._has_ended or file.path in _STREAMS_BY_HIDDEN_PATH)
            if end > file.reclaimed_bytes and (not is_readable_by_program or ends[inode] >= RECLAIM_THRESHOLD_BYTES):
                with suppress(OSError), self._open_file(inode, file, os.O_RDWR) as (descriptor, status):
                    # A second hard link may be the user's data, and a file rewritten since the scan has not been read
                    # yet.
                    if status.st_nlink == 1 and status.st_size >= file.size and _matches_fingerprint(descriptor, file):
                        if is_readable_by_program:
                            self._hide_stream_file(file)
                        safe_files.punch_hole(descriptor, end)
                        file.reclaimed_bytes = end

    def remove(self) -> None:
        safe_files.remove_directory(self._path)

    def _get_reclaimable_size(self, file: _TailedFile) -> int:
        """A hole reads as NUL bytes, so what the program writes itself stays intact until its container has ended."""
        if self._has_ended or file.path in _STREAMS_BY_HIDDEN_PATH:
            return file.size
        if file.stream in self._hidden_streams or "/" in file.path:  # a rename could follow a link in a nested path
            return 0
        return min(file.size, self._copied_bytes.get(file.stream, 0))

    def _hide_stream_file(self, file: _TailedFile) -> None:
        """Renames it, so that a program that opens it by name gets an error, and not NUL bytes."""
        hidden_path = HIDDEN_PREFIX + file.stream
        with safe_files.open_root(self._path) as root:
            os.rename(file.path, hidden_path, src_dir_fd=root, dst_dir_fd=root)
        file.path = hidden_path
        self._hidden_streams.add(file.stream)

    def _update_file(self, inode: int, path: str, status: os.stat_result, paths: Container[str]) -> None:
        file = self._files.get(inode)
        if file is None:
            file = self._files[inode] = _TailedFile(path, self._get_stored_name(path))
        elif file.path != path:
            name = file.name
            is_rotated = name and (
                file.path in paths or name in paths or _is_rotated_name(safe_files.escape_surrogates(path), name)
            )
            file.path = path
            if not self._is_same_file(inode, file, status):
                self._restart_file(file)
                file.size, file.stream = 0, _get_stream(path)
                self._files[inode] = self._files.pop(inode)  # moves it to the end, as the newest
            elif not is_rotated and not file.reclaimed_bytes:
                # A permanent rename, such as x.tmp to x: users look for the file under its final name.
                file.name, file.position, file.fingerprint = self._get_stored_name(path), 0, b""
        if status.st_size < file.size:
            self._restart_file(file)
        file.is_modified |= file.position > 0 and file.mtime_ns != status.st_mtime_ns
        file.size, file.mtime_ns = status.st_size, status.st_mtime_ns
        if file.name is None:
            file.position = file.size

    def _is_same_file(self, inode: int, file: _TailedFile, status: os.stat_result) -> bool:
        """Rotation removes the oldest file just before it makes a new one, which is then often given its inode."""
        if status.st_size < file.size or safe_files.escape_surrogates(file.path) == file.name:
            return False
        with suppress(OSError), self._open_file(inode, file, os.O_RDONLY) as (descriptor, _):
            return _matches_fingerprint(descriptor, file)
        return True

    def _copy_to_sink(self, descriptor: int, file: _TailedFile) -> None:
        if not _matches_fingerprint(descriptor, file):
            file.size = file.position  # the final size of the old content is unknown
            self._restart_file(file)
            file.size = os.fstat(descriptor).st_size
        file.is_modified = False
        end = min(file.size, file.position + _MAX_BYTES_PER_READ)
        while file.name and (size := min(end - file.position, _BLOCK_BYTES, self._sink.get_free_bytes())) > 0:
            data = os.pread(descriptor, size, file.position)
            if not data:
                self._restart_file(file)
                file.size = 0
                return
            self._advance(file, len(data), data)
            file.fingerprint = (file.fingerprint + data[-_FINGERPRINT_BYTES:])[-_FINGERPRINT_BYTES:]

    def _restart_file(self, file: _TailedFile) -> None:
        self._skip_to(file, file.size, "was truncated before it was read")
        file.name = self._get_stored_name(file.path)
        file.position = file.reclaimed_bytes = 0
        file.fingerprint = b""

    def _skip_to(self, file: _TailedFile, end: int, reason: str) -> None:
        if end > file.position:
            if file.name:
                self._sink.report_loss(f"part of {file.name[:200]} {reason}")
            self._advance(file, end - file.position)
            file.fingerprint = b""

    def _advance(self, file: _TailedFile, length: int, data: bytes = b"") -> None:
        file.position += length
        if file.name:
            offset = self._stored_lengths.get(file.name, 0)
            self._stored_lengths[file.name] = offset + length
            self._sink.write(file.name, offset if data else offset + length, data)

    def _get_stored_name(self, path: str) -> str | None:
        name = safe_files.escape_surrogates(_get_visible_path(path))
        return name if self._should_keep_file(name) else None

    @contextmanager
    def _open_file(self, inode: int, file: _TailedFile, flags: int) -> Iterator[tuple[int, os.stat_result]]:
        with (
            safe_files.open_root(self._path) as root,
            safe_files.open_file(root, file.path, flags) as (descriptor, status),
        ):
            if status.st_ino != inode:
                raise OSError("it was replaced")
            yield descriptor, status


def _get_visible_path(path: str) -> str:
    return _STREAMS_BY_HIDDEN_PATH.get(path, path)


def _get_stream(path: str) -> str:
    return path if path in STREAM_FILES else ""


def _is_rotated_name(path: str, name: str) -> bool:
    """Such as app.log.1 or app.log-20250131. The next app.log may not have been made yet."""
    return path.startswith(name) and path[len(name) :].lstrip(".-_")[:1].isdigit()


def _matches_fingerprint(descriptor: int, file: _TailedFile) -> bool:
    size = len(file.fingerprint)
    return not size or os.pread(descriptor, size, file.position - size) == file.fingerprint
