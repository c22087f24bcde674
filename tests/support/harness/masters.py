"""Helpers for tests and benchmarks that run masters, tasks and pools."""

import collections
import textwrap
import time
from typing import Any

from kyarn import ApplicationMaster, Client, Container, ContainerReport, ContainerStatus
from kyarn.endpoint import Endpoint
from kyarn.store.models import Selection
from tests.support.harness import ApplicationHandle, Json, NamespaceHandle, kube, wait_until

WAIT_FOR_GO_FILE = "until [ -e /tmp/go ]; do sleep 0.1; done"


def build_protocol_master(program: str, **fields: object) -> Json:
    """Returns a spec.master that runs the Python source `program` in Protocol mode."""
    return {"mode": "Protocol", "command": ["python3", "-u", "-c", textwrap.dedent(program)], **fields}


def submit_unmanaged(namespace: NamespaceHandle, name: str = "app", **spec: Any) -> tuple[ApplicationHandle, Endpoint]:
    """Submits an application whose master is the test. Returns the application and the master's endpoint."""
    app = namespace.submit(name, master={"mode": "Unmanaged"}, **spec)
    return app, Client(namespace.name).master_endpoint(name, timeout=kube.TIMEOUT_SECONDS)


def build_endpoint(namespace: NamespaceHandle, token: str) -> Endpoint:
    cluster = Client(namespace.name).cluster
    read_token = namespace.find("readtokens", "kyarn")
    assert read_token
    path = read_token["spec"]["manager"]["path"]
    return Endpoint(cluster.server + path, token, connect=cluster.connect)


def poll_events(
    master: ApplicationMaster, *, allocated: int = 0, completed: int = 0
) -> tuple[list[Container], list[ContainerStatus]]:
    """Polls until there are `allocated` grants and `completed` completions, and returns both lists."""
    grants: list[Container] = []
    completions: list[ContainerStatus] = []
    deadline = time.monotonic() + kube.TIMEOUT_SECONDS
    while len(grants) < allocated or len(completions) < completed:
        events = master.poll(deadline - time.monotonic())
        assert events, f"timed out after {len(grants)} grants and {len(completions)} completions"
        grants += events.allocated
        completions += events.completed
    return grants, completions


def read_stdout_by_label(app: ApplicationHandle, *, require_complete: bool = True) -> dict[str | None, list[str]]:
    """Waits for log aggregation to end, and returns a list of containers' stdout for each label.

    The master's label is None. With `require_complete`, fails unless logAggregationStatus is SUCCEEDED.
    """
    final_states = ("SUCCEEDED", "FAILED", "TIME_OUT")
    status = app.wait(lambda status: status.get("logAggregationStatus") in final_states, "log aggregation to end")
    assert not require_complete or status["logAggregationStatus"] == "SUCCEEDED", status.get(
        "logAggregationDiagnostics"
    )
    by_container: dict[tuple[str | None, str], bytes] = collections.defaultdict(bytes)
    client = Client(app.namespace)
    for piece in client.logs(app.name, Selection(files=("stdout",))):
        by_container[piece.container.label, piece.container.id] += piece.data
    by_label = collections.defaultdict(list)
    for (label, _), data in by_container.items():
        by_label[label].append(data.decode())
    return dict(by_label)


def wait_for_running_containers(app: ApplicationHandle, count: int) -> list[ContainerReport]:
    """Waits until exactly `count` labelled containers are running, and returns them."""
    client = Client(app.namespace)
    app.wait_state("RUNNING")

    def find_containers() -> list[ContainerReport] | None:
        containers = [
            container
            for container in client.containers(app.name, running=True)
            if container.label and container.state == "RUNNING"
        ]
        return containers if len(containers) == count else None

    return wait_until(find_containers, f"{count} running containers")


def create_go_file(namespace: NamespaceHandle, pod: str) -> None:
    """Ends WAIT_FOR_GO_FILE in the container that is running in `pod`."""
    namespace.run_kubectl("wait", f"pod/{pod}", "--for=condition=Ready")
    namespace.run_kubectl("exec", pod, "--container=main", "--", "touch", "/tmp/go")
