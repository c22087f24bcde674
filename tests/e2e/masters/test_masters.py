"""The ApplicationMaster API, called by masters in pods and by the test as an Unmanaged master."""

import contextlib
import itertools
import json
import os
import subprocess

import pytest

from kyarn import ApplicationMaster, AttemptEnded, Client, Executor, Launch, MasterError
from kyarn.client.executor import CallFailed
from kyarn.endpoint import Endpoint, HttpError
from tests.support.harness import cluster, kube, wait_until
from tests.support.harness.masters import (
    WAIT_FOR_GO_FILE,
    build_endpoint,
    build_protocol_master,
    create_go_file,
    poll_events,
    read_stdout_by_label,
    submit_unmanaged,
    wait_for_running_containers,
)


def get_error_name(endpoint, path, **body):
    with pytest.raises(HttpError) as caught:
        endpoint.call("POST", f"/v1/{path}", body)
    return caught.value.body["exception"]


class LossyEndpoint(Endpoint):
    """Of every four calls, drops the reply of one and the request of another, and sends a third twice."""

    def __init__(self, inner):
        self.inner, self.faults = inner, itertools.cycle(["reply", "twice", "request", "none"])

    def call(self, *arguments, **options):
        fault = next(self.faults)
        if fault == "request":
            raise ConnectionResetError
        reply = self.inner.call(*arguments, **options)
        if fault == "reply":
            raise ConnectionResetError
        return self.inner.call(*arguments, **options) if fault == "twice" else reply


def test_exactly_ten_containers_run_while_messages_are_lost_and_repeated(namespace):
    app, endpoint = submit_unmanaged(namespace)
    started, ended = {}, {}
    with ApplicationMaster(LossyEndpoint(endpoint)) as master:
        while len(ended) < 10:
            master.ask(min(10 - len(started), 3 - len(started) + len(ended)))
            events = master.poll(kube.TIMEOUT_SECONDS)
            assert events
            for container in events.allocated:
                number = started[container.id] = len(started)
                master.start(Launch(container.id, f"echo ran; exit {number}", label=f"n/{number}"))
            for status in events.completed:
                assert status.id not in ended
                ended[status.id] = status.exit_status
    assert ended == started
    # The SDK would hide a surplus grant, but it would leave a gap in the container numbers.
    numbers = sorted(int(container_id.rpartition("_")[2]) for container_id in started)
    assert numbers == list(range(numbers[0], numbers[0] + 10))
    app.wait_succeeded()
    assert read_stdout_by_label(app) == {f"n/{number}": ["ran\n"] for number in range(10)}


def test_start_signal_status_stop_release_and_placement(namespace):
    app, endpoint = submit_unmanaged(namespace, profiles=[{"name": "tiny", "image": "kyarn-test/busybox:1"}])
    with ApplicationMaster(endpoint, tracking_url="http://example.com/app") as master:
        master.blacklist(add=[cluster.SPARE_NODE])
        master.ask(1, request_id=1, profile="tiny", resources={"memory": "64Mi"})
        (first,), _ = poll_events(master, allocated=1)
        assert (first.node, first.profile, first.resources["memory"]) == (cluster.STABLE_NODE, "tiny", "64Mi")
        master.blacklist(remove=[cluster.SPARE_NODE])
        master.ask(1, request_id=2, nodes=[cluster.SPARE_NODE], relax_locality=False)
        (second,), _ = poll_events(master, allocated=1)
        assert (second.node, second.request_id) == (cluster.SPARE_NODE, 2)

        script = 'trap "cat note; exit $CODE" USR1; touch /tmp/ready; while :; do sleep 0.1; done'
        master.start(Launch(first.id, script, env={"CODE": 7}, files=[{"name": "note", "content": "hi"}], label="one"))
        assert [status.state for status in master.status(first.id, second.id)] == ["RUNNING", "NEW"]
        namespace.run_kubectl("wait", f"pod/{first.pod}", "--for=condition=Ready")
        namespace.run_kubectl(
            "exec", first.pod, "-c", "main", "--", "sh", "-c", WAIT_FOR_GO_FILE.replace("go", "ready")
        )
        master.signal("USR1", first.id)
        master.start(Launch(second.id, command=["sleep", "600"]))
        master.stop(second.id)
        _, completions = poll_events(master, completed=2)
        assert {status.id: status.exit_status for status in completions} == {first.id: 7, second.id: -105}

        master.ask(1)
        (third,), _ = poll_events(master, allocated=1)
        master.release(third.id)
        _, (released,) = poll_events(master, completed=1)
        assert (released.id, released.exit_status) == (third.id, -100)
        master.report(0.5)
        status = app.wait(lambda status: status["progress"] == 50, "its progress")
        assert status["trackingUrl"] == "http://example.com/app"
        master.finish("FAILED", "failed on purpose")
    status = app.wait_failed()
    assert (status["state"], status["finalStatus"], status["attempt"]) == ("FINISHED", "FAILED", 1)
    assert "failed on purpose" in status["diagnostics"]
    assert read_stdout_by_label(app)["one"] == ["hi"]
    wait_until(lambda: not app.list_pods(), "its pods to be deleted")


def test_invalid_calls_raise_yarn_exceptions_and_change_nothing(namespace):
    app, endpoint = submit_unmanaged(namespace)
    _, other_endpoint = submit_unmanaged(namespace, "other")
    assert get_error_name(endpoint, "allocate", responseId=0) == "ApplicationMasterNotRegisteredException"
    assert get_error_name(endpoint, "finish", finalStatus="SUCCEEDED") == "ApplicationMasterNotRegisteredException"
    assert get_error_name(build_endpoint(namespace, endpoint.token[:-4]), "register") == "InvalidToken"
    endpoint.call("POST", "/v1/register", {})

    with contextlib.closing(ApplicationMaster(other_endpoint)) as other:
        other.register()
        other.ask(1, resources={"memory": "1Ei"})
        with pytest.raises(MasterError, match="InvalidResourceRequestException: memory 1Ei can never fit"):
            other.poll(kube.TIMEOUT_SECONDS)
        other.ask(1)
        (foreign,), _ = poll_events(other, allocated=1)

        valid_ask = {"count": 1, "requestId": 1}
        for invalid_ask in {"count": -1}, {"count": 1, "resources": {"cpu": 5000}}, {"count": 1, "profile": "absent"}:
            assert (
                get_error_name(endpoint, "allocate", responseId=0, asks=[valid_ask, invalid_ask])
                == "InvalidResourceRequestException"
            )
        assert (
            get_error_name(endpoint, "allocate", responseId=0, asks=[valid_ask], release=[foreign.id])
            == "InvalidContainerReleaseException"
        )
        for body in {"responseId": 5, "asks": [valid_ask]}, {"responseId": 0, "asks": [valid_ask], "typo": 1}:
            assert get_error_name(endpoint, "allocate", **body) == "InvalidApplicationMasterRequestException"
        for verb, body in [
            ("start", {"containers": [{"id": foreign.id, "script": "true"}]}),
            ("stop", {"ids": [foreign.id]}),
            ("signal", {"ids": [foreign.id], "signal": "KILL"}),
            ("status", {"ids": [foreign.id]}),
        ]:
            (failure,) = endpoint.call("POST", f"/v1/containers/{verb}", body)["failed"]
            assert failure["exception"] == "InvalidContainerException"

        reply = endpoint.call("POST", "/v1/allocate", {"responseId": 0, "waitSeconds": 1})
        assert (reply["responseId"], reply["allocated"], app.list_pods()) == (1, [], [])
        assert get_error_name(endpoint, "register") == "InvalidApplicationMasterRequestException"
        assert other.status(foreign.id)[0].state == "NEW"

        namespace.get_application("other").patch(kill=True)
        with pytest.raises(AttemptEnded):
            poll_events(other, allocated=1)
        with pytest.raises(AttemptEnded):
            other.finish()


@pytest.mark.slow
def test_a_hung_master_expires_despite_a_healthy_sidecar_and_a_polling_master_does_not(namespace):
    program = """
        import time
        from kyarn import ApplicationMaster, Launch
        with ApplicationMaster() as master:
            if master.info.attempt == 1:
                master.ask(1)
                master.start(Launch(master.poll().allocated[0].id, "sleep 600"))
                time.sleep(600)
            print("left over:", [status.exit_status for status in master.poll(8).completed])
            with master.keep_alive(60):
                time.sleep(8)
    """
    app = namespace.submit("hung", master=build_protocol_master(program, livenessExpirySeconds=6))
    assert app.wait_succeeded()["attempt"] == 2
    assert "6 s" in app.list_attempts()[0]["diagnostics"]
    assert "left over: []" in app.read_logs(2)
    wait_until(
        lambda: all(pod["status"]["phase"] != "Running" for pod in app.list_pods()),
        "the first attempt's task to be deleted",
    )


def test_the_next_attempt_takes_over_while_the_first_pod_terminates_and_its_token_is_rejected(namespace):
    program = f"""
        import os, shutil
        from kyarn import ApplicationMaster, Launch
        shutil.copy(os.environ["KYARN_TOKEN_FILE"], "/tmp/token")
        with ApplicationMaster() as master:
            print("checkpoint:", master.info.checkpoint)
            if master.info.attempt == 1:
                master.ask(1)
                master.start(Launch(master.poll().allocated[0].id, "echo once; {WAIT_FOR_GO_FILE}", label="kept"))
                master.report(checkpoint="halfway")
            for events in master:
                for container in events.recovered:
                    print("recovered:", container.label)
                if events.completed:
                    print("ended:", events.completed[0].exit_status)
                    break
    """
    app = namespace.submit(
        "takeover", image="kyarn-test/old-python:1", master=build_protocol_master(program), keepContainers=True
    )
    (task,) = wait_for_running_containers(app, 1)
    app.wait(lambda status: status.get("checkpoint") == "halfway", "its checkpoint")
    pod = app.wait_for_master_pod()
    namespace.run_kubectl("wait", f"pod/{pod}", "--for=condition=Ready")
    stale_endpoint = build_endpoint(namespace, app.exec("cat", "/tmp/token").strip())
    namespace.run_kubectl(
        "patch", "pod", pod, "--patch", json.dumps({"metadata": {"finalizers": ["example.com/hold"]}})
    )
    try:
        namespace.run_kubectl("delete", "pod", pod, "--wait=false")
        assert app.wait_log("recovered:", attempt=2) == "checkpoint: halfway\nrecovered: kept\n"
        assert namespace.find("pods", pod)["metadata"]["deletionTimestamp"]
        assert (
            get_error_name(stale_endpoint, "allocate", responseId=0, release=[task.id])
            == "ApplicationAttemptNotFoundException"
        )
        assert get_error_name(stale_endpoint, "containers/stop", ids=[task.id]) == "ApplicationAttemptNotFoundException"
        assert get_error_name(stale_endpoint, "finish", finalStatus="FAILED") == "ApplicationAttemptNotFoundException"
        assert get_error_name(stale_endpoint, "register") == "ApplicationAttemptNotFoundException"
    finally:
        namespace.run_kubectl(
            "patch", "pod", pod, "--type=merge", "--patch", json.dumps({"metadata": {"finalizers": None}})
        )
    create_go_file(namespace, task.pod)
    app.wait_succeeded()
    logs = read_stdout_by_label(app)
    assert logs["kept"] == ["once\n"]
    assert logs[None][-1].endswith("ended: 0\n")


def test_finish_takes_precedence_over_a_later_oom_kill_and_both_are_recorded(namespace):
    program = """
        from kyarn import ApplicationMaster
        with ApplicationMaster() as master:
            master.finish("SUCCEEDED", "work complete")
        buffers = [b"x" * 2**20 + bytes(1) * n for n in range(1000)]
    """
    app = namespace.submit("oom", master=build_protocol_master(program, resources={"memory": "64Mi"}))
    status = app.wait_succeeded()
    assert status["attempt"] == 1 and "work complete" in status["diagnostics"]
    wait_until(lambda: app.list_attempts()[0].get("exitStatus") == -104, "the OOM kill in the attempt's status")


def test_an_executor_in_a_master_of_an_image_without_kyarn(namespace):
    program = """
        import os, traceback
        from kyarn import ApplicationMaster, Executor

        def divide(divisor):
            return 12 // divisor

        with ApplicationMaster() as master, Executor(master, max_workers=2) as pool:
            print(list(pool.map(divide, [1, 2, 3, 4, 6], chunksize=2)))
            large = os.urandom(3 << 20)
            print(pool.submit(lambda data: data[::-1], large).result() == large[::-1])
            error = pool.submit(divide, 0).exception()
            print(type(error).__name__, "in divide" in str(error.__cause__))
    """
    app = namespace.submit("pool", image="kyarn-test/python:1", master=build_protocol_master(program))
    assert app.wait_succeeded()["attempt"] == 1
    assert read_stdout_by_label(app)[None] == ["[12, 6, 4, 3, 2]\nTrue\nZeroDivisionError True\n"]


def test_an_executor_outside_reruns_a_lost_call_and_leaves_no_results_in_the_store(namespace):
    def wait_for_go_file():
        subprocess.run(WAIT_FOR_GO_FILE, shell=True, check=True)
        return os.environ["KYARN_CONTAINER_ID"]

    client = Client(namespace.name)
    app = namespace.get_application("outside")
    with Executor(client=client, name=app.name, image="kyarn-test/python:1", max_workers=1) as pool:
        future = pool.submit(wait_for_go_file)
        (first,) = wait_for_running_containers(app, 1)
        namespace.run_kubectl("delete", "pod", first.pod, "--wait=false")
        second = wait_until(
            lambda: next(
                (container for container in wait_for_running_containers(app, 1) if container.id != first.id), None
            ),
            "a second run",
        )
        create_go_file(namespace, second.pod)
        assert future.result(kube.TIMEOUT_SECONDS) == second.id
        large = os.urandom(3 << 20)
        assert pool.submit(bytes.upper, large).result(kube.TIMEOUT_SECONDS) == large.upper()
        with pytest.raises(CallFailed, match="exit status 9"):
            pool.submit(os._exit, 9).result(kube.TIMEOUT_SECONDS)
    app.wait_succeeded()
    assert client.store().outputs(app.get()["metadata"]["uid"]) == []


@pytest.mark.disruptive
def test_an_operator_restart_is_transparent_to_a_master(namespace):
    app, endpoint = submit_unmanaged(namespace)
    with ApplicationMaster(endpoint) as master:
        master.ask(3)
        (exiting, sleeping, unused), _ = poll_events(master, allocated=3)
        master.start(Launch(exiting.id, f"{WAIT_FOR_GO_FILE}; exit 4"), Launch(sleeping.id, "sleep 600"))
        namespace.run_kubectl("wait", f"pod/{exiting.pod}", "--for=condition=Ready")
        with cluster.stop_temporarily("operator"):
            create_go_file(namespace, exiting.pod)
            master.ask(1, request_id=1)
            assert not master.poll(1)
        master.stop(sleeping.id)
        (late,), completions = poll_events(master, allocated=1, completed=3)
        assert late.request_id == 1
        assert {status.id: status.exit_status for status in completions} == {
            exiting.id: 4,
            sleeping.id: -105,
            unused.id: -100,
        }
    assert app.wait_succeeded()["attempt"] == 1


def read_operator_memory_bytes():
    (pod,) = cluster.list_component_pods("operator")
    text = cluster.SYSTEM.run_kubectl("exec", pod["metadata"]["name"], "--", "grep", "VmRSS", "/proc/1/status")
    return int(text.split()[1]) << 10


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.timeout(900)
def test_50000_containers_leave_status_and_the_operators_memory_bounded(namespace):
    program = f"""
        import subprocess
        from kyarn import ApplicationMaster
        with ApplicationMaster() as master:
            granted = ended = 0
            for target_count in 5_000, 50_000:
                while ended < target_count:
                    master.ask(min(target_count - granted, 16 - granted + ended))
                    events = master.poll()
                    master.release(*(container.id for container in events.allocated))
                    granted, ended = granted + len(events.allocated), ended + len(events.completed)
                print("cycled", ended)
                subprocess.run("{WAIT_FOR_GO_FILE}; rm /tmp/go", shell=True)
    """
    app = namespace.submit("cycles", master=build_protocol_master(program))
    memory = []
    for target_count in 5_000, 50_000:
        app.wait_state("RUNNING")
        wait_until(
            lambda target_count=target_count: f"cycled {target_count}\n" in app.wait_log(""),
            f"{target_count} containers",
            timeout=600,
        )
        memory.append(read_operator_memory_bytes())
        create_go_file(namespace, app.wait_for_master_pod())
    status = app.wait_succeeded()
    assert status["attempt"] == 1
    assert len(json.dumps([status, app.list_attempts()])) < 8192
    # Retaining even the id of each container would exceed this limit.
    assert memory[1] - memory[0] < 45_000 * 100
