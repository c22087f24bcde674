"""The ContainerManager between a fake connection to the operator and a fake launcher, which runs no process."""

import asyncio
import json
import os
import sys

import pytest
from pydantic import TypeAdapter

from kyarn.api.sidecar_protocol import SidecarStatus
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager.security import certificates
from kyarn.sidecar.container_manager import ContainerManager
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.launcher_setup import install_launcher
from kyarn.sidecar.slot_runtime import SlotRuntime
from kyarn.sidecar.source_monitor import SourceMonitor

STATUS_ADAPTER = TypeAdapter(SidecarStatus)
# A master's launch takes no snapshot of the file system, which the fake launcher could not list.
GRANT = {"priority": 0, "requestId": 0, "profile": None, "resources": {}, "master": True, "label": None}
ASSIGNMENT = {"logs": {}, "pingSeconds": 10, "hadoopUser": None, "hadoopPort": 0, "hadoopLaunch": None}


class SidecarHarness:
    def __init__(self, root, monkeypatch):
        self.directories = SlotDirectories(root / "files", root)
        self.pipes = install_launcher(str(self.directories.tools), str(root), busybox=sys.executable)
        self.events_pipe = os.open(self.directories.tools / "events", os.O_WRONLY)
        ca = certificates.create_authority().certificate.decode()
        environ = {"KYARN_CA": ca, "KYARN_POD_IP": "127.0.0.1", "KYARN_POD_UID": "uid", "KYARN_NODE": "node"}
        self.manager = ContainerManager(
            SlotRuntime(self.pipes, self.directories, environ, SourceMonitor(root / "sources"))
        )
        self.statuses = asyncio.Queue()
        monkeypatch.setattr(self.manager._connection, "_send_status", self.record_status)
        monkeypatch.setattr(self.manager._connection, "run", asyncio.Event().wait)

    def record_status(self, message_type):
        self.statuses.put_nowait(json.dumps(self.manager.build_status(False)))

    def send_command(self, command_type, **fields):
        self.manager.handle_command({"type": command_type, **fields})

    def send_launch(self, container_id, argv=("true",)):
        env = {"KYARN_NAMESPACE": "team"}
        self.send_command("launch", id=container_id, grant=GRANT, env=env, files=[], graceSeconds=30, argv=list(argv))

    def send_events(self, *events):
        os.write(self.events_pipe, "".join(f"{event}\n" for event in events).encode())

    async def read_line(self, pipe):
        async with asyncio.timeout(30):
            while True:
                try:
                    return os.read(pipe, 4096).decode().strip()
                except BlockingIOError:
                    await asyncio.sleep(0.005)

    async def wait_for_status(self, predicate):
        """Also validates each status as the operator does."""
        async with asyncio.timeout(30):
            while True:
                status = STATUS_ADAPTER.validate_python(json.loads(await self.statuses.get()), strict=True)
                if predicate(status):
                    return status

    async def wait_for_completion(self):
        status = await self.wait_for_status(lambda status: any("cause" in entry for entry in status["containers"]))
        return status["containers"][0]


@pytest.fixture
async def harness(tmp_path, monkeypatch):
    harness = SidecarHarness(tmp_path, monkeypatch)
    harness.final_log_statuses = []
    harness.task = asyncio.create_task(harness.manager.run(harness.final_log_statuses.append))
    harness.send_events("ready")
    await harness.wait_for_status(lambda status: status["idle"])
    harness.send_command("assign", **ASSIGNMENT)
    yield harness
    harness.task.cancel()
    harness.manager._executor.close()
    os.close(harness.events_pipe)


async def test_container_runs_once_and_its_completion_is_kept_until_acknowledged(harness):
    harness.send_launch("c1")
    assert await harness.read_line(harness.pipes.requests) == "run c1 wipe"
    harness.send_events("exit 3 0 2000000", "ended", "wiped clean")
    completion = await harness.wait_for_completion()
    assert (completion["state"], completion["exitStatus"], completion["cpuSeconds"]) == ("DONE", 3, 2)

    harness.send_launch("c1")
    assert harness.manager.build_status(True)["containers"] == [completion]
    harness.send_command("ack", ids=["c1"])
    assert harness.manager.build_status(True)["containers"] == []


async def test_retire_stops_the_container_and_ends_the_sidecar(harness):
    harness.send_launch("c1")
    await harness.read_line(harness.pipes.requests)
    harness.send_command("retire", logWaitSeconds=1)
    assert await harness.read_line(harness.pipes.signals) == "c1 stop"
    harness.send_events("exit 143 0 0", "ended", "wiped clean")
    assert (await harness.wait_for_completion())["exitStatus"] == ExitStatus.KILLED_AFTER_APP_COMPLETION
    await harness.task
    assert harness.final_log_statuses == ["SUCCEEDED"]


async def test_unpaired_surrogate_fails_the_launch_with_its_cause(harness):
    harness.send_launch("c1", ["echo", "\ud800"])
    completion = await harness.wait_for_completion()
    assert (completion["state"], completion["exitStatus"], completion["started"]) == ("DONE", ExitStatus.INVALID, False)
    assert "unpaired surrogate" in completion["cause"]


async def test_preload_takes_the_snapshot_before_any_launch(harness):
    harness.send_command("preload")
    assert await harness.read_line(harness.pipes.requests) == "source"
    harness.send_launch("c1")
    harness.send_events("sourced 1")
    assert await harness.read_line(harness.pipes.requests) == "run c1 wipe"
