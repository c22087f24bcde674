"""The services of the slot's application: localizer, log aggregator, uploads and Hadoop. Each loads on first use."""

import asyncio
import importlib
import json
import os
import socket
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Literal

from kyarn.api import constants
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.file_versions import FileVersionChecker
lazy from kyarn.api.sidecar_protocol import AssignCommand, LocalResourceSpec
lazy from kyarn.client import bundle
lazy from kyarn.endpoint import Endpoint
lazy from kyarn.sidecar.hadoop.launch_context import HadoopSlot
lazy from kyarn.sidecar.hadoop.map_output_upload import upload_map_outputs
lazy from kyarn.sidecar.hadoop.rpc_proxy import NodeManagerProxy
lazy from kyarn.sidecar.localizer import Localizer
lazy from kyarn.sidecar.localizer.tree_client import TreeCacheClient
lazy from kyarn.sidecar.logs import LogAggregator
lazy from kyarn.sidecar.output_upload import upload_outputs
lazy from kyarn.store.relay_format import WORKER_PATH_PREFIX

CACHE_UPLOAD_TIMEOUT_SECONDS = 20.0
_PRELOADED_MODULES = (
    "logs",
    "hadoop.launch_context",
    "hadoop.rpc_proxy",
    "localizer.archives",
    "localizer.cache_client",
    "localizer.download",
    "localizer.tree_client",
    "localizer.sources.volume",
)

type _ServiceName = Literal["store", "cache", "trees"]


def preload_modules() -> None:
    """Imports modules while the slot is idle in a pool, so that its first launch does not wait for them."""
    for module in _PRELOADED_MODULES:
        importlib.import_module(f"{__package__}.{module}")


class ApplicationServices:
    def __init__(
        self,
        directories: SlotDirectories,
        environ: Mapping[str, str],
        log_stream_id: str,
        on_log_status: Callable[[str, str], None],
        publish_status: Callable[[], None],
    ) -> None:
        loop = asyncio.get_running_loop()
        self.file_versions = FileVersionChecker(lambda: loop.call_soon_threadsafe(publish_status))
        self.directories = directories
        self.environ = environ
        self._log_stream_id = log_stream_id
        self._rpc_proxy: NodeManagerProxy | None = None
        self.is_recyclable = True
        """False once a thread may have been abandoned, which could still write the application's files."""
        self._assignment: AssignCommand | None = None
        self._on_log_status = on_log_status
        self._endpoints: dict[_ServiceName, Endpoint] = {}
        self._localizer: Localizer | None = None
        self._log_aggregator: LogAggregator | None = None
        self.hadoop: HadoopSlot | None = None
        # A Hadoop master may connect as soon as it is granted this slot, so the port is open before the first status.
        family = socket.AF_INET6 if ":" in environ["KYARN_POD_IP"] else socket.AF_INET
        self._listener = socket.create_server(("", 0), family=family)
        self.port: int = self._listener.getsockname()[1]

    def apply_assignment(self, assignment: AssignCommand) -> None:
        """The operator repeats the assignment periodically, with renewed tokens."""
        self._assignment = assignment
        if not assignment["hadoopUser"]:
            self._listener.close()
        elif self.hadoop is None:
            self.hadoop = HadoopSlot(
                self.directories, self.environ["KYARN_POD_IP"], self.port, assignment["hadoopUser"]
            )
            self._rpc_proxy = NodeManagerProxy(self._listener, self.environ, assignment["hadoopPort"])
        if self.hadoop and (launch_secret := assignment["hadoopLaunch"]):
            self.hadoop.launch_secret = launch_secret
        for service, endpoint in self._endpoints.items():
            if credentials := assignment.get(service):
                endpoint.token = credentials["token"]

    def _get_endpoint(self, service: _ServiceName) -> Endpoint | None:
        if service not in self._endpoints and self._assignment and (credentials := self._assignment.get(service)):
            self._endpoints[service] = Endpoint(credentials["url"], credentials["token"], self.environ["KYARN_CA"])
        return self._endpoints.get(service)

    def _get_volumes(self) -> dict[str, str]:
        """The sidecar's path for each mount path of `main`."""
        return dict(json.loads(self.environ.get("KYARN_VOLUMES", "{}")))

    def _create_tree_client(self) -> TreeCacheClient | None:
        endpoint = self._get_endpoint("trees") if os.path.isdir(constants.TREES_DIR) else None
        return TreeCacheClient(endpoint, self.environ["KYARN_POD_UID"], Path(constants.TREES_DIR)) if endpoint else None

    async def clear_shared_trees(self) -> bool:
        """Returns whether the pod can no longer see any of the application's trees."""
        return self._localizer is None or await asyncio.to_thread(self._localizer.clear_shared_trees)

    def localize_files(
        self, files: list[LocalResourceSpec], env: Mapping[str, str], cancelled: threading.Event
    ) -> dict[str, Path]:
        if self._localizer is None:
            self._localizer = Localizer(
                self.directories.files,
                volumes=self._get_volumes() | (self.hadoop.volumes if self.hadoop else {}),
                cache=self._get_endpoint("cache"),
                store=self._get_endpoint("store"),
                trees=self._create_tree_client(),
            )
        prefix = constants.APP_ENV_PREFIX
        application_env = {
            name.removeprefix(prefix): value for name, value in self.environ.items() if name.startswith(prefix)
        }
        hadoop_env = self.hadoop.localizer_env if self.hadoop else {}
        # After a rollback, the operator may be of a release that does not reply to file versions.
        operator_replies = self._assignment and self._assignment.get("confirmsVersions")
        confirm_versions = self.file_versions.confirm_versions if operator_replies else None
        localizer_env = {**self.environ, **application_env, **env, **hadoop_env}
        return self._localizer.localize(files, localizer_env, cancelled, confirm_versions)

    @property
    def has_log_aggregator(self) -> bool:
        return self._log_aggregator is not None

    @property
    def log_aggregator(self) -> LogAggregator | None:
        if self._log_aggregator is None and self._assignment and (store := self._get_endpoint("store")):
            loop = asyncio.get_running_loop()

            def on_status(status: str, message: str) -> None:
                loop.call_soon_threadsafe(self._on_log_status, status, message)

            self._log_aggregator = LogAggregator(
                store,
                slot=self._log_stream_id,
                node=self.environ["KYARN_NODE"],
                options=self._assignment["logs"],
                on_status=on_status,
            )
        return self._log_aggregator

    async def close(self, log_flush_timeout_seconds: float) -> str:
        """Waits for pending uploads, and returns the final log aggregation status."""
        status = "SUCCEEDED"
        if self._log_aggregator:
            status = await asyncio.to_thread(self._log_aggregator.close, log_flush_timeout_seconds)
        if self._localizer:
            await asyncio.to_thread(self._localizer.close, CACHE_UPLOAD_TIMEOUT_SECONDS)
        if self._rpc_proxy:
            await self._rpc_proxy.close()
        self._listener.close()
        for endpoint in self._endpoints.values():
            endpoint.close()
        return status

    def upload_outputs(self, directory: Path, key: str, launch_time: float, cancelled: threading.Event) -> None:
        store = self._get_endpoint("store")
        if store is None:
            raise OSError("the store is disabled")
        shared_volumes = {
            path: path
            for path in (
                str(self.directories.files),
                str(self.directories.work),
                constants.MOUNTS_DIR,
                constants.TREES_DIR,
            )
        }
        upload_outputs(
            store,
            directory,
            key=key,
            launch_time=launch_time,
            cancelled=cancelled,
            volumes=self._get_volumes() | shared_volumes,
        )

    def upload_map_output(self, token: str) -> None:
        cache = self._get_endpoint("cache")
        if cache is None:
            raise OSError("the node cache is disabled")
        upload_map_outputs(cache, self.directories.get_directory("run", "output"), token)

    def install_sdk(self) -> Path:
        """Copies the SDK to where the image's Python can import it, and returns that directory."""
        root = self.directories.tools / "python"
        if not root.exists():
            for relative_path, source in bundle.list_bundled_files().items():
                target = root / relative_path
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(source.read_bytes())
        return root

    def write_master_credentials(self, url: str, token: str) -> dict[str, str]:
        """Returns the environment variables with which a master connects and authenticates to the operator."""
        token_file = self.directories.tools / "token"
        token_file.write_text(token)
        return {"KYARN_RM_URL": url, "KYARN_TOKEN_FILE": os.fspath(token_file), "KYARN_CA_FILE": self._write_ca_file()}

    def write_relay_settings(self) -> dict[str, str]:
        """Returns the environment variables with which an Executor's worker connects to the store's relay."""
        if not (self._assignment and (store := self._assignment.get("store"))):
            return {}
        return {"KYARN_RELAY_URL": store["url"] + WORKER_PATH_PREFIX, "KYARN_CA_FILE": self._write_ca_file()}

    def _write_ca_file(self) -> str:
        ca_file = self.directories.tools / "ca.crt"
        if not ca_file.exists():
            ca_file.write_text(self.environ["KYARN_CA"])
        return os.fspath(ca_file)
