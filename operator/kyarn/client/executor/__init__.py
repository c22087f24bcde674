"""The Executor. All but `unmanaged_application` is shipped into users' images: Python 3.9."""

from kyarn.client.executor.pool import Executor
from kyarn.client.worker.serialization import CallFailed, RemoteTraceback

__all__ = ["CallFailed", "Executor", "RemoteTraceback"]
