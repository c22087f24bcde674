"""Runs commands, sends requests to the Kubernetes API, and polls for conditions."""

import functools
import json
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import kubernetes
import urllib3

Json = dict[str, Any]

ROOT = Path(__file__).parents[3]
CONTEXT = "kind-kyarn"
# Long, because it only limits how long a failing test takes.
TIMEOUT_SECONDS = 120.0

_API_PREFIXES = {
    **dict.fromkeys(
        ("applications", "appattempts", "slotpools", "queues", "readtokens", "writetokens"), "apis/kyarn.dev/v1alpha1"
    ),
    **dict.fromkeys(("deployments", "daemonsets"), "apis/apps/v1"),
    "leases": "apis/coordination.k8s.io/v1",
    "jobs": "apis/batch/v1",
}


class CommandError(AssertionError):
    pass


class ApiRequestError(AssertionError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status


def run_command(
    *command: str | Path, stdin: str | None = None, timeout: float = TIMEOUT_SECONDS, **options: Any
) -> str:
    """Returns the command's standard output. If it fails, raises CommandError with its stdout and stderr."""
    result = subprocess.run(
        command, input=stdin, capture_output=True, text=True, timeout=timeout, check=False, **options
    )
    if result.returncode:
        raise CommandError(
            f"{' '.join(map(str, command))} exited with {result.returncode}\n{result.stdout}{result.stderr}"
        )
    return str(result.stdout)


def run_kubectl(*arguments: str | Path, **options: Any) -> str:
    return run_command("kubectl", *arguments, **options)


def wait_until[T](predicate: Callable[[], T | None], description: str, timeout: float = TIMEOUT_SECONDS) -> T:
    """Calls `predicate` until it returns a true value, and returns that. `timeout` is in seconds."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {description}")
        time.sleep(0.25)
    return value


@functools.cache
def _get_connection_pool() -> urllib3.HTTPConnectionPool:
    settings = kubernetes.client.Configuration()
    kubernetes.config.load_kube_config(context=CONTEXT, client_configuration=settings)
    return urllib3.connection_from_url(
        settings.host,
        ca_certs=settings.ssl_ca_cert,
        cert_file=settings.cert_file,
        key_file=settings.key_file,
        maxsize=8,
        timeout=TIMEOUT_SECONDS,
    )


def send_request(method: str, url: str, body: Json | None = None, **options: Any) -> urllib3.BaseHTTPResponse:
    response = _get_connection_pool().request(method, url, json=body, **options)
    if response.status >= 400:
        raise ApiRequestError(response.status, response.data.decode())
    return response


def build_path(plural: str, namespace: str | None = None, name: str = "") -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    return f"/{_API_PREFIXES.get(plural, 'api/v1')}{scope}/{plural}/{name}".rstrip("/")


def find_resource(plural: str, namespace: str | None, name: str) -> Json | None:
    try:
        resource: Json = send_request("GET", build_path(plural, namespace, name)).json()
    except ApiRequestError as error:
        if error.status == 404:
            return None
        raise
    return resource


def list_resources(plural: str, namespace: str | None = None, selector: str = "") -> list[Json]:
    resources: list[Json] = send_request(
        "GET", build_path(plural, namespace), fields={"labelSelector": selector}
    ).json()["items"]
    return resources


@contextmanager
def watch_resources(
    plural: str, namespace: str, name: str | None, timeout: float = TIMEOUT_SECONDS
) -> Iterator[Iterator[Json]]:
    """Yields an iterator over each new version of the object `name`, or of all objects if `name` is None.

    The watch is open on entry, so the objects may be created inside the block.
    """
    selector = f"metadata.name={name}" if name else ""
    query = {"watch": "true", "fieldSelector": selector, "timeoutSeconds": str(int(timeout))}
    response = send_request(
        "GET", build_path(plural, namespace), fields=query, preload_content=False, timeout=timeout + 5
    )

    def iter_versions() -> Iterator[Json]:
        pending = b""
        for chunk in response.stream(None):
            *lines, pending = (pending + chunk).split(b"\n")
            yield from (json.loads(line)["object"] for line in lines)
        raise AssertionError(f"watched {plural}/{name} for {timeout:g} s")

    try:
        yield iter_versions()
    finally:
        response.close()
