"""The capacity available to kyarn: the nodes and each namespace's ResourceQuotas, minus the foreign pods.

A foreign pod is any pod that is not a slot and has not ended.
"""

import functools
import operator
from collections.abc import Iterable
from typing import NamedTuple

from kyarn.api.constants import Json
from kyarn.manager.pods.node_affinity import ZONE_LABEL
from kyarn.scheduler import resource_math
from kyarn.scheduler.resource_math import ResourceList

# Taints that make a node unavailable. Other taints dedicate a node to certain pods, which may be kyarn's.
_UNAVAILABLE_TAINTS = (
    "node.kubernetes.io/",
    "node-role.kubernetes.io/",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/",
)
_STANDARD_RESOURCES = {"cpu", "memory", "ephemeral-storage", "pods"}


def _parse_requirements(resources: Json) -> ResourceList:
    limits = {
        f"limits.{name}": amount for name, amount in resources.get("limits", {}).items() if name in _STANDARD_RESOURCES
    }
    # With only a limit, Kubernetes requests as much.
    return resource_math.parse_resources(resources.get("limits", {}) | resources.get("requests", {}) | limits)


@functools.lru_cache(maxsize=4096)
def _intern_size(size: frozenset[tuple[str, int]]) -> ResourceList:
    return dict(sorted(size))


def compute_pod_size(spec: Json) -> ResourceList:
    """Return the pod's requests as kube-scheduler and ResourceQuota count them. The result is shared: do not modify
    it."""
    running: ResourceList = {}
    peak: ResourceList = {}
    for container in spec.get("initContainers", ()):
        with_container = resource_math.add_resources(running, _parse_requirements(container.get("resources", {})))
        peak = resource_math.componentwise_max(peak, with_container)
        if container.get("restartPolicy") == "Always":
            running = with_container
    for container in spec["containers"]:
        resource_math.add_in_place(running, _parse_requirements(container.get("resources", {})))
    size = resource_math.componentwise_max(running, peak) | _parse_requirements(spec.get("resources", {}))
    resource_math.add_in_place(size, resource_math.parse_resources(spec.get("overhead", {}) | {"pods": 1}))
    return _intern_size(frozenset(item for item in size.items() if item[1]))


def _matches_requirement(requirement: Json, node_values: dict[str, str]) -> bool:
    value, values, kind = node_values.get(requirement["key"]), requirement.get("values") or [], requirement["operator"]
    if kind in {"Gt", "Lt"}:
        compare = operator.gt if kind == "Gt" else operator.lt
        try:
            return bool(compare(int(value or ""), int(values[0])))
        except ValueError, IndexError:
            return False
    is_match = value is not None if kind in {"Exists", "DoesNotExist"} else value in values
    return is_match == (kind in {"Exists", "In"})


def _tolerates_taint(toleration: Json, taint: Json) -> bool:
    return all(toleration.get(field) in {None, "", taint[field]} for field in ("key", "effect")) and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


class ClusterNode(NamedTuple):
    name: str
    labels: dict[str, str]
    taints: list[Json]
    allocatable: ResourceList

    @property
    def zone(self) -> str | None:
        return self.labels.get(ZONE_LABEL)

    @property
    def is_unavailable(self) -> bool:
        """Whether the node is cordoned, not ready, being removed, or part of the control plane."""
        return any(taint["key"].startswith(_UNAVAILABLE_TAINTS) for taint in self.taints)

    def accepts_pod(self, spec: Json) -> bool:
        """Check the node selector, node affinity and taints: enough to tell where preemption could help the pod."""
        affinity = (spec.get("affinity") or {}).get("nodeAffinity") or {}
        terms = (affinity.get("requiredDuringSchedulingIgnoredDuringExecution") or {}).get("nodeSelectorTerms") or [{}]
        return (
            (spec.get("nodeSelector") or {}).items() <= self.labels.items()
            and all(
                any(_tolerates_taint(toleration, taint) for toleration in spec.get("tolerations") or ())
                for taint in self.taints
            )
            and any(
                all(
                    _matches_requirement(requirement, self.labels) for requirement in term.get("matchExpressions") or ()
                )
                and all(
                    _matches_requirement(requirement, {"metadata.name": self.name})
                    for requirement in term.get("matchFields") or ()
                )
                for term in terms
            )
        )


class _ForeignPod(NamedTuple):
    namespace: str
    node: str | None
    size: ResourceList


class _ResourceQuota(NamedTuple):
    namespace: str
    name: str
    hard: ResourceList


def _subtract_clamped(total: ResourceList, used: ResourceList) -> ResourceList:
    return {name: max(0, amount - used.get(name, 0)) for name, amount in total.items()}


def _get_quota_resource(name: str) -> str | None:
    name = name.removeprefix("count/")
    if name.startswith("requests.") and name != "requests.storage":
        return name.removeprefix("requests.")
    return name if name.removeprefix("limits.") in _STANDARD_RESOURCES or name.startswith("hugepages-") else None


class ClusterCapacity:
    def __init__(self) -> None:
        self.nodes: dict[str, ClusterNode] = {}
        self.foreign_pods: dict[str, _ForeignPod] = {}
        self.quotas: dict[str, _ResourceQuota] = {}
        self.changed_namespaces: set[str] = set()
        self._quotas_by_namespace: dict[str, dict[str, _ResourceQuota]] = {}
        self._foreign_usage_by_node: dict[str, ResourceList] = {}
        self._foreign_usage_by_namespace: dict[str, ResourceList] = {}
        self._available_by_node: dict[str, ResourceList] | None = None
        self._total: ResourceList = {}

    def observe_node(self, body: Json) -> None:
        metadata = body["metadata"]
        node = ClusterNode(
            name=metadata["name"],
            labels=metadata.get("labels", {}),
            taints=[taint for taint in body.get("spec", {}).get("taints", ()) if taint["effect"] != "PreferNoSchedule"],
            allocatable=resource_math.parse_resources(body.get("status", {}).get("allocatable", {})),
        )
        if node != self.nodes.get(node.name):
            self.nodes[node.name], self._available_by_node = node, None

    def remove_node(self, name: str) -> None:
        self.nodes.pop(name, None)
        self._available_by_node = None

    def observe_foreign_pod(self, body: Json) -> None:
        """Add or update a foreign pod."""
        uid, spec = body["metadata"]["uid"], body["spec"]
        pod = _ForeignPod(body["metadata"]["namespace"], spec.get("nodeName"), compute_pod_size(spec))
        if pod != self.foreign_pods.get(uid):
            self.remove_foreign_pod(uid)
            self.foreign_pods[uid] = pod
            self._update_foreign_usage(pod, 1)

    def remove_foreign_pod(self, uid: str) -> None:
        if pod := self.foreign_pods.pop(uid, None):
            self._update_foreign_usage(pod, -1)

    def _update_foreign_usage(self, pod: _ForeignPod, sign: int) -> None:
        for usage, key in (self._foreign_usage_by_node, pod.node), (self._foreign_usage_by_namespace, pod.namespace):
            if key:
                resource_math.add_in_place(usage.setdefault(key, {}), pod.size, sign)
                if not usage[key]:
                    del usage[key]
        self._available_by_node = None
        if pod.namespace in self._quotas_by_namespace:
            self.changed_namespaces.add(pod.namespace)

    def observe_quota(self, body: Json) -> None:
        metadata, spec = body["metadata"], body.get("spec", {})
        # A quota with scopes counts only some pods, so it is ignored here. Those pods wait when the API server rejects
        # them.
        hard = {} if spec.get("scopes") or spec.get("scopeSelector") else spec.get("hard", {})
        limits = [
            resource_math.parse_resources({resource: amount})
            for name, amount in hard.items()
            if (resource := _get_quota_resource(name))
        ]
        quota = self.quotas[metadata["uid"]] = _ResourceQuota(
            metadata["namespace"], metadata["name"], resource_math.componentwise_min(*limits)
        )
        self._quotas_by_namespace.setdefault(quota.namespace, {})[metadata["uid"]] = quota
        self.changed_namespaces.add(quota.namespace)

    def remove_quota(self, uid: str) -> None:
        if quota := self.quotas.pop(uid, None):
            del self._quotas_by_namespace[quota.namespace][uid]
            if not self._quotas_by_namespace[quota.namespace]:
                del self._quotas_by_namespace[quota.namespace]
            self.changed_namespaces.add(quota.namespace)

    def list_quota_names(self, namespace: str, resource: str) -> list[str]:
        return sorted(
            quota.name for quota in self._quotas_by_namespace.get(namespace, {}).values() if resource in quota.hard
        )

    def get_available_quota(self, namespace: str) -> ResourceList:
        """Return the namespace's strictest quotas, minus its foreign pods."""
        hard = resource_math.componentwise_min(
            *(quota.hard for quota in self._quotas_by_namespace.get(namespace, {}).values())
        )
        return _subtract_clamped(hard, self._foreign_usage_by_namespace.get(namespace, {}))

    def get_available_by_node(self) -> dict[str, ResourceList]:
        """Return each available node's allocatable resources, minus its foreign pods."""
        if self._available_by_node is None:
            nodes = [node for node in self.nodes.values() if not node.is_unavailable]
            self._available_by_node = {
                node.name: _subtract_clamped(node.allocatable, self._foreign_usage_by_node.get(node.name, {}))
                for node in nodes
            }
            # An exhausted resource must be zero, since a missing one would mean unlimited.
            zeros = {name: 0 for node in nodes for name, amount in node.allocatable.items() if amount}
            self._total = zeros | resource_math.sum_resources(self._available_by_node.values())
        return self._available_by_node

    def compute_total(self, slot_pods: Iterable[tuple[str, ResourceList]]) -> ResourceList:
        """Return the cluster's capacity. `slot_pods` has the node and the size of each of kyarn's pods.

        An unavailable node contributes only what those pods already use on it.
        """
        available_by_node = self.get_available_by_node()
        used_on_unavailable_nodes = resource_math.sum_resources(
            size for node, size in slot_pods if node not in available_by_node
        )
        return {name: amount + used_on_unavailable_nodes.get(name, 0) for name, amount in self._total.items()}
