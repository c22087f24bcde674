"""Derives each queue's configuration from the Queue specs: inherited policies, and shares as absolute quantities.

Invariants after `compute_quantities`:

- A queue's guarantee does not exceed its own max. An invalid queue's own spec guarantees nothing.
- For each resource in a queue's guarantee, its children's guarantees add up to no more than that. The root's
  guarantee is the cluster's capacity.
- A queue's `effective_max` does not exceed its parent's, and its `master_share` is at least each child's.
"""

import collections
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kyarn.api.queue import QueueSpec, parse_percentage
from kyarn.api.queue_tree import DEFAULT_QUEUE, QueueProblem, build_queue_tree
from kyarn.scheduler import resource_math
from kyarn.scheduler.resource_math import ResourceList

ROOT_NAME = ""  # not "root", which is a valid name for a Queue
_INHERITED_FIELDS = (
    "namespace_max",
    "namespaces",
    "ordering",
    "master_share",
    "max_priority",
    "default_lifetime_seconds",
    "max_lifetime_seconds",
    "preemptible",
    "preemption_grace_seconds",
    "gang_timeout_seconds",
)
_ROOT_POLICIES = {
    "ordering": "FIFO",
    "master_share": "50%",
    "preemptible": True,
    "preemption_grace_seconds": 15,
    "gang_timeout_seconds": 60,
}


@dataclass(kw_only=True)
class QueueConfig:
    name: str
    parent: QueueConfig | None = None
    children: list[QueueConfig] = field(default_factory=list)
    spec: QueueSpec
    """The Queue's spec, with the inherited fields filled in."""
    problem: QueueProblem | None = None
    """Set if the queue is invalid, and therefore rejects new applications."""
    warning: QueueProblem | None = None
    """Set if `guaranteed` is less than `spec.guaranteed`."""
    guaranteed: ResourceList = field(default_factory=dict)
    max: ResourceList = field(default_factory=dict)
    effective_max: ResourceList = field(default_factory=dict)
    """The minimum of the cluster's capacity, this queue's max and its ancestors' maxima."""
    absolute_max: ResourceList = field(default_factory=dict)
    """The limits that do not grow with the cluster. A request above them can never fit."""
    namespace_max: ResourceList = field(default_factory=dict)
    master_share: float = 0


def build_hierarchy(
    specs: Mapping[str, QueueSpec], problems: Mapping[str, QueueProblem], queues_in_use: Collection[str]
) -> list[QueueConfig]:
    """Return the configuration of the root and of every queue, parents before children.

    A queue whose parent chain is invalid, or that is in `queues_in_use` but was deleted, becomes a child of the root,
    so that its applications keep running.
    """
    specs = {DEFAULT_QUEUE: QueueSpec(), **specs}
    children: dict[str, list[QueueConfig]] = collections.defaultdict(list)
    for name, node in build_queue_tree({name: specs[name].parent for name in sorted(specs)}).items():
        config = QueueConfig(name=name, spec=specs[name], problem=problems.get(name) or node.problem)
        children[node.parent or ROOT_NAME].append(config)
    for name in queues_in_use:
        if name not in specs:
            problem = QueueProblem("Deleted", "it was deleted")
            children[ROOT_NAME].append(QueueConfig(name=name, spec=QueueSpec(), problem=problem))
    hierarchy = [QueueConfig(name=ROOT_NAME, spec=QueueSpec.model_validate(_ROOT_POLICIES))]
    for parent in hierarchy:  # breadth first: the list grows during the loop
        parent.children = children[parent.name]
        for child in parent.children:
            _inherit_from_parent(child, parent)
        hierarchy += parent.children
    return hierarchy


def _inherit_from_parent(child: QueueConfig, parent: QueueConfig) -> None:
    inherited = {name: getattr(parent.spec, name) for name in _INHERITED_FIELDS if getattr(child.spec, name) is None}
    if parent.spec.state == "Stopped":
        inherited["state"] = "Stopped"
    child.parent, child.spec = parent, child.spec.model_copy(update=inherited)
    if parent.problem and not child.problem:
        child.problem = QueueProblem("ParentInvalid", f"its parent {parent.name} is not valid")


def compute_quantities(hierarchy: list[QueueConfig], capacity: ResourceList) -> None:
    """Set each queue's maxima, guarantee and master share for a cluster with this `capacity`."""
    root = hierarchy[0]
    root.effective_max = root.guaranteed = capacity
    for config in hierarchy:
        if config.parent:
            _compute_maxima(config, config.parent)
    for child in root.children:
        _compute_guarantees(child, capacity)
    for config in hierarchy:
        _scale_child_guarantees(config)
    for config in reversed(hierarchy):
        # A parent's share must not block a master that a child's share admits.
        configured_share = float(parse_percentage(config.spec.master_share or "") or 0)
        config.master_share = max([configured_share, *(child.master_share for child in config.children)])


def _resolve_shares(shares: Mapping[str, str] | None, base: ResourceList) -> ResourceList:
    """Convert quantities, and percentages of `base`. A percentage of a resource that is not in `base` is omitted."""
    resources: ResourceList = {}
    for name, text in (shares or {}).items():
        if (ratio := parse_percentage(text)) is None:
            resources |= resource_math.parse_resources({name: text})
        elif name in base:
            granularity = 1 if name == "cpu" else resource_math.MILLIS_PER_UNIT
            resources[name] = int(base[name] * ratio) // granularity * granularity
    return resources


def _compute_maxima(config: QueueConfig, parent: QueueConfig) -> None:
    config.max = _resolve_shares(config.spec.max, parent.effective_max)
    config.effective_max = resource_math.componentwise_min(parent.effective_max, config.max)
    config.absolute_max = resource_math.componentwise_min(
        parent.absolute_max, _resolve_shares(config.spec.max, parent.absolute_max)
    )
    config.namespace_max = _resolve_shares(config.spec.namespace_max, config.effective_max)


def _compute_guarantees(config: QueueConfig, base: ResourceList) -> None:
    """Set the guarantees in this subtree as the specs state them, capped at each queue's max."""
    config.guaranteed = {} if config.problem else _resolve_shares(config.spec.guaranteed, base)
    config.warning = None
    for child in config.children:
        _compute_guarantees(child, resource_math.componentwise_min(base, config.max) | config.guaranteed)
    if name := resource_math.find_insufficient_resource(config.guaranteed, config.max, {}):
        guaranteed = resource_math.format_quantity(name, config.guaranteed[name])
        maximum = resource_math.format_quantity(name, config.max[name])
        config.warning = QueueProblem(
            "GuaranteeAboveMax", f"its guarantee of {name} is above its max: {guaranteed} > {maximum}"
        )
    requested = resource_math.sum_resources(child.guaranteed for child in config.children) | config.guaranteed
    config.guaranteed = {name: min(amount, config.max.get(name, amount)) for name, amount in requested.items()}


def _scale_child_guarantees(parent: QueueConfig) -> None:
    """If the children's guarantees add up to more than the parent's, reduce them proportionally."""
    for name, requested in resource_math.sum_resources(child.guaranteed for child in parent.children).items():
        available = parent.guaranteed.get(name, requested)
        if requested <= available:
            continue
        parent_label = f"queue {parent.name}" if parent.name else "the cluster"
        warning = QueueProblem(
            "GuaranteesAboveParent",
            f"the guarantees of {name} under {parent_label} "
            f"add up to {resource_math.format_quantity(name, requested)}, "
            f"but it has {resource_math.format_quantity(name, available)}: each is cut in proportion",
        )
        for child in parent.children:
            if name in child.guaranteed:
                child.guaranteed[name] = child.guaranteed[name] * available // requested
                child.warning = warning
