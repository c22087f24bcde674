"""A priority queue whose items can be removed, or given a new sort key, in amortized logarithmic time."""

import heapq
import itertools
from typing import Any

SortKey = tuple[Any, ...]
_serials = itertools.count()


class PriorityQueue[T]:
    """heapq with lazy deletion: a heap entry is skipped unless it is its item's current one in `entries`.

    To remove an item, delete it from `entries`. Items with equal sort keys are ordered by their last `put`.
    """

    def __init__(self) -> None:
        self._heap: list[tuple[SortKey, int, T]] = []
        self.entries: dict[T, tuple[SortKey, int, T]] = {}

    def put(self, item: T, sort_key: SortKey) -> None:
        """Insert the item, or replace its sort key."""
        self.entries[item] = entry = (sort_key, next(_serials), item)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self.entries) + 8:
            self._heap = list(self.entries.values())
            heapq.heapify(self._heap)

    def peek(self) -> T:
        """Return the item with the lowest sort key. The queue must not be empty."""
        while self.entries.get(self._heap[0][2]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][2]
