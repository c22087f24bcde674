"""Thousands of ended Applications in a separate namespace, which are deleted while the operator restarts."""

import contextlib
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from http import HTTPStatus

from tests.chaos.retries import wait_until_with_retry
from tests.support.harness import Json, NamespaceHandle, build_application_manifest, kube
from tests.support.harness.application import get_true_conditions

DEFAULT_SIZE = 2000
DELETIONS_PER_SECOND = 25
"""During the restarts: slow enough that each new operator starts with most of the backlog."""
CONCURRENT_REQUESTS = 4


class Backlog:
    def __init__(self, size: int) -> None:
        self.size = size
        self._remaining: list[str] = []
        self._namespace = ""
        self._cleanup = contextlib.ExitStack()

    @property
    def remaining_count(self) -> int:
        return len(self._remaining)

    def create(self) -> None:
        """Returns when all have ended. Each is created with `kill: true`, so it never has a pod."""
        self._namespace = (
            self._namespace or self._cleanup.enter_context(NamespaceHandle.create_temporary("backlog")).name
        )
        self._remaining = [f"ended-{index}" for index in range(self.size)]
        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            list(pool.map(self._create_application, self._remaining))
        # Polling one object is far cheaper than listing them all.
        last = NamespaceHandle(self._namespace).get_application(self._remaining[-1])
        wait_until_with_retry(lambda: get_true_conditions(last.get() or {}), f"{last.name} to end")
        wait_until_with_retry(
            lambda: all(map(get_true_conditions, kube.list_resources("applications", self._namespace))),
            "the backlog to end",
        )

    @contextlib.contextmanager
    def delete_gradually(self) -> Iterator[None]:
        """Deletes DELETIONS_PER_SECOND applications each second inside the block, and the rest on leaving it."""
        stopped = threading.Event()

        def delete_until_stopped() -> None:
            while self._remaining and not stopped.wait(1 / DELETIONS_PER_SECOND):
                self._delete_application(self._remaining.pop())

        with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
            deletions = pool.submit(delete_until_stopped)
            try:
                yield
            finally:
                stopped.set()
            deletions.result()
            list(pool.map(self._delete_application, self._remaining))
            self._remaining = []

    def close(self) -> None:
        """Deletes the namespace, with any applications that an interrupted run left in it."""
        self._cleanup.close()

    def _create_application(self, name: str) -> None:
        self._send_request("POST", "", build_application_manifest(name, "true", kill=True), HTTPStatus.CONFLICT)

    def _delete_application(self, name: str) -> None:
        self._send_request("DELETE", name, None, HTTPStatus.NOT_FOUND)

    def _send_request(self, method: str, name: str, body: Json | None, repeat_status: HTTPStatus) -> None:
        """`repeat_status` is the error that means that an earlier try succeeded, and its response was lost."""
        url = kube.build_path("applications", self._namespace, name)

        def send_once() -> bool:
            try:
                kube.send_request(method, url, body)
            except kube.ApiRequestError as error:
                if error.status != repeat_status:
                    raise
            return True

        wait_until_with_retry(send_once, f"{method} {url}")
