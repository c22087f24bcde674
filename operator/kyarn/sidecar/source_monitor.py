"""Detects a change of the ConfigMaps and Secrets of a pool's pod. `manager/pods/source_volumes.py` has the method."""

import asyncio
import contextlib
import os
from pathlib import Path

from kyarn.api import constants

SYNC_TIMEOUT_SECONDS = 10.0
_POLL_INTERVAL_SECONDS = 0.01


def _read_volume(volume: Path) -> tuple[str, int]:
    """Returns the adopter's UID, and a hash of the other files. The kubelet swaps ..data for each update."""
    while True:
        version, files = (volume / "..data").resolve(), {}
        with contextlib.suppress(FileNotFoundError):
            files = {path.name: path.read_bytes() for path in version.iterdir()}
        if version == (volume / "..data").resolve():
            return files.pop(constants.ADOPTER_FILE, b"").decode(), hash(frozenset(files.items()))


class SourceMonitor:
    def __init__(self, directory: Path) -> None:
        volumes = list(directory.iterdir()) if os.path.isdir(directory) else []
        self._initial_hashes = {volume: _read_volume(volume)[1] for volume in volumes}

    async def verify_unchanged(self, adopter_uid: str) -> bool:
        """Whether the sources were as at the pod's start when `adopter_uid` adopted it. False after a timeout."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(SYNC_TIMEOUT_SECONDS):
                for volume, initial_hash in self._initial_hashes.items():
                    while (state := _read_volume(volume))[0] != adopter_uid:  # noqa: ASYNC110 - written by the kubelet
                        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                    if state[1] != initial_hash:
                        return False
                return True
        return False
