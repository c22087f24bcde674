"""Arithmetic on resource lists: maps from a resource name to an amount.

Amounts are integer thousandths of a unit, so sums are exact. In a list that is used as a maximum, a missing resource
is unlimited. In any other list it is zero.
"""

import math
from collections.abc import Iterable, Mapping

from kyarn.api.quantities import parse_quantity

ResourceList = dict[str, int]
MILLIS_PER_UNIT = 1000


def parse_resources(resources: Mapping[str, object]) -> ResourceList:
    """Convert Kubernetes quantities, such as `500m` and `2Gi`, rounding up."""
    return {name: math.ceil(parse_quantity(str(text)) * MILLIS_PER_UNIT) for name, text in resources.items()}


def add_in_place(total: ResourceList, addend: ResourceList, factor: int = 1) -> None:
    """Add `factor` times `addend` to `total`. A resource whose sum is zero is removed."""
    for name, amount in addend.items():
        if value := total.get(name, 0) + amount * factor:
            total[name] = value
        else:
            total.pop(name, None)


def add_resources(base: ResourceList, addend: ResourceList, factor: int = 1) -> ResourceList:
    """Return `base + factor * addend` as a new list."""
    total = dict(base)
    add_in_place(total, addend, factor)
    return total


def sum_resources(addends: Iterable[ResourceList]) -> ResourceList:
    total: ResourceList = {}
    for addend in addends:
        add_in_place(total, addend)
    return total


def componentwise_min(*limits: ResourceList) -> ResourceList:
    """Return the strictest limit for each resource. A missing resource counts as unlimited."""
    return {name: min(other[name] for other in limits if name in other) for limit in limits for name in limit}


def componentwise_max(*sizes: ResourceList) -> ResourceList:
    """Return the largest amount of each resource. A missing resource counts as zero."""
    return {name: max(other.get(name, 0) for other in sizes) for size in sizes for name in size}


def find_insufficient_resource(required: ResourceList, maximum: ResourceList, used: ResourceList) -> str | None:
    """Return the name of a resource for which `used + required` exceeds `maximum`, or None if `required` fits."""
    for name, amount in required.items():
        if name in maximum and used.get(name, 0) + amount > maximum[name]:
            return name
    return None


def get_dominant_share(used: ResourceList, total: ResourceList) -> float:
    """Return the largest ratio `used / total` of any one resource."""
    return max((amount / total[name] for name, amount in used.items() if total.get(name)), default=0.0)


def format_quantity(name: str, amount: int) -> str:
    """Format an amount of the resource `name` as a Kubernetes quantity."""
    if amount % MILLIS_PER_UNIT and name.endswith("cpu"):
        return f"{amount}m"
    units = amount // MILLIS_PER_UNIT
    if units and name.removeprefix("limits.").startswith(("memory", "ephemeral-storage", "hugepages-")):
        for power, suffix in (40, "Ti"), (30, "Gi"), (20, "Mi"), (10, "Ki"):
            if units % (1 << power) == 0:
                return f"{units >> power}{suffix}"
    return str(units)


def format_resources(resources: ResourceList) -> dict[str, str]:
    """Format resources for display. Omit the `limits.*` entries, which only a ResourceQuota counts."""
    return {
        name: format_quantity(name, amount)
        for name, amount in sorted(resources.items())
        if not name.startswith("limits.")
    }
