"""Converts the body of POST /apps to the message that an RPC client would send. Model attributes are JSON keys."""

import base64
from typing import Annotated, Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from kyarn.api.base import format_validation_error
from kyarn.api.constants import Json
from kyarn.api.ids import ApplicationId
from kyarn.client.errors import Invalid
from kyarn.gateway.web.request_context import reject_invalid_input
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.hadoop.writable import WritableReader

# YARN's own examples write a list of one as the bare item.
_WrapInList = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
_UpperCase = BeforeValidator(lambda value: str(value).upper())
_JavaInt = Annotated[int, Field(ge=-(2**31), lt=2**31)]
_JavaLong = Annotated[int, Field(ge=-(2**63), lt=2**63)]


class _RestModel(BaseModel):
    """As in YARN, an unknown field is ignored, and null is the same as absent."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), coerce_numbers_to_str=True)


class _MapEntryInfo[T](_RestModel):
    key: str
    value: T


class _MapInfo[T](_RestModel):
    # Otherwise a plain JSON object, which has no `entry`, would be read as an empty map.
    model_config = ConfigDict(extra="forbid")
    entry: Annotated[list[_MapEntryInfo[T]], _WrapInList] = []


class _LocalResourceInfo(_RestModel):
    resource: str
    type: Annotated[Literal["FILE", "ARCHIVE", "PATTERN"], _UpperCase]
    visibility: Annotated[Literal["PUBLIC", "PRIVATE", "APPLICATION"], _UpperCase]
    pattern: str = ""
    timestamp: _JavaLong = 0
    size: _JavaLong = 0


class _CommandsInfo(_RestModel):
    command: Annotated[list[str], _WrapInList] = []


class _CredentialsInfo(_RestModel):
    tokens: _MapInfo[str] = _MapInfo[str]()
    secrets: _MapInfo[str] = _MapInfo[str]()


class _LaunchContextInfo(_RestModel):
    local_resources: _MapInfo[_LocalResourceInfo] = _MapInfo[_LocalResourceInfo]()
    environment: _MapInfo[str] = _MapInfo[str]()
    commands: _CommandsInfo = _CommandsInfo()
    credentials: _CredentialsInfo = _CredentialsInfo()


class _ResourceInfo(_RestModel):
    memory: _JavaInt = 0
    vcores: _JavaInt = Field(default=0, alias="vCores")


class _TagsInfo(_RestModel):
    tag: Annotated[list[str], _WrapInList] = []


class _SubmissionInfo(_RestModel):
    application_id: str
    application_name: str = "N/A"
    queue: str = ""
    priority: _JavaInt = 0
    am_container_spec: _LaunchContextInfo = _LaunchContextInfo()
    unmanaged: bool = Field(default=False, alias="unmanaged-AM")
    max_app_attempts: _JavaInt = 0
    resource: _ResourceInfo | None = None
    application_type: str = ""
    keep_containers_across_application_attempts: bool = False
    application_tags: _TagsInfo = _TagsInfo()
    attempt_failures_validity_interval: int = -1
    app_node_label_expression: str = ""
    am_container_node_label_expression: str = ""


def _drop_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_nulls(item) for key, item in value.items() if item is not None}
    return [_drop_nulls(item) for item in value] if isinstance(value, list) else value


def _encode_local_resource(resource: _LocalResourceInfo) -> pb.LocalResource:
    url = urlsplit(resource.resource)
    if url.query or "@" in url.netloc:
        raise Invalid("the URL of a local resource cannot have a query or a user")
    # url.hostname is in lower case, and the name of an HDFS nameservice is case-sensitive.
    host = url.netloc if url.port is None else url.netloc.rpartition(":")[0]
    return pb.LocalResource(
        resource=pb.URL(scheme=url.scheme, host=host, port=url.port, file=unquote(url.path)),
        type=pb.LocalResourceType.Value(resource.type),
        visibility=pb.LocalResourceVisibility.Value(resource.visibility),
        pattern=resource.pattern,
        timestamp=resource.timestamp,
        size=resource.size,
    )


def _decode_base64(text: str) -> bytes:
    """Hadoop writes base64 in either alphabet, and with no padding."""
    return base64.urlsafe_b64decode(text + "==")


def _serialize_credentials(credentials: _CredentialsInfo) -> bytes:
    readers = {entry.key.encode(): WritableReader(_decode_base64(entry.value)) for entry in credentials.tokens.entry}
    tokens = {alias: Token(*[reader.read_text() for _ in Token._fields]) for alias, reader in readers.items()}
    secrets = {entry.key.encode(): _decode_base64(entry.value) for entry in credentials.secrets.entry}
    return Credentials(tokens, secrets).serialize()


def _encode_launch_context(launch: _LaunchContextInfo) -> pb.ContainerLaunchContext:
    return pb.ContainerLaunchContext(
        localResources=[
            pb.StringLocalResourceMap(key=entry.key, value=_encode_local_resource(entry.value))
            for entry in launch.local_resources.entry
        ],
        environment=[pb.StringStringMap(key=entry.key, value=entry.value) for entry in launch.environment.entry],
        command=launch.commands.command,
        tokens=_serialize_credentials(launch.credentials),
    )


def _encode_submission(submission: _SubmissionInfo) -> pb.ApplicationSubmissionContext:
    resource = submission.resource
    return pb.ApplicationSubmissionContext(
        application_id=converters.encode_application_id(ApplicationId.parse(submission.application_id)),
        application_name=submission.application_name,
        queue=submission.queue,
        priority=pb.Priority(priority=submission.priority),
        am_container_spec=_encode_launch_context(submission.am_container_spec),
        unmanaged_am=submission.unmanaged,
        maxAppAttempts=submission.max_app_attempts,
        resource=pb.Resource(memory=resource.memory, virtual_cores=resource.vcores) if resource else None,
        applicationType=submission.application_type,
        keep_containers_across_application_attempts=submission.keep_containers_across_application_attempts,
        applicationTags=submission.application_tags.tag,
        attempt_failures_validity_interval=submission.attempt_failures_validity_interval,
        node_label_expression=submission.am_container_node_label_expression or submission.app_node_label_expression,
    )


def parse_submission(body: Json) -> pb.ApplicationSubmissionContext:
    """Raises Invalid if `body` is malformed."""
    try:
        submission = _SubmissionInfo.model_validate(_drop_nulls(body))
    except ValidationError as error:
        raise Invalid(format_validation_error(error, "submission")) from None
    except RecursionError:
        raise Invalid("the submission is nested too deeply") from None
    if not (submission.unmanaged or submission.am_container_spec.commands.command):
        raise Invalid("am-container-spec.commands.command is missing")
    with reject_invalid_input():  # a malformed id, URL, base64 string or token, or a number that is out of range
        return _encode_submission(submission)
