"""Hadoop's word count with four maps and two reducers, on HDFS, beside a real YARN. Its result is checked."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.real_yarn import compare_with_yarn, time_job
from tests.support.harness import NamespaceHandle
from tests.support.harness.hadoop import HADOOP_IMAGE
from tests.support.harness.jobs import MAPS, REDUCERS, run_word_count


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    slots = {"768Mi": 1, "512Mi": MAPS + REDUCERS}
    return compare_with_yarn(
        namespace, "MapReduce", time_job(run_word_count), image=HADOOP_IMAGE, slots=slots, rounds=2, cold_target=1.5
    )
