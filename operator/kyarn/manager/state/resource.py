"""The base classes of the records that mirror a custom resource."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kyarn.api.constants import Json
from kyarn.api.queue import QueueStatus
from kyarn.api.slot_pool import SlotPoolStatus
from kyarn.api.status import MAX_TRANSITIONS, ApplicationStatus, AttemptStatus, Transition
from kyarn.manager.runtime import timestamps
from kyarn.manager.runtime.work_queue import ReconcileWorker
from kyarn.manager.state.stored_status import StoredStatus

if TYPE_CHECKING:
    from kyarn.manager.state.slot import Slot


@dataclass(eq=False, kw_only=True)
class CustomResource[StatusT: (ApplicationStatus, AttemptStatus, SlotPoolStatus, QueueStatus)]:
    namespace: str
    name: str
    uid: str
    """Empty for an attempt that has not been created yet."""
    status: StatusT
    """The decided status, which may not be stored yet."""
    stored: StoredStatus = field(default_factory=StoredStatus)
    resource_version: int = 0
    """The precondition of each write, so that a former leader's delayed write overwrites nothing."""

    def update_resource_version(self, metadata: Json) -> None:
        self.resource_version = max(self.resource_version, int(metadata["resourceVersion"]))

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}"


@dataclass(eq=False, kw_only=True)
class SlotOwner[StatusT: (ApplicationStatus, AttemptStatus, SlotPoolStatus, QueueStatus)](CustomResource[StatusT]):
    """An application or a pool: it owns pods, and has a reconcile loop."""

    generation: int = 0
    deleting: bool = False
    """It has a deletionTimestamp."""
    removed: bool = False
    """It no longer exists in the API server."""
    first_seen_at: float = 0
    """When this operator first observed it."""
    spec_error: str | None = None
    slots: dict[str, Slot] = field(default_factory=dict)
    """By pod UID."""
    pod_creation_error: str | None = None
    """Why the API server rejected its last pod."""
    pod_creation_failing_since: float = 0
    next_pod_creation_time: float = 0
    worker: ReconcileWorker | None = None
    """None until the controllers start. They then enqueue every owner, so no earlier event is lost."""

    def enqueue(self) -> None:
        """Requests a reconcile now. This is for events: a timeout is a deadline that a reconcile returns."""
        self.enqueue_after(0)

    def enqueue_after(self, delay_seconds: float) -> None:
        """Requests a reconcile within `delay_seconds`, so that frequent events share one."""
        if self.worker:
            self.worker.enqueue_after(delay_seconds)


def record_transition(status: ApplicationStatus | AttemptStatus, now: float) -> None:
    status.transitions.append(Transition(state=status.state, time=timestamps.format_timestamp(now)))
    del status.transitions[:-MAX_TRANSITIONS]
