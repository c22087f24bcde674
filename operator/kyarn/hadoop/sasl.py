"""The server side of DIGEST-MD5 (RFC 2831), by which a Hadoop client proves that it has a token's password."""

import base64
import hashlib
import hmac
import re
import secrets

REALM = "default"
_DIRECTIVE = re.compile(rb'([a-z-]{1,16})=(?:"([^"\\]*)"|([^",]*))')


def _compute_md5(*parts: bytes) -> bytes:
    # The protocol requires MD5, which a FIPS build rejects unless usedforsecurity is False.
    return hashlib.md5(b":".join(parts), usedforsecurity=False).digest()


def _compute_proof(identifier: bytes, password: bytes, nonce: bytes, cnonce: bytes, operation: bytes) -> bytes:
    """`operation` is AUTHENTICATE for the client's proof, and empty for the server's."""
    secret = _compute_md5(base64.b64encode(identifier), REALM.encode(), base64.b64encode(password))
    a1_hash = _compute_md5(secret, nonce, cnonce).hex().encode()
    a2_hash = _compute_md5(operation, f"/{REALM}".encode()).hex().encode()
    return _compute_md5(a1_hash, nonce, b"00000001", cnonce, b"auth", a2_hash).hex().encode()


def _parse_directives(response: bytes) -> dict[bytes, bytes]:
    return {name: quoted or unquoted for name, quoted, unquoted in _DIRECTIVE.findall(response)}


def parse_identifier(response: bytes) -> bytes:
    """Returns the unverified token identifier in a client's `response`. Raises ValueError if it is not base64."""
    return base64.b64decode(_parse_directives(response).get(b"username", b""), validate=True)


class DigestExchange:
    """The challenge and response of one connection. A new nonce for each connection prevents replay."""

    def __init__(self) -> None:
        self._nonce = secrets.token_hex(16).encode()

    def build_challenge(self) -> bytes:
        return b'realm="%s",nonce="%s",qop="auth",charset=utf-8,algorithm=md5-sess' % (REALM.encode(), self._nonce)

    def verify_response(self, response: bytes, password: bytes) -> bytes | None:
        """Returns the server's proof if the client's proof matches `password`, else None."""
        directives = _parse_directives(response)
        inputs = parse_identifier(response), password, self._nonce, directives.get(b"cnonce", b"")
        if not hmac.compare_digest(directives.get(b"response", b""), _compute_proof(*inputs, b"AUTHENTICATE")):
            return None
        return b"rspauth=" + _compute_proof(*inputs, b"")
