"""A sidecar with no process and no socket. Every message in either direction is validated against the protocol."""

import copy
import json

from pydantic import TypeAdapter

from kyarn.api.sidecar_protocol import NMContainerStatus, SidecarCommand, SidecarStatus
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager.transitions import sidecar_status

_COMMAND = TypeAdapter(SidecarCommand)
_STATUS = TypeAdapter(SidecarStatus)


class FakeSidecar:
    """Has the real one's guarantees: a container id runs once, and a completion is kept until it is acknowledged."""

    def __init__(self, harness, pod):
        self.harness, self.name, self.uid = harness, pod["metadata"]["name"], pod["metadata"]["uid"]
        self.node = pod["spec"].get("nodeName", "node")
        self.slot = None
        """The operator's record of this pod, while connected."""
        self.inbox: list[SidecarCommand] = []
        self.outbox: list[SidecarStatus] = []
        self.reports: dict[str, NMContainerStatus] = {}
        self.launched_ids = [""]
        self.running_id = None
        self.retired = self.partitioned = self.is_clean = False
        self.log_status = ("SUCCEEDED", "")
        self.log_result = "SUCCEEDED"

    def send(self, command):
        """Called by the operator, for which this object is the connection."""
        self.inbox.append(_COMMAND.validate_python(json.loads(json.dumps(command)), strict=True, extra="forbid"))

    def close(self):
        self.slot, self.inbox, self.outbox = None, [], []

    def get_status(self) -> SidecarStatus:
        return {
            "type": "status",
            "host": "10.0.0.1",
            "port": 0,
            "node": self.node,
            "last": self.launched_ids[-1],
            "idle": self.running_id is None and not self.retired,
            "spent": self.retired,
            "containers": copy.deepcopy(list(self.reports.values())),
            "logs": list(self.log_status),
            "closed": self.log_result if self.retired else None,
            "clean": self.is_clean,
        }

    def _get_validated_status(self):
        return _STATUS.validate_python(self.get_status(), strict=True, extra="forbid")

    def connect(self):
        if self.slot is None and not self.partitioned and (slot := self.harness.context.slots.get(self.uid)):
            self.slot = slot
            sidecar_status.handle_connect(self.harness.context, slot, self, self._get_validated_status())

    def disconnect(self):
        if slot := self.slot:
            self.close()
            sidecar_status.handle_disconnect(slot, self)

    def queue_status(self):
        if self.slot:
            self.outbox.append(self._get_validated_status())

    def exit(self, exit_status, cause=""):
        """Ends the running container, if there is one."""
        if self.running_id:
            self.reports[self.running_id] |= {"state": "DONE", "exitStatus": exit_status, "cause": cause, "stderr": ""}
            self.running_id = None
            self.queue_status()

    def _launch(self, command):
        assert self.running_id is None, "a launch was sent to a busy slot"
        self.running_id = command["id"]
        self.launched_ids.append(command["id"])
        self.harness.launches.append((command["id"], command["grant"]["master"]))
        report = {"id": command["id"], "state": "RUNNING", "started": True, "grant": command["grant"]}
        self.reports[command["id"]] = report | {"memoryBytes": 0, "cpuMillis": 0, "cpuSeconds": 0}
        self.queue_status()

    def process_commands(self):
        while self.inbox:
            command = self.inbox.pop(0)
            match command["type"]:
                case "launch" if command["id"] not in self.launched_ids:
                    self._launch(command)
                case "stop" if command["id"] == self.running_id:
                    self.exit(command["exitStatus"], command["cause"])
                case "ack":
                    for container_id in set(command["ids"]) - {self.running_id}:
                        self.reports.pop(container_id, None)
                case "reset":
                    self.disconnect()
                    self.retired = self.is_clean = False
                    self.reports, self.launched_ids = {}, [""]
                    self.connect()
                case "retire":
                    self.is_clean = command["recycle"] and (self.is_clean or not self.retired)
                    self.retired = True
                    self.exit(int(ExitStatus.KILLED_AFTER_APP_COMPLETION))
                    self.queue_status()

    def send_statuses(self):
        while self.outbox:
            sidecar_status.handle_status(self.harness.context, self.slot, self.outbox.pop(0))

    def sync(self):
        """Connects, processes the pending commands, and sends a heartbeat."""
        self.connect()
        self.process_commands()
        self.queue_status()
        self.send_statuses()
