"""The state machine of a container in the operator: YARN's RMContainer."""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow


class State(NamedConstant):
    NEW = auto()
    RESERVED = auto()
    ALLOCATED = auto()
    ACQUIRED = auto()
    RUNNING = auto()
    COMPLETED = auto()
    EXPIRED = auto()
    RELEASED = auto()
    KILLED = auto()


class Event(NamedConstant):
    START = auto()
    RECOVER = auto()
    ACQUIRED = auto()
    LAUNCHED = auto()
    FINISHED = auto()
    RELEASED = auto()
    EXPIRE = auto()
    KILL = auto()

    # kyarn never fires these. They are here only so that the table mirrors YARN's.
    RESERVED = auto()
    ACQUIRE_UPDATED_CONTAINER = auto()
    NM_DONE_CHANGE_RESOURCE = auto()


_LATE_EVENTS = (Event.RELEASED, Event.KILL)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.NEW: TransitionRow(
        {
            Event.START: State.ALLOCATED,
            Event.RESERVED: State.RESERVED,
            Event.ACQUIRED: State.ACQUIRED,
            Event.KILL: State.KILLED,
            Event.RECOVER: [State.RUNNING, State.COMPLETED],
        }
    ),
    State.RESERVED: TransitionRow(
        {Event.START: State.ALLOCATED, Event.KILL: State.KILLED, Event.RELEASED: State.RELEASED},
        unchanged=[Event.RESERVED],
    ),
    # The AM has not received the container yet, so it cannot release it.
    State.ALLOCATED: TransitionRow(
        {Event.ACQUIRED: State.ACQUIRED, Event.EXPIRE: State.EXPIRED, Event.KILL: State.KILLED}
    ),
    State.ACQUIRED: TransitionRow(
        {
            Event.LAUNCHED: State.RUNNING,
            Event.FINISHED: State.COMPLETED,
            Event.RELEASED: State.RELEASED,
            Event.EXPIRE: State.EXPIRED,
            Event.KILL: State.KILLED,
        },
        unchanged=[Event.ACQUIRED],
    ),
    State.RUNNING: TransitionRow(
        {Event.FINISHED: State.COMPLETED, Event.RELEASED: State.RELEASED, Event.KILL: State.KILLED},
        unchanged=[Event.ACQUIRED, Event.RESERVED, Event.ACQUIRE_UPDATED_CONTAINER, Event.NM_DONE_CHANGE_RESOURCE],
    ),
    State.COMPLETED: TransitionRow({}, unchanged=[*_LATE_EVENTS, Event.EXPIRE]),
    State.EXPIRED: TransitionRow({}, unchanged=_LATE_EVENTS),
    State.RELEASED: TransitionRow({}, unchanged=[*_LATE_EVENTS, Event.EXPIRE, Event.FINISHED]),
    State.KILLED: TransitionRow({}, unchanged=[*_LATE_EVENTS, Event.EXPIRE, Event.FINISHED, Event.ACQUIRED]),
}

MACHINE = StateMachine("RMContainer", _TABLE)
FINAL = MACHINE.final
