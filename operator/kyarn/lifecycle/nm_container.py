"""The state machine of a container within a sidecar: the NodeManager's Container in YARN.

YARN's states for pausing and for upgrading a container in place are left out.
"""

from enum import auto

from kyarn.lifecycle.state_machine import NamedConstant, StateMachine, TransitionRow


class State(NamedConstant):
    NEW = auto()
    LOCALIZING = auto()
    LOCALIZATION_FAILED = auto()
    SCHEDULED = auto()
    RUNNING = auto()
    RELAUNCHING = auto()
    KILLING = auto()
    EXITED_WITH_SUCCESS = auto()
    EXITED_WITH_FAILURE = auto()
    CONTAINER_CLEANEDUP_AFTER_KILL = auto()
    DONE = auto()


class Event(NamedConstant):
    INIT_CONTAINER = auto()
    KILL_CONTAINER = auto()
    RESOURCE_LOCALIZED = auto()
    RESOURCE_FAILED = auto()
    CONTAINER_LAUNCHED = auto()
    CONTAINER_EXITED_WITH_SUCCESS = auto()
    CONTAINER_EXITED_WITH_FAILURE = auto()
    CONTAINER_KILLED_ON_REQUEST = auto()
    CONTAINER_RESOURCES_CLEANEDUP = auto()

    # kyarn never fires these. They are here only so that the table mirrors YARN's.
    UPDATE_DIAGNOSTICS_MSG = auto()
    UPDATE_CONTAINER_TOKEN = auto()


_UPDATE_EVENTS = (Event.UPDATE_DIAGNOSTICS_MSG, Event.UPDATE_CONTAINER_TOKEN)
# The results of downloads that were in progress when the container left LOCALIZING.
_DOWNLOAD_EVENTS = (Event.RESOURCE_LOCALIZED, Event.RESOURCE_FAILED)
_IGNORED_AFTER_EXIT = (*_UPDATE_EVENTS, Event.KILL_CONTAINER, Event.CONTAINER_KILLED_ON_REQUEST)
_IGNORED_AFTER_CLEANUP = (
    *_IGNORED_AFTER_EXIT,
    Event.CONTAINER_EXITED_WITH_SUCCESS,
    Event.CONTAINER_EXITED_WITH_FAILURE,
    Event.RESOURCE_FAILED,
)
_AWAITING_LAUNCH: TransitionRow[State, Event] = TransitionRow(
    {
        Event.CONTAINER_LAUNCHED: State.RUNNING,
        Event.CONTAINER_EXITED_WITH_FAILURE: State.EXITED_WITH_FAILURE,
        Event.KILL_CONTAINER: State.KILLING,
    },
    unchanged=_UPDATE_EVENTS,
)

_TABLE: dict[State, TransitionRow[State, Event]] = {
    State.NEW: TransitionRow(
        {
            Event.INIT_CONTAINER: [State.LOCALIZING, State.SCHEDULED, State.LOCALIZATION_FAILED, State.DONE],
            Event.KILL_CONTAINER: State.DONE,
        },
        unchanged=_UPDATE_EVENTS,
    ),
    State.LOCALIZING: TransitionRow(
        {
            Event.RESOURCE_LOCALIZED: [State.LOCALIZING, State.SCHEDULED],
            Event.RESOURCE_FAILED: State.LOCALIZATION_FAILED,
            Event.KILL_CONTAINER: State.KILLING,
        },
        unchanged=_UPDATE_EVENTS,
    ),
    State.LOCALIZATION_FAILED: TransitionRow(
        {Event.CONTAINER_RESOURCES_CLEANEDUP: State.DONE},
        unchanged=[*_UPDATE_EVENTS, *_DOWNLOAD_EVENTS, Event.KILL_CONTAINER],
    ),
    State.SCHEDULED: _AWAITING_LAUNCH,
    State.RUNNING: TransitionRow(
        {
            Event.CONTAINER_EXITED_WITH_SUCCESS: State.EXITED_WITH_SUCCESS,
            Event.CONTAINER_EXITED_WITH_FAILURE: [State.RELAUNCHING, State.EXITED_WITH_FAILURE, State.SCHEDULED],
            # The sidecar did not request this kill; if it had, the state would be KILLING.
            Event.CONTAINER_KILLED_ON_REQUEST: State.EXITED_WITH_FAILURE,
            Event.KILL_CONTAINER: State.KILLING,
        },
        unchanged=[*_UPDATE_EVENTS, *_DOWNLOAD_EVENTS],
    ),
    State.RELAUNCHING: _AWAITING_LAUNCH,
    State.KILLING: TransitionRow(
        {
            Event.CONTAINER_KILLED_ON_REQUEST: State.CONTAINER_CLEANEDUP_AFTER_KILL,
            Event.CONTAINER_EXITED_WITH_SUCCESS: State.EXITED_WITH_SUCCESS,
            Event.CONTAINER_EXITED_WITH_FAILURE: State.EXITED_WITH_FAILURE,
            Event.CONTAINER_RESOURCES_CLEANEDUP: State.DONE,
        },
        unchanged=[*_UPDATE_EVENTS, *_DOWNLOAD_EVENTS, Event.KILL_CONTAINER, Event.CONTAINER_LAUNCHED],
    ),
    State.EXITED_WITH_SUCCESS: TransitionRow(
        {Event.CONTAINER_RESOURCES_CLEANEDUP: State.DONE}, unchanged=_IGNORED_AFTER_EXIT
    ),
    State.EXITED_WITH_FAILURE: TransitionRow(
        {Event.CONTAINER_RESOURCES_CLEANEDUP: State.DONE}, unchanged=_IGNORED_AFTER_EXIT
    ),
    State.CONTAINER_CLEANEDUP_AFTER_KILL: TransitionRow(
        {Event.CONTAINER_RESOURCES_CLEANEDUP: State.DONE}, unchanged=_IGNORED_AFTER_CLEANUP
    ),
    State.DONE: TransitionRow({}, unchanged=[*_IGNORED_AFTER_CLEANUP, Event.INIT_CONTAINER]),
}

MACHINE = StateMachine("NMContainer", _TABLE)
FINAL = MACHINE.final
