"""Validates podTemplate. It may set any field of a pod, except the few that would break a slot."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, WithJsonSchema
from pydantic.alias_generators import to_camel

from kyarn.api import constants
from kyarn.api.base import build_cel_rules
from kyarn.api.constants import Json
from kyarn.api.quantities import parse_quantity

VOLUME_PREFIX = "kyarn-"
MAX_DEPTH = 32
_SHARED_PID_ERROR = "remove shareProcessNamespace and hostPID: stopping a command signals every process that it can see"
_RESTART_POLICY_ERROR = "remove restartPolicy: use maxAttempts, maxRetries or retry"


def _check_quantity(value: object) -> object:
    parse_quantity(str(value))
    return value


_Quantities = dict[str, Annotated[object, AfterValidator(_check_quantity)]]


class _PodField(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow", defer_build=True)


class _NamedItem(_PodField):
    name: str


class _VolumeMount(_NamedItem):
    mount_path: str


class _ResourceRequirements(_PodField):
    model_config = ConfigDict(extra="forbid")

    requests: _Quantities = {}
    limits: _Quantities = {}
    claims: list[_NamedItem] = []


class _TemplateEnvVar(_NamedItem):
    value: str = ""


class _EnvFromSource(_PodField):
    prefix: str = ""


class _SecurityContext(_PodField):
    run_as_user: int = 0
    run_as_group: int = 0
    fs_group: int = 0


class _TemplateContainer(_NamedItem):
    image: str = ""
    env: list[_TemplateEnvVar] = []
    env_from: list[_EnvFromSource] = []
    volume_mounts: list[_VolumeMount] = []
    resources: _ResourceRequirements | None = None
    security_context: _SecurityContext | None = None


class _NodeSelectorRequirement(_PodField):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] = []


class _NodeSelectorTerm(_PodField):
    match_expressions: list[_NodeSelectorRequirement] = []
    match_fields: list[_NodeSelectorRequirement] = []


class _NodeSelector(_PodField):
    node_selector_terms: list[_NodeSelectorTerm]


class _NodeAffinity(_PodField):
    required_during_scheduling_ignored_during_execution: _NodeSelector | None = None
    preferred_during_scheduling_ignored_during_execution: list[_PodField] = []


class _Affinity(_PodField):
    node_affinity: _NodeAffinity | None = None


class _Toleration(_PodField):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class _TemplateSpec(_PodField):
    containers: list[_TemplateContainer] = []
    init_containers: list[_TemplateContainer] = []
    volumes: list[_NamedItem] = []
    security_context: _SecurityContext | None = None
    image_pull_secrets: list[_NamedItem] = []
    termination_grace_period_seconds: int = 0
    active_deadline_seconds: int = 0
    resources: _ResourceRequirements | None = None
    overhead: _Quantities = {}
    node_selector: dict[str, str] = {}
    affinity: _Affinity | None = None
    tolerations: list[_Toleration] = []
    host_aliases: list[_PodField] = []


class _TemplateMetadata(_PodField):
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _Template(_PodField):
    """The fields that the operator reads. The API server validates the rest when the pod is created."""

    metadata: _TemplateMetadata = _TemplateMetadata.model_construct()
    spec: _TemplateSpec = _TemplateSpec.model_construct()


def _remove_nulls(node: Any, depth: int = 0) -> Any:
    """Kubernetes reads a null field as an absent one."""
    if depth > MAX_DEPTH:
        raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(node, dict):
        return {name: _remove_nulls(value, depth + 1) for name, value in node.items() if value is not None}
    return [_remove_nulls(item, depth + 1) for item in node] if isinstance(node, list) else node


def _validate_template(template: Json) -> Json:
    template = dict(_remove_nulls(template))
    spec = _Template.model_validate(template, strict=True).spec
    extra = spec.model_extra or {}
    if extra.get("shareProcessNamespace") or extra.get("hostPID"):
        raise ValueError(_SHARED_PID_ERROR)
    if extra.get("restartPolicy", "Never") != "Never":
        raise ValueError(_RESTART_POLICY_ERROR)
    mounts = [mount for container in (*spec.containers, *spec.init_containers) for mount in container.volume_mounts]
    for volume in (*spec.volumes, *mounts):
        if volume.name.startswith(VOLUME_PREFIX):
            raise ValueError(f"rename the volume {volume.name}: names that start with {VOLUME_PREFIX} are kyarn's")
    for container in spec.containers:
        fields = container.model_fields_set - {"name"}
        if container.name == constants.MAIN_CONTAINER and (
            reserved_fields := fields & {"command", "args", "restartPolicy"}
        ):
            raise ValueError(f"remove {min(reserved_fields)} from the container main: use script, command and retry")
        if container.name == constants.SIDECAR_CONTAINER and fields - {"resources"}:
            raise ValueError("only resources may be set on the container sidecar")
    return template


_OPEN_OBJECT = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SCHEMA: Json = {
    "type": "object",
    "properties": {
        "metadata": {**_OPEN_OBJECT, "description": "Labels and annotations for the pod."},
        "spec": {
            **_OPEN_OBJECT,
            "description": "Any fields of a pod's spec. Containers, volumes and variables are merged by name.",
            "properties": {
                "shareProcessNamespace": {"type": "boolean", "description": "May not be true."},
                "hostPID": {"type": "boolean", "description": "May not be true."},
                "restartPolicy": {"type": "string", "maxLength": 16, "description": "May only be Never."},
            },
            **build_cel_rules(
                ("!has(self.shareProcessNamespace) || !self.shareProcessNamespace", _SHARED_PID_ERROR),
                ("!has(self.hostPID) || !self.hostPID", _SHARED_PID_ERROR),
                ("!has(self.restartPolicy) || self.restartPolicy == 'Never'", _RESTART_POLICY_ERROR),
            ),
        },
    },
}

PodTemplate = Annotated[Json, AfterValidator(_validate_template), WithJsonSchema(_SCHEMA)]
