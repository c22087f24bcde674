"""Runs the ContainerManager in the sidecar's event loop."""

import asyncio
import contextlib
import fcntl
import os
import signal
from pathlib import Path

from kyarn.api import constants
from kyarn.sidecar.container_manager import ContainerManager
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.launcher_setup import LauncherPipes
from kyarn.sidecar.slot_runtime import SlotRuntime
from kyarn.sidecar.source_monitor import SourceMonitor


def _write_termination_message(log_status: str) -> None:
    """An operator that was down when the sidecar exited reads the log aggregation status from the pod's status."""
    Path(constants.TERMINATION_LOG).write_text(log_status)


def _lock_tree_view() -> None:
    """The node's tree cache keeps a pod's view for as long as this lock is held, which is until the sidecar exits."""
    with contextlib.suppress(OSError):  # most pods have no view, and the cache fills none that is not locked
        fcntl.flock(os.open(constants.TREES_DIR, os.O_RDONLY), fcntl.LOCK_SH)


async def _run_sidecar(pipes: LauncherPipes) -> None:
    _lock_tree_view()
    directories = SlotDirectories(Path(constants.FILES_DIR), Path(constants.WORK_DIR))
    slot = SlotRuntime(pipes, directories, os.environ, SourceMonitor(Path(constants.SOURCES_DIR)))
    while True:
        manager = ContainerManager(slot)
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, manager.handle_sigterm)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if not await manager.run(_write_termination_message):
            break
        slot.recycle_count += 1
    os._exit(0)  # a normal exit would join the thread of a cancelled download


def main(pipes: LauncherPipes) -> None:
    asyncio.run(_run_sidecar(pipes))
