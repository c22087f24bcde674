"""The state that only Hadoop applications have. The core rules update it through its `on_` hooks."""

import collections
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from kyarn.api import amrm
from kyarn.api.sidecar_protocol import DropCommand, HadoopMasterStatus, HoldCommand
from kyarn.lifecycle.rm_container import State

if TYPE_CHECKING:
    from kyarn.manager.state.application import RMApp
    from kyarn.manager.state.attempt import RMAppAttempt
    from kyarn.manager.state.container import RMContainer
    from kyarn.manager.state.slot import Slot

MAX_OFFERS_PER_POOL = 8


@dataclass
class HadoopRequests:
    """What a Hadoop master has requested since it registered. Each of its allocate calls has only the changes."""

    hosts_by_ask: dict[tuple[int, int], set[str]] = field(default_factory=dict)
    """The requested hosts, by (priority, request id)."""
    blacklisted_hosts: dict[str, str] = field(default_factory=dict)
    """The node of each blacklisted pod address."""


class HadoopState:
    """`RMApp.hadoop`. The public attributes are those of the current attempt."""

    def __init__(self, app: RMApp) -> None:
        self._app = app
        self._requests = HadoopRequests()
        self._unstopped_ids_by_slot: dict[str, set[str]] = {}
        self.offered_launch: str | None = None
        """The content of the master's launch Secret, if its pod does not mount it. Kept until the sidecar has it."""
        self.conf: str | None = None
        """The submitter's configuration, from the master's sidecar, which alone can read the Secret that has it."""
        self.held_containers: dict[str, bool] = {}
        """Whether each of the master's containers was started, by id, as the master's sidecar last reported.

        A Hadoop master does not list its containers when it registers again, so its sidecar keeps the list.
        """

    def get_requests(self, attempt: RMAppAttempt) -> HadoopRequests:
        """A temporary record if `attempt` is not registered, so that its rejected call changes nothing."""
        return self._requests if attempt.session and not attempt.ended else HadoopRequests()

    def expects_stop_call(self, slot: Slot) -> bool:
        """Whether the master has started a container in `slot` that it has neither stopped nor released."""
        return bool(self._unstopped_ids_by_slot.get(slot.uid))

    def on_attempt_start(self) -> None:
        self.offered_launch, self.conf, self.held_containers = None, None, {}

    def on_register(self) -> None:
        self._requests = HadoopRequests()
        self._sync_held_containers()

    def on_master_status(self, status: HadoopMasterStatus) -> None:
        unstarted_ids = set(status["unstarted"])
        self.conf = status["conf"]
        self.held_containers = {container_id: container_id not in unstarted_ids for container_id in status["held"]}
        self._sync_held_containers()

    def on_grant(self, container: RMContainer) -> None:
        self._send_to_master({"type": "hold", "id": container.id, "started": False})

    def on_launch(self, container: RMContainer) -> None:
        """Also called for a recovered container, which an earlier operator launched."""
        self._send_to_master({"type": "hold", "id": container.id, "started": True})

    def on_acknowledge(self, container: RMContainer) -> None:
        self._send_to_master({"type": "drop", "id": container.id})

    def on_start_call(self, slot_uid: str, container_id: str) -> None:
        self._unstopped_ids_by_slot.setdefault(slot_uid, set()).add(container_id)

    def on_stop(self, slot_uid: str, container_id: str) -> None:
        """The master has called stopContainers, or the container was aborted."""
        if unstopped_ids := self._unstopped_ids_by_slot.get(slot_uid):
            unstopped_ids.discard(container_id)

    def on_slot_removed(self, slot: Slot) -> None:
        self._unstopped_ids_by_slot.pop(slot.uid, None)

    def _send_to_master(self, command: HoldCommand | DropCommand) -> None:
        if (attempt := self._app.attempt) and attempt.master and (slot := attempt.master.slot):
            slot.sidecar.send(command)

    def _sync_held_containers(self) -> None:
        """Repeats the commands that the sidecar missed while it was disconnected, or before it hosted the master."""
        app = self._app
        if (session := app.session) is None:
            return
        containers = (*app.containers.values(), *app.completed.values())
        tasks = {container.id: container for container in containers if not container.is_master}
        for container_id in self.held_containers.keys() - tasks.keys() - session.missing_ids:
            self._send_to_master({"type": "drop", "id": container_id})
        for container in tasks.values():
            started = container.started or container.state is State.RUNNING
            if self.held_containers.get(container.id) not in {True, started}:
                self._send_to_master({"type": "hold", "id": container.id, "started": started})


class LaunchOffers:
    """The launch contexts of Hadoop applications that are being submitted. Each is kept by a pool of its namespace."""

    def __init__(self) -> None:
        self._offers_by_pool: dict[str, collections.deque[amrm.LaunchOffer]] = {}

    def add(self, pool_uid: str, offer: amrm.LaunchOffer) -> None:
        self._offers_by_pool.setdefault(pool_uid, collections.deque(maxlen=MAX_OFFERS_PER_POOL)).append(offer)

    def pop(self, pool_uid: str, application_id: str | None) -> amrm.LaunchOffer | None:
        offers = self._offers_by_pool.get(pool_uid) or collections.deque()
        if offer := next((offer for offer in offers if offer.application_id == application_id), None):
            offers.remove(offer)
        return offer

    def remove_pool(self, pool_uid: str) -> None:
        self._offers_by_pool.pop(pool_uid, None)
