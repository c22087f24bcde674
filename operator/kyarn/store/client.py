"""The store's client. It is shipped into users' images: standard library only, Python 3.9."""

from __future__ import annotations

import hashlib
import io
import posixpath
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import IO
from urllib.parse import quote, urlencode

from kyarn.endpoint import Endpoint
from kyarn.store.archives import OutputEntry, read_archive, write_entry
from kyarn.store.log_reader import LogReader
from kyarn.store.models import (
    MAX_OUTPUT_KEYS,
    SELF,
    LogFile,
    Output,
    Piece,
    Selection,
    StoredApplication,
    StoredContainer,
)
from kyarn.store.retries import retry_transient

__all__ = ["SELF", "LogFile", "Output", "Piece", "Selection", "StoreClient", "StoredApplication", "StoredContainer"]

_BLOCK_BYTES = 1 << 20
_SELECT_ALL = Selection()
_MAX_LINK_HOPS = 40


class StoreClient:
    """One namespace's logs, uploads and outputs. `application` is always an Application's UID, or SELF.

    A rejected request raises HttpError (507 for a full quota), and a network failure ConnectionError or TimeoutError.
    """

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    def applications(self, name_or_id: str | None = None) -> list[StoredApplication]:
        """The applications that have stored data, including deleted ones, newest first."""
        query = urlencode({"find": name_or_id} if name_or_id else {})
        return [StoredApplication(**record) for record in self.endpoint.call("GET", f"/v1/applications?{query}")]

    def find(self, name_or_id: str) -> StoredApplication | None:
        """The newest application of that name or id."""
        return next(iter(self.applications(name_or_id)), None)

    def find_related(self, application_id: str) -> list[StoredApplication]:
        """The application of that id, those that it continues, and those that continue it, in no order."""
        query = urlencode({"find": application_id, "related": "true"})
        return [StoredApplication(**record) for record in self.endpoint.call("GET", f"/v1/applications?{query}")]

    def add_continued(self, application: str, continued_id: str) -> None:
        """Records that `application` reruns the failures of the application whose id is `continued_id`."""
        self.endpoint.call(
            "PUT", f"{_build_application_path(application)}/continues/{quote(continued_id, safe='')}", timeout=5
        )

    def delete(self, application: str) -> None:
        """Removes an application's logs, outputs and owned uploads now, to free quota.

        If it is still running, a task that needs the deleted outputs fails.
        """
        self.endpoint.call("DELETE", _build_application_path(application), timeout=600)

    def delete_logs(self, application: str) -> None:
        """Removes the logs stored so far, and keeps the outputs."""
        self.endpoint.call("DELETE", f"{_build_application_path(application)}/logs", timeout=600)

    def usage(self) -> tuple[int, int]:
        """The bytes that the namespace uses, and its quota."""
        reply = self.endpoint.call("GET", "/v1/usage")
        return reply["used"], reply["quota"]

    def containers(self, application: str, selection: Selection = _SELECT_ALL) -> list[StoredContainer]:
        """The containers that match `selection`, sorted by attempt, then master first, then by id."""
        return self._create_log_reader(application, selection).fetch_changes()

    def logs(
        self,
        application: str,
        selection: Selection = _SELECT_ALL,
        *,
        tail_lines: int | None = None,
        tail_bytes: int | None = None,
        follow: Callable[[], bool] | None = None,
    ) -> Iterator[Piece]:
        """Yields the logs that match `selection`, by container and then by file. An empty file yields no piece.

        `tail_lines` and `tail_bytes` apply to each file. `follow` returns whether the application is still running, and
        is called about once a second. New data is yielded until it has returned False and the last data has arrived.
        """
        if (tail_lines or 0) < 0 or (tail_bytes or 0) < 0:
            raise ValueError("the length of a tail cannot be negative")
        return self._create_log_reader(application, selection).read(tail_lines, tail_bytes, follow)

    def upload_size(self, sha256: str) -> int | None:
        """None if there is no such upload. Unless the token is read-only, this restarts its retention period."""
        size: int | None = self.endpoint.call("GET", f"{_build_upload_path(sha256)}/size")
        return size

    def put_upload(
        self, source: bytes | IO[bytes], progress: Callable[[int], None] | None = None, *, owner: str | None = None
    ) -> str:
        """Stores bytes, or a seekable file from its start, unless the store has that content. Returns its SHA-256.

        `progress` is called with the size of each block sent. If `owner` is given, a new upload belongs to that
        application until another caller requests it: it is kept while the application exists, or until
        `delete_owned_uploads`.
        """
        file = io.BytesIO(source) if isinstance(source, bytes) else source
        file.seek(0)
        digest, size = hashlib.sha256(), 0
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
            size += len(block)
        sha256 = digest.hexdigest()
        query = f"?{urlencode({'owner': owner})}" if owner else ""
        if self.endpoint.call("GET", f"{_build_upload_path(sha256)}/size{query}") == size:
            return sha256

        def iter_blocks() -> Iterator[bytes]:
            file.seek(0)
            for block in _read_exact_blocks(file, size, OSError("the file shrank while it was being uploaded")):
                yield block
                if progress:
                    progress(len(block))

        if size > _BLOCK_BYTES:
            # A proxy may drop an error response that arrives during the request body, so check the quota first.
            self.endpoint.call("GET", f"/v1/usage?room={size}")
        headers = {"Content-Length": str(size)}
        with self.endpoint.request(
            "PUT", _build_upload_path(sha256) + query, body=iter_blocks(), headers=headers
        ) as reply:
            reply.read()
        return sha256

    def get_upload(self, sha256: str) -> Iterator[bytes]:
        """Yields an upload's content in blocks. A missing upload raises HttpError 404."""
        with self.endpoint.request("GET", _build_upload_path(sha256)) as response:
            # If a proxy has dropped the Content-Length, only the digest shows that the reply is complete.
            digest = hashlib.sha256() if response.length is None else None
            while block := response.read(_BLOCK_BYTES):
                if digest:
                    digest.update(block)
                yield block
            if digest and digest.hexdigest() != sha256.lower():
                raise _build_truncation_error()

    def delete_upload(self, sha256: str) -> None:
        self.endpoint.call("DELETE", _build_upload_path(sha256))

    def delete_owned_uploads(self, application: str) -> None:
        """Removes the uploads whose `owner` is `application`, except those that another caller has requested."""
        self.endpoint.call("DELETE", f"{_build_application_path(application)}/uploads")

    def outputs(self, application: str = SELF, prefix: str = "") -> list[Output]:
        """One entry for each container whose key is `prefix`, or begins with it and a slash."""
        path = f"{_build_application_path(application)}/outputs?{urlencode({'prefix': prefix.strip('/')})}"
        return [Output(*entry) for entry in self.endpoint.call("GET", path)]

    def output_files(self, application: str = SELF, prefix: str = "") -> Iterator[tuple[str, str, int, IO[bytes]]]:
        """Each regular file as (key, name, mode, content). Read the content before taking the next."""
        entries = self.read_entries(application, [output.key for output in self.outputs(application, prefix)])
        return ((entry.key, entry.name, entry.mode, entry.content) for entry in entries if entry.content is not None)

    def read_entries(self, application: str, keys: list[str]) -> Iterator[OutputEntry]:
        """The files, links and empty directories under each of `keys`. Read a file before taking the next entry."""
        for _, entries in self._read_archives(application, keys):
            yield from entries

    def read_output(self, application: str, key: str, name: str) -> bytes:
        """One file, following links. An unknown key is HttpError 404, and an unknown name FileNotFoundError."""
        data, links = self._read_member(application, key, name)
        if data is None and (resolved := _resolve_links(name, links)) != name:
            data, _ = self._read_member(application, key, resolved)
        if data is None:
            raise FileNotFoundError(f"the outputs of {key} have no file {name}")
        return data

    def delete_outputs(self, application: str, key: str) -> None:
        self.endpoint.call("DELETE", f"{_build_application_path(application)}/outputs?{urlencode({'key': key})}")

    def download_outputs(self, application: str, directory: Path, prefix: str = "") -> list[Path]:
        """Writes each entry to `directory`/<its key without `prefix`>/<its name>, and returns those paths."""
        keys = [output.key for output in retry_transient(partial(self.outputs, application, prefix))]
        prefix_length = len(prefix.strip("/"))
        return self.download_keys(application, {key: directory / key[prefix_length:].lstrip("/") for key in keys})

    def download_keys(self, application: str, directories: Mapping[str, Path]) -> list[Path]:
        """Writes each key's outputs to its directory. After an outage it resumes at the key that was interrupted."""
        completed: dict[str, list[Path]] = {}

        def download_remaining() -> None:
            for key, entries in self._read_archives(application, [key for key in directories if key not in completed]):
                completed[key] = [write_entry(directories[key], entry) for entry in entries]

        retry_transient(download_remaining, get_progress=lambda: len(completed))
        return [path for paths in completed.values() for path in paths]

    def _read_member(self, application: str, key: str, name: str) -> tuple[bytes | None, dict[str, str]]:
        """The regular file `name` if there is one, and the target of every link."""
        data, links = None, {}
        for entry in self.read_entries(application, [key]):
            if entry.link_target is not None:
                links[entry.name] = entry.link_target
            elif entry.content is not None and entry.name == name:
                data = entry.content.read()
        return data, links

    def _read_archives(self, application: str, keys: list[str]) -> Iterator[tuple[str, Iterator[OutputEntry]]]:
        """Each key with its entries, which must be exhausted before the next key is taken."""
        for batch_start in range(0, len(keys), MAX_OUTPUT_KEYS):
            batch = keys[batch_start : batch_start + MAX_OUTPUT_KEYS]
            path = f"{_build_application_path(application)}/outputs/read"
            with self.endpoint.request("POST", path, body="\n".join(batch).encode()) as response:
                for key in batch:
                    line = response.readline(32)
                    if not line.endswith(b"\n") or not line[:-1].isdigit():
                        raise _build_truncation_error()
                    yield key, read_archive(key, response, int(line))
                response.read()

    def _create_log_reader(self, application: str, selection: Selection) -> LogReader:
        return LogReader(self.endpoint, f"{_build_application_path(application)}/logs", selection)


def _resolve_links(name: str, links: Mapping[str, str]) -> str:
    """`name` with every link in it resolved. A loop is left unresolved."""
    for _ in range(_MAX_LINK_HOPS):
        link = next((link for link in links if f"{name}/".startswith(f"{link}/")), None)
        if link is None:
            break
        name = posixpath.normpath(posixpath.join(posixpath.dirname(link), links[link]) + name[len(link) :])
    return name


def _read_exact_blocks(file: IO[bytes], size: int, eof_error: OSError) -> Iterator[bytes]:
    while size:
        block = file.read(min(size, _BLOCK_BYTES))
        if not block:
            raise eof_error
        size -= len(block)
        yield block


def _build_truncation_error() -> OSError:
    return ConnectionError("the store's reply was truncated")


def _build_application_path(uid: str) -> str:
    return f"/v1/applications/{quote(uid, safe='')}"


def _build_upload_path(sha256: str) -> str:
    return f"/v1/uploads/{quote(sha256.lower(), safe='')}"
