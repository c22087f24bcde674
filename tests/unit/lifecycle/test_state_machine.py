from enum import auto

import pytest

from kyarn.lifecycle.rm_app import MACHINE, Event, State
from kyarn.lifecycle.state_machine import InvalidTransition, NamedConstant, StateMachine, TransitionRow


class DoorState(NamedConstant):
    OPEN = auto()
    SHUT = auto()


class DoorEvent(NamedConstant):
    PUSH = auto()


def test_a_table_with_a_missing_row_is_rejected():
    with pytest.raises(ValueError, match="Door has no row for SHUT"):
        StateMachine("Door", {DoorState.OPEN: TransitionRow({DoorEvent.PUSH: DoorState.SHUT})})


def test_an_event_listed_twice_in_a_row_is_rejected():
    with pytest.raises(ValueError, match="Door decides PUSH twice in OPEN"):
        StateMachine(
            "Door",
            {
                DoorState.OPEN: TransitionRow({DoorEvent.PUSH: DoorState.SHUT}, unchanged=[DoorEvent.PUSH]),
                DoorState.SHUT: TransitionRow({}),
            },
        )


def test_next_ignores_the_choice_where_the_step_has_one_target():
    assert MACHINE.get_next_state(State.NEW, Event.START, State.FAILED) is State.NEW_SAVING
    assert MACHINE.get_next_state(State.KILLING, Event.ATTEMPT_FAILED) is State.FINAL_SAVING
    assert MACHINE.get_next_state(State.FAILED, Event.KILL, State.KILLED) is State.FAILED


@pytest.mark.parametrize("choice", [State.FINAL_SAVING, State.FAILED])
def test_next_takes_a_saving_arc_by_either_of_its_states(choice):
    assert MACHINE.get_next_state(State.RUNNING, Event.ATTEMPT_FAILED, choice) is State.FINAL_SAVING


@pytest.mark.parametrize("choice", [None, State.KILLED])
def test_the_error_for_a_missing_or_wrong_choice_lists_the_valid_ones(choice):
    with pytest.raises(InvalidTransition) as raised:
        MACHINE.get_next_state(State.RUNNING, Event.ATTEMPT_FAILED, choice)
    assert str(raised.value) == f"RMApp: ATTEMPT_FAILED in RUNNING needs a choice of ACCEPTED or FAILED, not {choice}"
