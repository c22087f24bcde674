"""YARN's ContainerExecutor: the sidecar's end of the pipe protocol that the header of launcher.sh describes."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable
from typing import NamedTuple

from kyarn.sidecar.launcher_setup import LauncherPipes

MONITOR_INTERVAL_SECONDS = 2.0
ORPHAN_GRACE_SECONDS = 1.0
KILL_TIMEOUT_SECONDS = 10.0


class LauncherLostError(Exception):
    """`main` has terminated, or has a process that cannot be killed. The slot cannot run another container."""


class CommandExit(NamedTuple):
    code: int
    out_of_memory: bool


class ContainerExecutor:
    def __init__(self, pipes: LauncherPipes, on_closed: Callable[[], None]) -> None:
        self._pipes = pipes
        self._on_closed = on_closed
        self._loop = asyncio.get_running_loop()
        self._events: asyncio.Queue[list[str] | None] = asyncio.Queue()
        self._partial_line = b""
        self._running_container_id: str | None = None
        self._is_wiping = False
        self._kill_timer: asyncio.TimerHandle | None = None
        self._on_oom_kill: Callable[[], None] = lambda: None
        self._last_sample_time = time.monotonic()
        self.is_closed = False
        self.memory_bytes = 0
        self.cpu_millis = 0
        self.cpu_seconds = 0.0
        """The total over all of the slot's containers."""
        self.oom_kills = 0
        """The total over all of the slot's containers."""
        self.peak_memory_bytes = 0
        """The maximum since the caller last reset it."""
        self.copied_bytes: dict[str, int] = {}
        """How much the launcher has appended to each stream's log file, since the caller last replaced this."""
        self._loop.add_reader(self._pipes.events, self._read_events)

    def _read_events(self) -> None:
        data = os.read(self._pipes.events, 4096)
        if not data:
            self.close()
            return
        *lines, partial_line = (self._partial_line + data).split(b"\n")
        self._partial_line = partial_line[:256]
        for line in lines:
            match words := line.decode(errors="replace").split():
                case ["usage", container_id, memory_bytes, cpu_micros, oom_kills] if (
                    container_id == self._running_container_id
                ):
                    self._record_sample(int(memory_bytes), int(cpu_micros))
                    self._record_oom_kills(int(oom_kills))
                case ["peak", memory_bytes]:
                    self.peak_memory_bytes = max(self.peak_memory_bytes, int(memory_bytes))
                case ["copied", container_id, stream, byte_count] if container_id == self._running_container_id:
                    self.copied_bytes[stream] = max(self.copied_bytes.get(stream, 0), int(byte_count))
                case ["ready" | "exit" | "ended" | "wiped" | "sourced", *_]:
                    self._events.put_nowait(words)

    def _record_sample(self, memory_bytes: int, cpu_micros: int) -> None:
        now, cpu_seconds = time.monotonic(), cpu_micros / 1e6
        elapsed_seconds = max(now - self._last_sample_time, 1e-3)
        self.cpu_millis = max(0, round(1000 * (cpu_seconds - self.cpu_seconds) / elapsed_seconds))
        self.memory_bytes, self.cpu_seconds, self._last_sample_time = max(0, memory_bytes), cpu_seconds, now
        self.peak_memory_bytes = max(self.peak_memory_bytes, memory_bytes)

    def _record_oom_kills(self, oom_kill_count: int) -> None:
        if oom_kill_count > self.oom_kills:
            self.oom_kills = oom_kill_count
            self._on_oom_kill()

    async def wait_for_event(self, event: str) -> list[str]:
        """Returns the event's arguments, and discards any other event before it."""
        while (words := await self._events.get()) is not None:
            if words[0] == event:
                return words[1:]
        self._events.put_nowait(None)
        raise LauncherLostError

    def _write_line(self, pipe: int, line: str) -> None:
        # Signals sent after their run ended stay in the pipe. It fills only if the launcher's signal reader has died.
        if not self.is_closed:
            with contextlib.suppress(BlockingIOError):
                os.write(pipe, f"{line}\n".encode())

    async def run(self, container_id: str, on_oom_kill: Callable[[], None], *, may_wipe: bool) -> CommandExit:
        """Runs the container's launch script, and returns once none of its processes is left.

        With `may_wipe`, the work directory is emptied at once after a success without outputs.
        """
        self._running_container_id, self._last_sample_time = container_id, time.monotonic()
        self._on_oom_kill, initial_oom_kills = on_oom_kill, self.oom_kills
        self._write_line(self._pipes.requests, f"run {container_id} {'wipe' if may_wipe else ''}")
        try:
            code, oom_kills, cpu_micros = map(int, await self.wait_for_event("exit"))
            self._record_sample(0, cpu_micros)
            self._record_oom_kills(oom_kills)
            # Delayed, because most commands leave no process, and an unread stop would reach the container's retry.
            orphan_timer = self._loop.call_later(0.05, self.stop, ORPHAN_GRACE_SECONDS)
            try:
                self._is_wiping = await self.wait_for_event("ended") == ["wiping"]
            except LauncherLostError:
                pass  # the exit code is still valid; `is_closed` prevents the slot's reuse
            finally:
                orphan_timer.cancel()
        finally:
            if self._kill_timer:
                self._kill_timer.cancel()
            self._running_container_id = self._kill_timer = None
        return CommandExit(code, oom_kills > initial_oom_kills and code != 0)

    def send_signal(self, request: str) -> None:
        """`request` is a signal's name without SIG, "stop" or "tick"."""
        if self._running_container_id:
            self._write_line(self._pipes.signals, f"{self._running_container_id} {request}")

    def request_usage_sample(self) -> None:
        self.send_signal("tick")

    def stop(self, grace_seconds: float) -> None:
        """Sends SIGTERM to every process of the command, and SIGKILL after `grace_seconds`."""
        if self._running_container_id and not self._kill_timer:
            self.send_signal("stop")
            self._kill_timer = self._loop.call_later(grace_seconds, self._kill_processes)

    def _kill_processes(self) -> None:
        self.send_signal("KILL")
        self._kill_timer = self._loop.call_later(KILL_TIMEOUT_SECONDS, self.close)

    async def clean_directories(self, container_id: str) -> bool:
        """Empties the work directory and /dev/shm. Returns whether the rest still has the snapshot's fingerprint."""
        if not self._is_wiping:
            self._write_line(self._pipes.requests, f"wipe {container_id}")
        self._is_wiping = False
        return await self.wait_for_event("wiped") == ["clean"]

    async def source_script(self, script: str) -> int:
        """Runs the script in the launcher's own shell, between two containers, and returns its exit status."""
        with open(f"{self._pipes.directory}/request.sh", "wb") as file:  # noqa: ASYNC230 - a small local file
            file.write(os.fsencode(script))
        self._write_line(self._pipes.requests, "source")
        (status,) = await self.wait_for_event("sourced")
        return int(status)

    def close(self) -> None:
        """Closes the pipes. The launcher exits when it reads EOF."""
        if self.is_closed:
            return
        self.is_closed = True
        self._loop.remove_reader(self._pipes.events)
        self._pipes.close()
        self._events.put_nowait(None)
        self._on_closed()
