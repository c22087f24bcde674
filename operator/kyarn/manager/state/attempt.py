"""YARN's RMAppAttempt, and the registration of its master."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from kyarn.api import amrm
from kyarn.api.status import AttemptStatus
from kyarn.lifecycle import rm_attempt
from kyarn.manager.state.ask import AskKey, PendingAsk
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.resource import CustomResource, record_transition
from kyarn.manager.state.stored_status import StoredAttemptStatus


@dataclass(eq=False, kw_only=True)
class MasterSession:
    """A master's registration. As in YARN it is not stored: after a restart the master registers again."""

    response_id: int = 0
    """The response id that the next allocate request must have."""
    request_applied: bool = False
    """Whether the request with `response_id` has been applied, and is waiting for its response."""
    interrupted_response_id: int | None = None
    """The allocate request whose wait the master has ended with /v1/wake."""
    last_response: amrm.AllocateResponse | None = None
    asks: dict[AskKey, PendingAsk] = field(default_factory=dict)
    blacklist: frozenset[str] = frozenset()
    """Node names."""
    delivered_completion_ids: list[str] = field(default_factory=list)
    """The completions in `last_response`. The next request acknowledges them."""
    delivered_warning_ids: frozenset[str] = frozenset()
    """The containers with a preemption warning in `last_response`."""
    missing_ids: set[str] = field(default_factory=set)
    """The containers that the master listed when it registered, and that no sidecar has reported yet."""
    started_missing_ids: set[str] = field(default_factory=set)
    """Those of `missing_ids` that the master had started."""
    recovered_containers: list[RMContainer] = field(default_factory=list)
    """The containers that a sidecar has reported and the master did not list. The next response has them."""


@dataclass(eq=False, kw_only=True)
class RMAppAttempt(CustomResource[AttemptStatus]):
    stored: StoredAttemptStatus = field(default_factory=StoredAttemptStatus)
    number: int
    last_heartbeat_time: float = 0
    master: RMContainer | None = None
    master_ask: PendingAsk | None = None
    prestart_asks: list[PendingAsk] = field(default_factory=list)
    """The built-in master's expected first asks. They are never granted: they only start pods beside the master's."""
    launch_error: str | None = None
    session: MasterSession | None = None
    container_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def ended(self) -> bool:
        return self.status.state in rm_attempt.FINAL

    def fire_event(self, event: rm_attempt.Event, now: float, choice: rm_attempt.State | None = None) -> None:
        for state in rm_attempt.fire(self.status.state, event, choice):
            self.status.state = state
            record_transition(self.status, now)
