"""The operator's Kubernetes API client. It uses plain dicts: the generated models cost five times as much CPU."""

import asyncio
import collections
import contextlib
import json
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, NamedTuple, Self

import aiohttp

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.kube import sessions
from kyarn.kube.authenticator import Authenticator
from kyarn.kube.config import ClusterConfig, load_config
from kyarn.kube.credentials import CredentialError
from kyarn.kube.pagination import build_next_page_query

TIMEOUT_SECONDS = 30
PAGE_SIZE = 500
WATCH_SECONDS = 300
MAX_CONNECTIONS = 100
CONCURRENT_WRITES = 16
"""More writes would only queue in a busy API server, and delay the renewal of the leader's lease."""
CONCURRENT_POD_WRITES = 32
"""Pod writes have a separate limit, because admission webhooks can make them slow."""
# By default a write's response contains the complete object, whose spec can be a megabyte.
_METADATA_ONLY = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"


class ResourceKind(NamedTuple):
    api_version: str
    kind: str

    @property
    def plural(self) -> str:
        name = self.kind.lower()
        return f"{name[:-1]}ies" if name.endswith("y") else f"{name}s"

    def build_path(self, namespace: str | None = None, *segments: str) -> str:
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        return "/".join([root, *(["namespaces", namespace] if namespace else []), self.plural, *segments])


APPLICATIONS = ResourceKind(constants.API_VERSION, "Application")
ATTEMPTS = ResourceKind(constants.API_VERSION, "AppAttempt")
POOLS = ResourceKind(constants.API_VERSION, "SlotPool")
QUEUES = ResourceKind(constants.API_VERSION, "Queue")
READ_TOKENS = ResourceKind(constants.API_VERSION, "ReadToken")
WRITE_TOKENS = ResourceKind(constants.API_VERSION, "WriteToken")
PODS = ResourceKind("v1", "Pod")
NODES = ResourceKind("v1", "Node")
NAMESPACES = ResourceKind("v1", "Namespace")
QUOTAS = ResourceKind("v1", "ResourceQuota")
LIMIT_RANGES = ResourceKind("v1", "LimitRange")
SECRETS = ResourceKind("v1", "Secret")
VOLUMES = ResourceKind("v1", "PersistentVolume")
CLAIMS = ResourceKind("v1", "PersistentVolumeClaim")
DAEMON_SETS = ResourceKind("apps/v1", "DaemonSet")
ADMISSION_POLICIES = ResourceKind("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy")
EVENTS = ResourceKind("v1", "Event")
ENDPOINT_SLICES = ResourceKind("discovery.k8s.io/v1", "EndpointSlice")
LEASES = ResourceKind("coordination.k8s.io/v1", "Lease")
TOKEN_REVIEWS = ResourceKind("authentication.k8s.io/v1", "TokenReview")


class ApiError(Exception):
    """A failed API call. Status 0 means that there was no response, so a write may or may not have been applied."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status

    @property
    def is_rejection(self) -> bool:
        """Whether validation, authorization or admission refused the request."""
        return self.status in {400, 403, 422}


class AsyncKubeClient:
    def __init__(self, configuration: ClusterConfig, watches: int = 0) -> None:
        """`watches` is the number of concurrent watches, each of which occupies a connection of the pool."""
        self.configuration = configuration
        self.authenticator = Authenticator(configuration)
        self.writes: collections.Counter[tuple[str, str]] = collections.Counter()
        self.may_write: Callable[[], bool] = lambda: True
        self._write_semaphore = asyncio.Semaphore(CONCURRENT_WRITES)
        self._write_semaphores_by_kind = {
            PODS: asyncio.Semaphore(CONCURRENT_POD_WRITES),
            LEASES: asyncio.Semaphore(CONCURRENT_WRITES),
        }
        self._connection_limit = MAX_CONNECTIONS + watches
        self._session: aiohttp.ClientSession | None = None

    @classmethod
    async def connect(cls, watches: int = 0, *, kubeconfig: str | None = None) -> Self:
        """Raises ConfigError or AuthenticationError at once if the kubeconfig cannot be used."""
        kube = cls(load_config(kubeconfig=kubeconfig), watches)
        await kube._get_session()
        return kube

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _get_session(self) -> aiohttp.ClientSession:
        if self._session is None:
            identity = await sessions.get_identity(self.authenticator)
            self._session = self._session or sessions.create_session(
                self.authenticator, identity, self._connection_limit
            )
        return self._session

    @contextlib.asynccontextmanager
    async def _open_response(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
        timeout: float = TIMEOUT_SECONDS,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        try:
            session = await self._get_session()
            async with session.request(
                method,
                self.configuration.server + path,
                params=query,
                data=None if body is None else json.dumps(body),
                headers={"Content-Type": content_type, "Accept": accept},
                ssl=(await sessions.get_identity(self.authenticator)).ssl_context,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                if response.status >= 400:
                    data, is_status = await response.read(), response.content_type == "application/json"
                    raise ApiError(response.status, json.loads(data)["message"] if is_status else str(response.reason))
                yield response
        except (aiohttp.ClientError, OSError, CredentialError) as error:
            raise ApiError(0, f"{method} {path}: {error!r}") from error

    async def _call(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        async with self._open_response(method, path, body, **options) as response:
            result: Json = json.loads(await response.read())
        return result

    async def get(self, kind: ResourceKind, namespace: str | None, name: str) -> Json:
        return await self._call("GET", kind.build_path(namespace, name))

    async def find(self, kind: ResourceKind, namespace: str | None, name: str) -> Json | None:
        try:
            return await self.get(kind, namespace, name)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def _write(self, kind: ResourceKind, method: str, path: str, body: object, **options: Any) -> Json:
        async with self._write_semaphores_by_kind.get(kind, self._write_semaphore):
            if kind is not LEASES and not self.may_write():
                raise ApiError(0, "this operator does not hold the lease")
            self.writes[kind.plural, "create" if method == "POST" else method.lower()] += 1
            return await self._call(method, path, body, **options)

    async def list_items(
        self, kind: ResourceKind, namespace: str | None = None, **selectors: str
    ) -> AsyncIterator[Json]:
        async for page in self.list_pages(kind, namespace, **selectors):
            for item in page["items"]:
                yield item

    async def list_pages(
        self, kind: ResourceKind, namespace: str | None = None, **selectors: str
    ) -> AsyncIterator[Json]:
        """Yields the pages of one consistent list."""
        query: Json | None = {"limit": str(PAGE_SIZE), **selectors}
        while query:
            page = await self._call("GET", kind.build_path(namespace), query=query)
            yield page
            query = build_next_page_query(query, page)

    async def watch(
        self, kind: ResourceKind, namespace: str | None, version: str, **selectors: str
    ) -> AsyncIterator[tuple[str, Json]]:
        """Yields each event's type and object until the server ends the watch. An expired `version` raises a 410."""
        query = {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version, **selectors}
        query["timeoutSeconds"] = str(WATCH_SECONDS)
        timeout = WATCH_SECONDS + TIMEOUT_SECONDS
        async with self._open_response("GET", kind.build_path(namespace), query=query, timeout=timeout) as response:
            async for line in response.content:
                if not line.endswith(b"\n"):
                    return
                event = json.loads(line)
                if event["type"] == "ERROR":
                    raise ApiError(event["object"]["code"], event["object"]["message"])
                yield event["type"], event["object"]

    async def create(self, kind: ResourceKind, namespace: str | None, body: Json, *, dry_run: bool = False) -> Json:
        body = {"apiVersion": kind.api_version, "kind": kind.kind, **body}
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        return await self._write(kind, "POST", kind.build_path(namespace), body, query=query)

    async def apply(self, kind: ResourceKind, namespace: str, name: str, body: Json) -> None:
        await self._write(
            kind,
            "PATCH",
            kind.build_path(namespace, name),
            {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": name}, **body},
            query={"fieldManager": "kyarn", "force": "true"},
            content_type="application/apply-patch+yaml",
        )

    async def patch(
        self, kind: ResourceKind, namespace: str | None, name: str, *subresource: str, operations: list[Json]
    ) -> Json:
        """Applies a JSON patch, and returns the new metadata. A failed `test` operation raises a 422."""
        path = kind.build_path(namespace, name, *subresource)
        result = await self._write(
            kind, "PATCH", path, operations, content_type="application/json-patch+json", accept=_METADATA_ONLY
        )
        return dict(result["metadata"])

    async def delete(self, kind: ResourceKind, namespace: str | None, name: str, uid: str) -> None:
        """Deletes the object if it still exists with this `uid`."""
        options = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        try:
            await self._write(kind, "DELETE", kind.build_path(namespace, name), options)
        except ApiError as error:
            if error.status not in {404, 409}:
                raise


def build_metadata_pointer(field: str, key: str) -> str:
    """Returns the JSON pointer to `key` in the metadata's `field`, which is `labels` or `annotations`."""
    return f"/metadata/{field}/{key.replace('~', '~0').replace('/', '~1')}"


def build_test_operation(path: str, value: object) -> Json:
    return {"op": "test", "path": path, "value": value}


def build_add_operation(path: str, value: object) -> Json:
    return {"op": "add", "path": path, "value": value}
