"""YARN's dirs handler: a container's directories, and the health of their disk."""

import os
from pathlib import Path
from typing import NamedTuple

MIN_FREE_BYTES = 1 << 20


def _create_file(path: Path, text: str, mode: int) -> None:
    # Exclusive creation does not follow a symlink that `main` may have created at this path.
    with path.open("xb") as file:
        os.fchmod(file.fileno(), mode)
        file.write(os.fsencode(text))


class SlotDirectories(NamedTuple):
    files: Path
    """The volume of localized files, which `main` mounts read-only."""
    work: Path
    """The volume that `main` can write."""

    @property
    def tools(self) -> Path:
        return self.files / ".kyarn"

    def get_directory(self, kind: str, container_id: str) -> Path:
        """`kind` is "run" (the work directory), "logs" or "out"."""
        return self.work.joinpath(kind, container_id)

    def create_container_directories(self, container_id: str) -> None:
        """`main` may run as any user, so its directories and log files are world-writable."""
        for reusable_name in os.listdir(self.work / "run"):  # at most the previous container's empty directory
            os.rename(self.get_directory("run", reusable_name), self.get_directory("run", container_id))
        for kind in "logs", "out":
            directory = self.get_directory(kind, container_id)
            directory.mkdir()
            directory.chmod(0o777)
        for name in "stdout", "stderr":
            self.write_log(container_id, name, "")

    def write_launch_script(self, text: str) -> None:
        """Writes a file name that is not UTF-8 as its original bytes. Any other surrogate is a UnicodeEncodeError."""
        path = self.tools / "launch.sh"
        path.unlink(missing_ok=True)  # ext4 flushes a truncated file to disk when it is closed
        _create_file(path, text, 0o644)

    def write_log(self, container_id: str, name: str, text: str) -> None:
        _create_file(self.get_directory("logs", container_id) / name, text, 0o666)

    def find_disk_error(self) -> str | None:
        try:
            disk = os.statvfs(self.work / "logs")
        except OSError as error:
            return f"The work volume cannot be used: {error.strerror}."
        if disk.f_flag & os.ST_RDONLY:
            return "The disk under the work volume is read-only."
        if disk.f_bavail * disk.f_frsize < MIN_FREE_BYTES:
            return f"The disk under the work volume is full: {disk.f_bavail * disk.f_frsize} bytes are free."
        if disk.f_files and not disk.f_favail:
            return "The disk under the work volume is full: it has no inode left."
        return None
