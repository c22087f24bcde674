"""The lifecycle of a slot: a pod that runs one container at a time. YARN has no counterpart.

The table covers the operator's decisions. The pod's own status is independent of it: a pod can be deleted in any state.
"""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow


class State(NamedConstant):
    STARTING = auto()
    """Its sidecar has not connected to this operator."""
    IDLE = auto()
    """It has no container. The sidecar may still be cleaning up after the last one."""
    ADOPTING = auto()
    """The patch that moves it from a pool to an application is in flight."""
    BUSY = auto()
    """It has a container, and becomes IDLE when that completes."""
    DRAINING = auto()
    """It takes no further container. It may still have one. A pool deletes its pod in this state."""
    RETIRING = auto()
    """Its sidecar was sent `retire`, and is uploading the remaining logs."""
    CLOSED = auto()
    """Its log aggregation status is final. Its pod is deleted, or retained for `kubectl logs`."""


class Event(NamedConstant):
    CONNECTED = auto()
    ADOPT = auto()
    ADOPTED = auto()
    GRANT = auto()
    RECOVER = auto()
    CONTAINER_COMPLETED = auto()
    DRAIN = auto()
    RETIRE = auto()
    LOGS_CLOSED = auto()


class DrainReason(NamedConstant):
    """Why a slot takes no further container, and so why its pod is deleted. Only the first reason is recorded."""

    # The normal end of a slot
    UNUSED = auto()
    """No ask matched it for settings.slotLingerSeconds."""
    APPLICATION_ENDED = auto()
    OWNER_DELETED = auto()
    HOSTS_MASTER = auto()
    """A master's pod runs nothing else."""
    ACTIVE_DEADLINE = auto()
    """Its pod has activeDeadlineSeconds, of which a second container would get only the remainder."""
    POST_START_HOOK = auto()
    """`main` has a postStart hook, whose files and processes the clean-up after a container may remove."""

    # Failures
    NO_SHELL = auto()
    """Its image has no /bin/sh. The pod is recreated with a static shell."""
    START_FAILED = auto()
    CONTAINER_LOST = auto()
    """Its container ended, or expired, without a report from the sidecar."""
    POD_TERMINATED = auto()
    """Its pod failed, lost its sandbox or one of its containers, or is being deleted."""
    POD_DELETED = auto()
    SIDECAR_REQUESTED = auto()
    """Its sidecar reported `spent`: it got SIGTERM, or could not clean up after a container."""
    SIDECAR_DISCONNECTED = auto()
    RECOVERY_TIMED_OUT = auto()
    """Its sidecar did not connect within settings.slotExpirySeconds of the operator's restart."""
    ADOPTION_FAILED = auto()

    # Scheduling
    PREEMPTED = auto()
    CAPACITY_RECLAIMED = auto()
    """Another application ranks higher. No container is stopped."""
    GANG_TIMED_OUT = auto()
    PLACEHOLDER_WITHDRAWN = auto()
    """Its queue was not charged for its pod, which took capacity that it may not have."""
    AFFINITY_OUTDATED = auto()
    """Its pending pod's node affinity no longer matches the reserved nodes."""

    # Pools
    POOL_SHRUNK = auto()
    POOL_TEMPLATE_CHANGED = auto()
    SOURCES_CHANGED = auto()
    """A ConfigMap or Secret of its pod has changed since the pool started the pod."""
    POOL_EVICTED = auto()
    """Its node's capacity, or its namespace's quota, is needed by an application's pod."""


# A sidecar can connect, and report a container, however late. An adoption's reply can follow a drain.
_LATE = (Event.CONNECTED, Event.ADOPTED, Event.RECOVER, Event.CONTAINER_COMPLETED, Event.DRAIN)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.STARTING: TransitionRow({Event.CONNECTED: State.IDLE, Event.DRAIN: State.DRAINING}),
    State.IDLE: TransitionRow(
        {Event.ADOPT: State.ADOPTING, Event.GRANT: State.BUSY, Event.RECOVER: State.BUSY, Event.DRAIN: State.DRAINING},
        [Event.CONNECTED],
    ),
    State.ADOPTING: TransitionRow({Event.ADOPTED: State.IDLE, Event.DRAIN: State.DRAINING}, [Event.CONNECTED]),
    State.BUSY: TransitionRow({Event.CONTAINER_COMPLETED: State.IDLE, Event.DRAIN: State.DRAINING}, [Event.CONNECTED]),
    State.DRAINING: TransitionRow({Event.RETIRE: State.RETIRING}, _LATE),
    State.RETIRING: TransitionRow({Event.LOGS_CLOSED: State.CLOSED}, _LATE),
    State.CLOSED: TransitionRow({}, _LATE),
}

MACHINE = StateMachine("Slot", _TABLE)
