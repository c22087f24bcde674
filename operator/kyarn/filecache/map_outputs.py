"""Map outputs on this node's disk, as APPLICATION/JOB.SECRET/MAP. They survive a restart of this process.

Unlike cached files they cannot be fetched again, so nothing is evicted: above the limit, new ones are rejected.
A file holds the number of reducers, the index's records, and then the data.
"""

import asyncio
import collections
import contextlib
import os
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from kyarn.filecache.lru_cache import InsufficientStorageError
from kyarn.hadoop.shuffle import INDEX_RECORD, JobToken

# A job is an application, and each of its attempts may have a different secret.
MAX_SECRETS_PER_APPLICATION = 32
# YARN's default, and also the kubelet's eviction threshold.
MIN_FREE_DISK_FRACTION = 0.1
_OVERHEAD_BYTES = 4096
_REDUCER_COUNT = struct.Struct(">Q")
_TEMPORARY_DIRECTORY = ".trash"


class Partition(NamedTuple):
    path: Path
    offset: int
    stored_size: int
    raw_size: int


class MapOutputStore:
    def __init__(self, directory: Path, limit_bytes: int) -> None:
        self._root = directory
        self._limit_bytes = limit_bytes
        self._directories_by_job_id: dict[str, dict[Path, JobToken]] = {}
        self._directories_by_application: dict[str, dict[Path, JobToken]] = {}
        self._bytes_by_application: collections.Counter[str] = collections.Counter()
        self._incoming_bytes = 0
        self._upload_counts: collections.Counter[Path] = collections.Counter()
        shutil.rmtree(directory / _TEMPORARY_DIRECTORY, ignore_errors=True)
        (directory / _TEMPORARY_DIRECTORY).mkdir(parents=True)
        for job_directory in directory.glob("*/*"):
            job, _, secret = job_directory.name.partition(".")
            self._register_job(job_directory.parent.name, JobToken(job, bytes.fromhex(secret)))
            self._bytes_by_application[job_directory.parent.name] += sum(
                path.stat().st_size + _OVERHEAD_BYTES for path in job_directory.iterdir()
            )

    def get_used_bytes(self) -> int:
        return self._bytes_by_application.total()

    def list_applications(self) -> list[str]:
        return list(self._directories_by_application)

    def get_job_directories(self, job_id: str) -> dict[Path, JobToken]:
        """Any application may use any job id, so only the secret determines which directory a reducer may read."""
        return self._directories_by_job_id.get(job_id, {})

    def is_receiving(self, path: Path) -> bool:
        return path in self._upload_counts

    def _register_job(self, application: str, job: JobToken) -> Path:
        job_directory = self._root / application / f"{job.id}.{job.secret.hex()}"
        job_directories = self._directories_by_application.get(application, {})
        if job_directory not in job_directories:
            if len(job_directories) >= MAX_SECRETS_PER_APPLICATION:
                raise InsufficientStorageError(
                    f"an application may keep the output of {MAX_SECRETS_PER_APPLICATION} jobs at most"
                )
            job_directory.mkdir(parents=True, exist_ok=True)
            self._directories_by_application.setdefault(application, {})[
                job_directory
            ] = self._directories_by_job_id.setdefault(job.id, {})[job_directory] = job
        return job_directory

    def _check_free_space(self, size: int) -> None:
        if self._bytes_by_application.total() + self._incoming_bytes + size > self._limit_bytes:
            raise InsufficientStorageError(
                f"this node keeps {self._limit_bytes} bytes of map output at most (cache.shuffleSize)"
            )
        disk = shutil.disk_usage(self._root)
        if disk.free - size < disk.total * MIN_FREE_DISK_FRACTION:
            raise InsufficientStorageError(f"less than {MIN_FREE_DISK_FRACTION:.0%} of this node's disk would be free")

    @contextlib.contextmanager
    def receive_file(
        self, application: str, job: JobToken, map_id: str, reducer_count: int, size: int
    ) -> Iterator[BinaryIO]:
        """Yields a file for the index records and the data. Reducers see it once this block exits without an error."""
        path = self._register_job(application, job) / map_id
        charged_bytes = _REDUCER_COUNT.size + size + _OVERHEAD_BYTES
        self._check_free_space(charged_bytes)
        temporary_path = self._root / _TEMPORARY_DIRECTORY / os.urandom(16).hex()
        self._incoming_bytes += charged_bytes
        self._upload_counts[path] += 1
        try:
            with temporary_path.open("xb") as file:
                file.write(_REDUCER_COUNT.pack(reducer_count))
                yield file
            # A retried upload keeps the first copy, which a reducer may be reading.
            if not path.exists():
                temporary_path.rename(path)
                self._bytes_by_application[application] += charged_bytes
        finally:
            temporary_path.unlink(missing_ok=True)
            self._incoming_bytes -= charged_bytes
            self._upload_counts -= collections.Counter([path])

    async def remove(self, application: str) -> None:
        if (job_directories := self._directories_by_application.pop(application, None)) is None:
            return
        for job_directory, job in job_directories.items():
            del self._directories_by_job_id[job.id][job_directory]
            if not self._directories_by_job_id[job.id]:
                del self._directories_by_job_id[job.id]
        del self._bytes_by_application[application]
        temporary_path = (self._root / application).rename(self._root / _TEMPORARY_DIRECTORY / os.urandom(16).hex())
        await asyncio.to_thread(shutil.rmtree, temporary_path, ignore_errors=True)


def find_partition(path: Path, reducer: int) -> Partition | None:
    """None if the map output is missing, or its index has no valid record for `reducer`."""
    try:
        with path.open("rb", buffering=0) as file:
            (reducer_count,) = _REDUCER_COUNT.unpack(file.read(_REDUCER_COUNT.size))
            if reducer >= reducer_count:
                return None
            offset, raw_size, stored_size = INDEX_RECORD.unpack(
                os.pread(file.fileno(), INDEX_RECORD.size, file.tell() + reducer * INDEX_RECORD.size)
            )
            offset += _REDUCER_COUNT.size + reducer_count * INDEX_RECORD.size
            is_valid = offset + stored_size <= os.fstat(file.fileno()).st_size and raw_size < 1 << 63
            return Partition(path, offset, stored_size, raw_size) if is_valid else None
    except FileNotFoundError, struct.error:
        return None
