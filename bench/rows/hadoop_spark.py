"""A PySpark job with a shuffle and two executors, beside YARN and Spark's Kubernetes mode. Its result is checked."""

from collections.abc import Iterator
from functools import partial

from bench.figures import Figure
from bench.real_yarn import WITHOUT_ARCHIVES, OtherPeer, compare_with_yarn, time_job
from bench.spark_on_kubernetes import run_spark_sums_on_kubernetes
from tests.support.harness import NamespaceHandle
from tests.support.harness.hadoop import SPARK_IMAGE
from tests.support.harness.jobs import run_spark_sums

# By default, the client would notice the final state up to a second late.
OPTIONS = "--deploy-mode=cluster --conf=spark.yarn.report.interval=200ms"


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    kubernetes_job = time_job(partial(run_spark_sums_on_kubernetes, jvm_options=WITHOUT_ARCHIVES))
    return compare_with_yarn(
        namespace,
        "Spark",
        time_job(partial(run_spark_sums, options=OPTIONS)),
        image=SPARK_IMAGE,
        slots={"896Mi": 3},  # the driver's and each executor's 512 MiB, and Spark's overhead of 384
        rounds=3,
        cold_target=1.5,
        pool_target=2,
        other_peer=OtherPeer("Spark on Kubernetes", kubernetes_job, cold_target=2),
    )
