"""YARN's RMContext: the operator's settings, keys and records. Every rule takes it as a parameter."""

import collections
import itertools
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kyarn.api.ids import ApplicationId
from kyarn.api.settings import Settings
from kyarn.manager.pods.cluster_capacity import ClusterCapacity
from kyarn.manager.pods.namespace_policy import NamespacePolicies
from kyarn.manager.runtime.rate_limiter import RateLimiter
from kyarn.manager.security.signing_keys import SigningKeys
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.completed_submissions import CompletedSubmissions
from kyarn.manager.state.hadoop import LaunchOffers
from kyarn.manager.state.queue import QueueRecord
from kyarn.manager.state.slot import Slot
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.scheduler.capacity_scheduler import CapacityScheduler


class NodeReservation(NamedTuple):
    """A node on which capacity is being freed for one application's unschedulable pod."""

    app_uid: str
    expires_at: float


@dataclass(kw_only=True)
class RMContext:
    settings: Settings
    keys: SigningKeys
    now: Callable[[], float] = time.time
    is_leader: Callable[[], bool] = lambda: True
    """False as soon as another operator could hold the lease, even if this process was suspended meanwhile."""

    # Records, by UID unless the name says otherwise
    apps: dict[str, RMApp] = field(default_factory=dict)
    apps_by_name: dict[tuple[str, str], RMApp] = field(default_factory=dict)
    apps_by_id: dict[str, RMApp] = field(default_factory=dict)
    pools: dict[str, SlotPoolRecord] = field(default_factory=dict)
    slots: dict[str, Slot] = field(default_factory=dict)
    queues: dict[str, QueueRecord] = field(default_factory=dict)
    namespaces: dict[str, str] = field(default_factory=dict)
    """Each namespace's UID, by name."""

    # Scheduling
    scheduler: CapacityScheduler = field(default_factory=CapacityScheduler)
    queues_changed: bool = False
    """Whether `queues` has changed since the scheduler's tree was built."""
    capacity: ClusterCapacity = field(default_factory=ClusterCapacity)
    policies: NamespacePolicies = field(default_factory=NamespacePolicies)
    prioritized_app_uids: set[str] = field(default_factory=set)
    """The applications that have a priority or ask for a gang."""
    reserved_nodes: dict[str, NodeReservation] = field(default_factory=dict)
    """By node name."""
    images_without_shell: collections.deque[str] = field(default_factory=lambda: collections.deque(maxlen=1000))

    # Hadoop
    completed_submissions: CompletedSubmissions = field(default_factory=CompletedSubmissions)
    hadoop_launch_offers: LaunchOffers = field(default_factory=LaunchOffers)
    shuffle_hosts: dict[str, str] = field(default_factory=dict)
    """The address of the shuffle service, by node name."""

    rate_limiter: RateLimiter = field(default_factory=RateLimiter)
    last_reconnect_time: float = 0
    """When a sidecar that an earlier operator had given a container last connected for the first time."""
    _application_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    @property
    def enforces_cluster_capacity(self) -> bool:
        """True if any Queue, priority or gang exists. Otherwise, delaying pod creation would only add latency."""
        return bool(self.queues or self.prioritized_app_uids)

    def get_liveness_start_time(self, last_heartbeat_time: float) -> float:
        """No liveness timeout runs while sidecars are still reconnecting: a silent peer may be in the backlog."""
        return max(last_heartbeat_time, self.last_reconnect_time)

    def create_application_id(self) -> ApplicationId:
        return ApplicationId(self.keys.cluster_timestamp, next(self._application_numbers))

    def get_zone(self, slot: Slot) -> str | None:
        node = self.capacity.nodes.get(slot.node or "")
        return node.zone if node else None
