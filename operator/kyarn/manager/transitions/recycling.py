"""The rules of reusePolicy Recycle: which slots return to their pool, and when a master waits for one.

1. An application adopts a slot, which the pool records with `lend_slot`.
2. Its `retire` command has `recycle`, so the sidecar cleans the slot and reports `clean` instead of exiting.
3. The operator moves the pod back to the pool and sends `reset`. The sidecar then connects as a new slot.
"""

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.manager.state.slot import Slot
from kyarn.manager.state.slot_pool import SlotPoolRecord

WAIT_SECONDS = 3
"""How long masters wait after the pool's last loan or return. A new pod in a burst takes about as long to start."""
SHORT_LOAN_SECONDS = 6
"""After a longer loan, masters do not wait: new pods would serve them sooner."""
REPLACEMENT_SECONDS = 30
"""How long the pool waits for a lent slot before it starts a replacement."""
_RECYCLED_REASONS = {DrainReason.UNUSED, DrainReason.APPLICATION_ENDED, DrainReason.HOSTS_MASTER}


def _extend_wait(pool: SlotPoolRecord, now: float) -> None:
    pool.wait_deadline = now + WAIT_SECONDS if pool.last_loan_seconds < SHORT_LOAN_SECONDS else 0


def lend_slot(pool: SlotPoolRecord, slot: Slot, now: float) -> None:
    slot.record_loan(pool, now)
    pool.lent_slots.add(slot)
    _extend_wait(pool, now)


def record_return(pool: SlotPoolRecord, slot: Slot, now: float) -> None:
    pool.lent_slots.discard(slot)
    pool.last_loan_seconds = now - slot.lent_at
    _extend_wait(pool, now)


def can_recycle(slot: Slot) -> bool:
    """For a drained slot. The sidecar still decides whether it is clean."""
    pool, app, pod = slot.lender, slot.owner, slot.pod
    if not (pool and pool.recycles_slots and pool.has_shape(slot.shape)):
        return False
    # A stored attempt names its pod, so a running application must not adopt its earlier master's pod again.
    if slot.hosted_attempt and not (isinstance(app, RMApp) and app.ended):
        return False
    return slot.drain_reason in _RECYCLED_REASONS and not (slot.preempted or pod.gone or pod.status.deletion_deadline)


def expire_loans(pool: SlotPoolRecord, now: float) -> Deadline:
    """Stops counting on the lent slots that have ended without returning, or are overdue."""
    pool.lent_slots = {
        slot
        for slot in pool.lent_slots
        if not (slot.pod.gone or (slot.logs.final_status and not slot.sidecar.is_clean))
        and now < slot.lent_at + REPLACEMENT_SECONDS
    }
    return min((slot.lent_at + REPLACEMENT_SECONDS for slot in pool.lent_slots), default=NEVER)


def wait_for_returning_slot(context: RMContext, app: RMApp, ask: PendingAsk) -> Deadline | None:
    """Queues a master at a pool whose slots return quickly. Returns when its wait ends, or None if it must not wait."""
    if ask.is_master:
        for pool in context.pools.values():
            has_shape = pool.namespace == app.namespace and pool.has_shape(ask.template.shape)
            if has_shape and pool.recycles_slots and context.now() < pool.wait_deadline:
                pool.waiting_apps[app] = None
                return pool.wait_deadline
    return None


def wake_waiting_apps(pool: SlotPoolRecord, now: float) -> None:
    """Enqueues one application for each ready slot."""
    ready_count = sum(slot.is_ready for slot in pool.slots.values())
    while pool.waiting_apps and (ready_count or now >= pool.wait_deadline):
        app = next(iter(pool.waiting_apps))
        del pool.waiting_apps[app]
        app.enqueue()
        if ready_count and not (app.removed or app.ended):
            ready_count -= 1
