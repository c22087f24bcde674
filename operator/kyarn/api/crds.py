"""Generates the CustomResourceDefinitions from the models: `python -m kyarn.api.crds DIRECTORY`."""

import sys
from pathlib import Path
from typing import Any

import yaml
from pydantic import TypeAdapter

from kyarn.api import constants
from kyarn.api.access_tokens import AccessSpec
from kyarn.api.application import MUTABLE_FIELDS, ApplicationSpec
from kyarn.api.base import ApiModel, DnsLabel, build_cel_rules
from kyarn.api.constants import Json
from kyarn.api.queue import QueueSpec, QueueStatus
from kyarn.api.slot_pool import SlotPoolSpec, SlotPoolStatus
from kyarn.api.status import ApplicationStatus, AttemptSpec, AttemptStatus

_UNSUPPORTED_KEYWORDS = {"title", "$defs", "propertyNames"}


def _make_structural(node: Json, named_schemas: Json) -> Json:
    """Convert a JSON schema to a structural one: no references, no unions with null, one schema for a map's values."""
    node = dict(node)
    if "anyOf" in node:
        (option,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = option | node
    if "$ref" in node:
        node = named_schemas[node.pop("$ref").rpartition("/")[2]] | node
    if "patternProperties" in node:
        (node["additionalProperties"],) = node.pop("patternProperties").values()
    result: Json = {}
    for key, value in node.items():
        if key == "properties":
            result[key] = {name: _make_structural(child, named_schemas) for name, child in value.items()}
        elif key in {"items", "additionalProperties"} and isinstance(value, dict):
            result[key] = _make_structural(value, named_schemas)
        elif key == "description":
            result[key] = " ".join(value.split())
        elif key not in _UNSUPPORTED_KEYWORDS and key != "additionalProperties" and value is not None:
            result[key] = value
    return result


def _build_schema(model: type[ApiModel]) -> Json:
    schema = model.model_json_schema()
    return _make_structural(schema, schema.get("$defs", {}))


def _build_status_schema(model: type[ApiModel]) -> Json:
    # With defaults, the API server would show a state that the operator never stored.
    schema = _build_schema(model)
    for field in schema["properties"].values():
        field.pop("default", None)
    return schema


def _add_immutability_rules(spec: Json) -> Json:
    """Add a CEL rule that forbids changes to each field of `spec` that is not in MUTABLE_FIELDS."""
    mutable = ", ".join(field for field in MUTABLE_FIELDS if field in spec["properties"])
    for field in spec["properties"]:
        if field not in MUTABLE_FIELDS:
            rule = (
                f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || self.{field} == oldSelf.{field})"
            )
            message = (
                f"spec.{field} is immutable: delete the Application and create it again. Only {mutable} may change"
            )
            spec["x-kubernetes-validations"] += build_cel_rules((rule, message))["x-kubernetes-validations"]
    return spec


def _build_printer_columns(
    *columns: tuple[str, str, str], wide_columns: tuple[tuple[str, str, str], ...] = ()
) -> list[Json]:
    default_columns = [*columns, ("Age", "date", ".metadata.creationTimestamp")]
    return [
        {"name": name, "type": kind, "jsonPath": path} | ({} if index < len(default_columns) else {"priority": 1})
        for index, (name, kind, path) in enumerate([*default_columns, *wide_columns])
    ]


def _build_crd(
    kind: str,
    description: str,
    properties: Json,
    *,
    short_name: str | None = None,
    scope: str = "Namespaced",
    **version_fields: Any,
) -> Json:
    plural = f"{kind.lower()}s"
    optional_names = {"shortNames": [short_name], "categories": ["yarn"]} if short_name else {}
    schema = {"type": "object", "description": description, "required": ["spec"], "properties": properties}
    if "default" in properties["spec"]:
        del schema["required"]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{constants.GROUP}"},
        "spec": {
            "group": constants.GROUP,
            "scope": scope,
            "names": {"kind": kind, "plural": plural, "singular": kind.lower(), **optional_names},
            "versions": [
                {
                    "name": constants.VERSION,
                    "served": True,
                    "storage": True,
                    **version_fields,
                    "schema": {"openAPIV3Schema": schema},
                }
            ],
        },
    }


def build_crds() -> list[Json]:
    state, final = ("State", "string", ".status.state"), ("Final-Status", "string", ".status.finalStatus")
    return [
        _build_crd(
            "Application",
            "A program that runs to completion, with YARN's life cycle.",
            {
                "spec": _add_immutability_rules(_build_schema(ApplicationSpec)),
                "status": _build_status_schema(ApplicationStatus),
            },
            short_name="yapp",
            subresources={"status": {}},
            selectableFields=[{"jsonPath": path} for path in (".status.state", ".status.applicationId", ".spec.queue")],
            additionalPrinterColumns=_build_printer_columns(
                state,
                final,
                ("Attempt", "integer", ".status.attempt"),
                ("Progress", "integer", ".status.progress"),
                ("Queue", "string", ".status.queue"),
                wide_columns=(
                    ("Id", "string", ".status.applicationId"),
                    ("Type", "string", ".spec.type"),
                    ("Logs", "string", ".status.logAggregationStatus"),
                ),
            ),
        ),
        # No status subresource: only the operator writes attempts, and so it can create one with its status.
        _build_crd(
            "AppAttempt",
            "One attempt to run an Application's master. The operator writes it; users read it.",
            {"spec": _build_schema(AttemptSpec), "status": _build_status_schema(AttemptStatus)},
            short_name="yattempt",
            additionalPrinterColumns=_build_printer_columns(
                state,
                ("Exit", "integer", ".status.exitStatus"),
                ("Pod", "string", ".status.podName"),
                ("Node", "string", ".status.node"),
                wide_columns=(("Id", "string", ".status.attemptId"),),
            ),
        ),
        _build_crd(
            "SlotPool",
            "Pre-started pods, so that containers in this namespace start without waiting for a pod.",
            {"spec": _build_schema(SlotPoolSpec), "status": _build_status_schema(SlotPoolStatus)},
            short_name="ypool",
            subresources={
                "status": {},
                "scale": {"specReplicasPath": ".spec.size", "statusReplicasPath": ".status.ready"},
            },
            additionalPrinterColumns=_build_printer_columns(
                ("Size", "integer", ".spec.size"), ("Ready", "integer", ".status.ready")
            ),
        ),
        _build_crd(
            "Queue",
            "A share of the cluster, with the rules for the applications that run in it.",
            {
                "metadata": {"type": "object", "properties": {"name": TypeAdapter(DnsLabel).json_schema()}},
                "spec": _build_schema(QueueSpec) | {"default": {}},
                "status": _build_status_schema(QueueStatus),
            },
            short_name="yqueue",
            scope="Cluster",
            subresources={"status": {}},
            additionalPrinterColumns=_build_printer_columns(
                ("Parent", "string", ".spec.parent"),
                state,
                ("Valid", "string", '.status.conditions[?(@.type=="Valid")].status'),
                ("Running", "integer", ".status.runningApplications"),
                ("Waiting", "integer", ".status.waitingApplications"),
                ("CPU", "string", ".status.used.cpu"),
                ("Memory", "string", ".status.used.memory"),
            ),
        ),
        _build_crd("ReadToken", "Tokens for reading this namespace's logs.", {"spec": _build_schema(AccessSpec)}),
        _build_crd(
            "WriteToken",
            "Tokens for uploading files and running Unmanaged masters in this namespace.",
            {"spec": _build_schema(AccessSpec)},
        ),
    ]


class _NoAliasDumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True


def write_crds(directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for definition in build_crds():
        text = yaml.dump(definition, Dumper=_NoAliasDumper, sort_keys=False, width=120)
        header = "# Generated from operator/kyarn/api by `make generate`.\n"
        (directory / f"{definition['spec']['names']['plural']}.yaml").write_text(header + text)


if __name__ == "__main__":
    write_crds(Path(sys.argv[1]))
