"""Fetches the outputs of an application and its reruns into one directory."""

from functools import partial
from pathlib import Path

from kyarn.store.client import Selection, StoreClient
from kyarn.store.retries import retry_transient


def download_merged_outputs(
    store: StoreClient, application_uids: list[str], directory: Path, prefix: str
) -> list[Path]:
    """If several of the applications ran the same instance, downloads the outputs of its last successful run."""
    prefix = prefix.strip("/")
    uid_by_key: dict[str, str] = {}  # for each output key, the application to download it from
    for uid in application_uids:
        if uid_by_key:
            # A run that succeeded with no outputs also replaces an earlier run's.
            for container in retry_transient(partial(store.containers, uid, Selection(master=False))):
                if container.label and container.exit_status == 0:
                    uid_by_key.pop(container.label, None)
        uid_by_key.update((output.key, uid) for output in retry_transient(partial(store.outputs, uid, prefix)))
    is_single_master = len(uid_by_key) == 1 and next(iter(uid_by_key)).startswith("container_")
    written_paths = []
    for uid in application_uids:
        keys = [key for key, source in uid_by_key.items() if source == uid]
        written_paths += store.download_keys(
            uid, {key: directory if is_single_master else directory / key for key in keys}
        )
    return written_paths
