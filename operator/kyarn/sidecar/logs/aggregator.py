"""A slot's log aggregator. One thread reads files into chunks and another uploads them, so callers never block."""

import math
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from kyarn.endpoint import Endpoint
from kyarn.sidecar import safe_files
from kyarn.sidecar.logs.policy import LogPolicy
from kyarn.sidecar.logs.tailer import LogTailer
from kyarn.sidecar.logs.uploader import ChunkUploader
from kyarn.store.chunk_format import ChunkBuilder

POLL_INTERVAL_SECONDS = 1.0
BATCH_DELAY_SECONDS = 0.5  # containers that exit within this interval share a chunk
MAX_BACKLOG_BYTES = 2 << 30  # unread data on disk; above this the oldest is dropped and recorded as a gap
_CONTAINER_OVERHEAD_BYTES = 512 * 1024  # added to the backlog for each exited container, to limit their number
_MIN_SCAN_INTERVAL_SECONDS = 0.2
_MAX_DIAGNOSTICS_CHARACTERS = 2000


class _ContainerLogs:
    """One container's record and tailer. It is also that tailer's sink, and writes to the open chunk."""

    def __init__(
        self,
        writer: _ChunkWriter,
        policy: LogPolicy,
        record: dict[str, Any],
        path: Path,
        copied_bytes: Mapping[str, int],
    ) -> None:
        self.record = record
        self.exit_record: dict[str, Any] | None = None  # set by the caller's thread
        self.is_final_scan_done = False
        self.should_keep = policy.should_keep_container(master=record["master"], ended=False, exit_status=None)
        self.is_record_written = False
        self.last_scan_time = -math.inf
        # File sizes, by name, for gaps that are recorded only at exit: those in logs that the policy may still exclude,
        # or that exceed the application's limit in the store.
        self.deferred_sizes: dict[str, int] = {}
        self.loss_reason: str | None = None
        self.tailer = LogTailer(path, policy.should_keep_file, self, copied_bytes)
        self._writer = writer

    def get_free_bytes(self) -> int:
        return self._writer.get_free_bytes()

    def write(self, name: str, offset: int, data: bytes = b"") -> None:
        if self.should_keep and not self._writer.is_over_limit:
            self._writer.write(self.record, name, offset, data)
        else:
            self.deferred_sizes[name] = offset + len(data)

    def report_loss(self, reason: str) -> None:
        self.loss_reason = f"{self.record['id']}: {reason}"
        if self.should_keep:
            self._writer.loss_reason = self.loss_reason

    def write_deferred_gaps(self) -> None:
        """Records the gaps and the loss that were deferred until the container's exit."""
        if self.should_keep:
            self._writer.loss_reason = self.loss_reason or self._writer.loss_reason
            for name, size in self.deferred_sizes.items():
                self._writer.write(self.record, name, size)


class _ChunkWriter:
    """Builds the open chunk, and passes it to the uploader when it is full."""

    def __init__(self, uploader: ChunkUploader, node: str) -> None:
        self.loss_reason: str | None = None
        self.builder = ChunkBuilder(node)
        self._uploader = uploader
        self._node = node

    @property
    def is_over_limit(self) -> bool:
        return self._uploader.is_over_limit

    def get_free_bytes(self) -> int:
        return self.builder.free_bytes if self._uploader.has_capacity else 0

    def write(self, record: dict[str, Any], name: str | None = None, offset: int = 0, data: bytes = b"") -> None:
        self.builder.set_container(record)
        if name:
            self.builder.add_data(record["id"], name, offset, data)
        if self.builder.is_full:
            self.flush()

    def flush(self) -> None:
        self._uploader.enqueue(self.builder.build())
        self.builder = ChunkBuilder(self._node)


class LogAggregator:
    """`on_status(status, message)` is called when either changes, from any thread, and must not block."""

    def __init__(
        self,
        store: Endpoint,
        *,
        slot: str,
        node: str,
        options: Mapping[str, Any] | None,
        on_status: Callable[[str, str], None],
    ) -> None:
        self._policy = LogPolicy(options or {})
        self._on_status = on_status
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._uploader = ChunkUploader(store, slot, self._lock, self._on_uploader_change)
        self._writer = _ChunkWriter(self._uploader, node)
        self._containers: dict[str, _ContainerLogs] = {}
        self._next_cycle_time = math.inf  # on the monotonic clock
        self._has_deferred_work = False  # the last cycle left work until the uploader makes progress
        self._status: str | None = None
        self._message: str | None = None
        self._closed = False
        for target in (self._run, self._uploader.run):
            threading.Thread(target=target, name="logs", daemon=True).start()

    def start(
        self,
        container_id: str,
        directory: Path,
        *,
        master: bool,
        label: str | None,
        copied_bytes: Mapping[str, int],
        start_time: float | None = None,
    ) -> None:
        """Does nothing for a container that has been started. `start_time` defaults to now.

        The caller keeps `copied_bytes` up to date: how much the launcher has written to each stream's file.
        """
        record = {"id": container_id, "master": master, "label": label, "started": round(start_time or time.time(), 3)}
        with self._lock:
            self._containers.setdefault(
                container_id, _ContainerLogs(self._writer, self._policy, record, directory, copied_bytes)
            )
            self._schedule_cycle(POLL_INTERVAL_SECONDS)
            self._report_status()

    def finish(self, container_id: str, *, exit_status: int, diagnostics: str) -> None:
        """Nothing may write to the directory any more. It is removed once it has been read."""
        text = safe_files.escape_surrogates(diagnostics[:_MAX_DIAGNOSTICS_CHARACTERS])
        with self._lock:
            container = self._containers.get(container_id)
            if container and container.exit_record is None:
                container.exit_record = {
                    "ended": round(time.time(), 3),
                    "exitStatus": int(exit_status),
                    "diagnostics": text,
                }
                self._schedule_cycle(0 if container.record["master"] else BATCH_DELAY_SECONDS)

    def close(self, timeout: float) -> str:
        """Uploads the remaining logs, of running containers too. Returns SUCCEEDED, FAILED (data lost) or TIME_OUT."""
        with self._lock:
            for container in self._containers.values():
                if container.exit_record is None:
                    container.exit_record = {"ended": round(time.time(), 3)}
            self._schedule_cycle(0)
            self._uploader.begin_closing()
            is_complete = self._changed.wait_for(lambda: self._status in (None, "SUCCEEDED", "FAILED"), timeout)
            self._closed = True
            self._uploader.stop()
            self._changed.notify_all()
            return (self._status or "SUCCEEDED") if is_complete else "TIME_OUT"

    def _run(self) -> None:
        while True:
            with self._lock:
                while not self._closed and (wait_seconds := self._next_cycle_time - time.monotonic()) > 0:
                    self._changed.wait(min(wait_seconds, 3600))
                if self._closed:
                    return
                self._next_cycle_time = math.inf
                containers = list(self._containers.values())
            self._run_cycle(containers)

    def _run_cycle(self, containers: list[_ContainerLogs]) -> None:
        has_more_data = False
        for container in containers:
            try:
                has_more_data |= self._collect_logs(container)
            except Exception as error:  # an error in one container's logs must not affect the others
                traceback.print_exc()
                self._writer.loss_reason = f"{container.record['id']}: {error!r}"
                container.should_keep = False
        self._enforce_backlog_limit(containers)
        completed = []
        for container in containers:
            if container.is_final_scan_done and not container.tailer.backlog_bytes:
                completed.append(container)
                container.write_deferred_gaps()
                self._write_record(container, container.exit_record or {})
                container.tailer.remove()
            else:
                container.tailer.reclaim_disk_space()
        # While the uploader is busy the chunk stays open, so that a slow store gets fewer and larger chunks.
        if self._writer.builder and self._uploader.is_idle and not has_more_data:
            self._writer.flush()
        with self._lock:
            for container in completed:
                del self._containers[container.record["id"]]
            self._has_deferred_work = has_more_data or bool(self._writer.builder)
            if self._has_deferred_work and (self._uploader.has_capacity if has_more_data else self._uploader.is_idle):
                self._schedule_cycle(0)
            elif self._containers:
                self._schedule_cycle(POLL_INTERVAL_SECONDS)
            self._report_status()

    def _collect_logs(self, container: _ContainerLogs) -> bool:
        """Scans the container's directory and reads new data. Returns whether more data is ready to be read."""
        exit_record, tailer, now = container.exit_record, container.tailer, time.monotonic()
        if not container.is_final_scan_done and (
            exit_record or now - container.last_scan_time >= _MIN_SCAN_INTERVAL_SECONDS
        ):
            if exit_record and container.should_keep is None:
                master, exit_status = container.record["master"], exit_record.get("exitStatus")
                container.should_keep = self._policy.should_keep_container(
                    master=master, ended=True, exit_status=exit_status
                )
            container.is_final_scan_done, container.last_scan_time = bool(exit_record), now
            tailer.scan(is_final=container.is_final_scan_done)
            if container.is_final_scan_done and not container.loss_reason:
                tailer.report_missing_streams()
        if not container.is_record_written:
            self._write_record(container, {})
        if container.should_keep is False:
            tailer.drop_backlog(tailer.backlog_bytes, "is excluded by the log policy")
        elif container.should_keep and self._uploader.is_over_limit:
            tailer.drop_backlog(tailer.backlog_bytes, "is over the application's limit")
        if container.should_keep and not self._uploader.has_capacity and tailer.backlog_bytes:
            return True
        return bool(container.should_keep) and tailer.read(is_final=container.is_final_scan_done)

    def _enforce_backlog_limit(self, containers: list[_ContainerLogs]) -> None:
        # Only data whose disk space can be reclaimed is dropped, since dropping other data would free nothing.
        backlogs = [
            (container, backlog_bytes)
            for container in containers
            if (backlog_bytes := container.tailer.reclaimable_backlog_bytes)
        ]
        exited_count = sum(container.is_final_scan_done for container, _ in backlogs)
        total_bytes = sum(backlog_bytes for _, backlog_bytes in backlogs) + exited_count * _CONTAINER_OVERHEAD_BYTES
        excess_bytes = total_bytes - MAX_BACKLOG_BYTES
        reason = f"was dropped, since over {MAX_BACKLOG_BYTES >> 20:,} MiB of logs were waiting for the store"
        for container, backlog_bytes in backlogs:
            if excess_bytes <= 0:
                return
            dropped_bytes = container.tailer.drop_backlog(excess_bytes, reason, reclaimable_only=True)
            excess_bytes -= dropped_bytes
            if container.is_final_scan_done and dropped_bytes == backlog_bytes:
                excess_bytes -= _CONTAINER_OVERHEAD_BYTES

    def _write_record(self, container: _ContainerLogs, exit_record: dict[str, Any]) -> None:
        container.is_record_written = True
        if self._policy.enabled:
            self._writer.write({**container.record, **exit_record})

    def _schedule_cycle(self, delay_seconds: float) -> None:
        cycle_time = time.monotonic() + delay_seconds
        if cycle_time < self._next_cycle_time:
            self._next_cycle_time = cycle_time
            self._changed.notify_all()

    def _on_uploader_change(self) -> None:
        if self._has_deferred_work and not self._uploader.last_error:
            self._schedule_cycle(0)
        self._report_status()

    def _report_status(self) -> None:
        loss_reason = self._uploader.loss_reason or self._writer.loss_reason
        if self._containers or self._has_deferred_work or not self._uploader.is_idle:
            message = self._uploader.last_error or loss_reason
            status = "RUNNING_WITH_FAILURE" if message else "RUNNING"
        else:
            status, message = "FAILED" if loss_reason else "SUCCEEDED", loss_reason
        if (status, message) != (self._status, self._message) and not self._closed:
            self._status, self._message = status, message
            self._changed.notify_all()
            self._on_status(status, message or "")
