"""Trivial containers from a Java master, 8 at once, beside a real YARN, from the submission to the final report."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.real_yarn import compare_with_yarn
from tests.support.harness import NamespaceHandle
from tests.support.harness.hadoop import HADOOP_IMAGE, ClientPod, HdfsCluster

COUNT, PARALLELISM = 500, 8


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    def run_burst(client_pod: ClientPod, _: HdfsCluster) -> float:
        return float(client_pod.run_java(f"Burst {COUNT} {PARALLELISM}"))

    slots = {"512Mi": 1, "128Mi": PARALLELISM}
    return compare_with_yarn(
        namespace,
        f"{COUNT} containers",
        run_burst,
        image=HADOOP_IMAGE,
        slots=slots,
        rounds=2,
        cold_target=3,
    )
