"""YARN's RMContainer: the operator's record of a container, from its grant to its acknowledgement."""

import functools
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kyarn.api.sidecar_protocol import LaunchCommand
from kyarn.lifecycle.rm_container import MACHINE, Event, State
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.pods.pod_status import ContainerExit

if TYPE_CHECKING:
    from kyarn.manager.state.slot import Slot

# Cached, since it runs several times for each container.
_get_next_state = functools.cache(MACHINE.get_next_state)


@dataclass(eq=False, kw_only=True, slots=True)
class RMContainer:
    id: str
    attempt_number: int
    slot: Slot | None
    """None if its pod never started, or is unknown to this operator."""
    priority: int = 0
    request_id: int = 0
    profile: str | None = None
    resources: dict[str, str] = field(default_factory=dict)
    is_master: bool = False
    label: str | None = None
    granted_at: float = 0
    template: SlotTemplate | None = None
    """Kept until the launch."""
    state: State = State.NEW

    launch_command: LaunchCommand | None = None
    """Kept until the sidecar has reported the container, so that it can be sent again."""
    launched_at: float | None = None
    """When this operator sent the launch. Cleared once the command has started."""
    started: bool = False

    requested_exit: ContainerExit | None = None
    """Set once the operator has sent `stop`: the exit status and cause to report."""
    orphaned_at: float | None = None
    """When one of the pod's own containers terminated while this one ran. Only the pod's status gives the reason."""
    got_sigterm: bool = False
    """The kubelet sent its sidecar SIGTERM. The pod's status gives the reason only once every container has ended."""
    exit: ContainerExit | None = None
    """Set when it completes."""
    stderr: str = ""

    oom_kill_count: int = 0
    memory_bytes: int = 0
    cpu_millis: int = 0
    cpu_seconds: float = 0
    accounted_at: float = 0
    """The time up to which its allocation is counted in the application's usage."""

    def fire_event(self, event: Event, choice: State | None = None) -> None:
        self.state = _get_next_state(self.state, event, choice)
