"""The store's backend: a directory or an S3 bucket. No other module depends on which."""

import asyncio
import os
import re
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from datetime import timedelta
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from obstore.exceptions import BaseError, NotFoundError
from obstore.store import LocalStore, S3Store

NOT_FOUND_ERRORS = (FileNotFoundError, NotFoundError)
STORAGE_ERRORS = (OSError, BaseError)
PART_BYTES = 8 << 20  # S3 accepts at most 10,000 parts, of 5 MiB or more
_DELETE_BATCH_SIZE = 1000
_STAGED_FILE_SUFFIX = re.compile(r"#\d+$")


class ObjectInfo(NamedTuple):
    key: str
    size: int
    version: str


class ObjectStorage:
    """Writes are atomic, and durable when `put` returns."""

    def __init__(self, url: str) -> None:
        url_parts = urlsplit(url)
        self._directory: Path | None = None
        self._store: LocalStore | S3Store
        if url_parts.scheme == "file":
            self._directory = Path(url_parts.path)
            self._store = LocalStore(self._directory, automatic_cleanup=True, mkdir=True)
        elif url_parts.scheme == "s3":
            self._store = S3Store.from_url(
                url,
                # Plain HTTP is used only if the configured endpoint has an http URL.
                client_options={"allow_http": True, "timeout": timedelta(seconds=120)},
                # The store's clients retry too, and must get the error before their own timeout.
                retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=15)},
            )
        else:
            raise ValueError(f"the store's URL must begin with file:// or s3://, not {url_parts.scheme or url!r}")

    def remove_staged_files(self) -> None:
        """Deletes the temporary files of writes that a crash interrupted, which listings omit.

        Call it before serving.
        """
        if self._directory:
            for directory, _, names in os.walk(self._directory):
                for name in filter(_STAGED_FILE_SUFFIX.search, names):
                    Path(directory, name).unlink()

    async def put(self, key: str, content: bytes | AsyncIterable[bytes]) -> str:
        """Returns the object's version. If iterating `content` raises, nothing is stored."""
        result = await self._store.put_async(key, content, chunk_size=PART_BYTES, max_concurrency=2)
        if self._directory:
            await asyncio.to_thread(_fsync_with_parent, self._directory / key)
        return result["e_tag"] or ""

    async def get(self, key: str, size: int | None = None) -> bytes:
        """The object, or its first `size` bytes."""
        result = await self._store.get_async(key, options={"range": (0, size)} if size else None)
        return (await result.bytes_async()).to_bytes()

    async def stream(self, key: str) -> tuple[int, AsyncIterator[bytes]]:
        """The size and bytes of one version of an object that is not empty.

        Each part is a separate request, so that a slow reader causes no timeout.
        """
        result = await self._store.get_async(key, options={"range": (0, PART_BYTES)})
        size, version = result.meta["size"], result.meta["e_tag"]
        first_part = [(await result.bytes_async()).to_bytes()]

        async def iter_parts() -> AsyncIterator[bytes]:
            yield first_part.pop()
            for start in range(PART_BYTES, size, PART_BYTES):
                part = await self._store.get_async(
                    key, options={"range": (start, min(size, start + PART_BYTES)), "if_match": version}
                )
                yield (await part.bytes_async()).to_bytes()

        return size, iter_parts()

    async def scan(self, prefix: str) -> AsyncIterator[ObjectInfo]:
        async for page in self._store.list(prefix, chunk_size=1000):
            for metadata in page:
                yield ObjectInfo(metadata["path"], metadata["size"], metadata["e_tag"] or "")

    async def list_directories(self, prefix: str) -> list[str]:
        listing = await self._store.list_with_delimiter_async(prefix)
        return [directory.rstrip("/").rpartition("/")[2] for directory in listing["common_prefixes"]]

    async def delete(self, keys: list[str]) -> None:
        """Missing keys are ignored."""
        batch_size = 1 if self._directory else _DELETE_BATCH_SIZE  # on a volume, a missing file would end its batch
        for batch_start in range(0, len(keys), batch_size):
            try:
                await self._store.delete_async(keys[batch_start : batch_start + batch_size])
            except NOT_FOUND_ERRORS:
                continue


async def run_concurrently[T](
    items: Iterable[T], process_item: Callable[[T], Awaitable[None]], concurrency: int
) -> None:
    """Runs `process_item` on up to `concurrency` items at a time. The first error cancels the rest, and is raised."""
    remaining_items = iter(items)

    async def run_worker() -> None:
        for item in remaining_items:
            await process_item(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(concurrency):
                group.create_task(run_worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


def _fsync_with_parent(path: Path) -> None:
    for target in (path, path.parent):
        descriptor = os.open(target, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
