"""Runs the node cache and the shuffle service: python -m kyarn.filecache."""

import asyncio
import os
import signal
from pathlib import Path

import uvloop
from aiohttp import web

from kyarn.api.constants import SERVICE_PORT
from kyarn.filecache import metrics
from kyarn.filecache.cache_server import CacheServer
from kyarn.filecache.lru_cache import LruFileCache
from kyarn.filecache.map_outputs import MapOutputStore
from kyarn.filecache.shuffle_server import ShuffleServer
from kyarn.hadoop import shuffle
from kyarn.server import listener, monitoring
from kyarn.server.mounted_keys import MountedKeys


async def _serve() -> None:
    keys = MountedKeys()
    directory, get_token_keys = Path(os.environ["KYARN_CACHE_DIR"]), keys.get_token_keys
    target_bytes = int(os.environ["KYARN_CACHE_TARGET_BYTES"])
    shuffle_limit_bytes = int(os.environ["KYARN_SHUFFLE_BYTES"])
    file_cache = LruFileCache(directory, target_bytes)
    map_outputs = MapOutputStore(directory / "shuffle", shuffle_limit_bytes)
    metrics.TARGET_BYTES.set(target_bytes)
    metrics.USED_BYTES.set_function(file_cache.get_used_bytes)
    metrics.SHUFFLE_LIMIT_BYTES.set(shuffle_limit_bytes)
    metrics.SHUFFLE_USED_BYTES.set_function(map_outputs.get_used_bytes)
    application = CacheServer(file_cache, get_token_keys).build_application()
    shuffle_server = ShuffleServer(map_outputs, get_token_keys)
    application.add_routes(shuffle_server.build_routes())

    application.cleanup_ctx.append(monitoring.serve_metrics)
    # The shutdown timeout is short, because sidecars work without the cache and reducers retry.
    cache_runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    reducer_runner = web.AppRunner(
        shuffle_server.build_reducer_application(), access_log=None, shutdown_timeout=2, handler_cancellation=True
    )
    key_reload_task = asyncio.create_task(keys.reload_forever())
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with (
        listener.serve_http(reducer_runner, None, shuffle.PORT),
        listener.serve_http(cache_runner, None, SERVICE_PORT, tls=keys.tls),
    ):
        await stop.wait()
    key_reload_task.cancel()


if __name__ == "__main__":
    monitoring.start_logging()
    uvloop.run(_serve())
