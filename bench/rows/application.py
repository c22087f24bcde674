"""One trivial application beside a batch/v1 Job with the same image and command, from the create call to Complete."""

from collections.abc import Iterator

from bench import proc
from bench.figures import Figure
from bench.jobs import build_job, compare_with_job
from bench.timing import IMAGE, count_api_writes, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest

SCRIPT = "echo hello"
ROUNDS = 7


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    writes = []

    def measure_application() -> float:
        before = count_api_writes()
        seconds = time_completion(namespace, build_application_manifest(generate_name("app"), SCRIPT, image=IMAGE))
        writes.append(count_api_writes() - before)
        return seconds

    yield from compare_with_job(
        namespace,
        "One application",
        measure_application,
        lambda: time_completion(namespace, build_job(SCRIPT)),
        rounds=ROUNDS,
        times_better=3,
    )
    yield Figure("operator's API writes, Events aside", "writes", writes, at_most=12)
    yield Figure(
        "idle sidecar's resident memory", "MiB", [_measure_sidecar_memory(namespace) for _ in range(3)], at_most=30
    )


def _measure_sidecar_memory(namespace: NamespaceHandle) -> float:
    # The first sleep is long enough for the sidecar to import the modules that upload logs.
    application = namespace.submit(generate_name("idle"), "echo started; sleep 6; echo idle; sleep 600")
    application.wait_log("idle")
    status = application.exec("cat", "/proc/1/status", container="sidecar")
    application.patch(kill=True)
    application.wait_ended()
    return proc.parse_memory_mebibytes(status, "VmRSS")
