"""One trivial application from a warm SlotPool beside a batch/v1 Job, from the create call to Complete."""

from collections.abc import Iterator

from bench.figures import Figure
from bench.jobs import build_job, compare_with_job
from bench.rows.application import ROUNDS, SCRIPT
from bench.timing import IMAGE, generate_name, time_completion
from tests.support.harness import NamespaceHandle, build_application_manifest, build_pool_manifest, wait_until

SIZE = 2


def fill_pool(namespace: NamespaceHandle, size: int, **spec: object) -> None:
    namespace.apply(build_pool_manifest("warm", size, image=IMAGE, **spec))
    wait_until(lambda: namespace.list_resources("slotpools")[0].get("status", {}).get("ready") == size, "a full pool")


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    def measure_application() -> float:
        seconds = time_completion(namespace, build_application_manifest(generate_name("app"), SCRIPT, image=IMAGE))
        fill_pool(namespace, SIZE)
        return seconds

    fill_pool(namespace, SIZE)
    name = "One application, warm pool"
    yield from compare_with_job(
        namespace,
        name,
        measure_application,
        lambda: time_completion(namespace, build_job(SCRIPT)),
        rounds=ROUNDS,
        times_better=10,
    )
