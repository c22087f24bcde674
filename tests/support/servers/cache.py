"""The real node cache on a loopback port, in a thread."""

import asyncio
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from aiohttp import web

from kyarn import tokens
from kyarn.endpoint import Endpoint
from kyarn.filecache.cache_server import CacheServer
from kyarn.filecache.lru_cache import LruFileCache

KEY = b"a key for tests"


@dataclass
class NodeCacheFixture:
    directory: Path
    url: str = ""
    now: float = 0
    """The server's clock, which only tests advance."""

    def create_endpoint(self, ns="ns", app="app"):
        return Endpoint(self.url, tokens.sign_token(KEY, {"ns": ns, "app": app}, time.time() + 600))

    def list_files(self):
        return list(self.directory.iterdir())


@contextmanager
def run_node_cache(directory, target=1 << 30):
    cache = NodeCacheFixture(directory)
    server = CacheServer(LruFileCache(directory, target), lambda: KEY, lambda: cache.now)
    with serve_cache(cache, server):
        yield cache


@contextmanager
def serve_cache(cache, server):
    """Sets `cache.url`."""
    runner = web.AppRunner(server.build_application(), shutdown_timeout=0.1)
    loop = asyncio.new_event_loop()
    loop.run_until_complete(runner.setup())
    loop.run_until_complete(web.TCPSite(runner, "127.0.0.1", 0).start())
    cache.url = f"http://127.0.0.1:{runner.addresses[0][1]}"
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    try:
        yield
    finally:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        for task in asyncio.all_tasks(loop):
            task.cancel()
            loop.run_until_complete(asyncio.wait([task]))
        loop.close()
