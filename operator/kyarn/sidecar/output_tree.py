"""Lists and reads $KYARN_OUTPUT_DIR as the program saw it.

Every path is resolved by `Volumes`, in the mount table of `main`, so no link can reach the sidecar's own files.
"""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.sources.volume import VolumeResolver
from kyarn.store.archives import is_contained_link

MAX_ENTRIES = 100_000
MAX_DEPTH = 32
_BLOCK_BYTES = 1 << 20
_SPECIAL_TYPES = {stat.S_IFIFO: "FIFO", stat.S_IFSOCK: "socket", stat.S_IFCHR: "device", stat.S_IFBLK: "device"}


class OutputError(Exception):
    """The outputs cannot be stored, and a retry would not help."""


class OutputTreeEntry(NamedTuple):
    """A regular file, an empty directory, or a link that stays inside the outputs."""

    name: str
    status: os.stat_result
    link_target: str | None = None


class _TreeRoot(NamedTuple):
    """A directory that is stored recursively: the output directory, or the target of a link that is followed."""

    name: str
    real_path: str


class OutputTree:
    def __init__(self, directory: Path, volumes: Mapping[str, str]) -> None:
        self._directory = directory
        self._volumes = VolumeResolver(volumes)

    def list_entries(self) -> list[OutputTreeEntry]:
        """A link to something inside the outputs is kept. Any other is replaced by a copy of its target."""
        if not os.path.lexists(self._directory):
            return []
        with self._pin_path("") as path:
            root, status = _TreeRoot("", os.readlink(path)), os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            raise OutputError("$KYARN_OUTPUT_DIR is no longer a directory")
        entries = []
        for entry in self._walk_directory("", (root,), ()):
            entries.append(entry)
            if len(entries) > MAX_ENTRIES:
                raise OutputError(f"there are more than {MAX_ENTRIES:,} files")
        return entries

    def read_file(self, entry: OutputTreeEntry) -> Iterator[bytes]:
        """Yields exactly the number of bytes that `entry` was listed with."""
        with self._pin_path(entry.name) as path:
            if not os.path.isfile(path):  # opening a FIFO would block
                raise OSError("it is no longer a regular file")
            with open(path, "rb", buffering=0) as file:
                remaining = entry.status.st_size
                while remaining:
                    if not (block := file.read(min(remaining, _BLOCK_BYTES))):
                        raise OSError("it has shrunk")
                    remaining -= len(block)
                    yield block

    def _walk_directory(
        self, name: str, roots: tuple[_TreeRoot, ...], ancestors: tuple[str, ...]
    ) -> Iterator[OutputTreeEntry]:
        if len(ancestors) > MAX_DEPTH:
            raise OutputError(f"{_quote_name(name)} is nested more than {MAX_DEPTH} deep")
        with self._pin_path(name) as path:
            real_path, status = os.readlink(path), os.stat(path)
            with os.scandir(path) as children:
                link_targets = {item.name: os.readlink(item.path) if item.is_symlink() else None for item in children}
        if real_path in ancestors:
            raise OutputError(f"the link {_quote_name(roots[-1].name)} leads to a directory that contains the link")
        if name and not link_targets:
            yield OutputTreeEntry(name, status)
        for child, link_target in sorted(link_targets.items()):
            child_name = f"{name}/{child}" if name else child
            depth = child_name.removeprefix(roots[-1].name).lstrip("/").count("/")
            if link_target is not None and is_contained_link(link_target, depth):
                yield OutputTreeEntry(child_name, status, link_target)
            else:
                yield from self._walk_entry(child_name, link_target, roots, (*ancestors, real_path))

    def _walk_entry(
        self, name: str, link_target: str | None, roots: tuple[_TreeRoot, ...], ancestors: tuple[str, ...]
    ) -> Iterator[OutputTreeEntry]:
        with self._pin_path(name, link_target) as path:
            real_path, status = os.readlink(path), os.stat(path)
        if link_target is not None:
            for root in roots:
                if Path(real_path).is_relative_to(root.real_path):
                    stored_path = Path("/", root.name, Path(real_path).relative_to(root.real_path))
                    yield OutputTreeEntry(name, status, os.path.relpath(stored_path, Path("/", name).parent))
                    return
            roots = (*roots, _TreeRoot(name, real_path))
        if stat.S_ISDIR(status.st_mode):
            yield from self._walk_directory(name, roots, ancestors)
        elif stat.S_ISREG(status.st_mode):
            yield OutputTreeEntry(name, status)
        else:
            file_type = _SPECIAL_TYPES.get(stat.S_IFMT(status.st_mode), "special file")
            raise OutputError(f"{_quote_name(name)} is a {file_type}; only files, directories and links can be stored")

    @contextlib.contextmanager
    def _pin_path(self, name: str, link_target: str | None = None) -> Iterator[str]:
        """Yields a /proc/self/fd path for what `name` resolves to, and names the entry in any error."""
        try:
            with self._volumes.open_path(f"{self._directory}/{name}") as path:
                yield path
        except (LocalizationError, OSError) as error:
            cause = str(getattr(error, "strerror", None) or error).encode(errors="backslashreplace").decode()
            if link_target is None:
                raise OutputError(f"{_quote_name(name)} cannot be read: {cause}") from error
            raise OutputError(
                f"the link {_quote_name(name)} to {_quote_name(link_target)} cannot be followed: {cause}. "
                "Remove the link, or copy its target with `cp -L`"
            ) from error


def _quote_name(name: str) -> str:
    return repr(name[:200]) if name else "$KYARN_OUTPUT_DIR"
