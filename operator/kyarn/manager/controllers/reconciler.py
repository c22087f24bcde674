"""Gives each application and each pool a worker, which runs its controller's reconcile when it is enqueued."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from kyarn.kube.async_client import AsyncKubeClient
from kyarn.manager.controllers.application import ApplicationController
from kyarn.manager.controllers.orphan_pods import OrphanPodController
from kyarn.manager.controllers.pod_provisioner import PodProvisioner
from kyarn.manager.controllers.slot_pool import SlotPoolController
from kyarn.manager.controllers.tree_cache import TreeCacheController
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.runtime.work_queue import ReconcileWorker
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.manager.state.isolation import isolate_failure
from kyarn.manager.state.resource import SlotOwner
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.state.state_store import StateStore
from kyarn.manager.transitions import recovery

CONCURRENT_RECONCILES = 64
ORPHAN_DELAY_SECONDS = 1

type WorkerFactory = Callable[[str, Callable[[], Awaitable[None]], asyncio.Semaphore], ReconcileWorker]


class Reconciler:
    def __init__(
        self,
        context: RMContext,
        kube: AsyncKubeClient,
        event_handlers: EventHandlers,
        create_worker: WorkerFactory = ReconcileWorker,
    ) -> None:
        self._context = context
        self._event_handlers = event_handlers
        self._create_worker = create_worker
        self._concurrency_limit = asyncio.Semaphore(CONCURRENT_RECONCILES)
        self.state_store = StateStore(context, kube)
        self.tree_cache = TreeCacheController(context, kube)
        provisioner = PodProvisioner(context, kube, event_handlers, self.tree_cache)
        self._applications = ApplicationController(context, kube, event_handlers, provisioner, self.state_store)
        self._pools = SlotPoolController(context, provisioner, self.state_store)
        orphans = OrphanPodController(event_handlers, provisioner)
        self._orphan_worker = create_worker("orphan pods", orphans.reconcile, self._concurrency_limit)

    def _list_owners(self) -> list[RMApp | SlotPoolRecord]:
        return [*self._context.apps.values(), *self._context.pools.values()]

    def recover_records(self) -> None:
        """Call it after every stored object has been listed, so that no decision is based on partial state."""
        for owner in self._list_owners():
            for slot in owner.slots.values():
                slot.mark_recovered()
            if isinstance(owner, RMApp):
                for attempt in owner.attempts.values():
                    with isolate_failure(owner):
                        recovery.recover_attempt(self._context, owner, attempt)

    def start(self) -> None:
        self._event_handlers.subscribe(self)
        self.on_orphan_pod()
        for owner in self._list_owners():
            self.on_owner_added(owner)
            owner.enqueue()

    def on_owner_added(self, owner: SlotOwner[Any]) -> None:
        reconcile: Callable[[Any], Awaitable[Deadline]] = (
            self._applications.reconcile if isinstance(owner, RMApp) else self._pools.reconcile
        )

        async def reconcile_and_requeue() -> None:
            if (deadline := await reconcile(owner)) != NEVER:
                owner.enqueue_after(deadline - self._context.now())

        owner.worker = self._create_worker(str(owner), reconcile_and_requeue, self._concurrency_limit)

    def on_orphan_pod(self) -> None:
        self._orphan_worker.enqueue_after(ORPHAN_DELAY_SECONDS)
