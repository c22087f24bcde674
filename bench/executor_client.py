"""The program of the row `executor`. It runs as a master, and calls kyarn's workers and Dask's alternately."""

import json
import os
import statistics
import sys
import time
from typing import Any

from distributed import Client  # type: ignore[import-not-found]

from kyarn import ApplicationMaster, Executor


def square(number: int) -> int:
    return number * number


def get_host_name(_: int) -> str:
    time.sleep(0.1)
    return os.uname().nodename


def start_workers(pool: Any, worker_count: int) -> None:
    for first_number in range(0, 1200, 12):
        futures = [pool.submit(get_host_name, number) for number in range(first_number, first_number + 12)]
        if len({future.result() for future in futures}) == worker_count:
            return
    raise TimeoutError(f"fewer than {worker_count} workers have started")


def measure_rate(pool: Any, call_count: int) -> float:
    start_time = time.perf_counter()
    futures = [pool.submit(square, number) for number in range(call_count)]
    # Dask's `gather` is much faster than one `result` for each future.
    results = pool.gather(futures) if isinstance(pool, Client) else [future.result() for future in futures]
    elapsed_seconds = time.perf_counter() - start_time
    assert results == [square(number) for number in range(call_count)]
    return call_count / elapsed_seconds


def measure_latency(pool: Any) -> float:
    milliseconds = []
    for number in range(-100, 0):
        start_time = time.perf_counter()
        assert pool.submit(square, number).result() == square(number)
        milliseconds.append(1000 * (time.perf_counter() - start_time))
    return statistics.median(milliseconds)


def main() -> None:
    worker_count, call_count, rounds = map(int, sys.argv[1:])
    samples: dict[str, list[float]] = {}
    with (
        ApplicationMaster() as master,
        Executor(master, max_workers=worker_count) as executor,
        Client("dask:8786", timeout=120) as dask,
    ):
        dask.wait_for_workers(worker_count, timeout=120)
        for _ in range(rounds):
            for name, pool in ("kyarn", executor), ("dask", dask):
                start_workers(pool, worker_count)
                samples.setdefault(f"{name} latency", []).append(measure_latency(pool))
                samples.setdefault(f"{name} rate", []).append(measure_rate(pool, call_count))
                time.sleep(3)  # Dask drops the results, and so computes them again in the next round
        print(json.dumps(samples))


if __name__ == "__main__":
    main()
