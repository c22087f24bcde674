import random
import socket

import pytest

from tests.support.archives import compute_sha256
from tests.support.servers.hdfs import start_hdfs
from tests.unit.sidecar.localizer.support import read_files

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with start_hdfs(tmp_path_factory.mktemp("hdfs")) as server:
        yield server


def test_files_and_directories(slot, server):
    files = {"blocks": random.Random(1).randbytes(3_500_000), "sub/a b%20": b"1", "sub/empty": b""}
    for name, data in files.items():
        server.put(f"/dir/{name}", data)
    assert read_files(slot.localize_file(f"{server.url}/dir/")) == files
    pinned = {"url": f"{server.url}/dir/blocks", "sha256": compute_sha256(files["blocks"])}
    assert slot.localize_file(**pinned) == slot.localize_file(**pinned)
    server.put("/dir/blocks", b"changed")
    assert "wrong sha256" in slot.get_error_message(**pinned)
    assert "no such file" in slot.get_error_message(f"{server.url}/absent")


def test_parallel_reads_do_not_stall_each_other(slot, server, monkeypatch):
    monkeypatch.setattr("kyarn.sidecar.localizer.sources.hdfs.CALL_TIMEOUT_SECONDS", 10)
    monkeypatch.setattr("kyarn.sidecar.localizer.download.RETRY_DELAYS_SECONDS", ())
    monkeypatch.setattr("kyarn.sidecar.localizer.localizer.MAX_UNUSED_COPIES", 0)
    files = {f"f{number}": random.Random(number).randbytes(1 + 20_000 * number) for number in range(16)}
    for name, data in files.items():
        server.put(f"/many/{name}", data)
    for _ in range(50):
        paths = slot.localize(*({"name": name, "url": f"{server.url}/many/{name}"} for name in files))
        assert {name: path.read_bytes() for name, path in paths.items()} == files
        slot.localize()  # drops the copies


def test_read_permission_is_checked_even_for_a_local_copy(slot, server):
    server.put("/mine", b"1", permission=0o600)
    server.client.set_owner("/mine", "ada")
    assert slot.localize_file(f"{server.url}/mine", {"HADOOP_USER_NAME": "ada"}).read_bytes() == b"1"
    message = slot.get_error_message(f"{server.url}/mine")
    assert "Permission denied: user=kyarn" in message and "tried" not in message


def test_a_name_service_from_the_configuration(slot, server, volume):
    server.put("/a", b"1")
    settings = {
        "fs.defaultFS": "hdfs://lake",
        "dfs.ha.namenodes.lake": "one",
        "dfs.namenode.rpc-address.lake.one": server.url.removeprefix("hdfs://"),
    }
    items = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    (volume / "hdfs-site.xml").write_text(f"<configuration>{items}</configuration>")
    for url in ("hdfs://lake/a", "hdfs:///a"):
        assert slot.localize_file(url, {"HADOOP_CONF_DIR": "/data"}).read_bytes() == b"1"
    assert "names no NameNode" in slot.get_error_message("hdfs:///a")


def test_an_unresponsive_namenode_times_out(slot, monkeypatch):
    monkeypatch.setattr("kyarn.sidecar.localizer.sources.hdfs.CALL_TIMEOUT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert "did not answer in time" in slot.get_error_message(f"hdfs://127.0.0.1:{silent.getsockname()[1]}/a")
