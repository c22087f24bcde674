"""Retries a request to the cluster while it recovers from a fault."""

from collections.abc import Callable

import urllib3

from kyarn import KyarnError
from tests.support.harness import kube, wait_until

RECOVERY_SECONDS = 180


def wait_until_with_retry[T](predicate: Callable[[], T | None], description: str) -> T:
    """Like wait_until, but also retries after errors, because the cluster may still be recovering from a fault."""
    errors: list[Exception] = []

    def call_and_record_error() -> T | None:
        try:
            return predicate()
        except (kube.ApiRequestError, kube.CommandError, OSError, urllib3.exceptions.HTTPError, KyarnError) as error:
            errors[:] = [error]
            return None

    try:
        return wait_until(call_and_record_error, description, RECOVERY_SECONDS)
    except AssertionError as error:
        raise AssertionError(f"{error}; the last error: {errors}") from None
