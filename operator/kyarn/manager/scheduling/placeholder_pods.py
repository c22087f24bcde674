"""Keeps pods pending while the cluster is full, so that a cluster autoscaler adds nodes. See scheduler_adapter.py."""

import collections
import math

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.scheduling import scheduler_adapter, slot_matching
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot
from kyarn.scheduler import resource_math
from kyarn.scheduler.model import LimitKind, ResourceLimit
from kyarn.scheduler.resource_math import ResourceList

MAX_PLACEHOLDER_PODS = 512
BACKOFF_SECONDS = 30


class PlaceholderPodController:
    def __init__(self, context: RMContext) -> None:
        self._context = context
        self._backoff_until = -math.inf

    def update_permits(self, apps: list[RMApp]) -> None:
        """Permits placeholder pods, in scheduling order, up to every limit except the cluster's capacity."""
        context = self._context
        slots = [slot for app in apps for slot in app.slots.values() if not slot.charge.is_charged]
        uncharged_slots = [slot for slot in slots if slot.is_free]
        self._drain_slots_over_limit(uncharged_slots)
        self._drain_displacing_placeholders(uncharged_slots)
        if context.reserved_nodes and any(slot.charge.is_placeholder and slot.drain_reason for slot in slots):
            self._backoff_until = context.now() + BACKOFF_SECONDS  # or each node reservation would recreate them all
        uncharged_usage: dict[ResourceLimit, ResourceList] = collections.defaultdict(dict)
        for slot in uncharged_slots:
            assert isinstance(slot.owner, RMApp)
            for limit in slot.owner.scheduler_app.limits if slot.owner.scheduler_app else ():
                resource_math.add_in_place(uncharged_usage[limit], slot.pod.size)
        remaining_count = 0
        if context.now() >= self._backoff_until:
            remaining_count = MAX_PLACEHOLDER_PODS - sum(slot.charge.is_placeholder for slot in uncharged_slots)
        for app in apps:
            app.placeholder_permits.clear()
        waiting_apps = (app for app in apps if app.missing_pod_counts)
        for app in sorted(waiting_apps, key=lambda app: app.scheduler_app.sort_key if app.scheduler_app else ()):
            for ask, pod_count in app.missing_pod_counts.items():
                if remaining_count > 0 and self._waits_for_nodes(app, ask):
                    max_count = min(pod_count - scheduler_adapter.count_permits(app, ask), remaining_count)
                    remaining_count -= self._issue_permits(app, ask, max_count, uncharged_usage)
            if app.placeholder_permits and context.now() >= app.next_pod_creation_time:
                app.enqueue()

    def _waits_for_nodes(self, app: RMApp, ask: PendingAsk) -> bool:
        assert app.scheduler_app
        demand, cluster_limit = (
            app.scheduler_app.demands.get(ask.demand_key),
            self._context.scheduler.root.capacity_limit,
        )
        return ask.demand_key in app.unschedulable_demands or bool(demand and demand.blocking_limit is cluster_limit)

    def _issue_permits(
        self, app: RMApp, ask: PendingAsk, max_count: int, uncharged_usage: dict[ResourceLimit, ResourceList]
    ) -> int:
        """Returns how many it issued, and adds their pods to `uncharged_usage`."""
        assert app.scheduler_app
        cluster_limit = self._context.scheduler.root.capacity_limit
        charges = [(limit, ask.template.size) for limit in app.scheduler_app.limits if limit is not cluster_limit]
        if demand := app.scheduler_app.demands.get(ask.demand_key):
            charges += [
                (limit, size)
                for limit, size in demand.get_limit_checks()
                if limit.kind is LimitKind.RUNNING_APPLICATIONS
            ]
        permit_count = 0
        while permit_count < max_count and not any(
            resource_math.find_insufficient_resource(
                size, limit.maximum, resource_math.add_resources(limit.used, uncharged_usage[limit])
            )
            for limit, size in charges
        ):
            for limit, size in charges:
                resource_math.add_in_place(uncharged_usage[limit], size)
            app.placeholder_permits[ask.demand_key] += 1
            permit_count += 1
        return permit_count

    def _drain_slots_over_limit(self, uncharged_slots: list[Slot]) -> None:
        """Drains each uncharged pod that has a node, but that a queue's or a namespace's limit keeps from a permit."""
        context = self._context
        for app in {slot.owner for slot in uncharged_slots if slot.node and isinstance(slot.owner, RMApp)}:
            assert app.scheduler_app
            for ask, slot in slot_matching.match_free_slots(context, app).pairs:
                if slot.node and not slot.charge.is_charged:
                    key = ask.demand_key._replace(has_node=not slot.charge.is_placeholder)
                    demand = app.scheduler_app.demands.get(key)
                    if (
                        demand
                        and not demand.permits
                        and demand.blocking_limit not in {None, context.scheduler.root.capacity_limit}
                    ):
                        slot.drain_and_enqueue_owner(DrainReason.PLACEHOLDER_WITHDRAWN)

    def _drain_displacing_placeholders(self, uncharged_slots: list[Slot]) -> None:
        """kube-scheduler does not know the scheduling order, and may bind a placeholder ahead of a charged pod."""
        context = self._context
        placeholders = [slot for slot in uncharged_slots if slot.charge.is_placeholder]
        if any(slot.node and slot.is_free for slot in placeholders) and any(
            slot.charge.is_charged
            and slot.is_free
            and slot.pod.status.has_insufficient_resources
            and isinstance(slot.owner, RMApp)
            for slot in context.slots.values()
        ):
            self._backoff_until = context.now() + BACKOFF_SECONDS
            for slot in placeholders:
                slot.drain_and_enqueue_owner(DrainReason.PLACEHOLDER_WITHDRAWN)
