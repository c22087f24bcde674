"""Finalizes status.tasks when an application ends: a master that is killed or fails sends no final report."""

import itertools

from kyarn.api.amrm import MAX_CONTAINERS
from kyarn.api.status import MAX_CHECKPOINT
from kyarn.api.task_indexes import format_indexes, parse_index_ranges
from kyarn.manager.state.application import RMApp


def _parse_indexes(text: str | None) -> set[int]:
    """Empty if a user's master reported the list in another format."""
    try:
        return set(itertools.islice(itertools.chain.from_iterable(parse_index_ranges(text)), MAX_CONTAINERS))
    except ValueError:
        return set()


def mark_stopped(app: RMApp) -> None:
    """The last report may be a second old, so the instances that were started after it are added."""
    labels = [(container.label or "").partition("/") for container in app.containers.values()]
    available_length = MAX_CHECKPOINT
    for counts in app.status.tasks or ():
        if counts.running or not counts.stopped:
            indexes = {int(index) for name, _, index in labels if name == counts.name and index.isdecimal()}
            indexes |= _parse_indexes(counts.running_indexes) | _parse_indexes(counts.stopped_indexes)
            unfinished = counts.total - counts.succeeded - counts.failed
            counts.stopped = max(0, min(max(len(indexes), counts.stopped + counts.running), unfinished))
            text = format_indexes(indexes) if len(indexes) == counts.stopped else ""
            counts.stopped_indexes = text if 0 < len(text) <= available_length else None
            available_length -= len(counts.stopped_indexes or "")
        counts.running, counts.running_indexes = 0, None
