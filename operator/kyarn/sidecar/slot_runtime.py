"""The parts of a sidecar that last as long as its pod. A recycled slot has a new ContainerManager for each use."""

import asyncio
import contextlib
import os
import sys
from collections.abc import Mapping, Set
from pathlib import Path
lazy from shutil import rmtree

from kyarn.sidecar.cleanup.snapshot import DirtySlotError, Snapshot
from kyarn.sidecar.container_executor import ContainerExecutor, LauncherLostError
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.launcher_setup import LAUNCHER_FILES, LauncherPipes
from kyarn.sidecar.operator_connection import OperatorConnection
from kyarn.sidecar.source_monitor import SourceMonitor


class SlotRuntime:
    def __init__(
        self, pipes: LauncherPipes, directories: SlotDirectories, environ: Mapping[str, str], sources: SourceMonitor
    ) -> None:
        self.directories = directories
        self.environ = environ
        self.sources = sources
        self.connection = OperatorConnection(environ)
        self.executor = ContainerExecutor(pipes, self.connection.publish_status)
        self.snapshot = Snapshot(self.executor.source_script, directories, environ)
        self.is_launcher_ready = False
        self.recycle_count = 0

    async def wait_for_launcher(self) -> None:
        if not self.is_launcher_ready:
            with contextlib.suppress(LauncherLostError):
                await self.executor.wait_for_event("ready")
            self.is_launcher_ready = True

    async def clean_for_next_application(self) -> bool:
        """Removes every file that the application left. Returns whether the slot is as it was before that."""
        try:
            await self.snapshot.restore(fingerprint_matches=await self.executor.clean_directories("none"))
            await asyncio.to_thread(self._remove_application_files)
        except (DirtySlotError, LauncherLostError, OSError) as error:
            print(f"this slot is not recycled: {error!r}", file=sys.stderr, flush=True)
            return False
        return True

    def _remove_application_files(self) -> None:
        files, work, tools = self.directories.files, self.directories.work, self.directories.tools
        _remove_entries(files, keep={tools.name})
        _remove_entries(tools, keep=LAUNCHER_FILES)
        for name in "logs", "out", "scan":
            _remove_entries(work / name, keep=set())


def _remove_entries(directory: Path, *, keep: Set[str]) -> None:
    with os.scandir(directory) as entries:
        for entry in entries:
            if entry.name not in keep:
                (rmtree if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
