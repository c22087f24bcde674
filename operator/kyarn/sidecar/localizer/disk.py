"""File operations under the localizer's root. Everything is world-readable, because `main` may run as any user."""

import os
from pathlib import Path
lazy import shutil

REGULAR_MODE = 0o644
EXECUTABLE_MODE = 0o755


def make_directory(path: Path | str) -> None:
    os.mkdir(path)
    os.chmod(path, EXECUTABLE_MODE)  # overrides the umask


def create_file(path: Path | str, mode: int = EXECUTABLE_MODE) -> int:
    """Opens a new file for writing. As in YARN, a localized file is executable unless its archive has a mode."""
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    os.fchmod(descriptor, mode)
    return descriptor


def write_all(descriptor: int, data: bytes | memoryview) -> None:
    while (written_bytes := os.write(descriptor, data)) < len(data):
        data = memoryview(data)[written_bytes:]


def remove_tree(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
