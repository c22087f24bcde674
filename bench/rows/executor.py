"""Short Python calls, one `submit` each, beside dask.distributed. Both clients are in one pod, with one image."""

import json
from collections.abc import Iterator
from pathlib import Path

from bench.figures import Figure
from tests.support.harness import Json, NamespaceHandle
from tests.support.harness.masters import read_stdout_by_label

IMAGE = "kyarn-test/dask:1"
WORKERS, CALLS, ROUNDS = 3, 5000, 5


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    _start_dask(namespace)
    program = {"name": "client.py", "content": (Path(__file__).parents[1] / "executor_client.py").read_text()}
    master = {
        "mode": "Protocol",
        "command": ["python3", "client.py", *map(str, (WORKERS, CALLS, ROUNDS))],
        "files": [program],
        "resources": {"memory": "1Gi"},
    }
    app = namespace.submit("client", image=IMAGE, master=master, maxAttempts=1)
    app.wait_succeeded(timeout=900)
    samples = json.loads(read_stdout_by_label(app)[None][0])
    yield Figure(
        f"{CALLS} calls on {WORKERS} workers",
        "calls/s",
        samples["kyarn rate"],
        "Dask",
        samples["dask rate"],
        times_better=2,
        higher_is_better=True,
    )
    yield Figure("One call", "ms", samples["kyarn latency"], "Dask", samples["dask latency"], times_better=1)


def _start_dask(namespace: NamespaceHandle) -> None:
    service = {"selector": {"app": "scheduler"}, "ports": [{"port": 8786}]}
    worker_arguments = ["worker", "dask:8786", "--nthreads=1"]
    namespace.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "dask"}, "spec": service},
        _build_dask_pod("scheduler", ["scheduler"]),
        *(_build_dask_pod(f"worker-{index}", worker_arguments) for index in range(WORKERS)),
    )


def _build_dask_pod(name: str, arguments: list[str]) -> Json:
    container = {"name": "dask", "image": IMAGE, "command": ["dask", *arguments, "--no-dashboard"]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app": name}},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 1},
    }
