"""Translates a Hadoop launch context into a native launch. Its script and tokens are not written to the logs."""

import base64
import contextlib
import json
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from kyarn.api import constants
from kyarn.api.ids import ContainerId
from kyarn.hadoop import configuration
from kyarn.hadoop.credentials import Credentials
from kyarn.sidecar import safe_files
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.hadoop import bash_script
lazy from kyarn.api.sidecar_protocol import (
    HadoopLaunchContext,
    HadoopMasterCredentials,
    HadoopMasterStatus,
    LaunchCommand,
    LocalResourceSpec,
)
lazy from kyarn.hadoop.tracebacks import extract_traceback

GRACE_SECONDS = 0.25
# An allowlist: any editor of Secrets can write the launch context, and other fields can name the sidecar's own files.
_FILE_FIELDS = {"name": str, "url": str, "type": str, "visibility": str, "pattern": str, "timestamp": int, "size": int}
_STDOUT_SEARCH_BYTES = 64 << 10
_TRACEBACK_HEADING = b"\nThe Python traceback in its stdout:\n"
_S3_SETTINGS = {
    "fs.s3a.access.key": "AWS_ACCESS_KEY_ID",
    "fs.s3a.secret.key": "AWS_SECRET_ACCESS_KEY",
    "fs.s3a.session.token": "AWS_SESSION_TOKEN",
    "fs.s3a.endpoint": "AWS_ENDPOINT_URL",
    "fs.s3a.endpoint.region": "AWS_REGION",
}


def _build_s3_env(settings: dict[str, str]) -> dict[str, str]:
    # A value with a ${...} reference is skipped, because only the JVM expands it.
    env = {name: settings[key] for key, name in _S3_SETTINGS.items() if settings.get(key) and "${" not in settings[key]}
    if (endpoint := env.get("AWS_ENDPOINT_URL")) and "://" not in endpoint:
        is_plaintext = settings.get("fs.s3a.connection.ssl.enabled", "").lower() == "false"
        env["AWS_ENDPOINT_URL"] = f"{'http' if is_plaintext else 'https'}://{endpoint}"
    return env


def _sanitize_file(file: Mapping[str, Any]) -> LocalResourceSpec:
    try:
        fields = {field: convert(file[field]) for field, convert in _FILE_FIELDS.items() if field in file}
    except ValueError, OverflowError:
        raise ValueError("the timestamp or size of a local resource is not an integer") from None
    return cast("LocalResourceSpec", fields)


class HadoopSlot:
    def __init__(
        self,
        directories: SlotDirectories,
        host: str,
        port: int,
        user: str,
        secret_directory: Path = Path(constants.LAUNCH_DIR),
    ) -> None:
        self._directories = directories
        self._host, self._port, self._user = host, port, user
        self._secret_directory = secret_directory
        self._root = directories.tools / "hadoop"
        self._conf_dir = os.fspath(self._root / "conf")
        self._packed_conf: str | None = None
        self._hosts_master = self._is_master_status_sent = False
        self.held_containers: dict[str, bool] = {}
        """In a master's slot: for each id in `HadoopMasterStatus.held`, whether the master has launched it."""
        self.launch_secret: str | None = None
        """The content of the launch Secret, in base64, for a pool's pod, which does not mount it."""
        self.volumes = {self._conf_dir: self._conf_dir}
        self.localizer_env = {"HADOOP_USER_NAME": user}

    def take_master_status(self, is_full: bool) -> HadoopMasterStatus | None:
        """In a master's slot, returns the status once after the launch, and whenever `is_full` is true."""
        if not self._hosts_master or (self._is_master_status_sent and not is_full):
            return None
        self._is_master_status_sent = True
        unstarted = [container_id for container_id, started in self.held_containers.items() if not started]
        return {"conf": self._packed_conf, "held": list(self.held_containers), "unstarted": unstarted}

    def _read_launch_secret(self) -> HadoopLaunchContext:
        if self.launch_secret:
            compressed = base64.b64decode(self.launch_secret)
        else:
            compressed = (self._secret_directory / constants.LAUNCH_KEY).read_bytes()
        text = zlib.decompressobj(wbits=31).decompress(compressed, configuration.MAX_UNPACKED_BYTES)
        return cast("HadoopLaunchContext", json.loads(text))

    def _install_configuration(self, packed_conf: str | None) -> None:
        if packed_conf and packed_conf != self._packed_conf:
            configuration.unpack_directory(packed_conf, Path(self._conf_dir))
            settings = configuration.read_property_file(Path(self._conf_dir, "core-site.xml"))
            self.localizer_env |= _build_s3_env(settings) | {"HADOOP_CONF_DIR": self._conf_dir}
            self._packed_conf = packed_conf

    def translate_launch(self, launch: LaunchCommand) -> LaunchCommand:
        """Raises OSError or ValueError. The message never quotes the launch context, which contains secrets."""
        try:
            return self._translate_launch(launch)
        except (LookupError, TypeError, AttributeError, UnicodeError, RecursionError, zlib.error) as error:
            raise ValueError(f"it is not as the gateway writes it ({type(error).__name__})") from None

    def _translate_launch(self, launch: LaunchCommand) -> LaunchCommand:
        if "hadoop" not in launch:
            return launch
        if is_master := launch["grant"]["master"]:
            context = self._read_launch_secret()
            master_token = cast("HadoopMasterCredentials", launch["hadoop"])["masterToken"]
        else:
            context, master_token = cast("HadoopLaunchContext", launch["hadoop"]), ""
        self._root.mkdir(exist_ok=True)
        self._install_configuration(context.get("conf"))
        self._hosts_master = is_master
        tokens = Credentials.parse(base64.b64decode(context["tokens"]))
        tokens = tokens.merge(Credentials.parse(base64.b64decode(master_token)))
        token_file, script_file = self._root / "container_tokens", self._root / "launch.sh"
        token_file.write_bytes(tokens.serialize())

        local_dir, log_dir = self._directories.work / "run", self._directories.get_directory("logs", launch["id"])
        node_env = {
            "CONTAINER_ID": launch["id"],
            "NM_HOST": self._host,
            "NM_PORT": str(self._port),
            "NM_HTTP_PORT": str(self._port),
            "LOCAL_DIRS": os.fspath(local_dir),
            "LOCAL_USER_DIRS": os.fspath(local_dir),
            "LOG_DIRS": os.fspath(log_dir),
            "USER": self._user,
            "LOGNAME": self._user,
            "HADOOP_TOKEN_FILE_LOCATION": os.fspath(token_file),
            # Spark would advertise the pod's host name, which no other pod can resolve.
            "SPARK_LOCAL_HOSTNAME": self._host,
        }
        if is_master:
            node_env["APPLICATION_WEB_PROXY_BASE"] = f"/proxy/{ContainerId.parse(launch['id']).attempt.application}"
        script = bash_script.build_script(
            command=context["command"],
            env=context["env"],
            node_env=node_env,
            log_dir=os.fspath(log_dir),
            conf_dir=self._conf_dir if self._packed_conf else None,
        )
        script_file.write_text(script, encoding="utf-8")
        local_resources = [_sanitize_file(file) for file in context["files"]]
        return launch | {
            "argv": ["bash", os.fspath(script_file)],
            "workingDir": os.fspath(self._directories.get_directory("run", launch["id"])),
            "files": list({file["name"]: file for file in (*launch["files"], *local_resources)}.values()),
            "retry": context["retry"],
            "graceSeconds": GRACE_SECONDS,
        }

    def read_error_tail(self, container_id: str, size: int) -> str:
        """Returns the tails of prelaunch.err and of the newest stderr file, then any Python traceback in stdout."""
        directory, nonempty_files = self._directories.get_directory("logs", container_id), []
        with contextlib.suppress(OSError), safe_files.open_root(directory) as root:
            nonempty_files = [
                (status.st_mtime, name)
                for name, status in safe_files.walk_files(root, lambda _: None)
                if status.st_size
            ]
        stderr_names = [
            name
            for _, name in sorted(nonempty_files)
            if name != "prelaunch.err" and ("stderr" in name or name.endswith(".err"))
        ]
        stdout = safe_files.read_tail(directory, "stdout", _STDOUT_SEARCH_BYTES)
        if traceback := extract_traceback(stdout, size * 3 // 4):
            traceback = _TRACEBACK_HEADING + traceback
            size -= len(traceback)
        prelaunch_tail = safe_files.read_tail(directory, "prelaunch.err", size // 2 if stderr_names else size)
        stderr_tail = (
            safe_files.read_tail(directory, stderr_names[-1], size - len(prelaunch_tail)) if stderr_names else b""
        )
        return (prelaunch_tail + stderr_tail + traceback).decode(errors="replace")
