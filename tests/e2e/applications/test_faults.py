"""The outcome of an application whose pod cannot start or is lost."""

import pytest

from kyarn.lifecycle.exit_status import ExitStatus
from tests.support.harness import cluster, kube, wait_until
from tests.support.harness.masters import wait_for_running_containers

SECOND_ATTEMPT_SUCCEEDS = '[ "$KYARN_ATTEMPT" = 2 ] || { echo ready; sleep 600; }'


@pytest.mark.slow
def test_a_missing_image_or_secret_is_named_and_the_launch_times_out(namespace):
    never_pull = {"podTemplate": {"spec": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}}
    variable = {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "no-such-variable", "key": "k"}}}
    specs = {
        "no-such-image": {"image": "no-such-image:1", **never_pull},
        "no-such-variable": {"env": [variable]},
        "no-such-file": {"files": [{"name": "key", "secret": {"name": "no-such-file"}}]},
    }
    apps = [
        namespace.submit(f"app{index}", "true", maxAttempts=1, launchTimeoutSeconds=25, **spec)
        for index, spec in enumerate(specs.values())
    ]
    for app, missing in zip(apps, specs, strict=True):
        assert app.wait_diagnostics(missing)["state"] == "ACCEPTED"
    for app, missing in zip(apps, specs, strict=True):
        status = app.wait_failed()
        assert status["state"] == "FAILED"
        assert missing in status["diagnostics"]
    wait_until(lambda: not namespace.list_resources("pods"), "the pods that never started to be deleted")


def test_exceeding_memory_is_diagnosed(namespace):
    master = {"command": ["python", "-c", "hog = b'x' * 2**30"], "resources": {"memory": "48Mi"}}
    app = namespace.submit("oom", master=master, maxAttempts=1)
    assert "memory" in app.wait_failed()["diagnostics"]
    assert app.list_attempts()[0]["exitStatus"] == ExitStatus.KILLED_EXCEEDED_PMEM


def test_a_dead_sidecar_is_diagnosed_and_its_command_stopped(namespace):
    app = namespace.submit("orphan", "trap 'exit 0' TERM; echo ready; sleep 600 & wait", maxAttempts=1)
    app.wait_log("ready")
    cluster.signal_container(namespace.name, app.wait_for_master_pod(), "sidecar", "KILL")
    assert "sidecar" in app.wait_failed()["diagnostics"]
    wait_until(lambda: all(pod["status"]["phase"] == "Failed" for pod in app.list_pods()), "the command to stop")


def test_a_frozen_sidecar_expires(namespace):
    short_grace_period = {"spec": {"terminationGracePeriodSeconds": 2}}
    app = namespace.submit(
        "frozen", SECOND_ATTEMPT_SUCCEEDS, master={"livenessExpirySeconds": 8}, podTemplate=short_grace_period
    )
    app.wait_log("ready")
    pod = app.wait_for_master_pod()
    cluster.signal_container(namespace.name, pod, "sidecar", "STOP")
    assert app.wait_succeeded()["attempt"] == 2
    expired = app.list_attempts()[0]
    assert (expired["state"], expired["exitStatus"]) == ("FAILED", ExitStatus.INVALID)
    assert "expired" in expired["diagnostics"].lower()
    wait_until(lambda: namespace.find("pods", pod) is None, "the frozen pod to be deleted")


@pytest.mark.parametrize(("max_attempts", "state"), [(2, "FINISHED"), (1, "FAILED")])
def test_a_deleted_pod_is_replaced_unless_the_command_may_start_only_once(namespace, max_attempts, state):
    app = namespace.submit("deleted", SECOND_ATTEMPT_SUCCEEDS, maxAttempts=max_attempts)
    app.wait_log("ready")
    namespace.run_kubectl("delete", "pod", app.wait_for_master_pod(), "--wait=false")
    status = app.wait_ended()
    assert (status["state"], status["attempt"]) == (state, max_attempts)
    assert app.list_attempts()[0]["exitStatus"] == ExitStatus.ABORTED


def test_exit_0_on_sigterm_is_not_a_success_and_evictions_are_not_counted_as_failures(namespace):
    app = namespace.submit("evicted", "trap 'exit 0' TERM; echo ready; sleep 600 & wait")
    for attempt in (1, 2):
        app.wait_log("ready", attempt)
        pod = app.wait_for_master_pod(attempt)
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        kube.send_request("POST", kube.build_path("pods", namespace.name, pod) + "/eviction", eviction)
    app.wait_log("ready", attempt=3)
    app.patch(kill=True)
    assert app.wait_failed()["state"] == "KILLED"
    *evicted, killed = app.list_attempts()
    assert [attempt["exitStatus"] for attempt in evicted] == [ExitStatus.ABORTED] * 2
    assert killed["state"] == "KILLED"


def test_a_full_quota_delays_the_first_attempt_without_failing_it(namespace):
    def set_quota(limits):
        namespace.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": limits}}
        )
        wait_until(
            lambda: namespace.find("resourcequotas", "few")["status"].get("hard") == limits, "the quota to take effect"
        )

    set_quota({"pods": "0"})
    app = namespace.submit("pending", "true", maxAttempts=1)
    assert app.wait_diagnostics("quota")["state"] == "ACCEPTED"
    set_quota({"pods": "1"})
    status = app.wait_succeeded()
    assert status["attempt"] == 1
    assert "quota" not in status.get("diagnostics", "")


@pytest.mark.slow
def test_a_namespace_with_running_applications_can_be_deleted(namespace):
    command = namespace.submit("command", "sleep 600")
    tasks = namespace.submit("tasks", tasks=[{"name": "long", "script": "sleep 600"}])
    command.wait_state("RUNNING")
    wait_for_running_containers(tasks, 1)
    kube.send_request("DELETE", kube.build_path("namespaces", None, namespace.name))
    wait_until(lambda: not kube.find_resource("namespaces", None, namespace.name), "the namespace to be deleted")
