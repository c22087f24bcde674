"""An application's transitions through YARN's states, to each final state."""

import re
from datetime import datetime

import pytest

from tests.support.harness import ROOT, build_application_manifest, run_command, wait_until


def list_states(status):
    return [transition["state"] for transition in status["transitions"]]


def compute_interval_seconds(earlier, later):
    return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()


def test_success_as_a_namespace_editor_under_the_restricted_level(namespace, tmp_path):
    namespace.run_kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    editor = f"--kubeconfig={namespace.create_kubeconfig('edit', tmp_path)}"
    namespace.run_kubectl(editor, "apply", "--filename", ROOT / "examples/hello.yaml")
    namespace.run_kubectl(editor, "wait", "yapp/hello", "--for=condition=Complete", "--timeout=100s")

    app = namespace.get_application("hello")
    status = app.wait_state("FINISHED")
    assert (status["finalStatus"], status["progress"]) == ("SUCCEEDED", 100)
    assert list_states(status) == [
        *("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED", "RUNNING"),
        *("FINAL_SAVING", "FINISHING", "FINISHED"),
    ]
    number = re.fullmatch(r"application_(\d{13}_\d{4,})", status["applicationId"])[1]
    (attempt,) = app.list_attempts()
    assert (attempt["state"], attempt["exitStatus"]) == ("FINISHED", 0)
    assert attempt["attemptId"] == f"appattempt_{number}_000001"
    assert re.fullmatch(rf"container_(e\d\d+_)?{number}_01_000001", attempt["masterContainerId"])

    wait_until(lambda: app.list_pods()[0]["status"]["phase"] == "Succeeded", "the pod to complete")
    assert namespace.run_kubectl(editor, "logs", attempt["podName"]) == f"hello from {status['applicationId']}\n"
    header, row = (line.split() for line in namespace.run_kubectl(editor, "get", "yapp").splitlines())
    assert header == ["NAME", "STATE", "FINAL-STATUS", "ATTEMPT", "PROGRESS", "QUEUE", "AGE"]
    assert row[:-1] == ["hello", "FINISHED", "SUCCEEDED", "1", "100", "default"]
    assert "appattempt.kyarn.dev/hello" in namespace.run_kubectl(editor, "get", "yarn", "--output=name")
    assert {event["type"] for event in wait_until(app.list_events, "Events")} == {"Normal"}


def test_failure_is_retried_after_a_back_off_and_then_final(namespace):
    app = namespace.submit("fails", 'seq 10000 >&2; echo "no luck on attempt $KYARN_ATTEMPT" >&2; exit 7')
    status = app.wait_failed()
    assert (status["state"], status["finalStatus"], status["attempt"]) == ("FAILED", "FAILED", 2)
    assert "exit status 7" in status["diagnostics"]
    assert "no luck on attempt 2" in status["diagnostics"]
    assert "\n1\n2\n3\n" not in status["diagnostics"]

    first, second = app.list_attempts()
    assert [(attempt["state"], attempt["exitStatus"]) for attempt in (first, second)] == [("FAILED", 7)] * 2
    assert first["podName"] != second["podName"]
    launched = next(transition["time"] for transition in second["transitions"] if transition["state"] == "LAUNCHED")
    assert compute_interval_seconds(first["finishTime"], launched) >= 1
    wait_until(lambda: any(event["type"] == "Warning" for event in app.list_events()), "a warning")


def test_success_on_the_second_attempt(namespace):
    (app,) = namespace.apply_file(ROOT / "examples/retry.yaml")
    assert app.wait_succeeded()["attempt"] == 2
    first, second = app.list_attempts()
    assert (first["state"], first["exitStatus"], second["state"]) == ("FAILED", 3, "FINISHED")
    assert "the database is not up yet" in first["diagnostics"]
    assert app.wait_log("done", attempt=2) == "done on attempt 2\n"


def test_kill_sends_term_to_every_process_and_then_kill(namespace):
    script = """
        setsid sh -c 'trap "echo daemon got TERM; exit" TERM; echo daemon ready; sleep 600 & wait' &
        trap 'echo master got TERM' TERM
        echo master ready
        while :; do sleep 1; done
    """
    app = namespace.submit("ignores-term", script, podTemplate={"spec": {"terminationGracePeriodSeconds": 4}})
    app.wait_log("daemon ready")
    app.wait_log("master ready")
    app.patch(kill=True)
    status = app.wait_failed()
    assert (status["state"], status["finalStatus"], status["attempt"]) == ("KILLED", "KILLED", 1)
    assert "KILLING" in list_states(status)
    wait_until(lambda: not app.list_pods(), "the pod to be deleted")
    stored = run_command("kyarn", "logs", app.name, "--namespace", namespace.name)
    assert {"daemon got TERM", "master got TERM"} <= set(stored.splitlines())


def test_lifetime_kills_and_can_be_changed_while_running(namespace):
    app = namespace.submit("limited", "sleep 600", lifetimeSeconds=3600)
    app.wait_state("RUNNING")
    age = compute_interval_seconds(app.get()["metadata"]["creationTimestamp"], datetime.now().astimezone().isoformat())
    lifetime = int(age) + 3
    app.patch(lifetimeSeconds=lifetime)
    status = app.wait_failed()
    assert (status["state"], status["attempt"]) == ("KILLED", 1)
    assert "lifetime" in status["diagnostics"].lower()
    assert compute_interval_seconds(app.get()["metadata"]["creationTimestamp"], status["finishTime"]) >= lifetime
    wait_until(lambda: not app.list_pods(), "the pod to be deleted")


def test_ttl_removes_everything(namespace):
    kept, expiring = namespace.submit("kept", "true"), namespace.submit("expiring", "true", ttlSecondsAfterFinished=0)
    wait_until(
        lambda: expiring.get() is None and not expiring.list_attempts() and not expiring.list_pods(),
        "expiring to be deleted",
    )
    kept.wait_succeeded()
    kept.patch(ttlSecondsAfterFinished=1)
    wait_until(
        lambda: not any(map(namespace.list_resources, ("applications", "appattempts", "pods"))), "kept to be deleted"
    )


def test_an_invalid_spec_that_the_schema_accepts_fails_only_its_own_application(namespace):
    namespace.apply(
        build_application_manifest("bad", "true", files=[{"name": "../up", "content": "x"}]),
        build_application_manifest("good", "true"),
    )
    status = namespace.get_application("bad").wait_failed()
    assert status["state"] == "FAILED"
    assert "relative path" in status["diagnostics"]
    assert not namespace.get_application("bad").list_pods()
    namespace.get_application("good").wait_succeeded()


def test_long_names_all_run(namespace):
    names = ["a" * 63, "b" * 64, ".".join(["c" * 63] * 4)[:253], "d" * 100 + "-1", "d" * 100 + "-2"]
    namespace.apply(*(build_application_manifest(name, 'echo "$KYARN_APPLICATION"') for name in names))
    for name in names:
        app = namespace.get_application(name)
        app.wait_succeeded()
        assert app.wait_log(name) == f"{name}\n"
        assert (len(app.list_pods()), len(app.list_attempts())) == (1, 1)


def test_kill_and_delete_are_idempotent_in_every_stable_state(namespace):
    ignore_sigterm = "trap '' TERM; echo ready; sleep 600"
    short_grace_period = {"spec": {"terminationGracePeriodSeconds": 3}}
    # The state in which each application stays, and its spec.
    specs = {
        "unscheduled": ("ACCEPTED", {"script": "true", "podTemplate": {"spec": {"nodeSelector": {"no": "such"}}}}),
        "backing-off": ("ACCEPTED", {"script": "false", "maxAttempts": 100}),
        "running": ("RUNNING", {"script": ignore_sigterm, "podTemplate": short_grace_period}),
        "finished": ("FINISHED", {"script": "true"}),
    }
    namespace.apply(
        *(
            build_application_manifest(f"{action}-{name}", **spec)
            for name, (_, spec) in specs.items()
            for action in ("kill", "delete")
        )
    )
    namespace.apply(
        build_application_manifest("kill-new", "true", kill=True), build_application_manifest("delete-new", "true")
    )
    namespace.get_application("delete-new").delete()
    for name, (state, _) in specs.items():
        killed, deleted = namespace.get_application(f"kill-{name}"), namespace.get_application(f"delete-{name}")
        for app, stop in ((killed, lambda app: app.patch(kill=True)), (deleted, lambda app: app.delete())):
            if name == "backing-off":
                app.wait(lambda status: status.get("attempt", 0) > 1, "a retry")
            app.wait_state(state)
            stop(app)
            stop(app)

    terminating = namespace.submit(
        "delete-killing", ignore_sigterm, podTemplate={"spec": {"terminationGracePeriodSeconds": 5}}
    )
    terminating.wait_log("ready")
    terminating.patch(kill=True)
    terminating.wait_state("KILLING", "KILLED")
    terminating.delete()

    for name in (*specs, "new"):
        killed = namespace.get_application(f"kill-{name}")
        assert killed.wait_ended()["state"] == ("FINISHED" if name == "finished" else "KILLED")
    # Only the pod of a master that exited by itself is kept.
    wait_until(
        lambda: all(pod["status"]["phase"] in {"Succeeded", "Failed"} for pod in namespace.list_resources("pods")),
        "all pods to terminate",
    )
    assert not namespace.get_application("kill-new").list_pods()
    namespace.run_kubectl("delete", "yapp", "--all")
    wait_until(
        lambda: not namespace.list_resources("pods") and not namespace.list_resources("appattempts"),
        "every pod and attempt to be deleted",
    )


@pytest.mark.parametrize("stop", [lambda app: app.patch(kill=True), lambda app: app.delete()], ids=["kill", "delete"])
@pytest.mark.slow
def test_pods_that_are_stopped_while_starting_exit_before_their_grace_period_ends(namespace, stop):
    long_grace_period = {"spec": {"terminationGracePeriodSeconds": 3600}}
    task = {"name": "t", "script": "sleep 3600", "instances": 6}
    for name in "abc":
        app = namespace.submit(name, tasks=[task], podTemplate=long_grace_period)
        wait_until(lambda: len(namespace.list_resources("pods")) > 1, "its pods to be created")
        wait_until(
            lambda: any(pod["status"]["phase"] == "Running" for pod in namespace.list_resources("pods")),
            "the first to start",
        )
        stop(app)
        wait_until(lambda: not namespace.list_resources("pods"), "its pods to be deleted")
