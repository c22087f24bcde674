"""Parses Kubernetes quantities without the client library, whose import takes half a second."""

import functools
import re
from decimal import Decimal

QUANTITY_PATTERN = r"^([0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"
_DECIMAL_EXPONENTS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}


@functools.lru_cache(maxsize=1024)
def parse_quantity(text: str) -> Decimal:
    match = re.fullmatch(QUANTITY_PATTERN, text)
    if not match:
        raise ValueError(f"{text!r} is not a quantity; write it as in a pod, such as 500m, 2 or 4Gi")
    number, suffix = Decimal(match[1]), match[2] or ""
    if suffix.endswith("i"):
        return number * Decimal(1024) ** ("KMGTPE".index(suffix[0]) + 1)
    return number.scaleb(_DECIMAL_EXPONENTS[suffix] if suffix in _DECIMAL_EXPONENTS else int(suffix[1:]))


def sum_cpu_and_memory(resource_lists: list[dict[str, str]]) -> dict[str, str]:
    """Return the total CPU and the total memory, as decimal strings."""
    return {
        name: f"{sum((parse_quantity(resources.get(name, '0')) for resources in resource_lists), Decimal()):f}"
        for name in ("cpu", "memory")
    }


def is_container_resource(name: str) -> bool:
    """Whether `name` is a resource that a container can request."""
    return name in {"cpu", "memory", "ephemeral-storage"} or "/" in name or name.startswith("hugepages-")
