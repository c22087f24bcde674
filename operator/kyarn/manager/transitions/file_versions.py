"""Pins each of an application's files to the first version that one of its containers localizes.

A sidecar reports a hash of each source and of its content, and starts the command only after the reply.
"""

import hmac
import itertools

from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot

MAX_STORED_VERSIONS = 1000
MAX_UNSTORED_VERSIONS = 100_000
_KEY_PURPOSE = "file-versions"


def _sign_version(key: bytes, app: RMApp, version: str) -> str:
    """With a plain hash, a reader of the status could brute-force a short Secret."""
    return hmac.digest(key, f"{app.uid} {version}".encode(errors="replace"), "sha256")[:8].hex()


def record_versions(context: RMContext, app: RMApp, slot: Slot, versions: dict[str, str]) -> None:
    key, stored = context.keys.get_signing_key(_KEY_PURPOSE), app.status.file_versions or {}
    for source, version in versions.items():
        if source not in stored and source not in app.unstored_file_versions:
            target = stored if len(stored) < MAX_STORED_VERSIONS else app.unstored_file_versions
            target[source] = _sign_version(key, app, version)
    excess_count = max(0, len(app.unstored_file_versions) - MAX_UNSTORED_VERSIONS)
    for source in list(itertools.islice(app.unstored_file_versions, excess_count)):
        del app.unstored_file_versions[source]
    app.status.file_versions = stored
    slot.sidecar.record_file_versions(versions)
    _confirm_if_stored(context, app, slot)
    if slot.sidecar.unconfirmed_versions:
        app.enqueue()


def confirm_stored_versions(context: RMContext, app: RMApp) -> None:
    for slot in app.slots.values() if app.status.file_versions else ():
        if slot.sidecar.unconfirmed_versions:
            _confirm_if_stored(context, app, slot)


def _confirm_if_stored(context: RMContext, app: RMApp, slot: Slot) -> None:
    """Replies once the versions are stored, so that the next operator also enforces them."""
    versions, stored = slot.sidecar.unconfirmed_versions, app.stored.file_versions
    if any(source in (app.status.file_versions or ()) and source not in stored for source in versions):
        return
    keys = [generation.derive_token_key(_KEY_PURPOSE) for generation in context.keys.generations]
    changed_sources = [
        source
        for source, version in versions.items()
        if (first_version := stored.get(source) or app.unstored_file_versions.get(source))
        and all(_sign_version(key, app, version) != first_version for key in keys)
    ]
    slot.sidecar.confirm_file_versions(changed_sources)
