"""Publishes a ReadToken and a WriteToken in every namespace, and renews them."""

import asyncio
import contextlib
import heapq
import logging

from kyarn.api import constants
from kyarn.api.access_tokens import AccessSpec, ServiceAccess
from kyarn.api.constants import Json
from kyarn.kube.async_client import READ_TOKENS, WRITE_TOKENS, ApiError, AsyncKubeClient
from kyarn.manager.runtime import timestamps
from kyarn.manager.state.context import RMContext

log = logging.getLogger(__name__)

VALID_SECONDS = 3600
"""Also how long a token that was read before its reader's role was revoked stays usable."""
RENEW_SECONDS = 1200
RETRY_SECONDS = 5


class AccessTokenPublisher:
    def __init__(self, context: RMContext, kube: AsyncKubeClient) -> None:
        self._context = context
        self._kube = kube
        self._schedule: list[tuple[float, str, str]] = []
        """A heap of (publication time, namespace name, namespace UID)."""
        self._namespace_added = asyncio.Event()

    def on_namespace_update(self, namespace: Json) -> None:
        name, uid = namespace["metadata"]["name"], namespace["metadata"]["uid"]
        if self._context.namespaces.get(name) != uid:
            self._context.namespaces[name] = uid
            # Due at once, newest first: a user may be waiting to use a new namespace.
            heapq.heappush(
                self._schedule, (-timestamps.parse_timestamp(namespace["metadata"]["creationTimestamp"]), name, uid)
            )
            self._namespace_added.set()

    def on_namespace_delete(self, name: str) -> None:
        self._context.namespaces.pop(name, None)
        self._context.scheduler.remove_namespace(name)

    def _build_spec(self, uid: str, permission: str) -> Json:
        context, expires_at = self._context, self._context.now() + VALID_SECONDS

        def build_access(service: str, name: str) -> ServiceAccess:
            return ServiceAccess(
                path=f"/api/v1/namespaces/{context.settings.namespace}/services/https:{name}:https/proxy",
                token=context.keys.sign_token(service, {"ns": uid, "can": permission}, expires_at),
            )

        store = build_access("store", "kyarn-store") if context.settings.store else None
        return AccessSpec(
            manager=build_access("manager", "kyarn"), store=store, expires=timestamps.format_timestamp(expires_at)
        ).to_json_dict()

    async def run(self) -> None:
        while True:
            wait_seconds = self._schedule[0][0] - self._context.now() if self._schedule else RENEW_SECONDS
            if wait_seconds > 0:
                self._namespace_added.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._namespace_added.wait(), wait_seconds)
                continue
            _, name, uid = heapq.heappop(self._schedule)
            if self._context.namespaces.get(name) != uid:
                continue
            delay_seconds = RENEW_SECONDS
            try:
                for kind, permission in (READ_TOKENS, "read"), (WRITE_TOKENS, "write"):
                    await self._kube.apply(
                        kind, name, constants.ACCESS_NAME, {"spec": self._build_spec(uid, permission)}
                    )
            except ApiError as error:
                if "being terminated" not in str(error):
                    log.warning("tokens were not published in %s: %s", name, error)
                    delay_seconds = RETRY_SECONDS
            heapq.heappush(self._schedule, (self._context.now() + delay_seconds, name, uid))
