"""Aggregation of a 1 GiB log in bounded memory, the time to tail it, and the time to read many containers' logs."""

import hashlib
import subprocess
import time
from collections.abc import Iterator
from functools import partial

from bench import proc
from bench.figures import Figure, measure_alternately
from bench.timing import IMAGE, generate_name, time_completion
from kyarn import Client
from tests.support.harness import (
    ApplicationHandle,
    NamespaceHandle,
    build_application_manifest,
    cluster,
    kube,
    wait_until,
)

GIB = 1 << 30
CONTAINERS = 2000
ROUNDS = 5

# Writes lines that compress about as well as real logs, as fast as the disk allows.
WRITER = f"""
import hashlib, os, random, time
lines = (f"12:00:{{n % 60:02}} INFO worker-{{n % 7}} step {{n}} loss={{random.random()}}\\n" for n in range(200_000))
text, digest = "".join(lines).encode(), hashlib.sha256()
with open(os.environ["KYARN_LOG_DIR"] + "/big.log", "wb") as file:
    while left := {GIB} - file.tell():
        file.write(text[:left])
        digest.update(text[:left])
print("written", digest.hexdigest(), flush=True)
time.sleep(900)
"""


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    big = namespace.submit(generate_name("big"), image=IMAGE, master={"command": ["python", "-c", WRITER]})
    big.wait_state("RUNNING")
    start = time.perf_counter()
    digest = big.wait_log("written").split()[1]
    wait_until(lambda: _get_stored_bytes(big) == GIB, "the whole log to be stored", timeout=600)
    yield Figure("writing and storing 1 GiB of log", "s", [time.perf_counter() - start])
    sidecar = big.exec("cat", "/proc/1/status", container="sidecar")
    yield Figure("the sidecar's peak memory meanwhile", "MiB", [proc.parse_memory_mebibytes(sidecar)], at_most=100)
    big.patch(kill=True)
    big.wait_logs_stored()

    small = generate_name("small")
    time_completion(namespace, build_application_manifest(small, 'seq 100 > "$KYARN_LOG_DIR/big.log"', image=IMAGE))
    tails = measure_alternately(
        ROUNDS, *(partial(_time_logs, namespace, name, "--file=big.log", "--tail=10") for name in (big.name, small))
    )
    yield Figure("kyarn logs --tail 10 of 1 GiB", "s", tails[0], "of 100 lines", tails[1], times_better=0.8)

    start = time.perf_counter()
    with subprocess.Popen(_build_logs_command(namespace, big.name, "--file=big.log"), stdout=subprocess.PIPE) as reader:
        assert reader.stdout
        actual_digest = hashlib.sha256()
        while block := reader.stdout.read(1 << 20):
            actual_digest.update(block)
    assert actual_digest.hexdigest() == digest, "the log that was read differs from the one written"
    yield Figure("kyarn logs of all 1 GiB", "s", [time.perf_counter() - start])
    store = cluster.SYSTEM.run_kubectl("exec", "deployment/kyarn-store", "--", "cat", "/proc/1/status")
    yield Figure("the store's peak memory since it started", "MiB", [proc.parse_memory_mebibytes(store)], at_most=400)
    kube.run_command(*_build_logs_command(namespace, big.name, "--delete"))

    many = generate_name("many")
    task = {"name": "echo", "script": "echo task=$KYARN_TASK_INDEX", "instances": CONTAINERS, "parallelism": 8}
    time_completion(namespace, build_application_manifest(many, image=IMAGE, tasks=[task]))
    assert kube.run_command(*_build_logs_command(namespace, many)).count("task=") == CONTAINERS
    reads = measure_alternately(ROUNDS, partial(_time_logs, namespace, many), partial(_time_logs, namespace, small))
    yield Figure(f"kyarn logs of {CONTAINERS} containers", "s", reads[0], "of one", reads[1])


def _get_stored_bytes(application: ApplicationHandle) -> int:
    resource = application.get()
    assert resource
    containers = Client(application.namespace).store().containers(resource["metadata"]["uid"])
    return sum(file.size - file.lost for container in containers for file in container.files if file.name == "big.log")


def _build_logs_command(namespace: NamespaceHandle, name: str, *options: str) -> list[str]:
    return ["kyarn", "logs", name, "--namespace", namespace.name, *options]


def _time_logs(namespace: NamespaceHandle, name: str, *options: str) -> float:
    start = time.perf_counter()
    kube.run_command(*_build_logs_command(namespace, name, *options))
    return time.perf_counter() - start
