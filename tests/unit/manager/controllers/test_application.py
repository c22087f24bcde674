"""The deadlines that an application's reconcile returns. No event arrives while these tests wait."""

from kyarn.api import amrm
from kyarn.kube.async_client import APPLICATIONS
from tests.support.operator.harness import COMMAND_SPEC, PROTOCOL_SPEC, allocate


def advance_clock(harness, seconds):
    """Runs only the reconciles that timers cause. No sidecar sends anything."""
    for _ in range(seconds):
        harness.now += 1
        harness.reconcile()


def test_unresponsive_master_expires(create_harness):
    harness = create_harness({"master": {"script": "work", "livenessExpirySeconds": 30}})
    harness.run_until_stable()
    advance_clock(harness, 29)
    assert harness.attempts[0]["state"] == "RUNNING"
    advance_clock(harness, 1)
    assert harness.attempts[0]["state"] == "FAILED"


def test_application_is_deleted_when_its_ttl_expires(create_harness):
    harness = create_harness(COMMAND_SPEC | {"kill": True, "ttlSecondsAfterFinished": 20})
    harness.run_until_stable()
    advance_clock(harness, 19)
    assert harness.api_server.by_kind[APPLICATIONS]
    advance_clock(harness, 1)
    assert not harness.api_server.by_kind[APPLICATIONS]


def test_deferred_progress_is_written(create_harness):
    harness = create_harness(PROTOCOL_SPEC)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    harness.run_until_stable()
    allocate(harness, progress=0.5)
    advance_clock(harness, 1)
    assert harness.status["progress"] == 0
    advance_clock(harness, 1)
    assert harness.status["progress"] == 50


def test_pod_whose_sidecar_never_answers_retire_is_deleted(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.update_spec(kill=True)
    advance_clock(harness, 29)
    assert (harness.status["state"], len(harness.pods)) == ("KILLED", 1)
    advance_clock(harness, 1)
    assert not harness.pods


def test_gang_without_nodes_is_released_and_queued_again(create_harness):
    harness = create_harness(PROTOCOL_SPEC | {"master": PROTOCOL_SPEC["master"] | {"livenessExpirySeconds": 3600}})
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    allocate(harness, asks=[{"count": 2, "gang": True}])
    advance_clock(harness, 2)
    first_pods = harness.pods.keys() - harness.sidecars.keys()
    advance_clock(harness, harness.app.scheduler_app.queue.config.spec.gang_timeout_seconds + 3)
    assert (len(first_pods), len(harness.pods)) == (2, 1)
    assert "its gang was released" in harness.status["diagnostics"]
    advance_clock(harness, 10)
    assert len(harness.pods) == 3
