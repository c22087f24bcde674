"""Creates kyarn's CA and the certificates that it issues. Certificates and keys are PEM."""

import ipaddress
import secrets
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

VALIDITY = timedelta(days=3650)


class CertificateWithKey(NamedTuple):
    certificate: bytes
    key: bytes


def _build_name(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _build_alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _load_private_key(pem: bytes) -> ec.EllipticCurvePrivateKey:
    key = load_pem_private_key(pem, None)
    assert isinstance(key, ec.EllipticCurvePrivateKey)
    return key


def _generate_key() -> bytes:
    return ec.generate_private_key(ec.SECP256R1()).private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())


def _read_subject(identity: CertificateWithKey) -> x509.Name:
    return x509.load_pem_x509_certificate(identity.certificate).subject


def _issue_certificate(
    subject: x509.Name, key: bytes, issuer: CertificateWithKey | None, host: str | None = None
) -> bytes:
    """Return a certificate for `key`. Without `issuer` it is self-signed, and without `host` it is a CA certificate."""
    public_key, signer = _load_private_key(key).public_key(), _load_private_key(issuer.key if issuer else key)
    now, is_ca = datetime.now(UTC), host is None
    # Python's ssl module verifies strictly: it requires the key identifiers and the key usage.
    builder = (
        x509.CertificateBuilder()
        .issuer_name(_read_subject(issuer) if issuer else subject)
        .subject_name(subject)
        .public_key(public_key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + VALIDITY)
        .add_extension(x509.BasicConstraints(ca=is_ca, path_length=None), critical=True)
        .add_extension(x509.KeyUsage(True, False, False, False, False, is_ca, is_ca, False, False), critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(public_key), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), critical=False)
    )
    if host:
        builder = builder.add_extension(x509.SubjectAlternativeName([_build_alternative_name(host)]), critical=False)
        builder = builder.add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM)


def create_authority() -> CertificateWithKey:
    key = _generate_key()
    return CertificateWithKey(_issue_certificate(_build_name(f"kyarn {secrets.token_hex(4)}"), key, None), key)


def cross_sign(newer: CertificateWithKey, older: CertificateWithKey) -> bytes:
    """Return a certificate for the CA `newer`, signed by `older`, for clients that trust only `older`."""
    return _issue_certificate(_read_subject(newer), newer.key, older)


def issue_server_certificate(ca: CertificateWithKey, host: str) -> CertificateWithKey:
    key = _generate_key()
    return CertificateWithKey(_issue_certificate(_build_name("kyarn service"), key, ca, host), key)
