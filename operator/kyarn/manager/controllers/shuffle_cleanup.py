"""Tracks the address of each node's shuffle service, and removes map output once its application has ended.

Each cache lists its applications, so output is removed even if its application was deleted during an outage.
"""

import asyncio
import functools
import logging
import ssl

import aiohttp

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.manager.state.context import RMContext

log = logging.getLogger(__name__)

SERVICE = "kyarn-cache"
MIN_ROUND_SECONDS = 5.0
NODES_PER_SECOND = 10
# The cache limits a request body to 4 KiB.
_BATCH_SIZE = 64


@functools.lru_cache(maxsize=1)
def _create_tls_context(ca: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca)


class ShuffleCleanupController:
    def __init__(self, context: RMContext) -> None:
        self._context = context
        self._hosts_by_slice: dict[str, dict[str, str]] = {}
        """Addresses by node, for each EndpointSlice of the cache's Service."""

    def on_endpoints_update(self, body: Json) -> None:
        if body["metadata"]["namespace"] == self._context.settings.namespace:
            # Endpoints that are not ready are included: they will be by the time a map task ends.
            self._hosts_by_slice[body["metadata"]["uid"]] = {
                endpoint["nodeName"]: endpoint["addresses"][0]
                for endpoint in body.get("endpoints") or ()
                if "nodeName" in endpoint and not endpoint.get("conditions", {}).get("terminating")
            }
            self._update_shuffle_hosts()

    def on_endpoints_delete(self, uid: str) -> None:
        self._hosts_by_slice.pop(uid, None)
        self._update_shuffle_hosts()

    def _update_shuffle_hosts(self) -> None:
        self._context.shuffle_hosts = {
            node: host for hosts in self._hosts_by_slice.values() for node, host in hosts.items()
        }

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(60)) as session,
            asyncio.TaskGroup() as sweeps,
        ):
            while True:
                hosts = list(self._context.shuffle_hosts.values())
                for host in hosts:
                    address = f"[{host}]" if ":" in host else host
                    sweeps.create_task(self.remove_ended_output(session, f"https://{address}:{constants.SERVICE_PORT}"))
                    await asyncio.sleep(1 / NODES_PER_SECOND)
                await asyncio.sleep(MIN_ROUND_SECONDS - len(hosts) / NODES_PER_SECOND)

    async def remove_ended_output(self, session: aiohttp.ClientSession, url: str) -> None:
        context = self._context

        async def remove_output(applications: list[str]) -> list[str]:
            """Returns the UIDs of the applications whose output the cache still has."""
            async with session.post(
                f"{url}/v1/shuffle",
                json={"ended": applications},
                headers={
                    constants.TOKEN_HEADER: context.keys.sign_token("cache", {"can": "sweep"}, context.now() + 600)
                },
                ssl=_create_tls_context(context.keys.ca),  # a rotation changes it
                server_hostname=context.settings.get_service_host(SERVICE) if url.startswith("https") else None,
                raise_for_status=True,
            ) as response:
                return list((await response.json())["applications"])

        try:
            ended_uids = [uid for uid in await remove_output([]) if uid not in context.apps or context.apps[uid].ended]
            for start in range(0, len(ended_uids), _BATCH_SIZE):
                await remove_output(ended_uids[start : start + _BATCH_SIZE])
        except (aiohttp.ClientError, OSError, ValueError, LookupError, TypeError) as error:
            log.debug("the cache at %s was not swept, and will be retried: %r", url, error)
