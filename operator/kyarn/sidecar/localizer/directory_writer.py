"""Writes a directory tree whose names come from an archive or a listing, and so cannot be trusted."""

import os
import re
from pathlib import Path

from kyarn.sidecar.localizer import disk
from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.local_resource import normalize_relative_path

MAX_ENTRIES = 500_000
MAX_DEPTH = 128
_MAX_LINK_HOPS = 40  # Linux's limit
_INTERPRETER_PATH = re.compile(r"(.*/)?bin/(python|pypy)[0-9.]*")


def is_interpreter_link(name: str, target: str) -> bool:
    """A virtual environment links to the image's Python. No other link may point outside its directory tree."""
    return target.startswith("/") and bool(_INTERPRETER_PATH.fullmatch(name))


class DirectoryWriter:
    """Symbolic links are created last, by `finish`, so nothing is ever written through one."""

    def __init__(self, root: Path) -> None:
        disk.make_directory(root)
        self._root = str(root)
        self._directories = {""}
        self._links: dict[str, str] = {}
        self._entry_count = 0

    def add_directory(self, name: str) -> None:
        self._make_directories(self._validate_entry(name))

    def prepare_file_path(self, name: str) -> str:
        """Validates `name`, creates its parent directories, and returns its absolute path."""
        name = self._validate_entry(name)
        if name in self._directories:
            raise _build_conflict_error(name)
        self._make_directories(name.rpartition("/")[0])
        self._links.pop(name, None)
        return f"{self._root}/{name}"

    def create_file(self, name: str, mode: int) -> int:
        path = self.prepare_file_path(name)
        try:
            return disk.create_file(path, mode)
        except FileExistsError:
            os.unlink(path)  # as with tar, a later entry replaces an earlier one of the same name
            return disk.create_file(path, mode)

    def add_symlink(self, name: str, target: str) -> None:
        if not target or "\0" in target:
            raise LocalizationError(f"the link {name!r} has no valid target")
        path = Path(self.prepare_file_path(name))
        path.unlink(missing_ok=True)
        self._links[normalize_relative_path(name, "the entry")] = target

    def add_hardlink(self, name: str, target: str) -> None:
        target = normalize_relative_path(target, "the hard link to")
        if target in self._links:
            return self.add_symlink(name, self._links[target])
        source, path = Path(self._root, target), Path(self.prepare_file_path(name))
        if not source.is_file():
            raise LocalizationError(f"the hard link {name!r} is to {target!r}, which is no earlier file")
        if source != path:
            path.unlink(missing_ok=True)
            path.hardlink_to(source)
        return None

    def finish(self) -> None:
        for name, target in self._links.items():
            if name in self._directories:
                raise _build_conflict_error(name)
            if not is_interpreter_link(name, target) and self._link_escapes_root(name):
                raise LocalizationError(f"the link {name!r} to {target[:200]!r} leaves its directory")
            os.symlink(target, f"{self._root}/{name}")

    def _link_escapes_root(self, name: str) -> bool:
        """Resolves `name` through the recorded links as the kernel will, without accessing the file system."""
        resolved_parts: list[str] = []
        remaining_parts = name.split("/")[::-1]
        link_count = 0
        while remaining_parts:
            part = remaining_parts.pop()
            if part == "..":
                if not resolved_parts:
                    return True
                resolved_parts.pop()
            elif part not in ("", "."):
                path = "/".join([*resolved_parts, part])
                target = self._links.get(path)
                if target is None:
                    resolved_parts.append(part)
                elif target.startswith("/"):
                    return bool(remaining_parts) or not is_interpreter_link(path, target)
                elif (link_count := link_count + 1) > _MAX_LINK_HOPS:
                    return False  # a loop resolves to no file
                else:
                    remaining_parts += target.split("/")[::-1]
        return False

    def _validate_entry(self, name: str) -> str:
        name = normalize_relative_path(name, "the entry")
        self._count_entry()
        if name.count("/") >= MAX_DEPTH:
            raise LocalizationError(f"the entry {name[:200]!r} is past the limit of {MAX_DEPTH} nested directories")
        return name

    def _count_entry(self) -> None:
        self._entry_count += 1
        if self._entry_count > MAX_ENTRIES:
            raise LocalizationError(f"it is past the limit of {MAX_ENTRIES} entries")

    def _make_directories(self, name: str) -> None:
        if name in self._directories:
            return
        parent = name.rpartition("/")[0]
        if parent not in self._directories:
            self._count_entry()
            self._make_directories(parent)
        if name in self._links:
            raise LocalizationError(f"an entry would be written through the link {name!r}")
        try:
            disk.make_directory(f"{self._root}/{name}")
        except FileExistsError:
            raise _build_conflict_error(name) from None
        self._directories.add(name)


def _build_conflict_error(name: str) -> LocalizationError:
    return LocalizationError(f"the entry {name!r} is both a directory and a file or link")
