"""Runs a server process for the duration of a test."""

import os
import socket
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

CACHE_DIRECTORY = Path(
    os.environ.get("KYARN_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "kyarn")
)


def find_free_ports(host, count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((host, 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def run_process(command, directory):
    """Runs `command` in `directory`, with its output in server.log there. Yields the process, and kills it on exit."""
    with (
        (directory / "server.log").open("wb") as log,
        subprocess.Popen(command, cwd=directory, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            yield process
        finally:
            process.kill()
