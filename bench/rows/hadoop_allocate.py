"""The server's CPU for each allocate call of 100 Java masters that only send heartbeats, beside a real YARN's."""

import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bench import proc
from bench.figures import Figure, measure_alternately
from bench.real_yarn import start_clients
from tests.support.harness import NamespaceHandle, cluster
from tests.support.harness.hadoop import ClientPod

MASTERS, CALLS, INTERVAL_MILLIS = 100, 100, 50
ROUNDS = 3
WARM_UP_ROUNDS = 3
"""Not measured: they warm up YARN's JIT compiler."""


@contextmanager
def _start_masters(client_pod: ClientPod, read_cpu_seconds: Callable[[], float]) -> Iterator[Callable[[], float]]:
    command = client_pod.build_java_command(f"Heartbeats {MASTERS} {CALLS} {INTERVAL_MILLIS} 2>masters.log")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:

        def measure_microseconds() -> float:
            assert process.stdin
            assert process.stdout
            before = read_cpu_seconds()
            process.stdin.write("\n")
            assert process.stdout.readline() == "done\n", client_pod.run_script("tail -n 40 masters.log")
            return 1e6 * (read_cpu_seconds() - before) / (MASTERS * CALLS)

        for _ in range(WARM_UP_ROUNDS):
            measure_microseconds()
        yield measure_microseconds


def run(namespace: NamespaceHandle) -> Iterator[Figure]:
    with start_clients(namespace) as (_, kyarn, start_yarn):
        yarn = start_yarn()

        def read_yarn_cpu_seconds() -> float:
            return proc.parse_cpu_seconds(yarn.run_script("cat /proc/$(cat yarn.pid)/stat"))

        with (
            _start_masters(
                kyarn, lambda: cluster.read_operator_metrics()["process_cpu_seconds_total"]
            ) as measure_kyarn,
            _start_masters(yarn, read_yarn_cpu_seconds) as measure_peer,
        ):
            samples, peer = measure_alternately(ROUNDS, measure_kyarn, measure_peer)
        yield Figure("Server CPU for an allocate call", "µs", samples, "YARN", peer)
