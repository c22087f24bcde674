"""Installs the launcher, busybox and the pipes for `main`. It has few imports, because `main` waits for it."""

import contextlib
import os

BUSYBOX = "/usr/bin/busybox"
_LAUNCHER_PIPES = ("stdout", "stderr", "rusage", "started")
LAUNCHER_FILES = {"bin", "busybox", "launcher", "usage.sh", "ready", "requests", "signals", "events", *_LAUNCHER_PIPES}
"""Everything that `install_launcher` creates in the tools directory."""


def _copy_executable(source: str, target: str) -> None:
    with open(source, "rb") as source_file, open(target, "wb") as target_file:
        os.fchmod(target_file.fileno(), 0o755)
        os.sendfile(target_file.fileno(), source_file.fileno(), 0, os.fstat(source_file.fileno()).st_size)


def _create_fifo(path: str, mode: int, flags: int | None = None) -> int:
    """Returns a non-blocking descriptor opened with `flags`, or -1 if `flags` is None."""
    os.mkfifo(path)
    os.chmod(path, mode)
    return -1 if flags is None else os.open(path, flags | os.O_NONBLOCK)


class LauncherPipes:
    """The sidecar's ends of its pipes to the launcher."""

    def __init__(self, tools_directory: str) -> None:
        self.directory = tools_directory
        self.requests = _create_fifo(f"{tools_directory}/requests", 0o644, os.O_RDWR)
        self.signals = _create_fifo(f"{tools_directory}/signals", 0o644, os.O_RDWR)
        self.events = _create_fifo(f"{tools_directory}/events", 0o622, os.O_RDONLY)

    def close(self) -> None:
        for name, descriptor in ("requests", self.requests), ("signals", self.signals), ("events", self.events):
            # If the FIFO remained, a launcher that starts later would block indefinitely in open().
            with contextlib.suppress(OSError):  # the disk may have failed
                os.unlink(f"{self.directory}/{name}")
            os.close(descriptor)


def install_launcher(tools_directory: str, work_directory: str, busybox: str = BUSYBOX) -> LauncherPipes:
    os.makedirs(f"{tools_directory}/bin")
    _copy_executable(busybox, f"{tools_directory}/busybox")
    _copy_executable(os.path.join(os.path.dirname(__file__), "launcher.sh"), f"{tools_directory}/launcher")
    _copy_executable(os.path.join(os.path.dirname(__file__), "usage.sh"), f"{tools_directory}/usage.sh")
    os.symlink("../busybox", f"{tools_directory}/bin/sh")  # for scripts, in an image that has none
    for name, mode in ("run", 0o777), ("logs", 0o755), ("out", 0o755):
        os.mkdir(f"{work_directory}/{name}")
        os.chmod(f"{work_directory}/{name}", mode)
    for name in _LAUNCHER_PIPES:
        _create_fifo(f"{tools_directory}/{name}", 0o666)
    pipes = LauncherPipes(tools_directory)
    os.mkdir(f"{tools_directory}/ready")
    return pipes
