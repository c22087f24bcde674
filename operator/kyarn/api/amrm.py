"""The messages of the ApplicationMaster API, from which its OpenAPI description is generated."""

from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StringConstraints

from kyarn.api import constants
from kyarn.api.base import ApiModel, Scalar
from kyarn.api.hadoop import Runtime
from kyarn.api.launch import MAX_FILES, CommandFields, EnvName, LaunchFile
from kyarn.api.status import MAX_CHECKPOINT, MAX_FAILURES_SHOWN, StoredTaskCounts, TaskFailure

MAX_CONTAINERS = 10_000
MAX_ASKS = 10_000
MAX_WAIT_SECONDS = 30
MAX_REQUEST_BYTES = 16 << 20

ShortString = Annotated[str, StringConstraints(max_length=253)]
ContainerIds = Annotated[list[ShortString], Field(default_factory=list, max_length=MAX_CONTAINERS)]
NodeOrZoneNames = Annotated[list[ShortString], Field(default_factory=list, max_length=1000)]
Url = Annotated[str, StringConstraints(max_length=2048)]


class Empty(ApiModel):
    pass


class ContainerMessage(ApiModel):
    id: str
    """YARN's id of the container."""
    host: str
    """The address of the container's pod."""
    port: int = 0
    """The sidecar's port for Hadoop's ContainerManagementProtocol, if the application was submitted over Hadoop RPC."""
    node: str
    pod: str
    priority: int
    request_id: int
    profile: str | None = None
    resources: dict[str, str]
    label: str | None = None
    """The label from its start request, once it has been started."""


class ContainerStatusMessage(ApiModel):
    id: str
    state: Literal["NEW", "RUNNING", "COMPLETE"]
    """NEW until it is started. RUNNING includes localization."""
    label: str | None = None
    exit_status: int | None = None
    """The exit code, or one of YARN's negative statuses."""
    diagnostics: str = ""
    memory_bytes: int | None = None
    cpu_seconds: float | None = None


class RegisterRequest(ApiModel):
    """The master's first call. It is sent again after an ApplicationMasterNotRegisteredException."""

    host: ShortString | None = None
    """Where clients reach the master. Default: its pod's address."""
    rpc_port: int | None = Field(default=None, ge=-1, le=65535)
    tracking_url: Url | None = None
    containers: ContainerIds
    """When registering again: the master's containers. Those that no longer exist are returned as completed."""
    started: ContainerIds
    """The subset of containers that it has started. If one no longer exists, its logs are marked as incomplete."""
    response_id: int = Field(default=0, ge=0, lt=2**31)
    """The responseId of the first allocate. When registering again, use a value above the last one sent, so that a
    delayed duplicate of an earlier call cannot be mistaken for a new call."""


class RegisterResponse(ApiModel):
    application_id: str
    attempt_id: str
    attempt: int
    namespace: str
    name: str
    queue: str
    maximum_allocation: dict[str, str]
    containers: list[ContainerMessage]
    """Containers that remain from an earlier attempt or an earlier registration."""
    completed: list[ContainerStatusMessage]
    """Completions that no master has acknowledged. The first allocate returns them too."""
    checkpoint: str | None = None
    """The checkpoint that the master last saved."""


class AskMessage(ApiModel):
    """A request for more containers of one kind. It replaces the ask with the same priority and requestId."""

    priority: int = 0
    """Lower is served first."""
    request_id: int = 0
    count: int
    """The number of outstanding containers, not an increment; 0 cancels. Each grant decrements it."""
    profile: ShortString | None = None
    """One of spec.profiles. Default: the application's own image, env, files and podTemplate."""
    resources: dict[str, Scalar] | None = Field(default=None, max_length=32)
    """Quantities that replace the profile's."""
    nodes: NodeOrZoneNames
    """Preferred nodes."""
    zones: NodeOrZoneNames
    """Preferred zones."""
    relax_locality: bool = True
    """If false, containers are granted only on those nodes or in those zones."""
    gang: bool = False
    """All or nothing: `count` containers are granted in one reply, or none is."""


class Blacklist(ApiModel):
    add: NodeOrZoneNames
    remove: NodeOrZoneNames


class Summary(ApiModel):
    """Shown in the Application's status."""

    tasks: list[StoredTaskCounts] = Field(max_length=100)
    failures: list[TaskFailure] = Field(default_factory=list, max_length=MAX_FAILURES_SHOWN)


class MasterReportFields(ApiModel):
    checkpoint: str | None = Field(default=None, max_length=MAX_CHECKPOINT)
    """Stored within a few seconds, and returned at register."""
    summary: Summary | None = None
    tracking_url: Url | None = None


class AllocateRequest(MasterReportFields):
    """The heartbeat. It acknowledges the completions of the reply before it."""

    model_config = ConfigDict(allow_inf_nan=True)

    response_id: int
    """0 after register, then the last reply's. Sending the same one again returns the same reply."""
    asks: list[AskMessage] = Field(default_factory=list, max_length=MAX_ASKS)
    release: ContainerIds
    """Containers to release. Each completes with exit status -100."""
    blacklist: Blacklist | None = None
    """Changes to the set of nodes on which no container may be granted."""
    progress: float | None = None
    """From 0 to 1."""
    wait_seconds: float = Field(default=0, ge=0, allow_inf_nan=False)
    """Delay the reply until there is an event, up to this long: at most 30 s, and a third of the liveness expiry."""


class PreemptionWarning(ApiModel):
    id: str
    """The container, which may be the master's own."""
    seconds: float
    """The time until it is stopped, with exit status -102."""


class AllocateResponse(ApiModel):
    response_id: int
    allocated: list[ContainerMessage]
    completed: list[ContainerStatusMessage]
    recovered: list[ContainerMessage]
    """Running containers of an earlier attempt that were found after register."""
    headroom: dict[str, str]
    """The additional resources that the application could be granted now."""
    preemption: list[PreemptionWarning] = Field(default_factory=list)
    """All current warnings. A warning is withdrawn if the capacity is found elsewhere."""


class WakeRequest(ApiModel):
    """Makes a waiting allocate return now, even if it has yet to arrive."""

    response_id: int


class FinishRequest(MasterReportFields):
    """Ends the application, with no retry. Returns once that is stored."""

    final_status: Literal["SUCCEEDED", "FAILED", "KILLED"]
    diagnostics: str | None = None


class LaunchMessage(CommandFields):
    id: ShortString
    """A granted container."""
    env: dict[EnvName, Scalar] = Field(default_factory=dict, max_length=1000)
    """Literal environment variables. They override the profile's."""
    files: list[LaunchFile] = Field(default_factory=list, max_length=MAX_FILES)
    """Files in addition to the profile's."""
    label: str | None = Field(None, max_length=128, pattern=constants.CONTAINER_LABEL_PATTERN)
    """A name for its logs and outputs, such as train/17."""
    sdk: bool = False
    """Put kyarn's Python SDK on its PYTHONPATH."""


class StartRequest(ApiModel):
    """Starts commands in granted containers. Starting one again changes nothing."""

    containers: list[LaunchMessage] = Field(max_length=MAX_CONTAINERS)


class ContainersRequest(ApiModel):
    ids: ContainerIds


class SignalRequest(ContainersRequest):
    signal: Literal["HUP", "INT", "QUIT", "KILL", "USR1", "USR2", "TERM"]
    """Sent to every process of the container."""


class Error(ApiModel):
    exception: str
    """YARN's name for the error."""
    message: str


class ContainerError(Error):
    id: str


class ContainersResponse(ApiModel):
    failed: list[ContainerError]
    """The containers for which the call failed. It succeeded for the others."""


class StatusResponse(ContainersResponse):
    statuses: list[ContainerStatusMessage]


class StoreAccess(ApiModel):
    url: str | None = None
    """Absent if the store is disabled. Its certificate is signed by the operator's CA."""
    token: str | None = None


class ApplicationRef(ApiModel):
    namespace: ShortString
    name: ShortString


class LiveContainer(ContainerMessage, ContainerStatusMessage):
    master: bool
    granted: float
    """The time of the grant, in seconds since 1970. 0 if that was before the operator restarted."""


class LiveContainers(ApiModel):
    containers: list[LiveContainer]


class AttemptToken(ApiModel):
    token: str
    hadoop_credentials: str | None = None
    """For an application that came over Hadoop RPC: a token file with its AMRMToken, in base64."""


class AttemptRef(ApplicationRef):
    attempt: int


class UserSignal(ApplicationRef, SignalRequest):
    pass


class NewApplication(ApiModel):
    application_id: str
    signed_id: str
    """For spec.hadoop.signedId. It is valid in the caller's namespace, for 24 hours."""


class LaunchOffer(ApiModel):
    """The launch context that a master's Secret will contain. A pre-started pod cannot mount that Secret."""

    application_id: str = Field(max_length=64)
    launch: str = Field(max_length=constants.MAX_LAUNCH_BYTES * 4 // 3 + 4)
    """In base64."""


class NodeMessage(ApiModel):
    name: str
    zone: str | None = None
    allocatable: dict[str, str]
    used: dict[str, str]
    """The requests of the containers of the caller's namespace on this node."""
    containers: int


class ClusterMessage(ApiModel):
    scheduler_address: str
    """Where a Hadoop master reaches the operator."""
    maximum_allocation: dict[str, str]
    nodes: list[NodeMessage]
    runtimes: list[Runtime]
