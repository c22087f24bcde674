"""The user's Kubernetes API client. The SDK and the CLI make all their API calls through this module.

It does not use the `kubernetes` library's generated API, because importing that and building its models takes longer
than the calls themselves.
"""

import http.client
import json
import math
import random
import socket
import ssl
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any
from urllib.parse import quote, urlencode

import urllib3

from kyarn.api.constants import API_VERSION, MAX_SPEC_BYTES, Json
from kyarn.client.errors import Conflict, Forbidden, Invalid, KyarnError, NotFound, NotInstalled, Unavailable
from kyarn.kube.config import DEFAULT_PORTS, load_config
from kyarn.kube.credentials import CredentialError
from kyarn.kube.kubeconfig import ConfigError
from kyarn.kube.pagination import build_next_page_query
from kyarn.kube.transport import READ_TIMEOUT_SECONDS, Transport, describe_cause, encode_headers
lazy from kyarn.kube.port_forward import HandshakeError, open_port_forward

PAGE_SIZE = 1000
WATCH_SECONDS = 30
OUTAGE_TIMEOUT_SECONDS = 300
MAX_REQUEST_BYTES = 3 << 20  # fixed in the API server, which may close the connection before its 413 can be read

_TABLE_MEDIA_TYPE = "application/json;as=Table;v=v1;g=meta.k8s.io"
_CHECK_CONTEXT_HINT = "check `kubectl config get-contexts`, or give --context or --kubeconfig"
# Only the message identifies the size limits of etcd and of its client: both have status 500.
_SIZE_ERROR_MESSAGES = ("etcdserver: request is too large", "message larger than max")


class KubeClient:
    """Connects to the cluster of a kubeconfig context or, without one, to the cluster it runs in. Thread-safe."""

    def __init__(self, *, context: str | None = None, kubeconfig: str | None = None) -> None:
        self.context, self._kubeconfig = context, kubeconfig
        self._log_in()

    def _log_in(self) -> None:
        """Loads the credentials, always for the initial context.

        `kubectl config use-context` must not switch a running client to another cluster.
        """
        with _translate_login_errors():
            config = load_config(self.context, self._kubeconfig)
            transport = Transport(config)
            transport.authenticator.get_identity()
        self._transport = transport
        self.server, self.namespace, self.context = config.server, config.namespace, config.context

    @staticmethod
    def build_path(
        plural: str, namespace: str | None = None, name: str | None = None, *, api: str = API_VERSION
    ) -> str:
        scope = f"/namespaces/{quote(namespace, safe='')}" if namespace else ""
        item = "" if name is None else f"/{quote(name, safe='')}"
        if name in ("", ".", ".."):
            raise Invalid(f"{name!r} is not a name")
        return f"/{'apis' if '/' in api else 'api'}/{api}{scope}/{plural}{item}"

    def find_collection_path(self, api: str, kind: str, namespace: str) -> str:
        """Looks up the collection path of `kind` with API discovery."""
        try:
            resources = self.get(f"/{'apis' if '/' in api else 'api'}/{quote(api)}")["resources"]
        except NotInstalled:
            if api == API_VERSION:
                raise
            resources = []
        for resource in resources:
            if resource["kind"] == kind and "/" not in resource["name"]:
                return self.build_path(resource["name"], namespace if resource["namespaced"] else None, api=quote(api))
        raise Invalid(f"the cluster has no kind {kind} in {api}", f"an Application's apiVersion is {API_VERSION}")

    def get(self, path: str, **query: str | int | None) -> Json:
        return self.call("GET", path, query=query)

    def create(self, path: str, body: Json, *, dry_run: bool = False) -> Json:
        return self.call("POST", path, body=body, query=_build_write_query(dry_run))

    def apply(self, collection: str, body: Json, *, dry_run: bool = False) -> Json:
        query = {**_build_write_query(dry_run), "force": "true"}
        path = f"{collection}/{quote(body['metadata']['name'], safe='')}"
        return self.call(
            "PATCH", path, body=body, query=query, headers={"Content-Type": "application/apply-patch+yaml"}
        )

    def patch(self, path: str, body: Json) -> Json:
        headers = {"Content-Type": "application/merge-patch+json"}
        return self.call("PATCH", path, body=body, query=_build_write_query(dry_run=False), headers=headers)

    def delete(self, path: str) -> Json:
        return self.call("DELETE", path)

    def list_items(self, path: str, *, labels: str | None = None, fields: str | None = None) -> Iterator[Json]:
        for page in self._list_pages(path, {"labelSelector": labels, "fieldSelector": fields}, {}):
            yield from page["items"]

    def list_table_rows(self, path: str, *, labels: str | None = None, fields: str | None = None) -> Iterator[Json]:
        """Yields each object's `kubectl get -o wide` cells, keyed by lower-case column name, and its `metadata`."""
        for page in self._list_pages(
            path, {"labelSelector": labels, "fieldSelector": fields}, {"Accept": _TABLE_MEDIA_TYPE}
        ):
            columns = [column["name"].lower() for column in page["columnDefinitions"]]
            for row in page["rows"] or ():
                yield dict(zip(columns, row["cells"], strict=True), metadata=row["object"]["metadata"])

    def _list_pages(self, path: str, selectors: Json, headers: Mapping[str, str]) -> Iterator[Json]:
        query: Json | None = {**selectors, "limit": PAGE_SIZE}
        while query:
            page = self.call("GET", path, query=query, headers=headers)
            yield page
            query = build_next_page_query(query, page)

    def list_and_watch(
        self,
        collection: str,
        transform: Callable[[Json], Json],
        *,
        fields: str | None = None,
        deadline: float = math.inf,
    ) -> Iterator[tuple[str, list[Json]]]:
        """Yields ("LISTED", all objects), and then (type, [object]) for each watch event. A BOOKMARK has no object.

        Returns at `deadline` on the monotonic clock, or when the resource version has expired and a new list is needed.
        `transform` is applied to each object as it arrives, so at most one page of complete objects is in memory.
        """
        listed_objects: list[Json] = []
        for page in self._list_pages(collection, {"fieldSelector": fields}, {}):
            listed_objects += map(transform, page.pop("items"))
        version = page["metadata"]["resourceVersion"]
        yield "LISTED", listed_objects
        del listed_objects
        while (start_time := time.monotonic()) < deadline:
            timeout_seconds = math.ceil(min(WATCH_SECONDS, deadline - start_time))
            for event in self._stream_events(collection, fields, version, timeout_seconds):
                if event["type"] == "ERROR":
                    return
                version = event["object"]["metadata"]["resourceVersion"]
                yield event["type"], [] if event["type"] == "BOOKMARK" else [transform(event["object"])]
            if time.monotonic() - start_time < 1:
                time.sleep(1)  # avoids a busy loop if a proxy closes each watch immediately

    def _stream_events(self, collection: str, fields: str | None, version: str, timeout_seconds: int) -> Iterator[Json]:
        query = {
            "watch": "1",
            "allowWatchBookmarks": "true",
            "fieldSelector": fields,
            "resourceVersion": version,
            "timeoutSeconds": timeout_seconds,
        }
        with self._open_response("GET", collection, query=query) as response:
            yield from (json.loads(line) for line in response if line.endswith(b"\n"))

    def watch(self, collection: str, name: str, deadline: float | None = None) -> Iterator[Json | None]:
        """Yields one object, or None while it is absent, initially and after each change.

        Returns at `deadline` on the monotonic clock. It lists again every WATCH_SECONDS, so the resource version cannot
        expire, and an unchanged object is yielded again. After the first successful list, it tolerates an outage of the
        API server for up to OUTAGE_TIMEOUT_SECONDS.
        """
        fields = "metadata.name=" + "".join(f"\\{letter}" if letter in "\\,=" else letter for letter in name)
        deadline = math.inf if deadline is None else deadline
        last_list_time = -math.inf
        while True:
            start_time = time.monotonic()
            relist_time = min(deadline, start_time + WATCH_SECONDS)
            try:
                for event_type, objects in self.list_and_watch(collection, dict, fields=fields, deadline=relist_time):
                    if event_type == "LISTED":
                        last_list_time = time.monotonic()
                    if event_type != "BOOKMARK":
                        yield objects[0] if objects and event_type != "DELETED" else None
            except Unavailable:
                if time.monotonic() - last_list_time > OUTAGE_TIMEOUT_SECONDS:
                    raise
            if time.monotonic() >= deadline:
                return
            if time.monotonic() - start_time < WATCH_SECONDS / 2:
                time.sleep(random.uniform(0.5, 1))  # the watch failed early: back off, with jitter

    @contextmanager
    def forward(self, namespace: str, pod: str, port: int) -> Iterator[socket.socket]:
        """Opens a connection to `port` on the pod's loopback interface, like `kubectl port-forward`."""
        pod_path = self.build_path("pods", namespace, pod, api="v1")
        try:
            with _translate_login_errors():
                connection = open_port_forward(self._transport, pod_path, port)
        except OSError as error:
            status = error.status if isinstance(error, HandshakeError) else None
            if status == http.client.FORBIDDEN:
                raise Forbidden(f"you may not forward ports to {pod}", "that needs the `edit` role") from error
            if status == http.client.UNAUTHORIZED:
                self._transport.authenticator.invalidate()
            raise Unavailable(f"cannot reach the pod {pod}: {error}") from error
        with closing(connection):
            yield connection

    def call(
        self,
        method: str,
        path: str,
        *,
        body: Json | None = None,
        query: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        with self._open_response(method, path, body=body, query=query, headers=headers) as response:
            try:
                reply: Json = json.loads(response.data)
            except ValueError:
                raise Unavailable(
                    f"{self.server} did not respond with JSON, so it is not a Kubernetes API server",
                    _CHECK_CONTEXT_HINT,
                ) from None
        return reply

    @contextmanager
    def _open_response(
        self,
        method: str,
        path: str,
        *,
        body: Json | None = None,
        query: Json | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        parameters = {key: value for key, value in (query or {}).items() if value}
        default_headers = {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "kyarn"}
        if "watch" not in parameters and self._transport.config.compression:
            default_headers["Accept-Encoding"] = "gzip"
        data = None if body is None else json.dumps(body, separators=(",", ":")).encode()
        if data and len(data) > MAX_REQUEST_BYTES:
            raise _create_size_error(
                f"it has {len(data) >> 10} KiB, and the API server takes {MAX_REQUEST_BYTES >> 10}"
            )

        def send() -> urllib3.BaseHTTPResponse:
            retries = _ThrottleRetry(total=5, connect=0, read=1, other=0, backoff_factor=0.1, raise_on_status=False)
            with _translate_login_errors():
                return self._transport.send_request(
                    method, f"{path}?{urlencode(parameters)}", data, {**default_headers, **(headers or {})}, retries
                )

        try:
            response = send()
            if response.status == http.client.UNAUTHORIZED:
                # The credential may have been revoked, or replaced in the kubeconfig.
                response.close()
                self._log_in()
                response = send()
            with response:
                if response.status >= http.client.MULTIPLE_CHOICES:
                    raise _create_status_error(response.status, response.data)
                yield response
        except urllib3.exceptions.HTTPError as error:
            message = f"cannot reach the cluster at {self.server}: {describe_cause(error)}"
            raise Unavailable(message, _CHECK_CONTEXT_HINT) from error

    def connect(self, *, chunked: bool = False) -> tuple[http.client.HTTPConnection, Mapping[str, str]]:
        """The `connect` callback of an Endpoint behind the service proxy. The connection adds the auth headers."""
        return (_ChunkedConnection if chunked else _AuthenticatedConnection)(lambda: self._transport), {}


def _build_write_query(dry_run: bool) -> Json:
    return {"fieldValidation": "Strict", "fieldManager": "kyarn", "dryRun": "All" if dry_run else None}


class _ThrottleRetry(urllib3.Retry):
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        # The server has not executed a throttled request, so even a create is safe to resend.
        return status_code == http.client.TOO_MANY_REQUESTS or super().is_retry(method, status_code, has_retry_after)


class _AuthenticatedConnection(http.client.HTTPConnection):
    """Authenticates each request separately, because a kept connection can outlive a token or a client certificate."""

    def __init__(self, get_transport: Callable[[], Transport]) -> None:
        transport = get_transport()
        self.default_port = DEFAULT_PORTS[transport.url.scheme]
        super().__init__(transport.host, transport.port, blocksize=1 << 18)
        self._get_transport = get_transport
        self._ssl_context: ssl.SSLContext | None = None

    def connect(self) -> None:
        transport = self._get_transport()
        with _translate_login_errors():
            identity = transport.authenticator.get_identity()
        self.sock, self._ssl_context = transport.open_socket(identity), identity.ssl_context
        self.sock.settimeout(self.timeout if isinstance(self.timeout, int | float) else READ_TIMEOUT_SECONDS)

    def putrequest(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        with _translate_login_errors():
            identity = self._get_transport().authenticator.get_identity()
        if identity.ssl_context is not self._ssl_context:
            self.close()  # http.client reconnects when it sends
        super().putrequest(method, url, *args, **kwargs)
        for name, value in encode_headers(identity.headers):
            self.putheader(name, value)


class _ChunkedConnection(_AuthenticatedConnection):
    """Sends a POST body with chunked encoding, so that the service cannot reply before the proxy has read its end.

    With a Content-Length, Go's reverse proxy reads the body once more after forwarding it. If the reply has started by
    then, that read fails and the proxy truncates the reply: about one call in a hundred on a busy machine.
    """

    def request(self, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any) -> None:
        super().request(method, url, [body] if method == "POST" and isinstance(body, bytes) else body, *args, **kwargs)


@contextmanager
def _translate_login_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise Invalid(f"cannot use the kubeconfig: {error}", _CHECK_CONTEXT_HINT) from error
    except CredentialError as error:
        raise Forbidden(str(error), "install the plugin, or log in again") from error


def _create_size_error(cause: str) -> Invalid:
    return Invalid(
        f"the object is too large: {cause}",
        f"an Application's spec and annotations are limited to {MAX_SPEC_BYTES >> 10} KiB of JSON; "
        "pass large data as files (`kyarn run -f`, or `url` under `files`), not as inline content or parameters",
    )


def _create_status_error(status_code: int, body: bytes) -> KyarnError:
    try:
        status = json.loads(body)
        message = " ".join(status["message"].split())
    except ValueError, KeyError, TypeError:
        status, message = {}, f"HTTP {status_code}: {' '.join(body[:200].decode(errors='replace').split())}"
    if status_code == http.client.UNAUTHORIZED:
        return Forbidden("the cluster does not accept the kubeconfig's credentials", "log in again")
    details = status.get("details") or {}
    if status_code == http.client.FORBIDDEN:
        hint = "reading needs the `view` role in the namespace and changing needs `edit`; see -n"
        return Forbidden(message, hint, kind=details.get("kind", ""))
    if status_code == http.client.NOT_FOUND:
        if details.get("name"):
            return NotFound(message, kind=details.get("kind", ""))
        return NotInstalled("kyarn is not installed on this cluster", "run `kyarn install`, or give another --context")
    if status_code == http.client.REQUEST_ENTITY_TOO_LARGE or any(text in message for text in _SIZE_ERROR_MESSAGES):
        return _create_size_error(message)
    if status_code == http.client.CONFLICT:
        return Conflict(message)
    if (
        status_code in (http.client.TOO_MANY_REQUESTS, http.client.GONE)
        or status_code >= http.client.INTERNAL_SERVER_ERROR
    ):
        return Unavailable(f"the API server could not answer: {message}", "try again")
    return Invalid(message)
