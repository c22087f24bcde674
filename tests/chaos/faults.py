"""The faults. Each reverts its change, and returns when the affected component has recovered."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kyarn.api.constants import APPLICATION_LABEL
from tests.chaos.backlog import Backlog
from tests.chaos.checker import is_live
from tests.chaos.retries import wait_until_with_retry
from tests.support.harness import Json, NamespaceHandle, cluster, kube, run_command, run_kubectl
from tests.support.harness.application import get_true_conditions
from tests.support.harness.cluster import SPARE_NODE, SYSTEM

OUTAGE_SECONDS = 60
API_SERVER = "kube-apiserver"
MANIFEST = f"/etc/kubernetes/manifests/{API_SERVER}.yaml"
STAGED_MANIFEST = f"/etc/kubernetes/{API_SERVER}.draft"
RESTART_ANNOTATION = "kyarn-test-restart"


def _run_kubectl_with_retry(*arguments: str) -> None:
    """Retries kubectl, because etcd occasionally times out on a busy machine."""
    wait_until_with_retry(lambda: [run_kubectl(*arguments)], f"kubectl {arguments[0]}")


def wait_for_operator_metrics() -> dict[str, float]:
    """Waits until an operator is the leader and serves, and returns its metrics."""
    return wait_until_with_retry(
        lambda: metrics if (metrics := cluster.read_operator_metrics()).get("kyarn_leader") else None,
        "the operator to serve",
    )


def _wait_for_leader_pod() -> Json:
    def find_ready_leader() -> Json | None:
        name = (SYSTEM.find("leases", "kyarn") or {}).get("spec", {}).get("holderIdentity")
        pod = SYSTEM.find("pods", name) if name else None
        return (
            pod if pod and "Ready" in get_true_conditions(pod) and "deletionTimestamp" not in pod["metadata"] else None
        )

    wait_for_operator_metrics()
    return wait_until_with_retry(find_ready_leader, "a leader that is ready")


def _count_restarts(pod: Json | None) -> int:
    return sum(status["restartCount"] for status in (pod or {}).get("status", {}).get("containerStatuses", ()))


def _wait_for_spare_node() -> None:
    """The node's Ready condition stays True during a short outage, so this waits for the kubelet to renew its lease."""

    def read_renew_time() -> str:
        return str((kube.find_resource("leases", "kube-node-lease", SPARE_NODE) or {})["spec"]["renewTime"])

    before = wait_until_with_retry(read_renew_time, "the spare node's lease")
    wait_until_with_retry(lambda: read_renew_time() != before, "the spare node's kubelet")
    wait_until_with_retry(
        lambda: "Ready" in get_true_conditions(kube.find_resource("nodes", None, SPARE_NODE) or {}),
        "the spare node to be ready",
    )


@dataclass
class Faults:
    """Each public method injects one fault, and returns a description of its target."""

    namespace: NamespaceHandle
    rng: random.Random
    backlog: Backlog
    disrupted: set[str] = field(default_factory=set)
    _restart_id: str | None = None

    def kill_operator(self) -> str:
        pod = _wait_for_leader_pod()
        name = pod["metadata"]["name"]
        cluster.signal_container(SYSTEM.name, name, "operator", "KILL")
        if _count_restarts(pod):
            # The kubelet's back-off would double with each kill.
            _run_kubectl_with_retry(
                "delete", "pod", name, f"--namespace={SYSTEM.name}", "--wait=false", "--ignore-not-found"
            )
        else:
            wait_until_with_retry(lambda: _count_restarts(SYSTEM.find("pods", name)), "the operator to restart")
        wait_for_operator_metrics()
        return str(name)

    def freeze_operator(self) -> str:
        """Suspends the leader for either less or more than the duration of its lease."""
        name, seconds = _wait_for_leader_pod()["metadata"]["name"], self.rng.choice([6, 13, 13])
        try:
            cluster.signal_container(SYSTEM.name, name, "operator", "STOP")
            time.sleep(seconds)
        finally:
            cluster.signal_container(SYSTEM.name, name, "operator", "CONT")
        wait_for_operator_metrics()
        return f"{name}, for {seconds} s"

    def _remove_random_pod(self, remove: Callable[[str], object]) -> str:
        (pods,) = wait_until_with_retry(lambda: [self.namespace.list_resources("pods")], "a list of pods")
        live = [pod for pod in pods if is_live(pod) and "deletionTimestamp" not in pod["metadata"]]
        if not live:
            return "no live pod"
        running = [pod for pod in live if "Ready" in get_true_conditions(pod)]
        name = str(self.rng.choice(running or live)["metadata"]["name"])
        self.disrupted.add(name)
        wait_until_with_retry(
            lambda: not self.namespace.find("pods", name) or [remove(name)], f"pod {name} to be removed"
        )
        return name

    def delete_pod(self) -> str:
        return self._remove_random_pod(
            lambda name: kube.send_request("DELETE", kube.build_path("pods", self.namespace.name, name))
        )

    def evict_pod(self) -> str:
        def evict(name: str) -> None:
            eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
            kube.send_request("POST", kube.build_path("pods", self.namespace.name, name) + "/eviction", eviction)

        return self._remove_random_pod(evict)

    def drain_node(self) -> str:
        self.disrupted.add(SPARE_NODE)
        options = ("--delete-emptydir-data", "--force", f"--pod-selector={APPLICATION_LABEL}", "--timeout=100s")
        try:
            _run_kubectl_with_retry("drain", SPARE_NODE, *options)
        finally:
            _run_kubectl_with_retry("uncordon", SPARE_NODE)
        return SPARE_NODE

    def pause_node(self) -> str:
        seconds = self.rng.randint(4, 12)
        run_command("docker", "pause", SPARE_NODE)
        try:
            time.sleep(seconds)
        finally:
            run_command("docker", "unpause", SPARE_NODE)
        return f"{SPARE_NODE}, for {seconds} s"

    def restart_node(self) -> str:
        self.disrupted.add(SPARE_NODE)
        try:
            run_command("docker", "stop", "-t", "0", SPARE_NODE)
        finally:
            run_command("docker", "start", SPARE_NODE)
        _wait_for_spare_node()
        return SPARE_NODE

    def _find_api_server_pod(self) -> Json | None:
        pods = kube.list_resources("pods", "kube-system", f"component={API_SERVER}")
        current = (
            pod for pod in pods if self._restart_id in {None, pod["metadata"]["annotations"].get(RESTART_ANNOTATION)}
        )
        return next((pod for pod in current if "Ready" in get_true_conditions(pod)), None)

    def restart_api_server(self) -> str:
        """Recreates the static pod, because in the same pod the kubelet's back-off would double with each kill."""
        pod = wait_until_with_retry(self._find_api_server_pod, "the API server's mirror pod")
        name, node = pod["metadata"]["name"], pod["spec"]["nodeName"]
        restart_id = self._restart_id = str(time.time())
        sed_script = f'/^    {RESTART_ANNOTATION}:/d; /^  annotations:$/a\\    {RESTART_ANNOTATION}: "{restart_id}"'
        run_command("docker", "exec", node, "sh", "-c", f"sed '{sed_script}' {MANIFEST} >{STAGED_MANIFEST}")
        cluster.signal_container("kube-system", name, API_SERVER, "KILL")
        run_command("docker", "exec", node, "mv", STAGED_MANIFEST, MANIFEST)
        wait_until_with_retry(lambda: kube.send_request("GET", "/readyz").status, "the API server to be ready")
        wait_for_operator_metrics()
        return str(name)

    def stop_store(self) -> str:
        seconds = self.rng.randint(3, 8)
        with cluster.stop_temporarily("store"):
            time.sleep(seconds)
        return f"the store, for {seconds} s"

    def stop_store_for_a_minute(self) -> str:
        with cluster.stop_temporarily("store"):
            time.sleep(OUTAGE_SECONDS)
        return f"the store, for {OUTAGE_SECONDS} s"

    def restart_operator_under_deletions(self) -> str:
        """Once gracefully, as in an upgrade, and once by SIGKILL. The backlog must have been created."""
        with self.backlog.delete_gradually():
            name = _wait_for_leader_pod()["metadata"]["name"]
            _run_kubectl_with_retry("delete", "pod", name, f"--namespace={SYSTEM.name}", "--ignore-not-found")
            self.kill_operator()
            remaining_count = self.backlog.remaining_count
        return f"the operator, twice, with {remaining_count} of {self.backlog.size} applications still to be deleted"


KINDS = tuple(name for name, member in vars(Faults).items() if callable(member) and not name.startswith("_"))
