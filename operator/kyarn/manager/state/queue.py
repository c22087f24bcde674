"""The record of a Queue resource. The scheduler builds its tree from these."""

from dataclasses import dataclass

from kyarn.api.queue import QueueSpec, QueueStatus
from kyarn.api.queue_tree import QueueProblem
from kyarn.manager.state.resource import CustomResource


@dataclass(eq=False, kw_only=True)
class QueueRecord(CustomResource[QueueStatus]):
    generation: int
    spec: QueueSpec
    """The last valid spec."""
    spec_error: QueueProblem | None = None
