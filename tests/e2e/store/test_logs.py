"""Logs from the pod, through the store and the API server's proxy, to a user with only a kubeconfig."""

import hashlib
import subprocess
import time

import pytest

from kyarn import Client
from kyarn.endpoint import Endpoint, HttpError
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.store.client import StoreClient
from tests.support.harness import NamespaceHandle, cluster, kube, wait_until
from tests.support.servers.seaweed import start_seaweedfs

EVERY_BYTE = "python -c 'import sys; sys.stdout.buffer.write(bytes(range(256)) * 999)'"


def read_logs(namespace, name, *options, file="stdout"):
    command = ["kyarn", "logs", name, "--namespace", namespace.name, "--file", file, "--raw", *options]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=kube.TIMEOUT_SECONDS).stdout


def list_stored_files(namespace, app):
    """Returns each container's log files by name."""
    containers = Client(namespace.name).store().containers(app.get()["metadata"]["uid"])
    return [{file.name: file for file in container.files} for container in containers]


def delete_and_wait(app):
    app.delete()
    wait_until(lambda: not app.get() and not app.list_pods(), f"{app.name} and its pods to be deleted")


def test_a_viewer_follows_and_reads_exact_bytes_and_another_tenant_cannot(namespace, tmp_path):
    script = f"""
        cd "$KYARN_LOG_DIR"; mkdir sub; echo nested > sub/app.log; echo no > core.1
        ln -s /kyarn/private private; ln -s /etc/passwd passwd; mkfifo fifo
        echo ready
        until [ -e "$KYARN_WORK_DIR/go" ]; do sleep 0.1; done
        {EVERY_BYTE}
    """
    app = namespace.submit("bytes", script, logs={"exclude": ["core.*"]})
    viewer = ("--kubeconfig", namespace.create_kubeconfig("view", tmp_path))
    app.wait_state("RUNNING")
    with subprocess.Popen(
        ["kyarn", "logs", "bytes", "--follow", "--file=stdout", "--raw", *viewer], stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"ready\n"
            app.exec("sh", "-c", "cd /kyarn/work/run/container_* && touch go")
            assert process.stdout.read() == bytes(range(256)) * 999
            assert process.wait() == 0
        finally:
            process.kill()
    application_id, uid = app.wait_logs_stored()["applicationId"], app.get()["metadata"]["uid"]
    assert set(list_stored_files(namespace, app)[0]) == {"stdout", "stderr", "launch_container.sh", "sub/app.log"}

    delete_and_wait(app)
    assert read_logs(namespace, "bytes", *viewer) == b"ready\n" + bytes(range(256)) * 999
    assert read_logs(namespace, application_id, *viewer, file="sub/app.log") == b"nested\n"

    with NamespaceHandle.create_temporary("other-tenant") as other_namespace:
        kubeconfig = other_namespace.create_kubeconfig("admin", tmp_path)
        result = subprocess.run(
            ["kyarn", "logs", "bytes", "-n", namespace.name, "--kubeconfig", kubeconfig],
            capture_output=True,
            check=False,
        )
        assert (result.returncode != 0, result.stdout) == (True, b"")
        wait_until(lambda: other_namespace.find("readtokens", "kyarn"), "the other tenant's token")
        other_client = Client(kubeconfig=str(kubeconfig))
        assert (other_client.store().applications(), list(other_client.store().logs(uid))) == ([], [])
        path = kube.build_path("services", cluster.SYSTEM.name, "https:kyarn-store:https") + "/proxy"
        with pytest.raises(HttpError, match="no token"):
            StoreClient(Endpoint(path, "", connect=other_client.cluster.connect)).containers(uid)


def test_final_output_is_stored_after_a_timeout_an_oom_kill_and_an_eviction(namespace):
    trap_sigterm = "trap 'echo farewell; exit 0' TERM; echo marker; sleep 600 & wait"
    exceed_memory = "echo marker; exec python -c 'bytearray(b\"x\") * (1 << 30)'"
    task = {"name": "slow", "script": trap_sigterm, "timeoutSeconds": 2, "maxRetries": 0}
    timed_out = namespace.submit("late", tasks=[task])
    oom = namespace.submit("oom", exceed_memory, maxAttempts=1, master={"resources": {"memory": "64Mi"}})
    evicted = namespace.submit("evicted", trap_sigterm, maxAttempts=1)
    evicted.wait_log("marker")
    pod = evicted.wait_for_master_pod()
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
    kube.send_request("POST", kube.build_path("pods", namespace.name, pod) + "/eviction", eviction)
    for app in (timed_out, oom, evicted):
        app.wait_failed()
        app.wait_logs_stored()
    assert oom.list_attempts()[0]["exitStatus"] == ExitStatus.KILLED_EXCEEDED_PMEM
    for app in (timed_out, oom, evicted):
        delete_and_wait(app)
    assert read_logs(namespace, "late", "--task=slow") == b"marker\nfarewell\n"
    assert read_logs(namespace, "oom") == b"marker\n"
    assert read_logs(namespace, "evicted") == b"marker\nfarewell\n"


def test_lost_logs_show_in_status_and_do_not_fail_the_application(namespace):
    deep = "d/" * 40
    app = namespace.submit("deep", f'cd "$KYARN_LOG_DIR"; mkdir -p {deep}; echo lost > {deep}log; echo kept')
    app.wait_succeeded()
    status = app.wait(
        lambda current: current["logAggregationStatus"] in ("SUCCEEDED", "FAILED", "TIME_OUT"), "log aggregation to end"
    )
    assert status["logAggregationStatus"] == "FAILED"
    assert "nested more than 32 deep" in status["logAggregationDiagnostics"]
    assert read_logs(namespace, "deep") == b"kept\n"


@pytest.mark.slow
def test_unbounded_logging_does_not_fill_the_disk_and_stays_readable(namespace):
    line = "x" * 9999  # the container runtime also logs stdout, at a cost for each line
    script = f"while :; do yes {line} | head -c 50000000; sleep 0.2; done"
    app = namespace.submit("endless", script)
    app.wait_state("RUNNING")

    def get_stored_size():
        return sum(files["stdout"].size for files in list_stored_files(namespace, app) if "stdout" in files)

    wait_until(lambda: get_stored_size() > 600 << 20, "600 MiB to be stored")
    assert read_logs(namespace, "endless", "--tail=3").startswith(f"{line}\n{line}\n".encode())

    def is_sparse():
        script = "stat -c '%s %b' /kyarn/work/logs/*/.kyarn-stdout || echo 0 0"  # it may not be renamed yet
        length, blocks = map(int, app.exec("sh", "-c", script).split())
        return blocks * 512 < min(length / 2, 400 << 20)

    wait_until(is_sparse, "the disk space to be freed")
    app.patch(kill=True)
    app.wait_logs_stored()


@pytest.mark.disruptive
def test_a_stopped_store_delays_a_ttl_of_zero_but_not_the_result(namespace):
    with cluster.stop_temporarily("store"):
        app = namespace.submit("brief", "echo marker", ttlSecondsAfterFinished=0)
        app.wait_succeeded()
        app.wait(
            lambda status: status.get("logAggregationStatus") == "RUNNING_WITH_FAILURE", "the upload failure in status"
        )
    wait_until(lambda: not app.get(), "the TTL to apply")
    assert read_logs(namespace, "brief") == b"marker\n"


@pytest.mark.slow
def test_an_upload_may_take_longer_than_the_api_servers_request_timeout(namespace):
    blocks = [bytes([number]) * 1000 for number in range(14)]
    sha256 = hashlib.sha256(b"".join(blocks)).hexdigest()
    wait_until(lambda: namespace.find("writetokens", "kyarn"), "the token")
    store = Client(namespace.name).store(write=True)
    slow_body = (time.sleep(5) or block for block in blocks)
    with store.endpoint.request("PUT", f"/v1/uploads/{sha256}", body=slow_body, headers={"Content-Length": "14000"}):
        pass
    assert b"".join(store.get_upload(sha256)) == b"".join(blocks)


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.timeout(600)
def test_the_store_on_s3_keeps_logs_and_outputs_until_retention_ends(namespace, host_address, tmp_path):
    with start_seaweedfs(tmp_path, host=host_address) as s3:
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "test-s3"}, "stringData": s3.env}
        cluster.SYSTEM.apply(secret)
        values = f"store.s3.url=s3://{s3.bucket}/kyarn,store.s3.existingSecret=test-s3,store.retentionSeconds=1"

        def list_keys():
            return [entry["path"] for page in s3.store().list("kyarn") for entry in page]

        try:
            with cluster.upgrade_temporarily("--set", values):
                deleted, kept = (
                    namespace.submit(name, f'{EVERY_BYTE}; echo 42 > "$KYARN_OUTPUT_DIR/answer"')
                    for name in ("gone", "kept")
                )
                deleted_uid, kept_uid = (
                    app.wait_logs_stored() and app.get()["metadata"]["uid"] for app in (deleted, kept)
                )
                assert any(deleted_uid in key for key in list_keys())
                cluster.restart_component("store")
                deleted.delete()
                wait_until(lambda: not any(deleted_uid in key for key in list_keys()), "retention to apply")
                assert read_logs(namespace, "kept") == bytes(range(256)) * 999
                assert [file.read() for *_, file in Client(namespace.name).store().output_files(kept_uid)] == [b"42\n"]
        finally:
            cluster.SYSTEM.run_kubectl("delete", "secret", "test-s3")


@pytest.mark.slow
def test_only_what_the_launcher_copied_is_deallocated(namespace):
    script = """cd "$KYARN_LOG_DIR"
yes | head -c 300000000 >stdout
yes "$(printf %01000d 0)" | head -c 300000000 >&2
until [ -e .kyarn-stderr ] && [ "$(du -k .kyarn-stderr | cut -f1)" -lt 100000 ]; do sleep 1; done
[ "$(head -c 1 stdout)" = y ] && [ ! -e stderr ] || exit 1
echo last-words >&2; exit 7"""
    app = namespace.submit("large", script, image="kyarn-test/busybox:1", maxAttempts=1)
    diagnostics = app.wait_state("FAILED", timeout=240)["diagnostics"]
    assert "last-words" in diagnostics
    assert app.wait_logs_stored()["logAggregationStatus"] == "SUCCEEDED"
