"""Asks the operator whether localized files have the versions that the application's other containers got."""

import threading
from collections.abc import Callable, Mapping

_CANCEL_POLL_SECONDS = 0.1


class FileVersionChecker:
    """Keys and versions are hashes. `confirm_versions` runs in the localizer's thread, the rest in the event loop."""

    def __init__(self, publish_status: Callable[[], object]) -> None:
        self.pending_versions: dict[str, str] = {}
        self._publish_status = publish_status
        self._confirmed_versions: dict[str, str] = {}
        self._changed_keys: list[str] = []
        self._reply_received = threading.Event()

    def confirm_versions(self, versions: Mapping[str, str], cancelled: threading.Event) -> list[str]:
        """Returns the keys whose version differs from the application's. Waits for the operator unless cancelled."""
        unconfirmed = {
            key: version for key, version in versions.items() if self._confirmed_versions.get(key) != version
        }
        if not unconfirmed:
            return []
        self._reply_received.clear()
        self.pending_versions = unconfirmed
        self._publish_status()
        while not self._reply_received.wait(_CANCEL_POLL_SECONDS):
            if cancelled.is_set():
                self.pending_versions = {}
                return []
        return self._changed_keys

    def receive_reply(self, versions: Mapping[str, str], changed_keys: list[str]) -> None:
        if self.pending_versions and versions == self.pending_versions:
            self._confirmed_versions |= {key: version for key, version in versions.items() if key not in changed_keys}
            self.pending_versions, self._changed_keys = {}, changed_keys
            self._reply_received.set()
