"""Archives a directory deterministically, so that equal contents have the same digest and are uploaded only once."""

import gzip
import os
import stat
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, NamedTuple

from pathspec import GitIgnoreSpec

from kyarn.client.errors import Invalid
from kyarn.client.text_files import decode_text

IGNORE_FILE = ".kyarnignore"
# Excluded by default, because every user who may view the namespace can read an upload.
CREDENTIAL_NAMES = (".aws", ".azure", ".docker", ".env", ".gnupg", ".kube", ".netrc", ".pypirc", ".ssh")
DEFAULT_IGNORE_PATTERNS = (".git", "__pycache__/", ".DS_Store", ".#*")
MAX_ENTRIES = 500_000
MAX_DEPTH = 100

# Not 0, because zip rejects timestamps before 1980, which would break building a wheel from the files.
_MTIME = 946_684_800
_BLOCK_BYTES = 1 << 18


class UploadEntry(NamedTuple):
    name: str
    kind: bytes
    size: int = 0
    executable: bool = True
    target: str = ""


def _load_ignore_rules(directory: Path) -> GitIgnoreSpec:
    ignore_file = directory / IGNORE_FILE
    try:
        lines = decode_text(ignore_file.read_bytes()).splitlines() if ignore_file.is_file() else []
        return GitIgnoreSpec.from_lines([*CREDENTIAL_NAMES, *DEFAULT_IGNORE_PATTERNS, *lines])
    except ValueError as error:
        raise Invalid(f"{ignore_file}: {error}", "write it as a .gitignore, in UTF-8") from None


def list_excluded_credentials(directory: Path) -> list[str]:
    """Lists the top-level credential files and directories that exist but are excluded from the archive."""
    ignore_rules = _load_ignore_rules(directory)
    return [name for name in CREDENTIAL_NAMES if (directory / name).exists() and ignore_rules.match_file(name)]


def scan_directory(directory: Path) -> list[UploadEntry]:
    """Lists the entries to archive, in a fixed order.

    A symlink to a path outside `directory` would dangle in a pod, so its target is archived instead.
    """
    entries: list[UploadEntry] = []
    for entry in _walk_directory(directory, "", _load_ignore_rules(directory), (directory.resolve(),)):
        entries.append(entry)
        if len(entries) > MAX_ENTRIES:
            raise Invalid(
                f"{directory} contains more than {MAX_ENTRIES} files", f"exclude some in {directory / IGNORE_FILE}"
            )
    return entries


def _walk_directory(
    directory: Path, prefix: str, ignore_rules: GitIgnoreSpec, ancestors: tuple[Path, ...]
) -> Iterator[UploadEntry]:
    if len(ancestors) > MAX_DEPTH:
        raise Invalid(f"{directory / prefix} is more than {MAX_DEPTH} directories deep")
    for path in sorted((directory / prefix).iterdir()):
        name = prefix + path.name
        if ignore_rules.match_file(name + "/" if path.is_dir() else name):
            continue
        if path.is_symlink() and not path.exists():
            raise Invalid(f"{path} links to {path.readlink()}, which does not exist", f"list it in {IGNORE_FILE}")
        if path.is_symlink() and (resolved_path := path.resolve()).is_relative_to(ancestors[0]):
            yield UploadEntry(
                name, tarfile.SYMTYPE, target=os.path.relpath(resolved_path, (ancestors[0] / name).parent)
            )
        elif path.is_dir():
            # A virtualenv is not relocatable.
            if (path / "pyvenv.cfg").is_file():
                continue
            resolved_path = path.resolve()
            if any(parent.is_relative_to(resolved_path) for parent in ancestors):
                raise Invalid(f"{path} links to a directory that contains it", f"list it in {IGNORE_FILE}")
            yield UploadEntry(name, tarfile.DIRTYPE)
            yield from _walk_directory(directory, name + "/", ignore_rules, (*ancestors, resolved_path))
        elif stat.S_ISREG((file_status := path.stat()).st_mode):
            yield UploadEntry(name, tarfile.REGTYPE, file_status.st_size, bool(file_status.st_mode & stat.S_IXUSR))


def write_archive(
    directory: Path,
    entries: list[UploadEntry],
    output: IO[bytes],
    on_bytes_read: Callable[[int], None] = lambda _: None,
) -> None:
    """Writes a tar.gz that does not depend on the files' timestamps, their owners or the umask."""
    with gzip.GzipFile(filename="", mode="wb", compresslevel=1, fileobj=output, mtime=0) as archive:
        for entry in entries:
            header = tarfile.TarInfo(entry.name)
            header.type, header.size, header.linkname = entry.kind, entry.size, entry.target
            header.mode, header.mtime = 0o755 if entry.executable else 0o644, _MTIME
            archive.write(header.tobuf(tarfile.PAX_FORMAT))
            if entry.kind == tarfile.REGTYPE:
                for block in _read_blocks(directory / entry.name, entry.size):
                    archive.write(block)
                    on_bytes_read(len(block))
                archive.write(bytes(-entry.size % tarfile.BLOCKSIZE))
        archive.write(bytes(2 * tarfile.BLOCKSIZE))


def _read_blocks(path: Path, size: int) -> Iterator[bytes]:
    with path.open("rb") as source:
        while size:
            if not (block := source.read(min(size, _BLOCK_BYTES))):
                raise Invalid(f"{path} shrank while it was being packed", "run the command again")
            size -= len(block)
            yield block
