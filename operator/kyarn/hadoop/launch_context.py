"""Converts a ContainerLaunchContext to JSON, so that a sidecar can read it without loading protobuf."""

import base64
from urllib.parse import quote

from kyarn.api.sidecar_protocol import HadoopLaunchContext, LocalResourceSpec, RetryPolicy
from kyarn.hadoop import messages as pb
from kyarn.hadoop import shuffle
from kyarn.hadoop.credentials import Credentials
from kyarn.hadoop.errors import RemoteError

MAX_LOCAL_RESOURCES = 10_000


def _format_url(url: pb.URL) -> str:
    scheme, host = url.scheme or "file", f"[{url.host}]" if ":" in url.host and "[" not in url.host else url.host
    # The localizer, like Hadoop, does not percent-decode the path of an S3 or HDFS URL.
    path = url.file if scheme in {"s3", "s3a", "hdfs"} else quote(url.file)
    return f"{scheme}://{host}{f':{url.port}' if url.port > 0 else ''}{path}"


def _decode_local_resource(name: str, resource: pb.LocalResource) -> LocalResourceSpec:
    if not (resource.HasField("resource") and resource.HasField("type") and resource.HasField("visibility")):
        raise ValueError(f"the local resource {name[:200]} lacks its URL, type or visibility")
    file: LocalResourceSpec = {
        "name": name,
        "url": _format_url(resource.resource),
        "type": pb.LocalResourceType.Name(resource.type).capitalize(),
        "visibility": pb.LocalResourceVisibility.Name(resource.visibility).capitalize(),
    }
    # Clients send 0 or -1 for an unknown timestamp or size.
    if resource.timestamp > 0:
        file["timestamp"] = resource.timestamp
    if resource.size > 0:
        file["size"] = resource.size
    if resource.type == pb.PATTERN and resource.pattern:
        file["pattern"] = resource.pattern
    return file


def _decode_retry_context(retry: pb.ContainerRetryContext) -> RetryPolicy | None:
    has_code_filter = retry.retry_policy == pb.RETRY_ON_SPECIFIC_ERROR_CODES
    if retry.retry_policy == pb.NEVER_RETRY or (has_code_filter and not retry.error_codes):
        return None
    return {
        "maxRetries": retry.max_retries if retry.max_retries >= -1 else 0,
        "exitCodes": list(retry.error_codes) if has_code_filter else None,
        "intervalSeconds": retry.retry_interval / 1000,
        "failuresValiditySeconds": retry.failures_validity_interval / 1000,
    }


def _validate_and_decode(context: pb.ContainerLaunchContext, packed_conf: str | None) -> HadoopLaunchContext:
    resources = context.localResources
    if len(resources) > MAX_LOCAL_RESOURCES:
        raise ValueError(f"it has {len(resources)} local resources; the limit is {MAX_LOCAL_RESOURCES}")
    env = {variable.key: variable.value for variable in context.environment}
    strings = [*context.command, *env, *env.values()]
    for entry in resources:
        strings += entry.key, entry.value.resource.file, entry.value.resource.host
    # protobuf returns bytes for a string field that is not valid UTF-8.
    if any(not isinstance(string, str) or "\0" in string for string in strings):
        raise ValueError("a command, variable or file name has a NUL, or is not UTF-8")
    return {
        "command": " ".join(context.command),
        "env": env,
        "files": [_decode_local_resource(entry.key, entry.value) for entry in resources],
        "tokens": base64.b64encode(Credentials.parse(context.tokens).drop_gateway_tokens().serialize()).decode(),
        "retry": _decode_retry_context(context.container_retry_context),
        "conf": packed_conf,
    }


def decode_launch_context(context: pb.ContainerLaunchContext, packed_conf: str | None = None) -> HadoopLaunchContext:
    """The result contains credentials: store it only in a Secret, and send it only to a sidecar."""
    try:
        return _validate_and_decode(context, packed_conf)
    except ValueError as error:
        raise RemoteError("YarnException", f"Invalid launch context: {error}") from None


def get_shuffle_token(context: pb.ContainerLaunchContext) -> str | None:
    """Returns the job token for the shuffle service, in base64. Raises RemoteError for any other auxiliary service."""
    service_data = {entry.key: entry.value for entry in context.service_data}
    if unknown_services := service_data.keys() - {shuffle.SERVICE}:
        message = f"The auxService:{unknown_services.pop()[:100]} does not exist: kyarn serves only {shuffle.SERVICE}"
        raise RemoteError("InvalidAuxServiceException", message)
    return base64.b64encode(service_data[shuffle.SERVICE]).decode() if service_data else None
