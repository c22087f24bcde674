"""One entry of a launch's `files`, validated and with defaults applied."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
lazy from urllib.parse import unquote

from kyarn.api.constants import ARCHIVE_NAME_PATTERN
from kyarn.sidecar.localizer.errors import LocalizationError, redact_url

_MAX_NAME_BYTES = 255


def normalize_relative_path(name: str, description: str) -> str:
    """`name` without empty and '.' components. Raises if it could escape the directory that it is joined to."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise LocalizationError(f"{description} {name[:200]!r} leaves its directory")
    return "/".join(parts)


def normalize_link_name(name: str) -> str:
    if link := normalize_relative_path(name, "the link name"):
        return link
    raise LocalizationError(f"the link name {name!r} names the work directory itself")


class UrlParts(NamedTuple):
    scheme: str
    authority: str
    path: str


def split_url(url: str) -> UrlParts:
    """As in Hadoop's and Amazon's tools, the path of an S3 or HDFS URL is literal, including '?' and '%'."""
    scheme, rest = match.groups() if (match := re.fullmatch(r"(\w+):(.*)", url, re.DOTALL)) else ("", url)
    scheme = scheme.lower()
    if scheme in ("http", "https"):
        rest = re.split(r"[?#]", rest, maxsplit=1)[0]
    authority, slash, path = rest[2:].partition("/") if rest.startswith("//") else ("", "", rest)
    return UrlParts(scheme, authority, slash + (path if scheme in ("s3", "s3a", "hdfs") else unquote(path)))


class BuildResult(NamedTuple):
    version: str | None
    """The source's version. None if a later change of the source cannot be detected."""
    size: int
    checksum: str
    tree_name: str = ""
    """Its name in the node's tree cache, if the slot has no copy of its own."""


class LocalizableResource(NamedTuple):
    """Links to equal resources share one local copy."""

    url: str | None
    content: str | None
    mounted: str | None
    file_name: str
    type: str
    visibility: str
    sha256: str | None
    pattern: str | None
    credentials_dir: str | None
    origin: str | None = None
    """Disambiguates `url` or `mounted`: the ConfigMap or Secret, or a hash of the volumes under a file: URL."""
    timestamp: int | None = None
    """The modification time, in milliseconds, that a Hadoop client saw at submission."""
    size: int | None = None
    activate: bool = False
    """Activation rewrites an environment's files in the work tree, so it shares none with a plain archive."""
    may_share: bool = False
    """Whether the node's tree cache may hold it."""
    environment_name: str = ""
    """For a shared environment: its link name, which determines the prefix to which it is relocated."""

    @classmethod
    def from_json(cls, file: Mapping[str, Any]) -> LocalizableResource:
        url, content, mounted = file.get("url"), file.get("content"), file.get("mounted")
        if url is not None:
            url = url.strip()
            source_name = split_url(url).path
        else:
            source_name = mounted or file["name"]
        name = source_name.rstrip("/").rpartition("/")[2]
        inferred_type = "Archive" if content is None and re.search(ARCHIVE_NAME_PATTERN, name) else "File"
        if name in ("", ".", "..", "*") or not name.isprintable() or len(name.encode()) > _MAX_NAME_BYTES:
            name = "file"
        return cls(
            url=url,
            content=content,
            mounted=mounted,
            file_name=name,
            type=file.get("type") or ("Pattern" if file.get("pattern") else inferred_type),
            visibility=file.get("visibility") or "Application",
            sha256=(file.get("sha256") or "").lower() or None,
            pattern=file.get("pattern"),
            credentials_dir=file.get("credentialsDir"),
            origin=file.get("origin"),
            timestamp=file.get("timestamp"),
            size=file.get("size"),
            activate=bool(file.get("activate")),
        )

    @property
    def is_in_store(self) -> bool:
        return split_url(self.url or "").scheme == "kyarn"

    @property
    def is_upload(self) -> bool:
        return self.is_in_store and split_url(self.url or "").authority == "uploads"

    @property
    def needs_version_check(self) -> bool:
        """False if the launch itself determines the content, and for outputs, which the application produces."""
        is_pinned_by_timestamp = self.timestamp and split_url(self.url or "").scheme == "hdfs"
        return self.content is None and not (self.sha256 or self.is_in_store or is_pinned_by_timestamp)

    def describe(self, link: str) -> str:
        return f"file {link!r}" + (f" from {redact_url(self.url)}" if self.url else "")

    def check_digest(self, actual_sha256: str) -> None:
        if self.sha256 and actual_sha256 != self.sha256:
            # The digest of a short Secret would reveal its value.
            reported_digest = "another" if self.mounted else actual_sha256
            raise LocalizationError(f"wrong sha256: expected {self.sha256}, but the source has {reported_digest}")
