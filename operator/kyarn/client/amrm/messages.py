"""The ApplicationMaster's data types: the operator's replies, launch requests and errors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Json = dict[str, Any]

# Members of kyarn.lifecycle.exit_status.ExitStatus, which is not shipped into users' images. A test compares them.
# DISKS_FAILED is excluded: each pod has its own disk, so the same command would fill the next pod's disk too.
_LOST_EXIT_STATUSES = {
    -100: "ABORTED",
    -102: "PREEMPTED",
    -106: "KILLED_BY_RESOURCEMANAGER",
    -108: "KILLED_BY_CONTAINER_SCHEDULER",
}


class MasterError(Exception):
    """The operator rejected a call. `name` is the name of YARN's exception."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name
        self.message = message

    def __str__(self) -> str:
        return f"{self.name}: {self.message}"


class AttemptEnded(MasterError):
    """The attempt has finished, expired or been killed. The program should exit."""


class Container(NamedTuple):
    id: str
    host: str
    node: str
    pod: str
    priority: int
    request_id: int
    resources: Mapping[str, str]
    profile: str | None = None
    label: str | None = None

    @classmethod
    def from_json(cls, data: Json) -> Container:
        return cls(
            data["id"],
            data["host"],
            data["node"],
            data["pod"],
            data["priority"],
            data["requestId"],
            data["resources"],
            data.get("profile"),
            data.get("label"),
        )


class ContainerStatus(NamedTuple):
    id: str
    state: str
    label: str | None = None
    exit_status: int | None = None
    diagnostics: str = ""
    memory_bytes: int | None = None
    cpu_seconds: float | None = None

    @property
    def succeeded(self) -> bool:
        return self.exit_status == 0

    @property
    def lost(self) -> bool:
        """Whether it was released, evicted or preempted, or its node was lost. The command itself did not fail."""
        return self.exit_status in _LOST_EXIT_STATUSES

    @classmethod
    def from_json(cls, data: Json) -> ContainerStatus:
        return cls(
            data["id"],
            data["state"],
            data.get("label"),
            data.get("exitStatus"),
            data.get("diagnostics", ""),
            data.get("memoryBytes"),
            data.get("cpuSeconds"),
        )


class Events(NamedTuple):
    """The events since the last poll. Process the lists in this order, since a container may appear in two."""

    recovered: list[Container]
    """Running containers of an earlier attempt."""
    allocated: list[Container]
    """Granted containers. The program must start or release each one."""
    completed: list[ContainerStatus]
    warned: Sequence[str] = ()
    """The ids of containers that will be preempted soon, and should save their work."""

    def __bool__(self) -> bool:
        return bool(self.recovered or self.allocated or self.completed or self.warned)


class Registration(NamedTuple):
    application_id: str
    attempt_id: str
    attempt: int
    namespace: str
    name: str
    queue: str
    maximum_allocation: Mapping[str, str]
    checkpoint: str | None
    """The last checkpoint that an earlier attempt reported."""

    @classmethod
    def from_json(cls, data: Json) -> Registration:
        return cls(
            data["applicationId"],
            data["attemptId"],
            data["attempt"],
            data["namespace"],
            data["name"],
            data["queue"],
            data["maximumAllocation"],
            data.get("checkpoint"),
        )


class Launch(NamedTuple):
    """The command to run in a granted container. `files` and `retry` have the same form as in an Application."""

    id: str
    script: str | None = None
    command: Sequence[str] | None = None
    env: Mapping[str, object] | None = None
    files: Sequence[Json] | None = None
    label: str | None = None
    working_dir: str | None = None
    retry: Json | None = None
    sdk: bool = False

    def to_json_dict(self) -> Json:
        fields = self._asdict()
        fields["workingDir"] = fields.pop("working_dir")
        return drop_none_values(fields)


def drop_none_values(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}
