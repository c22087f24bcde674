"""Adds to a pod the storage for its files: a view of the node's tree cache, or a request for disk space. No I/O.

Neither is part of the slot's shape, since any pod can localize any file.
"""

import math

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.manager.pods.pod_builder import SlotTemplate, build_field_variable, merge_patch

TREES_CLAIM = "kyarn-trees"
MIN_REQUEST_BYTES = 1 << 30
"""Platforms that limit a pod without a request, such as GKE Autopilot, allow this much."""
SCRATCH_FACTOR = 1.25
"""The request also covers logs and temporary files."""
_RESOURCE = "ephemeral-storage"


def has_shareable_files(template: SlotTemplate) -> bool:
    return any("url" in file and not file["name"].endswith("*") for file in template.launch["files"])


def add_tree_view(spec: Json) -> Json:
    """The claim is of a directory on each node, with a subdirectory for each of the namespace's pods."""
    mount = {"name": TREES_CLAIM, "mountPath": constants.TREES_DIR, "readOnly": True, "subPathExpr": "$(KYARN_POD_UID)"}
    fields = {"volumeMounts": [mount], "env": [build_field_variable("KYARN_POD_UID", "metadata.uid")]}
    patch = {
        "volumes": [{"name": TREES_CLAIM, "persistentVolumeClaim": {"claimName": TREES_CLAIM, "readOnly": True}}],
        "containers": [{"name": name, **fields} for name in (constants.SIDECAR_CONTAINER, constants.MAIN_CONTAINER)],
    }
    return dict(merge_patch(spec, patch))


def add_storage_request(spec: Json, template: SlotTemplate, *, has_tree_view: bool) -> Json:
    """Requests the declared space of the files that the pod copies, unless its spec has a request of its own."""
    copied_bytes = sum(size for name, size in template.file_storage.items() if name.endswith("*") or not has_tree_view)
    if copied_bytes <= MIN_REQUEST_BYTES or _RESOURCE in template.resources:
        return spec
    requests = {_RESOURCE: f"{math.ceil(copied_bytes * SCRATCH_FACTOR / (1 << 20))}Mi"}
    main = {"name": constants.MAIN_CONTAINER, "resources": {"requests": requests}}
    return dict(merge_patch(spec, {"containers": [main]}))
