"""Each pod's view: the directory that it mounts read-only, with hard links to the trees that it may see.

The kubelet creates the directory, as the subPath of the namespace's volume. The pod's sidecar holds a lock on it.
"""

import asyncio
import contextlib
import fcntl
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kyarn.api import constants
from kyarn.sidecar.localizer import disk
from kyarn.sidecar.localizer.work_tree import WORK_TREE_NAME, WorkTree, hardlink_tree
from kyarn.treecache.tree_store import Tree

EMPTY_VIEW_SECONDS = 3600
"""How long an unlocked directory is kept, since its pod may be about to start."""
SPARE_DELAY_SECONDS = 1.0
"""A spare is linked after this delay, so that it does not compete with the container that is starting."""
_SPARE_NAME = "spare"
_PRIVATE_TREE = Path(constants.FILES_DIR, WORK_TREE_NAME)


def _is_locked(directory: Path) -> bool:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(descriptor)
    return False


def _empty_view(directory: Path) -> None:
    for path in directory.iterdir():
        if path.is_dir(follow_symlinks=False):
            disk.remove_tree(path)
        else:
            path.unlink()


def _link_tree(source: Path, target: Path) -> None:
    """Takes the tree's spare, a copy of hard links that was made in advance, if it has one."""
    try:
        source.with_name(_SPARE_NAME).rename(target)
    except FileNotFoundError:
        hardlink_tree(source, target)


def _link_spare(source: Path) -> None:
    spare, partial = source.with_name(_SPARE_NAME), source.with_name("partial")
    if source.is_dir() and not spare.exists():
        disk.remove_tree(partial)
        hardlink_tree(source, partial)
        partial.rename(spare)


@dataclass
class _View:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    work_tree: WorkTree | None = None
    """None if the directory's content is not known."""
    trees: frozenset[Tree] = frozenset()

    def set_trees(self, trees: frozenset[Tree]) -> None:
        for tree in self.trees | trees:
            tree.user_count += (tree in trees) - (tree in self.trees)
        self.trees = trees


class PodViews:
    def __init__(self, root: Path) -> None:
        self._root = root
        self._directory = root / constants.TREE_VIEWS_DIRECTORY
        self._views: dict[Path, _View] = {}
        self._spare_tasks: dict[Tree, asyncio.Task[None]] = {}

    async def update(self, namespace: str, pod_uid: str, trees: Mapping[str, Tree | None]) -> None:
        """A name without a tree becomes a symbolic link to the pod's own copy. Raises OSError."""
        directory = self._directory / namespace / pod_uid
        # A sandboxed runtime may not pass the lock to the node, and `remove_ended` would then empty a live view.
        if not _is_locked(directory):
            raise OSError("the pod's view is not locked")
        view = self._views.setdefault(directory, _View())
        used_trees = frozenset(filter(None, trees.values()))
        view.set_trees(view.trees | used_trees)  # before any wait, during which they could be evicted
        async with view.lock:
            work_tree, view.work_tree = view.work_tree, None
            if work_tree is None:
                await asyncio.to_thread(_empty_view, directory)
                work_tree = WorkTree(self._root, directory, _link_tree)
            sources = {name: tree.path if tree else _PRIVATE_TREE / name for name, tree in trees.items()}
            await asyncio.to_thread(work_tree.update_links, sources)
            view.work_tree = work_tree
            view.set_trees(used_trees)
        for tree in used_trees - self._spare_tasks.keys():
            if not tree.is_application_scoped:
                tree.user_count += 1
                self._spare_tasks[tree] = asyncio.create_task(self._prepare_spare(tree))

    async def _prepare_spare(self, tree: Tree) -> None:
        try:
            await asyncio.sleep(SPARE_DELAY_SECONDS)
            with contextlib.suppress(OSError):  # the next view then links the tree itself
                await asyncio.to_thread(_link_spare, tree.path)
        finally:
            tree.user_count -= 1
            del self._spare_tasks[tree]

    async def remove_ended(self) -> None:
        """Empties the views whose sidecars have exited, including those from before this process started."""
        for directory in list(self._directory.glob("*/*")):
            with contextlib.suppress(OSError):
                if not _is_locked(directory):
                    await self._remove_view(directory)
        for directory in list(self._directory.glob("*")):
            with contextlib.suppress(OSError):
                _remove_if_old(directory)

    async def _remove_view(self, directory: Path) -> None:
        view = self._views.pop(directory, None) or _View()
        async with view.lock:
            view.set_trees(frozenset())
            await asyncio.to_thread(_remove_view_directory, directory)


def _remove_view_directory(directory: Path) -> None:
    if any(directory.iterdir()):
        _empty_view(directory)
        directory.rmdir()
    else:
        _remove_if_old(directory)


def _remove_if_old(directory: Path) -> None:
    if time.time() - directory.stat().st_mtime > EMPTY_VIEW_SECONDS:
        directory.rmdir()
