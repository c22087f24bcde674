"""The status fields for usage, OOM kills, stopped instances, rejected launches and file versions."""

import pytest

from kyarn.api import amrm
from kyarn.manager.transitions import attempts, sidecar_status
from tests.support.operator.harness import allocate, grant_container


@pytest.fixture
def harness(create_harness):
    harness = create_harness({"master": {"script": "am", "mode": "Protocol", "resources": {"cpu": 1, "memory": "1Gi"}}})
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    return harness


def start_container(harness, label=None):
    container = grant_container(harness, resources={"cpu": "500m", "memory": "512Mi"})
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[{"id": container.id, "script": "true", "label": label}])
    )
    harness.run_until_stable()
    return harness.sidecars[container.pod]


def kill_application(harness):
    harness.update_spec(kill=True)
    harness.run_until_stable()
    assert harness.status["state"] == "KILLED"
    return harness.status


@pytest.mark.parametrize("restarts", [False, True])
def test_allocated_resources_are_counted_in_seconds(harness, restarts):
    harness.run_until_stable(20)
    sidecar = start_container(harness)
    harness.run_until_stable(15)
    harness.run_until_stable(15)
    if restarts:
        harness.restart()
    harness.run_until_stable(10)
    sidecar.exit(0)
    harness.run_until_stable()
    harness.run_until_stable(40)
    kill_application(harness)
    harness.run_until_stable(100)
    usage = harness.status["usage"]
    assert (usage["memoryMiBSeconds"], usage["vcoreSeconds"]) == (100 * 1024 + 40 * 512, 100 + 40 * 0.5)
    assert (usage["allocatedMemoryMiB"], usage["allocatedVcores"]) == (0, 0)


def test_the_kernels_peak_and_an_oom_kill_reach_the_master_and_the_status(harness):
    sidecar = start_container(harness)
    container_id = sidecar.running_id
    sidecar.reports[container_id] |= {"peakMemoryBytes": 500 << 20, "oomKills": 1}
    sidecar.exit(0)
    harness.run_until_stable(3)
    expected = f"The kernel's OOM killer ended 1 process of {container_id}, whose memory is 512Mi."
    assert allocate(harness).completed[0].diagnostics.endswith(expected)
    assert harness.status["diagnostics"] == expected
    status = kill_application(harness)
    assert (status["diagnostics"].endswith(expected), status["usage"]["peakMemoryBytes"]) == (True, 500 << 20)


def test_instances_that_ran_at_a_kill_are_stopped(harness):
    start_container(harness, "fit/1")
    allocate(harness, summary={"tasks": [{"name": "fit", "total": 9, "running": 1, "runningIndexes": "1"}]})
    start_container(harness, "fit/2")
    (counts,) = kill_application(harness)["tasks"]
    assert (counts["running"], counts["stopped"], counts["stoppedIndexes"]) == (0, 2, "1-2")
    assert "runningIndexes" not in counts


def test_rejected_launch_is_in_the_diagnostics_until_one_is_accepted(harness):
    container = grant_container(harness)
    harness.get_master_service().start_containers(amrm.StartRequest(containers=[{"id": container.id}]))
    harness.run_until_stable(2)
    assert harness.status["diagnostics"] == f"The launch of {container.id} was refused: give a script or a command"
    start_container(harness)
    harness.run_until_stable(2)
    assert "diagnostics" not in harness.status


def test_first_file_version_is_stored_before_confirmation_and_enforced_after_a_restart(harness):
    def report_versions(**versions):
        sidecar = harness.master_sidecar
        sidecar_status.handle_status(harness.context, sidecar.slot, sidecar.get_status() | {"fileVersions": versions})
        return sidecar.inbox

    def get_changed_sources(commands):
        return [command["changed"] for command in commands if command["type"] == "fileVersions"]

    commands = report_versions(code="first", data="first")
    assert get_changed_sources(commands) == []
    harness.reconcile()
    assert get_changed_sources(commands) == [[]]
    assert "first" not in harness.status["fileVersions"].values()
    harness.restart()
    harness.run_until_stable()
    assert get_changed_sources(report_versions(code="second", data="first")) == [["code"]]


def test_the_current_log_error_follows_a_recorded_loss(harness):
    harness.app.status.logs_lost, harness.app.status.log_aggregation_diagnostics = "TIME_OUT", "An earlier loss."
    for message in "connection refused", "the token was refused":
        harness.master_sidecar.log_status = ("RUNNING_WITH_FAILURE", message)
        harness.master_sidecar.sync()
        harness.run_until_stable(1)
        expected = f"An earlier loss.\nPod {harness.master_sidecar.name}: {message}"
        assert harness.status["logAggregationDiagnostics"] == expected


def test_a_master_whose_outputs_were_not_stored_has_not_succeeded(harness):
    attempts.unregister_master(harness.context, harness.app, harness.app.attempt, "SUCCEEDED", None)
    harness.run_until_stable()
    harness.master_sidecar.exit(-1000, "The command succeeded, but its outputs were not stored: the quota is full")
    harness.run_until_stable()
    assert (harness.status["finalStatus"], harness.status["conditions"][0]["type"]) == ("FAILED", "Failed")
    assert harness.status["diagnostics"].endswith("the quota is full")


@pytest.mark.parametrize(("label", "rejected"), [("map", False), ("map/0", False), ("mpa", True), ("map/1", True)])
def test_a_launch_may_read_only_the_outputs_of_labels_that_were_started(harness, label, rejected):
    start_container(harness, "map/0")
    files = [{"name": "inputs", "url": f"kyarn://outputs/{label}"}]
    request = amrm.StartRequest(containers=[{"id": grant_container(harness).id, "script": "true", "files": files}])
    messages = [failure.message for failure in harness.get_master_service().start_containers(request).failed]
    assert messages == [f"files names kyarn://outputs/{label}, but no container was started with that label"] * rejected
