"""Runs in a pod: `server`, which prints its access file, `worker ACCESS`, or `job COUNT`, which prints its time."""

import json
import signal
import socket
import sys
import time
from pathlib import Path

from hyperqueue import Client, Job, LocalCluster  # type: ignore[import-not-found]
from hyperqueue.cluster import WorkerConfig  # type: ignore[import-not-found]

SERVER_DIRECTORY = Path("/tmp/server")
ACCESS_FILE = SERVER_DIRECTORY / "hq-current/access.json"


def start_server() -> None:
    SERVER_DIRECTORY.mkdir()
    with LocalCluster(str(SERVER_DIRECTORY)):
        access = json.loads(ACCESS_FILE.read_text())
        access["worker"]["host"] = socket.gethostbyname(socket.gethostname())
        print("ready", json.dumps(access), flush=True)
        signal.pause()


def start_worker(access: str) -> None:
    """The package has no worker program. A local cluster's worker connects to the server in its access file."""
    SERVER_DIRECTORY.mkdir()
    with LocalCluster(str(SERVER_DIRECTORY)) as cluster:
        ACCESS_FILE.chmod(0o600)
        ACCESS_FILE.write_text(access)
        cluster.start_worker(WorkerConfig(cores=1))
        print("ready", "worker", flush=True)
        signal.pause()


def run_job(count: str) -> None:
    client, job = Client(SERVER_DIRECTORY), Job()
    for _ in range(int(count)):
        job.program(["sh", "-c", "echo task=$HQ_TASK_ID"])
    start_time = time.perf_counter()
    client.wait_for_jobs([client.submit(job)])
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["server"]:
            start_server()
        case ["worker", access_text]:
            start_worker(access_text)
        case ["job", task_count]:
            run_job(task_count)
