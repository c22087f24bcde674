"""Trivial tasks from a pool, beside HyperQueue with as many one-core workers in pods. Every task's log is checked."""

import re
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure, measure_alternately
from bench.jobs import REQUESTS
from bench.rows.tasks import MANY, PARALLELISM, time_tasks
from tests.support.harness import NamespaceHandle, build_pool_manifest, wait_until

IMAGE = "kyarn-test/hyperqueue:1"
ROUNDS = 3
PROGRAM = ["python", "-c", (Path(__file__).parents[1] / "hyperqueue_node.py").read_text()]


def _start_pod(namespace: NamespaceHandle, name: str, *arguments: str) -> str:
    """Returns the rest of its line that starts with `ready`."""
    container = {"name": "main", "image": IMAGE, "command": [*PROGRAM, *arguments], "resources": {"requests": REQUESTS}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 1}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
    namespace.run_kubectl("wait", "--for=condition=Ready", f"pod/{name}")
    match = wait_until(
        lambda: re.search(r"^ready (.*)", namespace.run_kubectl("logs", name), re.MULTILINE), f"{name} to start"
    )
    return str(match[1])


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    access, workers = _start_pod(namespace, "server", "server"), [f"worker-{index}" for index in range(PARALLELISM)]
    for worker in workers:
        _start_pod(namespace, worker, "worker", access)

    def measure_peer() -> float:
        seconds = float(namespace.run_kubectl("exec", "server", "--", *PROGRAM, "job", str(MANY)))
        read_logs = "cat ./*.stdout && rm ./*.stdout ./*.stderr"
        logs = "".join(namespace.run_kubectl("exec", worker, "--", "sh", "-c", read_logs) for worker in workers)
        assert sorted(map(int, re.findall(r"task=(\d+)", logs))) == list(range(MANY))
        return seconds

    def measure_kyarn() -> float:
        namespace.apply(
            build_pool_manifest("tasks", PARALLELISM, image=IMAGE, reusePolicy="Recycle"),
            build_pool_manifest("master", 1, reusePolicy="Recycle"),
        )
        wait_until(
            lambda: (
                sum(pool.get("status", {}).get("ready", 0) for pool in namespace.list_resources("slotpools"))
                > PARALLELISM
            ),
            "full pools",
        )
        return time_tasks(namespace, MANY, image=IMAGE)

    samples, peer_samples = measure_alternately(ROUNDS, measure_kyarn, measure_peer)
    yield Figure(f"{MANY} trivial tasks, warm pool", "s", samples, "HyperQueue", peer_samples, times_better=1)
