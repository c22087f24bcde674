"""The in-memory catalog of each namespace's objects. It is rebuilt from one listing of the object keys."""

import asyncio
import json
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import batched
from weakref import WeakValueDictionary

from kyarn.store.models import Output, StoredApplication, is_within_prefix
from kyarn.store.server.log_storage import LogStorage
from kyarn.store.server.object_storage import ObjectInfo, ObjectStorage
from kyarn.store.server.quota import RequestRejectedError, StorageQuota

ROOT = "v1"
_OUTPUTS_DELETED_MARKER = "outputs-deleted"


@dataclass
class ApplicationContents:
    logs: LogStorage
    outputs: dict[str, Output]


class ApplicationCatalog:
    """One application's objects. Its record and upload references stay in memory; `open` loads the rest on demand."""

    def __init__(self, namespace: NamespaceCatalog, uid: str) -> None:
        self.uid = uid
        self.record: StoredApplication | None = None
        self.outputs_deleted = False
        self.referenced_uploads: set[str] = set()
        self.continued_ids: set[str] = set()  # for a rerun of failures, the ids of the earlier applications
        self.has_objects = False  # False if it is here only because a log reader is waiting for it
        self.last_used_time = 0.0
        self._namespace = namespace
        self._objects = namespace.objects
        self._quota = namespace.quota
        self._prefix = f"{namespace.prefix}/applications/{uid}"
        self._contents: ApplicationContents | None = None
        self._lock = asyncio.Lock()
        self._user_count = 0
        self._writer_launch_times: dict[str, int] = {}

    @asynccontextmanager
    async def open(self) -> AsyncIterator[ApplicationContents]:
        async with self._lock:
            if self._contents is None:
                logs = LogStorage(self._objects, self._quota, f"{self._prefix}/logs")
                await logs.load()
                outputs = {}
                async for key, size, version in self._objects.scan(f"{self._prefix}/outputs"):
                    label = key.rpartition("/")[2].replace("=", "/")
                    outputs[label] = Output(label, size, version)
                self._contents = ApplicationContents(logs, outputs)
            self._user_count += 1
        try:
            yield self._contents
        finally:
            self._user_count -= 1
            self.last_used_time = time.monotonic()

    def unload_if_idle(self, idle_timeout_seconds: float) -> bool:
        """Releases the loaded contents unless they are in use or were used recently. Returns whether it did."""
        if self._user_count or self._lock.locked() or time.monotonic() - self.last_used_time < idle_timeout_seconds:
            return False
        self._contents = None
        return True

    async def save_record(self, record: StoredApplication) -> None:
        async with self._lock:
            if self.record is None:
                await self._put_marker(f"name/{record.name}/{record.id}.{record.created}")
                self.record = record

    async def add_upload_reference(self, sha256: str) -> None:
        """Keeps the upload for as long as this application: a master may give containers uploads that no spec names."""
        async with self._lock:
            if sha256 not in self.referenced_uploads:
                await self._put_marker(f"uses/{sha256}")
                self.referenced_uploads.add(sha256)

    async def add_continued(self, application_id: str) -> None:
        async with self._lock:
            if application_id not in self.continued_ids:
                self._quota.check(0)
                await self._put_marker(f"continues/{application_id}")
                self.continued_ids.add(application_id)

    async def list_outputs(self, prefix: str) -> list[Output]:
        async with self.open() as contents:
            return sorted(output for key, output in contents.outputs.items() if is_within_prefix(key, prefix))

    def get_output_key(self, key: str) -> str:
        # No output key contains "=". With slashes, a file system could not store both `a` and `a/b`.
        return f"{self._prefix}/outputs/{key.replace('/', '=')}"

    async def put_output(self, key: str, size: int, content: bytes | AsyncIterable[bytes], launched_ms: int) -> None:
        async with self.open() as contents, self._namespace.get_lock(self.get_output_key(key)):
            if self._is_superseded(key, launched_ms):
                return
            with self._quota.reserve(size):
                version = await self._objects.put(self.get_output_key(key), content)
            if key in contents.outputs:
                self._quota.refund(contents.outputs[key].size)
            contents.outputs[key] = Output(key, size, version)
            self._writer_launch_times[key] = launched_ms

    def _is_superseded(self, key: str, launched_ms: int) -> bool:
        """A container on a partitioned node may write after its replacement, whose outputs a task may have read."""
        return 0 < launched_ms < self._writer_launch_times.get(key, 0)

    async def delete_output(self, key: str, launched_ms: int) -> None:
        async with self.open() as contents, self._namespace.get_lock(self.get_output_key(key)):
            if self._is_superseded(key, launched_ms):
                return
            self._writer_launch_times[key] = launched_ms
            if key in contents.outputs:
                await self._objects.delete([self.get_output_key(key)])
                self._quota.refund(contents.outputs.pop(key).size)

    async def delete(self, *, may_be_running: bool = False) -> None:
        """Removes every object. The name marker is last, so that an interrupted deletion can be found and repeated.

        With `may_be_running`, a marker replaces the outputs, so that no task treats the outputs written later as
        complete.
        """
        await self.delete_owned_uploads()
        async with self._lock_exclusively():
            objects = [object_info async for object_info in self._objects.scan(self._prefix)]
            if not may_be_running:
                self.outputs_deleted = False
            elif self.outputs_deleted:
                objects = [
                    object_info
                    for object_info in objects
                    if object_info.key != f"{self._prefix}/{_OUTPUTS_DELETED_MARKER}"
                ]
            elif any(object_info.key.startswith(f"{self._prefix}/outputs/") for object_info in objects):
                await self._put_marker(_OUTPUTS_DELETED_MARKER)
                self.outputs_deleted = True
            objects.sort(key=lambda object_info: object_info.key.startswith(f"{self._prefix}/name/"))
            await self._delete_objects(objects)
            self.record, self.has_objects = None, self.outputs_deleted
            self.referenced_uploads.clear()
            self.continued_ids.clear()

    async def delete_logs(self) -> None:
        async with self._lock_exclusively():
            await self._delete_objects(
                [object_info async for object_info in self._objects.scan(f"{self._prefix}/logs")]
            )

    async def add_owned_upload(self, sha256: str) -> None:
        await self._put_marker(f"owns/{sha256}")
        self._namespace.upload_owners[sha256] = self

    async def remove_owned_upload(self, sha256: str) -> None:
        await self._delete_marker(f"owns/{sha256}")
        del self._namespace.upload_owners[sha256]

    async def delete_owned_uploads(self) -> None:
        namespace = self._namespace
        for sha256 in [sha256 for sha256, owner in namespace.upload_owners.items() if owner is self]:
            await namespace.delete_upload(sha256, only_if=partial(self._is_owner_of, sha256))
            async with self._lock:
                if sha256 in self.referenced_uploads and sha256 not in namespace.upload_sizes:
                    await self._delete_marker(f"uses/{sha256}")
                    self.referenced_uploads.remove(sha256)

    def _is_owner_of(self, sha256: str) -> bool:
        return self._namespace.upload_owners.get(sha256) is self

    @asynccontextmanager
    async def _lock_exclusively(self) -> AsyncIterator[None]:
        """Waits up to 5 s for transfers in progress, blocks new ones, and unloads the contents."""
        async with self._lock:
            with suppress(TimeoutError):
                async with asyncio.timeout(5):
                    while self._user_count:  # noqa: ASYNC110 - rare, and the lock keeps new users out
                        await asyncio.sleep(0.05)
            if self._user_count:
                raise RequestRejectedError(409, "the application's logs or outputs are being transferred: try again")
            self._contents = None
            yield

    async def _delete_objects(self, objects: list[ObjectInfo]) -> None:
        for batch in batched(objects, 1000, strict=False):
            await self._objects.delete([object_info.key for object_info in batch])
            for object_info in batch:
                self._quota.refund(object_info.size)

    async def _delete_marker(self, name: str) -> None:
        await self._objects.delete([f"{self._prefix}/{name}"])
        self._quota.refund(0)

    async def _put_marker(self, name: str) -> None:
        # The quota is not checked: with a full quota, an application must still be able to read its uploads.
        await self._objects.put(f"{self._prefix}/{name}", b"")
        self._quota.charge(0)
        self.has_objects = True


class NamespaceCatalog:
    """One namespace's applications, uploads and quota."""

    def __init__(self, objects: ObjectStorage, uid: str, quota_bytes: int) -> None:
        self.objects = objects
        self.prefix = f"{ROOT}/{uid}"
        self.quota = StorageQuota(quota_bytes)
        self.owner_recorded = False
        self.applications: dict[str, ApplicationCatalog] = {}
        self.upload_sizes: dict[str, int] = {}  # by SHA-256
        # By SHA-256, for uploads that no other caller has requested.
        self.upload_owners: dict[str, ApplicationCatalog] = {}
        # By UID of a deleted application or SHA-256 of an unreferenced upload.
        self.unused_since: dict[str, float] = {}
        # These limit memory use. They are per namespace, so that one tenant's slow clients block no other tenant.
        self.transfer_semaphore = asyncio.Semaphore(8)  # multipart uploads and outputs
        self.write_semaphore = asyncio.Semaphore(16)  # chunks and other small objects
        self.read_semaphore = asyncio.Semaphore(6)  # logs and small objects
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load(self) -> None:
        async for key, size, _ in self.objects.scan(self.prefix):
            match parts := key.split("/")[2:]:
                case ["unused.json"]:
                    # If a crash has corrupted the file, the retention periods restart, which only delays deletions.
                    with suppress(ValueError):
                        self.unused_since = json.loads(await self.objects.get(key))
                    continue
                case ["uploads", sha256]:
                    self.upload_sizes[sha256] = size
                case ["applications", uid, "name", name, id_and_creation_time]:
                    application_id, _, created = id_and_creation_time.partition(".")
                    self.get_application(uid).record = StoredApplication(uid, name, application_id, int(created))
                case ["applications", uid, "uses", sha256]:
                    self.get_application(uid).referenced_uploads.add(sha256)
                case ["applications", uid, "continues", application_id]:
                    self.get_application(uid).continued_ids.add(application_id)
                case ["applications", uid, "owns", sha256]:
                    self.upload_owners[sha256] = self.get_application(uid)
                case ["applications", uid, marker] if marker == _OUTPUTS_DELETED_MARKER:
                    self.get_application(uid).outputs_deleted = True
                case ["applications", _, "logs" | "outputs", _, *_]:
                    pass
                case _:
                    continue
            if parts[0] == "applications":
                self.get_application(parts[1]).has_objects = True
            self.quota.charge(size)

    def get_application(self, uid: str) -> ApplicationCatalog:
        if uid not in self.applications:
            self.applications[uid] = ApplicationCatalog(self, uid)
        self.applications[uid].last_used_time = time.monotonic()
        return self.applications[uid]

    def find_applications(self, name_or_id: str | None) -> list[StoredApplication]:
        records = (application.record for application in self.applications.values() if application.record)
        matches = [record for record in records if name_or_id in (None, record.name, record.id)]
        return sorted(matches, key=StoredApplication.get_sort_key, reverse=True)

    def find_related_applications(self, application_id: str) -> list[StoredApplication]:
        """The application, those that it continues, and those that continue it."""
        candidates = [
            (application.record, application.continued_ids)
            for application in self.applications.values()
            if application.record
        ]
        ids = {application_id}.union(
            *(continued_ids for record, continued_ids in candidates if record.id == application_id)
        )
        return [record for record, continued_ids in candidates if record.id in ids or application_id in continued_ids]

    def get_lock(self, key: str) -> asyncio.Lock:
        return self._locks.setdefault(key, asyncio.Lock())

    def get_upload_key(self, sha256: str) -> str:
        return f"{self.prefix}/uploads/{sha256}"

    async def touch_upload(self, sha256: str, requester_uid: str | None) -> int | None:
        """Returns the upload's size, or None if it does not exist, and restarts its retention period.

        `requester_uid` identifies the requesting application, if any. Unless that is the owner, the upload becomes
        shared.
        """
        async with self.get_lock(f"expiry/{sha256}"):
            if (owner := self.upload_owners.get(sha256)) and owner.uid != requester_uid:
                await owner.remove_owned_upload(sha256)
            if self.unused_since.pop(sha256, None) is not None:
                await self.save_unused_since()
            return self.upload_sizes.get(sha256)

    async def put_upload(
        self, sha256: str, size: int, content: bytes | AsyncIterable[bytes], owner: str | None = None
    ) -> None:
        async with self.get_lock(self.get_upload_key(sha256)):
            await self.touch_upload(sha256, owner)
            if owner and sha256 not in self.upload_sizes and sha256 not in self.upload_owners:
                self.quota.check(size)
                await self.get_application(owner).add_owned_upload(sha256)
            with self.quota.reserve(size):
                await self.objects.put(self.get_upload_key(sha256), content)
            if sha256 in self.upload_sizes:
                self.quota.refund(self.upload_sizes[sha256])
            self.upload_sizes[sha256] = size

    async def delete_upload(self, sha256: str, only_if: Callable[[], bool] = lambda: True) -> None:
        async with self.get_lock(self.get_upload_key(sha256)), self.get_lock(f"expiry/{sha256}"):
            if not only_if():
                return
            if sha256 in self.upload_sizes:
                await self.objects.delete([self.get_upload_key(sha256)])
                self.quota.refund(self.upload_sizes.pop(sha256))
            if owner := self.upload_owners.get(sha256):
                await owner.remove_owned_upload(sha256)

    async def save_unused_since(self) -> None:
        key = f"{self.prefix}/unused.json"
        async with self.get_lock(key):
            if self.unused_since:
                await self.objects.put(key, json.dumps(self.unused_since).encode())
            else:
                await self.objects.delete([key])


class Catalog:
    """The namespaces that have been loaded, by UID."""

    def __init__(self, objects: ObjectStorage, quota_bytes: int) -> None:
        self.objects = objects
        self._quota_bytes = quota_bytes
        self.loaded: dict[str, NamespaceCatalog] = {}
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load_namespace(self, uid: str) -> NamespaceCatalog:
        async with self._locks.setdefault(uid, asyncio.Lock()):
            if uid not in self.loaded:
                namespace = NamespaceCatalog(self.objects, uid, self._quota_bytes)
                await namespace.load()
                self.loaded[uid] = namespace
            return self.loaded[uid]

    def list_quotas(self) -> list[StorageQuota]:
        return [namespace.quota for namespace in self.loaded.values()]

    async def list_namespace_uids(self) -> list[str]:
        return await self.objects.list_directories(ROOT)

    def unload_idle_applications(self, idle_timeout_seconds: float) -> None:
        for namespace in self.loaded.values():
            for uid, application in list(namespace.applications.items()):
                if application.unload_if_idle(idle_timeout_seconds) and not application.has_objects:
                    del namespace.applications[uid]
