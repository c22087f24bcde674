"""The SlotPool resource."""

from typing import Literal

from pydantic import Field

from kyarn.api.launch import SizedFields
from kyarn.api.status import StoredModel


class SlotPoolSpec(SizedFields):
    """Pods to pre-start. One serves any container whose pod would be the same: image, resources, podTemplate, and
    the Secrets and ConfigMaps that env and files refer to."""

    size: int = Field(ge=0, le=1000)
    """How many slots to keep ready."""
    refill_seconds: int = Field(default=0, ge=0, le=3600)
    """The delay before a taken slot is replaced. On nodes with few cores, a delay leaves the CPU to short jobs."""
    reuse_policy: Literal["Never", "Recycle"] = "Never"
    """With Recycle, a slot is cleaned and returns to the pool when its application no longer needs it."""


class SlotPoolStatus(StoredModel):
    """The pool's current slots."""

    ready: int = 0
    """The number of slots that are ready for an application."""
    shape: str | None = None
    """The hash of the slots' pod spec, as in the label kyarn.dev/slot."""
    diagnostics: str | None = None
    """The reason why fewer than spec.size slots are ready."""
