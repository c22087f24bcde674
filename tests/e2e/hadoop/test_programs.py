"""Released MapReduce, Flink, DistributedShell and the yarn command."""

import itertools
import os
import re
import subprocess
from dataclasses import replace

import pytest
import yaml

from tests.support.harness import cluster, run_command, wait_until
from tests.support.harness.hadoop import (
    CPU_PER_VCORE,
    FLINK_HOME,
    HADOOP_IMAGE,
    JOB_SECONDS,
    PROGRAMS_DIRECTORY,
    RUNTIME,
    build_jar,
    wait_for_only_application,
)
from tests.support.harness.jobs import run_word_count
from tests.support.servers.process import CACHE_DIRECTORY

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
WORKERS = {cluster.STABLE_NODE, cluster.SPARE_NODE}


def test_a_word_count_shuffles_through_the_node_caches_which_then_delete_its_map_output(
    namespace, hdfs_cluster, client_pod
):
    run_word_count(client_pod, hdfs_cluster)
    app = wait_for_only_application(namespace)
    app.wait_succeeded()
    (attempt,) = app.list_attempts()
    assert set(attempt["ranNodes"]) == WORKERS
    assert not [volume for pod in app.list_pods() for volume in pod["spec"]["volumes"] if "hostPath" in volume]

    def list_shuffle_directories():
        pods = (pod["metadata"]["name"] for pod in cluster.list_component_pods("cache"))
        return "".join(cluster.SYSTEM.run_kubectl("exec", pod, "--", "ls", "/var/cache/kyarn/shuffle") for pod in pods)

    wait_until(lambda: app.get()["metadata"]["uid"] not in list_shuffle_directories(), "the map output to be removed")


def test_flink_in_application_mode(namespace, hdfs_cluster, client_env, tmp_path):
    jar, directory = (
        build_jar(tmp_path / "sums.jar", PROGRAMS_DIRECTORY / "flink", FLINK_HOME / "lib"),
        hdfs_cluster.create_directory(),
    )
    settings = {
        "jobmanager.memory.process.size": "768m",
        "taskmanager.memory.process.size": "1g",
        "parallelism.default": 2,
    }
    env = {"HADOOP_CLASSPATH": f"{CACHE_DIRECTORY}/jars/hadoop/*", "FLINK_LOG_DIR": os.fspath(tmp_path)}
    command = [FLINK_HOME / "bin/flink", "run", "--target=yarn-application", "--class=Sums"]
    command += [*(f"-D{name}={value}" for name, value in settings.items()), jar, hdfs_cluster.hdfs.url + directory]
    run_command("kyarn", "exec", "--", *command, env=client_env | env, timeout=JOB_SECONDS)
    app = wait_for_only_application(namespace)
    app.wait_succeeded(JOB_SECONDS)
    assert set(app.list_attempts()[0]["ranNodes"]) == WORKERS
    sums = sorted(map(int, "".join(hdfs_cluster.read_parts(directory)).split()))
    assert sums == sorted(sum(range(start, 1001, 3)) for start in (1, 2, 3))


@pytest.mark.parametrize("status", [0, 3])
def test_distributed_shell_runs_a_script_in_each_container(
    namespace, hdfs_cluster, client_env, hadoop_commands_env, tmp_path, status
):
    shell, jersey = sorted((CACHE_DIRECTORY / "jars/shell").glob("*.jar"))
    staged = f"{hdfs_cluster.create_directory()}/jersey.jar"
    hdfs_cluster.hdfs.put(staged, jersey.read_bytes())
    files = [{"name": "jersey.jar", "url": hdfs_cluster.hdfs.url + staged}]
    runtimes, script = tmp_path / "runtimes.yaml", tmp_path / "greet.sh"
    runtimes.write_text(
        yaml.safe_dump([RUNTIME | {"image": HADOOP_IMAGE, "cpuPerVcore": CPU_PER_VCORE, "files": files}])
    )
    script.write_text(f'echo "$GREETING $1 $YARN_SHELL_ID"; exit {status}\n')
    command = ["kyarn", "exec", "--runtimes", runtimes, "--", "yarn", "jar", shell, "-jar", shell]
    command += ["-shell_script", script, "-shell_args", "container", "-shell_env", "GREETING=hello"]
    command += ["-num_containers", "4", "-container_memory", "128", "-master_memory", "512"]
    env = client_env | hadoop_commands_env | {"HADOOP_CLASSPATH": os.fspath(jersey)}
    client = subprocess.run(command, env=env, timeout=JOB_SECONDS, capture_output=True, text=True, check=False)
    assert client.returncode == (2 if status else 0), client.stderr[-4000:]
    app = wait_for_only_application(namespace)
    final_status = app.wait_logs_stored()
    assert (final_status["state"], final_status["finalStatus"]) == ("FINISHED", "FAILED" if status else "SUCCEEDED")
    assert set(app.list_attempts()[0]["ranNodes"]) == WORKERS
    logs = run_command("kyarn", "logs", app.name, "-n", namespace.name)
    assert sorted(re.findall(r"hello container (\d)$", logs, re.MULTILINE)) == list("1234")


def test_the_yarn_command_reports_updates_and_kills_an_application(namespace, client_pod, queues):
    first, second = queues.define(first={}, second={"maxPriority": 5, "maxLifetimeSeconds": 7200})
    app = namespace.submit("sleeper", "sleep 900")
    application = app.wait_state("RUNNING")["applicationId"]
    (attempt,) = app.list_attempts()
    attempt, container = attempt["attemptId"], attempt["masterContainerId"]
    expected = {
        "application -list": rf"{application}\s+sleeper\s.*\sRUNNING\s+UNDEFINED",
        f"application -status {application}": r"Application-Name : sleeper[\s\S]*State : RUNNING",
        f"applicationattempt -list {application}": rf"{attempt}\s+RUNNING\s+{container}",
        f"applicationattempt -status {attempt}": rf"AMContainer : {container}",
        f"container -list {attempt}": rf"{container}\s.*\sRUNNING",
        f"container -status {container}": r"State : RUNNING",
        "node -list": r"Total Nodes:[1-9][\s\S]*\sRUNNING",
        "queue -status default": r"Queue Name : default[\s\S]*State : RUNNING",
        f"application -movetoqueue {application} -queue {first}": "Successfully completed move",
        f"application -appId {application} -changeQueue root.{second}": "Successfully completed move",
        f"application -appId {application} -updatePriority 9": "to cluster max priority OR keeping",
        f"application -appId {application} -updateLifetime 86400": "to queue max/default lifetime",
        f"application -appId {application} -updateLifetime 3600": "Successfully updated LIFETIME",
        f"app -status {application}": rf"Queue : {second}\s+Application Priority : 5[\s\S]*RemainingTime : 3[456]\d\ds",
        f"application -kill {application}": rf"Killing application {application}",
    }
    outputs = client_pod.run_script("; echo =====; ".join(f"yarn {command}" for command in expected)).split("=====\n")
    for (command, pattern), output in zip(expected.items(), outputs, strict=True):
        assert re.search(pattern, output), f"yarn {command} printed:\n{output}"
    app.wait_state("KILLED")
    moves = {event["message"] for event in app.list_events() if event["reason"] == "Moved"}
    assert moves == {f"Moved from queue default to {first}", f"Moved from queue {first} to {second}"}


def test_yarn_logs_reads_the_store_and_yarn_top_lists(namespace, docs_runner, hadoop_commands_env):
    docs_runner = replace(docs_runner, env=docs_runner.env | hadoop_commands_env)
    ended = namespace.submit(
        "ended", tasks=[{"name": "say", "instances": 2, "script": 'echo "grüß $KYARN_TASK_INDEX"'}]
    )
    running = namespace.submit("running", "echo early; echo late >&2; sleep 600")
    ended.wait_succeeded()
    deleted = ended.wait_logs_stored()["applicationId"]
    namespace.run_kubectl("delete", "yapp", ended.name)
    (logs,) = docs_runner.run("hadoop.md", "yarn logs -applicationId", {"application_1700000000000_0001": deleted})
    assert sorted(re.findall(r"LogContents:\n(grüß \d)\n", logs)) == ["grüß 0", "grüß 1"]
    assert "LogType:stderr" not in logs

    application = running.wait_state("RUNNING")["applicationId"]
    wait_until(lambda: "late" in docs_runner.run_kyarn("logs", running.name), "the store to have its log")
    logs = docs_runner.run_kyarn("exec", "--", "yarn", "logs", "-applicationId", application, "-am", "1")
    assert "\nearly\n" in logs and "\nlate\n" in logs
    tail = docs_runner.run_kyarn(
        "exec", "--", "yarn", "logs", "-containerId", running.list_attempts()[0]["masterContainerId"], "-size=-3"
    )
    assert "LogContents:\nly\n" in tail

    top = ["kyarn", "exec", "--", "yarn", "top", "-rows=20", "-cols=200"]
    env = docs_runner.env | {"TERM": "xterm"}
    with subprocess.Popen(top, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=env) as process:
        try:
            assert any(application in line for line in itertools.islice(process.stdout, 100))
        finally:
            process.terminate()
