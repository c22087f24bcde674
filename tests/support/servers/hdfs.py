"""A real HDFS, from the jars of hadoop-client-minicluster."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from hdfs_native import Client, WriteOptions

from tests.support.harness import wait_until
from tests.support.servers.process import CACHE_DIRECTORY, find_free_ports, run_process


@dataclass(frozen=True)
class Hdfs:
    url: str
    client: Client
    """Authenticated as the superuser."""

    def put(self, path, data, permission=0o644):
        with self.client.create(path, WriteOptions(overwrite=True, permission=permission)) as file:
            file.write(data)


@contextmanager
def start_hdfs(directory, host="127.0.0.1"):
    jars = CACHE_DIRECTORY / "jars/hdfs"
    assert jars.is_dir(), "Hadoop is missing: run `hack/tools jars`"
    [port] = find_free_ports(host, 1)
    url = f"hdfs://{host}:{port}"
    source = Path(__file__).with_name("Hdfs.java")

    def connect_if_ready():
        assert process.poll() is None, (directory / "server.log").read_text()
        if not (directory / "ready").exists():
            return None
        try:
            server = Hdfs(url, Client(url))
            server.put("/ready", b"yes")
        except OSError, RuntimeError:
            return None
        return server

    command = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{jars}/*", source, host, str(port)]
    with run_process(command, directory) as process:
        yield wait_until(connect_if_ready, "HDFS to start")
