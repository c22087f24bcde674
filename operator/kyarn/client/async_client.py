"""`Client` for asyncio. Each call runs `Client`'s code in a thread, so that nothing blocks the event loop."""

import asyncio
import functools
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from typing import Any, Concatenate

from kyarn.client.background import run_in_background
from kyarn.client.client import Client
from kyarn.client.models import Application


async def _run_in_thread[T](function: Callable[[], T]) -> T:
    return await asyncio.wrap_future(run_in_background(function))


def _wrap_as_coroutine[**P, T](
    method: Callable[Concatenate[Client, P], T],
) -> Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]]:
    @functools.wraps(method)
    async def call_in_thread(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await _run_in_thread(lambda: method(self.sync, *args, **kwargs))

    return call_in_thread


def _wrap_as_async_iterator[**P, T](
    method: Callable[Concatenate[Client, P], Iterator[T]],
) -> Callable[Concatenate[AsyncClient, P], AsyncIterator[T]]:
    @functools.wraps(method)
    async def iterate(self: AsyncClient, /, *args: P.args, **kwargs: P.kwargs) -> AsyncIterator[T]:
        items = await _run_in_thread(lambda: method(self.sync, *args, **kwargs))
        while (item := await _run_in_thread(lambda: next(items, None))) is not None:
            yield item

    return iterate


class AsyncClient:
    """Has `Client`'s methods as coroutines, and `watch` and `logs` as async iterators.

    Cancellation returns immediately, but a request that is already in progress still completes.
    """

    def __init__(
        self, namespace: str | None = None, *, context: str | None = None, kubeconfig: str | None = None
    ) -> None:
        self._get_client = functools.cache(lambda: Client(namespace, context=context, kubeconfig=kubeconfig))
        self._client_lock = threading.Lock()

    @property
    def sync(self) -> Client:
        """The blocking client. Created on first use, because reading a kubeconfig may run a credential plugin."""
        with self._client_lock:
            return self._get_client()

    async def wait(self, app: str | Application, *, timeout: float | None = None) -> Application:
        """Waits until the application has ended, and returns its final state."""
        # One thread call for each change, so that a cancelled wait does not occupy a thread until the application ends.
        async for current in self.watch(app, timeout=timeout):
            latest = current
        return latest

    submit = _wrap_as_coroutine(Client.submit)
    rerun = _wrap_as_coroutine(Client.rerun)
    get = _wrap_as_coroutine(Client.get)
    list = _wrap_as_coroutine(Client.list)
    summaries = _wrap_as_coroutine(Client.summaries)
    kill = _wrap_as_coroutine(Client.kill)
    update = _wrap_as_coroutine(Client.update)
    move = _wrap_as_coroutine(Client.move)
    queues = _wrap_as_coroutine(Client.queues)
    delete = _wrap_as_coroutine(Client.delete)
    attempts = _wrap_as_coroutine(Client.attempts)
    containers = _wrap_as_coroutine(Client.containers)
    upload = _wrap_as_coroutine(Client.upload)
    download = _wrap_as_coroutine(Client.download)
    master_endpoint = _wrap_as_coroutine(Client.master_endpoint)
    watch = _wrap_as_async_iterator(Client.watch)
    logs = _wrap_as_async_iterator(Client.logs)
