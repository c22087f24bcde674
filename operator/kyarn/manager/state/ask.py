"""A request for containers that has not been granted yet, and the scheduler demand that it belongs to."""

import functools
from dataclasses import dataclass, field
from typing import NamedTuple

from kyarn.manager.pods.node_affinity import Placement
from kyarn.manager.pods.pod_builder import SlotTemplate


class AskKey(NamedTuple):
    """Identifies an ask within a master's session."""

    priority: int
    request_id: int


class DemandKey(NamedTuple):
    """Identifies one of an application's demands in the scheduler. Asks whose pods are interchangeable share one."""

    shape: str = ""
    is_master: bool = False
    strict_placement: Placement | None = None
    gang: AskKey | None = None
    """A gang is a demand by itself, and sets no other field."""
    has_node: bool = False
    """True for the demand of pods that were unschedulable, have since been bound to a node, and need to be charged."""


@dataclass(eq=False, kw_only=True)
class PendingAsk:
    priority: int = 0
    request_id: int = 0
    count: int
    """The number of containers that are still to be granted."""
    profile: str | None = None
    template: SlotTemplate
    placement: Placement = field(default_factory=Placement)
    is_master: bool = False
    is_gang: bool = False
    requested_at: float = 0
    """When it was made, or `count` was last raised."""
    start_failures: list[str] = field(default_factory=list)
    """Why pods that were created for it could not start. Each is granted as a container that completes at once."""

    @property
    def needed_slot_count(self) -> int:
        return self.count - len(self.start_failures)

    @functools.cached_property
    def demand_key(self) -> DemandKey:
        if self.is_gang:
            return DemandKey(gang=AskKey(self.priority, self.request_id))
        return DemandKey(self.template.shape, self.is_master, self.placement if self.placement.strict else None)
