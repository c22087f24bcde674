"""The ApplicationMasterService's calls. Each rejection has YARN's exception name, and changes nothing."""

import pytest

from kyarn.api import amrm
from kyarn.manager import errors
from kyarn.manager.services.routes import ROUTES, build_openapi
from tests.support.operator.harness import PROTOCOL_SPEC, allocate, grant_container


@pytest.fixture
def harness(create_harness):
    harness = create_harness(PROTOCOL_SPEC, grant_expiry_seconds=60)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    harness.run_until_stable()
    return harness


@pytest.mark.parametrize(
    ("fields", "error_type", "text"),
    [
        ({"asks": [{"count": -1, "requestId": 1}]}, errors.InvalidResourceRequestException, "count is -1"),
        ({"asks": [{"count": 1, "resources": {"cpu": 5000}}]}, errors.InvalidResourceRequestException, "never fit"),
        ({"asks": [{"count": 1, "resources": {"cpu": -1}}]}, errors.InvalidResourceRequestException, "not a quantity"),
        ({"asks": [{"count": 1, "resources": {"gpu": 1}}]}, errors.InvalidResourceRequestException, "not a resource"),
        ({"asks": [{"count": 1, "profile": "huge"}]}, errors.InvalidResourceRequestException, "has big"),
        ({"release": ["container_9_0009_01_000002"]}, errors.InvalidContainerReleaseException, "another application"),
        ({"release": ["nonsense"]}, errors.InvalidContainerReleaseException, "not a container id"),
        ({"responseId": 7}, errors.InvalidApplicationMasterRequestException, "0 was expected"),
    ],
)
def test_rejected_allocate_changes_nothing(harness, fields, error_type, text):
    with pytest.raises(error_type, match=text):
        allocate(harness, **fields | {"progress": 0.5, "asks": [{"count": 1, "requestId": 9}, *fields.get("asks", [])]})
    harness.run_until_stable(5)
    assert (len(harness.pods), harness.status["progress"], allocate(harness).response_id) == (1, 0, 1)


def test_register_may_be_repeated_only_until_the_first_allocate(harness):
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    allocate(harness)
    with pytest.raises(errors.InvalidApplicationMasterRequestException, match="already registered"):
        harness.get_master_service().register_immediately(amrm.RegisterRequest())


def test_a_master_cannot_stop_itself_as_a_container(harness):
    (failure,) = (
        harness.get_master_service()
        .stop_containers(amrm.ContainersRequest(ids=[harness.attempts[0]["masterContainerId"]]))
        .failed
    )
    assert failure.exception == "InvalidContainerException"


def test_ended_attempt_is_rejected_and_its_containers_are_aborted(harness):
    container = grant_container(harness)
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[amrm.LaunchMessage(id=container.id, script="work")])
    )
    harness.run_until_stable()
    harness.master_sidecar.exit(1)
    harness.run_until_stable()
    harness.run_until_stable(5)
    with pytest.raises(errors.ApplicationAttemptNotFoundException):
        harness.get_master_service(1).apply_request(amrm.AllocateRequest(response_id=2))
    assert container.pod not in harness.pods
    reply = harness.get_master_service(2).register_immediately(amrm.RegisterRequest())
    assert (reply.containers, reply.completed) == ([], [])


def test_an_unused_grant_expires(harness):
    container = grant_container(harness)
    harness.run_until_stable(61)
    (status,) = allocate(harness).completed
    assert (status.id, status.exit_status) == (container.id, -100)
    assert "not started within 60 s" in status.diagnostics


def test_a_pod_that_cannot_start_is_reported_as_a_failed_container(harness):
    allocate(harness, asks=[{"count": 1, "profile": "big"}])
    harness.reconcile()
    (pod,) = harness.pods.keys() - harness.sidecars.keys()
    scheduled = {
        "type": "PodScheduled",
        "status": "True",
        "lastTransitionTime": harness.status["transitions"][0]["time"],
    }
    waiting = {"name": "main", "state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}
    harness.update_pod_status(pod, conditions=[scheduled], containerStatuses=[waiting])
    harness.now += 500
    allocate(harness)
    harness.now += 102
    harness.reconcile()
    reply = allocate(harness)
    assert [container.id for container in reply.allocated] == [status.id for status in reply.completed]
    assert "no such image" in reply.completed[0].diagnostics


def test_lower_priorities_are_served_first(harness):
    container = grant_container(harness)
    allocate(harness, release=[container.id])
    reply = allocate(harness, asks=[{"count": 1, "priority": 5}, {"count": 1, "priority": 2}])
    assert [(allocated.priority, allocated.pod) for allocated in reply.allocated] == [(2, container.pod)]


def test_a_blacklisted_node_is_neither_reused_nor_asked_for(harness):
    container = grant_container(harness)
    allocate(harness, release=[container.id])
    assert not allocate(harness, asks=[{"count": 1}], blacklist={"add": ["node"]}).allocated
    harness.reconcile()
    (pod,) = harness.pods.keys() - harness.sidecars.keys()
    assert "NotIn" in str(harness.pods[pod]["spec"]["affinity"])


@pytest.mark.parametrize(("sent", "expected"), [(0.256, 25), (7, 100), (-1, 0), (float("nan"), 0)])
def test_progress_is_clamped(harness, sent, expected):
    allocate(harness, progress=sent)
    harness.run_until_stable(5)
    assert harness.status["progress"] == expected


def test_openapi_document_has_every_route():
    document = build_openapi()
    assert list(document["paths"]) == [route.path for route in ROUTES]
    assert {route.request.__name__ for route in ROUTES} <= document["components"]["schemas"].keys()


def test_the_first_tasks_pods_start_ahead_of_the_masters_ask(create_harness):
    first = {"name": "first", "script": "work", "instances": 9, "parallelism": 3, "image": "other"}
    harness = create_harness({"tasks": [first, {"name": "later", "script": "work", "dependsOn": ["first"]}]})
    harness.run_until_stable()
    assert (len(harness.pods), len(harness.launches)) == (4, 1)
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    assert len(allocate(harness, asks=[{"count": 2, "profile": "task/first"}]).allocated) == 2
    harness.run_until_stable(5)
    assert len(harness.pods) == 3


@pytest.mark.parametrize("profile", [None, "big"])
def test_unreported_pod_neither_delays_nor_joins_the_next_attempt(harness, profile):
    container = grant_container(harness, profile=profile)
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[amrm.LaunchMessage(id=container.id, script="work")])
    )
    harness.run_until_stable()
    partitioned_sidecar = harness.sidecars[container.pod]
    partitioned_sidecar.partitioned = True
    harness.restart()
    harness.run_until_stable()
    harness.master_sidecar.exit(1)
    harness.run_until_stable()
    harness.run_until_stable(20)
    assert [attempt["state"] for attempt in harness.attempts] == ["FAILED", "LAUNCHED"]
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    partitioned_sidecar.partitioned = False
    partitioned_sidecar.connect()
    assert allocate(harness).recovered == []


@pytest.mark.parametrize("started", [False, True])
def test_logs_are_incomplete_only_if_a_started_container_was_lost_during_an_outage(harness, started):
    container = grant_container(harness)
    del harness.pods[container.pod], harness.sidecars[container.pod]
    harness.restart()
    harness.run_until_stable()
    harness.get_master_service().register_immediately(
        amrm.RegisterRequest(containers=[container.id], started=[container.id] * started)
    )
    harness.run_until_stable()
    assert harness.status.get("logsLost") == ("TIME_OUT" if started else None)


def test_starting_pod_is_kept_across_short_containers_until_its_ask_is_cancelled(harness):
    short_container = grant_container(harness)
    allocate(harness, asks=[{"count": 1}])
    harness.reconcile()
    pods = set(harness.pods)
    (starting_pod,) = pods - harness.sidecars.keys()
    for _ in range(5):
        harness.now += 3
        response_id = harness.app.attempt.session.response_id
        harness.get_master_service().apply_request(
            amrm.AllocateRequest(response_id=response_id, release=[short_container.id])
        )
        harness.reconcile()  # the freed slot matches the ask until it is granted
        (short_container,) = harness.get_master_service().build_response(response_id).allocated
        harness.reconcile()
        allocate(harness, asks=[{"count": 1}])
        assert set(harness.pods) == pods

    allocate(harness, asks=[{"count": 0}])
    harness.now += 1
    harness.reconcile()
    harness.now += 2
    harness.reconcile()
    assert set(harness.pods) == pods - {starting_pod}
