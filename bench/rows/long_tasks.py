"""Tasks of five seconds, 8 at once, beside an Indexed Job and beside the time that they take with no overhead."""

from collections.abc import Iterator
from functools import partial

from bench.figures import Figure
from bench.jobs import compare_with_job
from bench.rows.tasks import PARALLELISM, time_indexed_job, time_tasks
from tests.support.harness import NamespaceHandle

COUNT, SECONDS = 64, 5
IDEAL_SECONDS = COUNT / PARALLELISM * SECONDS


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    measure_kyarn, measure_peer = (
        partial(time_run, namespace, COUNT, f"sleep {SECONDS}; ") for time_run in (time_tasks, time_indexed_job)
    )
    return compare_with_job(
        namespace,
        f"{COUNT} tasks of {SECONDS} s",
        measure_kyarn,
        measure_peer,
        rounds=1,
        times_better=1.5,
        at_most=1.15 * IDEAL_SECONDS,
    )
