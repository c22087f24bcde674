"""Runs the tree cache: python -m kyarn.treecache."""

import asyncio
import os
import signal
from pathlib import Path

import uvloop
from aiohttp import web

from kyarn.api.constants import SERVICE_PORT
from kyarn.filecache import metrics
from kyarn.server import listener, monitoring
from kyarn.server.mounted_keys import MountedKeys
from kyarn.sidecar.localizer import disk
from kyarn.treecache.pod_views import PodViews
from kyarn.treecache.tree_server import TreeServer
from kyarn.treecache.tree_store import TreeStore


async def _serve(root: Path, store_directory: Path, target_bytes: int) -> None:
    keys, store, views = MountedKeys(), TreeStore(store_directory, target_bytes), PodViews(root)
    metrics.TARGET_BYTES.set(target_bytes)
    metrics.USED_BYTES.set_function(store.get_used_bytes)
    application = TreeServer(store, views, keys.get_token_keys).build_application()
    application.cleanup_ctx.append(monitoring.serve_metrics)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=2)
    key_reload_task = asyncio.create_task(keys.reload_forever())
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with listener.serve_http(runner, None, SERVICE_PORT, tls=keys.tls):
        await stop.wait()
    key_reload_task.cancel()
    await views.remove_ended()


def main() -> None:
    monitoring.start_logging()
    root = Path(os.environ["KYARN_TREES_DIR"])
    root.chmod(0o700)  # against the node's other users; a pod's mount is below it
    store_directory = root / "trees"
    disk.remove_tree(store_directory)  # files are not fsynced, so those of a previous process may be corrupt
    store_directory.mkdir(exist_ok=True)
    uvloop.run(_serve(root, store_directory, int(os.environ["KYARN_TREES_TARGET_BYTES"])))
    disk.remove_tree(store_directory)  # nothing else would after an uninstall; running pods keep their hard links


if __name__ == "__main__":
    main()
