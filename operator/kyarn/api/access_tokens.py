"""The ReadToken and WriteToken resources, which turn Kubernetes RBAC in a namespace into tokens for kyarn's
services."""

from kyarn.api.base import Timestamp
from kyarn.api.status import StoredModel


class ServiceAccess(StoredModel):
    path: str
    """The service's path on the API server."""
    token: str
    """The value for the X-Kyarn-Token header."""


class AccessSpec(StoredModel):
    """Tokens for this namespace, which the operator renews."""

    manager: ServiceAccess
    """The operator."""
    store: ServiceAccess | None = None
    """The store, unless it is disabled."""
    expires: Timestamp
    """When these tokens expire."""
