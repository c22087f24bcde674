"""A simulated sidecar: the real one's connection to the operator, with no process behind it."""

import asyncio
import collections
import random
import time
from collections.abc import Mapping

from bench.simulation import master, network
from kyarn.api.sidecar_protocol import LaunchCommand, NMContainerStatus, SidecarCommand, SidecarStatus

MEMORY_BYTES = 200 << 20
CPU_MILLIS = 500


class Sidecar:
    """The script `true` exits at once. The built-in master is simulated too, and any other command never exits."""

    def __init__(self, environ: Mapping[str, str], counts: collections.Counter[str]) -> None:
        self._environ = environ
        self._counts = counts
        self._connection = network.Link(environ)
        self._connection.handler = self
        self._launches: asyncio.Queue[LaunchCommand] = asyncio.Queue()
        self._retired = asyncio.Event()
        self._report: NMContainerStatus | None = None
        self.launch: LaunchCommand | None = None
        self._log_status = "NOT_START"
        self._start_time = 0.0

    def _sample_usage(self, report: NMContainerStatus) -> NMContainerStatus:
        """As on a real node, the first sample is delayed, and no two are equal."""
        seconds = time.monotonic() - self._start_time
        noise = random.uniform(0.95, 1.05) if seconds > 2 else 0
        return {
            **report,
            "memoryBytes": int(MEMORY_BYTES * noise),
            "cpuMillis": int(CPU_MILLIS * noise),
            "cpuSeconds": round(seconds * CPU_MILLIS / 1000, 3),
        }

    def build_status(self, is_full: bool) -> SidecarStatus:
        retired = self._retired.is_set()
        return {
            "type": "status",
            "host": self._environ["KYARN_POD_IP"],
            "port": 0,
            "node": self._environ["KYARN_NODE"],
            "last": self.launch["id"] if self.launch else "",
            "idle": not (self.launch or retired),
            "spent": retired,
            "containers": [self._sample_usage(self._report)] if self._report else [],
            "logs": ["SUCCEEDED" if retired else self._log_status, ""],
            "closed": "SUCCEEDED" if retired else None,
        }

    def handle_command(self, command: SidecarCommand) -> None:
        self._counts[command["type"]] += 1
        if command["type"] == "assign":
            self._connection.ping_interval_seconds = command["pingSeconds"]
        elif command["type"] == "launch" and not self.launch:
            self.launch = command
            self._launches.put_nowait(command)
        elif command["type"] == "ack":
            self._report = None
        elif command["type"] == "retire":
            self._retired.set()

    async def _run_container(self) -> None:
        launch = await self._launches.get()
        report = self._report = NMContainerStatus(
            id=launch["id"],
            state="RUNNING",
            started=True,
            grant=launch["grant"],
            memoryBytes=0,
            cpuMillis=0,
            cpuSeconds=0,
        )
        self._start_time, self._log_status = time.monotonic(), "RUNNING"
        self._connection.publish_status()
        if "rm" in launch:
            await master.run(dict(launch["rm"]), self._environ["KYARN_CA"], self._counts)
        elif launch["argv"] == ["sh", "-c", "true"]:
            await asyncio.sleep(0)
            report.update({"state": "DONE", "exitStatus": 0, "cause": "", "stderr": ""})
            self._connection.publish_status()

    async def run(self) -> None:
        """Returns when the slot is retired."""
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(self._connection.run()), group.create_task(self._run_container())]
            await self._retired.wait()
            await self._connection.close()
            for task in tasks:
                task.cancel()
