"""What must stay cheap on a large cluster: pings, restarts, and the lease's renewal during a burst of writes."""

import asyncio
import types

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from kyarn.api import amrm
from kyarn.kube import async_client
from kyarn.kube.async_client import EVENTS, LEASES, ApiError, AsyncKubeClient
from kyarn.kube.config import ClusterConfig
from kyarn.manager.transitions import status_summary
from tests.support.operator.harness import COMMAND_SPEC, PROTOCOL_SPEC, grant_container

MIB = 1 << 20


def send_ping(harness, mebibytes):
    sidecar = harness.master_sidecar
    sidecar.reports[sidecar.running_id]["memoryBytes"] = mebibytes * MIB
    sidecar.sync()


def record_enqueues(app):
    """Returns a list to which the delay of each later enqueue is appended."""
    delays, enqueue_after = [], app.enqueue_after
    app.enqueue_after = lambda delay: (delays.append(delay), enqueue_after(delay))
    return delays


@pytest.fixture
def harness(create_harness):
    """The application's stored memory usage is 200 MiB."""
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    send_ping(harness, 200)
    harness.run_until_stable(status_summary.USAGE_SECONDS)
    assert harness.status["usage"]["memoryBytes"] == 200 * MIB
    return harness


@pytest.mark.parametrize(("mebibytes", "enqueues"), [(200, False), (190, False), (100, True), (201, True)])
def test_ping_enqueues_only_for_a_significant_change_or_a_new_peak(harness, mebibytes, enqueues):
    delays = record_enqueues(harness.app)
    send_ping(harness, mebibytes)
    assert bool(delays) == enqueues


def test_new_container_is_counted_even_with_little_memory(create_harness):
    harness = create_harness(PROTOCOL_SPEC)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    container = grant_container(harness)
    for mebibytes in 220, 200:
        send_ping(harness, mebibytes)
        harness.run_until_stable(status_summary.USAGE_SECONDS)
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[amrm.LaunchMessage(id=container.id, script="work")])
    )
    task = harness.sidecars[container.pod]
    task.sync()
    delays = record_enqueues(harness.app)
    task.reports[container.id]["memoryBytes"] = MIB
    task.sync()
    assert delays
    harness.run_until_stable(status_summary.USAGE_SECONDS)
    assert harness.status["usage"]["containers"] == 2


def test_restart_makes_no_write_for_a_running_application(harness):
    write_count, harness.master_sidecar.partitioned = harness.api_server.write_count, True
    harness.restart()
    harness.run_until_stable(30)
    harness.master_sidecar.partitioned = False
    harness.run_until_stable(30)
    assert harness.api_server.write_count == write_count
    send_ping(harness, 400)
    harness.run_until_stable(1)
    assert harness.status["usage"]["memoryBytes"] == 400 * MIB


def test_usage_excludes_a_sidecar_that_never_reconnects(harness):
    harness.master_sidecar.partitioned = True
    harness.restart()
    harness.run_until_stable(status_summary.RECOVERY_SECONDS)
    assert harness.status["usage"]["memoryBytes"] == 0


async def test_lease_renewal_bypasses_queued_writes_which_fail_when_the_lease_is_lost():
    state = types.SimpleNamespace(arrived=0, full=asyncio.Event(), answer=asyncio.Event())

    async def handle_request(request):
        if request.path.endswith("/events"):
            state.arrived += 1
            if state.arrived == async_client.CONCURRENT_WRITES:
                state.full.set()
            await state.answer.wait()
        return web.json_response({"metadata": {}})

    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handle_request)
    async with TestServer(application) as server:
        kube = AsyncKubeClient(ClusterConfig(str(server.make_url("")).rstrip("/")))
        burst = asyncio.gather(*(kube.create(EVENTS, "ns", {}) for _ in range(200)), return_exceptions=True)
        await state.full.wait()
        await kube.patch(LEASES, "ns", "kyarn", operations=[])
        kube.may_write = lambda: False
        state.answer.set()
        rejected = [result for result in await burst if isinstance(result, ApiError)]
        await kube.close()
    assert (state.arrived, len(rejected)) == (async_client.CONCURRENT_WRITES, 200 - async_client.CONCURRENT_WRITES)
