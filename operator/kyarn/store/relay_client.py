"""The two ends of a channel in the store's relay. Standard library only, Python 3.9."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from http import HTTPStatus
from typing import TypeVar

from kyarn.endpoint import Endpoint, HttpError
from kyarn.store.relay_format import CHANNEL_HEADER, RelayMessage, decode_messages, encode_messages
from kyarn.store.retries import retry_transient

OUTAGE_TIMEOUT_SECONDS = 600

T = TypeVar("T")


class ExecutorChannel:
    """The end that receives requests and sends replies. Either may be lost, and the worker then repeats its request."""

    def __init__(self, endpoint: Endpoint, application: str) -> None:
        self.secret = secrets.token_hex(32)
        self._endpoint = endpoint
        self._path = f"/v1/applications/{application}/relay"

    def receive_requests(self) -> list[RelayMessage]:
        """Opens the channel if the store lacks it, and waits a few seconds for at least one request."""
        return retry_transient(lambda: self._post_messages("receive", []), OUTAGE_TIMEOUT_SECONDS)

    def send_replies(self, replies: list[RelayMessage]) -> None:
        retry_transient(lambda: self._post_messages("send", replies), OUTAGE_TIMEOUT_SECONDS)

    def _post_messages(self, operation: str, messages: list[RelayMessage]) -> list[RelayMessage]:
        path, headers = f"{self._path}/{operation}", {CHANNEL_HEADER: self.secret}
        with self._endpoint.request("POST", path, body=encode_messages(messages), headers=headers) as response:
            data = response.read()
        try:
            return decode_messages(data)
        except ValueError as error:
            # A proxy can end its own reply normally although the store's was truncated.
            raise ConnectionError(str(error)) from error


def retry_as_worker(operation: Callable[[], T]) -> T:
    """Also retries a rejected secret: a store that has restarted lacks the channel until the Executor opens it."""

    def run_operation() -> T:
        try:
            return operation()
        except HttpError as error:
            if error.status == HTTPStatus.UNAUTHORIZED:
                raise ConnectionError("the Executor is not connected to the store") from error
            raise

    return retry_transient(run_operation, OUTAGE_TIMEOUT_SECONDS)


def call_executor(endpoint: Endpoint, request: RelayMessage) -> bytes:
    """Repeats `request` until the Executor replies. The token of `endpoint` is the channel's secret."""

    def post_request() -> bytes:
        with endpoint.request("POST", f"/v1/requests/{request.key}", body=request.body) as response:
            return response.read()

    while not (reply := retry_as_worker(post_request)):
        continue
    return reply
