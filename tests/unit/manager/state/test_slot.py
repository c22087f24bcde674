"""A slot's state machine, its drain reasons, and the rule that only its own module writes its fields."""

import ast
import logging
import re
from pathlib import Path

import pytest

import kyarn.manager
from kyarn.api import amrm
from kyarn.kube.async_client import POOLS
from kyarn.lifecycle.slot import DrainReason, State
from kyarn.lifecycle.state_machine import InvalidTransition
from tests.support.operator.harness import COMMAND_SPEC, PROTOCOL_SPEC, allocate, grant_container


@pytest.fixture
def harness(create_harness):
    harness = create_harness(PROTOCOL_SPEC)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    return harness


def grant_idle_slot(harness):
    """Returns the sidecar of a slot whose container was granted and released, with the completion acknowledged."""
    container = grant_container(harness)
    allocate(harness, release=[container.id])
    allocate(harness)
    return harness.sidecars[container.pod]


def test_slot_passes_through_its_states_and_its_pod_is_deleted_last(harness):
    allocate(harness, asks=[{"count": 1}])
    harness.reconcile()
    (slot,) = (slot for slot in harness.app.slots.values() if not slot.hosted_attempt)
    assert slot.state is State.STARTING
    harness.run_until_stable()
    assert slot.state is State.IDLE
    (container,) = allocate(harness).allocated
    assert slot.state is State.BUSY
    harness.get_master_service().start_containers(amrm.StartRequest(containers=[{"id": container.id, "script": "x"}]))
    harness.run_until_stable()
    harness.sidecars[slot.name].exit(0)
    harness.run_until_stable()
    allocate(harness)
    allocate(harness)
    assert slot.state is State.IDLE
    harness.now += harness.settings.slot_linger_seconds
    harness.reconcile()
    assert (slot.state, slot.drain_reason, slot.name in harness.pods) == (State.RETIRING, DrainReason.UNUSED, True)
    harness.run_until_stable()
    assert (slot.state, slot.name in harness.pods) == (State.CLOSED, False)


@pytest.mark.parametrize(
    ("disrupt", "expected"),
    [
        (lambda harness, sidecar: harness.update_spec(kill=True), DrainReason.APPLICATION_ENDED),
        (lambda harness, sidecar: harness.delete_pod(sidecar.name), DrainReason.POD_DELETED),
        (lambda harness, sidecar: harness.update_pod_status(sidecar.name, phase="Failed"), DrainReason.POD_TERMINATED),
        (lambda harness, sidecar: setattr(sidecar, "retired", True), DrainReason.SIDECAR_REQUESTED),
    ],
)
def test_first_drain_reason_is_recorded_and_logged_once(harness, caplog, disrupt, expected):
    caplog.set_level(logging.DEBUG, "kyarn.manager.state.slot")
    sidecar = grant_idle_slot(harness)
    slot = sidecar.slot
    disrupt(harness, sidecar)
    harness.run_until_stable()
    assert (slot.drain_reason, slot.name in harness.pods) == (expected, False)
    assert re.findall(rf"pod ns/{slot.name} is draining: (\w+)", caplog.text) == [expected]


def test_pod_of_a_deleted_application_is_drained_and_deleted(harness):
    slot = harness.sidecars[grant_container(harness).pod].slot
    harness.event_handlers.on_owner_delete(harness.app.uid)
    harness.run_until_stable(1)
    assert (slot.drain_reason, harness.pods) == (DrainReason.OWNER_DELETED, {})


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"size": 0}, DrainReason.POOL_SHRUNK), ({"image": "newer"}, DrainReason.POOL_TEMPLATE_CHANGED)],
)
def test_pool_drains_the_slots_that_its_spec_no_longer_needs(create_harness, fields, expected):
    harness = create_harness(COMMAND_SPEC)
    body = harness.create(POOLS, "warm", {"size": 1, "image": "other"})
    harness.run_until_stable()
    (slot,) = harness.context.pools[body["metadata"]["uid"]].slots.values()
    body["spec"] |= fields
    body["metadata"]["generation"] += 1
    harness.event_handlers.on_pool_update(body)
    harness.run_until_stable()
    assert (slot.drain_reason, slot.name in harness.pods) == (expected, False)


def test_slot_cannot_be_retired_before_it_is_drained(harness):
    with pytest.raises(InvalidTransition):
        grant_idle_slot(harness).slot.retire(harness.now)


def test_no_other_module_assigns_to_a_slots_fields():
    package = Path(kyarn.manager.__file__).parent
    assignments = [
        f"{path.name}:{node.lineno}"
        for path in set(package.rglob("*.py")) - {package / "state/slot.py"}
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute)
        and isinstance(node.ctx, ast.Store)
        and re.search(r"(slot|sidecar)(\.(pod|logs|charge))?$", ast.unparse(node.value))
    ]
    assert assignments == []
