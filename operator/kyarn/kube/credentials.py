"""A user's credential, and the sources that need no other process or server."""

import base64
import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

from kyarn.kube.kubeconfig import ConfigError

TOKEN_FILE_CACHE_SECONDS = 50  # as in client-go


class CredentialError(Exception):
    """A credential plugin or an identity provider failed to return a credential."""


@dataclass(frozen=True)
class Credential:
    authorization: str | None = field(default=None, repr=False)
    """The value of the Authorization header."""
    client_certificate: bytes = field(default=b"", repr=False)
    """The certificate chain and its key, as PEM."""
    expires_at: float = math.inf
    """Unix time, since the monotonic clock stops while a laptop is suspended."""

    @classmethod
    def from_token(cls, token: str, expires_at: float = math.inf) -> Self:
        token = token.strip()
        if not (token.isascii() and token.isprintable()):
            raise ConfigError("the token is not one line of ASCII")
        return cls(f"Bearer {token}" if token else None, expires_at=expires_at)


class CredentialSource(Protocol):
    def fetch_credential(self) -> Credential:
        """May block."""


@dataclass(frozen=True)
class StaticSource:
    credential: Credential

    def fetch_credential(self) -> Credential:
        return self.credential


class TokenFileSource:
    """Rereads a token file that may be rotated. While the file is unreadable or empty, the last token stays in use."""

    def __init__(self, path: Path, initial_token: str = "") -> None:
        self._path = path
        self._token = initial_token

    def fetch_credential(self) -> Credential:
        problem = "it is empty"
        try:
            self._token = self._path.read_text("utf-8", "replace").strip() or self._token
        except OSError as error:
            problem = str(error.strerror)
        if not self._token:
            raise ConfigError(f"cannot read tokenFile {self._path}: {problem}")
        return Credential.from_token(self._token, time.time() + TOKEN_FILE_CACHE_SECONDS)


def encode_basic_auth(username: str, password: str) -> str:
    return "Basic " + base64.b64encode(f"{username}:{password}".encode()).decode()
