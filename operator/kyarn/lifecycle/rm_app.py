"""The state machine of an Application: YARN's RMApp."""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow, Via


class State(NamedConstant):
    NEW = auto()
    NEW_SAVING = auto()
    SUBMITTED = auto()
    ACCEPTED = auto()
    RUNNING = auto()
    KILLING = auto()
    FINAL_SAVING = auto()
    FINISHING = auto()
    FINISHED = auto()
    FAILED = auto()
    KILLED = auto()


class Event(NamedConstant):
    START = auto()
    KILL = auto()
    APP_NEW_SAVED = auto()
    APP_ACCEPTED = auto()
    APP_REJECTED = auto()
    ATTEMPT_REGISTERED = auto()
    ATTEMPT_UNREGISTERED = auto()
    ATTEMPT_FINISHED = auto()
    ATTEMPT_FAILED = auto()
    ATTEMPT_KILLED = auto()

    # kyarn never fires these. They are here only so that the table mirrors YARN's.
    RECOVER = auto()
    APP_SAVE_FAILED = auto()
    APP_UPDATE_SAVED = auto()  # implied: a `Via` arc passes through FINAL_SAVING in one write
    APP_RUNNING_ON_NODE = auto()
    NODE_UPDATE = auto()
    ATTEMPT_LAUNCHED = auto()


def _save_then_enter(target: State) -> Via[State]:
    return Via(State.FINAL_SAVING, target)


_NODE_EVENTS = (Event.NODE_UPDATE, Event.APP_RUNNING_ON_NODE)
# Once the final status is decided, KILL does not change it.
_LATE_EVENTS = (*_NODE_EVENTS, Event.KILL)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.NEW: TransitionRow(
        {
            Event.START: State.NEW_SAVING,
            Event.KILL: State.KILLED,
            Event.APP_REJECTED: _save_then_enter(State.FAILED),
            Event.RECOVER: [State.SUBMITTED, State.ACCEPTED, State.FINISHED, State.FAILED, State.KILLED],
        },
        unchanged=[Event.NODE_UPDATE],
    ),
    State.NEW_SAVING: TransitionRow(
        {
            Event.APP_NEW_SAVED: State.SUBMITTED,
            Event.KILL: _save_then_enter(State.KILLED),
            Event.APP_REJECTED: _save_then_enter(State.FAILED),
            Event.APP_SAVE_FAILED: State.FAILED,
        },
        unchanged=[Event.NODE_UPDATE],
    ),
    State.SUBMITTED: TransitionRow(
        {
            Event.APP_ACCEPTED: State.ACCEPTED,
            Event.APP_REJECTED: _save_then_enter(State.FAILED),
            Event.KILL: _save_then_enter(State.KILLED),
        },
        unchanged=[Event.NODE_UPDATE],
    ),
    State.ACCEPTED: TransitionRow(
        {
            Event.ATTEMPT_REGISTERED: State.RUNNING,
            # A retry is an arc from ACCEPTED to itself, so each new attempt appears in status.transitions.
            Event.ATTEMPT_FAILED: [State.ACCEPTED, _save_then_enter(State.FAILED)],
            Event.ATTEMPT_FINISHED: _save_then_enter(State.FINISHED),
            Event.ATTEMPT_KILLED: _save_then_enter(State.KILLED),
            Event.KILL: State.KILLING,
        },
        unchanged=[*_NODE_EVENTS, Event.ATTEMPT_LAUNCHED],
    ),
    State.RUNNING: TransitionRow(
        {
            Event.ATTEMPT_UNREGISTERED: _save_then_enter(State.FINISHING),
            Event.ATTEMPT_FINISHED: State.FINISHED,
            Event.ATTEMPT_FAILED: [State.ACCEPTED, _save_then_enter(State.FAILED)],
            Event.KILL: State.KILLING,
        },
        unchanged=_NODE_EVENTS,
    ),
    State.KILLING: TransitionRow(
        {
            Event.ATTEMPT_KILLED: _save_then_enter(State.KILLED),
            # An AM that unregisters before the kill reaches it keeps its result.
            Event.ATTEMPT_UNREGISTERED: _save_then_enter(State.FINISHING),
            Event.ATTEMPT_FINISHED: State.FINISHED,
            # KILLED if a retry was left, since then it is the kill that ends the application.
            Event.ATTEMPT_FAILED: [_save_then_enter(State.KILLED), _save_then_enter(State.FAILED)],
        },
        unchanged=[*_NODE_EVENTS, Event.ATTEMPT_REGISTERED, Event.APP_UPDATE_SAVED, Event.KILL],
    ),
    State.FINAL_SAVING: TransitionRow(
        {Event.APP_UPDATE_SAVED: [State.FINISHING, State.FINISHED, State.FAILED, State.KILLED]},
        unchanged=[*_LATE_EVENTS, Event.ATTEMPT_FINISHED, Event.APP_NEW_SAVED],
    ),
    State.FINISHING: TransitionRow({Event.ATTEMPT_FINISHED: State.FINISHED}, unchanged=_LATE_EVENTS),
    State.FINISHED: TransitionRow({}, unchanged=[*_LATE_EVENTS, Event.ATTEMPT_UNREGISTERED, Event.ATTEMPT_FINISHED]),
    State.FAILED: TransitionRow({}, unchanged=_LATE_EVENTS),
    State.KILLED: TransitionRow(
        {},
        unchanged=[
            *_LATE_EVENTS,
            Event.START,
            Event.APP_ACCEPTED,
            Event.APP_REJECTED,
            Event.ATTEMPT_FINISHED,
            Event.ATTEMPT_FAILED,
        ],
    ),
}

MACHINE = StateMachine("RMApp", _TABLE)
FINAL = MACHINE.final
fire = MACHINE.fire
