"""The three RPC protocols that kyarn serves. Their methods are the `service` definitions in proto/."""

import re
from typing import NamedTuple

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from kyarn.hadoop.proto import application_client_pb2, application_master_pb2, container_management_pb2

MASTER_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationMasterProtocolPB"
NODE_PROTOCOL = "org.apache.hadoop.yarn.api.ContainerManagementProtocolPB"
CLIENT_PROTOCOL = "org.apache.hadoop.yarn.api.ApplicationClientProtocolPB"


class RpcMethod(NamedTuple):
    handler_name: str
    """Hadoop's method name in snake case. Servers look up the handler method by this name, with getattr."""
    request_class: type[Message]
    response_class: type[Message]


def _convert_to_snake_case(name: str) -> str:
    return re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", name)


def _read_methods(proto_file: FileDescriptor) -> dict[str, RpcMethod]:
    (service,) = proto_file.services_by_name.values()
    return {
        method.name: RpcMethod(
            _convert_to_snake_case(method.name), GetMessageClass(method.input_type), GetMessageClass(method.output_type)
        )
        for method in service.methods
    }


METHODS = {
    MASTER_PROTOCOL: _read_methods(application_master_pb2.DESCRIPTOR),
    NODE_PROTOCOL: _read_methods(container_management_pb2.DESCRIPTOR),
    CLIENT_PROTOCOL: _read_methods(application_client_pb2.DESCRIPTOR),
}
"""Keyed by protocol name, and then by Hadoop's method name."""
