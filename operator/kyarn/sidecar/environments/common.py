"""Helpers for both conda and venv environments."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from shlex import quote


class ActivationError(Exception):
    """A file with `activate` is not a usable environment."""


def prepend_to_path(prefix: Path) -> str:
    return f'export PATH={quote(os.fspath(prefix / "bin"))}"${{PATH:+:$PATH}}"'


def resolve_inside(prefix: Path, relative_path: str) -> Path:
    """`relative_path` comes from the archive, so it must not resolve to the sidecar's own files."""
    path = (prefix / relative_path).resolve()
    if not path.is_relative_to(prefix.resolve()):
        raise ValueError(f"the path {relative_path!r} leaves the environment")
    return path


@contextlib.contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yields a new path to create. A localized file is a hard link to a shared copy, so it is never edited."""
    temporary = path.with_name(".kyarn-replacement")
    temporary.unlink(missing_ok=True)
    yield temporary
    temporary.replace(path)


def replace_content(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content)
        temporary.chmod(path.stat().st_mode)
