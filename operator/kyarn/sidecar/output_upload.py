"""Uploads a container's $KYARN_OUTPUT_DIR as one tar archive, so that a rerun replaces it atomically."""

import stat
import tarfile
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from kyarn.endpoint import Endpoint, ExponentialBackoff, HttpError, call_with_retry
from kyarn.sidecar.output_tree import OutputError, OutputTree, OutputTreeEntry
from kyarn.store.models import SELF

RETRY_TIMEOUT_SECONDS = 600.0
_RETRY_BACKOFF = ExponentialBackoff(initial_seconds=0.25, max_seconds=5.0)
_PERMANENT_ERROR_STATUSES = (400, 403, 507)
_MAX_BUFFERED_BYTES = 1 << 20
_END_OF_ARCHIVE = bytes(2 * tarfile.BLOCKSIZE)


def upload_outputs(
    store: Endpoint,
    directory: Path,
    *,
    key: str,
    cancelled: threading.Event,
    volumes: Mapping[str, str],
    launch_time: float = 0,
) -> None:
    """Replaces the outputs under `key`, or deletes them if `directory` is empty or missing.

    `volumes` maps each mount path of `main` to the sidecar's path for it, and links are followed only within them.
    The store ignores the call if a container with a later `launch_time` has written that key.
    Blocks through an outage of the store of up to ten minutes. Raises OSError naming the cause.
    """
    tree = OutputTree(directory, volumes)
    path = f"/v1/applications/{SELF}/outputs?{urlencode({'key': key, 'launched': int(launch_time * 1000)})}"
    try:
        if entries := tree.list_entries():
            _retry_store_call(partial(_put_archive, store, path, tree, entries, cancelled), cancelled)
        else:
            _retry_store_call(partial(store.call, "DELETE", path), cancelled)
    except OutputError as error:
        raise OSError(str(error)) from error


def _is_retriable(error: Exception) -> bool:
    if isinstance(error, HttpError):
        return error.status not in _PERMANENT_ERROR_STATUSES
    return isinstance(error, OSError)


def _retry_store_call(call: Callable[[], object], cancelled: threading.Event) -> None:
    def sleep_unless_cancelled(seconds: float) -> None:
        if cancelled.wait(seconds):
            raise OutputError("the container was stopped")

    try:
        call_with_retry(
            call,
            is_retriable=_is_retriable,
            get_delay=_RETRY_BACKOFF,
            timeout_seconds=RETRY_TIMEOUT_SECONDS,
            sleep=sleep_unless_cancelled,
        )
    except (HttpError, OSError) as error:
        raise OutputError(error) from error


def _put_archive(
    store: Endpoint, path: str, tree: OutputTree, entries: list[OutputTreeEntry], cancelled: threading.Event
) -> None:
    members = map(_build_member, entries)
    size = len(_END_OF_ARCHIVE) + sum(
        len(_encode_header(member)) + member.size + len(_get_padding(member)) for member in members
    )
    blocks = _generate_archive(tree, entries, cancelled)
    if size > _MAX_BUFFERED_BYTES:
        store.call("GET", f"/v1/usage?room={size}")  # fails early if the archive exceeds the quota
    # A bytes body can be sent on a pooled connection, which saves a short task a TLS handshake.
    body = blocks if size > _MAX_BUFFERED_BYTES else b"".join(blocks)
    with store.request("PUT", path, body=body, headers={"Content-Length": str(size)}) as response:
        response.read()


def _generate_archive(tree: OutputTree, entries: list[OutputTreeEntry], cancelled: threading.Event) -> Iterator[bytes]:
    for entry in entries:
        member = _build_member(entry)
        yield _encode_header(member)
        if member.size:
            for block in tree.read_file(entry):
                if cancelled.is_set():
                    raise OutputError("the container was stopped")
                yield block
            yield _get_padding(member)
    yield _END_OF_ARCHIVE


def _build_member(entry: OutputTreeEntry) -> tarfile.TarInfo:
    member = tarfile.TarInfo(entry.name)
    member.mode = 0o755 if entry.status.st_mode & 0o100 else 0o644
    member.mtime = int(entry.status.st_mtime)
    if entry.link_target is not None:
        member.type, member.linkname = tarfile.SYMTYPE, entry.link_target
    elif stat.S_ISDIR(entry.status.st_mode):
        member.type = tarfile.DIRTYPE
    else:
        member.size = entry.status.st_size
    return member


def _encode_header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")


def _get_padding(member: tarfile.TarInfo) -> bytes:
    return bytes(-member.size % tarfile.BLOCKSIZE)
