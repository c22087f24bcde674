"""Trivial tasks, 8 at once, beside an Indexed Job, from the create call to Complete. Every task's log is checked."""

import re
import statistics
from collections.abc import Iterator

from bench.figures import Figure
from bench.jobs import build_indexed_job, compare_with_job
from bench.rows.pool import fill_pool
from bench.timing import IMAGE, count_api_writes, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest, kube

FEW, MANY, PARALLELISM = 200, 2000, 8
ROUNDS = 5


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    milliseconds: dict[int, list[float]] = {FEW: [], MANY: []}
    writes: dict[int, list[float]] = {FEW: [], MANY: []}

    def measure_kyarn(count: int = FEW) -> float:
        before = count_api_writes()
        seconds = time_tasks(namespace, count)
        writes[count].append(count_api_writes() - before)
        milliseconds[count].append(1000 * seconds / count)
        return seconds

    cold, raised = compare_with_job(
        namespace,
        f"{FEW} trivial tasks",
        measure_kyarn,
        lambda: time_indexed_job(namespace, FEW),
        rounds=ROUNDS,
        job_rounds=1,
        times_better=25,
    )
    yield from (cold, raised)
    for _ in range(3):
        measure_kyarn(MANY)
    yield Figure(f"each of {MANY} tasks", "ms", milliseconds[MANY], f"of {FEW}", milliseconds[FEW], times_better=1)
    for count, write_counts in writes.items():
        yield Figure(f"operator's API writes for {count} tasks, Events aside", "writes", write_counts)
    # Progress writes are rate-limited, so a longer run has a few more. One write for each container would give 1.
    marginal_writes = (statistics.median(writes[MANY]) - statistics.median(writes[FEW])) / (MANY - FEW)
    yield Figure("API writes for each further container", "writes", [marginal_writes], at_most=0.02)

    def measure_with_pool() -> float:
        fill_pool(namespace, PARALLELISM + 1, refillSeconds=5)  # one slot is for the master
        return time_tasks(namespace, FEW)

    yield Figure(
        f"{FEW} trivial tasks, warm pool", "s", [measure_with_pool() for _ in range(ROUNDS)], "Job", cold.peer_samples
    )


def time_indexed_job(namespace: NamespaceHandle, count: int, work: str = "") -> float:
    return time_completion(namespace, build_indexed_job(f"{work}echo task=$JOB_COMPLETION_INDEX", count, PARALLELISM))


def time_tasks(namespace: NamespaceHandle, count: int, work: str = "", image: str = IMAGE) -> float:
    name, script = generate_name("tasks"), f"{work}echo task=$KYARN_TASK_INDEX"
    task = {"name": "echo", "script": script, "instances": count, "parallelism": PARALLELISM}
    seconds = time_completion(namespace, build_application_manifest(name, image=image, tasks=[task]))
    logged = sorted(
        map(
            int, re.findall(r"task=(\d+)$", kube.run_command("kyarn", "logs", name, "-n", namespace.name), re.MULTILINE)
        )
    )
    assert logged == list(range(count)), f"{name}: {len(logged)} of {count} tasks' logs were kept"
    return seconds
