"""A slot: the record of one pod. Only this module assigns to its fields; other modules call its methods.

`Slot` has the operator's decisions, and follows the table in `lifecycle/slot.py`. Each part has one source:
`SlotPod` the API server, `SidecarSession` the connection, `SlotLogs` log aggregation, and `QueueCharge` the scheduler.
"""

import functools
import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Protocol

from kyarn.api.sidecar_protocol import LaunchCommand, SidecarCommand, SidecarStatus
from kyarn.lifecycle.slot import MACHINE, DrainReason, Event, State
from kyarn.manager.pods.node_affinity import Placement
from kyarn.manager.pods.pod_status import PodStatus
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.scheduler.resource_math import ResourceList

if TYPE_CHECKING:
    from kyarn.manager.state.application import RMApp

log = logging.getLogger(__name__)

# Cached, since it runs several times for each container.
_get_next_state = functools.cache(MACHINE.get_next_state)
_FREE_STATES = frozenset({State.STARTING, State.IDLE})
# Almost every pod ends for one of these, so they are logged only at DEBUG.
_ROUTINE_REASONS = frozenset({DrainReason.UNUSED, DrainReason.APPLICATION_ENDED, DrainReason.HOSTS_MASTER})


class CommandChannel(Protocol):
    """The operator's end of a sidecar's connection."""

    def send(self, command: SidecarCommand, /) -> None: ...
    def close(self) -> None: ...


@dataclass(eq=False, kw_only=True, slots=True)
class SlotPod:
    size: ResourceList = field(default_factory=dict)
    """The sum of its containers' resources."""
    has_active_deadline: bool = False
    has_post_start_hook: bool = False
    has_static_shell: bool = False
    has_source_volumes: bool = False
    avoided_nodes: frozenset[str] = frozenset()
    """The reserved nodes that its node affinity excludes."""
    placement: Placement = field(default_factory=Placement)
    """That of the ask for which this operator created it."""

    status: PodStatus = field(default_factory=PodStatus)
    resource_version: int = 0
    adoption_version: int = 0
    """The resourceVersion of its last change of owner. An older watch event still names the previous owner."""
    was_adopted: bool = False
    """An application has taken it from a pool, so it has started successfully."""
    deletion_requested: bool = False
    """This operator has deleted it."""
    gone: bool = False
    """It no longer exists in the API server."""

    def record_creation(self, placement: Placement) -> None:
        self.placement = placement

    def update_status(self, status: PodStatus, resource_version: int) -> None:
        self.status, self.resource_version = status, resource_version

    def record_adoption(self, resource_version: int) -> None:
        self.adoption_version, self.was_adopted = resource_version, True

    def mark_deletion_requested(self) -> None:
        self.deletion_requested = True

    def mark_gone(self) -> None:
        self.gone = True


@dataclass(eq=False, kw_only=True, slots=True)
class SidecarSession:
    """What the sidecar has reported, and what it has been sent. It outlives each connection."""

    channel: CommandChannel | None = None
    host: str = ""
    port: int = 0
    node: str | None = None
    has_reported: bool = False
    """Whether this operator has processed a full status from it."""
    last_heartbeat_time: float = 0
    is_idle: bool = False
    """Whether it can run a container now."""
    last_launched_id: str = ""
    is_clean: bool = False
    """It has retired, and waits for `reset`."""
    sources_unchanged: bool | None = None
    """Its reply to `verify`; None before that."""
    assigned_at: float | None = None
    """When `assign` was last sent on this connection."""
    unacknowledged_ids: set[str] = field(default_factory=set)
    """The completed containers that it must keep reporting."""
    unconfirmed_versions: dict[str, str] = field(default_factory=dict)
    """The file versions for whose confirmation its launch waits."""

    def attach(self, channel: CommandChannel, status: SidecarStatus) -> None:
        if self.channel:
            self.channel.close()
        self.channel, self.assigned_at = channel, None
        self.host, self.port, self.node = status["host"], status["port"], status["node"]
        self.last_launched_id = status["last"]

    def detach(self) -> None:
        self.channel = None

    def record_status(self, status: SidecarStatus, now: float) -> None:
        self.last_heartbeat_time = now
        # A status that was sent before the last launch arrived still reports idle.
        self.is_idle = status["idle"] and status["last"] == self.last_launched_id
        self.sources_unchanged, self.is_clean = status.get("sourcesUnchanged"), status.get("clean", False)

    def mark_reported(self) -> None:
        self.has_reported = True

    def send(self, command: SidecarCommand) -> None:
        """Drops `command` if there is no connection. Commands that matter are sent again on the next one."""
        if self.channel:
            self.channel.send(command)

    def record_assignment(self, now: float) -> None:
        self.assigned_at = now

    def send_launch(self, command: LaunchCommand) -> None:
        self.last_launched_id, self.is_idle = command["id"], False
        self.send(command)

    def record_completion(self, container_id: str) -> None:
        self.unacknowledged_ids.add(container_id)

    def acknowledge_completion(self, container_id: str) -> None:
        self.unacknowledged_ids.discard(container_id)
        self.send({"type": "ack", "ids": [container_id]})

    def record_file_versions(self, versions: dict[str, str]) -> None:
        self.unconfirmed_versions = versions

    def confirm_file_versions(self, changed_sources: list[str]) -> None:
        versions, self.unconfirmed_versions = self.unconfirmed_versions, {}
        self.send({"type": "fileVersions", "versions": versions, "changed": changed_sources})


@dataclass(eq=False, kw_only=True, slots=True)
class SlotLogs:
    status: str = "NOT_START"
    """The log aggregation status that the sidecar last reported."""
    diagnostics: str = ""
    final_status: str | None = None
    """From the sidecar's last message, or decided by the operator if that never arrives."""

    def update(self, status: str, diagnostics: str, final_status: str | None) -> bool:
        """Returns whether anything changed."""
        updated = status, diagnostics, self.final_status or final_status
        changed = updated != (self.status, self.diagnostics, self.final_status)
        self.status, self.diagnostics, self.final_status = updated
        return changed


@dataclass(eq=False, kw_only=True, slots=True)
class QueueCharge:
    """`scheduling/scheduler_adapter.py` describes the pods that are not charged."""

    is_charged: bool = True
    """Whether the pod counts against its queue. Only then may it run a container."""
    is_placeholder: bool = False

    def mark_charged(self) -> None:
        self.is_charged, self.is_placeholder = True, False

    def mark_unschedulable(self) -> None:
        self.is_charged = False

    def mark_placeholder(self) -> None:
        self.is_charged, self.is_placeholder = False, True


@dataclass(eq=False, kw_only=True, slots=True)
class Slot:
    namespace: str
    name: str
    uid: str
    shape: str
    first_seen_at: float
    """When this operator first observed the pod."""
    pod: SlotPod = field(default_factory=SlotPod)
    sidecar: SidecarSession = field(default_factory=SidecarSession)
    logs: SlotLogs = field(default_factory=SlotLogs)
    charge: QueueCharge = field(default_factory=QueueCharge)

    state: State = State.STARTING
    owner: RMApp | SlotPoolRecord | None = None
    container: RMContainer | None = None
    lender: SlotPoolRecord | None = None
    """The pool from which it was adopted, if that recycles its slots."""
    lent_at: float = 0
    hosted_attempt: int = 0
    """The number of the attempt whose master it ran; 0 if none."""
    idle_since: float = 0
    unclaimed_since: float | None = None
    """While it starts: since when no ask has been matched with it."""

    recovered: bool = False
    """An earlier operator created the pod."""
    recovery_timed_out: bool = False
    """It was recovered so long ago that the pod's status would show a running sidecar by now."""

    drain_reason: DrainReason | None = None
    retired_at: float | None = None
    preempted: bool = False
    """Its container's preemption grace period has expired."""
    retains_pod: bool = False
    """Its pod is not deleted when it closes, so that `kubectl logs` still works."""

    @property
    def host(self) -> str:
        return self.sidecar.host

    @property
    def node(self) -> str | None:
        """The sidecar's value is used only while the pod's watch lags."""
        return self.pod.status.node or self.sidecar.node

    @property
    def is_free(self) -> bool:
        """It is starting, idle or cleaning up, and so can be matched with an ask."""
        return self.state in _FREE_STATES

    @property
    def is_ready(self) -> bool:
        """A container can be granted in it now."""
        sidecar = self.sidecar
        is_idle = self.state is State.IDLE and sidecar.is_idle and sidecar.channel is not None
        return is_idle and self.charge.is_charged and not self.awaits_verification

    @property
    def awaits_verification(self) -> bool:
        """It was adopted, and its sidecar has not confirmed that its ConfigMaps and Secrets are current."""
        is_verified = self.sidecar.sources_unchanged or isinstance(self.owner, SlotPoolRecord)
        return self.pod.has_source_volumes and not is_verified

    @property
    def awaits_first_status(self) -> bool:
        """It may be running a container that no sidecar has reported to this operator."""
        if self.sidecar.has_reported or not self.recovered or isinstance(self.owner, SlotPoolRecord):
            return False
        # A sidecar can be running for seconds before the pod's status shows that it has started.
        pod = self.pod.status
        return pod.sidecar_started or bool(pod.node and not (self.recovery_timed_out or pod.sidecar or pod.failed))

    @property
    def may_have_run_container(self) -> bool:
        return bool(self.sidecar.last_launched_id or self.hosted_attempt) or self.awaits_first_status

    def _fire_event(self, event: Event) -> None:
        self.state = _get_next_state(self.state, event)

    # Transitions

    def attach_sidecar(self, channel: CommandChannel, status: SidecarStatus) -> None:
        self._fire_event(Event.CONNECTED)
        self.sidecar.attach(channel, status)

    def begin_adoption(self) -> None:
        self._fire_event(Event.ADOPT)

    def finish_adoption(self, resource_version: int) -> None:
        self._fire_event(Event.ADOPTED)
        self.pod.record_adoption(resource_version)

    def grant_container(self, container: RMContainer) -> None:
        self._fire_event(Event.GRANT)
        self.container = container

    def recover_container(self, container: RMContainer) -> None:
        self._fire_event(Event.RECOVER)
        self.container = container

    def complete_container(self, container: RMContainer, now: float) -> None:
        self._fire_event(Event.CONTAINER_COMPLETED)
        self.container, self.idle_since = None, now
        self.sidecar.record_completion(container.id)

    def drain(self, reason: DrainReason) -> None:
        """The slot takes no further container. The operator deletes no pod whose slot was not drained."""
        if self.drain_reason is None:
            self._fire_event(Event.DRAIN)
            self.drain_reason = reason
            level = logging.DEBUG if reason in _ROUTINE_REASONS else logging.INFO
            log.log(level, "pod %s/%s is draining: %s", self.namespace, self.name, reason)

    def drain_and_enqueue_owner(self, reason: DrainReason) -> None:
        """For a decision that is made outside the owner's reconcile."""
        if self.owner and self.drain_reason is None:
            self.drain(reason)
            self.owner.enqueue()

    def reserve_for_master(self, attempt_number: int) -> None:
        self.drain(DrainReason.HOSTS_MASTER)
        self.hosted_attempt = attempt_number

    def retire(self, now: float) -> None:
        self._fire_event(Event.RETIRE)
        self.retired_at = now

    def close(self, final_log_status: str) -> None:
        self._fire_event(Event.LOGS_CLOSED)
        self.logs.update(self.logs.status, self.logs.diagnostics, final_log_status)

    # Changes within a state

    def set_owner(self, owner: RMApp | SlotPoolRecord | None) -> None:
        self.owner = owner

    def record_loan(self, pool: SlotPoolRecord, now: float) -> None:
        self.lender, self.lent_at = pool, now

    def restart_idle_timer(self, now: float) -> None:
        self.idle_since = now

    def mark_claimed(self) -> None:
        self.unclaimed_since = None

    def mark_unclaimed(self, now: float) -> None:
        self.unclaimed_since = self.unclaimed_since or now

    def mark_recovered(self) -> None:
        self.recovered = True

    def mark_recovery_timed_out(self) -> None:
        self.recovery_timed_out = True

    def mark_preempted(self) -> None:
        self.preempted = True

    def set_pod_retention(self, *, retain: bool) -> None:
        self.retains_pod = retain
