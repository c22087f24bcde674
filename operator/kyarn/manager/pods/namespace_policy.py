"""Fits pods to their namespace's LimitRanges, ResourceQuotas and Pod Security level. No I/O."""

import functools
import math
from typing import NamedTuple

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.api.settings import Settings
from kyarn.manager.pods import pod_builder
from kyarn.scheduler import resource_math
from kyarn.scheduler.resource_math import ResourceList

_RESOURCES = ("cpu", "memory")
_ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"
# The limits of a container that must have one. Under a small quota they shrink, but not below _MIN_SIDECAR_LIMITS.
_MAIN_LIMITS = resource_math.parse_resources({"cpu": "1", "memory": "512Mi"})
_SIDECAR_LIMITS = resource_math.parse_resources({"cpu": "500m", "memory": "256Mi"})
_MIN_SIDECAR_LIMITS = resource_math.parse_resources({"cpu": "50m", "memory": "96Mi"})
_QUOTA_DIVISOR = 8


def _parse_cpu_and_memory(quantities: Json) -> ResourceList:
    return resource_math.parse_resources({name: quantities[name] for name in _RESOURCES if name in quantities})


class NamespacePolicy(NamedTuple):
    minimum: ResourceList = {}  # noqa: RUF012 - never changed
    maximum: ResourceList = {}  # noqa: RUF012
    default_limits: ResourceList = {}  # noqa: RUF012
    max_ratio: ResourceList = {}  # noqa: RUF012
    pod_minimum: ResourceList = {}  # noqa: RUF012
    total_limits: ResourceList = {}  # noqa: RUF012
    """Bounds on a sum of limits, from a quota or a LimitRange for pods. Every container must then have a limit."""
    restricted: bool = False

    def combine(self, other: NamespacePolicy) -> NamespacePolicy:
        return NamespacePolicy(
            minimum=resource_math.componentwise_max(self.minimum, other.minimum),
            maximum=resource_math.componentwise_min(self.maximum, other.maximum),
            default_limits=resource_math.componentwise_min(self.default_limits, other.default_limits),
            max_ratio=resource_math.componentwise_min(self.max_ratio, other.max_ratio),
            pod_minimum=resource_math.componentwise_max(self.pod_minimum, other.pod_minimum),
            total_limits=resource_math.componentwise_min(self.total_limits, other.total_limits),
            restricted=self.restricted or other.restricted,
        )

    def apply(self, spec: Json, settings: Settings) -> Json:
        """The pod spec with main and kyarn's containers fitted. Applying it twice changes nothing more."""
        if not any(self):
            return spec
        return spec | {
            field: [self._fit_container(container, settings) for container in spec[field]]
            for field in ("containers", "initContainers")
            if field in spec
        }

    def find_excess(self, spec: Json) -> str | None:
        for container in spec["containers"]:
            requests = _parse_cpu_and_memory(container.get("resources", {}).get("requests", {}))
            if name := resource_math.find_insufficient_resource(requests, self.maximum, {}):
                requested, maximum = (
                    resource_math.format_quantity(name, resources[name]) for resources in (requests, self.maximum)
                )
                return f"{name} {requested} can never fit: the max of the namespace's LimitRange is {maximum}"
        return None

    def _fit_container(self, container: Json, settings: Settings) -> Json:
        is_main = container["name"] == constants.MAIN_CONTAINER
        if not is_main and container["name"] not in {constants.SIDECAR_CONTAINER, pod_builder.SHELL_CONTAINER}:
            return container
        resources = container.get("resources", {})
        requests, limits = (dict(resources.get(field, {})) for field in ("requests", "limits"))
        declared_requests, declared_limits = _parse_cpu_and_memory(limits | requests), _parse_cpu_and_memory(limits)
        default_requests = _parse_cpu_and_memory(settings.default_requests)
        for name in _RESOURCES:
            request, limit = declared_requests.get(name, 0), declared_limits.get(name)
            if limit is None and (not is_main or request == default_requests.get(name)):
                request = min(request, self.maximum.get(name, request))
            request = max(request, self.minimum.get(name, 0), self.pod_minimum.get(name, 0) if is_main else 0)
            limit = self._choose_limit(name, is_main) if limit is None else limit
            if limit is not None:
                limit = max(limit, request)
                if limit != declared_limits.get(name):
                    limits[name] = _format_rounded_up(name, limit)
                if ratio := self.max_ratio.get(name):
                    request = max(request, math.ceil(limit * resource_math.MILLIS_PER_UNIT / ratio))
            if request != declared_requests.get(name, 0):
                requests[name] = _format_rounded_up(name, request)
        container = container | {"resources": resources | {"requests": requests, "limits": limits}}
        if self.restricted:
            container["securityContext"] = pod_builder.merge_patch(
                pod_builder.RESTRICTED_SECURITY_CONTEXT, container.get("securityContext", {})
            )
        return container

    def _choose_limit(self, name: str, is_main: bool) -> int | None:
        """None if the namespace neither requires a limit nor sets a default."""
        if not any(name in bounds for bounds in (self.default_limits, self.maximum, self.max_ratio, self.total_limits)):
            return None
        limit = (_MAIN_LIMITS if is_main else _SIDECAR_LIMITS)[name]
        if name in self.total_limits:
            limit = min(limit, self.total_limits[name] // (_QUOTA_DIVISOR * _get_unit(name)) * _get_unit(name))
        if is_main:
            limit = self.default_limits.get(name, limit)
        else:
            limit = max(min(limit, self.default_limits.get(name, limit)), _MIN_SIDECAR_LIMITS[name])
        return min(limit, self.maximum.get(name, limit))


def _get_unit(name: str) -> int:
    return 1 if name == "cpu" else resource_math.MILLIS_PER_UNIT


def _format_rounded_up(name: str, amount: int) -> str:
    return resource_math.format_quantity(name, math.ceil(amount / _get_unit(name)) * _get_unit(name))


NO_POLICY = NamespacePolicy()


def _read_limit_range(item: Json) -> NamespacePolicy:
    minimum, maximum, ratio = (
        _parse_cpu_and_memory(item.get(field, {})) for field in ("min", "max", "maxLimitRequestRatio")
    )
    if item["type"] == "Container":
        return NamespacePolicy(minimum, maximum, _parse_cpu_and_memory(item.get("default", {})), ratio)
    if item["type"] == "Pod":
        return NamespacePolicy(maximum=maximum, max_ratio=ratio, pod_minimum=minimum, total_limits=maximum)
    return NO_POLICY


class NamespacePolicies:
    def __init__(self) -> None:
        self.limit_ranges: dict[str, str] = {}
        """Each LimitRange's namespace, by UID."""
        self._quotas: dict[str, str] = {}
        self._by_namespace: dict[str, dict[str, NamespacePolicy]] = {}

    def get_policy(self, namespace: str) -> NamespacePolicy:
        return functools.reduce(NamespacePolicy.combine, self._by_namespace.get(namespace, {}).values(), NO_POLICY)

    def _set_policy(self, namespace: str, source: str, policy: NamespacePolicy) -> None:
        policies = self._by_namespace.setdefault(namespace, {})
        policies[source] = policy
        if not any(policy):
            del policies[source]
        if not policies:
            del self._by_namespace[namespace]

    def observe_limit_range(self, body: Json) -> None:
        metadata = body["metadata"]
        self.limit_ranges[metadata["uid"]] = metadata["namespace"]
        items = map(_read_limit_range, body.get("spec", {}).get("limits") or ())
        self._set_policy(
            metadata["namespace"], metadata["uid"], functools.reduce(NamespacePolicy.combine, items, NO_POLICY)
        )

    def observe_quota(self, body: Json) -> None:
        metadata, hard = body["metadata"], body.get("spec", {}).get("hard", {})
        self._quotas[metadata["uid"]] = metadata["namespace"]
        limits = {name: hard[f"limits.{name}"] for name in _RESOURCES if f"limits.{name}" in hard}
        self._set_policy(
            metadata["namespace"], metadata["uid"], NamespacePolicy(total_limits=_parse_cpu_and_memory(limits))
        )

    def remove(self, uid: str) -> None:
        if namespace := self.limit_ranges.pop(uid, None) or self._quotas.pop(uid, None):
            self._set_policy(namespace, uid, NO_POLICY)

    def observe_namespace(self, body: Json) -> None:
        metadata = body["metadata"]
        restricted = metadata.get("labels", {}).get(_ENFORCE_LABEL) == "restricted"
        self._set_policy(metadata["name"], _ENFORCE_LABEL, NamespacePolicy(restricted=restricted))

    def remove_namespace(self, name: str) -> None:
        self._set_policy(name, _ENFORCE_LABEL, NO_POLICY)
