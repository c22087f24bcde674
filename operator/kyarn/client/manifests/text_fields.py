"""Which fields of a manifest hold text, so that an unquoted `3.10`, `010` or `NO` in them stays as typed."""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

from kyarn.api.constants import GROUP


class FieldContext(Enum):
    """What a node's position in the manifest implies about the types of its scalars."""

    OBJECT = auto()
    """A Kubernetes object, or a list of them."""
    FIELDS = auto()
    """Within metadata or one of kyarn's specs, where a field's name gives its type."""
    TEXT = auto()
    """Every scalar in it is text, except that null means an absent field."""
    LITERAL = auto()
    """Every scalar in it is text, null too."""
    UNKNOWN = auto()


# Each name has this type wherever it occurs in kyarn's resources, in object metadata and in a pod's spec.
_TEXT_FIELDS = frozenset(
    """
    annotations claimName containerName content generateName hostname image indexes key labels masterShare matchLabels
    mountPath name namespace nodeName nodeSelector parent path pattern prefix priorityClassName queue runtimeClassName
    schedulerName script secretName serviceAccountName sha256 subPath subdomain type url value volumeAttributes
    workingDir
    """.split()  # noqa: SIM905
)
_LITERAL_FIELDS = frozenset(
    ("args", "command", "dependsOn", "exclude", "include", "namespaces", "parameters", "tags", "values")
)
_DATA_FIELDS = frozenset(("data", "stringData", "binaryData"))


def get_child_context(context: FieldContext, parent: Mapping[Any, Any], key: str) -> FieldContext:
    """The context of `parent[key]`, where `parent` has `context`."""
    if context is FieldContext.FIELDS:
        if key in _LITERAL_FIELDS:
            # `command: null` is an absent field, and `command: [echo, null]` has an argument.
            return FieldContext.LITERAL if isinstance(parent[key], (list, dict)) else FieldContext.UNKNOWN
        return FieldContext.TEXT if key in _TEXT_FIELDS else FieldContext.FIELDS
    if context is FieldContext.LITERAL and key in ("list", "grid") and not isinstance(parent[key], (list, dict)):
        return FieldContext.TEXT
    if context is not FieldContext.OBJECT:
        return context
    api_version, kind = str(parent.get("apiVersion")), str(parent.get("kind"))
    if key == "items" and kind.endswith("List"):
        return FieldContext.OBJECT
    if key == "metadata" or (key == "spec" and api_version.startswith(f"{GROUP}/")):
        return FieldContext.FIELDS
    if key in _DATA_FIELDS and api_version == "v1" and kind in ("ConfigMap", "Secret"):
        return FieldContext.TEXT
    return FieldContext.UNKNOWN
