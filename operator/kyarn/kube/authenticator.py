"""Provides current auth headers and the TLS context for a ClusterConfig, to every client of the API server."""

import ssl
import threading
import time
from typing import NamedTuple

from kyarn.kube.config import ClusterConfig
from kyarn.kube.credentials import Credential
from kyarn.kube.tls import create_ssl_context


class ClientIdentity(NamedTuple):
    headers: tuple[tuple[str, str], ...]
    """(name, value) pairs. A name may repeat."""
    ssl_context: ssl.SSLContext
    """A new object whenever the client certificate changes. Connections of the old one must not be reused."""
    credential: Credential


class Authenticator:
    """Thread-safe."""

    def __init__(self, config: ClusterConfig) -> None:
        self.config = config
        self._lock = threading.Lock()
        self._identity: ClientIdentity | None = None
        self._is_rejected = False

    def get_cached_identity(self) -> ClientIdentity | None:
        """Never blocks. None if the credential must be fetched."""
        identity = self._identity
        return identity if identity and not self._is_rejected and time.time() < identity.credential.expires_at else None

    def get_identity(self) -> ClientIdentity:
        with self._lock:
            if identity := self.get_cached_identity():
                return identity
            self._identity = self._create_identity(self.config.credential_source.fetch_credential())
            self._is_rejected = False
            return self._identity

    def invalidate(self) -> None:
        """Forces a new fetch after a 401, since the credential may have been revoked before its expiry."""
        self._is_rejected = True

    def _create_identity(self, credential: Credential) -> ClientIdentity:
        config, previous = self.config, self._identity
        if previous and previous.credential.client_certificate == credential.client_certificate:
            ssl_context = previous.ssl_context
        else:
            certificate = credential.client_certificate or config.client_certificate
            ssl_context = create_ssl_context(config.ca_data, certificate, verify=config.verify_tls)
        authorization = (("Authorization", credential.authorization),) if credential.authorization else ()
        return ClientIdentity((*authorization, *config.impersonation_headers), ssl_context, credential)
