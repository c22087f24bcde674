"""Trivial applications created all at once, through a pool that recycles its slots, beside as many Jobs."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.jobs import build_job, compare_with_job, raise_rate_limits
from bench.rows.application import SCRIPT
from bench.rows.pool import fill_pool
from bench.timing import IMAGE, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest
from tests.support.harness.masters import read_stdout_by_label

FEW, MANY, POOL_SIZE = 40, 400, 8
ROUNDS = 3


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    def measure_kyarn(count: int = FEW) -> float:
        fill_pool(namespace, POOL_SIZE, reusePolicy="Recycle")
        names = [generate_name("app") for _ in range(count)]
        seconds = time_completion(
            namespace, *(build_application_manifest(name, f"echo {name}", image=IMAGE) for name in names)
        )
        for name in names:
            assert read_stdout_by_label(namespace.get_application(name)) == {None: [f"{name}\n"]}, name
        return seconds

    def measure_peer(count: int = FEW) -> float:
        return time_completion(namespace, *(build_job(SCRIPT) for _ in range(count)))

    name = f"applications at once, recycling pool of {POOL_SIZE}"
    yield from compare_with_job(namespace, f"{FEW} {name}", measure_kyarn, measure_peer, rounds=ROUNDS, times_better=5)
    seconds = measure_kyarn(MANY)
    with raise_rate_limits():
        measure_peer(1)
        yield Figure(f"{MANY} {name}", "s", [seconds], "Job, raised limits", [measure_peer(MANY)], times_better=2)
