"""The fields that define a container: its pod, its command and its files."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field, StringConstraints, field_validator, model_validator

from kyarn.api.base import (
    KEYED_BY_NAME,
    ApiModel,
    ObjectName,
    Quantity,
    Scalar,
    Seconds,
    UntypedObject,
    build_cel_rules,
    require_exactly_one,
)
from kyarn.api.pod_template import PodTemplate

MAX_FILES = 1000
_SOURCE_ERROR = "give exactly one of url, content, configMap and secret"
_NAME_ERROR = "name must be a relative path with no '..' in it"

Text = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$")]
EnvName = Annotated[str, StringConstraints(max_length=253, pattern=r"^[ -<>-~]+$")]
ResourceQuantities = Annotated[dict[str, Quantity], Field(max_length=32)]


class EnvVar(ApiModel):
    name: EnvName
    """The variable's name."""
    value: Scalar | None = None
    """The variable's value. As in a pod, $(NAME) expands to an earlier variable."""
    value_from: UntypedObject | None = None
    """Where the value comes from, as in a pod: secretKeyRef, configMapKeyRef, fieldRef or resourceFieldRef."""

    @model_validator(mode="after")
    def _validate_value(self) -> Self:
        if self.value and self.value_from:
            raise ValueError("give value or valueFrom, not both")
        return self


class KeyRef(ApiModel):
    name: ObjectName
    """The object's name, in the application's namespace."""
    key: str | None = Field(default=None, max_length=253, pattern=r"^[-._a-zA-Z0-9]+$")
    """A key of the object. If omitted, the link is a directory with a file for each key."""


class SecretRef(ApiModel):
    name: ObjectName
    """The Secret's name, in the application's namespace."""


class LaunchFile(ApiModel):
    """A file that an ApplicationMaster may specify. It cannot refer to a Secret."""

    name: str = Field(min_length=1, max_length=1024)
    """The link's path in the work directory. A final component of * links each entry of a directory or archive."""
    url: str | None = Field(default=None, min_length=1, max_length=8192)
    """An http, https, s3, s3a, hdfs or file URL, of a file or a directory."""
    content: str | None = None
    """The file's text."""
    type: Literal["File", "Archive", "Pattern"] | None = None
    """Archive is unpacked. Pattern unpacks a jar's matching entries beside it. Default: a zip or tar is an Archive."""
    visibility: Literal["Application", "Private", "Public"] | None = None
    """The scope of the node's cached copy: this application (default), its namespace, or, given sha256, everyone."""
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")
    """The digest that the source's bytes must have."""
    pattern: str | None = Field(default=None, max_length=1024)
    """For type Pattern: a regular expression for the entries to unpack."""
    activate: bool | None = None
    """The archive is an environment from conda-pack or venv-pack: relocate it, and activate it for the command."""

    @model_validator(mode="after")
    def _validate_file(self) -> Self:
        if sum(getattr(self, source, None) is not None for source in ("url", "content", "config_map", "secret")) != 1:
            raise ValueError(_SOURCE_ERROR)
        if self.name.startswith("/") or ".." in self.name.split("/") or "\0" in self.name:
            raise ValueError(_NAME_ERROR)
        if self.activate and (self.content is not None or self.name.rstrip("/").rpartition("/")[2] == "*"):
            raise ValueError("activate needs an archive under a name of its own, so neither content nor a name of *")
        return self


class FileSpec(LaunchFile):
    model_config = ConfigDict(
        json_schema_extra=build_cel_rules(
            (require_exactly_one("url", "content", "configMap", "secret"), _SOURCE_ERROR),
        )
    )

    config_map: KeyRef | None = None
    """A ConfigMap that holds the file."""
    secret: KeyRef | None = None
    """A Secret that holds the file."""
    credentials: SecretRef | None = None
    """A Secret with credentials for url: username and password, or token, or AWS_* keys. Only the sidecar reads it."""
    storage: Quantity | None = None
    """The disk space that the file needs, with its archive. A pod that copies over 1Gi requests ephemeral storage."""


class RetrySpec(ApiModel):
    max_retries: int = Field(default=0, ge=-1)
    """How many times to retry the command; -1 for no limit. Exit statuses 0, 137 and 143 are never retried."""
    exit_codes: list[int] | None = Field(default=None, max_length=256)
    """Retry only these exit statuses. Default: every error."""
    interval_seconds: Seconds = 1
    """The delay before each retry."""
    failures_validity_seconds: Seconds | None = None
    """Failures older than this do not count."""


class PodFields(ApiModel):
    image: str | None = Field(default=None, min_length=1, max_length=1024, pattern=r"^\S+$")
    """The container image; its ENTRYPOINT is not run. Default: the application's, else the chart's."""
    env: list[EnvVar] | None = Field(default=None, max_length=1000)
    """Environment variables, as in a pod."""
    files: list[FileSpec] | None = Field(default=None, max_length=MAX_FILES, json_schema_extra=KEYED_BY_NAME)
    """Files to link into the work directory, where the command then starts."""
    pod_template: PodTemplate | None = None
    """metadata and spec to merge into the pod. The user's container is named main."""


class SizedFields(PodFields):
    resources: ResourceQuantities | None = None
    """cpu, memory and extended resources. Memory is request and limit; cpu is a request only."""


class CommandFields(ApiModel):
    script: Text | None = Field(default=None, min_length=1, max_length=100_000)
    """A script for sh, or for the interpreter on its #! line. Past 100,000 characters, give it in files instead."""
    command: list[Text] | None = Field(default=None, min_length=1, max_length=4096)
    """A program and its arguments, passed without shell interpretation."""
    working_dir: Text | None = Field(default=None, min_length=1, max_length=4096)
    """Where the command starts. Default: the work directory if there are files, else the image's WORKDIR."""
    retry: RetrySpec | None = None
    """Retry a failed command in the same pod, with the same container id and directories."""

    @field_validator("script")
    @classmethod
    def _normalize_line_endings(cls, script: str | None) -> str | None:
        # sh treats the carriage return of a CRLF line ending, and a byte order mark, as part of a command.
        return script and script.removeprefix("\ufeff").replace("\r\n", "\n")

    @model_validator(mode="after")
    def _validate_exclusive_command(self) -> Self:
        if self.script and self.command:
            raise ValueError("give script or command, not both")
        return self
