"""TeraSort of 1 GB on HDFS, beside a real YARN. The order and the count of its rows are checked."""

import time
from collections.abc import Iterator

from bench.figures import Figure
from bench.real_yarn import compare_with_yarn, time_job
from tests.support.harness import NamespaceHandle
from tests.support.harness.hadoop import HADOOP_IMAGE, ClientPod, HdfsCluster
from tests.support.harness.jobs import check_terasort_output, generate_terasort_input, run_terasort, run_word_count

ROW_COUNT = 10_000_000


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    input_path = ""

    def measure_seconds(client_pod: ClientPod, hdfs_cluster: HdfsCluster) -> float:
        nonlocal input_path
        input_path = input_path or generate_terasort_input(client_pod, hdfs_cluster, ROW_COUNT)
        start_time = time.perf_counter()
        output_path = run_terasort(client_pod, hdfs_cluster, input_path)
        seconds = time.perf_counter() - start_time
        check_terasort_output(hdfs_cluster, output_path, ROW_COUNT)
        return seconds

    return compare_with_yarn(
        namespace,
        "TeraSort of 1 GB",
        measure_seconds,
        image=HADOOP_IMAGE,
        slots={},
        rounds=1,
        cold_target=1.2,
        warm_up=time_job(run_word_count),
    )
