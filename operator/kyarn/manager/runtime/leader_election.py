"""Leader election with a Lease.

The client library's elector cannot release a lease, and cannot tell whether it still holds one after the process was
suspended.
"""

import asyncio
import logging
import os
import time
import uuid
from datetime import UTC, datetime

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.kube.async_client import (
    LEASES,
    PODS,
    ApiError,
    AsyncKubeClient,
    build_add_operation,
    build_metadata_pointer,
    build_test_operation,
)

log = logging.getLogger(__name__)

LEASE_NAME = "kyarn"
LEASE_SECONDS = 12
RENEW_DEADLINE_SECONDS = 10
"""How long after sending a renewal the leader may write. The rest of LEASE_SECONDS covers requests in flight."""
RENEW_SECONDS = 2
MAX_LOOP_STALL_SECONDS = 20
"""If the event loop is blocked for this long, renewals stop and the lease expires."""
POLL_SECONDS = 0.3
_LABEL_PATH = build_metadata_pointer("labels", constants.LEADER_LABEL)


def _read_boot_time() -> float:
    # Unlike CLOCK_MONOTONIC, this clock advances while the machine is suspended.
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def _format_current_time() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class LeaderElector:
    def __init__(self, kube: AsyncKubeClient, namespace: str) -> None:
        self._kube = kube
        self._namespace = namespace
        self._pod_name = os.environ.get("KYARN_POD")
        # A pod runs one operator process at a time, so a restarted process need not wait for its own lease to expire.
        self._identity = self._pod_name or str(uuid.uuid4())
        self._valid_until = self._loop_alive_at = 0.0
        self._ended = False
        self.is_standby = False

    def is_leader(self) -> bool:
        return not self._ended and _read_boot_time() < self._valid_until

    async def _claim_lease(self, lease: Json | None) -> None:
        sent_at, now = _read_boot_time(), _format_current_time()
        spec = {
            "holderIdentity": self._identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "acquireTime": now,
            "renewTime": now,
            "leaseTransitions": lease["spec"].get("leaseTransitions", 0) + 1 if lease else 0,
        }
        if lease is None:
            await self._kube.create(LEASES, self._namespace, {"metadata": {"name": LEASE_NAME}, "spec": spec})
        else:
            operations = [
                build_test_operation("/metadata/resourceVersion", lease["metadata"]["resourceVersion"]),
                build_add_operation("/spec", spec),
            ]
            await self._kube.patch(LEASES, self._namespace, LEASE_NAME, operations=operations)
        self._valid_until = sent_at + RENEW_DEADLINE_SECONDS

    async def acquire_lease(self) -> None:
        """Wait until this process holds the lease.

        Another holder's lease has expired once this process has seen it unchanged for its duration. The clocks of
        different machines are never compared.
        """
        observed_spec, observed_at, last_logged_error = None, 0.0, None
        while not self.is_leader():
            try:
                lease = await self._kube.find(LEASES, self._namespace, LEASE_NAME)
                spec = lease["spec"] if lease else {}
                if spec != observed_spec:
                    observed_spec, observed_at = spec, _read_boot_time()
                vacant = spec.get("holderIdentity") in {None, "", self._identity}
                if vacant or _read_boot_time() - observed_at > spec.get("leaseDurationSeconds", LEASE_SECONDS):
                    await self._claim_lease(lease)
                    continue
                self.is_standby = True
            except ApiError as error:
                if error.status not in {409, 422} and last_logged_error != (last_logged_error := str(error)):
                    log.warning("cannot reach the lease: %s", error)
            await asyncio.sleep(POLL_SECONDS)
        log.info("leading, as %s", self._identity)

    async def _patch_lease(self, kube: AsyncKubeClient, field: str, value: str) -> None:
        operations = [
            build_test_operation("/spec/holderIdentity", self._identity),
            build_add_operation(f"/spec/{field}", value),
        ]
        await kube.patch(LEASES, self._namespace, LEASE_NAME, operations=operations)

    async def renew_lease(self) -> None:
        """Renew the lease, and return when it is lost.

        A renewal takes several event loop iterations, and the main loop's iterations are longest while all sidecars
        reconnect. Losing the lease then would make them all reconnect again. So renewals run in a separate thread, for
        as long as the main loop keeps updating `_loop_alive_at`.
        """
        renewal_task = asyncio.create_task(asyncio.to_thread(lambda: asyncio.run(self._run_renewals())))
        while not renewal_task.done():
            self._loop_alive_at = _read_boot_time()
            await asyncio.wait([renewal_task], timeout=RENEW_SECONDS)
        renewal_task.result()

    async def _run_renewals(self) -> None:
        kube = AsyncKubeClient(self._kube.configuration)  # a client is bound to one event loop
        try:
            while self.is_leader() and _read_boot_time() < self._loop_alive_at + MAX_LOOP_STALL_SECONDS:
                sent_at = _read_boot_time()
                try:
                    async with asyncio.timeout(min(2 * RENEW_SECONDS, self._valid_until - sent_at)):
                        await self._patch_lease(kube, "renewTime", _format_current_time())
                except (ApiError, TimeoutError) as error:
                    log.warning("the lease was not renewed: %r", error)
                    if isinstance(error, ApiError) and error.status in {404, 422}:
                        break
                    await asyncio.sleep(POLL_SECONDS)
                    continue
                if self.is_leader():
                    self._valid_until = sent_at + RENEW_DEADLINE_SECONDS
                    await asyncio.sleep(RENEW_SECONDS)
        finally:
            self._ended = True
            await kube.close()

    async def release_lease(self) -> None:
        """Clear the lease's holder, so that the next leader need not wait for it to expire."""
        if self.is_leader():
            self._ended = True
            try:
                await asyncio.wait_for(self._patch_lease(self._kube, "holderIdentity", ""), RENEW_SECONDS)
            except (ApiError, TimeoutError) as error:
                log.warning("the lease was not released: %r", error)

    async def set_leader_label(self) -> None:
        """Move the label that the Service selects to this pod. Readiness cannot select it: a standby is ready too."""
        if self._pod_name is None:
            return
        labelled_pods = [
            pod["metadata"]["name"]
            async for pod in self._kube.list_items(PODS, self._namespace, labelSelector=constants.LEADER_LABEL)
        ]
        changes = {name: {"op": "remove", "path": _LABEL_PATH} for name in labelled_pods} | {
            self._pod_name: build_add_operation(_LABEL_PATH, "true")
        }
        results = await asyncio.gather(
            *(self._kube.patch(PODS, self._namespace, name, operations=[step]) for name, step in changes.items()),
            return_exceptions=True,
        )
        for error in results:
            if isinstance(error, BaseException) and not (isinstance(error, ApiError) and error.status == 404):
                raise error
