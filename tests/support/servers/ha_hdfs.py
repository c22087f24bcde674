"""A real HDFS with two NameNodes behind a nameservice."""

from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import Popen

from hdfs_native import Client

from tests.support.harness import wait_until
from tests.support.servers.hdfs import Hdfs
from tests.support.servers.process import CACHE_DIRECTORY, find_free_ports, run_process

NAMESERVICE = "NameService1"
_PROXY_PROVIDER = "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"


@dataclass(frozen=True)
class HaHdfs(Hdfs):
    settings: dict[str, str]
    """The settings that a client's hdfs-site.xml needs."""
    directory: Path
    process: Popen

    def activate(self, namenode):
        """`namenode` is nn1, nn2, or none to leave both in standby."""
        (self.directory / "requested").write_text(namenode)
        active = self.directory / "active"

        def is_active():
            assert self.process.poll() is None, (self.directory / "server.log").read_text()
            return active.exists() and active.read_text() == namenode

        wait_until(is_active, f"the active NameNode to be {namenode}")


@contextmanager
def start_ha_hdfs(directory, host="127.0.0.1"):
    ports = find_free_ports(host, 2)
    settings = {
        "dfs.nameservices": NAMESERVICE,
        f"dfs.ha.namenodes.{NAMESERVICE}": "nn1,nn2",
        f"dfs.namenode.rpc-address.{NAMESERVICE}.nn1": f"{host}:{ports[0]}",
        f"dfs.namenode.rpc-address.{NAMESERVICE}.nn2": f"{host}:{ports[1]}",
        f"dfs.client.failover.proxy.provider.{NAMESERVICE}": _PROXY_PROVIDER,
    }
    (directory / "requested").touch()
    source, url = Path(__file__).with_name("HaHdfs.java"), f"hdfs://{NAMESERVICE}"
    java = ["java", "-Xmx512m", "-XX:TieredStopAtLevel=1", "-cp", f"{CACHE_DIRECTORY}/jars/hdfs/*"]
    with run_process([*java, source, NAMESERVICE, host, *map(str, ports)], directory) as process:
        server = HaHdfs(url, Client(url, settings), settings, directory, process)
        server.activate("nn1")
        yield server
