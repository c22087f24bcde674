"""Records which classes real jobs load, for the runtime images' archives: `hack/run python -m bench.class_lists`."""

import gzip
import shlex
from pathlib import Path

from bench.real_yarn import start_clients
from tests.support.harness import ROOT, NamespaceHandle
from tests.support.harness.hadoop import JVM_OPTIONS, ClientPod
from tests.support.harness.jobs import generate_terasort_input, run_spark_sums, run_terasort, run_word_count

# The image's java adds no archive to a JVM that has this option.
DUMP_OPTION = "-XX:DumpLoadedClassList=/tmp/classes-%p"
SQL_JOB = """
import sys
from pyspark.sql import SparkSession, functions
spark = SparkSession.builder.getOrCreate()
rows = spark.range(1000).withColumn("key", functions.col("id") % 7).withColumn("text", functions.lit("a"))
for name in "parquet", "csv", "json":
    rows.write.format(name).save(f"{sys.argv[1]}/{name}")
    spark.read.format(name).load(f"{sys.argv[1]}/{name}").createOrReplaceTempView(name)
spark.sql("select key, sum(a.id) from parquet a join json b using (key) group by key order by key").show()
"""


def _save_class_list(client_pod: ClientPod, path: Path) -> None:
    """Each file's last line is dropped, because a JVM that was killed has truncated it."""
    script = "rm -f \"/tmp/classes-$(cat yarn.pid)\"; sed --separate '$d' /tmp/classes-*; rm /tmp/classes-*"
    lines = client_pod.run_script(script).splitlines()
    # A class with a source belongs to a custom class loader, and so to the job.
    entries = {line.partition(" id: ")[0] for line in lines if not line.startswith("#") and " source: " not in line}
    # A lambda's line must follow that of its class.
    ordered = sorted(entries, key=lambda entry: (entry.startswith("@"), entry))
    path.write_bytes(gzip.compress("\n".join([*ordered, ""]).encode(), mtime=0))
    print(f"{path}: {len(entries)} entries")


def main() -> None:
    with NamespaceHandle.create_temporary("class-lists") as namespace, start_clients(namespace) as clients:
        hdfs_cluster, _, start_yarn = clients
        yarn = start_yarn(jvm_options=f"{JVM_OPTIONS} {DUMP_OPTION}")
        run_word_count(yarn, hdfs_cluster)
        run_terasort(yarn, hdfs_cluster, generate_terasort_input(yarn, hdfs_cluster, 1000))
        yarn.run_script("hdfs dfs -ls / && yarn application -list")
        _save_class_list(yarn, ROOT / "images/hadoop/classes.txt.gz")
        run_spark_sums(yarn, hdfs_cluster, "--deploy-mode=cluster")
        directory = hdfs_cluster.create_directory()
        yarn.run_script(f"echo {shlex.quote(SQL_JOB)} >sql.py && spark-submit sql.py {directory}")
        _save_class_list(yarn, ROOT / "images/spark/classes.txt.gz")


if __name__ == "__main__":
    main()
