"""The operator's settings, which the chart passes as JSON in KYARN_SETTINGS."""

from typing import Literal

from pydantic import Field

from kyarn.api.base import ApiModel, Quantity
from kyarn.api.constants import SERVICE_PORT, Json
from kyarn.api.hadoop import Runtime


class TreeCacheSettings(ApiModel):
    host_path: str
    """The tree cache's directory on each node."""
    daemon_set: Json
    """The operator creates it, if the cluster admits its pods."""


class Settings(ApiModel):
    namespace: str = "kyarn-system"
    """Where kyarn is installed."""
    namespaces: list[str] = Field(default_factory=list)
    """The only namespaces that are served. Default: all."""
    image: str
    """kyarn's own image, for sidecars and the built-in ApplicationMaster."""
    image_pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"
    image_pull_secrets: list[str] = Field(default_factory=list)
    """Secrets, by name in each application's namespace, for pulling that image."""
    default_image: str | None = None
    """For applications that name none. Default: kyarn's own."""
    default_requests: dict[str, Quantity] = Field(default_factory=lambda: {"cpu": "50m", "memory": "256Mi"})
    sidecar_resources: Json = Field(default_factory=lambda: {"requests": {"cpu": "10m", "memory": "32Mi"}})
    maximum_allocation: dict[str, Quantity] = Field(default_factory=lambda: {"cpu": "1024", "memory": "16Ti"})
    """The largest container that may be asked for."""
    host: str | None = None
    """Where pods reach the operator. Default: its Service."""
    api_port: int = SERVICE_PORT
    sidecar_port: int = 8031
    hadoop_port: int = 8030
    health_port: int = 8080
    store: bool = True
    cache: bool = True
    trees: TreeCacheSettings | None = None
    slot_linger_seconds: float = 2
    """How long an idle slot waits for its application's next container, and a starting one for another ask."""
    grant_expiry_seconds: float = 600
    """How long a granted container may stay unstarted."""
    slot_expiry_seconds: float = 600
    """How long a sidecar may send no heartbeat before its container counts as lost."""
    log_wait_seconds: float = 600
    """How long a finished pod waits for the store."""
    max_completed_hadoop_applications: int = Field(default=1000, ge=0)
    """How many ended Hadoop submissions each namespace keeps. The oldest are deleted."""
    runtimes: list[Runtime] = Field(default_factory=list)
    """Images and pod templates for Hadoop submissions, after the user's and the namespace's own."""
    key_rotation_days: float = Field(default=90, gt=0, le=3000)
    key_rotation_request: str = ""
    """Any change to it rotates the keys."""
    log_level: Literal["DEBUG", "INFO", "WARNING", "ERROR"] = "INFO"

    def get_service_host(self, service: str) -> str:
        return f"{service}.{self.namespace}.svc"

    @property
    def operator_host(self) -> str:
        return self.host or self.get_service_host("kyarn")
