"""Localization errors. Their messages are shown to users, so they contain no credentials."""

import contextlib
import errno
import re
from collections.abc import Iterator

_DISK_ERRNOS = {errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO, errno.EACCES, errno.EPERM, errno.EFBIG}


class LocalizationError(Exception):
    """The message names the file and the cause, and contains no credential."""


class DiskError(LocalizationError):
    """The pod's own disk is full or unwritable."""


class RetriableDownloadError(LocalizationError):
    """A retry may succeed, after at least `retry_after_seconds`."""

    def __init__(self, message: str, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds


class LocalizationCancelledError(LocalizationError):
    def __init__(self) -> None:
        super().__init__("localization was cancelled")


@contextlib.contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Sources raise LocalizationError for their own failures, so an OSError here concerns the pod's disk."""
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_ERRNOS:
            raise DiskError(f"the pod's disk is full or unwritable: {error.strerror}") from error
        raise LocalizationError(error.strerror or str(error)) from error


def redact_url(url: str) -> str:
    """`url` without its user info, query and fragment, even if it is too malformed to parse.

    A password may contain an unescaped '/', '?' or '#', so everything up to the last '@' is treated as user info.
    """
    scheme, slashes, rest = url.partition("://")
    if not slashes or not scheme.isalnum():
        scheme, slashes, rest = "", "", url
    authority = re.split(r"[/?#]", rest, maxsplit=1)[0]
    if "@" in rest and not re.fullmatch(r"([\w.-]*|\[[\w:]+\])(:\d+)?", authority):
        user_info, _, rest = rest.rpartition("@")
        if "?" in user_info:
            rest = "..."  # that '@' may be inside the query
    return scheme + slashes + re.split(r"[?#;]", rest, maxsplit=1)[0]
