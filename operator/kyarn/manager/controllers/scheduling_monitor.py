"""The periodic scheduling cycle: the decisions that depend on time and on the whole cluster, not on one application."""

import asyncio
import logging
import time

from kyarn.manager.controllers import preemption
from kyarn.manager.scheduling import queue_admission, scheduler_adapter, slot_matching
from kyarn.manager.scheduling.placeholder_pods import PlaceholderPodController
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.isolation import isolate_failure

log = logging.getLogger(__name__)

CYCLE_SECONDS = 1
MAX_CPU_FRACTION = 0.1
"""The fraction of the operator's time that cycles may take."""
UNCONTENDED_CPU_FRACTION = 0.02
"""The same limit while no demand is waiting."""


class SchedulingMonitor:
    def __init__(self, context: RMContext) -> None:
        self._context = context
        self._placeholder_pods = PlaceholderPodController(context)

    def recover_usage(self) -> None:
        """Rebuilds every queue's usage from the pods. Call it before the first scheduling decision."""
        context = self._context
        queue_admission.apply_queue_changes(context)
        self._update_cluster_capacity()
        for app in context.apps.values():
            with isolate_failure(app):
                scheduler_adapter.report_application(context, app, slot_matching.match_free_slots(context, app))

    def _update_cluster_capacity(self) -> None:
        context = self._context
        bound_pods = (
            (slot.node, allocation.size)
            for scheduler_app in context.scheduler.applications.values()
            for allocation in scheduler_app.allocations.values()
            if (slot := context.slots.get(allocation.key)) and slot.node
        )
        context.scheduler.set_capacity(
            context.capacity.compute_total(bound_pods), enforces_cluster_capacity=context.enforces_cluster_capacity
        )

    def _release_deleted_applications(self) -> None:
        context = self._context
        for scheduler_app in list(context.scheduler.applications.values()):
            if scheduler_app.key not in context.apps:
                scheduler_adapter.release_ended_pods(context, scheduler_app)
                if not scheduler_app.allocations:
                    context.scheduler.remove_application(scheduler_app)

    def run_scheduling_cycle(self) -> None:
        context = self._context
        self._release_deleted_applications()
        self._update_cluster_capacity()
        scheduler_adapter.run_scheduler(context)
        apps = scheduler_adapter.list_scheduled_apps(context)
        preemption.run_preemption(context, apps)
        scheduler_adapter.run_scheduler(context)
        self._placeholder_pods.update_permits(apps)

    async def run(self) -> None:
        context = self._context
        while True:
            start_cpu_seconds = time.process_time()
            try:
                self.run_scheduling_cycle()
            except Exception:
                log.exception("the scheduling cycle failed")  # a restart would fail in the same way
            is_contended = context.scheduler.allocator.contended_limits or context.reserved_nodes
            cpu_fraction = MAX_CPU_FRACTION if is_contended else UNCONTENDED_CPU_FRACTION
            await asyncio.sleep(max(CYCLE_SECONDS, (time.process_time() - start_cpu_seconds) / cpu_fraction))
