"""The peer of most rows: a batch/v1 Job, under the controller manager's default rate limits and under raised ones."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from bench.figures import Figure, measure_alternately
from bench.timing import IMAGE, generate_name, time_completion
from tests.support.harness import Json, NamespaceHandle, run_command, wait_until

# The chart's default for a container of an Application.
REQUESTS = {"cpu": "50m", "memory": "256Mi"}
CONTROL_PLANE = "kyarn-control-plane"
# The defaults are 20 and 30.
RAISED_LIMIT_FLAGS = ("--kube-api-qps=1000", "--kube-api-burst=2000")
_MANIFEST = "/etc/kubernetes/manifests/kube-controller-manager.yaml"


def build_job(script: str, **spec: Any) -> Json:
    container = {"name": "main", "image": IMAGE, "command": ["sh", "-c", script], "resources": {"requests": REQUESTS}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    spec = {"template": template, **spec}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": generate_name("job")}, "spec": spec}


def build_indexed_job(script: str, count: int, parallelism: int) -> Json:
    return build_job(script, completionMode="Indexed", completions=count, parallelism=parallelism)


def _restart_controllers(node: str, flags: tuple[str, ...]) -> None:
    lines = [
        line for line in run_command("docker", "exec", node, "cat", _MANIFEST).splitlines() if "--kube-api-" not in line
    ]
    index = lines.index("    - kube-controller-manager") + 1
    lines[index:index] = [f"    - {flag}" for flag in flags]
    replace_script = 'cat >"$1" && mv "$1" "$2"'
    run_command(
        "docker",
        "exec",
        "-i",
        node,
        "sh",
        "-c",
        replace_script,
        "-",
        "/etc/kubernetes/new",
        _MANIFEST,
        stdin="\n".join(lines),
    )

    def has_restarted() -> bool:
        processes = run_command("docker", "top", node, "-o", "pid,args").splitlines()
        return [
            RAISED_LIMIT_FLAGS[0] in process for process in processes if " kube-controller-manager " in process
        ] == [bool(flags)]

    wait_until(has_restarted, "the controller manager to restart")


@contextmanager
def raise_rate_limits(node: str = CONTROL_PLANE) -> Iterator[None]:
    """Restarts the controller manager on entry and on exit. Both return before its caches have synced."""
    try:
        _restart_controllers(node, RAISED_LIMIT_FLAGS)
        yield
    finally:
        _restart_controllers(node, ())


def compare_with_job(
    namespace: NamespaceHandle,
    name: str,
    measure_kyarn: Callable[[], float],
    measure_peer: Callable[[], float],
    *,
    rounds: int,
    job_rounds: int | None = None,
    times_better: float,
    at_most: float | None = None,
) -> Iterator[Figure]:
    """`job_rounds` replaces `rounds` for a Job that takes a minute or more."""
    job_rounds = job_rounds or rounds
    samples, defaults = measure_alternately(job_rounds, measure_kyarn, measure_peer)
    samples += [measure_kyarn() for _ in range(rounds - job_rounds)]
    yield Figure(name, "s", samples, "Job", defaults, times_better=times_better, at_most=at_most)
    with raise_rate_limits():
        time_completion(namespace, build_job("true"))
        raised = [measure_peer() for _ in range(min(job_rounds, 3))]
    time_completion(namespace, build_job("true"))
    yield Figure(name, "s", samples, "Job, raised limits", raised)
