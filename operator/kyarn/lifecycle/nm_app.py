"""The state machine of an application within one sidecar: the NodeManager's Application in YARN."""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow


class State(NamedConstant):
    NEW = auto()
    INITING = auto()
    RUNNING = auto()
    FINISHING_CONTAINERS_WAIT = auto()
    APPLICATION_RESOURCES_CLEANINGUP = auto()
    FINISHED = auto()


class Event(NamedConstant):
    INIT_APPLICATION = auto()
    INIT_CONTAINER = auto()
    FINISH_APPLICATION = auto()
    APPLICATION_INITED = auto()
    APPLICATION_CONTAINER_FINISHED = auto()
    APPLICATION_RESOURCES_CLEANEDUP = auto()

    # kyarn never fires these. They are here only so that the table mirrors YARN's.
    APPLICATION_LOG_HANDLING_INITED = auto()
    APPLICATION_LOG_HANDLING_FAILED = auto()
    APPLICATION_LOG_HANDLING_FINISHED = auto()


# The first state if a container remains, otherwise the second.
_FINISHING_STATES = (State.FINISHING_CONTAINERS_WAIT, State.APPLICATION_RESOURCES_CLEANINGUP)
_CONTAINER_EVENTS = (Event.INIT_CONTAINER, Event.APPLICATION_CONTAINER_FINISHED)
_LOG_INIT_EVENTS = (Event.APPLICATION_LOG_HANDLING_INITED, Event.APPLICATION_LOG_HANDLING_FAILED)
_LATE_EVENTS = (
    *_CONTAINER_EVENTS,
    *_LOG_INIT_EVENTS,
    Event.FINISH_APPLICATION,
    Event.APPLICATION_LOG_HANDLING_FINISHED,
)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.NEW: TransitionRow({Event.INIT_APPLICATION: State.INITING}, unchanged=[Event.INIT_CONTAINER]),
    State.INITING: TransitionRow(
        {Event.APPLICATION_INITED: State.RUNNING, Event.FINISH_APPLICATION: [*_FINISHING_STATES]},
        unchanged=[*_CONTAINER_EVENTS, *_LOG_INIT_EVENTS],
    ),
    State.RUNNING: TransitionRow({Event.FINISH_APPLICATION: [*_FINISHING_STATES]}, unchanged=_CONTAINER_EVENTS),
    State.FINISHING_CONTAINERS_WAIT: TransitionRow(
        {Event.APPLICATION_CONTAINER_FINISHED: [*_FINISHING_STATES]},
        unchanged=[*_LOG_INIT_EVENTS, Event.INIT_CONTAINER, Event.APPLICATION_INITED, Event.FINISH_APPLICATION],
    ),
    State.APPLICATION_RESOURCES_CLEANINGUP: TransitionRow(
        {Event.APPLICATION_RESOURCES_CLEANEDUP: State.FINISHED}, unchanged=[*_LATE_EVENTS, Event.APPLICATION_INITED]
    ),
    State.FINISHED: TransitionRow({}, unchanged=_LATE_EVENTS),
}

MACHINE = StateMachine("NMApplication", _TABLE)
FINAL = MACHINE.final
