"""An in-memory operator whose containers are local processes, and a real store."""

import contextlib
import os
import signal
import subprocess
import sys
import threading

import pytest

from kyarn import ApplicationMaster, Executor
from kyarn.store import relay_format
from tests.support.servers.store import StoreServer
from tests.unit.client.fake_operator import TIMEOUT_SECONDS, FakeOperator


class FakeCluster:
    """Runs containers as the sidecars would."""

    def __init__(self, directory, store):
        self.directory, self.store = directory, store
        self.operator = FakeOperator(
            on_start=lambda launch: threading.Thread(target=self.run_container, args=[launch]).start()
        )
        self.master = ApplicationMaster(self.operator)
        self.master.managed, self.master.store = True, lambda: store.create_client("run")
        self.processes = {}
        self.may_start = threading.Event()
        self.may_start.set()

    def create_executor(self, **options):
        return Executor(self.master, **{"python": sys.executable} | options)

    def run_container(self, launch):
        self.may_start.wait(TIMEOUT_SECONDS)
        if launch.id not in self.operator.containers:
            return
        work_directory = self.directory / launch.id
        work_directory.mkdir()
        for file in launch.files:
            (work_directory / file.name).write_text(file.content)
        variables = {
            "KYARN_WORK_DIR": str(work_directory),
            "KYARN_CONTAINER_ID": launch.id,
            "KYARN_RELAY_URL": f"http://127.0.0.1:{self.store.port}{relay_format.WORKER_PATH_PREFIX}",
            "KYARN_CA_FILE": os.devnull,
        }
        process = self.processes[launch.id] = subprocess.Popen(
            launch.command, cwd=work_directory, env=os.environ | launch.env | variables, start_new_session=True
        )
        while process.poll() is None and launch.id in self.operator.containers and not self.operator.ended:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.02)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        exit_status = process.wait()
        self.operator.complete(launch.id, exit_status, f"exit status {exit_status}" if exit_status else "")


@pytest.fixture
def cluster(tmp_path):
    with StoreServer(tmp_path / "store") as store:
        cluster = FakeCluster(tmp_path, store)
        with contextlib.closing(cluster.master):
            cluster.master.register()
            yield cluster
        cluster.operator.set(ended=True)
        cluster.may_start.set()
