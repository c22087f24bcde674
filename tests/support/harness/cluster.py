"""The cluster and kyarn's installation on it. A test that changes either must be marked `disruptive`."""

import base64
import functools
import ipaddress
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support.harness import kube
from tests.support.harness.kube import ROOT, run_command, wait_until
from tests.support.harness.namespace import NamespaceHandle

SYSTEM = NamespaceHandle("kyarn-system")
# kyarn's Deployments and volumes are on STABLE_NODE. Tests may pause or restart SPARE_NODE with docker.
STABLE_NODE = "kyarn-worker"
SPARE_NODE = "kyarn-worker2"


@functools.cache
def get_host_address() -> str:
    """Returns this machine's address on the cluster's network. A test's server must bind to it to serve pods."""
    ranges = json.loads(run_command("docker", "network", "inspect", "kind", "--format", "{{json .IPAM.Config}}"))
    networks = (ipaddress.ip_network(ip_range["Subnet"]) for ip_range in ranges)
    return str(next(network for network in networks if network.version == 4)[1])


def list_component_pods(component: str) -> list[kube.Json]:
    """`component` is operator, store, cache or trees."""
    return SYSTEM.list_resources("pods", f"app.kubernetes.io/component={component}")


def wait_for_tree_cache() -> None:
    """The operator creates its DaemonSet, so an installation does not wait for it."""
    wait_until(lambda: list_component_pods("trees"), "the tree cache's pods")
    SYSTEM.run_kubectl("rollout", "status", "daemonset/kyarn-trees")


def read_operator_metrics() -> dict[str, float]:
    """Returns the value of each sample, keyed by its name and labels in the format of /metrics."""
    text = kube.send_request(
        "GET", kube.build_path("services", SYSTEM.name, "kyarn:health") + "/proxy/metrics"
    ).data.decode()
    return {sample: float(value) for sample, value in re.findall(r"^([^#\n].*) (\S+)$", text, re.MULTILINE)}


def signal_container(namespace: str, pod: str, container: str, signal: str) -> None:
    """Signals a container from its node, because PID 1 ignores KILL and STOP from inside its own container."""

    def find_container() -> tuple[str, str] | None:
        pod_resource = kube.find_resource("pods", namespace, pod)
        assert pod_resource, f"pod {pod} does not exist"
        container_ids = {
            status["name"]: status.get("containerID") for status in pod_resource["status"].get("containerStatuses", ())
        }
        return (
            (pod_resource["spec"]["nodeName"], container_ids[container].partition("://")[2])
            if container_ids.get(container)
            else None
        )

    node, container_id = wait_until(find_container, f"{container} of {pod} to start")
    run_command(
        "docker", "exec", node, "ctr", "--namespace=k8s.io", "tasks", "kill", f"--signal=SIG{signal}", container_id
    )


@contextmanager
def stop_temporarily(component: str) -> Iterator[None]:
    """Scales `component` (operator or store) to zero. On exit, scales it to one and waits until it is ready."""
    deployment = "deployment/kyarn" if component == "operator" else f"deployment/kyarn-{component}"
    SYSTEM.run_kubectl("scale", deployment, "--replicas=0")
    try:
        wait_until(lambda: not list_component_pods(component), f"the {component} to stop")
        yield
    finally:
        SYSTEM.run_kubectl("scale", deployment, "--replicas=1")
        SYSTEM.run_kubectl("rollout", "status", deployment)


def restart_component(component: str) -> None:
    with stop_temporarily(component):
        pass


def install_chart(*helm_arguments: str) -> None:
    run_command(ROOT / "hack/install", *helm_arguments, timeout=240)


@contextmanager
def upgrade_temporarily(*helm_arguments: str) -> Iterator[None]:
    """Upgrades the release with `helm_arguments`, such as "--set", "store.enabled=false". Reverts that on exit."""
    try:
        install_chart(*helm_arguments)
        yield
    finally:
        install_chart()


@contextmanager
def serve_s3_for_store(directory: Path) -> Iterator[tuple[Any, str]]:
    """Runs an S3 server. Yields it, and the argument of `--set` that configures the store to use it."""
    from tests.support.servers.seaweed import start_seaweedfs  # a module-level import would be circular

    with start_seaweedfs(directory, host=get_host_address()) as s3:
        SYSTEM.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "test-s3"}, "stringData": s3.env})
        try:
            yield s3, f"store.s3.url=s3://{s3.bucket}/kyarn,store.s3.existingSecret=test-s3"
        finally:
            SYSTEM.run_kubectl("delete", "secret", "test-s3")


def read_key_generations() -> list[kube.Json]:
    secret = SYSTEM.find("secrets", "kyarn-keys")
    assert secret
    return list(json.loads(base64.b64decode(secret["data"]["generations"])))
