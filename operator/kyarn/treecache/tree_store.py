"""The unpacked trees on disk, within a target size of which each namespace may use a share."""

import collections
import os
from dataclasses import dataclass
from pathlib import Path

from kyarn.filecache.lru_cache import APPLICATION_IDLE_TIMEOUT_SECONDS

NAMESPACE_SHARE = 0.5
ENTRY_OVERHEAD_BYTES = 4096
"""Charged for each file and directory, which also limits the inode count."""
MIN_FREE_FRACTION = 0.1
"""Below this, the kubelet evicts pods by default."""


@dataclass(eq=False)
class Tree:
    directory: Path
    """Holds `path` and its spare."""
    namespace: str
    checksum: str
    is_application_scoped: bool
    size: int = 0
    last_used_time: float = 0
    user_count: int = 0
    """How many views have it."""

    @property
    def path(self) -> Path:
        return self.directory / "tree"


def measure_overhead(directory: Path) -> int:
    return ENTRY_OVERHEAD_BYTES * sum(len(directories) + len(files) for _, directories, files in directory.walk())


class TreeStore:
    """Decides what is kept. The caller removes the directories of the trees that a method returns."""

    def __init__(self, directory: Path, target_bytes: int) -> None:
        self.directory = directory
        self.share_bytes = int(target_bytes * NAMESPACE_SHARE)
        self._target_bytes = target_bytes
        self._trees: collections.OrderedDict[str, Tree] = collections.OrderedDict()  # least recently used first

    def get_used_bytes(self) -> int:
        return sum(tree.size for tree in self._trees.values())

    def can_fit(self, size: int) -> bool:
        disk = os.statvfs(self.directory)
        has_space = disk.f_bavail * disk.f_frsize - size >= MIN_FREE_FRACTION * disk.f_blocks * disk.f_frsize
        return has_space and size <= self.share_bytes and not disk.f_flag & os.ST_NOEXEC

    def get_and_touch(self, name: str, now: float) -> Tree | None:
        if tree := self._trees.get(name):
            tree.last_used_time = now
            self._trees.move_to_end(name)
        return tree

    def add(self, name: str, tree: Tree, now: float) -> list[Tree] | None:
        """Returns the evicted trees, or None if `tree` does not fit beside those in use."""
        if name in self._trees:
            return [tree]
        usage: collections.Counter[str] = collections.Counter({tree.namespace: tree.size})
        unused_names: dict[str, collections.deque[str]] = collections.defaultdict(collections.deque)
        for other_name, other in self._trees.items():
            usage[other.namespace] += other.size
            if not other.user_count:
                unused_names[other.namespace].append(other_name)
        evicted_names = []
        while (is_over_share := usage[tree.namespace] > self.share_bytes) or usage.total() > self._target_bytes:
            # The namespace that uses the most is the first to lose a tree.
            candidates = [tree.namespace] if is_over_share else [namespace for namespace, _ in usage.most_common()]
            namespace = next((namespace for namespace in candidates if unused_names[namespace]), None)
            if namespace is None:
                return None
            evicted_names.append(unused_names[namespace].popleft())
            usage[namespace] -= self._trees[evicted_names[-1]].size
        tree.last_used_time, self._trees[name] = now, tree
        return [self._trees.pop(evicted_name) for evicted_name in evicted_names]

    def expire(self, now: float) -> list[Tree]:
        expired_names = []
        for name, tree in self._trees.items():
            if tree.user_count:
                tree.last_used_time = now
            elif tree.is_application_scoped and now - tree.last_used_time > APPLICATION_IDLE_TIMEOUT_SECONDS:
                expired_names.append(name)
        return [self._trees.pop(name) for name in expired_names]
