"""Builds a slot's pod spec, and the defaults of every launch in that slot, from an application's fields. No I/O."""

import copy
import functools
import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kyarn.api import constants
from kyarn.api.application import Master
from kyarn.api.constants import Json
from kyarn.api.launch import CommandFields, EnvVar, FileSpec, PodFields
from kyarn.api.quantities import QUANTITY_PATTERN, parse_quantity
from kyarn.api.settings import Settings
from kyarn.manager.pods.cluster_capacity import compute_pod_size
from kyarn.scheduler.resource_math import ResourceList

GRACE_SECONDS = 30
FLUSH_SECONDS = 5
"""Added to the command's grace period, so that the sidecar can upload the last logs."""
SIDECAR_USER = 65532
SHELL_CONTAINER = "kyarn-shell"
SCRATCH_VOLUMES = ("kyarn-files", "kyarn-work", "kyarn-shm")
STATIC_SHELL_DIR = "/kyarn/shell"

# _BOOTSTRAP runs in the image's sh until the sidecar has installed the launcher. It is part of the shape hash.
_BUSYBOX = f"{constants.TOOLS_DIR}/busybox"
_LAUNCHER = f"{_BUSYBOX} sh {constants.TOOLS_DIR}/launcher"
_BOOTSTRAP = f"""trap exit TERM; until [ -d {constants.TOOLS_DIR}/ready ]; do sleep 0.02; done 2>/dev/null
eval "exec {_BUSYBOX} env -- `{_LAUNCHER} environ </proc/1/environ` {_LAUNCHER}" '"$@"'
"""

# The application's variables that the sidecar needs to download its files.
_LOCALIZER_VARIABLES = re.compile(r"(AWS_|HADOOP_|HDFS_).*|(?i:(https?|no)_proxy)|SSL_CERT_FILE")
_MERGE_KEYS = {
    "containers": "name",
    "initContainers": "name",
    "volumes": "name",
    "env": "name",
    "imagePullSecrets": "name",
    "volumeMounts": "mountPath",
}
RESTRICTED_SECURITY_CONTEXT = {
    "runAsNonRoot": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
_APPENDED_FIELDS = {"tolerations", "envFrom", "hostAliases"}


@dataclass(frozen=True)
class SlotTemplate:
    shape: str
    """Slots of one shape are interchangeable."""
    pod: Json
    resources: dict[str, str]
    launch: Json
    """The command, literal variables and files. They stay out of the pod, so that more launches share a shape."""
    file_storage: dict[str, int]
    """The bytes of each file that declares its `storage`, by name."""

    @functools.cached_property
    def size(self) -> ResourceList:
        """The resources that are charged to the queue."""
        return compute_pod_size(self.pod["spec"])

    @property
    def image(self) -> str:
        return str(self.pod["spec"]["containers"][1]["image"])


def merge_patch(base: Any, patch: Any, field: str = "") -> Any:
    """Merge `patch` into `base` like a strategic merge patch. The result shares their unchanged parts."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {name: merge_patch(base.get(name), value, name) for name, value in patch.items()}
    if isinstance(base, list) and isinstance(patch, list):
        if key := _MERGE_KEYS.get(field):
            merged = {item[key]: item for item in base}
            for item in patch:
                # A volume or a variable has a single source, so the later one replaces the earlier entirely.
                merged[item[key]] = merge_patch(merged.get(item[key]), item) if field.endswith("ontainers") else item
            return list(merged.values())
        if field in _APPENDED_FIELDS:
            return base + patch
    return patch


def build_command(fields: CommandFields) -> Json:
    command = {
        "argv": ["sh", "-c", fields.script] if fields.script else fields.command,
        "script": bool(fields.script),
        "workingDir": fields.working_dir,
        "retry": fields.retry and fields.retry.to_json_dict(),
    }
    return {name: value for name, value in command.items() if value}


def _split_env(variables: Iterable[EnvVar]) -> tuple[list[Json], dict[str, str]]:
    """Return the variables that the kubelet must resolve, and the literal ones."""
    by_name = {variable.name: variable for variable in variables}
    expands = any(re.search(r"\$[($]", variable.value or "") for variable in by_name.values())
    in_pod = {name: variable.to_json_dict() for name, variable in by_name.items() if expands or variable.value_from}
    return list(in_pod.values()), {
        name: variable.value or "" for name, variable in by_name.items() if name not in in_pod
    }


def _build_mount(volume: str, path: str, *, read_only: bool = True) -> Json:
    return {"name": volume, "mountPath": path} | ({"readOnly": True} if read_only else {})


def build_field_variable(name: str, path: str) -> Json:
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}}


def _build_kyarn_container(name: str, command: list[str], settings: Settings) -> Json:
    return {
        "name": name,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "command": command,
        "resources": settings.sidecar_resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": RESTRICTED_SECURITY_CONTEXT | {"runAsUser": SIDECAR_USER, "readOnlyRootFilesystem": True},
    }


class _FileVolumes:
    """The launch's file entries, and a volume for each ConfigMap and Secret that they refer to."""

    def __init__(self, files: Iterable[FileSpec]) -> None:
        self.volumes: list[Json] = []
        self.shared_mounts: list[Json] = []
        self.sidecar_mounts: list[Json] = []
        files = {file.name: file for file in files}.values()
        self.launch = [self._add_file(file) for file in files]
        self.storage = {file.name: int(parse_quantity(file.storage)) for file in files if file.storage}

    def _add_volume(self, source: Json, root: str, mounts: list[Json]) -> str:
        name, path = f"kyarn-file-{len(self.volumes)}", f"{root}/{len(self.volumes)}"
        self.volumes.append({"name": name, **source})
        mounts.append(_build_mount(name, path))
        return path

    def _add_file(self, file: FileSpec) -> Json:
        entry = {
            key: value
            for key, value in file.to_json_dict().items()
            if key not in {"configMap", "secret", "credentials", "storage"}
        }
        for kind, name_field, reference in (
            ("configMap", "name", file.config_map),
            ("secret", "secretName", file.secret),
        ):
            if reference:
                source: Json = {name_field: reference.name, "defaultMode": 0o555}
                if reference.key:
                    source["items"] = [{"key": reference.key, "path": reference.key}]
                path = self._add_volume({kind: source}, constants.MOUNTS_DIR, self.shared_mounts)
                entry["origin"] = f"{kind}/{reference.name}/{reference.key or ''}"
                entry["mounted"] = f"{path}/{reference.key}" if reference.key else path
        if file.credentials:
            secret = {"secret": {"secretName": file.credentials.name}}
            entry["credentialsDir"] = self._add_volume(secret, constants.CREDENTIALS_DIR, self.sidecar_mounts)
        return entry


def _build_resources(requested: Mapping[str, str], template_resources: Json, settings: Settings) -> Json:
    requests, limits = dict(template_resources.get("requests", {})), dict(template_resources.get("limits", {}))
    requests |= requested
    limits |= {name: amount for name, amount in requested.items() if name != "cpu"}
    for name, amount in settings.default_requests.items():
        if name not in limits:  # with only a limit, Kubernetes requests as much
            requests.setdefault(name, amount)
    return template_resources | {"requests": limits | requests} | ({"limits": limits} if limits else {})


def _build_sidecar(main: Json, files: _FileVolumes, settings: Settings, ca: str) -> Json:
    sidecar_paths = {
        mount["mountPath"]: f"{constants.VOLUMES_DIR}/{index}"
        for index, mount in enumerate(main.get("volumeMounts", []))
    }
    read_only_mounts = [
        mount | _build_mount(mount["name"], sidecar_paths[mount["mountPath"]]) for mount in main.get("volumeMounts", [])
    ]
    prefix = constants.APP_ENV_PREFIX
    return _build_kyarn_container(constants.SIDECAR_CONTAINER, ["python", "-I", "-m", "kyarn.sidecar"], settings) | {
        "env": [
            {"name": "KYARN_OPERATOR", "value": f"{settings.operator_host}:{settings.sidecar_port}"},
            {"name": "KYARN_CA", "value": ca},
            {"name": "KYARN_POD_TOKEN", "value": f"{constants.PRIVATE_DIR}/token"},
            {"name": "KYARN_VOLUMES", "value": json.dumps(sidecar_paths)},
            *([{"name": "KYARN_SHARED_IMAGE", "value": "1"}] if main["image"] == settings.image else []),
            build_field_variable("KYARN_POD_UID", "metadata.uid"),
            build_field_variable("KYARN_POD_IP", "status.podIP"),
            build_field_variable("KYARN_NODE", "spec.nodeName"),
            *(
                variable | {"name": prefix + variable["name"]}
                for variable in main.get("env", [])
                if _LOCALIZER_VARIABLES.fullmatch(variable["name"])
            ),
        ],
        "envFrom": [source | {"prefix": f"{prefix}{source.get('prefix', '')}"} for source in main.get("envFrom", [])],
        "volumeMounts": [
            _build_mount("kyarn-private", constants.PRIVATE_DIR),
            _build_mount("kyarn-files", constants.FILES_DIR, read_only=False),
            _build_mount("kyarn-work", constants.WORK_DIR, read_only=False),
            *files.shared_mounts,
            *files.sidecar_mounts,
            # The sidecar has none of the variables that a subPathExpr refers to.
            *(mount for mount in read_only_mounts if "subPathExpr" not in mount),
        ],
    }


def _normalize_quantities(node: Any, is_quantity: bool = False) -> Any:
    """Normalize the quantities in `node`, so that a pool of 1Gi serves an ask for 1024Mi."""
    if isinstance(node, dict):
        return {
            name: _normalize_quantities(child, is_quantity or name in {"resources", "sizeLimit"})
            for name, child in node.items()
        }
    if isinstance(node, list):
        return [_normalize_quantities(child) for child in node]
    return (
        str(parse_quantity(str(node)).normalize())
        if is_quantity and re.fullmatch(QUANTITY_PATTERN, str(node))
        else node
    )


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:20]


def build_slot_template(
    layers: Sequence[PodFields], resources: Mapping[str, str], launch: Json, settings: Settings, ca: str
) -> SlotTemplate:
    """Build the slot template. Each layer's fields override those of the earlier layers."""
    template: Json = {
        "metadata": {},
        "spec": {"containers": [{"name": constants.SIDECAR_CONTAINER}, {"name": constants.MAIN_CONTAINER}]},
    }
    for layer in layers:
        template = merge_patch(template, layer.pod_template or {})
        if layer.image:
            template = merge_patch(
                template, {"spec": {"containers": [{"name": constants.MAIN_CONTAINER, "image": layer.image}]}}
            )
    spec = template["spec"]
    sidecar_fields, main, *extra_containers = spec["containers"]

    pod_env, literal_env = _split_env(variable for layer in layers for variable in layer.env or ())
    files = _FileVolumes(file for layer in layers for file in layer.files or ())
    default_image = {"image": settings.default_image or settings.image, "imagePullPolicy": settings.image_pull_policy}
    main = merge_patch(main if "image" in main else default_image | main, {"env": pod_env})
    if main["image"] == settings.image and spec.get("securityContext", {}).get("runAsUser") != 0:
        main.setdefault("securityContext", RESTRICTED_SECURITY_CONTEXT)  # kyarn's image needs no more privileges
    main["resources"] = _build_resources(resources, main.get("resources", {}), settings)
    if isinstance(layers[-1], Master) and (secret := layers[-1].launch_context):
        files.volumes.append({"name": "kyarn-launch", "secret": {"secretName": secret.name}})
        files.sidecar_mounts.append(_build_mount("kyarn-launch", constants.LAUNCH_DIR))
    # Two tasks may mount different volumes at one path, and so mean different files by one file: URL.
    mounted_names = {mount["name"] for mount in main.get("volumeMounts", [])}
    if mounted_volumes := [volume for volume in spec.get("volumes", []) if volume["name"] in mounted_names]:
        origin = _hash_json([mounted_volumes, main["volumeMounts"]])
        for file in files.launch:
            if file.get("url", "").strip().lower().startswith(("file:", "/")):
                file["origin"] = origin
    sidecar = merge_patch(_build_sidecar(main, files, settings, ca), sidecar_fields)

    token = {"serviceAccountToken": {"audience": constants.TOKEN_AUDIENCE, "path": "token"}}
    volumes = [
        {"name": "kyarn-private", "projected": {"sources": [token]}},
        {"name": "kyarn-files", "emptyDir": {}},
        {"name": "kyarn-work", "emptyDir": {}},
        *files.volumes,
    ]
    mounts = [
        _build_mount("kyarn-files", constants.FILES_DIR),
        _build_mount("kyarn-work", constants.WORK_DIR, read_only=False),
        *files.shared_mounts,
    ]
    shm_path = "/dev/shm"  # the container runtime's default has 64 MiB, whatever the container's size
    if spec.get("hostIPC") or any(mount["mountPath"].rstrip("/") == shm_path for mount in main.get("volumeMounts", [])):
        shm_path = ""
    else:
        limit = main["resources"].get("limits", {}).get("memory")
        volumes.append(
            {"name": "kyarn-shm", "emptyDir": {"medium": "Memory"} | ({"sizeLimit": limit} if limit else {})}
        )
        mounts.append(_build_mount("kyarn-shm", shm_path, read_only=False))
    launcher_fields = {
        "command": ["/bin/sh", "-c", _BOOTSTRAP, "kyarn", constants.WORK_DIR, constants.TERMINATION_LOG, shm_path],
        "terminationMessagePath": constants.TERMINATION_LOG,
        "volumeMounts": mounts,
    }

    grace_seconds = spec.get("terminationGracePeriodSeconds", GRACE_SECONDS)
    defaults = {"enableServiceLinks": False, "automountServiceAccountToken": "serviceAccountName" in spec}
    spec = merge_patch(
        defaults | spec,
        {"volumes": volumes, "imagePullSecrets": [{"name": name} for name in settings.image_pull_secrets]},
    )
    spec |= {
        "containers": [
            sidecar,
            merge_patch(main, launcher_fields),
            *extra_containers,
        ],  # the kubelet starts them in order, and main waits
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": grace_seconds + FLUSH_SECONDS,
    }
    metadata = {field: template["metadata"].get(field, {}) for field in ("labels", "annotations")}
    pod = {"metadata": metadata, "spec": spec}
    return SlotTemplate(
        shape=_hash_json(_normalize_quantities(pod)),
        pod=pod,
        resources={name: str(amount) for name, amount in main["resources"]["requests"].items()},
        launch=launch | {"env": literal_env, "files": files.launch, "graceSeconds": grace_seconds},
        file_storage=files.storage,
    )


def add_static_shell(spec: Json, settings: Settings) -> Json:
    """For an image with no /bin/sh. The init container costs about a second, so only such images get one."""
    spec = copy.deepcopy(spec)
    main, shell = spec["containers"][1], f"{STATIC_SHELL_DIR}/sh"
    main["command"][0] = shell
    main["volumeMounts"].append(_build_mount("kyarn-shell", STATIC_SHELL_DIR))
    init = _build_kyarn_container(SHELL_CONTAINER, ["cp", "/usr/bin/busybox", shell], settings)
    init["volumeMounts"] = [_build_mount("kyarn-shell", STATIC_SHELL_DIR, read_only=False)]
    return dict(merge_patch(spec, {"initContainers": [init], "volumes": [{"name": "kyarn-shell", "emptyDir": {}}]}))
