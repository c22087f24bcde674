"""How simulated pods connect. Each has a loopback address of its own, since the operator limits connections by address.

One process simulates them all, and cannot open ten thousand connections at once, so a semaphore limits them. That
still keeps the operator's backlog full, as real pods would. The semaphore is acquired before any timeout starts.
"""

import asyncio
import collections
import contextlib
import contextvars
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
import uvloop

from kyarn.sidecar import operator_connection

CONCURRENT_CONNECTS = 128
"""The limit for sidecars, and separately for masters."""
FAILURES_PER_SECOND = 500

_source_address: contextvars.ContextVar[tuple[str, int] | None] = contextvars.ContextVar("source", default=None)


def set_source_address(pod_ip: str) -> None:
    """Applies to the current task, and to the tasks that it creates."""
    _source_address.set((f"127.{pod_ip.partition('.')[2]}", 0))


class Loop(uvloop.Loop):
    def __init__(self) -> None:
        super().__init__()
        self.connect_limits: dict[type, asyncio.Semaphore] = collections.defaultdict(
            lambda: asyncio.Semaphore(CONCURRENT_CONNECTS)
        )

    async def create_connection(self, *arguments: Any, **options: Any) -> Any:
        if "sock" not in options:
            options["local_addr"] = _source_address.get()
        return await super().create_connection(*arguments, **options)


@contextlib.asynccontextmanager
async def _limit_connects(kind: type) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    assert isinstance(loop, Loop)
    async with loop.connect_limits[kind]:
        try:
            yield
        except OSError:
            await asyncio.sleep(CONCURRENT_CONNECTS / FAILURES_PER_SECOND)
            raise


class Link(operator_connection.OperatorConnection):
    async def _connect(self, host: str, port: str) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        async with _limit_connects(Link):
            return await super()._connect(host, port)


class Connector(aiohttp.TCPConnector):
    def __init__(self, **options: Any) -> None:
        super().__init__(local_addr=_source_address.get(), **options)

    async def _create_connection(self, *arguments: Any, **options: Any) -> Any:
        async with _limit_connects(Connector):
            return await super()._create_connection(*arguments, **options)
