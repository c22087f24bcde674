"""Uploads a map task's output to the node's shuffle service, which serves it after this pod is deleted."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path

from kyarn.endpoint import Endpoint, HttpError, call_with_retry
from kyarn.hadoop import shuffle
from kyarn.sidecar import safe_files

# Long enough for the cache's process to restart, and within a pod's grace period.
RETRY_TIMEOUT_SECONDS = 20.0
_BLOCK_BYTES = 1 << 20


def upload_map_outputs(cache: Endpoint, directory: Path, token: str) -> None:
    """Sends each finished <map>/file.out in the directory. Blocks, and raises OSError naming the cause.

    `token` is the launch's service data, in base64.
    """
    with ExitStack() as stack:
        try:
            root = stack.enter_context(safe_files.open_root(directory))
        except FileNotFoundError:
            return
        for map_id in os.listdir(root):
            if re.fullmatch(shuffle.MAP_ID_PATTERN, map_id) and (records := _read_index_records(root, map_id)):
                _upload_map(cache, root, map_id, records, token)


def _read_index_records(root: int, map_id: str) -> bytes | None:
    """The index is written last, so a complete index shows that the map's output is complete. None otherwise."""
    try:
        with safe_files.open_file(root, f"{map_id}/file.out.index") as (descriptor, status):
            if status.st_size > shuffle.MAX_INDEX_BYTES:
                raise OSError(f"{map_id} has output for more than {shuffle.MAX_REDUCERS:,} reducers")
            return shuffle.extract_index_records(os.pread(descriptor, status.st_size, 0))
    except FileNotFoundError:
        return None


def _read_blocks(descriptor: int, size: int) -> Iterator[bytes]:
    return (os.pread(descriptor, min(size - start, _BLOCK_BYTES), start) for start in range(0, size, _BLOCK_BYTES))


def _upload_map(cache: Endpoint, root: int, map_id: str, records: bytes, token: str) -> None:
    path = f"/v1/shuffle/{map_id}?reducers={len(records) // shuffle.INDEX_RECORD.size}"
    with safe_files.open_file(root, f"{map_id}/file.out") as (descriptor, status):
        headers = {shuffle.JOB_TOKEN_HEADER: token, "Content-Length": str(len(records) + status.st_size)}

        def send_request() -> None:
            body = chain([records], _read_blocks(descriptor, status.st_size))
            with cache.request("PUT", path, body=body, headers=headers):
                pass

        try:
            call_with_retry(
                send_request,
                is_retriable=lambda error: isinstance(error, OSError),
                get_delay=lambda _: 0.5,
                timeout_seconds=RETRY_TIMEOUT_SECONDS,
            )
        except HttpError as error:
            raise OSError(f"the node's cache refused it: {error}") from error
        except OSError as error:
            raise OSError(f"the node's cache cannot be reached: {error}") from error
