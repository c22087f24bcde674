"""Generates the field reference from the resource models: `python hack/reference.py FILE`."""

import json
import re
import sys
from pathlib import Path

from kyarn.api.application import ApplicationSpec
from kyarn.api.base import ApiModel
from kyarn.api.constants import Json
from kyarn.api.quantities import QUANTITY_PATTERN
from kyarn.api.queue import QueueSpec, QueueStatus
from kyarn.api.slot_pool import SlotPoolSpec, SlotPoolStatus
from kyarn.api.status import ApplicationStatus, AttemptSpec, AttemptStatus

RESOURCES: dict[str, tuple[type[ApiModel], type[ApiModel]]] = {
    "Application": (ApplicationSpec, ApplicationStatus),
    "AppAttempt": (AttemptSpec, AttemptStatus),
    "SlotPool": (SlotPoolSpec, SlotPoolStatus),
    "Queue": (QueueSpec, QueueStatus),
}
HEADER = """\
<!-- Generated from operator/kyarn/api by `make generate`. -->
# Fields

This page lists every field of the resources in `kyarn.dev/v1alpha1`. `kubectl explain` prints the same descriptions.

A quantity has the same syntax as in a pod spec: `500m`, `2` or `4Gi`. A scalar is a string, a number or a boolean, and
kyarn converts it to a string.
"""
CONSTRAINT_FORMATS = {
    "minimum": "at least {:,}",
    "exclusiveMinimum": "over {:,}",
    "maximum": "at most {:,}",
    "maxLength": "up to {:,} characters",
    "maxItems": "up to {:,} items",
    "maxProperties": "up to {:,} keys",
}
# The reference omits these bounds, which only say that a number fits in 32 bits.
INT32_BOUNDS = {2**31 - 1, -(2**31)}


def escape_markdown(text: str) -> str:
    """Join `text` into one line for a table cell, and escape Markdown's special characters outside code spans."""
    parts = " ".join(text.split()).split("`")
    parts[::2] = [re.sub(r"[*<$]", r"\\\g<0>", part) for part in parts[::2]]
    return "`".join(parts).replace("|", r"\|")


class ReferencePage:
    def __init__(self) -> None:
        self.lines = [HEADER]
        self._definitions: Json = {}
        self._referenced_types: list[str] = []

    def _resolve_schema(self, node: Json) -> Json:
        """Return `node` without its null alternative, and with a reference to an enum inlined."""
        option: Json = next((choice for choice in node.get("anyOf", ()) if choice != {"type": "null"}), {})
        node = option | node
        target = self._definitions.get(node.get("$ref", "").rpartition("/")[2], {})
        return target | node if "enum" in target else node

    def _format_type(self, node: Json) -> str:
        node = self._resolve_schema(node)
        if "enum" in node:
            return ", ".join(f"`{value}`" for value in node["enum"])
        if "$ref" in node:
            name = node["$ref"].rpartition("/")[2]
            if name not in self._referenced_types:
                self._referenced_types.append(name)
            return f"[{name}](#{name.lower()})"
        if "items" in node:
            return f"list of {self._format_type(node['items'])}"
        values = next(iter(node.get("patternProperties", {}).values()), node.get("additionalProperties"))
        if isinstance(values, dict):
            return f"map of {self._format_type(values)}"
        if "type" not in node:
            return "quantity" if QUANTITY_PATTERN in node.get("pattern", "") else "scalar"
        return "time" if node.get("format") == "date-time" else str(node["type"])

    def _add_table(self, schema: Json) -> None:
        if description := schema.get("description"):
            self.lines.append(f"{escape_markdown(description)}\n")
        self.lines += ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
        rules = list(schema.get("x-kubernetes-validations", ()))
        for name, field in schema["properties"].items():
            node = self._resolve_schema(field)
            constraints = [
                text.format(node[key])
                for key, text in CONSTRAINT_FORMATS.items()
                if key in node and node[key] not in INT32_BOUNDS
            ]
            default = "" if node.get("default") is None else f"`{json.dumps(node['default'])}`"
            cells = (
                f"`{name}`",
                ", ".join([self._format_type(node), *constraints]),
                "required" if name in schema.get("required", ()) else default,
                escape_markdown(node["description"]),
            )
            self.lines.append(f"| {' | '.join(cells)} |")
            rules += [{"message": f"`{name}`: {rule['message']}"} for rule in node.get("x-kubernetes-validations", ())]
        if rules:
            self.lines += ["\nThe API server rejects invalid values with these messages:\n"]
            self.lines += [f"- {escape_markdown(rule['message'])}" for rule in rules]
        self.lines.append("")

    def add_resource(self, kind: str, *models: type[ApiModel]) -> None:
        self.lines.append(f"## {kind}\n")
        for section, model in zip(("spec", "status"), models, strict=True):
            schema = model.model_json_schema()
            self._definitions |= schema.get("$defs", {})
            self.lines.append(f"### {kind} {section}\n")
            self._add_table(schema)

    def add_nested_types(self) -> None:
        self.lines.append("## Nested types\n")
        for name in self._referenced_types:  # _add_table appends to this list during the loop
            self.lines.append(f"### {name}\n")
            self._add_table(self._definitions[name])


if __name__ == "__main__":
    page = ReferencePage()
    for kind, models in RESOURCES.items():
        page.add_resource(kind, *models)
    page.add_nested_types()
    Path(sys.argv[1]).write_text("\n".join(page.lines))
