"""Simulation: trivial applications beside as many Jobs, all submitted at once, until the last is Complete.

Each measurement has a new control plane. KWOK starts each pod immediately, and its command exits immediately.
"""

import asyncio
import functools
import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import NamedTuple

from bench.figures import Figure
from bench.jobs import build_job, raise_rate_limits
from bench.simulation import SIZE
from bench.simulation.world import Simulation, run_simulation
from bench.timing import IMAGE, generate_name
from kyarn.kube.async_client import ResourceKind
from tests.support.harness import Json, NamespaceHandle, build_application_manifest
from tests.support.harness.application import get_true_conditions

COUNT = round(2000 * SIZE)
WARM_UP_COUNT = 10


class Measurement(NamedTuple):
    rate: float
    api_server_millis: float
    operator_millis: float


def _build_resource(kind: str) -> Json:
    resource = (
        build_job("true") if kind == "Job" else build_application_manifest(generate_name("app"), "true", image=IMAGE)
    )
    resource["metadata"]["namespace"] = "default"
    return resource


async def _measure_throughput(world: Simulation, kind: str) -> Measurement:
    completed: dict[str, float] = {}

    def record_completion(body: Json) -> None:
        assert "Failed" not in get_true_conditions(body), f"{body['metadata']['name']} failed: {body['status']}"
        if "Complete" in get_true_conditions(body):
            completed.setdefault(body["metadata"]["uid"], time.perf_counter())

    async def run_batch(count: int) -> float:
        completed_before, start = len(completed), time.perf_counter()
        await world.submit_all(_build_resource(kind) for _ in range(count))
        await world.wait_until(lambda: len(completed) == completed_before + count, f"every {kind} to be Complete")
        return max(completed.values()) - start

    async def read_cpu_seconds() -> tuple[float, float]:
        api_server = await asyncio.to_thread(world.cluster.read_api_server_metrics)
        return api_server["process_cpu_seconds_total"], world.operator.read_cpu_seconds()

    await world.watch_objects(ResourceKind(_build_resource(kind)["apiVersion"], kind), record_completion)
    await run_batch(WARM_UP_COUNT)
    before = await read_cpu_seconds()
    seconds = await run_batch(COUNT)
    cpu_millis = (1000 * (now - then) / COUNT for then, now in zip(before, await read_cpu_seconds(), strict=True))
    return Measurement(COUNT / seconds, *cpu_millis)


async def _measure_with_raised_limits(world: Simulation) -> Measurement:
    with ExitStack() as stack:
        await asyncio.to_thread(stack.enter_context, raise_rate_limits(world.cluster.control_plane))
        return await _measure_throughput(world, "Job")


def run(_: NamespaceHandle) -> Iterator[Figure]:
    defaults = run_simulation("throughput", lambda world: _measure_throughput(world, "Job"))
    kyarn = run_simulation("throughput", lambda world: _measure_throughput(world, "Application"))
    rate = functools.partial(Figure, f"{COUNT:,} on simulated nodes", "/s", [kyarn.rate], higher_is_better=True)
    yield rate("Job", [defaults.rate], times_better=2)
    tuned, raised = "Job, raised limits", run_simulation("throughput", _measure_with_raised_limits)
    yield rate(tuned, [raised.rate])
    yield Figure("API server's CPU for each", "ms", [kyarn.api_server_millis], tuned, [raised.api_server_millis])
    yield Figure("operator's CPU for each", "ms", [kyarn.operator_millis])
