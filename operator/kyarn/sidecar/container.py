"""One container in its slot: localization, launch, monitoring, retries and its final status."""

import asyncio
import os
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple
lazy from shutil import rmtree

from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.nm_container import MACHINE, Event, State
from kyarn.lifecycle.retry_policy import ContainerRetries
from kyarn.sidecar.application_services import ApplicationServices
from kyarn.sidecar.cleanup.snapshot import DirtySlotError, Snapshot
from kyarn.sidecar.container_executor import MONITOR_INTERVAL_SECONDS, ContainerExecutor, LauncherLostError
from kyarn.sidecar.launch_script import Activation, build_launch_script
lazy from kyarn.api.sidecar_protocol import LaunchCommand, LocalResourceSpec, NMContainerStatus
lazy from kyarn.sidecar.environments import ActivationError, prepare_environments
lazy from kyarn.sidecar.localizer import DiskError, LocalizationError
lazy from kyarn.sidecar.logs.tailer import HIDDEN_PREFIX
lazy from kyarn.sidecar.safe_files import read_tail

STDERR_TAIL_BYTES = 4096
LOG_START_DELAY_SECONDS = 0.1
"""The log aggregator's imports block the event loop, so they wait until a short command's exit has been reported."""
_INVALID_UNICODE_MESSAGE = "Its command, env or a file name is not valid Unicode: it has an unpaired surrogate."


class ContainerResult(NamedTuple):
    exit_status: int | None
    """None if `main` itself terminated. The reason is then in the pod's status."""
    cause: str = ""


class NMContainer:
    """The NodeManager's view of a container. It calls `on_change` whenever its status should be sent."""

    def __init__(
        self,
        launch: LaunchCommand,
        services: ApplicationServices,
        executor: ContainerExecutor,
        snapshot: Snapshot,
        on_change: Callable[[], None],
    ) -> None:
        self.id: str = launch["id"]
        self.state = State.NEW
        self._launch = launch
        self._grant = launch["grant"]
        self._services = services
        self._directories = services.directories
        self._executor = executor
        self._snapshot = snapshot
        self._on_change = on_change
        self._has_started = False
        self._stop_result: asyncio.Future[ContainerResult] = asyncio.get_running_loop().create_future()
        self._cancelled = threading.Event()
        self._monitor_timer: asyncio.TimerHandle | None = None
        self._initial_cpu_seconds = executor.cpu_seconds
        self._initial_oom_kills = executor.oom_kills
        executor.peak_memory_bytes, executor.copied_bytes = 0, {}
        self._log_start_timer: asyncio.TimerHandle | None = None
        self._start_time: float | None = None
        self._final_status: NMContainerStatus | None = None

    def get_status(self) -> NMContainerStatus:
        executor = self._executor
        return self._final_status or {
            "id": self.id,
            "state": self.state,
            "started": self._has_started,
            "grant": self._grant,
            "memoryBytes": executor.memory_bytes,
            "cpuMillis": executor.cpu_millis,
            "cpuSeconds": round(executor.cpu_seconds - self._initial_cpu_seconds, 3),
            "peakMemoryBytes": executor.peak_memory_bytes,
            "oomKills": executor.oom_kills - self._initial_oom_kills,
        }

    def _fire_event(self, event: Event, target_state: State | None = None) -> None:
        self.state = MACHINE.get_next_state(self.state, event, target_state)

    def stop(self, exit_status: int, cause: str) -> None:
        """`exit_status` and `cause` become the container's result, whatever the command's own exit code is."""
        if self._stop_result.done() or self.state is State.DONE:
            return
        self._stop_result.set_result(ContainerResult(exit_status, cause))
        self._cancelled.set()
        self._executor.stop(self._launch["graceSeconds"])

    async def _run_in_thread_unless_stopped[T](self, function: Callable[..., T], *arguments: object) -> T | None:
        task = asyncio.ensure_future(asyncio.to_thread(function, *arguments))
        futures: list[asyncio.Future[Any]] = [task, self._stop_result]
        await asyncio.wait(futures, return_when=asyncio.FIRST_COMPLETED)
        if self._stop_result.done():
            task.cancel()
            self._services.is_recyclable = False
            return None
        return task.result()

    def _translate_hadoop_launch(self) -> ContainerResult | None:
        if hadoop := self._services.hadoop:
            try:
                self._launch = hadoop.translate_launch(self._launch)
            except (OSError, ValueError) as error:
                return ContainerResult(ExitStatus.INVALID, f"Its Hadoop launch context cannot be used: {error}")
        return None

    async def run(self) -> None:
        translation_failure = self._translate_hadoop_launch()
        files = self._launch["files"]
        self._fire_event(Event.INIT_CONTAINER, State.LOCALIZING if files else State.SCHEDULED)
        try:
            result = translation_failure or await self._prepare_launch(files) or await self._run_with_retries()
        except LauncherLostError:
            result = ContainerResult(None)
        except OSError as error:
            result = ContainerResult(ExitStatus.DISKS_FAILED, f"The work volume cannot be written: {error.strerror}.")
        if self._stop_result.done():
            result = self._stop_result.result()
        if self._has_started and "shuffle" in self._launch:
            result = await self._upload_map_output(result)
        self._record_completion(result)
        await asyncio.sleep(0)  # lets the connection send a status that is due
        self._finish_log_aggregation(result)

    async def _prepare_launch(self, files: list[LocalResourceSpec]) -> ContainerResult | None:
        """Localizes `files` and writes the launch script. Returns a result only if the command must not start."""
        if disk_error := self._directories.find_disk_error():
            return ContainerResult(ExitStatus.DISKS_FAILED, disk_error)
        if not self._grant["master"]:  # a master's slot runs no other container
            await self._snapshot.take()
        self._directories.create_container_directories(self.id)
        activations: list[Activation] = []
        links: dict[str, Path] | None = {}
        if files:
            self._on_change()
            try:
                env = self._launch["env"]
                links = await self._run_in_thread_unless_stopped(
                    self._services.localize_files, files, env, self._cancelled
                )
                if links and any(file.get("activate") for file in files):
                    # Not cancelled by a stop, because the slot's next container may get the same directories.
                    scratch_directory = self._directories.work / "run"
                    activations = await asyncio.to_thread(prepare_environments, files, links, scratch_directory)
            except (LocalizationError, ActivationError) as error:
                self._fire_event(Event.RESOURCE_FAILED)
                self._services.is_recyclable = False
                exit_status = ExitStatus.DISKS_FAILED if isinstance(error, DiskError) else ExitStatus.INVALID
                return ContainerResult(exit_status, f"LOCALIZATION_FAILED: {error}")
        if links is None or self._stop_result.done():
            return self._stop_result.result()
        if files:
            self._fire_event(Event.RESOURCE_LOCALIZED, State.SCHEDULED)
        script = self._build_launch_script(links, activations)
        try:
            self._directories.write_launch_script(script)
        except UnicodeEncodeError:
            return ContainerResult(ExitStatus.INVALID, _INVALID_UNICODE_MESSAGE)
        # Every viewer of the namespace can read the logs, and a master may pass a secret in a variable.
        if private_names := self._launch.get("privateVariables"):
            script = self._build_launch_script(links, activations, dict.fromkeys(private_names, "(not logged)"))
        self._directories.write_log(self.id, "launch_container.sh", script)
        return None

    def _build_launch_script(
        self, links: dict[str, Path], activations: list[Activation], env_overrides: dict[str, str] | None = None
    ) -> str:
        launch, services = self._launch, self._services
        work_dir, log_dir, output_dir = (
            os.fspath(self._directories.get_directory(kind, self.id)) for kind in ("run", "logs", "out")
        )
        host = services.environ["KYARN_POD_IP"]
        env = (
            launch["env"]
            | (env_overrides or {})
            | {
                "CONTAINER_ID": self.id,
                "NM_HOST": host,
                "LOCAL_DIRS": os.path.dirname(work_dir),
                "LOG_DIRS": log_dir,
                "KYARN_CONTAINER_ID": self.id,
                "KYARN_HOST": host,
                "KYARN_WORK_DIR": work_dir,
                "KYARN_LOG_DIR": log_dir,
                "KYARN_OUTPUT_DIR": output_dir,
            }
        )
        if "rm" in launch:
            env |= services.write_master_credentials(launch["rm"]["url"], launch["rm"]["token"])
        elif launch.get("sdk"):
            env |= services.write_relay_settings()
        return build_launch_script(
            argv=launch["argv"],
            env=env,
            user=launch["env"]["KYARN_NAMESPACE"],
            python_path=os.fspath(services.install_sdk()) if launch.get("sdk") else None,
            work_dir=work_dir,
            links={name: os.fspath(path) for name, path in links.items()},
            working_dir=launch.get("workingDir"),
            is_script=bool(launch.get("script")),
            # A streaming mapper writes its records to stdout, and YARN leaves them buffered.
            unbuffered="hadoop" not in launch,
            activations=activations,
        )

    async def _run_with_retries(self) -> ContainerResult:
        retries = ContainerRetries(self._launch.get("retry"))
        while True:
            result = await self._run_once()
            if result.exit_status == 0:
                return await self._upload_outputs()
            delay = None if result.exit_status is None else retries.record_exit(result.exit_status, time.monotonic())
            if delay is None or self._stop_result.done():
                return result
            self._fire_event(Event.CONTAINER_EXITED_WITH_FAILURE, State.RELAUNCHING)
            await asyncio.wait([self._stop_result], timeout=delay)
            if self._stop_result.done():
                return result

    async def _run_once(self) -> ContainerResult:
        loop = asyncio.get_running_loop()
        self._fire_event(Event.CONTAINER_LAUNCHED)
        if not self._has_started:
            self._has_started = True
            self._start_time = time.time()
            delay = 0 if self._services.has_log_aggregator else LOG_START_DELAY_SECONDS
            self._log_start_timer = loop.call_later(delay, self._start_log_aggregation)
            self._on_change()
        self._monitor_timer = loop.call_later(MONITOR_INTERVAL_SECONDS, self._monitor_container)
        may_wipe = "shuffle" not in self._launch  # a map's output is in the work directory
        try:
            exit_code, out_of_memory = await self._executor.run(self.id, self._on_change, may_wipe=may_wipe)
        finally:
            self._monitor_timer.cancel()
        if out_of_memory:
            return ContainerResult(ExitStatus.KILLED_EXCEEDED_PMEM, "The kernel's OOM killer killed it (OOMKilled).")
        if exit_code and (disk_error := self._directories.find_disk_error()):
            return ContainerResult(ExitStatus.DISKS_FAILED, f"{disk_error} The command exited with {exit_code}.")
        return ContainerResult(exit_code)

    def _monitor_container(self) -> None:
        self._monitor_timer = asyncio.get_running_loop().call_later(MONITOR_INTERVAL_SECONDS, self._monitor_container)
        self._executor.request_usage_sample()
        if disk_error := self._directories.find_disk_error():
            self.stop(ExitStatus.DISKS_FAILED, disk_error)

    def _start_log_aggregation(self) -> None:
        if log_aggregator := self._services.log_aggregator:
            directory = self._directories.get_directory("logs", self.id)
            log_aggregator.start(
                self.id,
                directory,
                master=self._grant["master"],
                label=self._grant["label"],
                copied_bytes=self._executor.copied_bytes,
                start_time=self._start_time,
            )

    def _finish_log_aggregation(self, result: ContainerResult) -> None:
        if self._log_start_timer:
            self._log_start_timer.cancel()
        self._start_log_aggregation()
        if log_aggregator := self._services.log_aggregator:
            exit_status = 137 if result.exit_status is None else result.exit_status
            log_aggregator.finish(self.id, exit_status=exit_status, diagnostics=result.cause)

    async def _upload_outputs(self) -> ContainerResult:
        """Runs before the completion is reported, so that the outputs are readable as soon as the master sees it."""
        directory = self._directories.get_directory("out", self.id)
        must_upload = bool(self._launch.get("replacesOutputs"))  # an earlier run's outputs are deleted by the upload
        try:
            directory.rmdir()
        except FileNotFoundError:
            pass
        except OSError:
            must_upload = True
        if must_upload:
            key, launch_time = self._grant["label"] or self.id, self._launch.get("launchTime", 0)
            try:
                await self._run_in_thread_unless_stopped(
                    self._services.upload_outputs, directory, key, launch_time, self._cancelled
                )
            except OSError as error:
                cause = f"The command succeeded, but its outputs were not stored: {error}"
                return ContainerResult(ExitStatus.INVALID, cause)
        return ContainerResult(0)

    async def _upload_map_output(self, result: ContainerResult) -> ContainerResult:
        """Also runs after a stop: a map task reports success before it exits, and its master may then stop it."""
        if result.exit_status != ExitStatus.KILLED_AFTER_APP_COMPLETION:
            try:
                await asyncio.to_thread(self._services.upload_map_output, self._launch["shuffle"])
            except OSError as error:
                cause = f"{result.cause} Its map output was not kept: {error}".strip()
                exit_status = ExitStatus.DISKS_FAILED if result.exit_status == 0 else result.exit_status
                return ContainerResult(exit_status, cause)
        return result

    def _record_completion(self, result: ContainerResult) -> None:
        if self._stop_result.done():
            events = [Event.KILL_CONTAINER, Event.CONTAINER_KILLED_ON_REQUEST]
        elif self.state is State.LOCALIZING:
            events = [Event.RESOURCE_FAILED]
        else:
            failed = result.exit_status != 0
            events = [Event.CONTAINER_EXITED_WITH_FAILURE if failed else Event.CONTAINER_EXITED_WITH_SUCCESS]
        for event in [*events, Event.CONTAINER_RESOURCES_CLEANEDUP]:
            if MACHINE.accepts_event(self.state, event):
                self._fire_event(event, State.EXITED_WITH_FAILURE)
        stderr = self._read_stderr_tail() if result.exit_status != 0 else ""
        self._final_status = self.get_status() | {
            "exitStatus": result.exit_status,
            "cause": result.cause,
            "stderr": stderr,
        }
        del self._launch  # it may be large, and this object is kept until the master acknowledges the completion
        self._on_change()

    def _read_stderr_tail(self) -> str:
        if self._services.hadoop:
            return self._services.hadoop.read_error_tail(self.id, STDERR_TAIL_BYTES)
        log_directory = self._directories.get_directory("logs", self.id)
        tails = [read_tail(log_directory, name, STDERR_TAIL_BYTES) for name in (f"{HIDDEN_PREFIX}stderr", "stderr")]
        return b"".join(tails)[-STDERR_TAIL_BYTES:].decode(errors="replace")

    async def clean_up(self) -> None:
        """Removes the container's files. If that fails, closes the executor, so that the slot is not reused."""
        try:
            fingerprint_matches = await self._executor.clean_directories(self.id)
            if not self._grant["master"]:
                await self._snapshot.restore(fingerprint_matches=fingerprint_matches)
        except (DirtySlotError, OSError) as error:
            print(f"this slot is not reused after {self.id}: {error}", file=sys.stderr, flush=True)
            self._executor.close()
        directories_to_remove = [self._directories.get_directory("out", self.id)]
        if self._services.log_aggregator is None:
            directories_to_remove.append(self._directories.get_directory("logs", self.id))
        for directory in filter(os.path.lexists, directories_to_remove):
            await asyncio.to_thread(rmtree, directory, ignore_errors=True)
