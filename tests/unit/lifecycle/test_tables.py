import itertools
import subprocess
import sys

import pytest

from kyarn.lifecycle import nm_app, nm_container, rm_app, rm_attempt, rm_container
from kyarn.lifecycle.state_machine import InvalidTransition, StateMachine
from tests.support.state_machines import get_allowed_steps
from tests.unit.lifecycle import yarn_transitions

EXPECTED_TRANSITIONS = {
    rm_app: yarn_transitions.parse_transitions(yarn_transitions.APP),
    rm_attempt: yarn_transitions.parse_transitions(yarn_transitions.ATTEMPT + yarn_transitions.ATTEMPT_EXTENSIONS),
    rm_container: yarn_transitions.parse_transitions(yarn_transitions.CONTAINER),
    nm_app: yarn_transitions.parse_transitions(yarn_transitions.NM_APP),
    nm_container: yarn_transitions.parse_transitions(yarn_transitions.NM_CONTAINER),
}
FINAL_STATES = {
    rm_app: {"FINISHED", "FAILED", "KILLED"},
    rm_attempt: {"FINISHED", "FAILED", "KILLED"},
    rm_container: {"COMPLETED", "EXPIRED", "RELEASED", "KILLED"},
    nm_app: {"FINISHED"},
    nm_container: {"DONE"},
}


@pytest.fixture(params=EXPECTED_TRANSITIONS, ids=lambda module: module.MACHINE.name)
def module(request):
    return request.param


def find_reachable_states(module, start, excluded_events=()):
    machine: StateMachine = module.MACHINE
    states = {start}
    for _ in module.State:
        states |= {
            path[0] for state, event, path in machine.iter_arcs() if state in states and event not in excluded_events
        }
    return states


def test_states_and_events_have_yarns_names(module):
    assert {state.value for state in module.State} == {state for state, _ in EXPECTED_TRANSITIONS[module]}
    assert {event.value for event in module.Event} == {event for _, event in EXPECTED_TRANSITIONS[module]}
    assert all(str(member) == member.name for member in (*module.State, *module.Event))
    assert FINAL_STATES[module] == module.FINAL


def test_every_state_and_event_pair_matches_yarn(module):
    machine: StateMachine = module.MACHINE
    for state, event in itertools.product(module.State, module.Event):
        paths = EXPECTED_TRANSITIONS[module].get((state, event))
        assert machine.accepts_event(state, event) == (paths is not None), (state, event)
        assert machine.has_arc(state, event) == bool(paths), (state, event)
        if paths is None:
            with pytest.raises(InvalidTransition, match=f"^{machine.name}: {event} is invalid in {state}$"):
                machine.get_next_state(state, event)
        elif not paths:
            assert machine.get_next_state(state, event) is state
            assert machine.fire(state, event) == ()
        for path in paths or ():
            choice = module.State(path[-1])
            assert machine.get_next_state(state, event, choice) is module.State(path[0]), (state, event)
            assert machine.fire(state, event, choice) == path, (state, event)


def test_a_choice_that_yarn_lacks_is_rejected(module):
    for (state, event), paths in EXPECTED_TRANSITIONS[module].items():
        for choice in {None, *module.State} - {path[-1] for path in paths}:
            if len(paths) == 1:
                assert module.MACHINE.fire(state, event, choice) == paths[0]
            elif paths:
                with pytest.raises(InvalidTransition, match=f"{event} in {state} needs a choice"):
                    module.MACHINE.fire(state, event, choice)


def test_the_allowed_steps_match_yarn(module):
    steps = {
        step
        for (state, _), paths in EXPECTED_TRANSITIONS[module].items()
        for path in paths
        for step in itertools.pairwise((state, *path))
    }
    assert get_allowed_steps(module.MACHINE) == steps


def test_every_state_is_reached_without_recovery(module):
    assert module.MACHINE.initial is module.State.NEW
    assert find_reachable_states(module, module.State.NEW, excluded_events={"RECOVER"}) == set(module.State)


def test_every_state_can_reach_a_final_state(module):
    assert [state for state in module.State if not find_reachable_states(module, state) & module.FINAL] == []


def test_an_application_being_killed_never_runs_again():
    assert not find_reachable_states(rm_app, rm_app.State.KILLING) & {rm_app.State.ACCEPTED, rm_app.State.RUNNING}


@pytest.mark.parametrize(
    ("module", "state", "event", "choice", "expected_states"),
    [
        (rm_app, "RUNNING", "ATTEMPT_FAILED", "FAILED", ("FINAL_SAVING", "FAILED")),
        (rm_app, "RUNNING", "ATTEMPT_UNREGISTERED", None, ("FINAL_SAVING", "FINISHING")),
        (rm_app, "ACCEPTED", "ATTEMPT_FAILED", "ACCEPTED", ("ACCEPTED",)),
        (rm_app, "FINISHING", "KILL", None, ()),
        (rm_attempt, "SCHEDULED", "LAUNCH_FAILED", None, ("FINAL_SAVING", "FAILED")),
        (rm_attempt, "RUNNING", "UNREGISTERED", "FINISHED", ("FINAL_SAVING", "FINISHED")),
    ],
)
def test_fire_returns_the_states_to_store(module, state, event, choice, expected_states):
    assert module.fire(module.State(state), module.Event(event), choice and module.State(choice)) == expected_states


def test_lifecycle_imports_no_heavy_module():
    program = """
import sys
before = set(sys.modules)
import kyarn.lifecycle.exit_status, kyarn.api.ids
from kyarn.lifecycle import nm_app, nm_container, retry_policy, rm_app, rm_attempt, rm_container
print(*{name.partition(".")[0] for name in set(sys.modules) - before})
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", program], text=True).split())
    assert loaded - sys.stdlib_module_names == {"kyarn"}
    assert not loaded & {"dataclasses", "inspect", "asyncio"}
