"""Rebuilds an application's containers after a restart, and completes those that were lost meanwhile."""

from kyarn.api.ids import ContainerId
from kyarn.lifecycle import rm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.rm_attempt import State
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import resource_profiles
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.transitions import accounting, containers


def _mark_logs_incomplete(app: RMApp, pod_description: str) -> None:
    app.status.logs_lost = app.status.logs_lost or "TIME_OUT"
    app.status.log_aggregation_diagnostics = (
        f"{pod_description} was deleted while the operator was down, so its last logs may be missing."
    )


def recover_attempt(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    """Rebuilds the master's container from a stored attempt."""
    status = attempt.status
    attempt.last_heartbeat_time = context.now()
    slot = app.slots.get(status.pod_uid or "")
    if slot:
        slot.reserve_for_master(attempt.number)
        exited_by_itself = attempt.ended and status.state is not State.KILLED and status.exit_status is not None
        slot.set_pod_retention(retain=exited_by_itself)
    if attempt.ended or status.master_container_id is None:
        return
    template = resource_profiles.render_master_template(context, app)
    attempt.master = master = RMContainer(
        id=status.master_container_id,
        attempt_number=attempt.number,
        slot=slot,
        is_master=True,
        resources=template.resources,
        accounted_at=accounting.get_recovery_time(context, app, timestamps.parse_timestamp(status.transitions[0].time)),
        template=template if status.state is State.ALLOCATED else None,
    )
    containers.recover_container(app, master)
    if slot is None:
        _mark_logs_incomplete(app, f"Pod {status.pod_name}")
        containers.complete_container(context, app, master, ContainerExit(ExitStatus.ABORTED, "Its pod was deleted."))
    elif status.state is State.ALLOCATED:
        master.state = rm_container.State.ACQUIRED  # it is launched again; a sidecar ignores a repeated launch


def has_unreported_slots(app: RMApp) -> bool:
    """Whether a recovered slot may be running a container that this operator has no record of."""
    return any(slot.awaits_first_status and slot.retired_at is None for slot in app.slots.values())


def complete_missing_container(context: RMContext, app: RMApp, container_id: str, result: ContainerExit) -> None:
    """Completes a container that the master has listed and no sidecar has reported."""
    attempt_number = ContainerId.parse(container_id).attempt.number
    container = RMContainer(id=container_id, attempt_number=attempt_number, slot=None)
    app.completed_missing_ids.add(container_id)
    containers.recover_container(app, container)
    containers.complete_container(context, app, container, result)


def complete_missing_containers(context: RMContext, app: RMApp) -> None:
    """Does nothing while a sidecar may still report them."""
    if (session := app.session) and session.missing_ids and not has_unreported_slots(app):
        result = ContainerExit(ExitStatus.ABORTED, "It was lost while the operator was down.")
        for container_id in sorted(session.missing_ids):
            if container_id in session.started_missing_ids:
                _mark_logs_incomplete(app, f"The pod of {container_id}")
            complete_missing_container(context, app, container_id, result)
