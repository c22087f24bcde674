"""Applications, attempts and queues as YARN reports them, for RPC, REST and the UI. Times are epoch milliseconds.

The UI's scripts read the fields of ApplicationReport and AttemptReport by name: see web/ui_api.py.
"""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import NamedTuple

from kyarn.api.constants import Json
from kyarn.api.quantities import parse_quantity
from kyarn.api.queue_limits import get_effective_lifetime, get_effective_priority
from kyarn.api.queue_tree import DEFAULT_QUEUE, ROOT_QUEUE
from kyarn.client.models import FINAL_STATES, Application, Attempt
from kyarn.gateway.queue_paths import build_tree

_INTERNAL_STATES = {"FINAL_SAVING", "KILLING"}


class ApplicationReport(NamedTuple):
    id: str
    name: str
    user: str
    queue: str
    type: str
    tags: list[str]
    priority: int
    unmanaged: bool
    state: str
    """A name of YarnApplicationState."""
    final_status: str
    progress: float
    diagnostics: str
    attempt: int
    """The current attempt's number, or 0 before the first attempt."""
    master_container: str | None
    host: str | None
    rpc_port: int
    tracking_url: str | None
    start_time: int
    launch_time: int
    finish_time: int
    expire_time: int | None
    containers: int
    memory_bytes: int
    cpu_seconds: float
    allocated_mib: int
    allocated_vcores: int
    usage: Json
    """status.usage, for `get_resource_seconds`."""
    log_status: str

    @property
    def ended(self) -> bool:
        return self.state in FINAL_STATES

    def get_resource_seconds(self, now: float) -> tuple[int, int]:
        """Returns MiB-seconds and vcore-seconds up to `now`. The operator stores them only when allocations change."""
        accounted_ms = parse_epoch_millis(self.usage.get("accountedTime"))
        elapsed = max(0, now - accounted_ms / 1000) if accounted_ms else 0
        memory = self.usage.get("memoryMiBSeconds", 0) + self.usage.get("allocatedMemoryMiB", 0) * elapsed
        vcores = self.usage.get("vcoreSeconds", 0) + self.usage.get("allocatedVcores", 0) * elapsed
        return round(memory), round(vcores)


class AttemptReport(NamedTuple):
    id: str
    state: str
    host: str | None
    """None until the master has registered."""
    rpc_port: int
    tracking_url: str | None
    diagnostics: str
    master_container: str | None
    start_time: int
    launch_time: int
    finish_time: int


class QueueReport(NamedTuple):
    """As in YARN, `capacity` and `maximum_capacity` are fractions of the parent's guarantee.

    `current_capacity` is a fraction of the queue's own guarantee.
    """

    name: str
    path: str
    state: str
    capacity: float
    maximum_capacity: float
    current_capacity: float
    children: list[QueueReport]
    status: Json
    """The Queue's status. For the root, only `guaranteed` is set, to the cluster's resources."""

    def walk_subtree(self) -> Iterable[QueueReport]:
        yield self
        for child in self.children:
            yield from child.walk_subtree()


def parse_epoch_millis(timestamp: str | None) -> int:
    return round(datetime.fromisoformat(timestamp).timestamp() * 1000) if timestamp else 0


def _get_reported_state(status: Json) -> str:
    """In place of FINAL_SAVING or KILLING, YARN reports the previous state."""
    states = [*(transition["state"] for transition in status.get("transitions", ())), status.get("state", "NEW")]
    return str(next((state for state in reversed(states) if state not in _INTERNAL_STATES), "NEW"))


def get_user(app: Application) -> str:
    return str(app.raw["spec"].get("hadoop", {}).get("user", app.namespace))


def build_attempt_report(attempt: Attempt) -> AttemptReport:
    status = attempt.raw.get("status") or {}
    entry_times = {transition["state"]: transition["time"] for transition in status.get("transitions", ())}
    state = _get_reported_state(status)
    return AttemptReport(
        id=attempt.id or "",
        state="ALLOCATED_SAVING" if state == "LAUNCHED_UNMANAGED_SAVING" else state,
        host=status.get("host") if "RUNNING" in entry_times else None,
        rpc_port=status.get("rpcPort", -1),
        tracking_url=status.get("trackingUrl"),
        diagnostics=attempt.diagnostics,
        master_container=attempt.container_id,
        start_time=parse_epoch_millis(entry_times.get("NEW")),
        launch_time=parse_epoch_millis(entry_times.get("LAUNCHED")),
        finish_time=parse_epoch_millis(status.get("finishTime")),
    )


def build_application_report(
    app: Application, current_attempt: Attempt | None, application_id: str
) -> ApplicationReport:
    spec, status = app.raw["spec"], app.raw.get("status") or {}
    creation_time = parse_epoch_millis(app.raw["metadata"]["creationTimestamp"])
    hadoop, usage, limits = spec.get("hadoop", {}), status.get("usage", {}), status.get("queueLimits", {})
    lifetime = get_effective_lifetime(
        spec.get("lifetimeSeconds"), limits.get("defaultLifetimeSeconds"), limits.get("maxLifetimeSeconds")
    )
    attempt = build_attempt_report(current_attempt) if current_attempt else None
    state, transitions = _get_reported_state(status), status.get("transitions")
    is_finishing = state == "FINISHING"
    diagnostics = app.diagnostics
    if state == "FAILED" and current_attempt and current_attempt.exit_status is not None:
        # YARN's exact message: its reports have no field for the exit code, so Hadoop tools search for this text.
        diagnostics += f"\nAM Container for {current_attempt.id} exited with  exitCode: {current_attempt.exit_status}"
    return ApplicationReport(
        id=application_id,
        name=hadoop.get("name", app.name),
        user=get_user(app),
        queue=status.get("queue") or spec.get("queue", DEFAULT_QUEUE),
        type=spec.get("type", "YARN"),
        tags=spec.get("tags", []),
        priority=get_effective_priority(spec.get("priority", 0), limits.get("maxPriority")),
        unmanaged=spec.get("master", {}).get("mode") == "Unmanaged",
        state="FINISHED" if is_finishing else state,
        final_status=app.final_status,
        progress=1.0 if is_finishing or app.ended else app.progress / 100,
        diagnostics=diagnostics,
        attempt=status.get("attempt", 0),
        master_container=attempt.master_container if attempt else None,
        host=attempt.host if attempt else None,
        rpc_port=attempt.rpc_port if attempt else -1,
        tracking_url=status.get("trackingUrl"),
        start_time=parse_epoch_millis(transitions[0]["time"])
        if transitions and transitions[0]["state"] == "NEW"
        else creation_time,
        launch_time=attempt.launch_time if attempt else 0,
        finish_time=parse_epoch_millis(status.get("finishTime"))
        or (attempt.finish_time if is_finishing and attempt else 0),
        expire_time=creation_time + 1000 * lifetime.seconds if lifetime else None,
        containers=usage.get("containers", 0),
        memory_bytes=usage.get("memoryBytes", 0),
        cpu_seconds=usage.get("cpuSeconds", 0),
        allocated_mib=round(usage.get("allocatedMemoryMiB", 0)),
        allocated_vcores=math.ceil(round(usage.get("allocatedVcores", 0), 3)),
        usage=usage,
        log_status=status.get("logAggregationStatus", "NOT_START"),
    )


def compute_dominant_share(resources: Mapping[str, str], capacity: Mapping[str, str], default: float) -> float:
    """Returns the largest ratio of `resources` to `capacity`, or `default` if they have no resource in common."""
    names = [name for name in resources if name in capacity and parse_quantity(capacity[name])]
    ratios = (float(parse_quantity(resources[name]) / parse_quantity(capacity[name])) for name in names)
    return max(ratios, default=default)


def build_root_queue_report(
    queues: list[Json], default_status: Json, cluster_resources: Mapping[str, str]
) -> QueueReport:
    """Returns the report of YARN's root queue. Its subtree has every queue, including the invalid ones."""
    # The default queue exists without a Queue resource. If there are no others, it is guaranteed the whole cluster.
    default_guarantee = {} if queues else cluster_resources
    statuses: dict[str, Json] = {DEFAULT_QUEUE: default_status | {"guaranteed": default_guarantee}}
    statuses |= {queue["metadata"]["name"]: queue.get("status", {}) for queue in queues}
    child_names: dict[str | None, list[str]] = {}
    for name, node in build_tree(queues).items():
        child_names.setdefault(node.parent, []).append(name)

    def build_report(name: str, parent_path: str, parent_guarantee: Mapping[str, str]) -> QueueReport:
        status, path = statuses[name], f"{parent_path}.{name}"
        guarantee, state = status.get("guaranteed") or {}, status.get("state", "RUNNING")
        return QueueReport(
            name=name,
            path=path,
            state="STOPPED" if state == "INVALID" else state,
            capacity=compute_dominant_share(guarantee, parent_guarantee, 0),
            maximum_capacity=min(compute_dominant_share(status.get("max", {}), parent_guarantee, 1), 1),
            current_capacity=compute_dominant_share(status.get("used", {}), guarantee or cluster_resources, 0),
            children=[build_report(child, path, guarantee or parent_guarantee) for child in child_names.get(name, ())],
            status=status,
        )

    top_level = [build_report(name, ROOT_QUEUE, cluster_resources) for name in child_names[None]]
    used_share = sum(compute_dominant_share(queue.status.get("used", {}), cluster_resources, 0) for queue in top_level)
    return QueueReport(
        ROOT_QUEUE, ROOT_QUEUE, "RUNNING", 1, 1, used_share, top_level, {"guaranteed": cluster_resources}
    )
