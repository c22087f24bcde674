"""Outputs and uploads: links, deletion, outages of the store, and backups."""

import hashlib
import os
import signal
import subprocess
import time
import uuid

import pytest

from kyarn import ApplicationMaster, Client, Executor, Launch
from tests.support.harness import NamespaceHandle, cluster, kube, masters, run_command, wait_until

GATE = {"name": "gate", "dependsOn": ["produce"], "script": masters.WAIT_FOR_GO_FILE}
INPUTS = [{"name": "inputs", "url": "kyarn://outputs/produce"}]


def run_kyarn(namespace, *arguments, **options):
    return run_command("kyarn", "-n", namespace.name, *arguments, **options)


def wait_for_gate(app):
    """The name of the pod in which GATE runs."""
    client = Client(app.namespace)
    app.wait_state("RUNNING")

    def find_pod():
        containers = client.containers(app.name, running=True)
        return next(
            (container.pod for container in containers if container.label == "gate/0" and container.state == "RUNNING"),
            None,
        )

    return wait_until(find_pod, "the task `gate` to run")


def get_store_pod():
    (pod,) = cluster.list_component_pods("store")
    return pod["metadata"]["name"]


def exec_in_store(*command):
    return cluster.SYSTEM.run_kubectl("exec", get_store_pod(), "--", *command)


def test_links_and_empty_directories_reach_dependent_tasks_and_kyarn_get(namespace, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/train.yaml").write_text("rate: 0.1\n")
    produce = """
        cp -r config "$KYARN_OUTPUT_DIR"
        cd "$KYARN_OUTPUT_DIR"
        echo weights >epoch-9.pt; ln -s epoch-9.pt best.pt; mkdir rejected
        echo scratch >/scratch/file; ln -s /scratch/file scratch
    """
    collect = "cd inputs/0 && test -d rejected && cat best.pt config/train.yaml scratch"
    main = {"name": "main", "volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
    app = namespace.submit(
        "links",
        files=[Client(namespace.name).upload(tmp_path / "config")],
        podTemplate={"spec": {"containers": [main], "volumes": [{"name": "scratch", "emptyDir": {}}]}},
        tasks=[
            {"name": "produce", "script": produce},
            {"name": "collect", "dependsOn": ["produce"], "files": INPUTS, "script": collect},
        ],
    )
    private = namespace.submit("private", 'ln -s /kyarn/private/token "$KYARN_OUTPUT_DIR/token"', maxAttempts=1)
    app.wait_succeeded()
    assert masters.read_stdout_by_label(app)["collect/0"] == ["weights\nrate: 0.1\nscratch\n"]
    run_kyarn(namespace, "get", "links", tmp_path / "results")
    results = tmp_path / "results/produce/0"
    assert (results / "config/train.yaml").read_text() == "rate: 0.1\n"
    assert (os.readlink(results / "best.pt"), os.listdir(results / "rejected")) == ("epoch-9.pt", [])
    assert "the link 'token' to '/kyarn/private/token' cannot be followed" in private.wait_failed()["diagnostics"]


def test_deleting_the_logs_of_a_running_application_keeps_its_outputs(namespace):
    produce = {
        "name": "produce",
        "instances": 3,
        "parallelism": 1,
        "script": "echo $KYARN_TASK_INDEX >$KYARN_OUTPUT_DIR/value",
    }
    collect = {"name": "collect", "dependsOn": ["gate", "produce"], "files": INPUTS, "script": "cat inputs/*/value"}
    app = namespace.submit("deleted", tasks=[produce, GATE, collect])
    gate_pod = wait_for_gate(app)
    run_kyarn(namespace, "logs", "deleted", "--delete")
    masters.create_go_file(namespace, gate_pod)
    app.wait_succeeded()
    assert masters.read_stdout_by_label(app)["collect/0"] == ["0\n1\n2\n"]


def test_kyarn_get_includes_a_rerun_after_both_applications_are_deleted(namespace, tmp_path):
    script = """
        case $KYARN_TASK_INDEX$KYARN_APPLICATION in 1first) exit 1; esac
        echo $KYARN_APPLICATION >$KYARN_OUTPUT_DIR/source
    """
    client = Client(namespace.name)
    namespace.submit(
        "first", tasks=[{"name": "work", "instances": 2, "parallelism": 1, "script": script}]
    ).wait_failed()
    assert client.wait(client.rerun("first", failed=True, name="second"), timeout=kube.TIMEOUT_SECONDS).succeeded
    namespace.run_kubectl("delete", "yapp", "first", "second")
    for name in "first", "second":
        assert [path.read_text() for path in sorted(client.download(name, tmp_path / name))] == ["first\n", "second\n"]


def test_a_second_run_with_no_outputs_deletes_those_of_the_first(namespace):
    app, endpoint = masters.submit_unmanaged(namespace)
    store, uid = Client(namespace.name).store(), app.get()["metadata"]["uid"]
    with ApplicationMaster(endpoint) as master:
        for script, expected_keys in [("echo 1 >$KYARN_OUTPUT_DIR/value", ["work/0"]), ("true", [])]:
            master.ask(1)
            (container,), _ = masters.poll_events(master, allocated=1)
            master.start(Launch(container.id, command=["sh", "-c", script], label="work/0"))
            _, (status,) = masters.poll_events(master, completed=1)
            assert status.succeeded, status.diagnostics
            assert [output.key for output in store.outputs(uid)] == expected_keys


def test_an_executors_large_argument_is_stored_once_and_leaves_the_quota_at_shutdown(namespace):
    client, argument = Client(namespace.name), os.urandom(2 << 20)
    with Executor(client=client, image="kyarn-test/python:1", max_workers=1) as pool:
        futures = [pool.submit(bytes.__getitem__, argument, slice(index, None)) for index in range(3)]
        assert [future.result(kube.TIMEOUT_SECONDS) for future in futures] == [argument[index:] for index in range(3)]
        assert len(argument) < client.store().usage()[0] < 2 * len(argument)
    assert client.store().usage()[0] < 1 << 20


@pytest.mark.slow
@pytest.mark.disruptive
def test_instances_wait_through_an_outage_of_35_seconds(namespace, tmp_path):
    (tmp_path / "task.sh").write_text("sleep 0.5; echo $KYARN_TASK_INDEX >$KYARN_OUTPUT_DIR/value\n")
    client = Client(namespace.name)
    task = {"name": "work", "instances": 40, "parallelism": 8, "script": "sh task.sh"}
    # These instances have no outputs, so they keep starting during the outage and need the upload while the store is
    # stopped.
    no_output_task = task | {"name": "silent", "parallelism": 4, "script": "test -s task.sh && sleep 1"}
    app = namespace.submit("outage", tasks=[task, no_output_task], files=[client.upload(tmp_path / "task.sh")])
    uid = app.get()["metadata"]["uid"]
    wait_until(lambda: client.store().outputs(uid), "the first output")
    with cluster.stop_temporarily("store"):
        time.sleep(35)  # the duration of the outage is the test's input
    assert [counts["succeeded"] for counts in app.wait_succeeded()["tasks"]] == [40, 40]
    assert [int(path.read_text()) for path in sorted(client.download("outage", tmp_path / "results"))] == sorted(
        range(40), key=str
    )


@pytest.mark.slow
@pytest.mark.disruptive
def test_downloads_survive_a_crash_of_the_store(namespace, tmp_path):
    produce = {
        "name": "produce",
        "script": "cd $KYARN_OUTPUT_DIR; head -c 400M /dev/urandom >data; sha256sum data >sum",
    }
    collect = {"name": "collect", "dependsOn": ["gate", "produce"], "files": INPUTS}
    app = namespace.submit("crash", tasks=[produce, GATE, collect | {"script": "cd inputs/0 && sha256sum -c sum"}])
    gate_pod, store_pod, results = wait_for_gate(app), get_store_pod(), tmp_path / "results/produce/0"

    def is_localizing():
        """Whether a process on either worker has the dependent task's copy of `data` open."""
        script = "ls -l /proc/[0-9]*/fd 2>&1 || true"
        nodes = cluster.STABLE_NODE, cluster.SPARE_NODE
        return any("/produce/0/data" in run_command("docker", "exec", node, "sh", "-c", script) for node in nodes)

    with subprocess.Popen(["kyarn", "-n", namespace.name, "get", "crash", tmp_path / "results"]) as download:
        try:
            wait_until(lambda: any(results.glob(".kyarn-*")), "kyarn get to start writing")
            download.send_signal(signal.SIGSTOP)
            masters.create_go_file(namespace, gate_pod)
            wait_until(is_localizing, "the dependent task to start writing")
            cluster.signal_container(cluster.SYSTEM.name, store_pod, "store", "KILL")
        finally:
            download.send_signal(signal.SIGCONT)
        assert download.wait(kube.TIMEOUT_SECONDS) == 0
    with (results / "data").open("rb") as file:
        assert hashlib.file_digest(file, "sha256").hexdigest() == (results / "sum").read_text().split()[0]
    app.wait_succeeded()
    run_kyarn(namespace, "logs", "crash", "--delete")


@pytest.mark.slow
@pytest.mark.disruptive
def test_a_backup_from_another_cluster_is_restored_into_a_namespace(namespace, docs_runner, tmp_path):
    app = namespace.submit("saved", "echo logged; echo 42 >$KYARN_OUTPUT_DIR/answer")
    app.wait_logs_stored()
    source = f"/var/lib/kyarn/v1/{kube.find_resource('namespaces', None, namespace.name)['metadata']['uid']}"
    wait_until(lambda: "owner.json" in exec_in_store("ls", source), "the owner record")
    backup_uid = str(uuid.uuid4())
    backup = f"/var/lib/kyarn/v1/{backup_uid}"
    owner = '{"installation": "old-cluster", "namespace": "old-team"}'
    exec_in_store("sh", "-c", f"cp -r {source} {backup} && echo '{owner}' >{backup}/owner.json")
    try:
        (listing,) = docs_runner.run("operating.md", "kyarn.store list", admin=True)
        rows = [line.split() for line in listing.splitlines()]
        assert [row[1:3] + row[4:] for row in rows if row[0] == backup_uid] == [["old-team", "other", "saved"]]
        with NamespaceHandle.create_temporary("restored") as restored:
            replacements = {"OLD_UID": backup_uid, "analytics": restored.name}
            docs_runner.run("operating.md", "kyarn.store restore", replacements, admin=True)
            run_kyarn(restored, "get", "saved", tmp_path / "results")
            assert (tmp_path / "results/answer").read_text() == "42\n"
            assert run_kyarn(restored, "logs", "saved", "--file", "stdout") == "logged\n"
    finally:
        docs_runner.run("operating.md", "kyarn.store delete", {"OLD_UID": backup_uid}, admin=True)
    assert backup_uid not in exec_in_store("python", "-m", "kyarn.store", "list")
