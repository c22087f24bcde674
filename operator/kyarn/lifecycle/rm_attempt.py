"""The state machine of an AppAttempt: YARN's RMAppAttempt.

YARN has one CONTAINER_FINISHED event and looks at whose container it was. Here that event is the AM's container alone.
A task's is TASK_CONTAINER_FINISHED, which every state accepts: a container kept from an earlier attempt can end at any
time.
"""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow, Via


class State(NamedConstant):
    NEW = auto()
    SUBMITTED = auto()
    SCHEDULED = auto()
    ALLOCATED_SAVING = auto()
    LAUNCHED_UNMANAGED_SAVING = auto()
    ALLOCATED = auto()
    LAUNCHED = auto()
    RUNNING = auto()
    FINAL_SAVING = auto()
    FINISHING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()


class Event(NamedConstant):
    START = auto()
    KILL = auto()
    FAIL = auto()
    ATTEMPT_ADDED = auto()
    ATTEMPT_NEW_SAVED = auto()
    CONTAINER_ALLOCATED = auto()
    CONTAINER_FINISHED = auto()
    LAUNCHED = auto()
    LAUNCH_FAILED = auto()
    REGISTERED = auto()
    UNREGISTERED = auto()
    EXPIRE = auto()

    # kyarn never fires these. They are here only so that the table mirrors YARN's.
    RECOVER = auto()
    ATTEMPT_UPDATE_SAVED = auto()  # implied: a `Via` arc passes through FINAL_SAVING in one write
    TASK_CONTAINER_FINISHED = auto()
    STATUS_UPDATE = auto()


def _save_then_enter(target: State) -> Via[State]:
    return Via(State.FINAL_SAVING, target)


def _build_active_row(
    arcs: dict[Event, State | Via[State] | list[State | Via[State]]],
    *,
    fails_on: tuple[Event, ...],
    unchanged: tuple[Event, ...] = (),
) -> TransitionRow[State, Event]:
    """Build the row of a state with no final status yet. KILL and FAIL are valid in every such state."""
    failures = dict.fromkeys((*fails_on, Event.FAIL), _save_then_enter(State.FAILED))
    return TransitionRow(
        {**arcs, **failures, Event.KILL: _save_then_enter(State.KILLED)}, (*unchanged, Event.TASK_CONTAINER_FINISHED)
    )


# Events that can still arrive after the final status is decided.
_LATE_EVENTS = (
    Event.KILL,
    Event.FAIL,
    Event.LAUNCHED,
    Event.UNREGISTERED,
    Event.CONTAINER_ALLOCATED,
    Event.TASK_CONTAINER_FINISHED,
)
_AM_END_EVENTS = (Event.CONTAINER_FINISHED, Event.EXPIRE)
_IGNORED_AFTER_ABORT = (*_LATE_EVENTS, *_AM_END_EVENTS, Event.LAUNCH_FAILED, Event.REGISTERED, Event.STATUS_UPDATE)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.NEW: _build_active_row(
        {Event.START: State.SUBMITTED, Event.RECOVER: [State.LAUNCHED, State.FINISHED, State.FAILED, State.KILLED]},
        fails_on=(Event.REGISTERED,),
    ),
    State.SUBMITTED: _build_active_row(
        {Event.ATTEMPT_ADDED: [State.SCHEDULED, State.LAUNCHED_UNMANAGED_SAVING]},
        fails_on=(Event.REGISTERED,),
    ),
    State.SCHEDULED: _build_active_row(
        {Event.CONTAINER_ALLOCATED: [State.ALLOCATED_SAVING, State.SCHEDULED]},
        # YARN has no LAUNCH_FAILED here. A pod is created before its container is granted, and may never start.
        fails_on=(Event.CONTAINER_FINISHED, Event.LAUNCH_FAILED),
    ),
    State.ALLOCATED_SAVING: _build_active_row(
        {Event.ATTEMPT_NEW_SAVED: State.ALLOCATED},
        fails_on=(Event.CONTAINER_FINISHED,),
    ),
    State.LAUNCHED_UNMANAGED_SAVING: _build_active_row(
        {Event.ATTEMPT_NEW_SAVED: State.LAUNCHED},
        fails_on=(Event.REGISTERED,),
    ),
    State.ALLOCATED: _build_active_row(
        # An AM can register before its launch is confirmed.
        {Event.LAUNCHED: State.LAUNCHED, Event.REGISTERED: State.RUNNING},
        fails_on=(Event.LAUNCH_FAILED, Event.CONTAINER_FINISHED),
    ),
    State.LAUNCHED: _build_active_row(
        {Event.REGISTERED: State.RUNNING},
        fails_on=_AM_END_EVENTS,
    ),
    State.RUNNING: _build_active_row(
        # An unmanaged AM has no container to wait for, so it skips FINISHING.
        {Event.UNREGISTERED: [_save_then_enter(State.FINISHING), _save_then_enter(State.FINISHED)]},
        fails_on=_AM_END_EVENTS,
        unchanged=(Event.STATUS_UPDATE, Event.CONTAINER_ALLOCATED, Event.LAUNCHED, Event.REGISTERED),
    ),
    State.FINAL_SAVING: TransitionRow(
        {Event.ATTEMPT_UPDATE_SAVED: [State.FINISHING, State.FINISHED, State.FAILED, State.KILLED]},
        unchanged=[
            *_LATE_EVENTS,
            *_AM_END_EVENTS,
            Event.STATUS_UPDATE,
            Event.LAUNCH_FAILED,
            Event.ATTEMPT_NEW_SAVED,
            Event.ATTEMPT_ADDED,
        ],
    ),
    State.FINISHING: TransitionRow(
        {Event.CONTAINER_FINISHED: State.FINISHED, Event.EXPIRE: State.FINISHED},
        unchanged=[*_LATE_EVENTS, Event.STATUS_UPDATE],
    ),
    State.FINISHED: TransitionRow({}, unchanged=[*_LATE_EVENTS, *_AM_END_EVENTS]),
    State.FAILED: TransitionRow({}, unchanged=_IGNORED_AFTER_ABORT),
    State.KILLED: TransitionRow({}, unchanged=[*_IGNORED_AFTER_ABORT, Event.ATTEMPT_ADDED]),
}

MACHINE = StateMachine("RMAppAttempt", _TABLE)
FINAL = MACHINE.final
fire = MACHINE.fire
