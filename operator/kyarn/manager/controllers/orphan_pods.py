"""Deletes the pods whose application or pool was deleted.

The garbage collector would delete most of them, but it can take half a minute to discover a newly installed kind.
"""

from kyarn.lifecycle.slot import DrainReason
from kyarn.manager.controllers.pod_provisioner import PodProvisioner
from kyarn.manager.informers.event_handlers import EventHandlers


class OrphanPodController:
    def __init__(self, event_handlers: EventHandlers, provisioner: PodProvisioner) -> None:
        self._event_handlers = event_handlers
        self._provisioner = provisioner

    async def reconcile(self) -> None:
        for slot in list(self._event_handlers.orphan_slots.values()):
            if not (slot.pod.deletion_requested or slot.pod.status.deletion_deadline):
                slot.drain(DrainReason.OWNER_DELETED)
                await self._provisioner.delete_pods([slot])
