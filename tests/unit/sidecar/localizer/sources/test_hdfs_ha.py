"""Hadoop's local resources on a real HDFS with two NameNodes."""

import socket
import threading

import pytest

from kyarn.hadoop import configuration, launch_context
from kyarn.hadoop import messages as pb
from kyarn.sidecar.localizer.errors import LocalizationError
from tests.support.servers.ha_hdfs import NAMESERVICE, start_ha_hdfs

pytestmark = pytest.mark.slow
ENV = {"HADOOP_CONF_DIR": "/data"}
URL = f"hdfs://{NAMESERVICE}:8020"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_ha_hdfs(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


def write_hdfs_site(volume, settings):
    (volume / "hdfs-site.xml").write_bytes(configuration.amend_file(volume / "absent", forced=settings, defaults={}))


@pytest.fixture(autouse=True)
def configure_client(server, volume):
    server.activate("nn1")
    write_hdfs_site(volume, server.settings)


def test_a_nameservice_with_the_default_port_is_read_before_and_after_a_failover(slot, server):
    for namenode in "nn1", "nn2":
        server.put(f"/{namenode}", namenode.encode())
    for namenode in "nn1", "nn2":
        server.activate(namenode)
        assert slot.localize_file(f"{URL}/{namenode}", ENV).read_text() == namenode


def test_localization_survives_a_failover_that_is_longer_than_the_default_backoff(slot, server):
    server.put("/during", b"1")
    server.activate("none")
    failover = threading.Timer(1, server.activate, ["nn2"])
    failover.start()
    try:
        assert slot.localize_file(f"hdfs://{NAMESERVICE}/during", ENV).read_bytes() == b"1"
    finally:
        failover.join()


def test_a_namenode_that_never_answers_is_skipped(slot, server, volume, monkeypatch):
    monkeypatch.setattr("kyarn.sidecar.localizer.sources.hdfs.CALL_TIMEOUT_SECONDS", 3)
    monkeypatch.setattr("kyarn.sidecar.localizer.sources.hdfs.FAILOVER_TIMEOUT_SECONDS", 3, raising=False)
    server.put("/frozen", b"1")
    server.activate("nn2")
    with socket.create_server(("127.0.0.1", 0)) as frozen:
        address = f"127.0.0.1:{frozen.getsockname()[1]}"
        write_hdfs_site(volume, server.settings | {f"dfs.namenode.rpc-address.{NAMESERVICE}.nn1": address})
        assert slot.localize_file(f"hdfs://{NAMESERVICE}/frozen", ENV).read_bytes() == b"1"


def test_namenode_addresses_may_refer_to_other_properties(slot, server, volume):
    key = f"dfs.namenode.rpc-address.{NAMESERVICE}.nn1"
    write_hdfs_site(volume, server.settings | {key: "${first.namenode}", "first.namenode": server.settings[key]})
    server.put("/reference", b"1")
    assert slot.localize_file(f"hdfs://{NAMESERVICE}/reference", ENV).read_bytes() == b"1"


def describe_resource(server, path, size=None):
    status = server.client.get_file_info(path)
    resource = {"type": "FILE", "visibility": "PRIVATE", "timestamp": status.modification_time}
    resource |= {"resource": {"scheme": "hdfs", "host": NAMESERVICE, "file": path}, "size": size or status.length}
    context = pb.ContainerLaunchContext(localResources=[{"key": "resource", "value": resource}])
    return launch_context.decode_launch_context(context)["files"][0]


@pytest.mark.parametrize(("path", "written"), [("/script", "/script"), ("/directory", "/directory/script")])
def test_a_resource_that_is_replaced_after_submission_fails_localization(slot, server, path, written):
    server.client.mkdirs("/directory", 0o755, create_parent=True)
    server.put(written, b"version 1")
    file = describe_resource(server, path)
    server.put(written, b"version 2")
    with pytest.raises(LocalizationError, match="has changed"):
        slot.localize(file, env=ENV)
    assert slot.localize(describe_resource(server, path), env=ENV)["resource"].exists()


def test_as_in_yarn_a_wrong_size_is_ignored_if_the_timestamp_matches(slot, server):
    server.put("/estimated", b"1")
    file = describe_resource(server, "/estimated", size=1000)
    assert slot.localize(file, env=ENV)["resource"].read_bytes() == b"1"
