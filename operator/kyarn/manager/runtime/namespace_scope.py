"""Finds the served namespaces. Deleting a listed namespace deletes its Role, which must not stop the others."""

import asyncio
import logging
from collections.abc import Sequence

from kyarn.api.settings import Settings
from kyarn.kube.async_client import APPLICATIONS, ApiError, AsyncKubeClient

log = logging.getLogger(__name__)

CHECK_INTERVAL_SECONDS = 20

NamespaceScope = Sequence[str | None]
"""Namespaces by name, or None alone for all of them."""


async def _has_access(kube: AsyncKubeClient, namespace: str) -> bool:
    try:
        await kube.find(APPLICATIONS, namespace, "any")
    except ApiError as error:
        if error.status != 403:
            raise
        return False
    return True


async def _list_served_namespaces(kube: AsyncKubeClient, settings: Settings) -> NamespaceScope:
    return [name for name in settings.namespaces if await _has_access(kube, name)] if settings.namespaces else [None]


async def load_scope(kube: AsyncKubeClient, settings: Settings) -> NamespaceScope:
    served = await _list_served_namespaces(kube, settings)
    if missing := [name for name in settings.namespaces if name not in served]:
        log.warning("not serving %s: the namespace or its Role is missing", ", ".join(missing))
    return served


async def wait_for_scope_change(kube: AsyncKubeClient, settings: Settings, served: NamespaceScope) -> None:
    """Return when the served namespaces change. The operator then restarts, since only start-up rebuilds records."""
    while True:
        await asyncio.sleep(CHECK_INTERVAL_SECONDS)
        try:
            if await _list_served_namespaces(kube, settings) != served:
                log.warning("the namespaces that may be served have changed; restarting")
                return
        except ApiError as error:
            log.warning("cannot check the namespaces: %s", error)
