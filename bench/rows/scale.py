"""Simulation: one operator with 5,000 live applications and 10,000 sidecars, beside a tenth of that.

Half of the applications are a command, and half a master with two tasks, in ten namespaces with one queue each. For
each size, in a new cluster, 500 are started in one burst; the others exist beforehand, as copies. The load is then left
idle, and finally the operator is restarted.
"""

import asyncio
import time
from collections.abc import Iterator
from typing import NamedTuple

from bench.figures import Figure
from bench.simulation import SIZE
from bench.simulation.copies import ApplicationSnapshot
from bench.simulation.master import INSTANCES, TASK
from bench.simulation.world import Simulation, run_concurrently, run_simulation
from kyarn.api.constants import API_VERSION
from kyarn.manager.informers.watches import RESYNC_SECONDS
from kyarn.manager.transitions.containers import PING_SECONDS
from kyarn.manager.transitions.status_summary import USAGE_SECONDS
from tests.support.harness import Json, NamespaceHandle, build_application_manifest

SMALL = 2 * round(250 * SIZE)
LARGE = 10 * SMALL
TENANTS = [f"tenant-{number}" for number in range(10)]
# At full size, long enough to include each of the operator's periodic tasks.
IDLE_SECONDS = max(30, RESYNC_SECONDS * min(SIZE, 1))
QUIET_SECONDS = max(PING_SECONDS, USAGE_SECONDS) + 2


class Reading(NamedTuple):
    time: float
    operator_cpu: float
    api_server_cpu: float
    writes: float
    pings: float

    def subtract(self, before: Reading) -> Reading:
        return Reading(*(now - then for now, then in zip(self, before, strict=True)))


class Stage(NamedTuple):
    applications: int
    added: int
    start: Reading
    idle: Reading
    restart_seconds: float
    restart_cpu: float
    restart_writes: float
    peak_mebibytes: float
    leases_lost: int
    api_server: dict[str, float]


def _build_application(number: int) -> Json:
    tenant, work = TENANTS[number // 2 % len(TENANTS)], {"script": "sleep infinity"}
    spec: Json = {"tasks": [{"name": TASK, "instances": INSTANCES, **work}]} if number % 2 else {"master": work}
    application = build_application_manifest(f"app-{number:06}", queue=tenant, **spec)
    application["metadata"]["namespace"] = tenant
    return application


def _build_queue(tenant: str) -> Json:
    spec = {"guaranteed": {"cpu": "500"}, "namespaces": [tenant]}
    return {"apiVersion": API_VERSION, "kind": "Queue", "metadata": {"name": tenant}, "spec": spec}


async def _take_reading(world: Simulation) -> Reading:
    api_server = await asyncio.to_thread(world.cluster.read_api_server_metrics)
    writes = await asyncio.to_thread(world.operator.count_writes)
    cpu = world.operator.read_cpu_seconds(), api_server["process_cpu_seconds_total"]
    return Reading(time.monotonic(), *cpu, writes, world.counts["pong"])


def _count_busy_slots(world: Simulation) -> float | None:
    return world.operator.read_metrics().get('kyarn_slots{phase="busy"}')


async def _wait_until_stable(world: Simulation, applications: int) -> None:
    """Waits until all applications run and their first usage is stored. The wait for writes to stop is bounded."""
    await world.wait_until(lambda: world.counts["launch"] >= 2 * applications, "every container to be launched")
    writes = None
    for _ in range(10):
        if writes == (writes := await asyncio.to_thread(world.operator.count_writes)):
            break
        await asyncio.sleep(QUIET_SECONDS)
    metrics = await asyncio.to_thread(world.operator.read_metrics)
    live = metrics['kyarn_applications{state="RUNNING"}'], metrics['kyarn_slots{phase="busy"}'], world.counts["launch"]
    assert live == (applications, 2 * applications, 2 * applications), f"applications, slots and launches: {live}"


async def _time_restart(world: Simulation, applications: int) -> float:
    """Returns the seconds from the new process's start until every sidecar has reported and every master registered."""
    tally = world.counts
    await asyncio.to_thread(world.operator.stop)
    tally["assign"] = tally["register"] = 0
    start = time.monotonic()
    world.operator.start()

    def has_recovered() -> bool:
        # These counters are cheap to read, but they also count reconnections, so the metric confirms the result.
        if tally["assign"] < 2 * applications or tally["register"] < applications // 2:
            return False
        return _count_busy_slots(world) == 2 * applications

    await world.wait_until(has_recovered, "the operator to recover")
    return time.monotonic() - start


async def _measure_stage(world: Simulation, initial_count: int, final_count: int) -> Stage:
    operator, empty = world.operator, await _take_reading(world)
    await world.submit_all(map(_build_application, range(initial_count, final_count)))
    await _wait_until_stable(world, final_count)
    after_start = await _take_reading(world)
    await asyncio.sleep(IDLE_SECONDS)
    after_idle, peak = await _take_reading(world), operator.read_peak_mebibytes()
    api_server = await asyncio.to_thread(world.cluster.read_api_server_metrics)
    seconds = await _time_restart(world, final_count)
    await _wait_until_stable(world, final_count)
    restart = seconds, operator.read_cpu_seconds(), operator.count_writes()
    peak = max(peak, operator.read_peak_mebibytes())
    start, idle = after_start.subtract(empty), after_idle.subtract(after_start)
    return Stage(
        final_count, final_count - initial_count, start, idle, *restart, peak, operator.count_lost_leases(), api_server
    )


async def _populate(world: Simulation, count: int) -> None:
    await world.submit_all(map(_build_application, range(2)))
    await _wait_until_stable(world, 2)
    await asyncio.to_thread(world.operator.stop)
    world.may_connect.clear()
    originals = [
        await ApplicationSnapshot.read(world, TENANTS[0], _build_application(number)["metadata"]["name"])
        for number in range(2)
    ]
    await run_concurrently(
        originals[number % 2].create_copy(world, _build_application(number), sequence=number + 1)
        for number in range(2, count)
    )
    world.operator.start()
    await world.wait_until_serving()
    await world.wait_until(
        lambda: world.counts["assign"] >= 2 * count and _count_busy_slots(world) == 2 * count,
        "the operator to take over the copies",
    )
    await _wait_until_stable(world, count)


async def _run_scenario(world: Simulation, size: int) -> Stage:
    await asyncio.to_thread(world.cluster.add_namespaces, *TENANTS)
    await asyncio.to_thread(world.cluster.create, *map(_build_queue, TENANTS))
    if size > SMALL:
        await _populate(world, size - SMALL)
    return await _measure_stage(world, size - SMALL, size)


def _compute_costs(stage: Stage) -> dict[tuple[str, str], float]:
    """Returns the costs per application, by description and unit."""
    millis_per_application = 1000 / stage.applications
    # The CPU that the already running applications used meanwhile, which depends on how long the API server takes to
    # create the new ones.
    background_cpu = stage.start.pings * stage.idle.operator_cpu / stage.idle.pings
    return {
        ("operator's CPU, less upkeep, to start each", "ms"): 1000
        * (stage.start.operator_cpu - background_cpu)
        / stage.added,
        ("operator's CPU for each at rest", "ms/min"): millis_per_application
        * 60
        * stage.idle.operator_cpu
        / stage.idle.time,
        ("restart time for each", "ms"): millis_per_application * stage.restart_seconds,
        ("operator's CPU to restart, for each", "ms"): millis_per_application * stage.restart_cpu,
    }


def run(_: NamespaceHandle) -> Iterator[Figure]:
    large = run_simulation("scale", lambda world: _run_scenario(world, LARGE))
    small = run_simulation("scale", lambda world: _run_scenario(world, SMALL))
    name, peer = f"of {LARGE:,} simulated", f"of {SMALL:,}"
    for ((description, unit), large_cost), small_cost in zip(
        _compute_costs(large).items(), _compute_costs(small).values(), strict=True
    ):
        yield Figure(f"{description} {name}", unit, [large_cost], peer, [small_cost], times_better=1 / 1.5)
    yield Figure("operator's peak memory", "MiB", [large.peak_mebibytes], peer, [small.peak_mebibytes], at_most=1024)
    yield Figure(f"operator's API writes over {large.idle.pings:,.0f} pings", "writes", [large.idle.writes], at_most=0)
    yield Figure("operator's lease, lost under the load", "times", [large.leases_lost + small.leases_lost], at_most=0)
    for description, unit, read in (
        (
            "operator's CPU, with upkeep, to start each",
            "ms",
            lambda stage: 1000 * stage.start.operator_cpu / stage.added,
        ),
        ("time to start each", "ms", lambda stage: 1000 * stage.start.time / stage.added),
        ("operator's API writes to start each", "writes", lambda stage: stage.start.writes / stage.added),
        (
            "operator's API writes to restart, for each",
            "writes",
            lambda stage: stage.restart_writes / stage.applications,
        ),
        ("API server's CPU to start each", "ms", lambda stage: 1000 * stage.start.api_server_cpu / stage.added),
        ("API server's CPU at rest", "cores", lambda stage: stage.idle.api_server_cpu / stage.idle.time),
        ("API server's memory", "MiB", lambda stage: stage.api_server["process_resident_memory_bytes"] / 2**20),
        ("etcd's file", "MiB", lambda stage: _get_etcd_bytes(stage.api_server) / 2**20),
    ):
        yield Figure(description, unit, [read(large)], peer, [read(small)])


def _get_etcd_bytes(metrics: dict[str, float]) -> float:
    return max(size for sample, size in metrics.items() if sample.startswith("apiserver_storage_size_bytes"))
