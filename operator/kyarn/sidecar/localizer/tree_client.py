"""The sidecar's client of the node's tree cache (kyarn.treecache). After any failure, the pod copies its own files."""

import logging
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlencode

from kyarn.endpoint import Endpoint, HttpError
from kyarn.sidecar.localizer.cache_client import CacheEntry, NodeCacheClient
from kyarn.sidecar.localizer.local_resource import LocalizableResource
from kyarn.sidecar.localizer.sources import SourceFile

logger = logging.getLogger(__name__)

MIN_SHARED_BYTES = 1 << 20
"""A smaller file is copied sooner than it is shared."""
DISK_TIMEOUT_SECONDS = 600.0
"""For the requests that unpack or link a tree."""


class TreeCacheClient:
    def __init__(self, endpoint: Endpoint, pod_uid: str, directory: Path) -> None:
        """`directory` is the pod's read-only view of the cache."""
        self._leases = NodeCacheClient(endpoint, spool_directory=directory)
        self._endpoint = endpoint
        self._pod_uid = pod_uid
        self.directory = directory
        self._view: Mapping[str, str] | None = {}

    def get_entry(self, source_file: SourceFile, resource: LocalizableResource) -> CacheEntry | None:
        if not resource.may_share or (source_file.size or 0) < MIN_SHARED_BYTES:
            return None
        return self._leases.get_entry(source_file, resource, _build_options(resource))

    def store(self, entry: CacheEntry, path: Path, resource: LocalizableResource, checksum: str) -> bool:
        """Sends the downloaded source in `path`, and returns whether the cache has made a tree of it."""
        query = urlencode(_build_options(resource) | {"checksum": checksum}, errors="surrogatepass")
        target = f"/v1/trees/{entry.name}{'&' if '?' in entry.name else '?'}{query}"
        try:
            with path.open("rb") as file:
                headers = {"Content-Length": str(os.fstat(file.fileno()).st_size)}
                with self._endpoint.request("PUT", target, body=file, headers=headers, timeout=DISK_TIMEOUT_SECONDS):
                    return True
        except (OSError, HttpError) as error:
            logger.warning("the tree cache did not store %s: %s", resource.file_name, error)
            return False

    def update_view(self, tree_names: Mapping[str, str]) -> bool:
        """Takes the tree of each link name, or an empty string for one that the pod has itself. False on failure."""
        view = tree_names if any(tree_names.values()) else {}
        if view != self._view:
            self._view = None
            try:
                self._endpoint.call("PUT", f"/v1/views/{self._pod_uid}", view, DISK_TIMEOUT_SECONDS)
            except (OSError, HttpError) as error:
                logger.warning("the tree cache did not link this pod's files: %s", error)
                return False
            self._view = view
        # The pod's mount may be of a directory that has been removed since.
        return all(os.path.lexists(self.directory / name) for name in view)


def _build_options(resource: LocalizableResource) -> dict[str, str]:
    """What determines a tree, apart from its source."""
    return {
        "type": resource.type,
        "pattern": resource.pattern or "",
        "fileName": resource.file_name,
        "environment": resource.environment_name,
    }
