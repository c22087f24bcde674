"""HMAC-signed tokens. Verification needs the key and no stored state."""

import base64
import hmac
import json
from collections.abc import Mapping
from typing import Any

KEY_BYTES = 32


class InvalidTokenError(Exception):
    """The token is missing, forged or expired."""


def _compute_signature(key: bytes, body: bytes) -> bytes:
    return hmac.new(key, body, "sha256").hexdigest().encode()


def sign_token(key: bytes, claims: Mapping[str, Any], expires: float | None) -> str:
    """If `expires` is None, the server must bind the token to something that ends, such as a master's attempt."""
    body = base64.urlsafe_b64encode(json.dumps([claims, expires], separators=(",", ":")).encode())
    return (body + b"." + _compute_signature(key, body)).decode()


def split_keys(keys: bytes) -> list[bytes]:
    return [keys[start : start + KEY_BYTES] for start in range(0, len(keys), KEY_BYTES)]


def verify_token(keys: bytes, token: str | None, now: float) -> dict[str, Any]:
    """Return the token's claims. `keys` is one key or, during a rotation, several concatenated."""
    if not token:
        raise InvalidTokenError("no token was sent")
    body, _, signature = token.strip().encode(errors="replace").partition(b".")
    if not any(hmac.compare_digest(signature, _compute_signature(key, body)) for key in split_keys(keys)):
        raise InvalidTokenError("the token is not valid here")
    claims, expires = json.loads(base64.urlsafe_b64decode(body))
    if expires is not None and now >= expires:
        raise InvalidTokenError("the token has expired")
    return dict(claims)
