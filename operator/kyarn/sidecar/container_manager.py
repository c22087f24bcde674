"""YARN's ContainerManager: executes the operator's commands in this slot, and builds the slot's status."""

import asyncio
import collections
import contextlib
import time
from collections.abc import Callable

from kyarn.lifecycle import nm_app, nm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.sidecar.application_services import ApplicationServices, preload_modules
from kyarn.sidecar.cleanup.snapshot import Snapshot
from kyarn.sidecar.container import NMContainer
from kyarn.sidecar.container_executor import LauncherLostError
from kyarn.sidecar.slot_runtime import SlotRuntime
lazy from kyarn.api.sidecar_protocol import LaunchCommand, SidecarCommand, SidecarStatus

LAUNCH_HISTORY_SIZE = 64
"""Only the last launch before a reconnect can be sent twice. The other entries are a safety margin."""
DEFAULT_LOG_FLUSH_TIMEOUT_SECONDS = 30.0
MAX_COMPLETION_DELAY_SECONDS = 0.05
"""How long a completion's status waits for the clean-up, so that the master gets it and the idle slot in one reply."""
SHORT_CONTAINER_SECONDS = 0.25
"""After a container that ends within this time, the next one's start is reported with its completion if possible."""


class ContainerManager:
    """Serves one application."""

    def __init__(self, slot: SlotRuntime) -> None:
        self._slot = slot
        self._environ, self._connection = slot.environ, slot.connection
        self._executor, self._snapshot = slot.executor, slot.snapshot
        self._connection.handler = self
        # The store numbers chunks by this id, and an application may adopt a recycled pod twice.
        log_stream_id = f"{slot.environ['KYARN_POD_UID']}-{slot.recycle_count}"
        self._services = ApplicationServices(
            slot.directories, slot.environ, log_stream_id, self._set_log_status, self._connection.publish_status
        )
        self._verification: asyncio.Task[bool] | None = None
        self._may_recycle = self._is_clean = False
        self._is_reset: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        """For a clean slot: whether the operator has returned it to its pool."""
        self._application_state = nm_app.State.NEW
        self._launch_queue: asyncio.Queue[NMContainer | Snapshot | None] = asyncio.Queue()
        """The launcher's work: a container to run, or the snapshot to take. None ends `_run_containers`."""
        self._current_container: NMContainer | None = None
        self._unacknowledged_containers: dict[str, NMContainer] = {}
        self._changed_containers: dict[str, NMContainer] = {}
        self._launched_ids: collections.deque[str] = collections.deque([""], LAUNCH_HISTORY_SIZE)
        self._is_idle = False
        self._was_last_container_short = False
        self._log_status, self._log_diagnostics = "NOT_START", ""
        self._final_log_status: str | None = None
        self._log_flush_timeout_seconds = DEFAULT_LOG_FLUSH_TIMEOUT_SECONDS

    def _fire_event(self, event: nm_app.Event, target_state: nm_app.State | None = None) -> None:
        self._application_state = nm_app.MACHINE.get_next_state(self._application_state, event, target_state)

    def build_status(self, is_full: bool) -> SidecarStatus:
        containers = dict(self._unacknowledged_containers if is_full else self._changed_containers)
        if self._current_container:
            containers[self._current_container.id] = self._current_container
        self._changed_containers.clear()
        status: SidecarStatus = {
            "type": "status",
            "host": self._environ["KYARN_POD_IP"],
            "port": self._services.port,
            "node": self._environ["KYARN_NODE"],
            "last": self._launched_ids[-1],
            "idle": self._is_idle and not self._executor.is_closed,
            "spent": self._executor.is_closed or self._is_finishing,
            "containers": [container.get_status() for container in containers.values()],
            "logs": [self._log_status, self._log_diagnostics],
            "closed": self._final_log_status,
        }
        if self._is_clean:
            status["clean"] = True
        if self._verification and self._verification.done():
            status["sourcesUnchanged"] = self._verification.result()
        if versions := self._services.file_versions.pending_versions:
            status["fileVersions"] = versions
        if self._services.hadoop and (master_status := self._services.hadoop.take_master_status(is_full)):
            status["hadoop"] = master_status
        return status

    @property
    def _is_finishing(self) -> bool:
        return self._application_state not in {nm_app.State.NEW, nm_app.State.RUNNING}

    def _set_log_status(self, status: str, diagnostics: str) -> None:
        self._log_status, self._log_diagnostics = status, diagnostics
        self._connection.publish_status()

    def handle_command(self, command: SidecarCommand) -> None:
        """Ignores a command of an unknown type, which an operator of a later release may send."""
        current, hadoop = self._current_container, self._services.hadoop
        match command["type"]:
            case "assign":
                self._services.apply_assignment(command)
                self._connection.ping_interval_seconds = command["pingSeconds"]
                self._initialize_application()
            case "preload":
                preload_modules()
                self._launch_queue.put_nowait(self._snapshot)
            case "verify" if self._verification is None:
                self._verification = asyncio.create_task(self._slot.sources.verify_unchanged(command["adopter"]))
                self._verification.add_done_callback(lambda _: self._connection.publish_status())
            case "launch":
                self._enqueue_launch(command)
            case "stop" if current and current.id == command["id"]:
                current.stop(command["exitStatus"], command["cause"])
            case "signal" if current and current.id == command["id"]:
                self._executor.send_signal(command["signal"])
            case "hold" if hadoop:
                hadoop.held_containers[command["id"]] = command["started"]
            case "drop" if hadoop:
                hadoop.held_containers.pop(command["id"], None)
            case "fileVersions":
                self._services.file_versions.receive_reply(command["versions"], command["changed"])
            case "ack":
                for container in map(self._unacknowledged_containers.get, command["ids"]):
                    if container and container.state is nm_container.State.DONE:
                        del self._unacknowledged_containers[container.id]
            case "retire":
                self._log_flush_timeout_seconds = command["logWaitSeconds"]
                if not command.get("recycle"):
                    self._cancel_recycling()
                elif not self._is_finishing:
                    self._may_recycle = True
                self._finish_application(ExitStatus.KILLED_AFTER_APP_COMPLETION, "The application has ended.")
            case "reset" if self._is_clean and not self._is_reset.done():
                self._is_reset.set_result(True)

    def _cancel_recycling(self) -> None:
        self._may_recycle = False
        if not self._is_reset.done():
            self._is_reset.set_result(False)

    def _initialize_application(self) -> None:
        """Passes straight through INITING, because each of the application's services starts on first use."""
        if self._application_state is nm_app.State.NEW:
            self._fire_event(nm_app.Event.INIT_APPLICATION)
            self._fire_event(nm_app.Event.APPLICATION_INITED)

    def _enqueue_launch(self, launch: LaunchCommand) -> None:
        if launch["id"] in self._launched_ids or self._application_state is not nm_app.State.RUNNING:
            return
        self._fire_event(nm_app.Event.INIT_CONTAINER)

        is_master = launch["grant"]["master"]

        def on_change() -> None:
            self._changed_containers[container.id] = container
            if container.state is nm_container.State.DONE and not is_master:
                self._connection.publish_status_within(MAX_COMPLETION_DELAY_SECONDS)
            elif self._was_last_container_short and not is_master:
                self._connection.publish_status_within(SHORT_CONTAINER_SECONDS)
            else:
                self._connection.publish_status()

        container = NMContainer(launch, self._services, self._executor, self._snapshot, on_change)
        self._launched_ids.append(container.id)
        self._is_idle = False
        self._current_container = self._unacknowledged_containers[container.id] = container
        self._launch_queue.put_nowait(container)

    def _finish_application(self, exit_status: int, cause: str) -> None:
        """A running container is stopped with `exit_status` and `cause`."""
        if self._is_finishing:
            return
        self._initialize_application()
        self._is_idle = False
        if self._current_container:
            self._fire_event(nm_app.Event.FINISH_APPLICATION, nm_app.State.FINISHING_CONTAINERS_WAIT)
            self._current_container.stop(exit_status, cause)
        else:
            self._fire_event(nm_app.Event.FINISH_APPLICATION, nm_app.State.APPLICATION_RESOURCES_CLEANINGUP)
        if not self._slot.is_launcher_ready:
            self._executor.close()  # ends the wait for its "ready" event
        self._launch_queue.put_nowait(None)
        self._connection.publish_status()

    def handle_sigterm(self) -> None:
        """The launcher ignores the kubelet's SIGTERM, so the user's command is stopped only from here."""
        self._cancel_recycling()
        self._finish_application(ExitStatus.ABORTED, "Its pod was deleted or evicted.")

    async def _run_containers(self) -> None:
        await self._slot.wait_for_launcher()
        while True:
            self._is_idle = self._launch_queue.empty()
            self._connection.publish_status()
            match await self._launch_queue.get():
                case NMContainer() as container:
                    await self._run_container(container)
                case Snapshot() as snapshot:
                    with contextlib.suppress(LauncherLostError):
                        await snapshot.take()
                case None:
                    return

    async def _run_container(self, container: NMContainer) -> None:
        start_time = time.monotonic()
        await container.run()
        self._was_last_container_short = time.monotonic() - start_time < SHORT_CONTAINER_SECONDS
        self._current_container = None
        self._fire_event(nm_app.Event.APPLICATION_CONTAINER_FINISHED, nm_app.State.APPLICATION_RESOURCES_CLEANINGUP)
        with contextlib.suppress(LauncherLostError):
            await container.clean_up()

    async def _close_application(self) -> str:
        """Flushes the logs and cleans a slot that is to be recycled. Returns the final log aggregation status."""
        if not self._may_recycle:
            self._executor.close()
        log_status = await self._services.close(self._log_flush_timeout_seconds)
        if self._may_recycle and log_status == "SUCCEEDED" and self._services.is_recyclable:
            self._is_clean = await self._services.clear_shared_trees() and await self._slot.clean_for_next_application()
        self._fire_event(nm_app.Event.APPLICATION_RESOURCES_CLEANEDUP)
        return log_status

    async def run(self, on_closed: Callable[[str], None]) -> bool:
        """Runs until a retire command or SIGTERM. Returns whether the slot was recycled.

        If it was not, `on_closed` gets the final log aggregation status.
        """
        async with asyncio.TaskGroup() as tasks:
            connection_task = tasks.create_task(self._connection.run())
            await self._run_containers()
            self._final_log_status = await self._close_application()
            if self._is_clean:
                self._connection.publish_status()
            is_recycled = self._is_clean and await self._is_reset and self._may_recycle
            if not is_recycled:
                self._is_clean = False
                self._executor.close()
                on_closed(self._final_log_status)
                await self._connection.close()
            connection_task.cancel()
        return is_recycled and self._may_recycle  # SIGTERM may have arrived meanwhile
