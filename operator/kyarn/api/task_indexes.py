"""Counts and indexes a task's instances. It imports no pydantic, so the built-in master and the CLI can load it."""

import math
from collections.abc import Iterable, Mapping
from typing import Any


def count_instances(instances: int | None, parameters: Mapping[str, Any] | None) -> int:
    """Return a task's instance count from its `instances` and `parameters` fields, ignoring `indexes`."""
    if not parameters:
        return instances or 1
    if points := parameters.get("list"):
        return len(points)
    return math.prod(map(len, (parameters.get("grid") or {}).values()))


def parse_index_ranges(indexes: str | None) -> list[range]:
    """Return the ranges in a list of indexes such as 3,17-19."""
    parts = (part.partition("-") for part in (indexes.split(",") if indexes else ()))
    return [range(int(first), int(last or first) + 1) for first, _, last in parts]


def format_indexes(indexes: Iterable[int]) -> str:
    """Format indexes as a list such as 3,17-19."""
    runs: list[list[int]] = []
    for index in sorted(indexes):
        if runs and runs[-1][1] == index - 1:
            runs[-1][1] = index
        else:
            runs.append([index, index])
    return ",".join(str(first) if first == last else f"{first}-{last}" for first, last in runs)


def get_instance_parameters(parameters: Mapping[str, Any], index: int) -> dict[str, Any]:
    """Return the parameters of the instance `index`. In a grid, the alphabetically last variable changes fastest."""
    if points := parameters.get("list"):
        return dict(points[index])
    values = {}
    for name, choices in sorted((parameters.get("grid") or {}).items(), reverse=True):
        index, choice = divmod(index, len(choices))
        values[name] = choices[choice]
    return dict(reversed(values.items()))
