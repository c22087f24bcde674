"""The record of a SlotPool resource."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kyarn.api.slot_pool import SlotPoolSpec, SlotPoolStatus
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.state.resource import SlotOwner

if TYPE_CHECKING:
    from kyarn.manager.state.application import RMApp
    from kyarn.manager.state.slot import Slot


@dataclass(eq=False, kw_only=True)
class SlotPoolRecord(SlotOwner[SlotPoolStatus]):
    spec: SlotPoolSpec | None = None
    template: SlotTemplate | None = None
    """None if the spec is invalid."""
    start_failure: str | None = None
    """Why one of its pods failed to start. Cleared when the pool is full."""

    # With reusePolicy Recycle. A new operator starts with none of this, and deletes the lent pods when they end.
    lent_slots: set[Slot] = field(default_factory=set)
    """The adopted slots that are expected back, and are therefore not replaced."""
    waiting_apps: dict[RMApp, None] = field(default_factory=dict)
    """The applications whose masters wait for a slot to return, oldest first."""
    wait_deadline: float = 0
    """Until when masters wait for a slot to return, instead of getting a new pod."""
    last_loan_seconds: float = 0
    """How long the last slot that returned was lent."""

    @property
    def recycles_slots(self) -> bool:
        return bool(self.spec and self.spec.reuse_policy == "Recycle" and not (self.deleting or self.removed))

    def has_shape(self, shape: str) -> bool:
        return self.template is not None and self.template.shape == shape
