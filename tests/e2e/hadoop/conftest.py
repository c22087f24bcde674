import os

import pytest

from tests.support.harness import ROOT, hadoop
from tests.support.servers.process import CACHE_DIRECTORY


@pytest.fixture(scope="session")
def hdfs_cluster(tmp_path_factory):
    with hadoop.HdfsCluster.start(tmp_path_factory.mktemp("hdfs")) as hdfs_cluster:
        yield hdfs_cluster


@pytest.fixture(scope="session")
def programs_jar(tmp_path_factory):
    return hadoop.build_jar(
        tmp_path_factory.mktemp("java") / "programs.jar", hadoop.PROGRAMS_DIRECTORY, CACHE_DIRECTORY / "jars/hdfs"
    )


@pytest.fixture(scope="session")
def hadoop_commands_env(tmp_path_factory):
    """The environment variables that make the runtime image's `yarn`, and `spark-submit`, available on this machine."""
    home = tmp_path_factory.mktemp("hadoop")
    for link, target in {
        "bin/yarn": ROOT / "images/hadoop/hadoop",
        "share/hadoop/common": CACHE_DIRECTORY / "jars/hadoop",
    }.items():
        (home / link).parent.mkdir(parents=True)
        (home / link).symlink_to(target)
    path = f"{home}/bin:{hadoop.SPARK_HOME}/bin:{os.environ['PATH']}"
    return {"HADOOP_HOME": os.fspath(home), "PATH": path, "JAVA_TOOL_OPTIONS": hadoop.JVM_OPTIONS}


@pytest.fixture
def client_pod(namespace, hdfs_cluster, programs_jar):
    """A pod whose commands run under `kyarn exec`."""
    return hadoop.ClientPod.start_for_kyarn(namespace, hdfs_cluster, programs_jar)


@pytest.fixture
def client_env(namespace, hdfs_cluster, tmp_path):
    """The environment for `kyarn exec` on this machine."""
    hadoop.set_runtimes(namespace)
    return hdfs_cluster.build_client_environment(namespace, tmp_path)
