"""Decides which containers' logs are stored, and which of their files."""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

_NON_FAILURE_EXIT_STATUSES = (0, 137, 143)  # as in YARN, an exit by SIGKILL or SIGTERM is not a failure


class LogPolicy:
    """Reads an Application's `spec.logs`."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._name = options.get("policy") or "All"
        self._include = options.get("include") or ()
        self._exclude = options.get("exclude") or ()
        self.enabled = self._name != "None"

    def should_keep_container(self, *, master: bool, ended: bool, exit_status: int | None) -> bool | None:
        """None if the decision depends on the exit status of a container that is still running."""
        if self._name == "All" or (master and self._name in ("AMOnly", "AMOrFailed")):
            return True
        if self._name in ("Failed", "AMOrFailed"):
            return exit_status not in _NON_FAILURE_EXIT_STATUSES if ended else None
        return False

    def should_keep_file(self, name: str) -> bool:
        if self._include and not any(fnmatchcase(name, pattern) for pattern in self._include):
            return False
        return not any(fnmatchcase(name, pattern) for pattern in self._exclude)
