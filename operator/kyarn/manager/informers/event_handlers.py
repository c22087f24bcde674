"""Applies watch events and list items to the records. They may be repeated, late or out of order."""

import dataclasses
import json
from typing import Any, Protocol

import cachetools
from pydantic import ValidationError

from kyarn.api import constants
from kyarn.api.application import ApplicationSpec, Master
from kyarn.api.constants import Json
from kyarn.api.queue import QueueSpec, QueueStatus
from kyarn.api.queue_tree import QueueProblem
from kyarn.api.slot_pool import SlotPoolSpec, SlotPoolStatus
from kyarn.api.status import ApplicationStatus, AttemptStatus, Usage
from kyarn.api.submission import check_submission
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager import errors
from kyarn.manager.pods import pod_status
from kyarn.manager.pods.cluster_capacity import compute_pod_size
from kyarn.manager.pods.pod_builder import SHELL_CONTAINER
from kyarn.manager.pods.source_volumes import has_source_volumes
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import resource_profiles, scheduler_adapter
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.hadoop import HadoopState
from kyarn.manager.state.isolation import isolate_failure
from kyarn.manager.state.queue import QueueRecord
from kyarn.manager.state.resource import SlotOwner
from kyarn.manager.state.slot import Slot, SlotPod
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.state.stored_status import StoredApplicationStatus, StoredAttemptStatus, StoredStatus

MAX_TOMBSTONES = 50_000


class RecordListener(Protocol):
    def on_owner_added(self, owner: SlotOwner[Any]) -> None: ...
    def on_orphan_pod(self) -> None: ...


def _get_owner_uid(body: Json) -> str:
    """Empty if no kyarn resource owns it."""
    for reference in body["metadata"].get("ownerReferences", ()):
        if reference["apiVersion"].startswith(f"{constants.GROUP}/"):
            return str(reference["uid"])
    return ""


def _get_identity(body: Json) -> Json:
    return {field: body["metadata"][field] for field in ("namespace", "name", "uid")}


def _find_size_error(body: Json) -> str | None:
    parts = [body["spec"], body["metadata"].get("annotations", {})]
    size = len(json.dumps(parts, separators=(",", ":"), ensure_ascii=False).encode(errors="replace"))
    if size <= constants.MAX_SPEC_BYTES:
        return None
    return f"spec: its size with annotations is {size >> 10} KiB, and the limit is {constants.MAX_SPEC_BYTES >> 10} KiB"


def _parse_spec(body: Json) -> tuple[ApplicationSpec, str | None]:
    """Returns the spec and its error. An invalid spec is replaced by one that runs nothing, so that it can fail."""
    try:
        spec = ApplicationSpec.model_validate(body["spec"])
    except ValidationError as error:
        ttl_seconds = body["spec"].get("ttlSecondsAfterFinished")
        substitute = ApplicationSpec(master=Master(mode="Unmanaged"), kill=True)
        substitute.ttl_seconds_after_finished = ttl_seconds if isinstance(ttl_seconds, int) else None
        return substitute, errors.format_validation_error(error, "spec")
    # The submission rules do not apply to an application that an earlier release admitted.
    is_admitted = body.get("status", {}).get("applicationId")
    return spec, None if is_admitted else _find_size_error(body) or check_submission(body["spec"], spec)


def _create_slot(body: Json, now: float) -> Slot:
    metadata, spec = body["metadata"], body["spec"]
    pod = SlotPod(
        size=compute_pod_size(spec),
        avoided_nodes=frozenset(metadata.get("annotations", {}).get(constants.AVOIDS_ANNOTATION, "").split()),
        was_adopted=constants.ADOPTER_ANNOTATION in metadata.get("annotations", {}),
        has_active_deadline="activeDeadlineSeconds" in spec,
        has_post_start_hook=any(
            container["name"] == constants.MAIN_CONTAINER and "postStart" in container.get("lifecycle", {})
            for container in spec["containers"]
        ),
        has_source_volumes=has_source_volumes(spec),
        has_static_shell=any(container["name"] == SHELL_CONTAINER for container in spec.get("initContainers", ())),
    )
    return Slot(**_get_identity(body), shape=metadata["labels"][constants.SLOT_LABEL], first_seen_at=now, pod=pod)


class EventHandlers:
    def __init__(self, context: RMContext) -> None:
        self._context = context
        # The UIDs of deleted objects. A list, or the response to a create, can be older than a deletion's event.
        self._tombstones: cachetools.FIFOCache[str, None] = cachetools.FIFOCache(MAX_TOMBSTONES)
        self._listener: RecordListener | None = None
        self.orphan_slots: dict[str, Slot] = {}
        """The slots that have no owner, or whose owner's deletion was observed."""

    def subscribe(self, listener: RecordListener) -> None:
        """`listener` is not called for the records that already exist."""
        self._listener = listener

    def _add_tombstone(self, uid: str) -> None:
        self._tombstones[uid] = None

    def _is_stale(self, metadata: Json, record: SlotOwner[Any] | QueueRecord | None) -> bool:
        """Only the operator writes status, so an event with no new generation reports one of its own writes."""
        return metadata["uid"] in self._tombstones or bool(record and metadata["generation"] <= record.generation)

    def on_application_update(self, body: Json) -> None:
        context, metadata = self._context, body["metadata"]
        app = context.apps.get(metadata["uid"])
        if self._is_stale(metadata, app):
            return
        spec, spec_error = _parse_spec(body)
        if app is None:
            # The same name with another UID: one of the two was deleted while the watch was broken.
            if namesake := context.apps_by_name.get((metadata["namespace"], metadata["name"])):
                if namesake.resource_version > int(metadata["resourceVersion"]):
                    return  # this item is from a list that is older than the namesake
                self.on_owner_delete(namesake.uid)
            app = self._add_application(body, spec)
        app.spec, app.spec_error = spec, spec_error
        if spec.hadoop and app.hadoop is None:
            app.hadoop = HadoopState(app)
        app.update_resource_version(metadata)
        app.generation, app.deleting = metadata["generation"], "deletionTimestamp" in metadata
        app.enqueue()

    def _add_application(self, body: Json, spec: ApplicationSpec) -> RMApp:
        context, metadata = self._context, body["metadata"]
        status = ApplicationStatus.model_validate(body.get("status", {}))
        app = context.apps[metadata["uid"]] = RMApp(
            **_get_identity(body),
            status=status,
            stored=StoredApplicationStatus(status.to_json_dict() if "status" in body else {}),
            created_at=timestamps.parse_timestamp(metadata["creationTimestamp"]),
            first_seen_at=context.now(),
            namespace_uid=context.namespaces.get(metadata["namespace"], ""),
            recovered=status.application_id is not None,
            spec=spec,
            master=resource_profiles.get_master_spec(spec),
            usage=status.usage.model_copy() if status.usage else Usage(),
        )
        if app.usage.accounted_time:
            app.recovered_usage_time = timestamps.parse_timestamp(app.usage.accounted_time)
        context.apps_by_name[app.namespace, app.name] = app
        if status.application_id:
            context.apps_by_id[status.application_id] = app
        if self._listener:
            self._listener.on_owner_added(app)
        return app

    def on_attempt_listed(self, body: Json) -> None:
        if app := self._context.apps.get(_get_owner_uid(body)):
            status, number = AttemptStatus.model_validate(body["status"]), body["spec"]["number"]
            stored = StoredAttemptStatus(status.to_json_dict())
            app.attempts[number] = RMAppAttempt(**_get_identity(body), number=number, status=status, stored=stored)
            app.attempts[number].update_resource_version(body["metadata"])

    def on_pool_update(self, body: Json) -> None:
        context, metadata = self._context, body["metadata"]
        pool = context.pools.get(metadata["uid"])
        if self._is_stale(metadata, pool):
            return
        if pool is None:
            pool = context.pools[metadata["uid"]] = SlotPoolRecord(
                **_get_identity(body),
                status=SlotPoolStatus(),
                stored=StoredStatus(body.get("status")),
                first_seen_at=context.now(),
            )
            if self._listener:
                self._listener.on_owner_added(pool)
        pool.generation, pool.deleting = metadata["generation"], "deletionTimestamp" in metadata
        pool.update_resource_version(metadata)
        try:
            pool.spec = SlotPoolSpec.model_validate(body["spec"])
        except ValidationError as error:
            pool.spec, pool.template, pool.spec_error = None, None, errors.format_validation_error(error, "spec")
        self._render_pool_template(pool)

    def _render_pool_template(self, pool: SlotPoolRecord) -> None:
        if pool.spec:
            try:
                template = resource_profiles.render_pool_template(self._context, pool.namespace, pool.spec)
                pool.template, pool.spec_error = template, None
            except errors.InvalidResourceRequestException as error:
                pool.template, pool.spec_error = None, str(error)
        pool.enqueue()

    def render_pool_templates(self) -> None:
        """Call it when the keys change: every pod's spec contains the CA certificates."""
        for pool in self._context.pools.values():
            with isolate_failure(pool):
                self._render_pool_template(pool)

    def on_owner_delete(self, uid: str) -> None:
        context = self._context
        self._add_tombstone(uid)
        owner = context.apps.pop(uid, None) or context.pools.pop(uid, None)
        if owner is None:
            return
        owner.removed = True
        if owner.worker:
            owner.worker.stop()
        if isinstance(owner, RMApp):
            del context.apps_by_name[owner.namespace, owner.name]
            scheduler_adapter.withdraw_application(context, owner)
            context.apps_by_id.pop(owner.status.application_id or "", None)
            context.completed_submissions.remove(owner)
            owner.notify_waiters()
        else:
            context.hadoop_launch_offers.remove_pool(uid)
        for slot in list(owner.slots.values()):
            self.set_slot_owner(slot, None)

    def set_slot_owner(self, slot: Slot, owner: RMApp | SlotPoolRecord | None) -> None:
        if slot.owner:
            slot.owner.slots.pop(slot.uid, None)
            slot.owner.enqueue()
        slot.set_owner(owner if owner and not owner.removed else None)
        if slot.owner:
            self.orphan_slots.pop(slot.uid, None)
            slot.owner.slots[slot.uid] = slot
            slot.restart_idle_timer(self._context.now())
            slot.owner.enqueue()
        elif not slot.pod.gone:
            self.orphan_slots[slot.uid] = slot
            if self._listener:
                self._listener.on_orphan_pod()

    def replace_slot(self, slot: Slot, pool: SlotPoolRecord) -> None:
        """Gives a recycled pod a new record, so that no state of its last application reaches the next."""
        self.set_slot_owner(slot, None)
        new_slot = Slot(
            namespace=slot.namespace,
            name=slot.name,
            uid=slot.uid,
            shape=slot.shape,
            first_seen_at=self._context.now(),
            pod=dataclasses.replace(slot.pod),
        )
        self._context.slots[slot.uid] = new_slot
        self.set_slot_owner(new_slot, pool)

    def on_pod_update(self, body: Json) -> Slot | None:
        """Returns the pod's slot, unless its deletion was already observed."""
        context, metadata = self._context, body["metadata"]
        if metadata["uid"] in self._tombstones:
            return None
        slot, version = context.slots.get(metadata["uid"]), int(metadata["resourceVersion"])
        is_new = slot is None
        if slot is None:
            slot = context.slots[metadata["uid"]] = _create_slot(body, context.now())
        if version <= slot.pod.resource_version:
            return slot
        previous_status = slot.pod.status
        slot.pod.update_status(pod_status.parse_pod_status(body), version)
        owner_uid = slot.owner.uid if slot.owner and version < slot.pod.adoption_version else _get_owner_uid(body)
        owner = context.apps.get(owner_uid) or context.pools.get(owner_uid)
        if owner and owner.namespace != slot.namespace:
            owner = None  # whoever can create a pod can put any UID in its ownerReferences
        if owner_uid and owner_uid not in self._tombstones and owner is None and slot.owner is None:
            # This release may be unable to read its owner. If the owner is deleted, the garbage collector acts.
            return slot
        if is_new or owner is not slot.owner:
            self.set_slot_owner(slot, owner)
        elif owner and slot.pod.status != previous_status:
            owner.enqueue()
        return slot

    def on_pod_delete(self, uid: str) -> None:
        self._add_tombstone(uid)
        self.orphan_slots.pop(uid, None)
        if slot := self._context.slots.pop(uid, None):
            slot.pod.mark_gone()
            slot.drain(DrainReason.POD_DELETED)
            if channel := slot.sidecar.channel:
                channel.close()
                slot.sidecar.detach()
            if slot.lender:
                slot.lender.enqueue()
            if slot.owner:
                slot.owner.enqueue()  # the reconcile completes its container, closes its logs and removes it

    def on_queue_update(self, body: Json) -> None:
        context, metadata = self._context, body["metadata"]
        record = context.queues.get(metadata["uid"])
        if record:
            record.update_resource_version(metadata)
        if self._is_stale(metadata, record):
            return
        if record is None:
            record = context.queues[metadata["uid"]] = QueueRecord(
                namespace="",
                name=metadata["name"],
                uid=metadata["uid"],
                status=QueueStatus.model_validate(body.get("status", {})),
                stored=StoredStatus(body.get("status")),
                generation=0,
                spec=QueueSpec(),
            )
            record.update_resource_version(metadata)
        record.generation, record.spec_error, context.queues_changed = metadata["generation"], None, True
        try:
            record.spec = QueueSpec.model_validate(body["spec"])
        except ValidationError as error:
            # The last valid spec still applies to the queue's applications.
            record.spec_error = QueueProblem("InvalidSpec", errors.format_validation_error(error, "spec"))

    def on_queue_delete(self, uid: str) -> None:
        self._add_tombstone(uid)
        if self._context.queues.pop(uid, None):
            self._context.queues_changed = True
