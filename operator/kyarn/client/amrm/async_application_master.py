"""The ApplicationMaster for asyncio."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from kyarn.client.amrm.application_master import ApplicationMaster, FinalStatus, MasterBase, Signal
from kyarn.client.amrm.messages import ContainerStatus, Events, Launch, Registration
from kyarn.endpoint import Endpoint

if TYPE_CHECKING:
    from kyarn.store.client import StoreClient


class AsyncApplicationMaster(MasterBase):
    """ApplicationMaster with its blocking calls as coroutines. No heartbeat is sent while the event loop is blocked."""

    def __init__(
        self,
        endpoint: Endpoint | None = None,
        *,
        host: str | None = None,
        rpc_port: int | None = None,
        tracking_url: str | None = None,
    ) -> None:
        self._master = ApplicationMaster(endpoint, host=host, rpc_port=rpc_port, tracking_url=tracking_url)
        super().__init__(self._master._heartbeat)

    async def __aenter__(self) -> AsyncApplicationMaster:
        await self.register()
        return self

    async def __aexit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            await asyncio.to_thread(self._master.__exit__, error_type, error, traceback)
        finally:
            self.close()

    async def register(self) -> Registration:
        try:
            self.info = await asyncio.to_thread(self._master.register)
        except asyncio.CancelledError:
            self.close()  # Otherwise the registering thread blocks the loop's shutdown until the operator replies.
            raise
        return self.info

    async def poll(self, timeout: float | None = None) -> Events:
        """Like ApplicationMaster.poll. Cancellation loses no event."""
        loop = asyncio.get_running_loop()
        has_reply = asyncio.Event()
        listener = functools.partial(loop.call_soon_threadsafe, has_reply.set)
        deadline = None if timeout is None else loop.time() + timeout
        try:
            while (events := self._heartbeat.take_events(listener)) is None:
                await asyncio.wait_for(has_reply.wait(), None if deadline is None else deadline - loop.time())
                has_reply.clear()
            return events
        except asyncio.TimeoutError:
            return Events([], [], [])
        finally:
            self._heartbeat.remove_listener(listener)

    async def __aiter__(self) -> AsyncIterator[Events]:
        while True:
            yield await self.poll()

    async def start(self, *launches: Launch) -> None:
        await asyncio.to_thread(self._master.start, *launches)

    async def stop(self, *container_ids: str) -> None:
        await asyncio.to_thread(self._master.stop, *container_ids)

    async def signal(self, signal: Signal, *container_ids: str) -> None:
        await asyncio.to_thread(self._master.signal, signal, *container_ids)

    async def status(self, *container_ids: str) -> list[ContainerStatus]:
        return await asyncio.to_thread(self._master.status, *container_ids)

    async def store(self) -> StoreClient:
        return await asyncio.to_thread(self._master.store)

    async def finish(self, status: FinalStatus = "SUCCEEDED", diagnostics: str | None = None) -> None:
        await asyncio.to_thread(self._master.finish, status, diagnostics)

    def close(self) -> None:
        self._master.close()
