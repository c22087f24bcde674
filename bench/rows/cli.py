"""`kyarn list` and `kyarn status` beside `kubectl get`, among 10 and 5,000 applications; and a 500 MiB upload."""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import yaml

from bench.figures import Figure, measure_alternately
from kyarn import Client
from tests.support.harness import NamespaceHandle, build_application_manifest, kube, wait_until

COUNTS = (10, 5000)
ROUNDS = 5
UPLOAD_MIB = 500
# A child process inherits its parent's peak RSS, so the measured command needs a small parent.
PRINT_PEAK_MEMORY = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print('peak:', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    yield from _measure_uploads(namespace)
    created_count = 0
    for count in COUNTS:
        add_applications(namespace, range(created_count, count))
        created_count = count
        for kyarn_arguments, kubectl_arguments, minimum_lines in (
            ("list", "get yapp", count + 1),
            ("status app-0", "get yapp app-0", 2),
        ):
            samples, peer = measure_alternately(
                ROUNDS,
                partial(_time_command, namespace, f"kyarn {kyarn_arguments}", minimum_lines),
                partial(_time_command, namespace, f"kubectl {kubectl_arguments}", minimum_lines),
            )
            name = f"kyarn {kyarn_arguments.split()[0]} among {count}"
            yield Figure(name, "s", samples, "kubectl get", peer)
            yield Figure(
                f"{name}, more than kubectl",
                "s",
                [kyarn_seconds - kubectl_seconds for kyarn_seconds, kubectl_seconds in zip(samples, peer, strict=True)],
                at_most=0.5,
            )


def add_applications(namespace: NamespaceHandle, numbers: range) -> None:
    """Creates applications with `kill: true`, so that each gets an id and a complete status, but no pod."""

    def create_application(number: int) -> None:
        kube.send_request(
            "POST",
            kube.build_path("applications", namespace.name),
            build_application_manifest(f"app-{number}", "true", kill=True),
        )

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create_application, numbers))
    last = namespace.get_application(f"app-{numbers[-1]}")
    last.wait_ended(timeout=600)
    client = Client(namespace.name)
    wait_until(lambda: len(client.summaries(states=["KILLED"])) == numbers.stop, "all to be killed", 600)


def _time_command(namespace: NamespaceHandle, command: str, minimum_lines: int) -> float:
    start_time = time.perf_counter()
    output = kube.run_command(*command.split(), "--namespace", namespace.name)
    elapsed_seconds = time.perf_counter() - start_time
    assert output.count("\n") >= minimum_lines, output
    return elapsed_seconds


def _measure_uploads(namespace: NamespaceHandle) -> Iterator[Figure]:
    store = Client(namespace.name).store(write=True)
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "random.bin")
        with file.open("wb") as stream:
            stream.writelines(os.urandom(1 << 20) for _ in range(UPLOAD_MIB))
        for kind, path in (("file", str(file)), ("folder", directory)):
            start_time = time.perf_counter()
            command = ("kyarn", "run", "--namespace", namespace.name, "--dry-run", "--file", path, "true")
            output = yaml.safe_load(kube.run_command(sys.executable, "-c", PRINT_PEAK_MEMORY, *command, timeout=600))
            elapsed_seconds = time.perf_counter() - start_time
            digest = output["spec"]["files"][0]["url"].split("/")[3]
            assert (store.upload_size(digest) or 0) >= UPLOAD_MIB << 20
            store.delete_upload(digest)
            mebibytes = output["peak"] / (1 << 20 if sys.platform == "darwin" else 1 << 10)
            yield Figure(f"upload of a {UPLOAD_MIB} MiB {kind}", "s", [elapsed_seconds])
            yield Figure(f"upload of a {UPLOAD_MIB} MiB {kind}, peak memory", "MiB", [mebibytes], at_most=100)
