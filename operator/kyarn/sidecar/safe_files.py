"""Access to a directory that the user's command controls: no symlink is followed, and only regular files are opened."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
lazy import ctypes  # only a very long log needs it
lazy import shutil  # slow to load, and most log directories are flat

MAX_DEPTH = 32

# Without O_NONBLOCK, opening a FIFO would block indefinitely.
_SAFE_OPEN_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY | os.O_CLOEXEC
_DIRECTORY_FLAGS = os.O_RDONLY | os.O_DIRECTORY | _SAFE_OPEN_FLAGS
_PUNCH_HOLE_AND_KEEP_SIZE = 3


@contextmanager
def _open_descriptor(name: str | Path, flags: int, parent: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=parent)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def open_root(directory: Path) -> Iterator[int]:
    """Opens a container's directory. The command can replace it or its parent with a symlink."""
    with (
        _open_descriptor(directory.parent, _DIRECTORY_FLAGS) as parent,
        _open_descriptor(directory.name, _DIRECTORY_FLAGS, parent) as root,
    ):
        yield root


@contextmanager
def open_file(root: int, name: str, flags: int = os.O_RDONLY) -> Iterator[tuple[int, os.stat_result]]:
    first_component, _, remaining_path = name.partition("/")
    if first_component == "..":
        raise OSError(f"{name} is outside the directory")
    if remaining_path:
        with (
            _open_descriptor(first_component, _DIRECTORY_FLAGS, root) as subdirectory,
            open_file(subdirectory, remaining_path, flags) as opened_file,
        ):
            yield opened_file
        return
    with _open_descriptor(name, flags | _SAFE_OPEN_FLAGS, root) as descriptor:
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(f"{name} is not a regular file")
        yield descriptor, status


def walk_files(root: int, on_error: Callable[[str], None], prefix: str = "") -> Iterator[tuple[str, os.stat_result]]:
    """Yields each regular file below `root`, by relative path. `on_error` gets a message for each skipped directory."""
    with os.scandir(root) as entries:
        for entry in entries:
            name = prefix + entry.name
            try:
                status = entry.stat(follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    yield name, status
                elif not stat.S_ISDIR(status.st_mode):
                    continue
                elif prefix.count("/") == MAX_DEPTH:
                    on_error(f"{escape_surrogates(name)[:200]} is nested more than {MAX_DEPTH} deep")
                else:
                    with _open_descriptor(entry.name, _DIRECTORY_FLAGS, root) as subdirectory:
                        yield from walk_files(subdirectory, on_error, f"{name}/")
            except FileNotFoundError, NotADirectoryError:
                continue
            except PermissionError as error:
                on_error(f"{escape_surrogates(name)[:200]} cannot be read: {error.strerror}")


def escape_surrogates(name: str) -> str:
    return name if name.isascii() else name.encode(errors="backslashreplace").decode()


def read_tail(directory: Path, name: str, size: int) -> bytes:
    """Returns the last `size` bytes of a log file, or no bytes if it is missing or not a regular file."""
    try:
        with open_root(directory) as root, open_file(root, name) as (descriptor, status):
            return os.pread(descriptor, size, max(0, status.st_size - size))
    except OSError:
        return b""


def punch_hole(descriptor: int, end: int) -> None:
    """Deallocates the file's first `end` bytes. Its size and its writer's offset do not change."""
    fallocate = ctypes.CDLL(None, use_errno=True).fallocate
    fallocate.argtypes = (ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64)
    if fallocate(descriptor, _PUNCH_HOLE_AND_KEEP_SIZE, 0, end):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


def remove_directory(directory: Path) -> None:
    """Removes a container's directory, ignoring errors."""
    try:
        with _open_descriptor(directory.parent, _DIRECTORY_FLAGS) as parent:
            _remove_tree(parent, directory.name)
    except OSError:
        return


def _remove_tree(parent: int, name: str) -> None:
    with _open_descriptor(name, _DIRECTORY_FLAGS, parent) as root, os.scandir(root) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                shutil.rmtree(entry.name, ignore_errors=True, dir_fd=root)
            else:
                os.unlink(entry.name, dir_fd=root)
    os.rmdir(name, dir_fd=parent)
