"""Runs the manual's Spark examples as written."""

import os
from pathlib import Path

import pytest

from tests.support.harness.hadoop import SPARK_IMAGE, wait_for_only_application
from tests.support.harness.manual import DocsRunner

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
IMAGE_REPLACEMENT = {"registry.example.com/hadoop:3.5.0": SPARK_IMAGE}


@pytest.fixture
def docs_runner(namespace, client_env, hadoop_commands_env, tmp_path):
    # This job starts no executors, because other tests cover them.
    (tmp_path / "job.py").write_text("import pyspark\nwith pyspark.SparkContext() as spark: print('in', spark.master)")
    settings = (Path(client_env["SPARK_CONF_DIR"]) / "spark-defaults.conf").read_text()
    (tmp_path / "spark-defaults.conf").write_text(
        settings + "spark.dynamicAllocation.enabled true\nspark.executor.instances 0\n"
    )
    return DocsRunner(namespace, tmp_path, client_env | hadoop_commands_env | {"SPARK_CONF_DIR": os.fspath(tmp_path)})


def test_migration_guide_example(namespace, docs_runner):
    _, listing = docs_runner.run("migrating.md", "kubectl get yapp", IMAGE_REPLACEMENT)
    app = wait_for_only_application(namespace)
    assert app.name in listing
    application_id = app.wait_succeeded()["applicationId"]
    (logs,) = docs_runner.run(
        "migrating.md", "kyarn logs application_", {"application_1700000000000_0001": application_id}
    )
    assert "in yarn" in logs.splitlines()


def test_kyarn_exec_examples(namespace, docs_runner):
    waiting = namespace.submit("waiting", master={"mode": "Unmanaged"}).wait_state("ACCEPTED")
    _, listing = docs_runner.run(
        "hadoop.md", "yarn application -list", IMAGE_REPLACEMENT | {"analytics": namespace.name}
    )
    assert waiting["applicationId"] in listing
    (spark,) = (app for app in namespace.list_resources("applications") if app["spec"].get("type") == "SPARK")
    namespace.get_application(spark["metadata"]["name"]).wait_succeeded()
