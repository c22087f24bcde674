"""Returns the file system of `main` to its initial state between two containers.

The sidecar cannot see that file system. It sends scripts to the launcher, and reads the listings that they write.
"""

import asyncio
import contextlib
import json
import os
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from pathlib import Path
from shlex import join, quote

from kyarn.sidecar.cleanup import scan_scope
from kyarn.sidecar.cleanup.listing import (
    STAT_FORMAT,
    Baseline,
    DirtySlotError,
    FileListing,
    read_directories,
    read_records,
)
from kyarn.sidecar.cleanup.scan_scope import ProcessIdentity, ScanScope
from kyarn.sidecar.directories import SlotDirectories

__all__ = ["DirtySlotError", "Snapshot"]

WRITABLE_PATHS_FILE = "/etc/kyarn-writable-paths"
MAX_ROOTS = 100
"""Each root takes one find process. With more, whole mounts are listed."""
MAX_FINGERPRINT_ENTRIES = 400
"""Up to this many entries, the launcher compares them itself, and a listing is made only after a change."""
_SUDO_PATHS = "/usr/bin/sudo /bin/sudo /usr/local/bin/sudo /usr/bin/doas"
_UPDATE_FINGERPRINT = "_k_expected_fingerprint=$(_k_fingerprint) || :"


def read_ipc_objects() -> set[str]:
    """Returns the pod's message queues and System V objects. Its containers share one IPC namespace."""
    objects: set[str] = set()
    # A kernel may be built without either kind.
    with contextlib.suppress(FileNotFoundError):
        objects.update(f"/dev/mqueue/{name}" for name in os.listdir("/dev/mqueue"))
    for kind in "shm", "msg", "sem":
        with contextlib.suppress(FileNotFoundError), open(f"/proc/sysvipc/{kind}", "rb", buffering=0) as table:
            objects.update(f"{kind} {int(row.split()[1])}" for row in table.read().splitlines()[1:])
    return objects


class Snapshot:
    def __init__(
        self, source_script: Callable[[str], Awaitable[int]], directories: SlotDirectories, environ: Mapping[str, str]
    ):
        self._source_script = source_script
        self._directories = directories
        self._environ = environ
        self._user_mounts = {os.path.normpath(path) for path in json.loads(environ.get("KYARN_VOLUMES", "{}"))}
        self._scan_directory = directories.work / "scan"
        self._busybox = quote(os.fspath(directories.tools / "busybox"))
        self._scope = ScanScope([], [])
        self._baseline: Baseline | None = None
        self._error_message = ""
        self._has_fingerprint = False
        self._ipc_objects: set[str] = set()

    async def take(self) -> None:
        """Records the state of `main`, once. After a failure `restore` raises, so that the slot is not reused."""
        if self._baseline is not None or self._error_message:
            return
        try:
            identity, mounts = await self._inspect_main()
            self._scope = await self._narrow_scope(mounts, identity)
            listing = await self._list_files(r"\( -type d -o -cmin -2 \)")
            baseline = await asyncio.to_thread(Baseline, listing, time.time())
            self._has_fingerprint = len(baseline) <= MAX_FINGERPRINT_ENTRIES
            fingerprint = [self._define_fingerprint(listing), _UPDATE_FINGERPRINT] if self._has_fingerprint else []
            await self._run_commands(["_k_expected_mounts=$(_k_mounts)" if identity.can_mount else ":", *fingerprint])
            self._ipc_objects = read_ipc_objects()
            self._baseline = baseline
        except (DirtySlotError, OSError) as error:
            self._error_message = str(error)

    async def restore(self, *, fingerprint_matches: bool) -> None:
        """Removes the files that were added. Raises DirtySlotError if anything else differs."""
        if self._baseline is None:
            raise DirtySlotError(f"it has no snapshot: {self._error_message}")
        if added := read_ipc_objects() - self._ipc_objects:
            raise DirtySlotError(f"the IPC object {min(added)} was left behind")
        for kind in "logs", "out":
            if unexpected_names := [
                name for name in os.listdir(self._directories.work / kind) if not name.startswith("container_")
            ]:
                raise DirtySlotError(f"{unexpected_names[0]!r} was left in {self._directories.work / kind}")
        if not fingerprint_matches:
            await self._remove_additions(self._baseline)

    async def _remove_additions(self, baseline: Baseline) -> None:
        minutes = int(max(0, time.time() - baseline.timestamp)) // 60 + 2
        listing = await self._list_files(f"-cmin -{minutes}")
        additions = await asyncio.to_thread(baseline.find_additions, listing)
        commands = []
        if additions.paths:
            remove_command = f"xargs -0 {self._busybox} rm -rf <{self._write_paths('added', additions.paths)}"
            # Only directories, because chmod follows a symbolic link that it gets as an argument.
            directories_file = self._write_paths("added-directories", additions.directories)
            chmod_command = f"xargs -0r {self._busybox} chmod -R u+rwX <{directories_file}"
            commands.append(f"{remove_command} || {{ {chmod_command}; {remove_command}; }}")
        if self._has_fingerprint:
            commands.append(_UPDATE_FINGERPRINT)
        if commands:
            await self._run_commands(commands)

    async def _run_commands(self, commands: Iterable[str]) -> None:
        if status := await self._source_script(" &&\n".join(f"{{ {command}; }}" for command in commands)):
            raise DirtySlotError(f"listing or removing files failed with exit status {status}")

    def _create_output_file(self, name: str) -> Path:
        """Creates an empty file that `main` can write as any user. No container is running at this time."""
        self._scan_directory.mkdir(exist_ok=True)
        path = self._scan_directory / name
        path.unlink(missing_ok=True)
        path.touch(exist_ok=False)
        path.chmod(0o666)
        return path

    def _write_paths(self, name: str, paths: Iterable[bytes]) -> str:
        file = self._directories.tools / name
        file.write_bytes(b"".join(path + b"\0" for path in paths))
        return quote(os.fspath(file))

    async def _capture_records(self, commands: Iterable[str]) -> list[str]:
        """Runs commands that print NUL-terminated records."""
        output = self._create_output_file("output")
        await self._run_commands(
            f"{{ {command}; }} >>{quote(os.fspath(output))}" for command in [*commands, r"printf '\0'"]
        )
        return [os.fsdecode(record) for record in read_records(output, b"\0")]

    async def _inspect_main(self) -> tuple[ProcessIdentity, ScanScope]:
        status, mountinfo, *sudo_paths = await self._capture_records(
            [
                *(rf"cut -b1- /proc/self/{name} && printf '\0'" for name in ("status", "mountinfo")),
                rf"""for _k_path in {_SUDO_PATHS}; do [ ! -u $_k_path ] || printf '%s\0' $_k_path; done""",
            ]
        )
        identity = scan_scope.parse_identity(status, has_sudo=bool(sudo_paths))
        roots, excluded = scan_scope.parse_mounts(mountinfo, os.fspath(self._directories.work), self._user_mounts)
        excluded += [os.fspath(self._directories.work / name) for name in ("run", "logs", "out", "scan")]
        return identity, ScanScope(roots, excluded)

    async def _narrow_scope(self, scope: ScanScope, identity: ProcessIdentity) -> ScanScope:
        if identity.is_privileged:
            return scope
        writable = await self._find_writable_paths(scope, identity)
        return ScanScope(writable, scope.excluded) if len(writable) <= MAX_ROOTS else scope

    async def _find_writable_paths(self, scope: ScanScope, identity: ProcessIdentity) -> list[str]:
        image_paths = None
        if "/" in scope.roots and self._environ.get("KYARN_SHARED_IMAGE"):
            image_paths = scan_scope.read_kyarn_image_writable_paths(WRITABLE_PATHS_FILE, identity)
        if image_paths is not None:
            scope = ScanScope([root for root in scope.roots if root != "/"], scope.excluded)
        mounts = [path for path in scope.excluded if path != "/"]
        visible_paths = [
            path for path in image_paths or () if not any(scan_scope.is_below(f"{path}/", mount) for mount in mounts)
        ]
        expression = scan_scope.build_writable_expression(identity)
        return visible_paths + await self._capture_records(scan_scope.build_find_commands(scope, expression))

    async def _list_files(self, stat_condition: str) -> FileListing:
        listing = FileListing(self._create_output_file("names"), self._create_output_file("stats"))
        names, stats = (quote(os.fspath(path)) for path in listing)
        # Without TZ, stat would read /etc/localtime for each file, and a container may add that file.
        script = f'TZ=UTC0 exec stat -c {quote(STAT_FORMAT)} "$@" >>{stats}'
        expression = f"-print0 {stat_condition} -exec {self._busybox} sh -c {quote(script)} stat {{}} +"
        find_commands = [f"{command} >>{names}" for command in scan_scope.build_find_commands(self._scope, expression)]
        await self._run_commands([*find_commands, rf"printf '\0' >>{names}", f"echo // >>{stats}"])
        return listing

    @staticmethod
    def _define_fingerprint(listing: FileListing) -> str:
        """Returns a shell function that prints the state of every listed path, in one process.

        It prints each directory's entries too: a ctime does not show a change within the same clock tick.
        """
        paths = [os.fsdecode(path) for path in read_records(listing.names, b"\0")]
        directories = [os.fsdecode(path) for path in read_directories(listing)]
        globs = " ".join(f"{quote(path)}/* {quote(path)}/.*" for path in directories)
        return f"_k_fingerprint() {{ printf '%s//' {globs}; TZ=UTC0 exec stat -c '%f %u %g %s %z' {join(paths)}; }}"
