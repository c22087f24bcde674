"""Reconciles an Application. The order of the phases is the guarantee: decide, store, and only then act."""

import asyncio

from kyarn.kube.async_client import APPLICATIONS, ATTEMPTS, NAMESPACES, QUEUES, ApiError, AsyncKubeClient
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.controllers.pod_provisioner import PodProvisioner
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import queue_admission, scheduler_adapter
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.state_store import StateStore
from kyarn.manager.transitions import (
    am_launcher,
    applications,
    attempts,
    file_versions,
    recovery,
    slots,
    status_summary,
)

MAX_RETAINED_ATTEMPTS = 10


class ApplicationController:
    def __init__(
        self,
        context: RMContext,
        kube: AsyncKubeClient,
        event_handlers: EventHandlers,
        provisioner: PodProvisioner,
        state_store: StateStore,
    ) -> None:
        self._context = context
        self._kube = kube
        self._event_handlers = event_handlers
        self._provisioner = provisioner
        self._state_store = state_store

    async def reconcile(self, app: RMApp) -> Deadline:
        """Runs each phase in order, and returns the earliest of their deadlines."""
        context = self._context
        try:
            await self._load_dependencies(app)
            return min(
                slots.handle_slot_failures(context, app),
                await self._admit_or_kill(app),
                applications.start_attempt_if_due(context, app),
                await self._advance_attempt(app),
                await self._advance_application(app),  # reacts to the attempt's state, which is now stored
                applications.start_attempt_if_due(context, app),  # starts the back-off if that attempt failed
                self._clean_up_containers(app),
                await self._release_slots(app),
                await self._provisioner.read_pod_warnings(app),
                await self._delete_old_attempts(app),
                await self._delete_if_expired(app),
            )
        except ApiError:
            raise
        except Exception as error:
            await self._report_internal_error(app, error)
            raise

    async def _load_dependencies(self, app: RMApp) -> None:
        """Reads the namespace and the queue directly if their watches lag behind the application's."""
        context = self._context
        if not app.namespace_uid:
            cached_uid = context.namespaces.get(app.namespace)
            app.namespace_uid = cached_uid or (await self._kube.get(NAMESPACES, None, app.namespace))["metadata"]["uid"]
        if app.status.queue != app.spec.queue and not (app.ended or app.spec_error or app.status.move_refusal):
            queue_admission.apply_queue_changes(context)
            if queue_admission.find_queue_rejection(context, app):
                async for body in self._kube.list_items(QUEUES):
                    self._event_handlers.on_queue_update(body)

    async def _admit_or_kill(self, app: RMApp) -> Deadline:
        """An attempt acts on the application's stored state, so an admission or a kill is stored first."""
        if app.attempt is None or applications.get_kill_reason(app, self._context.now()):
            return await self._advance_application(app)
        return NEVER

    async def _advance_application(self, app: RMApp) -> Deadline:
        """Applies RMApp's transitions, and writes the status if it has changed."""
        context = self._context
        if app.removed:
            return NEVER  # it was deleted while this reconcile was waiting
        queue_admission.apply_queue_changes(context)
        deadline = min(
            applications.advance_application(context, app),
            status_summary.update_summary(context, app),
            await self._state_store.save_app(app),
        )
        file_versions.confirm_stored_versions(context, app)
        return deadline

    async def _advance_attempt(self, app: RMApp) -> Deadline:
        """Applies RMAppAttempt's transitions, provisions pods, stores the attempt, and then launches its master."""
        context = self._context
        if (attempt := app.attempt) is None:
            return NEVER
        deadline = min(
            attempts.advance_attempt(context, app, attempt),
            scheduler_adapter.sync_application(context, app, provisions_next=True),
        )
        # A new pod runs nothing, so it need not wait for the attempt to be stored.
        for result in await asyncio.gather(
            self._provisioner.provision_pods(app), self._state_store.save_attempt(app, attempt), return_exceptions=True
        ):
            if isinstance(result, BaseException):
                raise result
            deadline = min(deadline, result)
        am_launcher.launch_master(context, app, attempt)
        return deadline

    def _clean_up_containers(self, app: RMApp) -> Deadline:
        am_launcher.clean_up_masters(self._context, app)
        return am_launcher.abort_orphaned_containers(self._context, app)

    async def _release_slots(self, app: RMApp) -> Deadline:
        """Retires slots, stores what their logs mean for the status, and only then deletes their pods."""
        context = self._context
        deadline, now, slots_to_delete = slots.retire_slots(context, app), context.now(), []
        recovery.complete_missing_containers(context, app)  # it waits for each unreported slot to be retired
        for slot in app.slots.values():
            if (deletion_time := slots.get_pod_deletion_time(app, slot)) <= now:
                slots_to_delete.append(slot)
            else:
                deadline = min(deadline, deletion_time)
        slots.remove_deleted_slots(app)
        deadline = min(
            deadline,
            scheduler_adapter.sync_application(context, app, provisions_next=False),
            await self._advance_application(app),
        )
        await self._provisioner.return_or_delete_pods(app, slots_to_delete)
        return deadline

    async def _delete_old_attempts(self, app: RMApp) -> Deadline:
        old_numbers = sorted(app.attempts)[:-MAX_RETAINED_ATTEMPTS]
        for number in old_numbers:
            attempt = app.attempts[number]
            await self._kube.delete(ATTEMPTS, app.namespace, attempt.name, attempt.uid)
            del app.attempts[number]
        return IMMEDIATELY if old_numbers else NEVER  # the next reconcile deletes their retained pods

    async def _delete_if_expired(self, app: RMApp) -> Deadline:
        """Applies settings.maxCompletedHadoopApplications and spec.ttlSecondsAfterFinished."""
        context, finish_time = self._context, app.stored.finish_time
        # Deleting the application would stop its pods' log uploads, whose duration is bounded.
        if not finish_time or not all(slot.logs.final_status for slot in app.slots.values()):
            return NEVER
        if app.hadoop:
            submissions = context.completed_submissions
            submissions.add(app, finish_time)
            while oldest := submissions.find_excess(app.namespace, context.settings.max_completed_hadoop_applications):
                await self._kube.delete(APPLICATIONS, oldest.namespace, oldest.name, oldest.uid)
                submissions.remove(oldest)
        if (ttl_seconds := app.spec.ttl_seconds_after_finished) is not None:
            if (expiry_time := timestamps.parse_timestamp(finish_time) + ttl_seconds) > context.now():
                return expiry_time
            await self._kube.delete(APPLICATIONS, app.namespace, app.name, app.uid)
        return NEVER

    async def _report_internal_error(self, app: RMApp, error: Exception) -> None:
        """Shows the failure in the status, and applies a kill without the phases that may have raised."""
        if app.removed:
            return
        applications.handle_internal_error(self._context, app, error)
        if app.attempt:
            await self._state_store.save_attempt(app, app.attempt)
        await self._state_store.save_app(app)
        if app.ended:
            scheduler_adapter.withdraw_application(self._context, app)
            live_slots = [
                slot for slot in app.slots.values() if not (slot.pod.deletion_requested or slot.pod.status.terminal)
            ]
            for slot in live_slots:
                slot.drain(DrainReason.APPLICATION_ENDED)
            await self._provisioner.delete_pods(live_slots)
