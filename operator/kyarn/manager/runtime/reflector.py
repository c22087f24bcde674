"""Lists and watches the objects for which kopf is unsuitable.

kopf keeps a task and a copy for each object, and watches the same set of namespaces for every kind.
"""

import asyncio
import logging
from collections.abc import Callable

from kyarn.api.constants import Json
from kyarn.kube.async_client import ApiError, AsyncKubeClient, ResourceKind

log = logging.getLogger(__name__)

RETRY_SECONDS = 5


class Reflector:
    def __init__(
        self,
        kube: AsyncKubeClient,
        kind: ResourceKind,
        namespace: str | None,
        selectors: dict[str, str],
        *,
        on_update: Callable[[Json], object],
        on_delete: Callable[[str], object],
    ) -> None:
        self._kube = kube
        self._kind = kind
        self._namespace = namespace
        self._selectors = selectors
        self._on_update = on_update
        self._on_delete = on_delete
        self._known_uids: set[str] = set()
        self._resource_version: str | None = None

    def _handle_update(self, body: Json) -> None:
        self._known_uids.add(body["metadata"]["uid"])
        self._on_update(body)

    def _handle_deletion(self, uid: str) -> None:
        self._known_uids.discard(uid)
        self._on_delete(uid)

    async def relist(self) -> None:
        deleted_uids, version = set(self._known_uids), None
        async for page in self._kube.list_pages(self._kind, self._namespace, **self._selectors):
            version = page["metadata"]["resourceVersion"]
            for body in page["items"]:
                deleted_uids.discard(body["metadata"]["uid"])
                self._handle_update(body)
        for uid in deleted_uids:
            self._handle_deletion(uid)
        self._resource_version = version

    async def run(self) -> None:
        while True:
            try:
                if self._resource_version is None:
                    await self.relist()
                await self._consume_watch()
            except ApiError as error:
                if error.status == 410:
                    self._resource_version = None
                else:
                    log.warning("the watch of %s failed: %s", self._kind.plural, error)
                await asyncio.sleep(RETRY_SECONDS)

    async def _consume_watch(self) -> None:
        assert self._resource_version
        async for event, body in self._kube.watch(
            self._kind, self._namespace, self._resource_version, **self._selectors
        ):
            self._resource_version = body["metadata"]["resourceVersion"]
            if event == "DELETED":
                self._handle_deletion(body["metadata"]["uid"])
            elif event != "BOOKMARK":
                self._handle_update(body)
