"""Matches an application's asks with its slots, to find which asks can be granted and which pods are missing."""

import collections
from collections.abc import Callable
from typing import NamedTuple

from kyarn.lifecycle import rm_app, rm_attempt
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot

RECOVERY_TIMEOUT_SECONDS = 15
"""How long a recovered slot is matched with asks while its sidecar has not reported."""


class SlotMatch(NamedTuple):
    pairs: list[tuple[PendingAsk, Slot]]
    shortfalls: list[tuple[PendingAsk, int]]
    """The asks that lack slots, and how many each lacks."""


def list_open_asks(app: RMApp) -> list[PendingAsk]:
    """In the order in which they are served."""
    attempt = app.attempt
    if attempt is None or app.deleting or app.spec.kill or app.status.state is rm_app.State.KILLING:
        return []
    if attempt.status.state is rm_attempt.State.SCHEDULED:
        if attempt.master_ask is None or attempt.launch_error:
            return []
        # Tasks' pods are created only once the master's pod has a node, or they could take its capacity.
        master_has_node = any(slot.is_free and slot.charge.is_charged and slot.node for slot in app.slots.values())
        return [attempt.master_ask, *(attempt.prestart_asks if master_has_node else ())]
    if attempt.prestart_asks and not attempt.ended:
        return attempt.prestart_asks
    if attempt.status.state is rm_attempt.State.RUNNING and attempt.session:
        return [ask for _, ask in sorted(attempt.session.asks.items()) if ask.needed_slot_count > 0]
    return []


def get_blacklist(app: RMApp) -> frozenset[str]:
    session = app.session
    return session.blacklist if session else frozenset()


def matches_ask(context: RMContext, ask: PendingAsk, slot: Slot, blacklist: frozenset[str]) -> bool:
    """Whether `slot` is as suitable as a pod created for `ask`. The caller compares the shapes."""
    if (blacklist and slot.node in blacklist) or (ask.is_master and slot.sidecar.last_launched_id):
        return False
    if ask.placement.is_unconstrained:
        return slot.pod.placement.is_unconstrained or slot.sidecar.is_idle
    return slot.pod.placement == ask.placement or ask.placement.matches_node(slot.node, context.get_zone(slot))


def _matches_relaxed_locality(context: RMContext, ask: PendingAsk, slot: Slot, blacklist: frozenset[str]) -> bool:
    """A used slot on another node starts at once, which outweighs a locality preference."""
    return bool(slot.sidecar.last_launched_id) and not (ask.is_master or ask.placement.strict or slot.node in blacklist)


def _match_slots(context: RMContext, app: RMApp, is_candidate: Callable[[Slot], bool]) -> SlotMatch:
    asks = list_open_asks(app)
    if not asks:
        return SlotMatch([], [])
    blacklist = get_blacklist(app)
    slots_by_shape: dict[str, list[Slot]] = collections.defaultdict(list)
    candidates = filter(is_candidate, app.slots.values())
    for slot in sorted(candidates, key=lambda slot: (not slot.charge.is_charged, not slot.sidecar.is_idle)):
        slots_by_shape[slot.shape].append(slot)

    pairs, shortfalls = [], []
    for ask in asks:
        slots, missing_count = slots_by_shape[ask.template.shape], ask.needed_slot_count
        for matches in matches_ask, _matches_relaxed_locality:
            index = 0
            while missing_count and index < len(slots):
                if matches(context, ask, slots[index], blacklist):
                    pairs.append((ask, slots.pop(index)))
                    missing_count -= 1
                else:
                    index += 1
        if missing_count:
            shortfalls.append((ask, missing_count))
    return SlotMatch(pairs, shortfalls)


def match_ready_slots(context: RMContext, app: RMApp) -> list[tuple[PendingAsk, Slot]]:
    """The pairs that can be granted now. A gang is included only if all of its slots are ready."""
    pairs, shortfalls = _match_slots(context, app, lambda slot: slot.is_ready)
    partial_gangs = {ask for ask, _ in shortfalls if ask.is_gang}
    return [(ask, slot) for ask, slot in pairs if ask not in partial_gangs] if partial_gangs else pairs


def match_free_slots(context: RMContext, app: RMApp) -> SlotMatch:
    """Also counts on the slots that are still starting or cleaning up."""
    cutoff = context.now() - RECOVERY_TIMEOUT_SECONDS
    return _match_slots(
        context, app, lambda slot: slot.is_free and not (slot.first_seen_at <= cutoff and slot.awaits_first_status)
    )


def claim_slots(match: SlotMatch) -> None:
    """Stops the linger timer of each starting slot that an ask counts on."""
    for _, slot in match.pairs:
        slot.mark_claimed()
