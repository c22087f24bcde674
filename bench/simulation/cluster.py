"""A temporary control plane beside the development cluster, whose nodes are KWOK's."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from bench.jobs import CONTROL_PLANE
from tests.support.harness import ROOT, Json, run_command, wait_until
from tests.support.servers.process import CACHE_DIRECTORY, run_process

NODES = 100
SYSTEM = "kyarn-system"
KWOK = CACHE_DIRECTORY / "tools/kwok/bin/kwok"
KWOK_STAGES = CACHE_DIRECTORY / "tools/kwok/stages"
# kube-scheduler's own limit of 50 requests a second would be the bottleneck for every system that is measured.
# The nodes renew no leases, which would only use CPU.
_PATCH = """
kind: ClusterConfiguration
controllerManager: {extraArgs: {leader-elect: "false", node-monitor-grace-period: 1h}}
scheduler: {extraArgs: {leader-elect: "false", kube-api-qps: "1000", kube-api-burst: "2000"}}
"""
# KWOK has no rate limit, but usually handles four pods at a time. It applies no defaults to a file like this.
_KWOK_CONFIG = {
    "apiVersion": "config.kwok.x-k8s.io/v1alpha1",
    "kind": "KwokConfiguration",
    "options": {
        "manageNodesWithLabelSelector": "type=kwok",
        "podPlayStageParallelism": 16,
        "nodePlayStageParallelism": 4,
        "podsOnNodeSyncParallelism": 1,
        "cidr": "10.128.0.1/16",
    },
}


def parse_samples(text: str) -> dict[str, float]:
    return {sample: float(value) for sample, value in re.findall(r"^([^#\n].*) (\S+)$", text, re.MULTILINE)}


def _build_node(number: int) -> Json:
    name, resources = f"node-{number}", {"cpu": "64", "memory": "256Gi", "pods": "110"}
    metadata = {"name": name, "labels": {"type": "kwok", "kubernetes.io/hostname": name}}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": metadata,
        "status": {"capacity": resources, "allocatable": resources},
    }


def _build_kind_config(image: str) -> str:
    patches = "kubeadmConfigPatches:\n" + (ROOT / "hack/offline/kind.yaml").read_text()
    config: Json = yaml.safe_load(patches) if image.startswith("offline/") else {"kubeadmConfigPatches": []}
    config["kubeadmConfigPatches"].append(_PATCH)
    config["networking"] = {"disableDefaultCNI": True, "kubeProxyMode": "none"}
    return yaml.safe_dump({"kind": "Cluster", "apiVersion": "kind.x-k8s.io/v1alpha4", **config})


@dataclass(frozen=True)
class SimulatedCluster:
    name: str
    directory: Path

    @property
    def control_plane(self) -> str:
        return f"{self.name}-control-plane"

    @property
    def kubeconfig(self) -> Path:
        return self.directory / "kubeconfig"

    @classmethod
    @contextmanager
    def create_temporary(cls, name_suffix: str) -> Iterator[Self]:
        assert KWOK.exists(), "KWOK is missing: run `hack/tools kwok`"
        with ExitStack() as stack:
            cluster = cls(f"kyarn-sim-{name_suffix}", Path(stack.enter_context(tempfile.TemporaryDirectory())))
            cluster._delete()  # a killed run may have left one
            stack.callback(cluster._delete)
            cluster._create()
            (cluster.directory / "kwok.json").write_text(json.dumps(_KWOK_CONFIG))
            kwok = [KWOK, "--kubeconfig", cluster.kubeconfig, "--config", "kwok.json", "--v", "WARN"]
            kwok += [f"--config={stage}" for stage in KWOK_STAGES.glob("*.yaml")]
            process = stack.enter_context(run_process(kwok, cluster.directory))
            cluster._install_resources()
            assert process.poll() is None, f"KWOK has exited: {(cluster.directory / 'server.log').read_text()}"
            yield cluster

    def _run_kind(self, verb: str, *arguments: str, stdin: str | None = None) -> None:
        # On a network of its own, it cannot take the address of a development node that is restarting.
        env = os.environ | {"KIND_EXPERIMENTAL_DOCKER_NETWORK": self.name}
        target = "--name", self.name, "--kubeconfig", str(self.kubeconfig)
        run_command("kind", verb, "cluster", *target, *arguments, stdin=stdin, env=env, timeout=600)

    def _create(self) -> None:
        image = run_command("docker", "inspect", "--format", "{{.Config.Image}}", CONTROL_PLANE).strip()
        self._run_kind("create", "--image", image, "--config", "-", stdin=_build_kind_config(image))
        self.kubectl("cordon", self.control_plane)

    def _delete(self) -> None:
        self._run_kind("delete")
        subprocess.run(["docker", "network", "rm", self.name], capture_output=True, check=False)

    def _install_resources(self) -> None:
        self.create(*map(_build_node, range(NODES)))
        self.add_namespaces(SYSTEM)
        self.kubectl("create", "--filename", ROOT / "crds")
        roles = "--show-only", "templates/operator/rbac.yaml"
        rendered = run_command("helm", "template", "kyarn", ROOT / "charts/kyarn", "--namespace", SYSTEM, *roles)
        self.kubectl("create", "--namespace", SYSTEM, "--filename", "-", stdin=rendered)
        self.kubectl("wait", "--for=condition=Established", "customresourcedefinitions", "--all")
        taints = "get", "nodes", "--selector", "type=kwok", "--output", "jsonpath={..taints}"
        wait_until(lambda: not self.kubectl(*taints), "the simulated nodes to be ready")

    def kubectl(self, *arguments: str | Path, stdin: str | None = None) -> str:
        return run_command("kubectl", "--kubeconfig", self.kubeconfig, *arguments, stdin=stdin)

    def create(self, *items: Json) -> None:
        manifest = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.kubectl("create", "--validate=false", "--filename", "-", stdin=manifest)

    def add_namespaces(self, *names: str) -> None:
        self.create(*({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in names))
        for name in names:
            self.kubectl("wait", "--namespace", name, "--for=create", "serviceaccount/default", "--timeout=100s")

    def read_api_server_metrics(self) -> dict[str, float]:
        return parse_samples(self.kubectl("get", "--raw", "/metrics"))
