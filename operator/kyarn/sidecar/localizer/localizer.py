"""Manages a slot's local copies of files, and the links to them that each launch needs."""

import contextlib
import hashlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kyarn.sidecar.localizer import disk
from kyarn.sidecar.localizer.checksums import Checksum, combine_checksums, hash_values
from kyarn.sidecar.localizer.download_batch import DownloadBatch
from kyarn.sidecar.localizer.errors import (
    DiskError,
    LocalizationCancelledError,
    LocalizationError,
    translate_disk_errors,
)
from kyarn.sidecar.localizer.local_resource import BuildResult, LocalizableResource, normalize_link_name
from kyarn.sidecar.localizer.work_tree import WORK_TREE_NAME, WorkTree, check_link_names, hardlink_tree
lazy from kyarn.api.sidecar_protocol import LocalResourceSpec
lazy from kyarn.endpoint import Endpoint
lazy from kyarn.sidecar.localizer.archives import unpack_archive
lazy from kyarn.sidecar.localizer.cache_client import NodeCacheClient
lazy from kyarn.sidecar.localizer.download import Download
lazy from kyarn.sidecar.localizer.sources import SourceContext
lazy from kyarn.sidecar.localizer.sources.volume import VolumeResolver
lazy from kyarn.sidecar.localizer.tree_client import TreeCacheClient

# Limits on the copies that a slot keeps although its current container does not use them.
MAX_UNUSED_BYTES = 1 << 30
MAX_UNUSED_COPIES = 256

BuildFunction = Callable[[Path], BuildResult]
"""Creates a resource at the given path."""
ConfirmVersions = Callable[[Mapping[str, str], threading.Event], list[str]]
"""Takes checksums by source hash, and returns the hashes for which the application has a different checksum."""


class _LocalCopy(NamedTuple):
    path: Path
    version: str | None
    size: int
    checksum: str
    tree_name: str = ""


class _ViewError(Exception):
    """The tree cache has lost a tree, or has terminated."""


class Localizer:
    """Serves the containers of one slot, which run one after another."""

    def __init__(
        self,
        root: Path,
        *,
        volumes: Mapping[str, str],
        cache: Endpoint | None,
        store: Endpoint | None,
        trees: TreeCacheClient | None = None,
    ) -> None:
        self._trees = trees
        self._may_share = trees is not None
        self._root = root
        self._volumes = volumes
        self._store = store
        self._cache_endpoint = cache
        self._cache: NodeCacheClient | None = None
        self._copies: dict[LocalizableResource, _LocalCopy] = {}  # least recently used first
        self._work_tree = WorkTree(root, root / WORK_TREE_NAME, hardlink_tree)
        self._launch_lock = threading.Lock()
        self._lock = threading.Lock()

    def localize(
        self,
        files: Sequence[LocalResourceSpec],
        env: Mapping[str, str],
        cancelled: threading.Event,
        confirm: ConfirmVersions | None = None,
    ) -> dict[str, Path]:
        """Returns the target of each link name. The paths are valid until the next call."""
        links = [(normalize_link_name(file["name"]), LocalizableResource.from_json(file)) for file in files]
        if self._may_share:
            with contextlib.suppress(_ViewError):
                return self._localize_links(
                    [(link, _allow_sharing(link, resource)) for link, resource in links], env, cancelled, confirm
                )
            self._may_share = False
        return self._localize_links(links, env, cancelled, confirm)

    def _localize_links(
        self,
        links: list[tuple[str, LocalizableResource]],
        env: Mapping[str, str],
        cancelled: threading.Event,
        confirm: ConfirmVersions | None,
    ) -> dict[str, Path]:
        link_names = {resource: link for link, resource in reversed(links)}
        remote_resources = [resource for resource in reversed(link_names) if resource.url is not None]
        batch = DownloadBatch(cancelled)
        copies: dict[LocalizableResource, _LocalCopy] = {}

        def localize_resource(resource: LocalizableResource) -> None:
            with _add_error_context(resource.describe(link_names[resource])):
                batch.raise_if_cancelled()
                is_local = resource.url is None
                copies[resource] = (
                    self._localize_local(resource, batch) if is_local else self._localize_remote(resource, env, batch)
                )

        with self._launch_lock:
            try:
                self._evict_unused_copies(link_names)
                for resource in link_names:
                    if resource.url is None:
                        localize_resource(resource)
                if remote_resources:
                    self._connect_cache()
                    batch.run_parallel(localize_resource, remote_resources, abandon_threads=True)
            finally:
                with self._lock:
                    batch.finished.set()
                if self._cache:
                    self._cache.start_uploads()
            if confirm:
                _check_versions(copies, link_names, confirm, cancelled)
            if cancelled.is_set():
                raise LocalizationCancelledError
            sources = _expand_wildcards(links, {resource: copy.path for resource, copy in copies.items()})
            shared_paths = self._link_shared_trees(
                dict.fromkeys(sources, "")
                | {link: name for link, resource in links if (name := copies[resource].tree_name)}
            )
            with translate_disk_errors():
                return self._work_tree.update_links(sources | shared_paths) | shared_paths

    def _link_shared_trees(self, tree_names: Mapping[str, str]) -> dict[str, Path]:
        """Returns the path of each shared link. Each tree links to the other's entries, so all remain siblings."""
        if not (self._may_share and self._trees):
            return {}
        if not self._trees.update_view(tree_names):
            raise _ViewError
        return {link: self._trees.directory / link for link, name in tree_names.items() if name}

    def clear_shared_trees(self) -> bool:
        """Returns whether the pod's view of the tree cache is empty."""
        return self._trees is None or self._trees.update_view({})

    def close(self, timeout: float) -> None:
        """Waits until the node cache has what this slot downloaded, so that a short-lived pod still fills it."""
        if self._cache:
            self._cache.close(timeout)

    def _connect_cache(self) -> None:
        if self._cache_endpoint and not self._cache:
            self._cache = NodeCacheClient(self._cache_endpoint, spool_directory=self._root)

    def _localize_local(self, resource: LocalizableResource, batch: DownloadBatch) -> _LocalCopy:
        if resource.mounted is not None:
            return self._localize_mounted(resource, Path(resource.mounted), batch)
        data = (resource.content or "").encode()
        resource.check_digest(hashlib.sha256(data).hexdigest())
        if resource.type != "File":
            raise LocalizationError(f"content is text, so it cannot have type {resource.type}")
        return self._get_or_build_copy(
            resource, "content", lambda path: BuildResult("content", _write_file(path, data), ""), batch
        )

    def _localize_mounted(self, resource: LocalizableResource, source: Path, batch: DownloadBatch) -> _LocalCopy:
        """A ConfigMap is copied, since the kubelet updates it in place. A Secret is linked, and so stays in memory."""
        if source.is_dir():
            if resource.sha256:
                raise LocalizationError("sha256 was given, but the source is a directory")
            # The kubelet swaps ..data for each update, so keys read through one target belong together.
            snapshot = (source / "..data").resolve() if (source / "..data").is_dir() else source
            data_by_key = {path.name: path.read_bytes() for path in snapshot.iterdir() if path.is_file()}
            checksum = combine_checksums({name: str(Checksum(data)) for name, data in data_by_key.items()})

            def write_copy(path: Path) -> int:
                disk.make_directory(path)
                return sum(_write_file(path / name, data) for name, data in data_by_key.items())

        elif source.is_file():
            data = source.read_bytes()
            resource.check_digest(hashlib.sha256(data).hexdigest())
            checksum = str(Checksum(data))

            def write_copy(path: Path) -> int:
                return (
                    _write_file(path, data)
                    if resource.type == "File"
                    else unpack_archive(source, path, resource, batch)
                )

        else:
            raise LocalizationError(f"its ConfigMap or Secret has no key {source.name!r}")
        is_config_map = (resource.origin or "").startswith("configMap/")
        if not is_config_map and (resource.type == "File" or source.is_dir()):
            return _LocalCopy(source, checksum, 0, checksum)
        return self._get_or_build_copy(
            resource, checksum, lambda path: BuildResult(checksum, write_copy(path), checksum), batch
        )

    def _localize_remote(
        self, resource: LocalizableResource, env: Mapping[str, str], batch: DownloadBatch
    ) -> _LocalCopy:
        if resource.is_upload and (existing_copy := self._copies.get(resource)):
            return existing_copy  # uploads are content-addressed, so the store need not confirm the copy
        with contextlib.ExitStack() as cleanup:
            context = SourceContext(env, resource.credentials_dir, VolumeResolver(self._volumes), self._store, cleanup)
            download = Download(resource, context, self._cache, self._trees, batch)
            return self._get_or_build_copy(resource, download.version, download.build, batch)

    def _get_or_build_copy(
        self, resource: LocalizableResource, version: str | None, build: BuildFunction, batch: DownloadBatch
    ) -> _LocalCopy:
        """Returns the existing copy if it has `version`, or builds one.

        A copy is registered only when it is complete.
        """
        with self._lock:
            batch.raise_if_cancelled()  # an abandoned thread must not touch what a later launch uses
            existing_copy = self._copies.pop(resource, None)
            if existing_copy and version is not None and existing_copy.version == version:
                self._copies[resource] = existing_copy
                return existing_copy
        if existing_copy:
            disk.remove_tree(existing_copy.path.parent)
        path = self._root / os.urandom(8).hex() / resource.file_name
        self._root.mkdir(parents=True, exist_ok=True)
        try:
            disk.make_directory(path.parent)
            new_copy = _LocalCopy(path, *build(path))
            with self._lock:
                batch.raise_if_cancelled()
                self._copies[resource] = new_copy
        except BaseException:
            disk.remove_tree(path.parent)
            raise
        return new_copy

    def _evict_unused_copies(self, link_names: Mapping[LocalizableResource, str]) -> None:
        unused_bytes = unused_count = 0
        for resource, copy in reversed(list(self._copies.items())):
            if resource in link_names:
                continue
            if copy.version is None or unused_bytes + copy.size > MAX_UNUSED_BYTES or unused_count >= MAX_UNUSED_COPIES:
                disk.remove_tree(self._copies.pop(resource).path.parent)
            else:
                unused_bytes, unused_count = unused_bytes + copy.size, unused_count + 1


def _allow_sharing(link: str, resource: LocalizableResource) -> LocalizableResource:
    """A wildcard is expanded before the view exists, so it needs the pod's own copy."""
    if resource.url is None or link.rpartition("/")[2] == "*":
        return resource
    return resource._replace(may_share=True, environment_name=link if resource.activate else "")


def _write_file(path: Path, data: bytes) -> int:
    with open(disk.create_file(path), "wb") as file:
        return file.write(data)


def _check_versions(
    copies: Mapping[LocalizableResource, _LocalCopy],
    links: Mapping[LocalizableResource, str],
    confirm: ConfirmVersions,
    cancelled: threading.Event,
) -> None:
    resources = {
        hash_values(resource.url, resource.origin or resource.mounted): resource
        for resource in copies
        if resource.needs_version_check
    }
    for key in confirm({key: copies[resource].checksum for key, resource in resources.items()}, cancelled):
        subject = resources[key].describe(links[resources[key]])
        raise LocalizationError(
            f"{subject}: it has changed since the application first read it. "
            "An application uses one version of each file, so submit it again to use the new one"
        )


@contextlib.contextmanager
def _add_error_context(subject: str) -> Iterator[None]:
    # `from None` drops the cause: a library's message may quote a URL or a header, and tracebacks are logged.
    try:
        with translate_disk_errors():
            yield
    except LocalizationCancelledError:
        raise
    except DiskError as error:
        raise DiskError(f"{subject}: {error}") from None
    except LocalizationError as error:
        raise LocalizationError(f"{subject}: {error}") from None
    except Exception as error:
        raise LocalizationError(f"{subject}: unexpected {type(error).__name__}") from None


def _expand_wildcards(
    links: list[tuple[str, LocalizableResource]], paths: Mapping[LocalizableResource, Path]
) -> dict[str, Path]:
    """Replaces each final `*` by the entries of its directory. An explicitly named link takes precedence."""
    explicit_links: dict[str, Path] = {}
    wildcard_links: list[tuple[str, Path]] = []
    for link, resource in links:
        path = paths[resource]
        if link.rpartition("/")[2] != "*":
            _add_link(explicit_links, link, path)
        elif path.is_dir():
            # Entries that start with two dots are internal to the kubelet's atomic updates.
            entries = [name for name in sorted(os.listdir(path)) if not (resource.mounted and name.startswith(".."))]
            wildcard_links += [(link[:-1] + name, path / name) for name in entries]
        else:
            raise LocalizationError(f"{resource.describe(link)}: a name that ends in * needs a directory or an archive")
    result = dict(explicit_links)
    for link, path in wildcard_links:
        if link not in explicit_links:
            _add_link(result, link, path)
    check_link_names(result)
    return result


def _add_link(links: dict[str, Path], link: str, path: Path) -> None:
    if links.setdefault(link, path) != path:
        raise LocalizationError(f"two different files have the link name {link!r}")
