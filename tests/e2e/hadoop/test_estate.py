"""Jobs with an existing cluster's configuration run on kyarn, and their failures are reported."""

import re
import shutil
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from kyarn.hadoop import configuration
from tests.support.harness import cluster, run_command
from tests.support.harness.hadoop import JOB_SECONDS, ClientPod, HdfsCluster, wait_for_only_application
from tests.support.harness.jobs import run_word_count
from tests.support.harness.kube import CommandError
from tests.support.servers.ha_hdfs import start_ha_hdfs
from tests.support.servers.process import CACHE_DIRECTORY

pytestmark = pytest.mark.timeout(900)
RAISING_DRIVER = """from pyspark import SparkContext
context = SparkContext()
raise KeyError("no such column")
"""


@pytest.fixture
def kyarn_exec(client_env, hadoop_commands_env):
    def execute_command(*command, **variables):
        return run_command(
            "kyarn", "exec", "--", *command, env=client_env | hadoop_commands_env | variables, timeout=JOB_SECONDS
        )

    return execute_command


@pytest.mark.slow
def test_a_queue_path_is_validated_and_a_rejected_launch_and_usage_are_reported(
    namespace, queues, kyarn_exec, programs_jar
):
    parent, leaf = queues.define(parent={}, leaf={"parent": "parent"})
    queues.wait(leaf, state="RUNNING")
    submit = "yarn", "jar", programs_jar, "RefusedLaunch"
    with pytest.raises(CommandError, match=rf"there is no queue root\.{parent}\.default"):
        kyarn_exec(*submit, f"root.{parent}.default")
    assert not namespace.list_resources("applications")

    kyarn_exec(*submit, f"root.{parent}.{leaf}")
    app = wait_for_only_application(namespace)
    status = app.wait_diagnostics("refused")
    assert (status["state"], status["queue"]) == ("RUNNING", leaf)
    assert "unknown_shuffle does not exist" in status["diagnostics"]

    app.patch(kill=True)
    status = app.wait_failed()
    report = kyarn_exec("yarn", "application", "-status", status["applicationId"])
    memory_seconds = int(re.search(r"Allocation : (\d+) MB-seconds", report)[1])
    assert memory_seconds == round(app.get_status()["usage"]["memoryMiBSeconds"]) >= 512


def test_a_queue_with_the_parent_root_or_a_missing_parent_is_listed(namespace, queues, kyarn_exec):
    orphan, child = queues.define(orphan={"parent": "missing"}, child={"parent": "orphan"})
    top = queues.reserve_name("top")
    namespace.apply(
        {"apiVersion": "kyarn.dev/v1alpha1", "kind": "Queue", "metadata": {"name": top}, "spec": {"parent": "root"}}
    )
    listing = kyarn_exec("yarn", "queue", "-list", "all")
    # The scheduler places every queue with a missing ancestor at the top level.
    assert {f"root.{top}", f"root.{orphan}", f"root.{child}"} <= set(re.findall(r"root[\w.-]*", listing))


@pytest.mark.slow
def test_pyspark_ignores_the_old_yarn_site_and_its_traceback_is_shown(
    namespace, hdfs_cluster, kyarn_exec, client_env, tmp_path
):
    spark_conf, job = shutil.copytree(hdfs_cluster.conf, tmp_path / "spark-conf"), tmp_path / "job.py"
    job.write_text(RAISING_DRIVER)
    with socket.socket() as old_yarn:
        old_yarn.bind(("127.0.0.1", 0))
        settings = {
            "yarn.resourcemanager.address": f"127.0.0.1:{old_yarn.getsockname()[1]}",
            "yarn.resourcemanager.connect.max-wait.ms": "0",
        }
        (spark_conf / "yarn-site.xml").write_bytes(
            configuration.amend_file(tmp_path / "absent", forced=settings, defaults={})
        )
        options = "--deploy-mode=cluster", "--num-executors=1", "--conf=spark.yarn.maxAppAttempts=1"
        with pytest.raises(CommandError, match="finished with failed status"):
            kyarn_exec("spark-submit", *options, job, SPARK_CONF_DIR=spark_conf)
    app = wait_for_only_application(namespace)
    app.wait_failed()
    app.wait_logs_stored()
    report, _, hints = run_command("kyarn", "status", app.name, env=client_env).partition("Next:\n")
    assert 'job.py", line 3' in report and "KeyError: 'no such column'" in report, report
    assert hints and "rerun" not in hints
    for hint in hints.splitlines():
        assert "KeyError: 'no such column'" in run_command(*hint.split(), env=client_env)


@pytest.mark.slow
def test_mapreduce_runs_on_a_nameservice_through_a_failover(namespace, programs_jar, tmp_path):
    with start_ha_hdfs(tmp_path, cluster.get_host_address()) as server, ThreadPoolExecutor() as threads:
        hdfs_cluster = HdfsCluster.configure(server, tmp_path / "conf", server.settings)
        job = threads.submit(
            run_word_count, ClientPod.start_for_kyarn(namespace, hdfs_cluster, programs_jar), hdfs_cluster
        )
        app = wait_for_only_application(namespace)
        app.wait_state("RUNNING", timeout=JOB_SECONDS)
        # The master was localized from nn1, and its tasks will be from nn2.
        server.activate("nn2")
        job.result()
        app.wait_succeeded()
    assert len(app.list_attempts()) == 1


@pytest.mark.slow
def test_a_files_resource_that_is_replaced_after_submission_fails_the_job(namespace, hdfs_cluster, queues, kyarn_exec):
    (queue,) = queues.define(held={"maxRunningApplications": 0})
    queues.wait(queue, state="RUNNING")
    directory, (examples,) = hdfs_cluster.create_directory(), (CACHE_DIRECTORY / "jars/examples").glob("*.jar")
    for name in "input", "lookup":
        hdfs_cluster.hdfs.put(f"{directory}/{name}", b"version 1")
    options = f"-Dmapreduce.job.queuename={queue}", "-Dmapreduce.am.max-attempts=1"
    arguments = "-files", f"{hdfs_cluster.hdfs.url}{directory}/lookup", f"{directory}/input", f"{directory}/output"
    with ThreadPoolExecutor() as threads:
        job = threads.submit(kyarn_exec, "yarn", "jar", examples, "wordcount", *options, *arguments)
        app = wait_for_only_application(namespace)
        hdfs_cluster.hdfs.put(f"{directory}/lookup", b"version 2")
        queues.define(held={"maxRunningApplications": 1})
        with pytest.raises(CommandError, match="has changed"):
            job.result()
    assert re.search(r"file 'lookup'.* has changed", app.wait_failed()["diagnostics"])
