"""The real operator, as a process on this machine, with the chart's service account."""

import contextlib
import json
import os
import random
import re
import socket
import subprocess
import sys
import urllib.request
from collections.abc import Iterator
from pathlib import Path

import yaml

from bench import proc
from bench.simulation.cluster import SYSTEM, SimulatedCluster, parse_samples
from bench.timing import IMAGE

HOST = "127.0.0.1"


def _find_free_ports() -> Iterator[int]:
    """Below the ephemeral range, or a pod's connection could take one while the operator restarts."""
    for port in random.sample(range(20000, 30000), 100):
        with contextlib.suppress(OSError):
            socket.create_server(("", port)).close()
            yield port


class OperatorProcess:
    def __init__(self, cluster: SimulatedCluster) -> None:
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        token = cluster.kubectl("create", "token", "kyarn", "--namespace", SYSTEM, "--duration", "6h")
        config["users"][0]["user"] = {"token": token.strip()}
        kubeconfig = cluster.directory / "operator.kubeconfig"
        kubeconfig.write_text(yaml.safe_dump(config))
        self._ports = dict(
            zip(("apiPort", "sidecarPort", "hadoopPort", "healthPort"), _find_free_ports(), strict=False)
        )
        settings = json.dumps({"image": IMAGE, "host": HOST, **self._ports})
        self._env = os.environ | {"KUBECONFIG": str(kubeconfig), "KYARN_SETTINGS": settings}
        self._env.pop("KUBERNETES_SERVICE_HOST", None)
        self._log = cluster.directory / "operator.log"
        self.start()

    def start(self) -> None:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "kyarn.manager"], env=self._env, stderr=log, stdout=log
            )

    def stop(self) -> None:
        self._process.terminate()
        self._process.wait()

    def check_running(self) -> None:
        assert self._process.poll() is None, f"the operator has stopped:\n{self._log.read_text()[-4000:]}"

    def count_lost_leases(self) -> int:
        """After each loss, the operator has restarted in the same process."""
        return self._log.read_text().count("the lease is lost")

    def read_cpu_seconds(self) -> float:
        return proc.parse_cpu_seconds(Path(f"/proc/{self._process.pid}/stat").read_text())

    def read_peak_mebibytes(self) -> float:
        return proc.parse_memory_mebibytes(Path(f"/proc/{self._process.pid}/status").read_text())

    def read_metrics(self) -> dict[str, float]:
        """Empty while the operator does not respond."""
        try:
            with urllib.request.urlopen(f"http://{HOST}:{self._ports['healthPort']}/metrics", timeout=60) as page:
                return parse_samples(page.read().decode())
        except OSError:
            return {}

    def count_writes(self) -> float:
        """Includes TokenReviews. Excludes the periodic writes: the lease, and users' tokens."""
        metrics = self.read_metrics()
        assert metrics, "the operator's /metrics did not respond"
        counted = re.compile(r'kyarn_api_writes_total\{resource="(?!leases|readtokens|writetokens)')
        return sum(count for sample, count in metrics.items() if counted.match(sample))
