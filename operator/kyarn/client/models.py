"""The client's result types: read-only views of the cluster's resources. Importing them does not load pydantic."""

from dataclasses import dataclass, field
from typing import Any

from kyarn.api.constants import Json
lazy from kyarn.api.status import ApplicationStatus  # building the pydantic models takes 0.1 seconds
lazy from kyarn.store.models import StoredContainer

FINAL_STATES = ("FINISHED", "FAILED", "KILLED")
DIRECTORY_ARCHIVE_NAME = "folder.tar.gz"  # the file name in the URL of an uploaded directory


@dataclass(frozen=True)
class TaskInstanceCounts:
    """How many instances of one task are in each state."""

    name: str
    total: int
    running: int
    succeeded: int
    failed: int
    stopped: int
    """Instances that were running when the application ended."""

    @classmethod
    def from_json(cls, raw: Json, *, ended: bool) -> TaskInstanceCounts:
        running, stopped = raw.get("running", 0), raw.get("stopped", 0)
        if ended:
            # Release 0.1.0 left `running` as the master last reported it.
            running, stopped = 0, stopped + running
        return cls(raw["name"], raw.get("total", 0), running, raw.get("succeeded", 0), raw.get("failed", 0), stopped)


@dataclass(frozen=True)
class Application:
    """A snapshot of an Application resource."""

    name: str
    namespace: str
    id: str | None
    """The YARN application id, or None until the operator has assigned one."""
    state: str
    final_status: str
    progress: int
    """Percent."""
    diagnostics: str
    """Why the application is pending, or why it ended."""
    raw: Json = field(repr=False)
    """The complete resource."""

    @classmethod
    def from_resource(cls, raw: Json) -> Application:
        status = raw.get("status") or {}
        return cls(
            name=raw["metadata"]["name"],
            namespace=raw["metadata"]["namespace"],
            id=status.get("applicationId"),
            state=status.get("state", "NEW"),
            final_status=status.get("finalStatus", "UNDEFINED"),
            progress=status.get("progress", 0),
            diagnostics=status.get("diagnostics") or "",
            raw=raw,
        )

    @property
    def uid(self) -> str:
        return str(self.raw["metadata"]["uid"])

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES

    @property
    def succeeded(self) -> bool:
        return self.ended and self.final_status == "SUCCEEDED"

    @property
    def task_counts(self) -> list[TaskInstanceCounts]:
        """One entry for each task. Empty until the built-in master has reported."""
        return [TaskInstanceCounts.from_json(raw, ended=self.ended) for raw in self.get_status_field("tasks") or ()]

    @property
    def logs_pending(self) -> bool:
        """Whether a container has run whose logs are not yet confirmed to be completely stored."""
        log_status = self.get_status_field("logAggregationStatus", "NOT_START")
        has_run = any(transition["state"] == "RUNNING" for transition in self.get_status_field("transitions", ()))
        is_unmanaged = (self.raw["spec"].get("master") or {}).get("mode") == "Unmanaged"
        return log_status in ("RUNNING", "RUNNING_WITH_FAILURE") or (
            log_status == "NOT_START" and has_run and not is_unmanaged
        )

    @property
    def expects_more_logs(self) -> bool:
        """Whether the store may still receive logs of this application, so that a reader should keep following."""
        return not self.ended or self.logs_pending

    @property
    def status(self) -> ApplicationStatus:
        """The complete status, as a pydantic model."""
        return ApplicationStatus.model_validate(self.raw.get("status") or {})

    def get_status_field(self, name: str, default: Any = None) -> Any:
        """Returns the status field whose JSON name is `name`, or `default` if it is absent."""
        return (self.raw.get("status") or {}).get(name, default)


@dataclass(frozen=True)
class Attempt:
    number: int
    id: str | None
    state: str
    final_status: str
    exit_status: int | None
    """The exit status of the attempt's master."""
    container_id: str | None
    pod: str | None
    node: str | None
    diagnostics: str
    raw: Json = field(repr=False)

    @classmethod
    def from_resource(cls, raw: Json) -> Attempt:
        status = raw.get("status") or {}
        return cls(
            number=raw["spec"]["number"],
            id=status.get("attemptId"),
            state=status.get("state", "NEW"),
            final_status=status.get("finalStatus", "UNDEFINED"),
            exit_status=status.get("exitStatus"),
            container_id=status.get("masterContainerId"),
            pod=status.get("podName"),
            node=status.get("node"),
            diagnostics=status.get("diagnostics") or "",
            raw=raw,
        )


@dataclass(frozen=True)
class ContainerReport:
    """A running or completed container. Resource usage is available only while it runs."""

    id: str
    state: str
    master: bool = False
    label: str | None = None
    node: str | None = None
    pod: str | None = None
    exit_status: int | None = None
    diagnostics: str = ""
    memory_bytes: int | None = None
    cpu_seconds: float | None = None

    @classmethod
    def from_json(cls, status: Json) -> ContainerReport:
        """Converts a container status from the operator."""
        return cls(
            id=status["id"],
            state=status["state"],
            master=status.get("master", False),
            label=status.get("label"),
            node=status.get("node"),
            pod=status.get("pod"),
            exit_status=status.get("exitStatus"),
            diagnostics=status.get("diagnostics") or "",
            memory_bytes=status.get("memoryBytes"),
            cpu_seconds=status.get("cpuSeconds"),
        )

    @classmethod
    def from_stored(cls, stored: StoredContainer, *, is_application_active: bool) -> ContainerReport:
        """Converts the store's record, which never gets an end time if the container's pod was lost."""
        return cls(
            id=stored.id,
            state="RUNNING" if is_application_active and stored.ended is None else "COMPLETE",
            master=stored.master,
            label=stored.label,
            node=stored.node,
            exit_status=stored.exit_status,
            diagnostics=stored.diagnostics,
        )
