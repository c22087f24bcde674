"""Downloads one URL from the node cache or its source, with retries, then verifies it and unpacks an archive."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from kyarn.endpoint import FailedTry, call_with_retry
from kyarn.sidecar.localizer import disk, sources
from kyarn.sidecar.localizer.checksums import Checksum, combine_checksums
from kyarn.sidecar.localizer.directory_writer import DirectoryWriter
from kyarn.sidecar.localizer.download_batch import DownloadBatch
from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import BuildResult, LocalizableResource
from kyarn.sidecar.localizer.sources import (
    ReadStart,
    SourceContext,
    SourceDirectory,
    SourceFile,
    SourceObject,
    StreamedDirectory,
    Symlink,
)
lazy from kyarn.sidecar.localizer.archives import unpack_archive
lazy from kyarn.sidecar.localizer.cache_client import NodeCacheClient
lazy from kyarn.sidecar.localizer.tree_client import TreeCacheClient

RETRY_DELAYS_SECONDS = (0.2, 1.0, 2.0, 4.0, 8.0)
MAX_RETRY_AFTER_SECONDS = 30
STORE_OUTAGE_TIMEOUT_SECONDS = 600.0
"""How long a download retries kyarn's own store. The upload of outputs has the same timeout."""
STORE_MAX_RETRY_DELAY_SECONDS = 2.0


class _PartialFile:
    """A file that is being downloaded."""

    def __init__(self, path: Path, *, compute_sha256: bool) -> None:
        self._descriptor = disk.create_file(path)
        self._digest = hashlib.sha256() if compute_sha256 else None
        self.version: str | None = None
        self.checksum = Checksum()
        self.size = 0
        self.max_resumable_offset = 0

    def restart(self, version: str | None) -> None:
        self.version = version
        if self.size:
            os.ftruncate(self._descriptor, 0)
            os.lseek(self._descriptor, 0, os.SEEK_SET)
            self._digest = self._digest and hashlib.sha256()
            self.checksum = Checksum()
            self.size = 0

    def write(self, data: bytes) -> None:
        disk.write_all(self._descriptor, data)
        if self._digest:
            self._digest.update(data)
        self.checksum.update(data)
        self.size += len(data)
        if self.version:
            self.max_resumable_offset = max(self.max_resumable_offset, self.size)

    def get_sha256(self) -> str:
        return self._digest.hexdigest() if self._digest else ""

    def to_build_result(self) -> BuildResult:
        return BuildResult(self.version, self.size, str(self.checksum))

    def close(self) -> None:
        os.close(self._descriptor)


class Download:
    """The constructor queries the source, so that no cached copy is used without its authorization and version."""

    def __init__(
        self,
        resource: LocalizableResource,
        context: SourceContext,
        cache: NodeCacheClient | None,
        trees: TreeCacheClient | None,
        batch: DownloadBatch,
    ) -> None:
        self._trees = trees
        self._resource = resource
        self._cache = cache
        self._batch = batch
        self._source = source = self._call_with_retry(lambda: sources.find_source(resource.url or "", context))
        if resource.sha256 and not isinstance(source, SourceFile):
            raise LocalizationError("sha256 was given, but the source is a directory")
        _check_submitted_version(resource, source)
        self.version = _compute_directory_version(source, {}) if isinstance(source, SourceDirectory) else source.version

    def build(self, path: Path) -> BuildResult:
        if isinstance(self._source, SourceDirectory):
            return self._build_directory(self._source, path)
        if isinstance(self._source, StreamedDirectory):
            size = self._call_with_retry(partial(self._build_streamed_directory, self._source, path))
            return BuildResult(self.version, size, checksum="")
        is_archive = self._resource.type != "File"
        download_path = path.with_name(os.urandom(8).hex()) if is_archive else path
        fetched = self._share_or_fetch_file(self._source, download_path)
        if is_archive and not fetched.tree_name:
            fetched = fetched._replace(size=unpack_archive(download_path, path, self._resource, self._batch))
        if is_archive or fetched.tree_name:
            download_path.unlink(missing_ok=True)
        return fetched

    def _share_or_fetch_file(self, source_file: SourceFile, path: Path) -> BuildResult:
        """The result names a tree of the node's tree cache, or else the file is at `path`."""
        trees, resource = self._trees, self._resource
        if not (trees and (entry := trees.get_entry(source_file, resource))):
            return self._fetch_file(source_file, path)
        try:
            if entry.wait_until_cached(self._batch):
                return BuildResult(source_file.version, 0, entry.checksum, entry.name)
            if entry.has_lease and resource.visibility != "Public":
                self._cache = None  # only another namespace could use the file cache's copy
            fetched = self._fetch_file(source_file, path)
            is_storable = entry.has_lease and fetched.version == source_file.version
            if is_storable and trees.store(entry, path, resource, fetched.checksum):
                return fetched._replace(size=0, tree_name=entry.name)
            return fetched
        finally:
            entry.release_lease()

    def _build_directory(self, directory: SourceDirectory, path: Path) -> BuildResult:
        writer = DirectoryWriter(path)
        files: list[tuple[str, SourceFile, Path]] = []
        for name, entry in directory.items():
            if entry is None:
                writer.add_directory(name)
            elif isinstance(entry, Symlink):
                writer.add_symlink(name, entry.target)
            else:
                files.append((name, entry, Path(writer.prepare_file_path(name))))
        results: dict[str, BuildResult] = {}

        def fetch_entry(file: tuple[str, SourceFile, Path]) -> None:
            name, source_file, target = file
            try:
                results[name] = self._fetch_file(source_file, target)
            except FileExistsError:
                raise LocalizationError(f"the entry {name!r} is both a directory and a file") from None
            except LocalizationError as error:
                raise LocalizationError(f"{name!r}: {error}") from None

        self._batch.run_parallel(fetch_entry, files, abandon_threads=False)
        writer.finish()
        versions = {name: result.version for name, result in results.items()}
        checksums = {
            name: results[name].checksum if name in results else ascii(entry) for name, entry in directory.items()
        }
        size = sum(result.size for result in results.values())
        return BuildResult(_compute_directory_version(directory, versions), size, combine_checksums(checksums))

    def _build_streamed_directory(self, directory: StreamedDirectory, path: Path) -> int:
        disk.remove_tree(path)  # remains of an earlier try
        writer, size = DirectoryWriter(path), 0
        with contextlib.closing(directory.iter_entries()) as entries:
            for name, mode, content in entries:
                if content is None:
                    writer.add_directory(name)
                elif isinstance(content, Symlink):
                    writer.add_symlink(name, content.target)
                else:
                    with open(writer.create_file(name, mode), "wb") as file:
                        for chunk in content:
                            self._batch.raise_if_cancelled()
                            size += file.write(chunk)
        writer.finish()
        return size

    def _fetch_file(self, source_file: SourceFile, path: Path) -> BuildResult:
        resource = self._resource
        # The semaphore is acquired before any lease, so that a lease holder is always downloading and no two pods
        # deadlock.
        with (
            self._batch.download_semaphore,
            contextlib.closing(_PartialFile(path, compute_sha256=bool(resource.sha256))) as file,
        ):
            cache_entry = self._cache.get_entry(source_file, resource) if self._cache else None
            try:
                if cache_entry and cache_entry.wait_until_cached(self._batch):
                    file.restart(source_file.version)
                    with contextlib.suppress(RetriableDownloadError):
                        self._write_chunks(cache_entry.read(), file)
                        if file.get_sha256() == (resource.sha256 or ""):
                            return file.to_build_result()
                    file.restart(None)
                self._call_with_retry(
                    lambda: self._download_remainder(source_file, file), lambda: file.max_resumable_offset
                )
                resource.check_digest(file.get_sha256())
                if resource.timestamp and source_file.modified_ms is not None and file.version != source_file.version:
                    raise LocalizationError("it has changed since the job was submitted")
                if cache_entry and file.version == source_file.version:
                    cache_entry.enqueue_upload(path, self._batch)
                return file.to_build_result()
            finally:
                if cache_entry:
                    cache_entry.release_lease()

    def _download_remainder(self, source_file: SourceFile, file: _PartialFile) -> None:
        """Resumes at the end of `file` if the source still has the same version, and otherwise restarts."""
        with contextlib.closing(source_file.read(file.size if file.version else 0)) as stream:
            start = next(stream)
            assert isinstance(start, ReadStart)
            if not start.offset:
                file.restart(start.version)
            elif start.version != file.version:
                file.restart(None)
                raise RetriableDownloadError("the source changed while it was read")
            self._write_chunks(stream, file)

    def _write_chunks(self, chunks: Iterable[ReadStart | bytes], file: _PartialFile) -> None:
        for chunk in chunks:
            assert not isinstance(chunk, ReadStart)
            self._batch.raise_if_cancelled()
            file.write(chunk)

    def _call_with_retry[T](self, operation: Callable[[], T], get_progress: Callable[[], int] = lambda: 0) -> T:
        """Only consecutive failures count: a try that reaches a higher offset than any before restarts the count."""
        return call_with_retry(
            operation,
            is_retriable=lambda error: isinstance(error, RetriableDownloadError),
            get_delay=self._get_retry_delay,
            get_progress=get_progress,
            sleep=self._batch.sleep,
        )

    def _get_retry_delay(self, failure: FailedTry) -> float:
        """Raises LocalizationError at the retry limit: a timeout for kyarn's store, and a count for other sources."""
        error, failure_count, elapsed_seconds = failure
        assert isinstance(error, RetriableDownloadError)
        if self._resource.is_in_store and elapsed_seconds < STORE_OUTAGE_TIMEOUT_SECONDS:
            delay_seconds = min(0.2 * failure_count, STORE_MAX_RETRY_DELAY_SECONDS)
        elif not self._resource.is_in_store and failure_count <= len(RETRY_DELAYS_SECONDS):
            delay_seconds = RETRY_DELAYS_SECONDS[failure_count - 1]
        else:
            raise LocalizationError(f"{error} (tried {failure_count} times)") from None
        return max(delay_seconds, min(error.retry_after_seconds, MAX_RETRY_AFTER_SECONDS))


def _check_submitted_version(resource: LocalizableResource, source: SourceObject) -> None:
    """YARN's FSDownload compares only the modification time. The size is compared if the source has no such time."""
    modified_ms = None if isinstance(source, StreamedDirectory) else source.modified_ms
    if resource.timestamp and modified_ms is not None and modified_ms != resource.timestamp:
        raise LocalizationError(
            f"it has changed since the job was submitted: its timestamp was {resource.timestamp}, and is {modified_ms}"
        )
    if (
        resource.size
        and isinstance(source, SourceFile)
        and modified_ms is None
        and source.size not in {None, resource.size}
    ):
        raise LocalizationError(
            f"it has changed since the job was submitted: its size was {resource.size}, and is {source.size}"
        )


def _compute_directory_version(directory: SourceDirectory, fetched_versions: dict[str, str | None]) -> str | None:
    digest = hashlib.sha256()
    for name in sorted(directory):
        entry = directory[name]
        if not isinstance(entry, SourceFile):
            digest.update(ascii((name, entry)).encode())
        elif version := fetched_versions.get(name, entry.version):
            digest.update(ascii((name, version)).encode())
        else:
            return None
    return digest.hexdigest()
