"""Decodes the text files that users write: manifests, shell scripts and ignore files.

Windows tools add a byte order mark (BOM) and CRLF line endings, and PowerShell's `>` writes UTF-16 with a BOM. This is
the only place where the client normalizes those.
"""

import codecs

_UTF16_BOMS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def decode_text(data: bytes, errors: str = "strict") -> str:
    """Decodes UTF-8, or UTF-16 if its BOM is present. Removes the BOM, and converts CRLF to LF."""
    return data.decode("utf-16" if data.startswith(_UTF16_BOMS) else "utf-8-sig", errors).replace("\r\n", "\n")


def needs_normalization(first_line: bytes) -> bool:
    """Whether a file that starts with `first_line` has a BOM or CRLF line endings."""
    return first_line.startswith((codecs.BOM_UTF8, *_UTF16_BOMS)) or first_line.endswith(b"\r\n")
