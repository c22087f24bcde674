"""A resource's status as etcd has it.

A record's `status` is what the operator has decided, and its `stored` is what has been written. Every action, and every
reply to a master or a user, depends on `stored`.
"""

from collections.abc import Mapping

from kyarn.api.constants import Json
from kyarn.api.status import FinalStatus, Usage
from kyarn.lifecycle import rm_app, rm_attempt


class StoredStatus:
    def __init__(self, document: Json | None = None) -> None:
        self.replace(document or {}, written_at=0)

    def replace(self, document: Json, written_at: float) -> None:
        self.document = document
        self.written_at = written_at
        """The time of this operator's last write; 0 before the first."""


class StoredApplicationStatus(StoredStatus):
    def replace(self, document: Json, written_at: float) -> None:
        super().replace(document, written_at)
        self.state = rm_app.State(document["state"]) if "state" in document else None
        self.attempt: int = document.get("attempt", 0)
        self.finish_time: str | None = document.get("finishTime")
        self.file_versions: Mapping[str, str] = document.get("fileVersions", {})
        self.usage = Usage.model_validate(document["usage"]) if "usage" in document else None


class StoredAttemptStatus(StoredStatus):
    def replace(self, document: Json, written_at: float) -> None:
        super().replace(document, written_at)
        self.state = rm_attempt.State(document["state"]) if "state" in document else None
        self.final_status: FinalStatus = document.get("finalStatus", "UNDEFINED")
        self.diagnostics: str | None = document.get("diagnostics")
        self.pod_uid: str | None = document.get("podUid")
        self.has_registered = any(
            transition["state"] == rm_attempt.State.RUNNING for transition in document.get("transitions", ())
        )
