"""YARN's RMStateStore: writes a record's status when it differs from the stored one, and then posts its Events."""

import asyncio
import logging
from typing import Any

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.kube.async_client import (
    APPLICATIONS,
    ATTEMPTS,
    EVENTS,
    POOLS,
    QUEUES,
    ApiError,
    AsyncKubeClient,
    ResourceKind,
    build_add_operation,
    build_test_operation,
)
from kyarn.manager.runtime import timestamps
from kyarn.manager.state.application import KubernetesEvent, RMApp
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.queue import QueueRecord
from kyarn.manager.state.resource import CustomResource, SlotOwner
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.state.stored_status import StoredStatus

log = logging.getLogger(__name__)

WRITE_INTERVAL_SECONDS = 2
DIAGNOSTICS_INTERVAL_SECONDS = 1
MAX_QUEUED_EVENTS = 1000
# These change often, and no action or guarantee depends on them.
_RATE_LIMITED_FIELDS = {
    "progress",
    "checkpoint",
    "tasks",
    "taskFailures",
    "ranNodes",
    "trackingUrl",
    "diagnostics",
    "oomDiagnostics",
    "ready",
}


def build_owner_reference(owner: SlotOwner[Any]) -> Json:
    kind = APPLICATIONS if isinstance(owner, RMApp) else POOLS
    return {"apiVersion": kind.api_version, "kind": kind.kind, "name": owner.name, "uid": owner.uid, "controller": True}


def _get_write_deadline(status: Json, stored: StoredStatus) -> Deadline:
    """When `status` is to be written. A change of `usage` alone is not written: see `RMApp.usage_write_due`."""
    document = stored.document
    if status == document:
        return NEVER
    changed_fields = {name for name in status.keys() | document.keys() if status.get(name) != document.get(name)}
    changed_fields.discard("usage")
    if not changed_fields:
        return NEVER
    if changed_fields - _RATE_LIMITED_FIELDS:
        return IMMEDIATELY
    interval = DIAGNOSTICS_INTERVAL_SECONDS if "diagnostics" in changed_fields else WRITE_INTERVAL_SECONDS
    return stored.written_at + interval


class StateStore:
    """`save_app`, `save_attempt` and `save_pool` return the deadline of a write that they have deferred."""

    def __init__(self, context: RMContext, kube: AsyncKubeClient) -> None:
        self._context = context
        self._kube = kube
        self._events: asyncio.Queue[tuple[str, Json]] = asyncio.Queue(MAX_QUEUED_EVENTS)

    async def _write_status(
        self, kind: ResourceKind, record: CustomResource[Any], status: Json, *subresource: str
    ) -> None:
        # The patch has the full status, so it is idempotent, and correct after a write with an unknown outcome.
        async def patch_status() -> None:
            version = build_add_operation("/metadata/resourceVersion", str(record.resource_version))
            operations = [
                build_test_operation("/metadata/uid", record.uid),
                version,
                build_add_operation("/status", status),
            ]
            metadata = await self._kube.patch(kind, record.namespace, record.name, *subresource, operations=operations)
            record.update_resource_version(metadata)

        try:
            await patch_status()
        except ApiError as error:
            if error.status != 409:
                raise
            # A user has changed the object. If a new leader had, this lease would have expired and blocked the write.
            record.update_resource_version((await self._kube.get(kind, record.namespace, record.name))["metadata"])
            await patch_status()
        record.stored.replace(status, self._context.now())

    async def save_pool(self, pool: SlotPoolRecord) -> Deadline:
        status = pool.status.to_json_dict()
        if (deadline := _get_write_deadline(status, pool.stored)) > self._context.now():
            return deadline
        await self._write_status(POOLS, pool, status, "status")
        return NEVER

    async def save_queue(self, queue: QueueRecord) -> bool:
        """Returns whether it wrote."""
        status = queue.status.to_json_dict()
        if changed := status != queue.stored.document:
            await self._write_status(QUEUES, queue, status, "status")
        return changed

    async def save_app(self, app: RMApp) -> Deadline:
        events, status, previous_state = list(app.unposted_events), app.status.to_json_dict(), app.stored.state
        deadline = IMMEDIATELY if app.usage_write_due else _get_write_deadline(status, app.stored)
        if deadline <= self._context.now():
            await self._write_status(APPLICATIONS, app, status, "status")
            if status["state"] != previous_state:
                fields = {"namespace": app.namespace, "application": app.name, "state": status["state"]}
                log.info("%s (%s) is %s", app, status["applicationId"], status["state"], extra=fields)
            app.usage_write_due, deadline = False, NEVER
            app.notify_waiters()
        del app.unposted_events[: len(events)]
        for event in events:
            self._queue_event(app, event)
        return deadline

    async def save_attempt(self, app: RMApp, attempt: RMAppAttempt) -> Deadline:
        status = attempt.status.to_json_dict()
        if (deadline := _get_write_deadline(status, attempt.stored)) > self._context.now():
            return deadline
        if attempt.uid:
            try:
                await self._write_status(ATTEMPTS, attempt, status)
            except ApiError as error:
                if error.status == 404:
                    attempt.uid = ""  # it was deleted; the retry creates it again
                raise
        else:
            await self._create_attempt(app, attempt, status)
        app.notify_waiters()
        return NEVER

    async def _create_attempt(self, app: RMApp, attempt: RMAppAttempt, status: Json) -> None:
        metadata = {
            "name": attempt.name,
            "labels": {constants.APPLICATION_LABEL: constants.shorten_name(app.name)},
            "ownerReferences": [build_owner_reference(app)],
        }
        body = {"metadata": metadata, "spec": {"application": app.name, "number": attempt.number}, "status": status}
        try:
            created = (await self._kube.create(ATTEMPTS, app.namespace, body))["metadata"]
            attempt.uid = created["uid"]
            attempt.update_resource_version(created)
            attempt.stored.replace(status, self._context.now())
        except ApiError as error:
            if error.status != 409:
                raise
            existing = (await self._kube.get(ATTEMPTS, app.namespace, attempt.name))["metadata"]
            attempt.uid = existing["uid"]
            attempt.update_resource_version(existing)
            await self._write_status(ATTEMPTS, attempt, status)

    def _queue_event(self, app: RMApp, event: KubernetesEvent) -> None:
        reference = {key: value for key, value in build_owner_reference(app).items() if key != "controller"}
        timestamp = timestamps.format_timestamp(self._context.now())
        body = {
            "metadata": {"generateName": f"{constants.shorten_name(app.name, 50)}-"},
            "involvedObject": reference | {"namespace": app.namespace},
            "type": event.type,
            "reason": event.reason,
            "message": event.message,
            "source": {"component": "kyarn"},
            "firstTimestamp": timestamp,
            "lastTimestamp": timestamp,
            "count": 1,
        }
        # Events are best-effort: they never block an application, and are dropped when the queue is full.
        if not self._events.full():
            self._events.put_nowait((app.namespace, body))

    async def post_events(self) -> None:
        while True:
            namespace, body = await self._events.get()
            try:
                await self._kube.create(EVENTS, namespace, body)
            except ApiError as error:
                log.debug("an Event in %s was not posted: %s", namespace, error)
