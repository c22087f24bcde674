"""The filter of an application list, for both RPC and REST."""

import itertools
from collections.abc import Collection, Iterable
from typing import NamedTuple

from kyarn.gateway.reports import ApplicationReport

TimeRange = tuple[int, int | None]
"""Inclusive bounds in epoch milliseconds. None means no upper bound."""


def _matches_any(choices: set[str], *values: str) -> bool:
    return not choices or not choices.isdisjoint(map(str.lower, values))


def _is_in_range(time_range: TimeRange, value: int) -> bool:
    return time_range[0] <= value and (time_range[1] is None or value <= time_range[1])


class ApplicationFilter(NamedTuple):
    """A report must match every field that is set. A collection matches if any element does, ignoring case."""

    types: Collection[str] = ()
    states: Collection[str] = ()
    final_statuses: Collection[str] = ()
    users: Collection[str] = ()
    queues: Collection[str] = ()
    """Names, not paths."""
    tags: Collection[str] = ()
    name: str | None = None
    start_range: TimeRange = (0, None)
    finish_range: TimeRange = (0, None)
    limit: int | None = None

    def select_reports(self, reports: Iterable[ApplicationReport]) -> list[ApplicationReport]:
        criteria = self.types, self.states, self.final_statuses, self.users, self.queues, self.tags
        types, states, final_statuses, users, queues, tags = (set(map(str.lower, choices)) for choices in criteria)
        matching = (
            report
            for report in reports
            if _matches_any(types, report.type)
            and _matches_any(states, report.state)
            and _matches_any(final_statuses, report.final_status)
            and _matches_any(users, report.user)
            and _matches_any(queues, report.queue)
            and _matches_any(tags, *report.tags)
            and _is_in_range(self.start_range, report.start_time)
            and _is_in_range(self.finish_range, report.finish_time)
            and self.name in (None, report.name)
        )
        return list(itertools.islice(matching, None if self.limit is None else max(self.limit, 0)))
