"""Container exit statuses: the process's exit code (0 to 255), or a negative value that says why there is none."""

from enum import IntEnum
from signal import Signals


class ExitStatus(IntEnum):
    """YARN's ContainerExitStatus."""

    SUCCESS = 0
    INVALID = -1000
    ABORTED = -100
    DISKS_FAILED = -101
    PREEMPTED = -102
    KILLED_EXCEEDED_VMEM = -103
    KILLED_EXCEEDED_PMEM = -104
    KILLED_BY_APPMASTER = -105
    KILLED_BY_RESOURCEMANAGER = -106
    KILLED_AFTER_APP_COMPLETION = -107
    KILLED_BY_CONTAINER_SCHEDULER = -108
    KILLED_FOR_EXCESS_LOGS = -109


_DESCRIPTIONS: dict[int, str] = {
    ExitStatus.INVALID: "no exit code was reported",
    ExitStatus.ABORTED: "released, or its pod was lost",
    ExitStatus.DISKS_FAILED: "its disks failed",
    ExitStatus.PREEMPTED: "preempted",
    ExitStatus.KILLED_EXCEEDED_VMEM: "over its virtual memory limit",
    ExitStatus.KILLED_EXCEEDED_PMEM: "over its memory limit",
    ExitStatus.KILLED_BY_APPMASTER: "stopped on request",
    ExitStatus.KILLED_BY_RESOURCEMANAGER: "stopped by the operator",
    ExitStatus.KILLED_AFTER_APP_COMPLETION: "stopped because its application ended",
    ExitStatus.KILLED_BY_CONTAINER_SCHEDULER: "stopped to make room on its node",
    ExitStatus.KILLED_FOR_EXCESS_LOGS: "over its log size limit",
    # Commands run under a POSIX shell, which gives these their meaning.
    126: "command not executable",
    127: "command not found",
    **{128 + signal: signal.name for signal in Signals},
}


def describe_exit_status(status: int) -> str:
    """Return a phrase for diagnostics, such as "exit status 137 (SIGKILL)"."""
    description = _DESCRIPTIONS.get(status)
    return f"exit status {status} ({description})" if description else f"exit status {status}"
