"""Runs one Hadoop program on kyarn and on a real YARN, with the same image, configuration and HDFS."""

import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bench.figures import Figure, measure_alternately
from kyarn.api.constants import APPLICATION_LABEL
from tests.support.harness import NamespaceHandle, wait_until
from tests.support.harness.hadoop import (
    JVM_OPTIONS,
    PROGRAMS_DIRECTORY,
    ClientPod,
    HdfsCluster,
    build_jar,
    build_slot_pool,
)
from tests.support.servers.process import CACHE_DIRECTORY

# The default is 1,000 ms.
FAST_HEARTBEAT = {"yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "100"}
TUNED = "YARN, same archives and 100 ms heartbeat"
WITHOUT_ARCHIVES = f"{JVM_OPTIONS} -Xshare:auto"
"""The JVM's default, which the image's java leaves as it is."""
REFILL_SECONDS = 30
"""Longer than a run. The job uses every core, so refilling a pool during the run would slow it down."""
Program = Callable[[ClientPod, HdfsCluster], float]


class OtherPeer(NamedTuple):
    name: str
    program: Program
    """Runs in kyarn's client pod."""
    cold_target: float


def time_job(job: Callable[[ClientPod, HdfsCluster], object]) -> Program:
    """Returns a Program that measures the client's total run time, including any `kyarn exec`."""

    def measure_seconds(client_pod: ClientPod, hdfs_cluster: HdfsCluster) -> float:
        start = time.perf_counter()
        job(client_pod, hdfs_cluster)
        return time.perf_counter() - start

    return measure_seconds


@contextmanager
def start_clients(namespace: NamespaceHandle) -> Iterator[tuple[HdfsCluster, ClientPod, Callable[..., ClientPod]]]:
    """Yields an HDFS, a client pod for kyarn, and a function that starts a client pod with a real YARN."""
    with tempfile.TemporaryDirectory() as directory, HdfsCluster.start(Path(directory)) as hdfs_cluster:
        jar = build_jar(Path(directory, "programs.jar"), PROGRAMS_DIRECTORY, CACHE_DIRECTORY / "jars/hdfs")
        yield (
            hdfs_cluster,
            ClientPod.start_for_kyarn(namespace, hdfs_cluster, jar),
            partial(ClientPod.start_with_real_yarn, namespace, hdfs_cluster, jar),
        )


def _wait_until_idle(namespace: NamespaceHandle) -> None:
    def is_idle() -> bool:
        pools_are_full = all(
            pool.get("status", {}).get("ready") == pool["spec"]["size"]
            for pool in namespace.list_resources("slotpools")
        )
        pods = namespace.list_resources("pods", APPLICATION_LABEL)
        return pools_are_full and all(pod["status"]["phase"] in {"Succeeded", "Failed"} for pod in pods)

    wait_until(is_idle, "the last run's pods to end, and full pools")


def compare_with_yarn(
    namespace: NamespaceHandle,
    name: str,
    program: Program,
    *,
    image: str,
    slots: Mapping[str, int],
    rounds: int,
    cold_target: float,
    pool_target: float | None = None,
    other_peer: OtherPeer | None = None,
    warm_up: Program | None = None,
) -> Iterator[Figure]:
    """Measures `program` under `kyarn exec` with no pool and, if `slots` has pool sizes by memory, with those pools.

    YARN runs as it is released, and tuned: with the image's class-data archives and a short heartbeat. Each of the
    three first runs `warm_up`, by default `program`, for the JIT compilers and the caches.
    """
    with start_clients(namespace) as (hdfs_cluster, kyarn, start_yarn):

        def measure(client_pod: ClientPod, job: Program = program, *, warm: bool = False) -> float:
            for memory, size in slots.items():
                namespace.apply(build_slot_pool(image, memory, size if warm else 0, refillSeconds=REFILL_SECONDS))
            _wait_until_idle(namespace)
            return job(client_pod, hdfs_cluster)

        yarn, tuned_yarn = start_yarn(jvm_options=WITHOUT_ARCHIVES), start_yarn(name="tuned", settings=FAST_HEARTBEAT)
        for client_pod in yarn, tuned_yarn, kyarn:
            measure(client_pod, warm_up or program)
        measurements = {
            "cold": partial(measure, kyarn),
            "YARN": partial(measure, yarn),
            TUNED: partial(measure, tuned_yarn),
        }
        if slots:
            measurements["warm pool"] = partial(measure, kyarn, warm=True)
        if other_peer:
            measurements[other_peer.name] = partial(measure, kyarn, other_peer.program)
        samples = dict(zip(measurements, measure_alternately(rounds, *measurements.values()), strict=True))

    def build_figure(case: str, peer: str, target: float | None = None) -> Figure:
        return Figure(f"{name}, {case}", "s", samples[case], peer, samples[peer], times_better=target)

    yield from (build_figure("cold", "YARN", cold_target), build_figure("cold", TUNED))
    if slots:
        yield from (build_figure("warm pool", "YARN", pool_target), build_figure("warm pool", TUNED))
    if other_peer:
        yield build_figure("cold", other_peer.name, other_peer.cold_target)
