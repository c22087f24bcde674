"""The generations of the CA and the token key, and the epoch of ids. controllers/key_rotation.py rotates them."""

import functools
import hmac
import secrets
import ssl
import tempfile
from dataclasses import dataclass
from typing import Self

from kyarn import tokens
from kyarn.api.constants import Json
from kyarn.api.status import StoredModel
from kyarn.manager.security import certificates


class KeyGeneration(StoredModel):
    """Stored as JSON in the Secret kyarn-keys: do not rename the fields."""

    certificate: bytes
    key: bytes
    voucher: bytes = b""
    """Its CA, cross-signed by the previous generation's. A running pod trusts only the CAs from its creation."""
    seed: str
    created: float
    request: str = ""
    """The value of the setting keyRotationRequest when it was created."""
    activated: float | None = None
    """When it began to sign tokens, which is after every service has had time to load it."""

    @classmethod
    def create(cls, previous: KeyGeneration | None, now: float, request: str) -> Self:
        ca = certificates.create_authority()
        return cls(
            certificate=ca.certificate,
            key=ca.key,
            voucher=certificates.cross_sign(ca, previous.ca) if previous else b"",
            seed=secrets.token_hex(32),
            created=now,
            request=request,
            activated=None if previous else now,
        )

    @property
    def ca(self) -> certificates.CertificateWithKey:
        return certificates.CertificateWithKey(self.certificate, self.key)

    def derive_token_key(self, service: str) -> bytes:
        """Derive a separate key for each service, so that a key leaked from a node's cache is valid nowhere else."""
        return hmac.digest(self.seed.encode(), service.encode(), "sha256")


@dataclass(frozen=True)
class SigningKeys:
    generations: tuple[KeyGeneration, ...]
    """Oldest first."""
    cluster_timestamp: int
    epoch: int

    @functools.cached_property
    def ca(self) -> str:
        return b"".join(generation.certificate for generation in self.generations).decode()

    def get_signing_key(self, service: str) -> bytes:
        return next(
            generation for generation in reversed(self.generations) if generation.activated is not None
        ).derive_token_key(service)

    def get_accepted_keys(self, service: str) -> bytes:
        return b"".join(generation.derive_token_key(service) for generation in reversed(self.generations))

    def sign_token(self, service: str, claims: Json, expires: float | None) -> str:
        return tokens.sign_token(self.get_signing_key(service), claims, expires)

    def issue_server_certificate(self, host: str) -> certificates.CertificateWithKey:
        certificate, key = certificates.issue_server_certificate(self.generations[-1].ca, host)
        cross_certificates = b"".join(generation.voucher for generation in reversed(self.generations[1:]))
        return certificates.CertificateWithKey(certificate + cross_certificates, key)

    def load_server_certificate(self, context: ssl.SSLContext, host: str) -> None:
        with tempfile.NamedTemporaryFile() as file:
            file.write(b"".join(self.issue_server_certificate(host)))
            file.flush()
            context.load_cert_chain(file.name)
