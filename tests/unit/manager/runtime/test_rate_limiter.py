import asyncio
import io

import pytest
from aiohttp.test_utils import TestClient, TestServer

from kyarn.api import constants
from kyarn.manager.errors import RetriableException
from kyarn.manager.runtime import rate_limiter
from kyarn.manager.runtime.rate_limiter import (
    BURST_SECONDS,
    CALLS_PER_SECOND,
    MAX_CONCURRENT_CALLS,
    THREAD_SHARE,
    RateLimiter,
)
from kyarn.manager.services import http_server
from tests.support.operator.harness import OperatorHarness


def test_only_the_caller_above_its_rate_is_delayed():
    now = 0
    limiter = RateLimiter(lambda: now)
    delays = [limiter.charge_call("flood", 0) for _ in range((BURST_SECONDS + 1) * CALLS_PER_SECOND)]
    assert delays[BURST_SECONDS * CALLS_PER_SECOND - 1] == 0
    assert delays[-1] == pytest.approx(1, abs=0.01)
    assert limiter.charge_call("neighbour", 0) == 0
    now = 2
    assert limiter.charge_call("flood", 0) == 0


@pytest.mark.parametrize(("padding", "calls"), [(0, 1), (4 << 20, 513)])
def test_a_chunked_request_is_charged_for_its_actual_size(create_harness, padding, calls):
    harness: OperatorHarness = create_harness({"master": {"script": "true"}})
    harness.context.rate_limiter = limiter = RateLimiter(lambda: 0, lambda: 0)
    token = harness.context.keys.sign_token("manager", {"ns": "ns-uid", "can": "read"}, None)

    async def send_request():
        async with TestClient(TestServer(http_server.create_api_application(harness.context))) as client:
            body = io.BytesIO(b"{}" + b" " * padding)
            reply = await client.post("/v1/cluster", data=body, chunked=True, headers={constants.TOKEN_HEADER: token})
            assert (reply.status, reply.request_info.headers.get("Content-Length")) == (200, None)

    harness.runner.run(send_request())
    limiter.adjust_charge("ns-uid", BURST_SECONDS * CALLS_PER_SECOND * rate_limiter.BYTES_PER_CALL)
    assert limiter.charge_call("ns-uid", 0) == pytest.approx(calls / CALLS_PER_SECOND, rel=0.01)


@pytest.mark.parametrize("fails", [False, True])
async def test_a_caller_is_charged_only_for_its_own_cpu_time(fails):
    cpu, resume_event = [0], asyncio.Event()
    limiter = RateLimiter(lambda: 0, lambda: cpu[0])

    async def consume_cpu():
        cpu[0] += 1
        await resume_event.wait()
        cpu[0] += 2
        return 1 / (not fails)

    call = asyncio.create_task(limiter.run_call("caller", 0, consume_cpu))
    await asyncio.sleep(0)
    cpu[0] += 100
    resume_event.set()
    (result,) = await asyncio.gather(call, return_exceptions=True)
    assert isinstance(result, ZeroDivisionError) if fails else result == 1
    assert limiter.charge_call("caller", 0) == pytest.approx(3 / THREAD_SHARE - BURST_SECONDS)


async def test_open_calls_are_limited_and_cancelled_calls_do_not_count(monkeypatch):
    monkeypatch.setattr(rate_limiter, "REJECTION_DELAY_SECONDS", 0)
    limiter, barrier = RateLimiter(), asyncio.Barrier(MAX_CONCURRENT_CALLS + 1)

    async def block_forever():
        await barrier.wait()
        await asyncio.Event().wait()

    async def return_immediately():
        return "served"

    calls = [asyncio.create_task(limiter.run_call("flood", 0, block_forever)) for _ in range(MAX_CONCURRENT_CALLS)]
    await barrier.wait()
    with pytest.raises(RetriableException, match="128 calls"):
        await limiter.run_call("flood", 0, return_immediately)
    assert await limiter.run_call("neighbour", 0, return_immediately) == "served"
    for call in calls:
        call.cancel()
    await asyncio.wait(calls)
    assert all(call.cancelled() for call in calls)
    assert await limiter.run_call("flood", 0, return_immediately) == "served"
