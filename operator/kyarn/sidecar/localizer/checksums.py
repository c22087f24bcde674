"""Checksums that show whether two pods localized the same content.

A source's own version cannot be used: many sources have none, and two servers or nodes may report different versions
for the same content.
"""

import hashlib
import zlib
from collections.abc import Mapping


class Checksum:
    """CRC-32 and length. It detects a change, not a forgery, and takes far less CPU than SHA-256."""

    def __init__(self, data: bytes = b"") -> None:
        self._crc, self._length = zlib.crc32(data), len(data)

    def update(self, data: bytes) -> None:
        self._crc = zlib.crc32(data, self._crc)
        self._length += len(data)

    def __str__(self) -> str:
        return f"{self._crc:08x}{self._length:x}"


def hash_values(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


def combine_checksums(entries: Mapping[str, str]) -> str:
    """A directory's checksum, from those of its entries by relative path."""
    return hash_values(sorted(entries.items()))
