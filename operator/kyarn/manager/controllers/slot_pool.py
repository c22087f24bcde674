"""Reconciles a SlotPool: keeps spec.size free slots of its current template."""

import asyncio

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.controllers.pod_provisioner import BATCH_SIZE, PodProvisioner
from kyarn.manager.pods.node_affinity import Placement
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.slot import Slot
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.state.state_store import StateStore
from kyarn.manager.transitions import recycling, slots

LAUNCH_TIMEOUT_SECONDS = 600
START_FAILURE_BACKOFF_SECONDS = 30


class SlotPoolController:
    def __init__(self, context: RMContext, provisioner: PodProvisioner, state_store: StateStore) -> None:
        self._context = context
        self._provisioner = provisioner
        self._state_store = state_store

    async def reconcile(self, pool: SlotPoolRecord) -> Deadline:
        size = pool.spec.size if pool.spec and pool.template and not pool.deleting else 0
        start_deadline = self._drain_unusable_slots(pool)
        kept_slots = self._drain_excess_slots(pool, size)
        await self._delete_drained_pods(pool)
        loan_deadline = recycling.expire_loans(pool, self._context.now())
        recycling.wake_waiting_apps(pool, self._context.now())
        refill_deadline = await self._create_missing_pods(pool, size - self._count_slots(pool))
        write_deadline = await self._update_status(pool, size, kept_slots)
        return min(start_deadline, loan_deadline, refill_deadline, write_deadline)

    @staticmethod
    def _count_slots(pool: SlotPoolRecord) -> int:
        return len({slot for slot in pool.slots.values() if slot.is_free} | pool.lent_slots)

    def _drain_unusable_slots(self, pool: SlotPoolRecord) -> Deadline:
        now, deadline, template = self._context.now(), NEVER, pool.template
        for slot in list(pool.slots.values()):
            if slot.pod.gone:
                del pool.slots[slot.uid]
            if slot.drain_reason:
                continue
            if template and slots.needs_static_shell(slot):
                slots.recreate_with_static_shell(self._context, slot, template)
            elif failure := slots.get_start_failure(pool, slot, LAUNCH_TIMEOUT_SECONDS):
                if now >= failure.deadline:
                    slot.drain(DrainReason.START_FAILED)
                    pool.start_failure = failure.message
                    pool.next_pod_creation_time = now + START_FAILURE_BACKOFF_SECONDS
                else:
                    deadline = min(deadline, failure.deadline)
            if slots.is_pod_terminated(slot):
                slot.drain(DrainReason.POD_TERMINATED)
            elif template is None or slot.shape != template.shape:
                slot.drain(DrainReason.POOL_TEMPLATE_CHANGED)
        return deadline

    def _drain_excess_slots(self, pool: SlotPoolRecord, size: int) -> list[Slot]:
        """Returns the free slots that are kept. Ready ones are preferred."""
        free_slots = sorted((slot for slot in pool.slots.values() if slot.is_free), key=lambda slot: not slot.is_ready)
        for slot in free_slots[size:]:
            slot.drain(DrainReason.POOL_SHRUNK)
        return free_slots[:size]

    async def _delete_drained_pods(self, pool: SlotPoolRecord) -> None:
        """A pool's slot has no container and no logs, so it is not retired first."""
        drained_slots = (slot for slot in pool.slots.values() if slot.drain_reason)
        await self._provisioner.delete_pods(
            [slot for slot in drained_slots if not (slot.pod.deletion_requested or slot.pod.gone)]
        )

    async def _create_missing_pods(self, pool: SlotPoolRecord, missing_count: int) -> Deadline:
        if missing_count <= 0:
            return NEVER
        if pool.template is None:
            return IMMEDIATELY  # the spec became invalid during this reconcile
        if self._context.now() >= pool.next_pod_creation_time:
            count = 1 if pool.pod_creation_error else min(missing_count, BATCH_SIZE)
            await asyncio.gather(
                *(self._provisioner.create_pod(pool, pool.template, Placement(), frozenset()) for _ in range(count))
            )
        return pool.next_pod_creation_time

    async def _update_status(self, pool: SlotPoolRecord, size: int, kept_slots: list[Slot]) -> Deadline:
        status = pool.status
        status.ready = sum(slot.is_ready for slot in pool.slots.values())
        status.shape = pool.template.shape if pool.template else None
        if status.ready >= size:
            pool.pod_creation_error = pool.start_failure = None
        pod_error = next(
            (slot.pod.status.pending_reason for slot in kept_slots if slot.pod.status.pending_reason), None
        )
        status.diagnostics = pool.spec_error or pool.pod_creation_error or pod_error or pool.start_failure
        return await self._state_store.save_pool(pool)
