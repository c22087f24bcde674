import itertools

import pytest

from kyarn.kube.async_client import APPLICATIONS, POOLS
from kyarn.manager.transitions import recycling
from tests.support.operator.harness import COMMAND_SPEC, OperatorCrash, OperatorHarness


@pytest.fixture
def harness():
    """An operator whose pool of one slot is lent to the application `first`."""
    harness = OperatorHarness({"master": {"mode": "Unmanaged"}})
    harness.create(POOLS, "warm", {"size": 1, "reusePolicy": "Recycle"})
    harness.run_until_stable()
    harness.first = harness.create(APPLICATIONS, "first", COMMAND_SPEC)
    harness.run_until_stable()
    (harness.sidecar,) = harness.sidecars.values()
    yield harness
    harness.runner.close()


def list_owners(harness):
    return sorted(pod["metadata"]["ownerReferences"][0]["name"] for pod in harness.pods.values())


def test_masters_wait_in_order_for_a_slot_that_returns_quickly(harness):
    waiting = [harness.create(APPLICATIONS, name, COMMAND_SPEC) for name in ("second", "third")]
    for owner in "first", "second", "third":
        harness.run_until_stable(1)
        assert list_owners(harness) == [owner]
        harness.sidecar.exit(0)
    harness.run_until_stable()
    assert list_owners(harness) == ["warm"]
    for application in harness.first, *waiting:
        assert (application["status"]["finalStatus"], application["status"]["logAggregationStatus"]) == (
            "SUCCEEDED",
        ) * 2
    assert not any(application.allocations for application in harness.context.scheduler.applications.values())


def test_a_master_stops_waiting_and_the_pool_replaces_a_slot_that_stays_lent(harness):
    harness.create(APPLICATIONS, "second", COMMAND_SPEC)
    harness.run_until_stable()
    harness.run_until_stable(recycling.WAIT_SECONDS)
    assert list_owners(harness) == ["first", "second"]
    harness.run_until_stable(recycling.REPLACEMENT_SECONDS)
    assert list_owners(harness) == ["first", "second", "warm"]


@pytest.mark.parametrize("write_count", range(1, 6))
def test_a_crash_during_the_return_leaves_a_full_pool_and_the_result(harness, write_count):
    writes = itertools.count(1)

    def crash_once():
        if next(writes) == write_count:
            raise OperatorCrash

    harness.api_server.after_write = crash_once
    harness.sidecar.exit(0)
    try:
        harness.run_until_stable()
    except OperatorCrash:
        harness.restart()
    harness.api_server.after_write = lambda: None
    for _ in range(3):
        harness.run_until_stable(1)
    (pool,) = harness.context.pools.values()
    assert [slot.is_ready for slot in pool.slots.values()] == [True]
    assert (harness.first["status"]["finalStatus"], len(harness.launches)) == ("SUCCEEDED", 1)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_pod_that_ends_during_its_adoption_is_replaced_and_spends_no_attempt(harness, restarts):
    harness.sidecar.exit(0)
    harness.run_until_stable()
    second = harness.create(APPLICATIONS, "second", COMMAND_SPEC)
    harness.api_server.after_write = lambda: list_owners(harness) == ["second"] and harness.sidecar.disconnect()
    harness.reconcile()
    harness.api_server.after_write = lambda: None
    assert list_owners(harness) == ["second"]
    harness.sidecar.partitioned = True
    if restarts:
        harness.restart()
        harness.reconcile()
    ended = {"terminated": {"exitCode": 3, "reason": "Error"}}
    name = harness.sidecar.name
    harness.update_pod_status(name, containerStatuses=[{"name": key, "state": ended} for key in ("main", "sidecar")])
    harness.reconcile()
    harness.run_until_stable(60)
    assert [attempt["state"] for attempt in harness.attempts[1:]] == ["FINISHED", "RUNNING"]
    assert second["status"]["attempt"] == 1
    assert harness.attempts[-1]["podName"] != name
