"""The store client's argument and result types, and the API's limits. Standard library only, Python 3.9."""

from __future__ import annotations

from collections.abc import Collection
from fnmatch import fnmatchcase
from typing import NamedTuple

SELF = "self"  # replaces an application's UID: the application of a sidecar's or a master's token
MAX_READ_BYTES = 8 << 20  # in one request for logs
MAX_READ_RANGES = 5000
MAX_OUTPUT_KEYS = 1000  # in one request for outputs
MAX_OBJECT_BYTES = 64 << 30  # one upload, or one container's outputs
CONTINUES_ANNOTATION = (
    "kyarn.dev/continues"  # annotation of a rerun: the ids of the applications that it continues, oldest first
)


class StoredApplication(NamedTuple):
    uid: str
    name: str
    id: str
    created: int
    """Seconds since the epoch."""

    def get_sort_key(self) -> tuple[int, int, str]:
        """Orders by creation time, and by id among the applications created in the same second."""
        return self.created, len(self.id), self.id


class LogFile(NamedTuple):
    name: str
    size: int
    """Bytes written so far, `lost` included."""
    lost: int


class StoredContainer(NamedTuple):
    id: str
    attempt: int
    master: bool
    label: str | None
    node: str
    slot: str
    started: float
    ended: float | None
    """None while the container runs, and permanently if its sidecar died first."""
    exit_status: int | None
    diagnostics: str
    files: tuple[LogFile, ...]


class Piece(NamedTuple):
    """Part of a log file: `lost` bytes that were never stored, and then `data`, which starts at `offset`."""

    container: StoredContainer
    file: str
    offset: int
    data: bytes
    lost: int = 0


class Output(NamedTuple):
    """The files that one container left in $KYARN_OUTPUT_DIR."""

    key: str
    """The container's label, or else its id."""
    size: int
    version: str
    """Changes when a rerun replaces them."""


class Selection(NamedTuple):
    """Which logs to read. Every field that is set must match."""

    attempt: int | None = None
    master: bool | None = None
    containers: Collection[str] = ()
    labels: Collection[str] = ()
    """`train` selects every instance of that task, and `train/17` selects one."""
    files: Collection[str] = ()
    """Names or glob patterns."""
    exclude: Collection[str] = ()
    """Names or glob patterns of files to omit."""

    def matches_container(self, container: StoredContainer) -> bool:
        return (
            self.attempt in (None, container.attempt)
            and self.master in (None, container.master)
            and (not self.containers or container.id in self.containers)
            and (not self.labels or any(is_within_prefix(container.label or "", label) for label in self.labels))
        )

    def matches_file(self, name: str) -> bool:
        return (not self.files or _matches_any_pattern(name, self.files)) and not _matches_any_pattern(
            name, self.exclude
        )


def is_within_prefix(key: str, prefix: str) -> bool:
    """Compares complete path components: `train/1` is within `train`, but `train/17` is not within `train/1`."""
    return not prefix or key == prefix or key.startswith(prefix + "/")


def _matches_any_pattern(name: str, patterns: Collection[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
