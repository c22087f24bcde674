"""hdfs URLs, read by hdfs-native, which needs no JVM."""

import contextlib
import os
import queue
import re
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import Any

from hdfs_native import Client, FileStatus

from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import split_url
from kyarn.sidecar.localizer.sources import (
    CHUNK_BYTES,
    ReadStart,
    ReadStream,
    SourceContext,
    SourceDirectory,
    SourceFile,
)
from kyarn.sidecar.localizer.sources.hdfs_settings import read_settings

CALL_TIMEOUT_SECONDS = 60.0
FAILOVER_TIMEOUT_SECONDS = 20.0
"""How long one NameNode of a nameservice may take to answer before the next is tried."""
_DEFAULT_PORT = ":8020"
_USER_VARIABLE = "HADOOP_USER_NAME"
_client_creation_lock = threading.Lock()


def find(url: str, context: SourceContext) -> SourceFile | SourceDirectory:
    _, authority, path = split_url(url)
    if "@" in authority:
        raise LocalizationError(f"an hdfs URL takes no login; set {_USER_VARIABLE}")
    settings = read_settings(context)
    if not authority:
        scheme, authority, _ = split_url(settings.get("fs.defaultFS", ""))
        if scheme != "hdfs":
            raise LocalizationError("it names no NameNode, and HADOOP_CONF_DIR on a mounted volume gives none")
    # Hadoop's FileContext appends the default port to a nameservice too; hdfs-native would treat that as a host.
    if f"dfs.ha.namenodes.{authority.removesuffix(_DEFAULT_PORT)}" in settings:
        authority = authority.removesuffix(_DEFAULT_PORT)
    elif ":" not in authority:
        authority += _DEFAULT_PORT
    path = re.sub("/+", "/", path).rstrip("/") or "/"
    user = (context.read_credential("username") or context.env.get(_USER_VARIABLE) or "kyarn").strip()
    with _client_creation_lock:
        file_system = _get_file_system(user, authority, tuple(settings.items()))
    client, status = file_system.get_status(path)
    with _open_library_caller() as call:
        if not status.isdir:
            call(client.read, path)  # unlike the status, this needs read permission
            return _to_source_file(file_system, status)
        directory = SourceDirectory()
        directory.modified_ms = status.modification_time
        entries = client.list_status(path, recursive=True)
        while entry := call(next, entries, None):
            name = entry.path.removeprefix(path).lstrip("/")
            directory.add(name, None if entry.isdir else _to_source_file(file_system, entry))
        return directory


class _HdfsFileSystem:
    """One user's access to a NameNode or a nameservice."""

    def __init__(self, user: str, authority: str, settings: dict[str, str]) -> None:
        self.authority = authority
        self._user = user
        self._settings = settings
        self._namenodes_key = f"dfs.ha.namenodes.{authority}"
        self._failing_since: float | None = None

    def get_status(self, path: str) -> tuple[Client, FileStatus]:
        """Also returns the client, which is then connected to the active NameNode as this user."""
        namenodes = self._settings.get(self._namenodes_key, "")
        timeout = FAILOVER_TIMEOUT_SECONDS if "," in namenodes else None
        try:
            with _process_user.switch_to(self._user), _open_library_caller(timeout) as call:
                with _client_creation_lock:
                    client = _get_client(self._user, self.authority, tuple(self._settings.items()))
                status = call(client.get_file_info, path)
        except RetriableDownloadError as error:
            if timeout:
                self._prepare_failover(namenodes, error)
            raise
        self._failing_since = None
        return client, status

    def _prepare_failover(self, namenodes: str, error: RetriableDownloadError) -> None:
        # hdfs-native skips a NameNode that refuses connections or is in standby, but not one that never responds.
        first_namenode, _, other_namenodes = namenodes.partition(",")
        self._settings[self._namenodes_key] = f"{other_namenodes},{first_namenode}"
        # No NameNode is active during a failover, which can outlast the localizer's default backoff.
        self._failing_since = self._failing_since or time.monotonic()
        error.retry_after_seconds = 2 + 3 * (time.monotonic() - self._failing_since)


@lru_cache(maxsize=16)
def _get_file_system(user: str, authority: str, settings: tuple[tuple[str, str], ...]) -> _HdfsFileSystem:
    return _HdfsFileSystem(user, authority, dict(settings))


@lru_cache(maxsize=16)
def _get_client(_user: str, authority: str, settings: tuple[tuple[str, str], ...]) -> Client:
    """Cached, because the library shares DataNode connections among clients, and a read on one hangs if the client that
    opened it is garbage-collected meanwhile.

    `_user` is only part of the cache key.
    """
    return Client(f"hdfs://{authority}", dict(settings))


class _ProcessUser:
    """The library reads the user name only from the process environment, so two users cannot connect concurrently."""

    def __init__(self) -> None:
        self._name: str | None = None
        self._connecting_count = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def switch_to(self, name: str) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: name == self._name or not self._connecting_count)
            if name != self._name:
                os.putenv(_USER_VARIABLE, name)  # does not change os.environ, from which launches inherit
                self._name = name
            self._connecting_count += 1
        try:
            yield
        finally:
            with self._changed:
                self._connecting_count -= 1
                self._changed.notify_all()


_process_user = _ProcessUser()


@contextlib.contextmanager
def _open_library_caller(timeout: float | None = None) -> Iterator[Callable[..., Any]]:
    """Yields a function that calls the library with a timeout, and translates the library's errors.

    The library has no timeouts, so calls run in a thread that can be abandoned. Its asynchronous client is not an
    alternative, because dropping one can deadlock the interpreter.
    """
    calls: queue.SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = queue.SimpleQueue()

    def run_calls() -> None:
        for result, function in iter(calls.get, None):
            try:
                result.set_result(function())
            except BaseException as error:  # a Rust panic is not an Exception
                result.set_exception(error if isinstance(error, Exception) else RuntimeError(str(error)))

    def call(function: Callable[..., Any], *arguments: object) -> Any:
        result: Future[Any] = Future()
        calls.put((result, partial(function, *arguments)))
        return result.result(timeout or CALL_TIMEOUT_SECONDS)

    threading.Thread(target=run_calls, daemon=True).start()
    try:
        yield call
    except TimeoutError:
        _get_client.cache_clear()  # the cached connection may be half-open
        raise RetriableDownloadError("HDFS did not answer in time") from None
    except FileNotFoundError:
        raise LocalizationError("no such file or directory in HDFS") from None
    except LocalizationError:
        raise
    except Exception as error:
        text = re.split(r"\\n|\n", str(error))[0][:300]  # a Java stack trace follows
        is_permanent = isinstance(error, PermissionError | ValueError) or re.search("AccessControl|SASL|GSSAPI", text)
        raise (LocalizationError if is_permanent else RetriableDownloadError)(f"HDFS: {text}") from None
    finally:
        calls.put(None)


def _format_version(status: FileStatus) -> str:
    return f"{status.modification_time} {status.length}"


def _to_source_file(file_system: _HdfsFileSystem, status: FileStatus) -> SourceFile:
    identity, read = f"hdfs://{file_system.authority}{status.path}", partial(_read_file, file_system, status.path)
    return SourceFile(identity, _format_version(status), status.length, read, modified_ms=status.modification_time)


def _read_file(file_system: _HdfsFileSystem, path: str, offset: int) -> ReadStream:
    client, status = file_system.get_status(path)
    with _open_library_caller() as call:
        reader = call(client.read, path)
        # The status lags behind a file that is still being written.
        version = _format_version(status) if len(reader) == status.length else None
        offset = offset if offset < len(reader) else 0
        yield ReadStart(offset, version)
        if len(reader):
            packets = reader.read_range_stream(offset, len(reader) - offset)
            while data := call(_gather_packets, packets):
                yield data
        if version and _format_version(call(client.get_file_info, path)) != version:
            raise RetriableDownloadError(f"{path} changed while it was read")


def _gather_packets(packets: Iterator[bytes]) -> bytes:
    data = bytearray()
    while len(data) < 4 * CHUNK_BYTES and (packet := next(packets, None)) is not None:
        data += packet
    return bytes(data)
