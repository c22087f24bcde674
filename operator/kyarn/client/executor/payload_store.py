"""Pickles an Executor's functions and arguments, and uploads their large segments to the store."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from functools import partial

from kyarn.client.worker import serialization
from kyarn.client.worker.protocol import SALT_BYTES, Payload
from kyarn.endpoint import HttpError
from kyarn.store.client import StoreClient
from kyarn.store.relay_client import OUTAGE_TIMEOUT_SECONDS
from kyarn.store.retries import retry_transient

MAX_INLINE_BYTES = 160 * 1024  # for each payload; the first and the last frame usually fit
_LARGE_BLOCK_BYTES = 1 << 20
_MAX_MERGED_BYTES = 8 << 20


def _merge_blocks(blocks: list[bytes]) -> Iterator[bytes]:
    """Yields a pickle's segments, such that a large argument gives the same ones beside different small arguments.

    The small arguments are usually in the first and the last block, so those are not merged, and neither is a buffer.
    Pickling each argument by itself would duplicate the objects that two arguments share.
    """
    merged = bytearray()
    for index, block in enumerate(blocks):
        is_separate = index in (0, len(blocks) - 1) or len(block) >= _LARGE_BLOCK_BYTES
        if merged and (is_separate or len(merged) >= _MAX_MERGED_BYTES):
            yield bytes(merged)
            merged.clear()
        if is_separate:
            yield block
        else:
            merged += block


class PayloadStore:
    def __init__(self, store: StoreClient, application: str) -> None:
        self._store = store
        self._application = application
        self._salt = os.urandom(SALT_BYTES)
        self._has_uploads = False
        self._uploaded_digests: set[str] = set()

    def store_payload(self, value: object) -> Payload:
        payload: list[bytes | str] = list(_merge_blocks(serialization.dump_blocks(value, record_globals=True)))
        inline_bytes = 0
        # The smallest segments stay inline.
        for index in sorted(range(len(payload)), key=lambda index: len(payload[index])):
            segment = payload[index]
            inline_bytes += len(segment)
            if inline_bytes > MAX_INLINE_BYTES and isinstance(segment, bytes):
                payload[index] = self._upload_segment(segment)
        return payload

    def _upload_segment(self, segment: bytes) -> str:
        digest = hashlib.sha256(segment)
        digest.update(self._salt)
        if (sha256 := digest.hexdigest()) not in self._uploaded_digests:
            self._has_uploads = True
            upload = partial(self._store.put_upload, segment + self._salt, owner=self._application)
            self._uploaded_digests.add(retry_transient(upload, OUTAGE_TIMEOUT_SECONDS))
        return sha256

    def delete_uploads(self, timeout: float | None) -> None:
        """Retries through an outage of up to `timeout` seconds, and then only logs a warning."""
        if not self._has_uploads:
            return
        try:
            retry_transient(partial(self._store.delete_owned_uploads, self._application), timeout)
        except (HttpError, OSError) as error:
            import logging

            logging.getLogger("kyarn").warning(
                "The Executor's arguments remain in the store (%s); `kyarn logs NAME --delete` frees them.", error
            )
