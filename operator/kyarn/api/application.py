"""The Application resource's spec."""

import graphlib
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, model_validator

from kyarn.api.base import KEYED_BY_NAME, ApiModel, DnsLabel, Scalar, Seconds, build_cel_rules, require_exactly_one
from kyarn.api.hadoop import HadoopSpec
from kyarn.api.launch import CommandFields, EnvName, PodFields, SecretRef, SizedFields
from kyarn.api.queue import Priority
from kyarn.api.queue_tree import DEFAULT_QUEUE
from kyarn.api.task_indexes import count_instances, parse_index_ranges

MAX_INSTANCES = 100_000
MAX_GANG = 10_000
MUTABLE_FIELDS = ("queue", "priority", "lifetimeSeconds", "kill", "ttlSecondsAfterFinished")
_COMMAND_ERROR = "give exactly one of script and command"
_MASTER_OR_TASKS_ERROR = "give exactly one of master and tasks"

Glob = Annotated[str, StringConstraints(min_length=1, max_length=256)]


class Master(CommandFields, SizedFields):
    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (
                f"self.mode == 'Unmanaged' || {require_exactly_one('script', 'command', 'launchContext')}",
                _COMMAND_ERROR,
            ),
            (
                "self.mode != 'Unmanaged' || !(has(self.script) || has(self.command))",
                "an Unmanaged master runs elsewhere: remove script and command",
            ),
        )
    )

    mode: Literal["Command", "Protocol", "Unmanaged"] = "Command"
    """Command: any program; exit 0 succeeds. Protocol: it registers and finishes itself. Unmanaged: it runs
    elsewhere."""
    liveness_expiry_seconds: Seconds = 600
    """The attempt fails when its master sends no heartbeat for this long."""
    launch_context: SecretRef | None = None
    """Instead of a command: the Secret in which the gateway put a Hadoop launch context. Only the sidecar sees it."""

    @model_validator(mode="after")
    def _validate_command(self) -> Self:
        if self.mode != "Unmanaged" and not (self.script or self.command or self.launch_context):
            raise ValueError(_COMMAND_ERROR)
        return self


class Profile(SizedFields):
    name: DnsLabel
    """The name by which an ask selects this profile."""


class Parameters(ApiModel):
    # CEL cannot see maps whose values have no one type.
    model_config = ConfigDict(json_schema_extra={"minProperties": 1, "maxProperties": 1})

    points: list[dict[EnvName, Scalar]] | None = Field(
        default=None, alias="list", min_length=1, max_length=MAX_INSTANCES
    )
    """One instance for each entry, which maps variables to values."""
    grid: dict[EnvName, Annotated[list[Scalar], Field(min_length=1)]] | None = Field(
        default=None, min_length=1, max_length=32
    )
    """One instance for each combination. Variables are taken in alphabetical order; the last changes fastest."""


class Task(CommandFields, SizedFields):
    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (require_exactly_one("script", "command"), _COMMAND_ERROR),
            ("!(has(self.instances) && has(self.parameters))", "give instances or parameters, not both"),
        )
    )

    name: DnsLabel
    """The task's name. Its instances are labelled NAME/INDEX."""
    instances: int | None = Field(default=None, ge=1, le=MAX_INSTANCES)
    """How many instances to run; each gets KYARN_TASK_INDEX, from 0. Default: 1."""
    parameters: Parameters | None = None
    """Environment variables that differ between instances: either list or grid."""
    indexes: str | None = Field(default=None, max_length=262144, pattern=r"^[0-9]+(-[0-9]+)?(,[0-9]+(-[0-9]+)?)*$")
    """Run only these instances, such as 3,17-19."""
    parallelism: int | None = Field(default=None, ge=1, le=10_000)
    """How many instances run at once. Default: 32, or all of a service's or a gang's."""
    max_retries: int = Field(default=0, ge=0, le=1000)
    """How many times a failed instance is retried. Eviction, preemption and node loss do not count."""
    max_failed_instances: int | None = Field(default=None, ge=0)
    """How many instances may fail permanently; one more stops and fails the application. Default: run them all, and
    fail if any did."""
    timeout_seconds: Seconds | None = None
    """An instance that runs longer than this is stopped and counts as failed."""
    depends_on: list[DnsLabel] | None = Field(default=None, max_length=100)
    """Tasks that must have succeeded, or services that must have started, first."""
    service: bool = False
    """The task runs until the other tasks have ended. Dependent tasks get its addresses in KYARN_SERVICE_<NAME>."""
    gang: bool = False
    """All instances are given their pods at once, or none is."""

    def count_instances(self) -> int:
        parameters = {"list": self.parameters.points, "grid": self.parameters.grid} if self.parameters else None
        return count_instances(self.instances, parameters)

    def count_selected_instances(self) -> int:
        """Return the number of instances that `indexes` selects. Its ranges may overlap."""
        if not self.indexes:
            return self.count_instances()
        total = covered_end = 0
        for index_range in sorted(parse_index_ranges(self.indexes), key=lambda index_range: index_range.start):
            total += max(0, index_range.stop - max(index_range.start, covered_end))
            covered_end = max(covered_end, index_range.stop)
        return total

    @model_validator(mode="after")
    def _validate_task(self) -> Self:
        if not (self.script or self.command):
            raise ValueError(_COMMAND_ERROR)
        if self.count_instances() > MAX_INSTANCES:
            raise ValueError(f"the grid has {self.count_instances()} points; the limit is {MAX_INSTANCES}")
        for index_range in parse_index_ranges(self.indexes):
            first, last = index_range.start, index_range.stop - 1
            if not first <= last < self.count_instances():
                part = first if first == last else f"{first}-{last}"
                raise ValueError(f"indexes names {part}, but the instances are 0-{self.count_instances() - 1}")
        if self.gang and self.count_selected_instances() > (self.parallelism or MAX_GANG):
            limit = f"parallelism is {self.parallelism}" if self.parallelism else f"the limit is {MAX_GANG}"
            raise ValueError(f"a gang runs all of its {self.count_selected_instances()} instances at once, but {limit}")
        return self


class LogsSpec(ApiModel):
    policy: Literal["All", "AMOnly", "Failed", "AMOrFailed", "None"] = "All"
    """The containers whose logs are stored."""
    include: list[Glob] | None = Field(default=None, max_length=100)
    """Keep only the log files that match one of these glob patterns."""
    exclude: list[Glob] | None = Field(default=None, max_length=100)
    """Leave out the log files that match one of these glob patterns."""


class ApplicationSpec(PodFields):
    """The application to run. image, env, files and podTemplate are the defaults for every container."""

    master: Master | None = None
    """The ApplicationMaster: the program that is the application."""
    tasks: list[Task] | None = Field(default=None, min_length=1, max_length=100, json_schema_extra=KEYED_BY_NAME)
    """Instead of master: commands for the built-in ApplicationMaster to run."""
    profiles: list[Profile] | None = Field(default=None, max_length=100, json_schema_extra=KEYED_BY_NAME)
    """Named pod configurations that the master's asks can select."""
    queue: DnsLabel = DEFAULT_QUEUE
    """The queue to run in. Changing it moves the application."""
    priority: Priority = 0
    """The priority within the queue. Higher is served first."""
    lifetime_seconds: Seconds | None = None
    """Kill the application this long after its creation, waiting and retries included."""
    kill: bool = False
    """Set to true to kill the application and keep its record."""
    ttl_seconds_after_finished: int | None = Field(default=None, ge=0, le=2**31 - 1)
    """Delete the application this long after it ends, once its logs are stored."""
    max_attempts: int = Field(default=2, ge=1, le=2**31 - 1)
    """How many attempts may fail. Eviction and node loss do not count, but with 1 the command never starts twice."""
    attempt_failures_validity_seconds: Seconds | None = None
    """Failed attempts older than this do not count."""
    keep_containers: bool = False
    """Keep running containers for the next attempt when an attempt fails. Always true for tasks."""
    launch_timeout_seconds: Seconds = 600
    """How long a pod that has a node may take to start, image pull included."""
    type: str = Field(default="YARN", min_length=1, max_length=20)
    """The application type, such as SPARK."""
    tags: list[Annotated[str, StringConstraints(max_length=100)]] | None = Field(default=None, max_length=10)
    """Arbitrary tags, as in YARN."""
    logs: LogsSpec | None = None
    """Which logs are kept in the store. Default: all."""
    hadoop: HadoopSpec | None = None
    """Written by the gateway for an application whose master uses Hadoop RPC."""

    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (require_exactly_one("master", "tasks"), _MASTER_OR_TASKS_ERROR),
            ("self.kill || !oldSelf.kill", "a kill cannot be taken back; create a new Application"),
        )
    )

    @model_validator(mode="after")
    def _validate_application(self) -> Self:
        if (self.master is None) == (self.tasks is None):
            raise ValueError(_MASTER_OR_TASKS_ERROR)
        mode, launch_context = (self.master.mode, self.master.launch_context) if self.master else (None, None)
        if (launch_context or self.hadoop) and not (
            self.hadoop and mode == ("Protocol" if launch_context else "Unmanaged")
        ):
            raise ValueError("hadoop and master.launchContext are the gateway's to write: submit with `kyarn exec`")
        graph = {task.name: task.depends_on or [] for task in self.tasks or ()}
        for name, dependencies in graph.items():
            if unknown := [dependency for dependency in dependencies if dependency not in graph]:
                raise ValueError(f"task {name} depends on {unknown[0]}, which is not a task")
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as error:
            raise ValueError(f"tasks depend on each other in a circle: {' -> '.join(error.args[1])}") from None
        return self
