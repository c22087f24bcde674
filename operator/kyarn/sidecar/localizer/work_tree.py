"""A container's files as one real directory tree, so that they are still siblings after symlinks are resolved."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from kyarn.sidecar.localizer import disk
from kyarn.sidecar.localizer.errors import LocalizationError

WORK_TREE_NAME = "work"


def check_link_names(names: Collection[str]) -> None:
    for name in names:
        parent = name
        while parent := parent.rpartition("/")[0]:
            if parent in names:
                raise LocalizationError(f"the link {name!r} would be inside the link {parent!r}, which is read-only")


class WorkTree:
    """Consists of hard links to localized copies. An entry is kept while its name and source are unchanged."""

    def __init__(self, copies_root: Path, root: Path, link_tree: Callable[[Path, Path], None]) -> None:
        """`root` is below `copies_root`. A source outside `copies_root` gets a symbolic link."""
        self._copies_root = copies_root
        self._root = root
        self._link_tree = link_tree
        self._sources: dict[str, Path] = {}

    def update_links(self, sources: Mapping[str, Path]) -> dict[str, Path]:
        """Takes the source of each link name, and returns its path in the tree. Other entries are removed."""
        for name in [name for name, source in self._sources.items() if sources.get(name) != source]:
            del self._sources[name]
            self._remove_entry(name)
        for name, source in sources.items():
            if name not in self._sources:
                self._add_entry(name, source)
                self._sources[name] = source
        return {name: self._root / name for name in sources}

    def _add_entry(self, name: str, source: Path) -> None:
        target = self._root / name
        for directory in reversed(target.relative_to(self._copies_root).parents[:-1]):
            if not (self._copies_root / directory).is_dir():
                disk.make_directory(self._copies_root / directory)
        try:
            if source.is_relative_to(self._copies_root):
                self._link_tree(source, target)
            else:
                target.symlink_to(source)
        except OSError:
            self._remove_entry(name)
            raise

    def _remove_entry(self, name: str) -> None:
        path = self._root / name
        if path.is_dir(follow_symlinks=False):
            disk.remove_tree(path)
        else:
            path.unlink(missing_ok=True)
        while (path := path.parent) != self._root and not any(path.iterdir()):
            path.rmdir()


def hardlink_tree(source: Path, target: Path) -> None:
    if not source.is_dir(follow_symlinks=False):
        os.link(source, target, follow_symlinks=False)
        return
    pending = [(os.fspath(source), os.fspath(target))]
    while pending:
        source_directory, target_directory = pending.pop()
        disk.make_directory(target_directory)
        with os.scandir(source_directory) as entries:
            for entry in entries:
                path = f"{target_directory}/{entry.name}"
                if entry.is_dir(follow_symlinks=False):
                    pending.append((entry.path, path))
                else:
                    os.link(entry.path, path, follow_symlinks=False)
