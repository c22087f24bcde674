"""Released PySpark, as spark-submit starts it."""

import base64
from concurrent.futures import ThreadPoolExecutor

import pytest

from kyarn.api.constants import POOL_LABEL
from kyarn.hadoop.credentials import Credentials
from tests.support.harness import cluster, run_command, wait_until
from tests.support.harness.hadoop import (
    JOB_SECONDS,
    PROGRAMS_DIRECTORY,
    SPARK_HOME,
    SPARK_IMAGE,
    build_slot_pool,
    wait_for_only_application,
)
from tests.support.harness.jobs import read_spark_report, run_spark_sums

pytestmark = pytest.mark.timeout(900)


def submit_spark_job(env, directory, mode, *options, before="true"):
    """Submits in cluster mode from this machine, which has only a kubeconfig and access to HDFS."""
    command = [
        SPARK_HOME / "bin/spark-submit",
        "--deploy-mode=cluster",
        *options,
        PROGRAMS_DIRECTORY / "sums.py",
        directory,
        mode,
    ]
    run_command("kyarn", "exec", "--", "sh", "-ec", f'{before}; exec "$@"', "-", *command, env=env, timeout=JOB_SECONDS)


def test_cluster_mode_runs_on_both_nodes_and_no_container_gets_the_gateways_credential(
    namespace, hdfs_cluster, client_env, tmp_path
):
    directory = hdfs_cluster.create_directory()
    submit_spark_job(client_env, directory, "inspect", before=f'cp "$HADOOP_TOKEN_FILE_LOCATION" {tmp_path}/credential')
    container_data = [bytes.fromhex(text) for text in read_spark_report(hdfs_cluster, directory)["credentials"]]

    app = wait_for_only_application(namespace)
    app.wait_succeeded()
    assert app.get()["spec"]["type"] == "SPARK"
    (attempt,) = app.list_attempts()
    assert set(attempt["ranNodes"]) == {cluster.STABLE_NODE, cluster.SPARE_NODE}
    app.wait_logs_stored()
    assert "Finished task" in run_command("kyarn", "logs", app.name, env=client_env)

    (credential,) = Credentials.parse((tmp_path / "credential").read_bytes()).tokens.values()
    assert [data[:4] for data in container_data] == [b"HDTS"] * 2
    stored = [
        base64.b64decode(value) for secret in namespace.list_resources("secrets") for value in secret["data"].values()
    ]
    for encoded in credential.password, base64.b64encode(credential.password), credential.kind:
        assert not any(encoded in data for data in container_data + stored)


@pytest.mark.slow
def test_client_mode_with_its_master_from_a_pool(namespace, hdfs_cluster, client_pod):
    namespace.apply(build_slot_pool(SPARK_IMAGE, "896Mi", 1))
    wait_until(lambda: namespace.list_resources("slotpools")[0].get("status", {}).get("ready"), "a ready slot")
    (pool_pod,) = namespace.list_resources("pods", POOL_LABEL)
    run_spark_sums(client_pod, hdfs_cluster, "--deploy-mode=client")
    app = wait_for_only_application(namespace)
    app.wait_succeeded()
    assert [attempt["podName"] for attempt in app.list_attempts()] == [pool_pod["metadata"]["name"]]


@pytest.mark.slow
def test_dynamic_allocation_grows_and_shrinks(namespace, hdfs_cluster, client_env):
    settings = {
        "executor.instances": 0,
        "dynamicAllocation.enabled": "true",
        "dynamicAllocation.maxExecutors": 2,
        "dynamicAllocation.executorIdleTimeout": "2s",
        "dynamicAllocation.shuffleTracking.timeout": "2s",
    }
    directory = hdfs_cluster.create_directory()
    submit_spark_job(
        client_env, directory, "elastic", *(f"--conf=spark.{name}={value}" for name, value in settings.items())
    )
    assert read_spark_report(hdfs_cluster, directory)["executors"] == [0, 2, 0]
    wait_for_only_application(namespace).wait_succeeded()


@pytest.mark.slow
@pytest.mark.disruptive
def test_a_job_survives_the_loss_of_its_master_the_operator_and_its_executor(namespace, hdfs_cluster, client_env):
    directory = hdfs_cluster.create_directory()

    def wait_for_shuffle_files(attempt):
        def has_marker_file():
            assert not client.done(), client.result()
            return f"waiting-{attempt}" in hdfs_cluster.list_names(directory)

        wait_until(has_marker_file, f"the first stage of attempt {attempt}", JOB_SECONDS)

    with ThreadPoolExecutor() as threads:
        client = threads.submit(submit_spark_job, client_env, directory, "gated", "--num-executors=1")
        try:
            wait_for_shuffle_files(1)
            app = wait_for_only_application(namespace)
            namespace.run_kubectl("delete", "pod", app.wait_for_master_pod(1), "--wait=false")
            wait_for_shuffle_files(2)
            cluster.restart_component("operator")
            # Deleting the only executor loses the shuffle files, and the new operator must grant a replacement.
            masters = {app.wait_for_master_pod(1), app.wait_for_master_pod(2)}
            executors = {pod["metadata"]["name"] for pod in app.list_pods()} - masters
            assert executors
            namespace.run_kubectl("delete", "pod", *executors, "--ignore-not-found")
        finally:
            hdfs_cluster.hdfs.put(f"{directory}/go", b"")
        client.result()
    read_spark_report(hdfs_cluster, directory)
    app.wait_succeeded()
    first, _ = app.list_attempts()
    assert (first["state"], first["exitStatus"]) == ("FAILED", -100)
