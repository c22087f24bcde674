"""Runs the store: python -m kyarn.store. With arguments, it runs one of the commands for backups."""

import argparse
import asyncio
import logging
import os
import signal
import sys
import time
from typing import Any

import uvloop
from aiohttp import web
lazy from kubernetes import client  # slow to load, and serving need not wait for it

from kyarn.api.constants import SERVICE_PORT
from kyarn.server import listener, monitoring
from kyarn.server.mounted_keys import MountedKeys
from kyarn.store.server import backups, metrics, ownership, retention, routes
from kyarn.store.server.catalog import Catalog
from kyarn.store.server.object_storage import ObjectStorage
lazy from kyarn.kube.generated_client import create_api_client

log = logging.getLogger("kyarn.store")

_IDLE_TIMEOUT_SECONDS = 120
_OWNER_INTERVAL_SECONDS = 5


def _get_installation() -> ownership.Installation:
    with create_api_client() as api:
        namespaces: list[Any] = client.CoreV1Api(api).list_namespace(_request_timeout=60).items
    uids = {namespace.metadata.name: namespace.metadata.uid for namespace in namespaces}
    return ownership.Installation(uids[os.environ["KYARN_STORE_NAMESPACE"]], {uid: name for name, uid in uids.items()})


def _list_live_references(installation: ownership.Installation) -> retention.LiveReferences:
    with create_api_client() as api:
        if not (served_namespaces := os.environ.get("KYARN_NAMESPACES", "").split()):
            return retention.list_live_references(client.CustomObjectsApi(api))
        uids = {name: uid for uid, name in installation.namespaces.items()}
        return retention.list_served_references(client.CustomObjectsApi(api), uids, served_namespaces)


async def _apply_retention_periodically(catalog: Catalog, retention_seconds: int) -> None:
    interval_seconds = min(max(retention_seconds / 10, 10), 3600)
    while True:
        try:
            installation = await asyncio.to_thread(_get_installation)
            live = await asyncio.to_thread(_list_live_references, installation)
            await retention.apply_retention(catalog, installation, live, time.time(), retention_seconds)
        except Exception:
            log.exception("cannot apply retention, so nothing was removed")
        await asyncio.sleep(interval_seconds)


async def _record_owners_periodically(catalog: Catalog) -> None:
    """Runs far more often than retention, so that a short-lived namespace is recorded before the store restarts."""
    while True:
        await asyncio.sleep(_OWNER_INTERVAL_SECONDS)
        try:
            if ownership.list_unrecorded_namespaces(catalog):
                await ownership.record_owners(catalog, await asyncio.to_thread(_get_installation))
        except Exception as error:
            log.warning("cannot record the owner of new namespaces: %s", error)


async def _release_memory_periodically(catalog: Catalog) -> None:
    while True:
        await asyncio.sleep(_IDLE_TIMEOUT_SECONDS / 4)
        catalog.unload_idle_applications(_IDLE_TIMEOUT_SECONDS)


async def _serve() -> None:
    objects = ObjectStorage(os.environ["KYARN_STORE_URL"])
    objects.remove_staged_files()
    catalog = Catalog(objects, int(os.environ["KYARN_STORE_QUOTA_BYTES"]))
    retention_seconds = int(os.environ["KYARN_STORE_RETENTION_SECONDS"])
    keys = MountedKeys()
    application = routes.build_application(catalog, keys.get_token_keys)
    application.cleanup_ctx.append(monitoring.serve_metrics)
    metrics.register_usage_gauges(catalog)
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=5, auto_decompress=False)
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    async with listener.serve_http(
        runner, None, SERVICE_PORT, per_peer=listener.MAX_CONNECTIONS_PER_PROXY, tls=keys.tls
    ):
        log.info("serving on port %d", SERVICE_PORT)
        background_tasks = asyncio.gather(
            _apply_retention_periodically(catalog, retention_seconds),
            _record_owners_periodically(catalog),
            _release_memory_periodically(catalog),
            keys.reload_forever(),
        )
        await stop.wait()
        background_tasks.cancel()
    # Otherwise asyncio logs the cancellation as an error.
    await asyncio.gather(background_tasks, return_exceptions=True)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m kyarn.store", description="With no command, runs the store.")
    commands = parser.add_subparsers(dest="command")
    commands.add_parser("list", help="list the stored namespaces, and which installation wrote each")
    restore = commands.add_parser("restore", help="copy a stored namespace into a namespace of this cluster")
    restore.add_argument("uid", help="the UID that `list` shows")
    restore.add_argument("namespace", help="the name of the namespace that is to have its logs, outputs and uploads")
    delete = commands.add_parser("delete", help="delete a stored namespace that is not in this cluster")
    delete.add_argument("uid", help="the UID that `list` shows")
    return parser.parse_args()


async def _run_command(arguments: argparse.Namespace) -> None:
    objects, installation = ObjectStorage(os.environ["KYARN_STORE_URL"]), _get_installation()
    if arguments.command == "list":
        print(*backups.format_namespaces(await backups.list_namespaces(objects, installation)), sep="\n")
    elif arguments.command == "restore":
        object_count = await backups.restore_namespace(objects, installation, arguments.uid, arguments.namespace)
        restart = f"kubectl -n {os.environ['KYARN_STORE_NAMESPACE']} rollout restart deployment/kyarn-store"
        print(f"Copied {object_count} objects. The store reads them when it starts: run `{restart}`.")
    else:
        print(f"Deleted {await backups.delete_namespace(objects, installation, arguments.uid)} objects.")


def main() -> None:
    arguments = _parse_arguments()
    if arguments.command is None:
        monitoring.start_logging()
        uvloop.run(_serve())
        return
    try:
        asyncio.run(_run_command(arguments))
    except backups.BackupError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
