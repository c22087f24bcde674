"""Builds the queue tree from queue names and `spec.parent`. It imports no pydantic, so the CLI can load it."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

DEFAULT_QUEUE = "default"
ROOT_QUEUE = "root"  # YARN's name for the root. It needs no Queue object.
MAX_DEPTH = 16


class QueueProblem(NamedTuple):
    """The reason and message of a Queue's `Valid` condition."""

    reason: str
    message: str


class QueueNode(NamedTuple):
    """A queue's position in the tree."""

    path: tuple[str, ...]
    """The queue names from the top level down to this queue, without the root."""
    problem: QueueProblem | None = None
    """Set if the chain of parents is invalid. The queue is then placed at the top level."""

    @property
    def parent(self) -> str | None:
        """The parent's name, or None at the top level."""
        return self.path[-2] if self.depth else None

    @property
    def depth(self) -> int:
        """0 at the top level."""
        return len(self.path) - 1


def _locate_queue(name: str, parents: Mapping[str, str | None]) -> QueueNode:
    chain = [name]
    while parent := parents[chain[-1]]:
        if parent == ROOT_QUEUE and parent not in parents:
            break
        if parent in chain:
            problem = QueueProblem("Cycle", f"its parents form a cycle: {' -> '.join([*chain, parent])}")
        elif parent not in parents:
            problem = QueueProblem("ParentMissing", f"there is no queue {parent}, the parent of {chain[-1]}")
        elif len(chain) == MAX_DEPTH:
            problem = QueueProblem("TooDeep", f"queues nest at most {MAX_DEPTH} deep")
        else:
            chain.append(parent)
            continue
        return QueueNode((name,), problem)
    return QueueNode(tuple(reversed(chain)))


def build_queue_tree(parents: Mapping[str, str | None]) -> dict[str, QueueNode]:
    """Return each queue's node by name, in depth-first order. Siblings keep their order in `parents`.

    `parents` maps each Queue's name to its `spec.parent`. The default queue always exists: if `parents` lacks it, it
    is added first. The parent `root` means the top level, unless a Queue has that name.
    """
    if DEFAULT_QUEUE not in parents:
        parents = {DEFAULT_QUEUE: None, **parents}
    children: dict[str | None, list[QueueNode]] = collections.defaultdict(list)
    for name in parents:
        node = _locate_queue(name, parents)
        children[node.parent].append(node)
    tree = {}
    stack = children[None][::-1]
    while stack:
        node = stack.pop()
        tree[node.path[-1]] = node
        stack += reversed(children[node.path[-1]])
    return tree
