"""The sidecar's client of the node cache (kyarn.filecache). A cache failure never fails a download."""

import collections
import contextlib
import hashlib
import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from kyarn.endpoint import Endpoint, HttpError
from kyarn.sidecar.localizer.download_batch import DownloadBatch
from kyarn.sidecar.localizer.errors import RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import LocalizableResource
from kyarn.sidecar.localizer.sources import CHUNK_BYTES, SourceFile

logger = logging.getLogger(__name__)

# On a node without a cache, kube-proxy drops the packets. With one, the kernel accepts however busy the node is.
CONNECT_TIMEOUT_SECONDS = 0.2
REQUEST_TIMEOUT_SECONDS = 10.0
BYPASS_SECONDS = 30.0
RENEW_INTERVAL_SECONDS = 1.0
# A pod waits for another pod's download for this timeout, plus the time that the file takes at the rate below.
LEASE_WAIT_TIMEOUT_SECONDS = 60.0
MIN_DOWNLOAD_BYTES_PER_SECOND = 1 << 20
_MAX_DEFERRED_UPLOADS = 64


class NodeCacheClient:
    """Uploads the files that this sidecar downloaded under a lease.

    The uploads are deferred until the launch has all its files, so that they do not delay it, unless another pod is
    waiting for one.
    """

    def __init__(self, endpoint: Endpoint, *, spool_directory: Path) -> None:
        self.endpoint = endpoint
        self.holder = os.urandom(16).hex()
        self._spool_directory = spool_directory
        self._bypass_until = 0.0
        self._next_probe_time = 0.0
        self._probe_lock = threading.Lock()
        self._condition = threading.Condition()
        self._lease_count = 0
        self._pending_uploads: collections.deque[tuple[str, Path]] = collections.deque()
        self._is_uploading = self._is_renewing = False
        self._renew_now = threading.Event()

    def get_entry(self, source_file: SourceFile, resource: LocalizableResource, *variant: object) -> CacheEntry | None:
        """`variant` distinguishes entries that are made from one version of a source."""
        if source_file.identity is None or source_file.version is None:
            return None
        key = hashlib.sha256(json.dumps([source_file.identity, source_file.version, *variant]).encode()).hexdigest()
        query = f"?sha256={resource.sha256}" if resource.sha256 else ""
        return CacheEntry(self, f"{resource.visibility}/{key}{query}", source_file.size)

    def start_uploads(self) -> None:
        with self._condition:
            if self._pending_uploads and not self._is_uploading:
                self._is_uploading = True
                threading.Thread(target=self._upload_pending_files, daemon=True).start()

    def close(self, timeout: float) -> None:
        self.start_uploads()
        with self._condition:
            self._condition.wait_for(lambda: not self._is_uploading, timeout)

    def is_reachable(self) -> bool:
        with self._probe_lock:
            if time.monotonic() >= max(self._bypass_until, self._next_probe_time):
                address = urlsplit(self.endpoint.url)
                with self.bypass_on_error():
                    socket.create_connection((address.hostname, address.port or 443), CONNECT_TIMEOUT_SECONDS).close()
                    self._next_probe_time = time.monotonic() + 1
        return time.monotonic() >= self._bypass_until

    @contextlib.contextmanager
    def bypass_on_error(self) -> Iterator[None]:
        try:
            yield
        except (OSError, HttpError, ValueError) as error:
            logger.warning("continuing without the node cache: %s", error)
            self._bypass_until = time.monotonic() + BYPASS_SECONDS
            self.holder = os.urandom(16).hex()  # leases of the previous holder name now expire

    def track_lease(self) -> None:
        with self._condition:
            self._lease_count += 1
            if not self._is_renewing:
                self._is_renewing = True
                threading.Thread(target=self._renew_leases, daemon=True).start()

    def release_lease(self, name: str, *, is_stored: bool = False) -> None:
        if not is_stored and time.monotonic() >= self._bypass_until:
            with self.bypass_on_error():
                self.endpoint.call("DELETE", f"/v1/leases/{name}", {"holder": self.holder}, REQUEST_TIMEOUT_SECONDS)
        with self._condition:
            self._lease_count -= 1

    def enqueue_upload(self, name: str, path: Path) -> None:
        # The hard link keeps the data if an archive is deleted, or a copy evicted, before the upload.
        spool_path = self._spool_directory / f".fill-{os.urandom(8).hex()}"
        spool_path.hardlink_to(path)
        with self._condition:
            self._pending_uploads.append((name, spool_path))
        if len(self._pending_uploads) > _MAX_DEFERRED_UPLOADS:
            self.start_uploads()
        self._renew_now.set()

    def _renew_leases(self) -> None:
        while True:
            self._renew_now.wait(RENEW_INTERVAL_SECONDS)
            self._renew_now.clear()
            with self._condition:
                if not self._lease_count:
                    self._is_renewing = False
                    return
            if time.monotonic() >= self._bypass_until:
                with self.bypass_on_error():
                    reply = self.endpoint.call("POST", "/v1/renew", {"holder": self.holder}, REQUEST_TIMEOUT_SECONDS)
                    if reply["awaited"]:
                        self.start_uploads()

    def _upload_pending_files(self) -> None:
        while True:
            with self._condition:
                if not self._pending_uploads:
                    self._is_uploading = False
                    self._condition.notify_all()
                    return
                name, path = self._pending_uploads.popleft()
            is_stored = False
            with self.bypass_on_error():
                is_stored = time.monotonic() >= self._bypass_until and self._upload_file(name, path)
            with contextlib.suppress(OSError):
                path.unlink()
            self.release_lease(name, is_stored=is_stored)

    def _upload_file(self, name: str, path: Path) -> bool:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            body = file.read() if size <= CHUNK_BYTES else file  # only a bytes body can use a pooled connection
            try:
                with self.endpoint.request(
                    "PUT",
                    f"/v1/files/{name}",
                    body=body,
                    headers={"Content-Length": str(size)},
                    timeout=REQUEST_TIMEOUT_SECONDS,
                ) as response:
                    response.read()
            except HttpError as error:
                logger.warning("the node cache rejected a file: %s", error)
                return False
        return True


class CacheEntry:
    """One file's entry in the node cache."""

    def __init__(self, cache: NodeCacheClient, name: str, size: int | None) -> None:
        self._cache = cache
        self.name = name
        self.checksum = ""
        """Of the source, if the tree cache has it."""
        self.has_lease = False
        self._size = size or 0

    def wait_until_cached(self, batch: DownloadBatch) -> bool:
        """Waits for any other pod's download, and returns whether the file is cached. If not, a lease may be held."""
        cache = self._cache
        deadline = time.monotonic() + LEASE_WAIT_TIMEOUT_SECONDS + self._size / MIN_DOWNLOAD_BYTES_PER_SECOND
        state = "wait"
        while state == "wait" and time.monotonic() < deadline and cache.is_reachable():
            batch.raise_if_cancelled()
            with cache.bypass_on_error():
                claim = {"holder": cache.holder, "size": self._size}
                reply = cache.endpoint.call("POST", f"/v1/leases/{self.name}", claim, REQUEST_TIMEOUT_SECONDS)
                state, self.checksum = reply["state"], reply.get("checksum", "")
        if state == "granted":
            self.has_lease = True
            cache.track_lease()
        return state == "present"

    def read(self) -> Iterator[bytes]:
        try:
            with self._cache.endpoint.request(
                "GET", f"/v1/files/{self.name}", timeout=REQUEST_TIMEOUT_SECONDS
            ) as response:
                while data := response.read(CHUNK_BYTES):
                    yield data
                if response.length != 0:
                    raise RetriableDownloadError("the cache's reply was truncated")
        except (OSError, HttpError) as error:
            raise RetriableDownloadError(str(error)) from None

    def enqueue_upload(self, path: Path, batch: DownloadBatch) -> None:
        """Transfers the lease to the upload thread."""
        if self.has_lease:
            with contextlib.suppress(OSError):
                self._cache.enqueue_upload(self.name, path)
                self.has_lease = False
            if batch.finished.is_set():
                self._cache.start_uploads()

    def release_lease(self) -> None:
        if self.has_lease:
            self.has_lease = False
            self._cache.release_lease(self.name)
