"""Attempts, retries and recovery, with timings that a cluster cannot be made to produce."""

import copy
import itertools

import pytest

from kyarn.kube.async_client import ApiError
from kyarn.lifecycle import rm_app, rm_attempt
from kyarn.manager.runtime import timestamps
from tests.support.operator.harness import COMMAND_SPEC, OperatorCrash
from tests.support.state_machines import get_allowed_steps


def assert_follows_the_tables(harness):
    for module, status in [(rm_app, harness.status), *((rm_attempt, attempt) for attempt in harness.attempts)]:
        states = [module.State(transition["state"]) for transition in status["transitions"]]
        assert set(itertools.pairwise(states)) <= get_allowed_steps(module.MACHINE), states


def run_to_end(harness, exit_status, fault=OperatorCrash, recover=None):
    for _ in range(12):
        try:
            harness.run_until_stable(1)
            for sidecar in harness.sidecars.values():
                sidecar.exit(exit_status)
        except fault:
            if recover:
                recover()


@pytest.mark.parametrize("exit_status", [0, 3])
@pytest.mark.parametrize("fault", ["the operator dies", "the response is lost"])
def test_fault_after_any_write_does_not_change_the_outcome(create_harness, exit_status, fault):
    baseline = create_harness(COMMAND_SPEC)
    run_to_end(baseline, exit_status)
    launch_count = len(baseline.launches)
    assert launch_count == (2 if exit_status else 1)
    for write_number in range(1, baseline.api_server.write_count + 1):
        harness = create_harness(COMMAND_SPEC)

        def inject_fault(harness=harness, write_number=write_number):
            if harness.api_server.write_count == write_number:
                raise OperatorCrash if fault == "the operator dies" else ApiError(0, "timed out")

        harness.api_server.after_write = inject_fault
        run_to_end(
            harness, exit_status, (OperatorCrash, ApiError), harness.restart if fault == "the operator dies" else None
        )
        assert (len(harness.launches), len(harness.attempts), len(harness.pods)) == (
            launch_count,
            launch_count,
            launch_count,
        ), write_number
        assert (harness.status["state"], harness.status["finalStatus"]) == (
            baseline.status["state"],
            baseline.status["finalStatus"],
        )
        assert_follows_the_tables(harness)


@pytest.mark.parametrize("round_count", range(6))
def test_kill_at_any_stage_ends_the_application_and_deletes_its_pods(create_harness, round_count):
    harness = create_harness(COMMAND_SPEC)
    for _ in range(round_count):
        harness.reconcile()
        harness.start_pods()
        for sidecar in harness.sidecars.values():
            sidecar.sync()
    harness.update_spec(kill=True)
    harness.run_until_stable()
    assert (harness.status["state"], harness.status["logAggregationStatus"]) == ("KILLED", "SUCCEEDED")
    assert not harness.pods
    assert_follows_the_tables(harness)


def test_exit_reported_before_a_kill_decides_the_final_status(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.master_sidecar.exit(0)
    harness.master_sidecar.send_statuses()
    harness.update_spec(kill=True)
    harness.run_until_stable()
    assert (harness.status["state"], harness.status["finalStatus"]) == ("FINISHED", "SUCCEEDED")


def test_retry_backoff_survives_a_restart(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.master_sidecar.exit(1)
    harness.run_until_stable()
    retry_time = timestamps.parse_timestamp(harness.status["nextAttemptTime"])
    harness.restart()
    harness.run_until_stable(retry_time - harness.now - 0.1)
    assert len(harness.launches) == 1
    harness.run_until_stable(0.2)
    assert len(harness.launches) == 2


def test_lost_pods_do_not_count_as_failures_and_the_status_stays_bounded(create_harness):
    harness = create_harness(COMMAND_SPEC)
    for _ in range(120):
        harness.run_until_stable(61)
        harness.delete_pod(harness.master_sidecar.name)
        harness.run_until_stable()
    assert (harness.status["state"], harness.status["attempt"]) == ("ACCEPTED", 121)
    assert (len(harness.attempts), len(harness.status["transitions"]), len(harness.status["failedAttempts"])) == (
        10,
        50,
        100,
    )


def test_max_attempts_above_the_listed_failures_is_enforced(create_harness):
    harness = create_harness(COMMAND_SPEC | {"maxAttempts": 105})
    while "finishTime" not in harness.status:
        harness.run_until_stable(61)
        harness.master_sidecar.exit(1)
        harness.run_until_stable()
    assert (harness.status["state"], len(harness.launches)) == ("FAILED", 105)


def test_lost_pod_fails_an_application_with_one_attempt(create_harness):
    harness = create_harness(COMMAND_SPEC | {"maxAttempts": 1})
    harness.run_until_stable()
    harness.delete_pod(harness.master_sidecar.name)
    harness.run_until_stable(100)
    assert (harness.status["state"], harness.attempts[0]["exitStatus"], len(harness.launches)) == ("FAILED", -100, 1)


def test_a_restart_writes_nothing_for_an_application_that_has_ended(create_harness):
    harness = create_harness(COMMAND_SPEC)
    run_to_end(harness, 0)
    ended = {"terminated": {"exitCode": 0, "reason": "Completed", "message": "SUCCEEDED"}}
    harness.update_pod_status(
        harness.master_sidecar.name, containerStatuses=[{"name": name, "state": ended} for name in ("main", "sidecar")]
    )
    write_count = harness.api_server.write_count
    harness.restart()
    harness.now += 1000
    harness.reconcile()
    assert harness.api_server.write_count == write_count


def test_pings_make_no_write(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.run_until_stable(20)
    write_count = harness.api_server.write_count
    for _ in range(100):
        harness.run_until_stable(10)
    assert (harness.status["state"], harness.api_server.write_count) == ("RUNNING", write_count)


@pytest.mark.parametrize("result", ["SUCCEEDED", "FAILED", "TIME_OUT"])
def test_final_log_status_is_the_sidecars(create_harness, result):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.master_sidecar.log_result = result
    run_to_end(harness, 0)
    assert (harness.status["finalStatus"], harness.status["logAggregationStatus"]) == ("SUCCEEDED", result)


def test_pod_is_an_orphan_only_if_its_owners_deletion_was_observed(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    (pod,) = harness.pods.values()
    unreadable_owner_pod = copy.deepcopy(pod)
    unreadable_owner_pod["metadata"]["uid"] = "another pod"
    unreadable_owner_pod["metadata"]["ownerReferences"][0]["uid"] = "an application that could not be read"
    harness.event_handlers.on_pod_update(unreadable_owner_pod)
    harness.event_handlers.on_owner_delete(harness.app.uid)
    assert list(harness.event_handlers.orphan_slots) == [pod["metadata"]["uid"]]


def test_node_restart_under_a_starting_pod_does_not_fail_the_attempt(create_harness):
    harness = create_harness(COMMAND_SPEC | {"maxAttempts": 1})
    harness.reconcile()
    (name,) = harness.pods
    terminated = {"terminated": {"exitCode": 255, "reason": "Unknown"}}
    harness.update_pod_status(
        name,
        phase="Failed",
        containerStatuses=[{"name": container, "state": terminated} for container in ("main", "sidecar")],
    )
    for _ in range(3):
        harness.reconcile()
    assert (harness.status["state"], len(harness.pods), name in harness.pods) == ("ACCEPTED", 1, False)
