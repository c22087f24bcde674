"""Large logs, a full quota and a stopped store: the program is unaffected, and each loss or delay is diagnosed."""

import subprocess

import pytest

from kyarn import Client
from tests.support.harness import cluster, kube, wait_until

QUOTA_BYTES = 1 << 20
QUOTA_ERROR = "the namespace's quota in the store is full"
TWO_STAGES = [
    {"name": "first", "instances": 2, "script": "sleep 2; echo first"},
    # Its size differs, so it cannot reuse a pod of the first stage.
    {"name": "second", "dependsOn": ["first"], "resources": {"memory": "300Mi"}, "script": "echo second"},
]


def test_a_program_reads_back_its_own_large_log(namespace):
    script = """
        cd "$KYARN_LOG_DIR"
        { echo first-line; yes abcdefgh | head -c 300000000; } >trace.log
        until [ -e go ]; do sleep 0.1; done
        head -n 1 trace.log
    """
    app = namespace.submit("trace", script)
    app.wait_state("RUNNING")
    store, uid = Client(namespace.name).store(), app.get()["metadata"]["uid"]

    def is_stored():
        return any(file.size == 300_000_011 for container in store.containers(uid) for file in container.files)

    wait_until(is_stored, "trace.log to be stored")
    app.exec("sh", "-c", "cd /kyarn/work/logs/container_* && touch go")
    app.wait_succeeded()
    assert app.read_logs() == "first-line\n"


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.timeout(600)
def test_a_full_quota_is_reported_and_blocks_no_stage(namespace, queues):
    (queue,) = queues.define(small={"max": {"pods": 3}})
    with cluster.upgrade_temporarily("--set", "store.namespaceQuota=1Mi"):
        wait_until(lambda: namespace.find("writetokens", "kyarn"), "the write token")
        Client(namespace.name).store(write=True).put_upload(bytes(QUOTA_BYTES))
        app = namespace.submit("stages", tasks=TWO_STAGES, queue=queue)
        command = ["kyarn", "run", "--namespace", namespace.name, "echo", "hello"]
        result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=kube.TIMEOUT_SECONDS)
        assert QUOTA_ERROR in result.stderr
        app.wait_succeeded()
        status = app.wait(lambda current: current["logAggregationStatus"] == "FAILED", "the loss to be recorded")
        assert QUOTA_ERROR in status["logAggregationDiagnostics"]


@pytest.mark.slow
@pytest.mark.disruptive
def test_a_stage_that_waits_for_an_absent_store_names_it_and_loses_no_logs(namespace, queues):
    (queue,) = queues.define(small={"max": {"pods": 3}})
    with cluster.stop_temporarily("store"):
        app = namespace.submit("stages", tasks=TWO_STAGES, queue=queue)
        app.wait_diagnostics("waiting to store its logs")
    app.wait_succeeded()
    app.wait_logs_stored()
    pieces = Client(namespace.name).logs("stages")
    stdout = [piece.data for piece in pieces if piece.file == "stdout" and not piece.container.master]
    assert stdout == [b"first\n", b"first\n", b"second\n"]
