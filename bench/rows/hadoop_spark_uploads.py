"""The Spark job with Spark's jars uploaded by the client and a conda archive on HDFS, after a first run."""

from collections.abc import Iterator
from functools import partial

from bench.environment import pack_environment
from bench.figures import Figure
from bench.real_yarn import compare_with_yarn, time_job
from bench.rows.hadoop_spark import OPTIONS
from tests.support.harness import NamespaceHandle
from tests.support.harness.hadoop import SPARK_IMAGE, ClientPod, HdfsCluster
from tests.support.harness.jobs import run_spark_sums

# An empty properties file replaces spark-defaults.conf, which names the image's jars.
SETTINGS = (
    "--properties-file=empty.conf --master=yarn --driver-memory=512m --executor-memory=512m --num-executors=2"
    " --conf=spark.pyspark.python=env/bin/python --conf=spark.yarn.appMasterEnv.PYSPARK_PYTHON=env/bin/python"
)


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    archive_path = ""

    def measure_seconds(client_pod: ClientPod, hdfs_cluster: HdfsCluster) -> float:
        nonlocal archive_path
        if not archive_path:
            archive_path = f"{hdfs_cluster.create_directory()}/env.tar.gz"
            hdfs_cluster.hdfs.put(archive_path, pack_environment().read_bytes())
        client_pod.run_script("touch empty.conf")
        options = f"{OPTIONS} {SETTINGS} --archives=hdfs://{archive_path}#env"
        return time_job(partial(run_spark_sums, options=options))(client_pod, hdfs_cluster)

    return compare_with_yarn(
        namespace, "Spark with uploads", measure_seconds, image=SPARK_IMAGE, slots={}, rounds=2, cold_target=1.5
    )
