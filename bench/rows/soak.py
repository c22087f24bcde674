"""A steady mixed load that is deleted as it ends: checks that the operator leaks no memory, tasks or descriptors."""

import itertools
import os
import time
from collections.abc import Iterator

from bench.figures import Figure
from tests.support.harness import Json, NamespaceHandle, build_application_manifest, cluster, kube
from tests.support.harness.masters import build_protocol_master

BY_NAME_ONLY = True
MINUTES = float(os.environ.get("SOAK_MINUTES", "20"))
INTERVAL_SECONDS = 4
RETAINED_APPLICATIONS = 6
"""Each new application replaces the oldest, whether or not that has ended."""

_MASTER = """
    from kyarn import ApplicationMaster
    with ApplicationMaster() as master:
        released = 0
        while released < 100:
            master.ask(1)
            granted = [container.id for container in master.poll().allocated]
            master.release(*granted)
            released += len(granted)
"""
# Each spec, with the final status that it should have when it is deleted.
_LOAD: list[tuple[Json, str]] = [
    ({"script": "echo hello"}, "SUCCEEDED"),
    ({"tasks": [{"name": "echo", "script": "echo hello", "instances": 20, "parallelism": 1}]}, "SUCCEEDED"),
    ({"script": "exit 3"}, "FAILED"),
    ({"script": "sleep 600", "lifetimeSeconds": 5}, "KILLED"),
    ({"master": build_protocol_master(_MASTER)}, "SUCCEEDED"),
    ({"script": "sleep 600"}, "UNDEFINED"),
]

# The unit, the sample's name, the scale, and the growth that is allowed. The operator remembers the last 50,000
# deletions, a limit that this load would take a day to reach, so they add about 40 KiB in each quarter.
_GAUGES = {
    "resident memory": ("MiB", "process_resident_memory_bytes", 2**20, 1),
    "asyncio tasks": ("tasks", "kyarn_asyncio_tasks", 1, 5),
    "file descriptors": ("descriptors", "process_open_fds", 1, 5),
}


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    steps, start_time = int(MINUTES * 60 / INTERVAL_SECONDS), time.monotonic()
    assert steps >= 4 * RETAINED_APPLICATIONS, (
        f"SOAK_MINUTES must be at least {4 * RETAINED_APPLICATIONS * INTERVAL_SECONDS / 60:g}"
    )
    samples, expected_count = [], 0
    for step, (spec, _) in zip(range(steps), itertools.cycle(_LOAD)):
        time.sleep(max(0, start_time + step * INTERVAL_SECONDS - time.monotonic()))
        samples.append(cluster.read_operator_metrics())
        kube.send_request(
            "POST", kube.build_path("applications", namespace.name), build_application_manifest(f"app-{step}", **spec)
        )
        if (oldest := step - RETAINED_APPLICATIONS) >= 0:
            final = namespace.get_application(f"app-{oldest}").get_status().get("finalStatus", "UNDEFINED")
            expected_count += final == _LOAD[oldest % len(_LOAD)][1]
            kube.send_request("DELETE", kube.build_path("applications", namespace.name, f"app-{oldest}"))
    assert len({sample["process_start_time_seconds"] for sample in samples}) == 1, "the operator restarted"
    assert expected_count > steps / 2, "the load did not run"
    yield Figure(f"applications in {MINUTES:g} minutes", "applications", [steps])
    yield Figure(
        "of those deleted, in the expected state", "%", [100 * expected_count / (steps - RETAINED_APPLICATIONS)]
    )

    for name, (unit, sample, scale, max_growth) in _GAUGES.items():
        values = [metrics[sample] / scale for metrics in samples]
        quarters = [values[steps * number // 4 : steps * (number + 1) // 4] for number in range(4)]
        for number, quarter in enumerate(quarters, 1):
            yield Figure(f"{name} in quarter {number}", unit, quarter)
        # A leak raises the minimum. Transient work raises only the peaks.
        yield Figure(
            f"{name}: rise of the floor, last quarter", unit, [min(quarters[3]) - min(quarters[2])], at_most=max_growth
        )
