"""Which objects the operator observes, through which informer, and with which handlers."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.kube.async_client import (
    APPLICATIONS,
    ATTEMPTS,
    ENDPOINT_SLICES,
    LIMIT_RANGES,
    NAMESPACES,
    NODES,
    PODS,
    POOLS,
    QUEUES,
    QUOTAS,
    AsyncKubeClient,
)
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.informers.informer import Informer, KopfInformer, Subscription, handle_update, list_objects
from kyarn.manager.runtime.namespace_scope import NamespaceScope
from kyarn.manager.runtime.reflector import Reflector
from kyarn.manager.runtime.tasks import run_until_first_returns
from kyarn.manager.state.context import RMContext

RESYNC_SECONDS = 120
_CACHE_ENDPOINTS = {"labelSelector": "kubernetes.io/service-name=kyarn-cache"}
# The watch reports a pod that stops matching as deleted.
_OTHER_PODS = {
    "labelSelector": f"!{constants.SLOT_LABEL}",
    "fieldSelector": "status.phase!=Succeeded,status.phase!=Failed",
}


class ControllerHandlers(NamedTuple):
    """The handlers that belong to controllers, which this package may not import."""

    on_namespace_update: Callable[[Json], object]
    on_namespace_delete: Callable[[str], object]
    on_cache_endpoints_update: Callable[[Json], object]
    on_cache_endpoints_delete: Callable[[str], object]


def _build_subscriptions(
    context: RMContext, scope: NamespaceScope, handlers: EventHandlers, controllers: ControllerHandlers
) -> list[Subscription]:
    capacity, policies = context.capacity, context.policies

    def on_namespace_update(body: Json) -> None:
        if None in scope or body["metadata"]["name"] in scope:
            controllers.on_namespace_update(body)
            policies.observe_namespace(body)

    def on_namespace_delete(name: str) -> None:
        controllers.on_namespace_delete(name)
        policies.remove_namespace(name)

    def on_quota_update(body: Json) -> None:
        capacity.observe_quota(body)
        policies.observe_quota(body)

    def on_quota_delete(uid: str) -> None:
        capacity.remove_quota(uid)
        policies.remove(uid)

    # Owners are listed before their pods.
    return [
        Subscription(NAMESPACES, on_namespace_update, on_namespace_delete, context.namespaces, "name"),
        Subscription(NODES, capacity.observe_node, capacity.remove_node, capacity.nodes, "name"),
        Subscription(QUOTAS, on_quota_update, on_quota_delete, capacity.quotas),
        Subscription(LIMIT_RANGES, policies.observe_limit_range, policies.remove, policies.limit_ranges),
        Subscription(QUEUES, handlers.on_queue_update, handlers.on_queue_delete, context.queues),
        Subscription(APPLICATIONS, handlers.on_application_update, handlers.on_owner_delete, context.apps),
        Subscription(POOLS, handlers.on_pool_update, handlers.on_owner_delete, context.pools),
        Subscription(PODS, handlers.on_pod_update, handlers.on_pod_delete, context.slots, "uid", constants.SLOT_LABEL),
    ]


def create_other_pods_informer(context: RMContext, kube: AsyncKubeClient, namespace: str | None) -> Informer:
    """Observes the pods that are not slots, whose requests reduce the cluster's capacity."""
    on_update = functools.partial(handle_update, context.capacity.observe_foreign_pod)
    return Reflector(
        kube, PODS, namespace, _OTHER_PODS, on_update=on_update, on_delete=context.capacity.remove_foreign_pod
    )


class Watches:
    """All of the operator's informers, as one."""

    def __init__(
        self,
        context: RMContext,
        kube: AsyncKubeClient,
        scope: NamespaceScope,
        event_handlers: EventHandlers,
        controllers: ControllerHandlers,
        on_kopf_started: Callable[[], None],
    ) -> None:
        self._kube = kube
        self._event_handlers = event_handlers
        self.scope = scope
        self._kopf_informer = KopfInformer(
            kube,
            scope,
            _build_subscriptions(context, scope, event_handlers, controllers),
            resync_seconds=RESYNC_SECONDS,
            now=context.now,
            on_kopf_started=on_kopf_started,
        )
        self._informers: list[Informer] = [
            Reflector(
                kube,
                ENDPOINT_SLICES,
                context.settings.namespace,
                _CACHE_ENDPOINTS,
                on_update=controllers.on_cache_endpoints_update,
                on_delete=controllers.on_cache_endpoints_delete,
            ),
            *(create_other_pods_informer(context, kube, namespace) for namespace in scope),
            self._kopf_informer,
        ]

    @property
    def last_sync_time(self) -> float:
        return self._kopf_informer.last_sync_time

    async def load(self) -> None:
        for informer in self._informers:
            await informer.relist()
        # Only the operator writes attempts, so they are listed once and not watched.
        async for body in list_objects(self._kube, self.scope, ATTEMPTS):
            handle_update(self._event_handlers.on_attempt_listed, body)

    async def run(self) -> None:
        await run_until_first_returns(*(informer.run() for informer in self._informers))
