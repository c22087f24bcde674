"""Compares the .proto files in hadoop/proto/ with the descriptors that are compiled into Hadoop's jars."""

import importlib
import pkgutil
import subprocess
import typing
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2

from kyarn.gateway.application_client_protocol import ClientProtocol
from kyarn.hadoop import proto
from kyarn.hadoop.protocols import CLIENT_PROTOCOL, MASTER_PROTOCOL, METHODS, NODE_PROTOCOL
from kyarn.manager.services.hadoop.application_master_protocol import MasterProtocol
from kyarn.manager.services.hadoop.container_management_protocol import NodeProtocol
from tests.support.servers.process import CACHE_DIRECTORY


def get_short_name(name):
    return name.rpartition(".")[2].removesuffix("Proto")


@pytest.fixture(scope="module")
def hadoop_descriptors(tmp_path_factory):
    """Every message, enum and service, by its short name."""
    jars, dump = CACHE_DIRECTORY / "jars/hdfs", tmp_path_factory.mktemp("descriptors") / "set"
    assert jars.is_dir(), "Hadoop is missing: run `hack/tools jars`"
    source = Path(__file__).with_name("Descriptors.java")
    subprocess.run(["java", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*", source, dump], check=True)
    files = descriptor_pb2.FileDescriptorSet.FromString(dump.read_bytes()).file
    descriptors = [descriptor for file in files for descriptor in (*file.message_type, *file.enum_type, *file.service)]
    descriptors += [
        descriptor
        for file in files
        for outer in file.message_type
        for descriptor in (*outer.nested_type, *outer.enum_type)
    ]
    return {get_short_name(descriptor.name): descriptor for descriptor in descriptors}


def describe_field(field):
    return field.name, field.label, field.type, get_short_name(field.type_name), field.default_value


def iter_declared_types():
    """Yields the descriptor of each message and enum in hadoop/proto/."""
    for module_info in pkgutil.iter_modules(proto.__path__):
        module = importlib.import_module(f"{proto.__name__}.{module_info.name}")
        file = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        yield from (*file.message_type, *file.enum_type)
        for message in file.message_type:
            yield from message.enum_type


def test_every_field_and_enum_value_matches_hadoops(hadoop_descriptors):
    declared_types = list(iter_declared_types())
    assert {"AllocateRequest", "NodeState", "SaslState"} <= {declared.name for declared in declared_types}
    for declared in declared_types:
        expected = hadoop_descriptors[declared.name]
        if isinstance(declared, descriptor_pb2.EnumDescriptorProto):
            values = {(value.name, value.number) for value in declared.value}
            assert values <= {(value.name, value.number) for value in expected.value}, declared.name
        else:
            expected_fields = {field.number: describe_field(field) for field in expected.field}
            for field in declared.field:
                assert describe_field(field) == expected_fields[field.number], declared.name


@pytest.mark.parametrize("protocol", METHODS)
def test_every_method_matches_hadoops(hadoop_descriptors, protocol):
    service = hadoop_descriptors[get_short_name(protocol).removesuffix("PB") + "Service"]
    expected = {
        method.name: (get_short_name(method.input_type), get_short_name(method.output_type))
        for method in service.method
    }
    for name, method in METHODS[protocol].items():
        assert (method.request_class.__name__, method.response_class.__name__) == expected[name]


@pytest.mark.parametrize(
    ("protocol", "server_class"),
    [(MASTER_PROTOCOL, MasterProtocol), (NODE_PROTOCOL, NodeProtocol), (CLIENT_PROTOCOL, ClientProtocol)],
)
def test_every_method_has_a_handler_with_its_message_types(protocol, server_class):
    """Handlers are found with getattr, so mypy cannot check this."""
    for method in METHODS[protocol].values():
        annotations = typing.get_type_hints(getattr(server_class, method.handler_name))
        assert list(annotations.values()) == [method.request_class, method.response_class], method.handler_name
