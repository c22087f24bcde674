"""Lets the sidecar of a pool's pod verify that the pod's ConfigMaps and Secrets have not changed. No I/O.

The operator cannot read them. So each is projected into a volume of the sidecar, beside the annotation that an adoption
sets. The kubelet updates such a volume atomically: once it shows the adopter, its data is as recent as the adoption.
"""

from collections.abc import Iterator
from typing import NamedTuple

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.manager.pods.pod_builder import merge_patch

_VOLUME_PREFIX = "kyarn-source-"
_KINDS = ("configMap", "secret")
_ADOPTER_FIELD = {"fieldPath": f"metadata.annotations['{constants.ADOPTER_ANNOTATION}']"}
_ADOPTER_SOURCE = {"downwardAPI": {"items": [{"path": constants.ADOPTER_FILE, "fieldRef": _ADOPTER_FIELD}]}}


class _Reference(NamedTuple):
    kind: str
    name: str | None
    key: str | None
    """None for all keys."""


def _iterate_references(spec: Json) -> Iterator[_Reference]:
    containers = [*spec["containers"], *spec.get("initContainers", ())]
    projections = [source for volume in spec["volumes"] for source in volume.get("projected", {}).get("sources", ())]
    for kind in _KINDS:
        for container in containers:
            for variable in container.get("env", ()):
                if selector := variable.get("valueFrom", {}).get(f"{kind}KeyRef"):
                    yield _Reference(kind, selector.get("name"), selector.get("key"))
            for source in container.get("envFrom", ()):
                if selector := source.get(f"{kind}Ref"):
                    yield _Reference(kind, selector.get("name"), None)
        for volume in (*spec["volumes"], *projections):
            if source := volume.get(kind):
                for item in source.get("items") or [{}]:
                    yield _Reference(kind, source.get("name") or source.get("secretName"), item.get("key"))


def add_source_volumes(spec: Json) -> Json:
    keys_by_object: dict[tuple[str, str | None], set[str | None]] = {}
    for kind, name, key in _iterate_references(spec):
        keys_by_object.setdefault((kind, name), set()).add(key)
    volumes, mounts = [], []
    for index, ((kind, name), keys) in enumerate(keys_by_object.items()):
        source: Json = {"name": name, "optional": True}
        if None not in keys:
            source["items"] = [{"key": key, "path": key} for key in sorted(filter(None, keys))]
        volume_name = f"{_VOLUME_PREFIX}{index}"
        volumes.append({"name": volume_name, "projected": {"sources": [{kind: source}, _ADOPTER_SOURCE]}})
        mounts.append({"name": volume_name, "mountPath": f"{constants.SOURCES_DIR}/{index}", "readOnly": True})
    sidecar = {"name": constants.SIDECAR_CONTAINER, "volumeMounts": mounts}
    return dict(merge_patch(spec, {"volumes": volumes, "containers": [sidecar]}))


def has_source_volumes(spec: Json) -> bool:
    return any(volume["name"].startswith(_VOLUME_PREFIX) for volume in spec.get("volumes", ()))
