"""`file:` URLs. A path is resolved as in the `main` container, and must end inside a volume that `main` mounts."""

import contextlib
import os
import posixpath
import stat
import time
from collections.abc import Iterator, Mapping
from functools import partial

from kyarn.sidecar.localizer.directory_writer import MAX_DEPTH, is_interpreter_link
from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import split_url
from kyarn.sidecar.localizer.sources import (
    CHUNK_BYTES,
    ReadStart,
    ReadStream,
    SourceContext,
    SourceDirectory,
    SourceFile,
    Symlink,
)

_MAX_LINK_HOPS = 40
# File timestamps can be this coarse, so a file modified more recently could change again undetectably.
_TIMESTAMP_GRANULARITY_SECONDS = 2


class VolumeResolver:
    def __init__(self, mounts: Mapping[str, str]) -> None:
        self._mounts = {
            posixpath.normpath("/" + path.lstrip("/")): sidecar_path for path, sidecar_path in mounts.items()
        }

    @contextlib.contextmanager
    def open_path(self, path: str) -> Iterator[str]:
        """Yields a /proc/self/fd path for the file that `path` resolves to now. Later renames do not affect it."""
        ancestors: list[tuple[str, int | None]] = [("", None)]
        try:
            with _translate_errors(path):
                descriptor = self._resolve_path(path, ancestors)
            yield f"/proc/self/fd/{descriptor}"
        finally:
            _truncate_ancestors(ancestors, 1)

    def _resolve_path(self, path: str, ancestors: list[tuple[str, int | None]]) -> int:
        """Opens one component at a time with O_NOFOLLOW, and resolves links and '..' against the mounts of `main`.

        `ancestors` holds (path, descriptor) for each component. A directory above the volumes has no descriptor, so the
        sidecar's own files are never accessed.
        """
        remaining_parts, link_count = path.split("/")[::-1], 0
        while remaining_parts:
            part = remaining_parts.pop()
            if part in ("", "."):
                continue
            if part == "..":
                _truncate_ancestors(ancestors, max(len(ancestors) - 1, 1))
                continue
            name, parent = f"{ancestors[-1][0]}/{part}", ancestors[-1][1]
            if name in self._mounts:
                ancestors.append((name, os.open(self._mounts[name], os.O_PATH)))
            elif parent is None:
                ancestors.append((name, None))
            else:
                descriptor = os.open(part, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
                ancestors.append((name, descriptor))
                if stat.S_ISLNK(os.fstat(descriptor).st_mode):
                    if (link_count := link_count + 1) > _MAX_LINK_HOPS:
                        raise LocalizationError(f"{path} leads through too many symbolic links")
                    target = os.readlink("", dir_fd=descriptor)
                    _truncate_ancestors(ancestors, 1 if target.startswith("/") else len(ancestors) - 1)
                    remaining_parts += target.split("/")[::-1]
        name, final_descriptor = ancestors[-1]
        if final_descriptor is None:
            mounts = ", ".join(sorted(self._mounts)) or "none"
            raise LocalizationError(f"{name or '/'} is outside the volumes that the container mounts ({mounts})")
        return final_descriptor


def _truncate_ancestors(ancestors: list[tuple[str, int | None]], length: int) -> None:
    while len(ancestors) > length:
        if (descriptor := ancestors.pop()[1]) is not None:
            os.close(descriptor)


@contextlib.contextmanager
def _translate_errors(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise LocalizationError(f"cannot read {path}: {error.strerror}") from error


def find(url: str, context: SourceContext) -> SourceFile | SourceDirectory:
    _, host, path = split_url(url)
    if host not in ("", "localhost") or not path.startswith("/") or "\0" in path:
        raise LocalizationError("it is neither a URL with a scheme nor an absolute path, such as file:///data/x")
    with context.volumes.open_path(path) as descriptor_path:
        status = os.stat(descriptor_path)
    if not stat.S_ISDIR(status.st_mode):
        return _to_source_file(context.volumes, path, status)
    directory = SourceDirectory()
    _list_directory(context.volumes, path.rstrip("/"), "", directory, ())
    return directory


def _list_directory(
    volumes: VolumeResolver,
    root: str,
    prefix: str,
    directory: SourceDirectory,
    ancestor_inodes: tuple[tuple[int, int], ...],
) -> None:
    """Links within the directory are kept. Other links are replaced by their targets."""
    with volumes.open_path(f"{root}/{prefix}") as descriptor_path, _translate_errors(f"{root}/{prefix}"):
        status = os.stat(descriptor_path)
        if (status.st_dev, status.st_ino) in ancestor_inodes or len(ancestor_inodes) > MAX_DEPTH:
            raise LocalizationError(f"{root}/{prefix} contains itself, or is nested more than {MAX_DEPTH} deep")
        ancestor_inodes = (*ancestor_inodes, (status.st_dev, status.st_ino))
        for entry in sorted(os.listdir(descriptor_path)):
            name = prefix + entry
            status = os.lstat(f"{descriptor_path}/{entry}")
            if stat.S_ISLNK(status.st_mode):
                target = os.readlink(f"{descriptor_path}/{entry}")
                first_component = posixpath.normpath(posixpath.join(prefix, target)).partition("/")[0]
                if first_component not in ("", "..") or is_interpreter_link(name, target):
                    directory.add(name, Symlink(target))
                    continue
                with volumes.open_path(f"{root}/{name}") as target_path:
                    status = os.stat(target_path)
            if stat.S_ISDIR(status.st_mode):
                directory.add(name, None)
                _list_directory(volumes, root, name + "/", directory, ancestor_inodes)
            else:
                directory.add(name, _to_source_file(volumes, f"{root}/{name}", status))


def _to_source_file(volumes: VolumeResolver, path: str, status: os.stat_result) -> SourceFile:
    _require_regular(path, status)
    return SourceFile(None, _get_version(status), status.st_size, partial(_read_file, volumes, path))


def _require_regular(path: str, status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        raise LocalizationError(f"{path} is not a regular file or a directory")


def _get_fingerprint(status: os.stat_result) -> str:
    return f"{status.st_dev} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _get_version(status: os.stat_result) -> str | None:
    return _get_fingerprint(status) if time.time() - status.st_ctime > _TIMESTAMP_GRANULARITY_SECONDS else None


def _read_file(volumes: VolumeResolver, path: str, offset: int) -> ReadStream:
    with volumes.open_path(path) as descriptor_path, _translate_errors(path):
        initial_status = os.stat(descriptor_path)
        _require_regular(path, initial_status)
        with open(descriptor_path, "rb", buffering=0) as file:
            yield ReadStart(0, _get_version(initial_status))
            while data := file.read(CHUNK_BYTES):
                yield data
            if _get_fingerprint(os.fstat(file.fileno())) != _get_fingerprint(initial_status):
                raise RetriableDownloadError(f"{path} changed while it was read")
