"""The protocol between a sidecar and the operator: newline-delimited JSON on one TLS connection.

1. The sidecar sends `Hello`. The operator replies with `Welcome`, or with `Refused` and closes the connection.
2. The sidecar sends a full `SidecarStatus`, and another after each change.
3. The operator sends a `SidecarCommand` at any time.

Pods keep running through an upgrade or a rollback, so the peer may be of another release. Both ends therefore ignore
unknown keys, and a sidecar ignores unknown commands. A key is `NotRequired` if it is optional, or if release 0.1.0 does
not send it. A change that breaks these rules needs a new `constants.SIDECAR_PROTOCOL`.

A tenant can connect as its own sidecar, and the values of a status reach shared records. So the operator validates each
status, with `TypeAdapter(SidecarStatus).validate_python(message, strict=True)`.
"""

from typing import Annotated, Literal, NotRequired, TypedDict

lazy from annotated_types import Ge, Gt, Le, Len, Lt, MaxLen, Predicate

lazy from kyarn.api.quantities import parse_quantity


def _validate_quantity(quantity: str) -> bool:
    """Raises ValueError, whose message pydantic reports, instead of returning False."""
    parse_quantity(quantity)
    return True


# Bounds belong in `type` statements, which are evaluated on first use. TypedDict evaluates its annotations when the
# class is created, so a bound written there would load annotated_types with this module.
type _ShortString = Annotated[str, MaxLen(253)]
type _Int64 = Annotated[int, Gt(-(2**63)), Lt(2**63)]
type _Port = Annotated[int, Ge(0), Le(65535)]
type _CpuSeconds = Annotated[float, Gt(-1e15), Lt(1e15)]  # NaN fails every bound
type _EpochSeconds = Annotated[float, Ge(0), Lt(float("inf"))]
type _Quantity = Annotated[str, Predicate(_validate_quantity)]
type _StringPair = Annotated[list[str], Len(2, 2)]
type _Digest = Annotated[str, MaxLen(32)]
type _DigestMap = Annotated[dict[_Digest, _Digest], MaxLen(100_000)]


# The handshake


class Hello(TypedDict):
    """The sidecar's first message on each connection."""

    version: int
    """The sidecar's `constants.SIDECAR_PROTOCOL`."""
    token: str
    """The pod's projected service account token."""
    ticket: str | None
    """The ticket of the last `Welcome`; None on the first connection."""


class Welcome(TypedDict):
    """The sidecar is authenticated."""

    type: Literal["welcome"]
    ticket: str
    """Authenticates the next connection without a TokenReview."""


class Refused(TypedDict):
    """The operator closes the connection, and the sidecar retries."""

    type: Literal["refused"]
    reason: str
    """The error message, for the sidecar's log."""


# The parts of commands


class ServiceCredentials(TypedDict):
    url: str
    """The service's base URL."""
    token: str
    """The token to send to the service."""


class LogOptions(TypedDict):
    """The application's `spec.logs`."""

    policy: NotRequired[str]
    """Which containers' logs are stored. Default: All."""
    include: NotRequired[list[str]]
    """Glob patterns of the only log files to store."""
    exclude: NotRequired[list[str]]
    """Glob patterns of the log files to skip."""


class Grant(TypedDict):
    """A container's allocation. The sidecar returns it in each status, so that a new operator can recover it."""

    priority: int
    """The ask's priority."""
    requestId: int
    """The ask's request id."""
    profile: str | None
    """The name of the ask's profile."""
    resources: dict[str, _Quantity]
    """The resource requests of `main`."""
    master: bool
    """Whether the container is an ApplicationMaster."""
    label: str | None
    """The master's name for the container, such as train/17. Its logs and outputs are stored under this name."""
    time: NotRequired[_EpochSeconds | None]
    """When the container was granted. Not in 0.1.0."""


class LocalResourceSpec(TypedDict):
    """A file to localize. It has exactly one of `url`, `content` and `mounted`."""

    name: str
    """The symlink's path, relative to the work directory."""
    url: NotRequired[str]
    """The URL to download."""
    content: NotRequired[str]
    """The file's text."""
    mounted: NotRequired[str]
    """The path at which the pod mounts the file's ConfigMap or Secret."""
    type: NotRequired[str]
    """File, Archive or Pattern. Default: inferred from the file's extension."""
    visibility: NotRequired[str]
    """Who shares the node's cached copy: Application (the default), Private or Public."""
    sha256: NotRequired[str]
    """The expected digest of the source."""
    pattern: NotRequired[str]
    """For type Pattern: a regular expression for the entries to extract."""
    activate: NotRequired[bool]
    """Whether the archive is a conda or venv environment to activate."""
    credentialsDir: NotRequired[str]
    """The path at which the sidecar mounts the Secret with the credentials for `url`."""
    origin: NotRequired[str]
    """Distinguishes sources with the same path: the ConfigMap or Secret, or a hash of the volumes of a file: URL."""
    timestamp: NotRequired[int]
    """The modification time, in epoch milliseconds, that a Hadoop client read at submission."""
    size: NotRequired[int]
    """The size in bytes that a Hadoop client read at submission."""


class RetryPolicy(TypedDict):
    """When the sidecar runs a failed command again."""

    maxRetries: int
    """The maximum number of retries; -1 for no limit."""
    intervalSeconds: float
    """The delay before each retry."""
    exitCodes: NotRequired[list[int] | None]
    """The only exit statuses to retry. Default: every error."""
    failuresValiditySeconds: NotRequired[float]
    """Failures older than this do not count against `maxRetries`."""


class HadoopLaunchContext(TypedDict):
    """YARN's ContainerLaunchContext. A master's is stored in its launch Secret, as gzipped JSON."""

    command: str
    """The command, as bash code."""
    env: dict[str, str]
    """Environment variables. Their values are bash code."""
    files: list[LocalResourceSpec]
    """The local resources."""
    tokens: str
    """Hadoop's serialized Credentials, in base64."""
    retry: RetryPolicy | None
    """None for no retries."""
    conf: str | None
    """The submitter's configuration directory, as `hadoop.configuration` packs it."""


class HadoopMasterCredentials(TypedDict):
    """What a Hadoop master's launch adds to the `HadoopLaunchContext` in its Secret."""

    masterToken: str
    """Serialized Credentials with the attempt's AMRM token, in base64."""


# Commands, from the operator to the sidecar


class AssignCommand(TypedDict):
    """Binds the slot to an application. Precedes the first launch on a connection, and is repeated to renew tokens."""

    type: Literal["assign"]
    logs: LogOptions
    """Which logs to store."""
    pingSeconds: float
    """The maximum interval between two messages from the sidecar."""
    hadoopUser: str | None
    """The submitter's Hadoop user name; None unless this is a Hadoop application."""
    hadoopPort: int
    """The operator's Hadoop RPC port, to which the sidecar proxies NodeManager calls."""
    hadoopLaunch: str | None
    """The content of the master's launch Secret, in base64, for a pool's pod, which does not mount that Secret."""
    store: NotRequired[ServiceCredentials]
    """Absent if the store is disabled."""
    cache: NotRequired[ServiceCredentials]
    """Absent if the node cache is disabled."""
    trees: NotRequired[ServiceCredentials]
    """Absent if the tree cache is disabled. Not in 0.1.0."""
    confirmsVersions: NotRequired[bool]
    """Whether the operator replies to a status's `fileVersions`. Not in 0.1.0."""


class PreloadCommand(TypedDict):
    """The slot is idle in a pool, so the sidecar imports modules and takes its snapshot of `main` in advance."""

    type: Literal["preload"]


class VerifyCommand(TypedDict):
    """Asks whether the ConfigMaps and Secrets of an adopted pod are as at its start. Not in 0.1.0."""

    type: Literal["verify"]
    adopter: str
    """The UID of the application that has adopted the pod."""


class LaunchCommand(TypedDict):
    """Runs a container. The sidecar ignores an id that it has already run, so a launch may be sent again."""

    type: Literal["launch"]
    id: str
    """The container id."""
    grant: Grant
    """The container's allocation."""
    env: dict[str, str]
    """Environment variables, with literal values."""
    files: list[LocalResourceSpec]
    """The files to localize before the command starts."""
    graceSeconds: float
    """The delay between SIGTERM and SIGKILL when the container is stopped."""
    argv: NotRequired[list[str]]
    """The program and its arguments. With `hadoop`, the sidecar builds them from the launch context."""
    script: NotRequired[bool]
    """Whether `argv` is sh -c TEXT, where a #! line in TEXT selects another interpreter."""
    workingDir: NotRequired[str]
    """The command's working directory. Default: the work directory if there are files, else the image's WORKDIR."""
    retry: NotRequired[RetryPolicy | None]
    """Default: no retries."""
    privateVariables: NotRequired[list[str]]
    """The names in `env` whose values are redacted in the logged copy of the launch script."""
    sdk: NotRequired[bool]
    """Whether to append kyarn's SDK to PYTHONPATH."""
    rm: NotRequired[ServiceCredentials]
    """For a master in Protocol mode: the operator's API and the attempt's token."""
    hadoop: NotRequired[HadoopLaunchContext | HadoopMasterCredentials]
    """For a Hadoop application: a task's launch context, or a master's credentials."""
    shuffle: NotRequired[str]
    """For a MapReduce task: the job's token, in base64, with which the sidecar uploads map output to the node cache."""
    replacesOutputs: NotRequired[bool]
    """Whether the store may hold an earlier run's outputs under the label, which even an empty upload must replace."""
    launchTime: NotRequired[float]
    """For a container with a label: epoch seconds, by which the store orders the outputs of the label's runs."""


class StopCommand(TypedDict):
    """Stops the running container: SIGTERM, and SIGKILL after its `graceSeconds`."""

    type: Literal["stop"]
    id: str
    """The container id."""
    exitStatus: int
    """The exit status to report, in place of the command's own."""
    cause: str
    """The diagnostic message to report."""


class SignalCommand(TypedDict):
    """Sends a signal to the running container."""

    type: Literal["signal"]
    id: str
    """The container id."""
    signal: str
    """The signal's name without SIG, such as TERM."""


class HoldCommand(TypedDict):
    """Adds a container to `HadoopMasterStatus.held`, or updates it there."""

    type: Literal["hold"]
    id: str
    """The container id."""
    started: bool
    """Whether the master has launched the container."""


class DropCommand(TypedDict):
    """Removes a container from `HadoopMasterStatus.held`."""

    type: Literal["drop"]
    id: str
    """The container id."""


class FileVersionsCommand(TypedDict):
    """The reply to a status's `fileVersions`. Not in 0.1.0."""

    type: Literal["fileVersions"]
    versions: dict[str, str]
    """The `fileVersions` to which this is the reply."""
    changed: list[str]
    """The keys of `versions` for which an earlier container of the application localized another version."""


class AckCommand(TypedDict):
    """Acknowledges completions. Until then the sidecar repeats them on each new connection."""

    type: Literal["ack"]
    ids: list[str]
    """The ids of the completed containers."""


class RetireCommand(TypedDict):
    """The sidecar stops the running container, uploads the remaining logs and, unless it is recycled, exits."""

    type: Literal["retire"]
    logWaitSeconds: float
    """The timeout for uploading the remaining logs."""
    recycle: NotRequired[bool]
    """Whether to clean the slot, report `clean`, and wait for a `ResetCommand` or another retire. Not in 0.1.0."""


class ResetCommand(TypedDict):
    """A clean slot is back in its pool. The sidecar discards the application's state, and connects as a new slot."""

    type: Literal["reset"]


class PongCommand(TypedDict):
    """The reply to a status of type ping."""

    type: Literal["pong"]


type SidecarCommand = (
    AssignCommand
    | PreloadCommand
    | VerifyCommand
    | LaunchCommand
    | StopCommand
    | SignalCommand
    | HoldCommand
    | DropCommand
    | FileVersionsCommand
    | AckCommand
    | RetireCommand
    | ResetCommand
    | PongCommand
)


# The status, from the sidecar to the operator


class NMContainerStatus(TypedDict):
    """A container's state and resource usage."""

    id: _ShortString
    """The container id."""
    state: _ShortString
    """A member of `lifecycle.nm_container.State`. DONE is final."""
    started: bool
    """Whether the command has been started."""
    grant: Grant
    """The launch's `grant`, unchanged."""
    memoryBytes: _Int64
    """The memory usage at the last sample."""
    cpuMillis: _Int64
    """The CPU usage between the last two samples, in millicores."""
    cpuSeconds: _CpuSeconds
    """The CPU time since the launch."""
    peakMemoryBytes: NotRequired[_Int64]
    """The maximum memory usage since the launch. Not in 0.1.0."""
    oomKills: NotRequired[_Int64]
    """The number of the container's processes that the kernel's OOM killer has killed. Not in 0.1.0."""
    exitStatus: NotRequired[_Int64 | None]
    """Only in state DONE. None if `main` itself terminated: the reason is then in the pod's status."""
    cause: NotRequired[str]
    """Only in state DONE: the diagnostic message, which may be empty."""
    stderr: NotRequired[str]
    """Only in state DONE: the tail of stderr; empty after a success."""


class HadoopMasterStatus(TypedDict):
    """What a Hadoop master does not tell a new operator, and its sidecar therefore keeps."""

    conf: str | None
    """The `conf` of the master's launch context, which the operator adds to each task's."""
    held: list[_ShortString]
    """The ids of the containers that the master was granted and whose completion it has not acknowledged."""
    unstarted: list[_ShortString]
    """The ids in `held` that the master has not launched."""


class SidecarStatus(TypedDict):
    """The slot's state. It may repeat anything that an earlier status reported."""

    type: Literal["status", "ping"]
    """A ping is a status sent because `pingSeconds` have elapsed. The operator replies to it with a pong."""
    host: _ShortString
    """The pod's IP address."""
    port: _Port
    """The slot's NodeManager port, for Hadoop's NMClient."""
    node: _ShortString
    """The node's name."""
    last: _ShortString
    """The id of the last launch that the sidecar accepted; empty before the first."""
    idle: bool
    """Whether the slot can run a container now."""
    spent: bool
    """Whether the slot will run no more containers."""
    containers: list[NMContainerStatus]
    """The current container and those that changed. A connection's first status has every unacknowledged one."""
    logs: _StringPair
    """The log aggregation status, such as RUNNING, and its diagnostic message."""
    closed: _ShortString | None
    """The final log aggregation status; None until the sidecar's last message."""
    clean: NotRequired[bool]
    """With `closed`: nothing of the application remains in the slot, which waits for a `ResetCommand`."""
    sourcesUnchanged: NotRequired[bool]
    """The reply to a `VerifyCommand`."""
    fileVersions: NotRequired[_DigestMap]
    """While a launch waits for a `FileVersionsCommand`: the hash of each file's content, by the hash of its source."""
    hadoop: NotRequired[HadoopMasterStatus]
    """Only from a Hadoop master's slot: once after the launch, and in each connection's first status."""
