"""Which paths of `main` a container can alter, apart from the user's volumes, and the commands that list them."""

import re
from collections.abc import Collection, Iterable
from shlex import quote
from typing import NamedTuple

_DEFAULT_USER_ID = 65532
_RUNTIME_MOUNTS = {"/", "/dev", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf"}
# containerd's directory for a VOLUME of the image. CRI-O mounts nothing for one by default.
_IMAGE_VOLUME_PATTERN = r"/containers/[0-9a-f]{64}/volumes/[0-9a-f]{64}$"
_CAP_SYS_ADMIN = 1 << 21
# CHOWN, DAC_OVERRIDE, FOWNER, SETGID, SETUID and SYS_ADMIN.
_FILE_CAPABILITIES = sum(1 << bit for bit in (0, 1, 3, 6, 7, 21))


class ProcessIdentity(NamedTuple):
    uid: int
    gids: frozenset[int]
    is_privileged: bool
    """Whether this user may be able to bypass file permissions."""
    can_mount: bool = False


class ScanScope(NamedTuple):
    roots: list[str]
    """The files and directory trees to list."""
    excluded: list[str]
    """Paths below the roots that are neither listed nor entered."""


def parse_identity(status: str, *, has_sudo: bool) -> ProcessIdentity:
    """Parses /proc/PID/status."""
    fields = {name: value.split() for name, _, value in (line.partition(":") for line in status.splitlines())}
    uid = int(fields["Uid"][1])
    has_capabilities = bool(int(fields["CapEff"][0], 16) & _FILE_CAPABILITIES)
    can_sudo = has_sudo and fields.get("NoNewPrivs") != ["1"]
    can_mount = bool(int(fields["CapBnd"][0], 16) & _CAP_SYS_ADMIN)
    gids = frozenset(map(int, [fields["Gid"][1], *fields["Groups"]]))
    return ProcessIdentity(uid, gids, uid == 0 or has_capabilities or can_sudo, can_mount)


def parse_mounts(mountinfo: str, work_directory: str, user_mounts: Collection[str]) -> ScanScope:
    """Only mounts known to be private to the pod are roots: an admission webhook may add a shared volume."""
    is_root: dict[str, bool] = {}
    for line in filter(None, mountinfo.split("\n")):
        _, _, _, source, escaped_path, options, *_ = line.split(" ")
        path = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), escaped_path)
        is_private = path in _RUNTIME_MOUNTS or path == work_directory or bool(re.search(_IMAGE_VOLUME_PATTERN, source))
        is_root[path] = is_private and "rw" in options.split(",") and path not in user_mounts
    return ScanScope([path for path in is_root if is_root[path]], list(is_root))


def is_below(path: str, directory: str) -> bool:
    return path != directory and path.startswith(directory.rstrip("/") + "/")


def build_find_commands(scope: ScanScope, expression: str) -> Iterable[str]:
    """-xdev is not enough: a bind mount may be on the same device as its parent."""
    for root in scope.roots:
        excluded_below = [path for path in scope.excluded if is_below(path, root)]
        topmost = [path for path in excluded_below if not any(is_below(path, other) for other in excluded_below)]
        patterns = (re.sub(r"[][*?\\]", r"\\\g<0>", path) for path in topmost)
        prune = "".join(f"-path {quote(pattern)} -prune -o " for pattern in patterns)
        # Status 1 is an unreadable directory. A higher one is a signal, and so an incomplete listing.
        yield f"{{ find {quote(root)} -xdev {prune}{expression} || [ $? = 1 ]; }}"


def build_writable_expression(identity: ProcessIdentity) -> str:
    """Returns a find expression that prints the topmost files and directories that the user can write or chmod."""
    groups = "".join(f" -o -perm -020 -group {gid}" for gid in sorted(identity.gids))
    return rf"\( -type d -o -type f \) \( -user {identity.uid} -o -perm -002{groups} \) -print0 -prune"


def read_kyarn_image_writable_paths(path: str, identity: ProcessIdentity) -> list[str] | None:
    """Returns the writable paths of kyarn's image. Its Dockerfile lists them for the default user only."""
    if {identity.uid, *identity.gids} != {_DEFAULT_USER_ID}:
        return None
    with open(path, encoding="utf-8") as file:
        return file.read().splitlines()
