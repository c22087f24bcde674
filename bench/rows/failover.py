"""Two operators, and a master that runs containers in sequence: its longest wait for a grant during a failover."""

import itertools
import time
from collections.abc import Callable, Iterator

from bench.figures import Figure
from bench.programs import read_reported_numbers
from kyarn import Client
from tests.support.harness import ROOT, ApplicationHandle, NamespaceHandle, cluster, kube, wait_until
from tests.support.harness.application import get_true_conditions
from tests.support.harness.cluster import SYSTEM
from tests.support.harness.masters import build_protocol_master

ROUNDS = 3
LONG_CONTAINER_COUNT = 3
TWO_REPLICAS = ("--set", "operator.replicas=2")

_MASTER = f"""
    import time
    from kyarn import ApplicationMaster, Launch

    with ApplicationMaster() as master:
        long_running = []
        master.ask({LONG_CONTAINER_COUNT + 1})
        for events in master:
            for container in events.allocated:
                print("granted", time.time())
                if len(long_running) < {LONG_CONTAINER_COUNT}:
                    long_running.append(container.id)
                    master.start(Launch(container.id, "sleep 3600", label="long"))
                else:
                    master.start(Launch(container.id, "sleep 0.05", label="short"))
            for ended in events.completed:
                # An unstarted grant is lost with its operator. A started container is recovered with its label.
                if ended.id in long_running or (ended.label and not ended.succeeded):
                    print("lost", time.time())
                if ended.id not in long_running:
                    master.ask(1)
"""


def _get_leader_name() -> str:
    return str((SYSTEM.find("leases", "kyarn") or {})["spec"]["holderIdentity"])


def _wait_for_two_replicas() -> None:
    def are_both_ready() -> bool:
        pods = cluster.list_component_pods("operator")
        return ["Ready" in get_true_conditions(pod) and "deletionTimestamp" not in pod["metadata"] for pod in pods] == [
            True
        ] * 2

    wait_until(are_both_ready, "a leader and a standby, and no other")


def _upgrade_release() -> None:
    """Like a new image, this also replaces the pods of the store and the node caches."""
    kube.run_command(
        ROOT / "hack/install", *TWO_REPLICAS, "--set-string", f"podAnnotations.round={time.time()}", timeout=240
    )
    _wait_for_two_replicas()


def _delete_leader() -> None:
    SYSTEM.run_kubectl("delete", "pod", _get_leader_name(), "--force", "--grace-period=0")
    _wait_for_two_replicas()


def _kill_leader() -> None:
    """The kubelet restarts the container immediately the first time. Later, its back-off lets the lease expire."""
    cluster.signal_container(SYSTEM.name, _get_leader_name(), "operator", "KILL")


def _measure_longest_gap(app: ApplicationHandle, fault: Callable[[], None]) -> float:
    start_time = time.time()
    fault()
    end_time = time.time()
    wait_until(
        lambda: sum(grant_time > end_time for (grant_time,) in read_reported_numbers(app, "granted")) > 10,
        "more containers",
    )
    grants = [grant_time for (grant_time,) in read_reported_numbers(app, "granted")]
    return max(after - before for before, after in itertools.pairwise(grants) if after > start_time)


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    faults = [
        ("a rolling upgrade", _upgrade_release, 3),
        ("a forced deletion", _delete_leader, 20),
        ("SIGKILL", _kill_leader, 20),
    ]
    with cluster.upgrade_temporarily(*TWO_REPLICAS):
        _wait_for_two_replicas()
        app = namespace.submit("steady", master=build_protocol_master(_MASTER), maxAttempts=1)
        wait_until(lambda: len(read_reported_numbers(app, "granted")) > 20, "steady allocation")
        for name, fault, target in faults:
            gaps = [_measure_longest_gap(app, fault) for _ in range(ROUNDS)]
            yield Figure(f"gap in allocation after {name}", "s", gaps)
            yield Figure(f"longest gap after {name}", "s", [max(gaps)], at_most=target)
        running = [
            container
            for container in Client(namespace.name).containers(app.name, running=True)
            if container.label == "long"
        ]
        lost = max(len(read_reported_numbers(app, "lost")), LONG_CONTAINER_COUNT - len(running))
        yield Figure("running containers lost", "containers", [lost], at_most=0)
        app.delete()
