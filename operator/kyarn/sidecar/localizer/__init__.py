"""Localizes a container's files into the pod. Sources and unpackers are imported only when a file needs them."""

from kyarn.sidecar.localizer.errors import DiskError, LocalizationError
from kyarn.sidecar.localizer.localizer import Localizer

__all__ = ["DiskError", "LocalizationError", "Localizer"]
