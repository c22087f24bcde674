"""Creates the application of an Executor outside the cluster. All connections are outbound, via the API server."""

import contextlib

from kyarn.api.constants import Json
from kyarn.client.amrm.application_master import ApplicationMaster
from kyarn.client.client import Client
from kyarn.client.errors import KyarnError
from kyarn.client.worker import serialization
from kyarn.store.client import StoreClient


def connect_executor(
    master: ApplicationMaster | None, client: Client | None, *, name: str | None, image: str | None, spec: Json
) -> tuple[ApplicationMaster, StoreClient, str]:
    """Returns a registered master, the store and the application's UID. Without `master`, creates an application."""
    client = client or Client(master.info.namespace if master else None)
    store = client.store(write=True)
    if master:
        return master, store, client.get(master.info.name).uid
    complete_spec = {
        "type": "EXECUTOR",
        # Only this process knows the submitted calls, so a second attempt would have nothing to run.
        "maxAttempts": 1,
        **spec,
        "image": image or spec.get("image") or f"python:{serialization.PYTHON_VERSION}-slim",
        "master": {**spec.get("master", {}), "mode": "Unmanaged"},
    }
    app = client.submit(complete_spec, name, prefix="executor")
    try:
        master = ApplicationMaster(client.master_endpoint(app))
        master.register()
    except BaseException:
        with contextlib.suppress(KyarnError):
            client.kill(app)
        raise
    return master, store, app.uid
