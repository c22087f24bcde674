"""A master in a queue: gangs, limits, lifetimes and moves, and queue usage after a restart."""

import pytest

from kyarn.api import amrm
from kyarn.kube.async_client import QUEUES
from kyarn.manager import errors
from tests.support.operator.harness import allocate, define_queue

MASTER = {"master": {"script": "am", "mode": "Protocol"}, "queue": "q"}


@pytest.fixture
def start_in_queue(create_harness):
    def start(**queue):
        harness = create_harness(dict(MASTER))
        define_queue(harness, "q", **queue)  # with no watch event, so admission must list it
        harness.run_until_stable()
        harness.registration = harness.get_master_service().register_immediately(amrm.RegisterRequest())
        harness.run_until_stable()
        return harness

    return start


def get_queue_usage(harness, queue="q"):
    return harness.context.scheduler.queues[queue].capacity_limit.used


def test_the_whole_pod_is_charged_and_the_rest_is_headroom(start_in_queue):
    harness = start_in_queue(max={"cpu": "200m"})
    assert harness.registration.maximum_allocation["cpu"] == "130m"
    allocate(harness, asks=[{"count": 5}])
    harness.run_until_stable()
    reply = allocate(harness)
    assert (len(reply.allocated), len(harness.pods), reply.headroom) == (2, 3, {"cpu": "20m"})
    harness.run_until_stable(2)
    assert "queue q uses cpu 180m of its max of 200m, and a pod needs 60m" in harness.status["diagnostics"]


def test_a_gang_is_granted_only_when_its_last_slot_is_ready(start_in_queue):
    harness = start_in_queue()
    allocate(harness, asks=[{"count": 3, "gang": True}])
    harness.reconcile()
    harness.start_pods()
    *ready, last = (sidecar for sidecar in harness.sidecars.values() if sidecar is not harness.master_sidecar)
    for sidecar in ready:
        sidecar.sync()
    assert not allocate(harness).allocated
    last.sync()
    assert len(allocate(harness).allocated) == 3


def test_gang_that_can_never_fit_is_rejected_with_the_quantities(start_in_queue):
    with pytest.raises(errors.InvalidResourceRequestException, match=r"a gang of 4, with its master,.* pods 5.* is 4"):
        allocate(start_in_queue(max={"pods": 4}), asks=[{"count": 4, "gang": True}])


def test_usage_is_rebuilt_from_the_pods_after_a_restart(start_in_queue):
    harness = start_in_queue(max={"pods": 3})
    allocate(harness, asks=[{"count": 9}])
    harness.run_until_stable()
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[{"id": container.id, "script": "x"} for container in allocate(harness).allocated])
    )
    harness.run_until_stable()
    initial_usage = dict(get_queue_usage(harness))
    harness.restart()
    harness.event_handlers.on_queue_update(harness.api_server.by_kind[QUEUES]["q"])
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    allocate(harness, asks=[{"count": 7}])
    harness.run_until_stable()
    assert (get_queue_usage(harness), len(harness.pods)) == (initial_usage, 3)


@pytest.mark.parametrize(
    ("queue", "lifetime_seconds", "field"),
    [
        ({"defaultLifetimeSeconds": 50}, None, "defaultLifetimeSeconds of queue q"),
        ({"defaultLifetimeSeconds": 20}, 50, "spec.lifetimeSeconds"),
        ({"maxLifetimeSeconds": 50}, 500, "maxLifetimeSeconds of queue q"),
    ],
)
def test_application_is_killed_at_its_effective_lifetime(start_in_queue, queue, lifetime_seconds, field):
    harness = start_in_queue(**queue)
    harness.update_spec(lifetimeSeconds=lifetime_seconds)
    harness.run_until_stable(49)
    assert harness.status["state"] == "RUNNING"
    harness.run_until_stable(3)
    assert harness.status["state"] == "KILLED"
    assert field in harness.status["diagnostics"]


def test_rejected_move_is_applied_once_the_queue_has_capacity(start_in_queue):
    harness = start_in_queue()
    allocate(harness, asks=[{"count": 2}])
    harness.run_until_stable()
    define_queue(harness, "to", max={"pods": 2})
    harness.update_spec(queue="to")
    harness.run_until_stable()
    assert (harness.status["queue"], harness.status["refusedQueue"]) == ("q", "to")
    assert "it holds pods 3, and queue to uses 0 of its max of 2" in harness.status["moveRefusal"]
    harness.event_handlers.on_queue_update(define_queue(harness, "to", max={"pods": 3}))
    harness.run_until_stable(10)  # a rejected move is retried at this interval
    assert (harness.status["queue"], get_queue_usage(harness), get_queue_usage(harness, "to")["pods"]) == (
        "to",
        {},
        3000,
    )
    assert not {"moveRefusal", "refusedQueue"} & harness.status.keys()
