"""The Python SDK. It is shipped into users' images: Python 3.9 syntax, and each name is imported on first use."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS = {
    "async_client": ("AsyncClient",),
    "amrm.async_application_master": ("AsyncApplicationMaster",),
    "client": ("Client", "Piece", "Selection"),
    "errors": ("Conflict", "Forbidden", "Invalid", "KyarnError", "NotFound", "NotInstalled", "Unavailable"),
    "executor": ("Executor",),
    "joblib_registration": ("register_joblib",),
    "amrm.application_master": ("ApplicationMaster",),
    "amrm.messages": ("AttemptEnded", "Container", "ContainerStatus", "Events", "Launch", "MasterError"),
    "models": ("Application", "Attempt", "ContainerReport"),
}

__all__ = [
    "Application",
    "ApplicationMaster",
    "AsyncApplicationMaster",
    "AsyncClient",
    "Attempt",
    "AttemptEnded",
    "Client",
    "Conflict",
    "Container",
    "ContainerReport",
    "ContainerStatus",
    "Events",
    "Executor",
    "Forbidden",
    "Invalid",
    "KyarnError",
    "Launch",
    "MasterError",
    "NotFound",
    "NotInstalled",
    "Piece",
    "Selection",
    "Unavailable",
    "register_joblib",
]

if TYPE_CHECKING:
    from kyarn.client.amrm.application_master import ApplicationMaster
    from kyarn.client.amrm.async_application_master import AsyncApplicationMaster
    from kyarn.client.amrm.messages import AttemptEnded, Container, ContainerStatus, Events, Launch, MasterError
    from kyarn.client.async_client import AsyncClient
    from kyarn.client.client import Client
    from kyarn.client.errors import Conflict, Forbidden, Invalid, KyarnError, NotFound, NotInstalled, Unavailable
    from kyarn.client.executor import Executor
    from kyarn.client.joblib_registration import register_joblib
    from kyarn.client.models import Application, Attempt, ContainerReport
    from kyarn.store.models import Piece, Selection
else:

    def __getattr__(name):
        for module, names in _EXPORTS.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
