"""The HTTP client for kyarn's own services, and the retry loop for its calls.

It is shipped into users' images: standard library only, Python 3.9.
"""

from __future__ import annotations

import errno
import http.client
import json
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import IO, Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

TOKEN_HEADER = "X-Kyarn-Token"  # the API server's proxy strips Authorization
DEFAULT_TIMEOUT_SECONDS = 60.0
_INITIAL_CONNECT_TIMEOUT_SECONDS = 0.5
_MAX_IDLE_CONNECTIONS = 8
_SEND_BLOCK_BYTES = 256 * 1024
_MAX_ERROR_BODY_BYTES = 64 * 1024
# These can come only from the socket, whereas other errors while sending may be from the file that is the body.
_NETWORK_ERRNOS = (errno.EHOSTDOWN, errno.EHOSTUNREACH, errno.ENETDOWN, errno.ENETRESET, errno.ENETUNREACH)

T = TypeVar("T")


class HttpError(Exception):
    """The response has a status of 300 or more. `body` is its JSON object, or empty."""

    def __init__(self, status: int, message: str, body: dict[str, Any] | None = None) -> None:
        super().__init__(status, message, body)
        self.status = status
        self.message = message
        self.body = body or {}

    def __str__(self) -> str:
        return f"{self.message} (HTTP {self.status})"


class Endpoint:
    """A service's URL and token, with a pool of keep-alive connections. It is thread-safe.

    `ca` is PEM text. `connect`, if given, replaces the direct connection to `url`: it returns a connection and the
    headers to send on it. Every request must be idempotent, because one that fails on a stale pooled connection is sent
    again.
    """

    def __init__(
        self,
        url: str,
        token: str,
        ca: str | None = None,
        *,
        connect: Callable[[], tuple[http.client.HTTPConnection, Mapping[str, str]]] | None = None,
    ) -> None:
        self.url = url.rstrip("/")
        self.token = token
        self._url_parts = urlsplit(self.url)
        self._ca = ca
        self._ssl_context: ssl.SSLContext | None = None
        self._connect = connect or self._create_connection
        self._idle_connections: list[tuple[http.client.HTTPConnection, Mapping[str, str]]] = []
        self._lock = threading.Lock()

    @contextmanager
    def request(
        self,
        method: str,
        path: str,
        *,
        body: bytes | IO[bytes] | Iterable[bytes] | None = None,
        headers: Mapping[str, str] | None = None,
        timeout: float = DEFAULT_TIMEOUT_SECONDS,
    ) -> Iterator[http.client.HTTPResponse]:
        """Yields the response, to be read as a stream. `timeout` applies to each socket operation, in seconds.

        Every connection failure, including a truncated response, is a ConnectionError or a TimeoutError.
        """
        # A streamed body cannot be sent twice, so it never uses a pooled connection, which may be stale.
        idle_connection = self._pop_idle_connection() if body is None or isinstance(body, bytes) else None
        connection, connection_headers = idle_connection or self._connect()
        is_reusable = False
        try:
            request_headers = {TOKEN_HEADER: self.token, **(headers or {})}
            target = self._url_parts.path + path
            try:
                response = _send_request(
                    connection, method, target, body, {**connection_headers, **request_headers}, timeout
                )
            except ConnectionError:
                if not idle_connection:
                    raise
                connection.close()
                connection, connection_headers = self._connect()
                response = _send_request(
                    connection, method, target, body, {**connection_headers, **request_headers}, timeout
                )
            with response:
                if response.status >= 300:
                    error = _read_http_error(response)
                    # After a 401, the credentials in `connection_headers` may have expired.
                    is_reusable = response.isclosed() and body is None and response.status != 401
                    raise error
                if response.length is None and not response.chunked:
                    # http.client accepts headers that are truncated, and would then report an empty body.
                    raise ConnectionError("the reply has neither a Content-Length nor chunked encoding")
                yield response
                is_reusable = response.length == 0 or (response.isclosed() and response.length is None)
        finally:
            if not (is_reusable and self._add_idle_connection(connection, connection_headers)):
                connection.close()

    def call(self, method: str, path: str, json_body: Any = None, timeout: float = DEFAULT_TIMEOUT_SECONDS) -> Any:
        """Sends `json_body` and returns the parsed JSON response, or None if the response is empty."""
        body = None if json_body is None else json.dumps(json_body, separators=(",", ":")).encode()
        headers = {"Content-Type": "application/json"} if body else {}
        with self.request(method, path, body=body, headers=headers, timeout=timeout) as response:
            text = response.read()
        try:
            return json.loads(text) if text else None
        except ValueError as error:
            # A proxy can end its own reply normally although the service's was truncated.
            raise ConnectionError(f"the reply to {method} {path} is not complete JSON: {error}") from error

    def close(self) -> None:
        """Closes the idle connections. The endpoint can still be used."""
        while idle_connection := self._pop_idle_connection():
            idle_connection[0].close()

    def _create_connection(self) -> tuple[http.client.HTTPConnection, Mapping[str, str]]:
        if self._url_parts.scheme == "http":
            connection = http.client.HTTPConnection(self._url_parts.netloc)
        else:
            self._ssl_context = self._ssl_context or ssl.create_default_context(cadata=self._ca)
            connection = http.client.HTTPSConnection(self._url_parts.netloc, context=self._ssl_context)
        connection._create_connection = _open_socket  # type: ignore[attr-defined]
        return connection, {}

    def _pop_idle_connection(self) -> tuple[http.client.HTTPConnection, Mapping[str, str]] | None:
        with self._lock:
            return self._idle_connections.pop() if self._idle_connections else None

    def _add_idle_connection(
        self, connection: http.client.HTTPConnection, connection_headers: Mapping[str, str]
    ) -> bool:
        with self._lock:
            if connection.sock is None or len(self._idle_connections) >= _MAX_IDLE_CONNECTIONS:
                return False
            self._idle_connections.append((connection, connection_headers))
            return True


class TokenRenewingEndpoint(Endpoint):
    """An Endpoint that calls `fetch_token` before a request if its token is older than `renew_interval_seconds`.

    An error of `fetch_token` is raised from that request.
    """

    def __init__(
        self,
        url: str,
        token: str,
        ca: str | None = None,
        *,
        fetch_token: Callable[[], str],
        renew_interval_seconds: float,
        connect: Callable[[], tuple[http.client.HTTPConnection, Mapping[str, str]]] | None = None,
    ) -> None:
        self._fetch_token = fetch_token
        self._renew_interval_seconds = renew_interval_seconds
        super().__init__(url, token, ca, connect=connect)

    @property
    def token(self) -> str:
        # Uses the wall clock, because the monotonic clock does not advance while a laptop is suspended.
        if time.time() - self._token_time > self._renew_interval_seconds:
            self.token = self._fetch_token()
        return self._token

    @token.setter
    def token(self, token: str) -> None:
        self._token, self._token_time = token, time.time()


class FailedTry(NamedTuple):
    """The latest of a series of consecutive failures in `call_with_retry`."""

    error: Exception
    failure_count: int  # 1 for the first failure of the series
    elapsed_seconds: float  # since the first failure of the series


class ExponentialBackoff:
    """A `get_delay` for `call_with_retry`: the delay starts at `initial_seconds` and doubles up to `max_seconds`."""

    def __init__(self, initial_seconds: float, max_seconds: float) -> None:
        self.initial_seconds = initial_seconds
        self.max_seconds = max_seconds

    def __call__(self, failure: FailedTry) -> float:
        doubling_count = min(failure.failure_count - 1, 64)  # bounded, so that the float cannot overflow
        return min(self.initial_seconds * 2.0**doubling_count, self.max_seconds)


def call_with_retry(
    operation: Callable[[], T],
    *,
    is_retriable: Callable[[Exception], bool],
    get_delay: Callable[[FailedTry], float],
    timeout_seconds: float | None = None,
    on_retry: Callable[[FailedTry], object] | None = None,
    get_progress: Callable[[], int] = lambda: 0,
    sleep: Callable[[float], object] | None = None,
) -> T:
    """Calls `operation` until it returns, and returns its result.

    An error is raised unchanged if `is_retriable` rejects it, or if `timeout_seconds` (None: no limit) have passed
    since the first of the consecutive failures. Otherwise the next try follows `on_retry(failure)` and
    `sleep(get_delay(failure))`; `sleep` defaults to `time.sleep`. Any callback may raise to end the loop.

    The failure count and the timeout restart whenever `get_progress()` has changed since the previous failure.
    """
    last_progress, failure_count, first_failure_time = None, 0, 0.0
    while True:
        try:
            return operation()
        except Exception as error:
            if not is_retriable(error):
                raise
            if (progress := get_progress()) != last_progress:
                last_progress, failure_count, first_failure_time = progress, 0, time.monotonic()
            failure_count += 1
            elapsed_seconds = time.monotonic() - first_failure_time
            if timeout_seconds is not None and elapsed_seconds >= timeout_seconds:
                raise
            # No local keeps the FailedTry: through the traceback, it would form a reference cycle with this frame.
            if on_retry:
                on_retry(FailedTry(error, failure_count, elapsed_seconds))
            delay_seconds = get_delay(FailedTry(error, failure_count, elapsed_seconds))
        (sleep or time.sleep)(delay_seconds)


class _Response(http.client.HTTPResponse):
    """Translates errors in the read methods themselves, since a caller may read outside `Endpoint.request`'s block."""

    def read(self, amt: int | None = None) -> bytes:
        with _translate_errors():
            data = super().read(amt)
        if amt is not None and len(data) < amt:
            self._require_complete()
        return data

    def readline(self, limit: int = -1) -> bytes:  # type: ignore[override]
        with _translate_errors():
            line = super().readline(limit)
        if len(line) != limit and not line.endswith(b"\n"):
            self._require_complete()
        return line

    def _require_complete(self) -> None:
        if self.length:
            raise ConnectionError(f"the reply was truncated: {self.length} bytes are missing")


@contextmanager
def _translate_errors(*, sending: bool = False) -> Iterator[None]:
    """Raises every error of http.client, ssl and socket as ConnectionError or TimeoutError."""
    try:
        yield
    except (ConnectionError, TimeoutError):
        raise
    except socket.timeout as error:  # a subclass of TimeoutError only since Python 3.10
        raise TimeoutError(str(error)) from error
    except http.client.HTTPException as error:
        raise ConnectionError(f"the reply was truncated or invalid: {error!r}") from error
    except OSError as error:
        if sending and not isinstance(error, ssl.SSLError) and error.errno not in _NETWORK_ERRNOS:
            raise
        raise ConnectionError(str(error)) from error


def _open_socket(address: tuple[str, int], timeout: float, _source_address: object) -> socket.socket:
    """Connects within `timeout` seconds, with a new socket after each of a growing series of shorter timeouts.

    conntrack keeps sending a socket's SYNs to the Service endpoint first chosen, even after that pod is deleted.
    """
    deadline, connect_timeout = time.monotonic() + timeout, _INITIAL_CONNECT_TIMEOUT_SECONDS
    while True:
        remaining_seconds = deadline - time.monotonic()
        try:
            connected_socket = socket.create_connection(address, max(min(connect_timeout, remaining_seconds), 0.001))
        except socket.timeout:
            if remaining_seconds <= connect_timeout:
                raise
            connect_timeout *= 1.5
        else:
            connected_socket.settimeout(timeout)
            return connected_socket


def _send_request(
    connection: http.client.HTTPConnection,
    method: str,
    target: str,
    body: bytes | IO[bytes] | Iterable[bytes] | None,
    headers: dict[str, str],
    timeout: float,
) -> http.client.HTTPResponse:
    connection.timeout = timeout
    connection.blocksize = _SEND_BLOCK_BYTES
    connection.response_class = _Response
    with _translate_errors():
        if connection.sock is None:
            connection.connect()  # which sets TCP_NODELAY
        connection.sock.settimeout(timeout)
    with _translate_errors(sending=True):
        try:
            connection.request(method, target, body, headers)
        except (BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
            # A service that rejects a large body may close the connection early. Its error response is more specific
            # than the socket error.
            with suppress(OSError, http.client.HTTPException):
                response = connection.getresponse()
                if response.status >= 400:
                    return response
            raise
    with _translate_errors():
        return connection.getresponse()


def _read_http_error(response: http.client.HTTPResponse) -> HttpError:
    text = response.read(_MAX_ERROR_BODY_BYTES).decode(errors="replace").strip()
    with suppress(ValueError):
        body = json.loads(text)
        if isinstance(body, dict):
            return HttpError(response.status, str(body.get("message") or response.reason), body)
    return HttpError(response.status, text[:500] or response.reason)
