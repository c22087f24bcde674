"""Blocking connections to the API server. Requests, service proxy calls and port forwards all start here."""

import re
import socket
import ssl
import threading
import warnings
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

import urllib3

from kyarn.kube.authenticator import Authenticator, ClientIdentity
from kyarn.kube.config import DEFAULT_PORTS, ClusterConfig
from kyarn.kube.pools import create_pool_manager

CONNECT_TIMEOUT_SECONDS = 10
READ_TIMEOUT_SECONDS = 70  # the API server times a request out after 60 seconds
_POOL_SIZE = 16


class Transport:
    """Thread-safe."""

    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self.authenticator = Authenticator(config)
        self.url = urlsplit(config.server)
        self.host, self.port = self.url.hostname or "", self.url.port or DEFAULT_PORTS[self.url.scheme]
        self._uses_forward_proxy = self.url.scheme == "http" and (config.proxy_url or "").startswith("http")
        self._lock = threading.Lock()
        self._pools: dict[ssl.SSLContext, urllib3.HTTPConnectionPool] = {}
        if not config.verify_tls:
            # The kubeconfig asks for this, and kubectl prints no warning.
            for host in filter(None, (self.host, urlsplit(config.proxy_url or "").hostname)):
                warnings.filterwarnings("ignore", f".*'{re.escape(host)}'", urllib3.exceptions.InsecureRequestWarning)

    def send_request(
        self, method: str, target: str, body: bytes | None, headers: Mapping[str, str], retries: urllib3.Retry
    ) -> urllib3.BaseHTTPResponse:
        """`target` is relative to the server's URL. The response's body is left unread."""
        identity = self.authenticator.get_identity()
        all_headers = urllib3.HTTPHeaderDict(headers)
        all_headers.extend(encode_headers(identity.headers))
        return self._get_pool(identity).urlopen(
            method,
            (self.config.server if self._uses_forward_proxy else self.url.path) + target,
            body,
            all_headers,
            retries=retries,
            redirect=False,
            assert_same_host=False,
            timeout=urllib3.Timeout(connect=CONNECT_TIMEOUT_SECONDS, read=READ_TIMEOUT_SECONDS),
            preload_content=False,
        )

    def open_socket(self, identity: ClientIdentity) -> socket.socket:
        """Opens a new connection to the API server, and completes the proxy and TLS handshakes."""
        pool: Any = self._get_pool(identity)
        # urllib3 has no public API that returns a connection.
        connection = pool._new_conn()
        connection.timeout = CONNECT_TIMEOUT_SECONDS
        try:
            if pool.proxy:
                connection.set_tunnel(self.host, self.port, pool.proxy_headers, pool.proxy.scheme)
            connection.connect()
        except urllib3.exceptions.HTTPError as error:
            raise ConnectionError(describe_cause(error)) from error
        opened: socket.socket = connection.sock
        return opened

    def _get_pool(self, identity: ClientIdentity) -> urllib3.HTTPConnectionPool:
        with self._lock:
            if identity.ssl_context not in self._pools:
                config = self.config
                manager = create_pool_manager(
                    identity.ssl_context, config.proxy_url, server_hostname=config.tls_server_name, maxsize=_POOL_SIZE
                )
                self._pools = {identity.ssl_context: manager.connection_from_url(config.server)}
            return self._pools[identity.ssl_context]


def encode_headers(headers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """http.client sends values as Latin-1, and the API server reads them as UTF-8."""
    return [(name, value.encode().decode("latin-1")) for name, value in headers]


def describe_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error)
