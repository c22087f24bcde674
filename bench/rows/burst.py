"""Trivial applications created all at once, cold, beside as many Jobs, until the last is Complete."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.jobs import build_job, compare_with_job
from bench.rows.application import SCRIPT
from bench.timing import IMAGE, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest

COUNT = 40
ROUNDS = 3


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    def measure_kyarn() -> float:
        return time_completion(
            namespace, *(build_application_manifest(generate_name("app"), SCRIPT, image=IMAGE) for _ in range(COUNT))
        )

    def measure_peer() -> float:
        return time_completion(namespace, *(build_job(SCRIPT) for _ in range(COUNT)))

    return compare_with_job(
        namespace, f"{COUNT} applications at once", measure_kyarn, measure_peer, rounds=ROUNDS, times_better=1 / 1.25
    )
