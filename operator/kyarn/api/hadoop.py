"""The extra fields of an application submitted over Hadoop RPC, and the runtimes that select its image."""

from typing import Annotated, Self

from pydantic import Field, StringConstraints, model_validator

from kyarn.api.base import ApiModel, Quantity
from kyarn.api.launch import PodFields
from kyarn.api.quantities import parse_quantity

MatchValues = Annotated[list[Annotated[str, StringConstraints(max_length=253)]], Field(min_length=1, max_length=100)]


class Sizing(ApiModel):
    cpu_per_vcore: Quantity = "1"
    """The CPU that a pod requests for each of its container's virtual cores."""

    @model_validator(mode="after")
    def _validate_cpu_per_vcore(self) -> Self:
        if parse_quantity(self.cpu_per_vcore) < parse_quantity("1m"):
            raise ValueError("cpuPerVcore must be at least 1m")
        return self


class HadoopSpec(Sizing):
    signed_id: str = Field(max_length=512)
    """The application id that the operator issued, signed for this namespace. It can be used only once."""
    name: str = Field(max_length=1024)
    """The application name that the Hadoop client submitted."""
    user: str = Field(min_length=1, max_length=255, pattern=r"^[^\x00-\x1f]+$")
    """The Hadoop user: the owner of the staging directory, and USER in every container."""


class Runtime(Sizing, PodFields):
    """The pod configuration for submissions that match every condition that is set. Matching ignores case."""

    types: MatchValues | None = None
    queues: MatchValues | None = None
    tags: MatchValues | None = None
    """The submission must have at least one of these tags."""

    def matches(self, application_type: str, queue: str, tags: list[str]) -> bool:
        return all(
            accepted is None or not set(map(str.lower, accepted)).isdisjoint(map(str.lower, actual))
            for accepted, actual in ((self.types, [application_type]), (self.queues, [queue]), (self.tags, tags))
        )
