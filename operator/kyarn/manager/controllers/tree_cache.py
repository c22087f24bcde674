"""Runs the node's tree cache where the cluster allows it, and gives each namespace a claim on its directory there.

The cache needs a hostPath. The chart does not create its DaemonSet, since a rejection would fail the installation.
"""

import asyncio
import logging
from typing import NamedTuple

import cachetools

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.api.settings import TreeCacheSettings
from kyarn.kube.async_client import (
    ADMISSION_POLICIES,
    CLAIMS,
    DAEMON_SETS,
    PODS,
    VOLUMES,
    ApiError,
    AsyncKubeClient,
)
from kyarn.manager.pods.file_storage import TREES_CLAIM
from kyarn.manager.state.context import RMContext

log = logging.getLogger(__name__)

NAME = "kyarn-trees"
"""Of the DaemonSet, and of the chart's policy that keeps each mount of the claim read-only."""
RESYNC_SECONDS = 300
RETRY_SECONDS = 5
CLAIM_TTL_SECONDS = 5
"""How long the result of reading a claim is reused. A tenant may delete the claim."""
BIND_POLL_SECONDS, BIND_POLL_COUNT = 0.05, 100
_MAX_NAMESPACES = 10_000
_LABELS = {"app.kubernetes.io/name": "kyarn", "app.kubernetes.io/component": "trees"}
_STORAGE = {"storage": "1"}  # required, but not enforced for a hostPath; a quota is charged this
_BINDING_FIELDS: Json = {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}


def _get_volume_name(claim: Json) -> str:
    return f"{NAME}-{claim['metadata']['uid']}"


class _Installation(NamedTuple):
    host_path: str
    metadata: Json
    """For each object. Its owner is the policy, so that no claim outlives that, and an uninstall removes all."""


class TreeCacheController:
    def __init__(self, context: RMContext, kube: AsyncKubeClient) -> None:
        self._context = context
        self._kube = kube
        self._installation: _Installation | None = None
        self._checks = cachetools.TTLCache[str, asyncio.Task[bool]](_MAX_NAMESPACES, CLAIM_TTL_SECONDS, context.now)
        self._rejected_namespaces = cachetools.TTLCache[str, None](_MAX_NAMESPACES, RESYNC_SECONDS, context.now)

    async def run(self) -> None:
        while True:
            delay_seconds = RESYNC_SECONDS
            if settings := self._context.settings.trees:
                try:
                    await self._install(settings)
                    await self._delete_released_volumes()
                except ApiError as error:
                    log.info("the tree cache cannot run, so each pod copies its own files: %s", error)
                    if not error.is_rejection:
                        delay_seconds = RETRY_SECONDS
            await asyncio.sleep(delay_seconds)

    async def _install(self, settings: TreeCacheSettings) -> None:
        kube, namespace = self._kube, self._context.settings.namespace
        policy = await kube.get(ADMISSION_POLICIES, None, NAME)
        owner = {"apiVersion": policy["apiVersion"], "kind": policy["kind"], "name": NAME}
        metadata = {"labels": _LABELS, "ownerReferences": [owner | {"uid": policy["metadata"]["uid"]}]}
        template = settings.daemon_set["template"]
        await kube.create(PODS, namespace, template | {"metadata": template["metadata"] | {"name": NAME}}, dry_run=True)
        body = {"metadata": metadata | {"name": NAME}, "spec": settings.daemon_set}
        await kube.apply(DAEMON_SETS, namespace, NAME, body)
        self._installation = _Installation(settings.host_path, metadata)

    async def _delete_released_volumes(self) -> None:
        """Their claims were deleted, usually with their namespaces."""
        selector = ",".join(f"{key}={value}" for key, value in _LABELS.items())
        async for volume in self._kube.list_items(VOLUMES, labelSelector=selector):
            if volume["status"].get("phase") == "Released":
                await self._kube.delete(VOLUMES, None, volume["metadata"]["name"], volume["metadata"]["uid"])

    def record_rejection(self, namespace: str, error: ApiError) -> None:
        log.info("pods in %s copy their own files, since the tree cache's volume is rejected: %s", namespace, error)
        self._rejected_namespaces[namespace] = None

    async def ensure_claim(self, namespace: str) -> bool:
        """Returns whether the namespace's pods can mount the claim now. Concurrent calls share their requests."""
        uid = self._context.namespaces.get(namespace)
        if not (self._installation and uid) or namespace in self._rejected_namespaces:
            return False
        if (check := self._checks.get(uid)) is None:
            check = asyncio.create_task(self._check_claim(self._installation, namespace, uid))
        if not check.done():
            self._checks[uid] = check  # restarts its TTL, so that a slow check is not repeated
        return await asyncio.shield(check)

    async def _check_claim(self, installation: _Installation, namespace: str, uid: str) -> bool:
        try:
            claim = await self._kube.find(CLAIMS, namespace, TREES_CLAIM)
            if claim is None:
                # The selector keeps the claim from binding to one of the cluster's own volumes.
                spec = _BINDING_FIELDS | {"resources": {"requests": _STORAGE}, "selector": {"matchLabels": _LABELS}}
                metadata = installation.metadata | {"name": TREES_CLAIM}
                claim = await self._kube.create(CLAIMS, namespace, {"metadata": metadata, "spec": spec})
            if not claim["spec"].get("volumeName"):
                claim = await self._bind_claim(installation, claim, uid)
        except ApiError as error:
            if error.is_rejection:
                self.record_rejection(namespace, error)
            return False
        is_bound = claim["spec"].get("volumeName") == _get_volume_name(claim) and claim["status"]["phase"] == "Bound"
        return is_bound and "deletionTimestamp" not in claim["metadata"]

    async def _bind_claim(self, installation: _Installation, claim: Json, namespace_uid: str) -> Json:
        """Creates its volume as a provisioner does. Waits briefly, since an unbound claim would delay a pod more."""
        reference = {field: claim["metadata"][field] for field in ("namespace", "name", "uid")}
        path = f"{installation.host_path}/{constants.TREE_VIEWS_DIRECTORY}/{namespace_uid}"
        host_path = {"path": path, "type": "DirectoryOrCreate"}
        spec = _BINDING_FIELDS | {"capacity": _STORAGE, "claimRef": reference, "hostPath": host_path}
        try:
            metadata = installation.metadata | {"name": _get_volume_name(claim)}
            await self._kube.create(VOLUMES, None, {"metadata": metadata, "spec": spec})
        except ApiError as error:
            if error.status != 409:
                raise
        for _ in range(BIND_POLL_COUNT):
            await asyncio.sleep(BIND_POLL_SECONDS)
            claim = await self._kube.get(CLAIMS, reference["namespace"], TREES_CLAIM)
            if claim["status"]["phase"] == "Bound":
                break
        return claim
