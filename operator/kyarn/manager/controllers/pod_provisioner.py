"""Makes the API calls that create, adopt, return and delete pods. `transitions/slots.py` decides which to delete."""

import asyncio
import collections
import logging
import math
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.kube.async_client import (
    EVENTS,
    PODS,
    ApiError,
    AsyncKubeClient,
    build_add_operation,
    build_metadata_pointer,
    build_test_operation,
)
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.controllers.tree_cache import TreeCacheController
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.pods import file_storage, pod_builder, source_volumes
from kyarn.manager.pods.node_affinity import Placement
from kyarn.manager.pods.pod_builder import SlotTemplate
from kyarn.manager.scheduling import idle_pods, scheduler_adapter, slot_matching
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import DemandKey, PendingAsk
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.resource import SlotOwner
from kyarn.manager.state.slot import Slot
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.state.state_store import build_owner_reference
from kyarn.manager.transitions import recycling, sidecar_status, slots

log = logging.getLogger(__name__)

BATCH_SIZE = 32
"""The pods that are created or deleted at a time, so that a large application's status is not delayed."""
MAX_STARTING_PODS = 256
"""For each application. More pods that are not ready would only load kube-scheduler."""
MAX_BACKOFF_SECONDS = 5
REFILL_SECONDS = 0.5
"""A pool refills after this delay, so that the new pod does not compete with the container in the adopted one."""
WARNING_DELAY_SECONDS = 2
EVENT_READ_DUTY_CYCLE = 0.1
"""The fraction of the time during which a list of Events may be in flight."""
_NOT_EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false", "karpenter.sh/do-not-disrupt": "true"}
_EVICTABLE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}


def _build_metadata(owner: SlotOwner[Any], template: SlotTemplate) -> Json:
    is_app, metadata = isinstance(owner, RMApp), template.pod["metadata"]
    owner_label = {constants.APPLICATION_LABEL if is_app else constants.POOL_LABEL: constants.shorten_name(owner.name)}
    annotations = {"kubectl.kubernetes.io/default-container": constants.MAIN_CONTAINER}
    return {
        "labels": metadata["labels"] | owner_label | {constants.SLOT_LABEL: template.shape},
        "annotations": annotations | (_NOT_EVICTABLE if is_app else _EVICTABLE) | metadata["annotations"],
        "ownerReferences": [build_owner_reference(owner)],
    }


def _exceeds_quota(error: ApiError) -> bool:
    """The API server distinguishes a quota from other 403s only in the message."""
    return "exceeded quota" in str(error)


class PodProvisioner:
    def __init__(
        self, context: RMContext, kube: AsyncKubeClient, event_handlers: EventHandlers, tree_cache: TreeCacheController
    ) -> None:
        self._tree_cache = tree_cache
        self._context = context
        self._kube = kube
        self._event_handlers = event_handlers
        self._next_event_read_time = 0.0

    async def provision_pods(self, app: RMApp) -> Deadline:
        """Gets slots for the asks that lack them, up to their permits: from a pool if possible, else as new pods."""
        shortfalls, now = slot_matching.match_free_slots(self._context, app).shortfalls, self._context.now()
        if not shortfalls:
            app.pod_creation_error = None
            return NEVER
        starting_count = sum(slot.is_free and not slot.sidecar.is_idle for slot in app.slots.values())
        # While the API server rejects pods, one request is enough to detect that it has stopped.
        batch_size = 1 if app.pod_creation_error else BATCH_SIZE
        creation_budget = 0 if now < app.next_pod_creation_time else min(MAX_STARTING_PODS - starting_count, batch_size)
        requests: list[Awaitable[None]] = []
        used_permits: collections.Counter[DemandKey] = collections.Counter()
        deadline = NEVER
        for ask, shortfall in shortfalls:
            key = ask.demand_key
            missing_count = permit_count = min(shortfall, scheduler_adapter.count_permits(app, ask) - used_permits[key])
            used_permits[key] += permit_count
            while missing_count and len(requests) < BATCH_SIZE and (slot := self._find_pool_slot(app, ask)):
                requests.append(self._adopt_pod(app, ask, self._begin_adoption(slot), slot))
                missing_count -= 1
            if missing_count and (wait_deadline := recycling.wait_for_returning_slot(self._context, app, ask)):
                deadline = wait_deadline
                continue
            charged_count = max(0, min(missing_count, creation_budget))
            creation_budget -= charged_count
            placeholder_count = max(0, min(shortfall - permit_count, app.placeholder_permits[key], creation_budget))
            creation_budget -= placeholder_count
            app.placeholder_permits -= collections.Counter({key: placeholder_count})
            requests += [self._create_for_ask(app, ask, is_placeholder=False) for _ in range(charged_count)]
            requests += [self._create_for_ask(app, ask, is_placeholder=True) for _ in range(placeholder_count)]
        await asyncio.gather(*requests)
        if requests:
            app.notify_waiters()  # once, so that a pool's slots are granted in one response
        if now < app.next_pod_creation_time:
            return min(deadline, app.next_pod_creation_time)
        return IMMEDIATELY if requests else deadline

    async def create_pod(
        self,
        owner: SlotOwner[Any],
        template: SlotTemplate,
        placement: Placement,
        blacklist: frozenset[str],
        on_created: Callable[[Slot], None] = lambda slot: None,
    ) -> ApiError | None:
        """Returns the API server's rejection. Names are generated: a duplicate is an unused slot, and is retired."""
        context = self._context
        reserved = {node for node, reservation in context.reserved_nodes.items() if reservation.app_uid != owner.uid}
        spec = placement.apply_node_affinity(template.pod["spec"], blacklist | reserved)
        if template.image in context.images_without_shell:
            spec = pod_builder.add_static_shell(spec, context.settings)
        if isinstance(owner, SlotPoolRecord):
            spec = source_volumes.add_source_volumes(spec)
        # Applied again, since the policy may have changed after the template was rendered.
        spec = context.policies.get_policy(owner.namespace).apply(spec, context.settings)
        prefix = constants.shorten_name(owner.name.replace(".", "-"), 57)
        pod = {"metadata": _build_metadata(owner, template) | {"generateName": f"{prefix}-"}, "spec": spec}
        if reserved:
            pod["metadata"]["annotations"][constants.AVOIDS_ANNOTATION] = " ".join(sorted(reserved))
        try:
            created = await self._create_with_storage(owner, template, pod)
        except ApiError as error:
            now = context.now()
            if owner.pod_creation_error is None:
                owner.pod_creation_failing_since = now
            # Without the pod's name, which is new each time and would change the status at each rejection.
            owner.pod_creation_error = str(error).partition(" is forbidden: ")[2] or str(error)
            delay_seconds = min(0.5 + (now - owner.pod_creation_failing_since) / 2, MAX_BACKOFF_SECONDS)
            owner.next_pod_creation_time = now + delay_seconds
            return error
        owner.pod_creation_error = None
        if slot := self._event_handlers.on_pod_update(created):
            slot.pod.record_creation(placement)
            on_created(slot)
        return None

    async def _create_with_storage(self, owner: SlotOwner[Any], template: SlotTemplate, pod: Json) -> Json:
        """Gives the pod a view of the tree cache if it may need one. A policy may reject only that volume."""

        async def create_pod(spec: Json, *, has_tree_view: bool) -> Json:
            spec = file_storage.add_storage_request(spec, template, has_tree_view=has_tree_view)
            return await self._kube.create(PODS, owner.namespace, pod | {"spec": spec})

        # The files of a pool's pod, and those of a Hadoop container, are not known before the launch.
        may_share = not isinstance(owner, RMApp) or owner.hadoop or file_storage.has_shareable_files(template)
        rejection = None
        if may_share and await self._tree_cache.ensure_claim(owner.namespace):
            try:
                return await create_pod(file_storage.add_tree_view(pod["spec"]), has_tree_view=True)
            except ApiError as error:
                if not error.is_rejection or _exceeds_quota(error):
                    raise
                rejection = error
        created = await create_pod(pod["spec"], has_tree_view=False)
        if rejection:
            self._tree_cache.record_rejection(owner.namespace, rejection)
        return created

    async def delete_pods(self, drained_slots: list[Slot]) -> None:
        async def delete_pod(slot: Slot) -> None:
            log.debug("deleting pod %s/%s: %s", slot.namespace, slot.name, slot.drain_reason)
            await self._kube.delete(PODS, slot.namespace, slot.name, slot.uid)
            slot.pod.mark_deletion_requested()

        for start in range(0, len(drained_slots), BATCH_SIZE):
            await asyncio.gather(*map(delete_pod, drained_slots[start : start + BATCH_SIZE]))

    async def _create_for_ask(self, app: RMApp, ask: PendingAsk, *, is_placeholder: bool) -> None:
        def on_created(slot: Slot) -> None:
            if is_placeholder:
                slot.charge.mark_placeholder()
            else:
                scheduler_adapter.consume_permit(self._context, app, ask, slot)

        error = await self.create_pod(app, ask.template, ask.placement, slot_matching.get_blacklist(app), on_created)
        if error is None or ask not in slot_matching.list_open_asks(app):
            return
        if exceeds_quota := _exceeds_quota(error):
            idle_pods.free_quota(self._context, app.namespace, counts_ended_pods="count/pods" in str(error))
        timed_out = self._context.now() - app.pod_creation_failing_since > app.spec.launch_timeout_seconds
        # A full quota is retried with no timeout. Another 403 may be transient too, as before a service account exists.
        if error.status in {400, 413, 422} or (error.status == 403 and timed_out and not exceeds_quota):
            slots.report_start_failure(app, ask, f"The API server refused its pod: {app.pod_creation_error}")

    def _find_pool_slot(self, app: RMApp, ask: PendingAsk) -> Slot | None:
        context, shape, blacklist = self._context, ask.template.shape, slot_matching.get_blacklist(app)
        for pool in context.pools.values():
            if pool.namespace == app.namespace and pool.has_shape(shape):
                for slot in pool.slots.values():
                    is_usable = slot.is_ready and slot.shape == shape
                    if is_usable and slot_matching.matches_ask(context, ask, slot, blacklist):
                        return slot
        return None

    def _begin_adoption(self, slot: Slot) -> SlotPoolRecord:
        """Returns the slot's pool."""
        pool, now = slot.owner, self._context.now()
        assert isinstance(pool, SlotPoolRecord)
        slot.begin_adoption()
        pool.enqueue_after(REFILL_SECONDS)
        if pool.recycles_slots:
            recycling.lend_slot(pool, slot, now)
        # The delay starts at the first adoption, or a steady rate of adoptions would postpone the refill indefinitely.
        if pool.next_pod_creation_time <= now:
            pool.next_pod_creation_time = now + max(REFILL_SECONDS, pool.spec.refill_seconds if pool.spec else 0)
        return pool

    async def _change_owner(
        self, slot: Slot, old_owner: SlotOwner[Any], new_owner: SlotOwner[Any], template: SlotTemplate
    ) -> int:
        """Returns the pod's new resourceVersion."""
        old_metadata, metadata = _build_metadata(old_owner, template), _build_metadata(new_owner, template)
        if isinstance(new_owner, RMApp):
            metadata["annotations"][constants.ADOPTER_ANNOTATION] = new_owner.uid
        operations = [
            build_test_operation("/metadata/uid", slot.uid),
            build_test_operation("/metadata/ownerReferences/0/uid", old_owner.uid),
            build_add_operation("/metadata/ownerReferences", metadata["ownerReferences"]),
        ]
        # One operation for each key, since admission controllers and network plugins have keys in the same maps.
        for field in "labels", "annotations":
            for key in old_metadata[field].keys() - metadata[field].keys():
                operations.append({"op": "remove", "path": build_metadata_pointer(field, key)})
            for key, value in metadata[field].items():
                operations.append(build_add_operation(build_metadata_pointer(field, key), value))
        patched = await self._kube.patch(PODS, slot.namespace, slot.name, operations=operations)
        return int(patched["resourceVersion"])

    async def _adopt_pod(self, app: RMApp, ask: PendingAsk, pool: SlotPoolRecord, slot: Slot) -> None:
        try:
            version = await self._change_owner(slot, pool, app, ask.template)
        except ApiError as error:
            log.warning("%s could not adopt pod %s: %s", app, slot.name, error)
            slot.drain_and_enqueue_owner(DrainReason.ADOPTION_FAILED)
            app.enqueue()
            return
        slot.finish_adoption(version)
        self._event_handlers.set_slot_owner(slot, app)
        sidecar_status.request_verification(app, slot)
        scheduler_adapter.consume_permit(self._context, app, ask, slot)

    async def return_or_delete_pods(self, app: RMApp, drained_slots: list[Slot]) -> None:
        """Moves each clean slot back to its pool, and deletes the pods of the others."""
        clean_slots = [slot for slot in drained_slots if slot.sidecar.is_clean and slot.sidecar.channel]
        await asyncio.gather(*(self._return_pod(app, slot) for slot in clean_slots if recycling.can_recycle(slot)))
        await self.delete_pods([slot for slot in drained_slots if self._context.slots.get(slot.uid) is slot])

    async def _return_pod(self, app: RMApp, slot: Slot) -> None:
        pool = slot.lender
        assert pool
        assert pool.template
        # The watch event may precede the response, and must not move this record to the pool.
        slot.pod.record_adoption(sys.maxsize)
        try:
            slot.pod.record_adoption(await self._change_owner(slot, app, pool, pool.template))
        except ApiError as error:
            log.warning("pod %s could not return to pool %s: %s", slot.name, pool, error)
            return
        if not slot.pod.gone:
            scheduler_adapter.release_slot(self._context, app, slot)
            if app.hadoop:
                app.hadoop.on_slot_removed(slot)
            recycling.record_return(pool, slot, self._context.now())
            self._event_handlers.replace_slot(slot, pool)
            slot.sidecar.send({"type": "reset"})

    async def _read_last_warning(self, slot: Slot) -> Json | None:
        """The API server scans all of the namespace's Events for this, so reads are limited to a duty cycle."""
        start_time, self._next_event_read_time = self._context.now(), math.inf
        try:
            selector = f"involvedObject.uid={slot.uid},type=Warning"
            events = [event async for event in self._kube.list_items(EVENTS, slot.namespace, fieldSelector=selector)]
        finally:
            self._next_event_read_time = start_time + (self._context.now() - start_time) / EVENT_READ_DUTY_CYCLE
        return max(events, key=lambda event: event.get("lastTimestamp") or "", default=None)

    async def read_pod_warnings(self, app: RMApp) -> Deadline:
        """The kubelet reports a volume that it cannot mount, such as a missing Secret, only in an Event."""
        now = self._context.now()
        unreported = (slot for slot in app.slots.values() if slot.is_free and not slot.sidecar.has_reported)
        stalled_slots = [
            slot
            for slot in unreported
            if (pod := slot.pod.status).node and not (pod.pending_reason or pod.sidecar_started)
        ]
        if not stalled_slots:
            app.pod_warning = None
            return NEVER
        slot = min(stalled_slots, key=lambda slot: slot.first_seen_at)
        if now < (read_time := max(app.next_warning_read_time, slot.first_seen_at + WARNING_DELAY_SECONDS)):
            return read_time
        if now >= self._next_event_read_time and (event := await self._read_last_warning(slot)):
            app.pod_warning = f"pod {slot.name} cannot start: {event.get('reason')}: {event.get('message')}"
        app.next_warning_read_time = now + min((now - slot.first_seen_at) / 2, 60)
        return app.next_warning_read_time
