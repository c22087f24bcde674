"""The interface through which the operator observes Kubernetes objects, and its two implementations.

- `KopfInformer` takes events from kopf, and lists periodically to detect the deletions that kopf misses.
- `runtime.reflector` lists and watches by itself, for the kinds that kopf cannot follow cheaply.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from typing import Any, NamedTuple, Protocol

import kopf

from kyarn.api.constants import Json
from kyarn.kube.async_client import NAMESPACES, NODES, QUEUES, ApiError, AsyncKubeClient, ResourceKind
from kyarn.manager.runtime import kopf_login
from kyarn.manager.runtime.namespace_scope import NamespaceScope
from kyarn.manager.runtime.tasks import run_until_first_returns

log = logging.getLogger(__name__)

_CLUSTER_SCOPED_KINDS = {NAMESPACES, NODES, QUEUES}


class Informer(Protocol):
    async def relist(self) -> None:
        """Lists every object, and calls the handlers. When it returns, the records are complete."""

    async def run(self) -> None:
        """Calls the handlers for each later change. If it returns, the operator must stop."""


class Subscription(NamedTuple):
    kind: ResourceKind
    on_update: Callable[[Json], object]
    on_delete: Callable[[str], object]
    known_keys: Collection[str]
    """A live view of the objects that the handlers have recorded."""
    key_field: str = "uid"
    """The metadata field that `known_keys` contains and `on_delete` takes."""
    label_selector: str | None = None


def handle_update(on_update: Callable[[Json], object], body: Json) -> None:
    """Keeps one unreadable object from stopping a list or a watch."""
    try:
        on_update(body)
    except Exception:
        metadata = body["metadata"]
        log.exception("%s/%s cannot be read, and is skipped", metadata.get("namespace"), metadata["name"])


async def list_objects(
    kube: AsyncKubeClient, scope: NamespaceScope, kind: ResourceKind, **selectors: str
) -> AsyncIterator[Json]:
    for namespace in [None] if kind in _CLUSTER_SCOPED_KINDS else scope:
        async for body in kube.list_items(kind, namespace, **selectors):
            yield body


class _NoDiffStorage(kopf.AnnotationsDiffBaseStorage):
    """Event handlers get no diff, but kopf would still make a deep copy of every object to compute one."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


def _create_kopf_handler(subscription: Subscription) -> Callable[..., Any]:
    async def on_event(event: Json, **_: Any) -> None:
        body = event["object"]
        handle_update(subscription.on_update, body)  # also for a deletion: a pod's last status gives its reason
        if event["type"] == "DELETED":
            subscription.on_delete(body["metadata"][subscription.key_field])

    return on_event


def _create_kopf_settings() -> kopf.OperatorSettings:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True
    settings.posting.enabled = False
    settings.watching.server_timeout = 600
    settings.watching.client_timeout = 630
    settings.watching.connect_timeout = 10
    settings.watching.chunk_size = 100  # each chunk is handled in one iteration of the event loop
    settings.persistence.diffbase_storage = _NoDiffStorage()
    settings.queueing.idle_timeout = 0.1  # an idle worker retains its object, so an entire list would stay in memory
    return settings


class KopfInformer:
    """Uses only kopf's event handlers, which make no write and add no finalizer.

    kopf does not report the objects that were deleted while a watch was broken, so `load` is repeated periodically.
    """

    def __init__(
        self,
        kube: AsyncKubeClient,
        scope: NamespaceScope,
        subscriptions: Sequence[Subscription],
        *,
        resync_seconds: float,
        now: Callable[[], float],
        on_kopf_started: Callable[[], None],
    ) -> None:
        """`subscriptions` are listed in order."""
        self._kube = kube
        self._scope = scope
        self._subscriptions = subscriptions
        self._resync_seconds = resync_seconds
        self._now = now
        self._on_kopf_started = on_kopf_started
        self.last_sync_time = 0.0

    async def relist(self) -> None:
        for subscription in self._subscriptions:
            # A list proves only the deletion of objects that were known before it began.
            unseen_keys = set(subscription.known_keys)
            selectors = {"labelSelector": subscription.label_selector} if subscription.label_selector else {}
            async for body in list_objects(self._kube, self._scope, subscription.kind, **selectors):
                unseen_keys.discard(body["metadata"][subscription.key_field])
                handle_update(subscription.on_update, body)
            for key in unseen_keys:
                subscription.on_delete(key)
        self.last_sync_time = self._now()

    async def run(self) -> None:
        await run_until_first_returns(self._run_kopf(), self._resync_periodically())

    async def _resync_periodically(self) -> None:
        while True:
            await asyncio.sleep(self._resync_seconds)
            try:
                await self.relist()
            except ApiError as error:
                log.warning("resync failed: %s", error)

    async def _run_kopf(self) -> None:
        registry, settings = kopf.OperatorRegistry(), _create_kopf_settings()
        kopf_login.register_login(registry, self._kube)
        for subscription in self._subscriptions:
            kind = subscription.kind
            register = kopf.on.event(kind.api_version, kind.plural, id=kind.plural, registry=registry)
            register(_create_kopf_handler(subscription))
            if subscription.label_selector:
                settings.watching.label_selectors[kind.api_version, kind.plural] = subscription.label_selector
        namespaces = [name for name in self._scope if name]
        if not self._scope:
            await asyncio.Event().wait()  # kopf would treat an empty list as all namespaces
        operator_tasks = asyncio.all_tasks()
        kopf_tasks = await kopf.spawn_tasks(
            registry=registry, settings=settings, standalone=True, clusterwide=not namespaces, namespaces=namespaces
        )
        self._on_kopf_started()  # a start-up handler would run before kopf has installed its signal handlers
        await kopf.run_tasks(kopf_tasks, ignored=operator_tasks)
