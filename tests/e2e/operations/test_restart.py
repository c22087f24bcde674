"""The operator stops and restarts while applications run."""

import pytest

from kyarn.manager.runtime import timestamps
from tests.support.harness import NamespaceHandle, cluster, kube, wait_until
from tests.support.harness.application import get_true_conditions

pytestmark = pytest.mark.disruptive

WAITING_SCRIPT = "echo started; until [ -e /tmp/go ]; do sleep 0.1; done; echo ending"


@pytest.fixture
def deleted_namespace():
    with NamespaceHandle.create_temporary("deleted") as created:
        yield created


def test_a_restart_runs_nothing_twice_and_loses_no_result(namespace, deleted_namespace):
    done = namespace.submit("done", "true")
    gated = namespace.submit(
        "gated", "echo started", podTemplate={"spec": {"schedulingGates": [{"name": "test/gate"}]}}
    )
    running = namespace.submit("running", WAITING_SCRIPT)
    succeeds = namespace.submit("succeeds", WAITING_SCRIPT)
    fails = namespace.submit("fails", f"{WAITING_SCRIPT}; echo the reason >&2; exit 9", maxAttempts=1)
    for app in (running, succeeds, fails, deleted_namespace.submit("running", WAITING_SCRIPT)):
        app.wait_log("started")
        app.wait_state("RUNNING")
    done.wait_succeeded()
    done.wait_logs_stored()
    namespace.run_kubectl("delete", "pod", done.wait_for_master_pod())
    snapshot = done.get(), done.list_attempts()
    (pod,) = wait_until(gated.list_pods, "the gated pod")
    gated_pod = pod["metadata"]["name"]

    with cluster.stop_temporarily("operator"):
        kube.send_request("DELETE", kube.build_path("namespaces", None, deleted_namespace.name))
        namespace.run_kubectl("patch", "pod", gated_pod, "--type=merge", '--patch={"spec": {"schedulingGates": null}}')
        for app in (succeeds, fails):
            app.exec("touch", "/tmp/go")
            app.wait_log("ending")
        late = namespace.submit("late", "true")
        wait_until(
            lambda: "Ready" in get_true_conditions(namespace.find("pods", gated_pod)), "the gated pod to be ready"
        )
        wait_until(
            lambda: not kube.find_resource("namespaces", None, deleted_namespace.name),
            "the namespace to be deleted without the operator",
        )

    gated.wait_succeeded()
    assert gated.wait_for_master_pod() == gated_pod
    late.wait_succeeded()
    succeeds.wait_succeeded()
    assert "the reason" in fails.wait_failed()["diagnostics"]
    assert fails.list_attempts()[0]["exitStatus"] == 9
    running.wait_state("RUNNING")
    running.exec("touch", "/tmp/go")
    running.wait_succeeded()

    for app in (running, succeeds, fails, gated):
        assert (len(app.list_attempts()), len(app.list_pods()), app.read_logs().count("started")) == (1, 1, 1)
    assert (done.get(), done.list_attempts()) == snapshot
    assert not done.list_pods()
    assert len({app.get_status()["applicationId"] for app in (done, running, succeeds, fails, late)}) == 5
    wait_until(lambda: running.list_pods()[0]["status"]["phase"] == "Succeeded", "the pod to complete")


@pytest.mark.slow
def test_a_retry_keeps_its_scheduled_time_across_a_restart(namespace):
    app = namespace.submit("retried", '[ "$KYARN_ATTEMPT" = 6 ]', maxAttempts=6)
    next_attempt_time = app.wait(lambda status: status.get("attempt") == 6, "a back-off of 16 s")["nextAttemptTime"]
    cluster.restart_component("operator")
    assert app.wait_succeeded()["attempt"] == 6
    assert timestamps.parse_timestamp(app.list_attempts()[-1]["transitions"][0]["time"]) >= timestamps.parse_timestamp(
        next_attempt_time
    )
