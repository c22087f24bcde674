"""The status of an Application and of its attempts. This is all of the state that the operator stores for them."""

from typing import Literal

from pydantic import ConfigDict, Field

from kyarn.api.base import ApiModel, DnsLabel, Timestamp
from kyarn.lifecycle import rm_app, rm_attempt

MAX_TRANSITIONS = 50
MAX_RAN_NODES = 100
MAX_DIAGNOSTICS = 16_384
MAX_CHECKPOINT = 65_536
MAX_FAILURES_SHOWN = 20

FinalStatus = Literal["UNDEFINED", "SUCCEEDED", "FAILED", "KILLED"]
LogStatus = Literal["DISABLED", "NOT_START", "RUNNING", "RUNNING_WITH_FAILURE", "SUCCEEDED", "FAILED", "TIME_OUT"]


class StoredModel(ApiModel):
    # A field that another release wrote must not make the record unreadable.
    model_config = ConfigDict(extra="ignore")


class Transition(StoredModel):
    state: str
    """The state entered."""
    time: Timestamp
    """When the state was entered."""


class Condition(StoredModel):
    type: str
    """Complete (it succeeded) or Failed (any other end)."""
    status: str
    """Always True."""
    reason: str
    """The cause, as a CamelCase identifier."""
    message: str
    """The cause, as a sentence."""
    last_transition_time: Timestamp
    """When the application ended."""


class FailedAttempt(StoredModel):
    attempt: int
    """The attempt's number."""
    exit_status: int
    """The exit status of the attempt's master."""
    time: Timestamp
    """When the attempt ended."""


class Usage(StoredModel):
    containers: int = 0
    """Containers running now, the master's included."""
    memory_bytes: int = 0
    """The current memory usage of the running containers."""
    cpu_millis: int = 0
    """The current CPU usage of the running containers, in thousandths of a core."""
    peak_memory_bytes: int = 0
    """The highest memoryBytes observed."""
    cpu_seconds: float = 0
    """CPU time used so far."""
    memory_mib_seconds: float = Field(default=0, alias="memoryMiBSeconds")
    """The memory allocated to each container, times the seconds for which it was held."""
    vcore_seconds: float = 0
    """The virtual cores allocated to each container, times the seconds for which it was held."""
    allocated_memory_mib: float = Field(default=0, alias="allocatedMemoryMiB")
    """The memory allocated now. memoryMiBSeconds grows by this much each second after accountedTime."""
    allocated_vcores: float = 0
    """The virtual cores allocated now. vcoreSeconds grows by this much each second after accountedTime."""
    accounted_time: Timestamp | None = None
    """The time up to which memoryMiBSeconds and vcoreSeconds are counted."""


class StoredTaskCounts(StoredModel):
    name: DnsLabel
    """The task's name."""
    total: int = 0
    """Instances to run."""
    running: int = 0
    """Instances running now."""
    succeeded: int = 0
    """Instances that succeeded."""
    failed: int = 0
    """Instances that failed permanently."""
    stopped: int = 0
    """Instances that were running when the application ended. Services end this way."""
    running_indexes: str | None = Field(default=None, max_length=MAX_CHECKPOINT)
    """The indexes of the running instances."""
    stopped_indexes: str | None = Field(default=None, max_length=MAX_CHECKPOINT)
    """The indexes of the stopped instances. unfinishedIndexes includes them."""
    failed_indexes: str | None = Field(default=None, max_length=MAX_CHECKPOINT)
    """The indexes of the instances that failed permanently, such as 3,17-19."""
    unfinished_indexes: str | None = Field(default=None, max_length=MAX_CHECKPOINT)
    """The indexes of the instances that have neither succeeded nor failed."""


class TaskFailure(StoredModel):
    task: DnsLabel
    """The task's name."""
    index: int
    """The instance's index."""
    container_id: str = Field(max_length=100)
    """The container of the instance's last run."""
    exit_status: int
    """That container's exit status."""
    diagnostics: str = Field(default="", max_length=2048)
    """The cause, and the end of stderr."""


class LifecycleStatus(StoredModel):
    transitions: list[Transition] = Field(default_factory=list)
    """The last 50 state transitions."""
    final_status: FinalStatus = "UNDEFINED"
    """The outcome. A master that finishes with FAILED leaves the state FINISHED."""
    diagnostics: str | None = None
    """The reason for which it is waiting, or the reason for which it ended."""
    tracking_url: str | None = None
    """The URL of the master's web page."""
    finish_time: Timestamp | None = None
    """When the outcome was decided."""


class QueueLimits(StoredModel):
    """The policies of the application's queue, including inherited ones."""

    max_priority: int | None = None
    """The application's spec.priority is capped at this value."""
    default_lifetime_seconds: int | None = None
    """The application's lifetime if spec.lifetimeSeconds is not set."""
    max_lifetime_seconds: int | None = None
    """The application's lifetime is capped at this value."""


class ApplicationStatus(LifecycleStatus):
    """The application's state and progress."""

    state: rm_app.State = rm_app.State.NEW
    """YARN's state of the application."""
    application_id: str | None = None
    """YARN's id of the application."""
    queue: str | None = None
    """The application's current queue. It differs from spec.queue while a move is refused."""
    move_refusal: str | None = None
    """The reason why the application has not been moved to spec.queue."""
    refused_queue: str | None = None
    """The queue that moveRefusal refers to."""
    queue_limits: QueueLimits | None = None
    """The current queue's limits on the application's priority and lifetime, if any."""
    attempt: int = 0
    """The number of the current attempt, from 1."""
    failed_attempts: list[FailedAttempt] = Field(default_factory=list)
    """The most recent failed attempts. They decide whether another attempt starts."""
    earlier_failures: int = 0
    """The number of failures that count toward maxAttempts and are no longer listed in failedAttempts."""
    next_attempt_time: Timestamp | None = None
    """When the back-off before the current attempt ends."""
    progress: int = 0
    """Percent done, as the master reports it."""
    log_aggregation_status: LogStatus = "NOT_START"
    """SUCCEEDED once every log is completely stored."""
    log_aggregation_diagnostics: str | None = None
    """Why logs are late or incomplete."""
    logs_lost: Literal["FAILED", "TIME_OUT"] | None = None
    """Set once a log is known to be incomplete: the final value of logAggregationStatus."""
    oom_diagnostics: str | None = None
    """The last container in which the kernel killed a process for lack of memory. diagnostics repeats it."""
    file_versions: dict[str, str] | None = None
    """The version of each file that its containers have localized. Sources and versions are hashed."""
    usage: Usage | None = None
    """Resources in use, summed over containers."""
    tasks: list[StoredTaskCounts] | None = None
    """Counts for each task."""
    task_failures: list[TaskFailure] | None = None
    """The first 20 instances that failed permanently."""
    checkpoint: str | None = None
    """The checkpoint that the master saved for its next attempt."""
    conditions: list[Condition] = Field(default_factory=list)
    """Complete or Failed, once the application has ended."""


class AttemptSpec(StoredModel):
    """Identifies the attempt."""

    application: str
    """The Application's name."""
    number: int
    """The attempt's number, from 1."""


class AttemptStatus(LifecycleStatus):
    """The attempt's state and outcome."""

    state: rm_attempt.State = rm_attempt.State.NEW
    """YARN's state of the attempt."""
    attempt_id: str
    """YARN's id of the attempt."""
    master_container_id: str | None = None
    """YARN's id of the master's container."""
    pod_name: str | None = None
    """The master's pod."""
    pod_uid: str | None = None
    """The UID of the master's pod. The command is launched only in the pod with this UID."""
    node: str | None = None
    """The node of the master's pod."""
    host: str | None = None
    """The master's address."""
    rpc_port: int | None = None
    """The port that the master registered."""
    exit_status: int | None = None
    """The exit status of the master's container: its exit code, or one of YARN's negative statuses."""
    ran_nodes: list[str] = Field(default_factory=list)
    """The nodes that ran the attempt's containers, at most 100."""
