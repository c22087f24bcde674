"""The errors that a master or a user can get. The class names are YARN's, and are sent on the wire."""

from kyarn.api.base import format_validation_error as format_validation_error


class YarnException(Exception):
    http_status = 400


class InvalidApplicationMasterRequestException(YarnException):
    """A malformed call, or one out of order."""


class InvalidResourceRequestException(YarnException):
    """An ask that is negative, names no profile, or can never fit."""


class InvalidContainerReleaseException(YarnException):
    """A release of a container that is not the caller's."""


class InvalidContainerException(YarnException):
    """A container that is not the caller's, or has ended."""


class InvalidToken(YarnException):
    http_status = 401


class ApplicationNotFoundException(YarnException):
    http_status = 404


class ApplicationMasterNotRegisteredException(YarnException):
    http_status = 409


class ApplicationAttemptNotFoundException(YarnException):
    http_status = 410


class RetriableException(YarnException):
    http_status = 503
