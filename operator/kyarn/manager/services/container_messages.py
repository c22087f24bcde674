"""Converts an RMContainer to the messages of the JSON API."""

from kyarn.api import amrm
from kyarn.lifecycle.rm_container import State
from kyarn.manager.state.container import RMContainer
from kyarn.manager.transitions import containers


def build_container(container: RMContainer) -> amrm.ContainerMessage:
    slot = container.slot
    return amrm.ContainerMessage(
        id=container.id,
        host=slot.host if slot else "",
        port=slot.sidecar.port if slot else 0,
        node=(slot.node or "") if slot else "",
        pod=slot.name if slot else "",
        priority=container.priority,
        request_id=container.request_id,
        profile=container.profile,
        resources=container.resources,
        label=container.label,
    )


def build_container_status(container: RMContainer) -> amrm.ContainerStatusMessage:
    result = container.exit
    return amrm.ContainerStatusMessage(
        id=container.id,
        state="COMPLETE" if result else "RUNNING" if container.state is State.RUNNING else "NEW",
        label=container.label,
        exit_status=result.exit_status if result else None,
        diagnostics=containers.describe_exit(container) if result else "",
        memory_bytes=container.memory_bytes,
        cpu_seconds=container.cpu_seconds,
    )
