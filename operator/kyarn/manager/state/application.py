"""YARN's RMApp: the record of an Application resource."""

import asyncio
import collections
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import cachetools

from kyarn.api.application import ApplicationSpec, Master
from kyarn.api.ids import ApplicationId, AttemptId
from kyarn.api.status import ApplicationStatus, Usage
from kyarn.lifecycle import rm_app
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.state.ask import DemandKey, PendingAsk
from kyarn.manager.state.attempt import MasterSession, RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.deadlines import Deadline
from kyarn.manager.state.hadoop import HadoopState
from kyarn.manager.state.resource import SlotOwner, record_transition
from kyarn.manager.state.stored_status import StoredApplicationStatus
from kyarn.scheduler.model import ResourceLimit, SchedulerApplication


class KubernetesEvent(NamedTuple):
    type: Literal["Normal", "Warning"]
    reason: str
    message: str


class PendingDiagnostic(NamedTuple):
    """Why an application's demand is waiting."""

    blocking_limit: ResourceLimit | None
    """None while a gang is backing off."""
    expires_at: Deadline
    """When the figures in `message` are to be computed again."""
    message: str


@dataclass(kw_only=True)
class GangTimer:
    partial_since: float | None = None
    """Since when it has held some of its pods, but not all of them on nodes."""
    timeout_count: int = 0
    backoff_until: float = 0
    timeout_message: str = ""


@dataclass(eq=False, kw_only=True)
class RMApp(SlotOwner[ApplicationStatus]):
    stored: StoredApplicationStatus = field(default_factory=StoredApplicationStatus)
    created_at: float
    spec: ApplicationSpec
    master: Master
    """spec.master, or the built-in one for spec.tasks."""
    namespace_uid: str = ""
    recovered: bool = False
    """An earlier operator admitted it, so `launched_labels` may be incomplete."""
    hadoop: HadoopState | None = None
    """None unless it has spec.hadoop."""

    # Attempts and containers
    attempts: dict[int, RMAppAttempt] = field(default_factory=dict)
    containers: dict[str, RMContainer] = field(default_factory=dict)
    """The containers that are granted and have not completed."""
    completed_missing_ids: set[str] = field(default_factory=set)
    """The containers that were completed before their sidecar reported them. A late report must not recover them."""
    completed: dict[str, RMContainer] = field(default_factory=dict)
    """The task containers whose completion no master has acknowledged."""
    template_cache: cachetools.FIFOCache[object, SlotTemplate] | None = None
    """Created at the first ask."""
    launched_labels: set[str] = field(default_factory=set)
    """With their prefixes: fit as well as fit/3."""
    unstored_file_versions: dict[str, str] = field(default_factory=dict)
    """The versions that do not fit in status.fileVersions, oldest first."""

    # The inputs of its status
    usage: Usage = field(default_factory=Usage)
    usage_write_due: bool = False
    recovered_usage_time: float = 0
    """usage.accountedTime as an earlier operator stored it."""
    launch_rejection: str | None = None
    """Why its master's last launch was rejected. Cleared when a launch is accepted."""
    pod_warning: str | None = None
    """The kubelet's last warning about a pod that is slow to start."""
    next_warning_read_time: float = 0
    pending_diagnostic: PendingDiagnostic | None = None
    unposted_events: list[KubernetesEvent] = field(default_factory=list)
    """Posted once the status is stored."""

    # Scheduling
    scheduler_app: SchedulerApplication | None = None
    """Its entry in the scheduler, from its acceptance until its last pod is gone."""
    missing_pod_counts: dict[PendingAsk, int] = field(default_factory=dict)
    """How many pods each ask lacked when the scheduler was last updated."""
    unschedulable_demands: set[DemandKey] = field(default_factory=set)
    """The demands that have an unschedulable pod for which the queue is no longer charged."""
    placeholder_permits: collections.Counter[DemandKey] = field(default_factory=collections.Counter)
    """How many placeholder pods each demand may create."""
    gang_timers: dict[DemandKey, GangTimer] = field(default_factory=dict)
    preemption_deadlines: dict[str, float] = field(default_factory=dict)
    """When each container is to be preempted, by id."""

    _waiters: set[asyncio.Future[None]] = field(default_factory=set)

    @property
    def id(self) -> ApplicationId:
        return ApplicationId.parse(self.status.application_id or "")

    @property
    def attempt(self) -> RMAppAttempt | None:
        """The current attempt; None during the back-off before it."""
        return self.attempts.get(self.status.attempt)

    @property
    def session(self) -> MasterSession | None:
        """The registration of the current attempt's master."""
        attempt = self.attempt
        return attempt.session if attempt else None

    @property
    def ended(self) -> bool:
        return self.status.state in rm_app.FINAL

    @property
    def keeps_containers(self) -> bool:
        return self.spec.keep_containers or self.spec.tasks is not None

    def get_container(self, container_id: str) -> RMContainer | None:
        """Also finds one whose completion has not been acknowledged."""
        return self.containers.get(container_id) or self.completed.get(container_id)

    def get_attempt_id(self, number: int) -> AttemptId:
        return AttemptId(self.id, number)

    def fire_event(self, event: rm_app.Event, now: float, choice: rm_app.State | None = None) -> None:
        for state in rm_app.fire(self.status.state, event, choice):
            self.status.state = state
            record_transition(self.status, now)

    def add_kubernetes_event(self, event_type: Literal["Normal", "Warning"], reason: str, message: str) -> None:
        self.unposted_events.append(KubernetesEvent(event_type, reason, message))

    def notify_waiters(self) -> None:
        """Makes each `wait_until`, such as a master's long poll, evaluate its condition again."""
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait_until(self, condition: Callable[[], object], timeout: float) -> None:
        """Returns when `condition` is true or `timeout` seconds have elapsed, whichever is first."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + timeout
        while not condition() and (remaining_seconds := deadline - loop.time()) > 0:
            waiter = loop.create_future()
            self._waiters.add(waiter)
            try:
                await asyncio.wait([waiter], timeout=remaining_seconds)
            finally:
                self._waiters.discard(waiter)
