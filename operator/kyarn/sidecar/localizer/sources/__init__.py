"""The sources of files. Each scheme has a module with a function `find(url, context)`, imported on first use."""

import contextlib
import importlib
import os
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.local_resource import split_url
lazy from kyarn.endpoint import Endpoint
lazy from kyarn.sidecar.localizer.sources.volume import VolumeResolver

CHUNK_BYTES = 256 << 10
MAX_DIRECTORY_ENTRIES = 100_000
_MODULES = {
    "http": "http",
    "https": "http",
    "s3": "s3",
    "s3a": "s3",
    "hdfs": "hdfs",
    "file": "volume",
    "": "volume",
    "kyarn": "store",
}


class ReadStart(NamedTuple):
    """The first item of a read: the offset of its data, which is 0 if it cannot resume, and the file's version."""

    offset: int
    version: str | None


ReadStream = Generator[ReadStart | bytes]


class SourceFile(NamedTuple):
    """A file that the source has just confirmed."""

    identity: str | None
    """Identifies the file across pods. None excludes it from the node cache."""
    version: str | None
    """Changes whenever the content does. None if the source cannot guarantee that."""
    size: int | None
    read: Callable[[int], ReadStream]
    """Reads from an offset. It ends normally only if it reached the end of the file."""
    modified_ms: int | None = None
    """The modification time, from a source whose times Hadoop clients record."""


class Symlink(NamedTuple):
    """Its repr is part of a directory's checksum, which pods of different releases compare. Do not rename it."""

    target: str


class SourceDirectory(dict[str, SourceFile | Symlink | None]):
    """Every entry under a directory, by relative path. None stands for a subdirectory."""

    modified_ms: int | None = None

    def add(self, name: str, entry: SourceFile | Symlink | None) -> None:
        if len(self) >= MAX_DIRECTORY_ENTRIES:
            raise LocalizationError(
                f"the directory is past the limit of {MAX_DIRECTORY_ENTRIES} entries; pack it as an archive"
            )
        self[name] = entry


class StreamedDirectory(NamedTuple):
    """A directory that can only be read as one stream."""

    version: str
    iter_entries: Callable[[], Generator[tuple[str, int, Iterator[bytes] | Symlink | None]]]
    """Each entry's relative path, mode and content. None stands for a subdirectory."""


SourceObject = SourceFile | SourceDirectory | StreamedDirectory


@dataclass
class SourceContext:
    """The environment, credentials and endpoints that a source may use."""

    env: Mapping[str, str] = field(repr=False)
    credentials_dir: str | None
    volumes: VolumeResolver
    store: Endpoint | None
    cleanup: contextlib.ExitStack

    def read_credential(self, key: str) -> str | None:
        """The UTF-8 value of `key`, without the byte order mark or newline that a Secret made from a file may have."""
        if not self.credentials_dir:
            return None
        try:
            return Path(self.credentials_dir, key).read_text("utf-8").removeprefix("\ufeff").strip("\r\n") or None
        except FileNotFoundError:
            return None
        except OSError, UnicodeError:
            raise LocalizationError(f"the key {key!r} of its credentials cannot be read as text") from None

    def resolve_path_variable(self, variable: str) -> str | None:
        """The sidecar's path for the file that the environment variable `variable` names.

        The application sets variables, and must not reach the sidecar's files through them. So the result is None
        unless the sidecar's environment has the same value, or the file is on a volume.
        """
        path = self.env.get(variable)
        if not path or path == os.environ.get(variable):
            return path or None
        try:
            return self.cleanup.enter_context(self.volumes.open_path(path))
        except LocalizationError:
            return None


def find_source(url: str, context: SourceContext) -> SourceObject:
    module = _MODULES.get(split_url(url).scheme)
    if module is None:
        raise LocalizationError("its scheme is none of http, https, s3, s3a, hdfs, file and kyarn")
    source: SourceObject = importlib.import_module(f"{__name__}.{module}").find(url, context)
    return source
