"""The Queue resource."""

from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints, WithJsonSchema

from kyarn.api.base import ApiModel, DnsLabel, Scalar, Seconds, Timestamp
from kyarn.api.quantities import QUANTITY_PATTERN, is_container_resource, parse_quantity
from kyarn.api.status import StoredModel

_PERCENT_PATTERN = r"^(100|[0-9]{1,2}(\.[0-9]{1,6})?)%$"

Priority = Annotated[int, Field(ge=-(2**31), le=2**31 - 1)]
Percent = Annotated[str, StringConstraints(pattern=_PERCENT_PATTERN)]


def parse_percentage(text: str) -> Decimal | None:
    """Return the ratio for a percentage such as 25%, or None if `text` is a quantity."""
    return parse_quantity(text[:-1]) / 100 if text.endswith("%") else None


def _validate_shares(shares: dict[str, str]) -> dict[str, str]:
    for name, text in shares.items():
        if name != "pods" and not is_container_resource(name):
            raise ValueError(f"{name!r} is not a resource: use cpu, memory, pods, or a name such as nvidia.com/gpu")
        if parse_percentage(text) is None and 0 < parse_quantity(text) < 1 << 20 and name == "memory":
            raise ValueError(f"memory {text} is less than a MiB: write its unit, as in 64Gi")
    return shares


_SHARE_SCHEMA = {
    "x-kubernetes-preserve-unknown-fields": True,
    "pattern": f"{QUANTITY_PATTERN}|{_PERCENT_PATTERN}",
    "minimum": 0,
}
Shares = Annotated[
    dict[str, Annotated[Scalar, WithJsonSchema(_SHARE_SCHEMA)]], Field(max_length=32), AfterValidator(_validate_shares)
]
NamespacePattern = Annotated[str, StringConstraints(max_length=64, pattern=r"^[-a-z0-9*]+$")]


class QueueSpec(ApiModel):
    """A share of the cluster. Its limits also apply to the queues below it, and its policies are their defaults."""

    parent: DnsLabel | None = None
    """The parent queue. Default: none, so that this queue is at the top level."""
    guaranteed: Shares | None = None
    """The guaranteed resources, restored by preemption: quantities, or percentages of the parent's guarantee.
    Default: the sum of its children's."""
    max: Shares | None = None
    """Its maximum usage: quantities, or percentages of the parent's max. Default: any idle capacity."""
    namespace_max: Shares | None = None
    """The maximum usage of one namespace in a leaf: quantities, or percentages of the leaf's max."""
    namespaces: list[NamespacePattern] | None = Field(default=None, max_length=1000)
    """The namespaces that may submit; * matches any text. Default: the parent's, else all."""
    state: Literal["Running", "Stopped"] = "Running"
    """Stopped rejects new applications. Accepted applications continue."""
    ordering: Literal["FIFO", "Fair"] | None = None
    """The order of applications of equal priority: FIFO (default) serves the oldest first, and Fair the one with the
    lowest usage."""
    master_share: Percent | None = None
    """The share of max that masters which can ask for containers may use. The first master is always admitted. Default:
    50%."""
    max_running_applications: int | None = Field(default=None, ge=0, le=2**31 - 1)
    """The maximum number of running applications. Further ones wait."""
    max_applications: int | None = Field(default=None, ge=0, le=2**31 - 1)
    """The maximum number of waiting and running applications. Further ones are rejected."""
    max_priority: Priority | None = None
    """An application's spec.priority is capped at this value."""
    default_lifetime_seconds: Seconds | None = None
    """The lifetime of an application that does not set lifetimeSeconds."""
    max_lifetime_seconds: Seconds | None = None
    """An application's lifetime is capped at this value."""
    preemptible: bool | None = None
    """Whether its containers may be stopped to restore another queue's guarantee. Default: true."""
    preemption_grace_seconds: int | None = Field(default=None, ge=0, le=86_400)
    """The time from the preemption warning to the stop of one of its containers. Default: 15."""
    gang_timeout_seconds: Seconds | None = None
    """How long a gang may keep its pods while some of them have no node. Default: 60."""


class QueueCondition(StoredModel):
    type: str
    """Always Valid."""
    status: str
    """True or False."""
    reason: str
    """The cause, as a CamelCase identifier."""
    message: str
    """The cause, as a sentence."""
    last_transition_time: Timestamp
    """When status last changed."""


class QueueStatus(StoredModel):
    """The usage and demand of the queue and its descendants."""

    state: Literal["RUNNING", "DRAINING", "STOPPED", "INVALID"] = "RUNNING"
    """DRAINING: stopped, with applications remaining. INVALID: new applications are rejected; see conditions."""
    observed_generation: int = 0
    """The generation of the spec that the scheduler has applied."""
    guaranteed: dict[str, str] = Field(default_factory=dict)
    """The guarantee, as quantities."""
    max: dict[str, str] = Field(default_factory=dict)
    """The maximum, as quantities."""
    used: dict[str, str] = Field(default_factory=dict)
    """The sum of the resource requests of the queue's pods."""
    demand: dict[str, str] = Field(default_factory=dict)
    """The resources that its applications are waiting for."""
    running_applications: int = 0
    """Applications that have been given a pod."""
    waiting_applications: int = 0
    """Applications that have not been given a pod yet."""
    conditions: list[QueueCondition] = Field(default_factory=list)
    """The condition Valid: whether the spec can be applied as written."""
