"""The client's exceptions. Each message is one line, and `hint` suggests how to resolve the error."""


class KyarnError(Exception):
    """`kind` is the resource type, such as `namespaces`, that the API server named in a 403 or a 404."""

    def __init__(self, message: str, hint: str = "", *, kind: str = "") -> None:
        super().__init__(message)
        self.hint = hint
        self.kind = kind


class NotFound(KyarnError):
    """The application, container or file does not exist."""


class NotInstalled(KyarnError):
    """The cluster does not have kyarn's resource definitions."""


class Forbidden(KyarnError):
    """Authentication failed, or the user's role does not allow the call."""


class Invalid(KyarnError):
    """The input is invalid. Nothing was changed."""


class Conflict(KyarnError):
    """The name is in use, or the application's state does not allow the call."""


class Unavailable(KyarnError):
    """The cluster or a kyarn service cannot be reached. A retry may succeed."""
