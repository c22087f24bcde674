"""Keeps a worker's downloaded segments on disk, so that it downloads equal large arguments once."""

from __future__ import annotations

from collections import OrderedDict
from functools import partial
from pathlib import Path

from kyarn.client.worker.protocol import SALT_BYTES, Call
from kyarn.store.client import StoreClient
from kyarn.store.relay_client import retry_as_worker

MAX_UNUSED_BYTES = 1 << 30


def list_digests(call: Call) -> list[str]:
    return [segment for segment in (*call.function, *call.arguments) if isinstance(segment, str)]


class PayloadCache:
    """Each file in `directory` is one segment, and is named by the SHA-256 of its upload."""

    def __init__(self, store: StoreClient, directory: Path) -> None:
        self.directory = directory
        self._store = store
        self._sizes: OrderedDict[str, int] = OrderedDict()  # least recently used first

    def has_segments(self, call: Call) -> bool:
        # An earlier call may have emptied the work directory.
        return all((self.directory / digest).exists() for digest in list_digests(call))

    def fetch_segments(self, call: Call) -> None:
        if not (digests := list_digests(call)):
            return
        for digest in digests:
            self._sizes.pop(digest, None)
        unused_bytes = sum(self._sizes.values())
        while unused_bytes > MAX_UNUSED_BYTES:
            digest, size = self._sizes.popitem(last=False)
            (self.directory / digest).unlink(missing_ok=True)
            unused_bytes -= size
        for digest in digests:
            path = self.directory / digest
            if not path.exists():
                retry_as_worker(partial(self._download_segment, digest))
            self._sizes[digest] = path.stat().st_size

    def _download_segment(self, digest: str) -> None:
        self.directory.mkdir(exist_ok=True)
        temporary = self.directory / "partial"
        with temporary.open("wb") as file:
            file.writelines(self._store.get_upload(digest))
            file.truncate(file.tell() - SALT_BYTES)
        temporary.rename(self.directory / digest)
