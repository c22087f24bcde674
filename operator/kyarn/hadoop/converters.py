"""Converts ids and resources: `decode_*` from Hadoop's messages to kyarn's models, and `encode_*` the other way."""

import math
from collections.abc import Container, Iterable, Mapping
from typing import Literal

from kyarn.api.ids import ApplicationId, AttemptId, ContainerId
from kyarn.api.quantities import parse_quantity
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Token
from kyarn.hadoop.errors import RemoteError

_EPOCH_SHIFT = 40
_MAX_JAVA_INT = 2**31 - 1
MEMORY_MB, VCORES = "memory-mb", "vcores"
YARN_GPU, KUBERNETES_GPU = "yarn.io/gpu", "nvidia.com/gpu"
_UNLIMITED_RESOURCES = {"memory": "1Pi", "cpu": "1M", KUBERNETES_GPU: "1024"}

DEFAULT_MEMORY_MB = 1024
"""Replaces a requested memory size of 0, which YARN raises to its minimum allocation."""
SIGNAL_NAMES: dict[pb.SignalContainerCommand.ValueType, Literal["QUIT", "TERM", "KILL"]] = {
    pb.OUTPUT_THREAD_DUMP: "QUIT",
    pb.GRACEFUL_SHUTDOWN: "TERM",
    pb.FORCEFUL_SHUTDOWN: "KILL",
}


def decode_application_id(message: pb.ApplicationId) -> ApplicationId:
    return ApplicationId(message.cluster_timestamp, message.id)


def decode_attempt_id(message: pb.ApplicationAttemptId) -> AttemptId:
    return AttemptId(decode_application_id(message.application_id), message.attemptId)


def decode_container_id(message: pb.ContainerId) -> ContainerId:
    return ContainerId(decode_attempt_id(message.app_attempt_id), *divmod(message.id, 1 << _EPOCH_SHIFT))


def encode_application_id(application_id: ApplicationId) -> pb.ApplicationId:
    return pb.ApplicationId(id=application_id.sequence, cluster_timestamp=application_id.timestamp)


def encode_attempt_id(attempt_id: AttemptId) -> pb.ApplicationAttemptId:
    application_id = encode_application_id(attempt_id.application)
    return pb.ApplicationAttemptId(application_id=application_id, attemptId=attempt_id.number)


def encode_container_id(container_id: str) -> pb.ContainerId:
    attempt_id, epoch, number = ContainerId.parse(container_id)
    return pb.ContainerId(app_attempt_id=encode_attempt_id(attempt_id), id=epoch << _EPOCH_SHIFT | number)


def encode_token(token: Token) -> pb.Token:
    return pb.Token(
        identifier=token.identifier, password=token.password, kind=token.kind.decode(), service=token.service.decode()
    )


def decode_resource(resource: pb.Resource, cpu_per_vcore: str) -> dict[str, str]:
    """Returns Kubernetes quantities by resource name. Raises RemoteError if a value is negative."""
    extended_resources = {
        entry.key: entry.value
        for entry in resource.resource_value_map
        if entry.key not in {MEMORY_MB, VCORES} and entry.value
    }
    if min(resource.memory, resource.virtual_cores, *extended_resources.values()) < 0:
        raise RemoteError("InvalidResourceRequestException", "Invalid resource request: a size is negative")
    millicores = math.ceil(max(resource.virtual_cores, 1) * parse_quantity(cpu_per_vcore) * 1000)
    return {"memory": f"{resource.memory or DEFAULT_MEMORY_MB}Mi", "cpu": f"{millicores}m"} | {
        KUBERNETES_GPU if name == YARN_GPU else name: str(value) for name, value in extended_resources.items()
    }


def encode_resource(resources: Mapping[str, str], cpu_per_vcore: str = "1") -> pb.Resource:
    """Caps memory and vcores at the maximum of a Java int, because many clients cast memory to int."""
    memory_mb = min(int(parse_quantity(resources.get("memory", "0"))) >> 20, _MAX_JAVA_INT)
    vcores = min(math.ceil(parse_quantity(resources.get("cpu", "0")) / parse_quantity(cpu_per_vcore)), _MAX_JAVA_INT)
    resource = pb.Resource(memory=memory_mb, virtual_cores=vcores)
    entries = resource.resource_value_map
    entries.add(key=MEMORY_MB, value=memory_mb, units="Mi")
    entries.add(key=VCORES, value=vcores, units="")
    if KUBERNETES_GPU in resources:
        entries.add(key=YARN_GPU, value=int(parse_quantity(resources[KUBERNETES_GPU])), units="")
    return resource


def encode_maximum_allocation(maximum_allocation: Mapping[str, str], cpu_per_vcore: str = "1") -> pb.Resource:
    """A resource that `maximum_allocation` omits gets a very large limit, since clients read a missing value as 0."""
    limits, vcore_size = _UNLIMITED_RESOURCES | dict(maximum_allocation), parse_quantity(cpu_per_vcore)
    # Round down, because a client cannot request a fraction of a vcore.
    limits["cpu"] = f"{parse_quantity(limits['cpu']) // vcore_size * vcore_size:f}"
    return encode_resource(limits, cpu_per_vcore)


def encode_resource_types(allocatable_by_node: Iterable[Container[str]]) -> list[pb.ResourceTypeInfo]:
    """Returns memory and vcores, and also GPUs if any node has them."""
    units = {MEMORY_MB: "Mi", VCORES: ""}
    if any(KUBERNETES_GPU in allocatable for allocatable in allocatable_by_node):
        units[YARN_GPU] = ""
    return [pb.ResourceTypeInfo(name=name, units=unit, type=pb.COUNTABLE) for name, unit in units.items()]


def reject_node_labels(expression: str) -> None:
    """Raises RemoteError unless the node label `expression` is blank."""
    if expression.strip():
        message = f"node label {expression[:100]!r} is not supported: choose nodes with a runtime's podTemplate"
        raise RemoteError("InvalidLabelResourceRequestException", message)
