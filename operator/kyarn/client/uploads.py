"""Uploads local files and directories, and builds their entries for `spec.files`."""

import os
import re
import stat
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO
from urllib.parse import quote

from kyarn.api.constants import ARCHIVE_NAME_PATTERN, Json
from kyarn.client import upload_archive
from kyarn.client.errors import Invalid
from kyarn.client.models import DIRECTORY_ARCHIVE_NAME
from kyarn.client.service_proxy import translate_errors
from kyarn.store.client import StoreClient
from kyarn.store.models import MAX_OBJECT_BYTES
from kyarn.store.retries import retry_transient

_MIN_DECLARED_BYTES = 16 << 20
_ARCHIVE_STORAGE_FACTOR = 4
"""An archive and its content, at the compression ratio of a typical Python environment."""

ProgressCallback = Callable[[str, int, int], None]
"""Called with the step ("packing" or "uploading"), the completed bytes and the total bytes."""


def upload_path(store: StoreClient, path: Path, name: str | None, progress: ProgressCallback | None) -> Json:
    def create_progress_counter(step: str, total_bytes: int) -> Callable[[int], None]:
        completed_bytes = 0

        def add_bytes(byte_count: int) -> None:
            nonlocal completed_bytes
            completed_bytes += byte_count
            if progress:
                progress(step, completed_bytes, total_bytes)

        return add_bytes

    def upload_file(file: IO[bytes]) -> str:
        size = file.seek(0, os.SEEK_END)
        with translate_errors("store"):
            return retry_transient(lambda: store.put_upload(file, create_progress_counter("uploading", size)))

    file_status = path.stat()
    if stat.S_ISDIR(file_status.st_mode):
        entries = upload_archive.scan_directory(path)
        size = _check_size(path, sum(entry.size for entry in entries))
        # The archive is written to disk, because its digest is needed before the upload. /tmp is often in memory.
        with tempfile.TemporaryFile(dir=_get_temporary_directory()) as archive:
            upload_archive.write_archive(path, entries, archive, create_progress_counter("packing", size))
            size += archive.tell()
            digest = upload_file(archive)
        name = name or ("*" if path.resolve() == Path.cwd() else Path(os.path.abspath(path)).name)
        return _build_file_entry(name, digest, DIRECTORY_ARCHIVE_NAME, size) | {"type": "Archive"}
    if not stat.S_ISREG(file_status.st_mode):
        raise Invalid(f"{path} is neither a regular file nor a directory", "save it to a file first")
    _check_size(path, file_status.st_size)
    with path.open("rb") as file:
        storage_bytes = file_status.st_size * (
            _ARCHIVE_STORAGE_FACTOR if re.search(ARCHIVE_NAME_PATTERN, path.name) else 1
        )
        return _build_file_entry(name or path.name, upload_file(file), path.name, storage_bytes)


def _build_file_entry(name: str, digest: str, file_name: str, storage_bytes: int) -> Json:
    # Private visibility lets the next application on the same node use the node's cached copy.
    url = f"kyarn://uploads/{digest}/{quote(file_name, errors='replace')}"
    storage = {"storage": f"{storage_bytes >> 20}Mi"} if storage_bytes >= _MIN_DECLARED_BYTES else {}
    return {"name": name, "url": url, "visibility": "Private", **storage}


def _check_size(path: Path, size: int) -> int:
    if size > MAX_OBJECT_BYTES:
        raise Invalid(f"{path} is over the limit of {MAX_OBJECT_BYTES >> 30} GiB for an upload", "give it by URL")
    return size


def _get_temporary_directory() -> str | None:
    return None if os.environ.get("TMPDIR") or not os.access("/var/tmp", os.W_OK) else "/var/tmp"
