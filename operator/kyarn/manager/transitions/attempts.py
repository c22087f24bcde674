"""RMAppAttempt's rules: allocates the master's container, and turns its state and its liveness into events."""

from kyarn.api import constants
from kyarn.api.status import MAX_DIAGNOSTICS, AttemptStatus, FinalStatus
from kyarn.lifecycle import rm_app, rm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.rm_attempt import FINAL, Event, State
from kyarn.manager.errors import InvalidResourceRequestException
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import resource_profiles, slot_matching
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.manager.state.resource import record_transition
from kyarn.manager.transitions import containers

_MONITORED_STATES = {State.ALLOCATED, State.LAUNCHED, State.RUNNING, State.FINISHING}
_DECIDED_STATES = {*FINAL, State.FINISHING}


def create_attempt(context: RMContext, app: RMApp) -> RMAppAttempt:
    number, now = app.status.attempt, context.now()
    attempt = app.attempts[number] = RMAppAttempt(
        namespace=app.namespace,
        # The UID keeps the name from colliding with an attempt of an earlier application of the same name.
        name=f"{constants.shorten_name(app.name, 230)}-{app.uid[:6]}-{number}",
        uid="",
        number=number,
        status=AttemptStatus(attempt_id=str(app.get_attempt_id(number))),
        last_heartbeat_time=now,
    )
    if app.hadoop:
        app.hadoop.on_attempt_start()
    record_transition(attempt.status, now)
    attempt.fire_event(Event.START, now)
    if app.master.mode == "Unmanaged":
        attempt.fire_event(Event.ATTEMPT_ADDED, now, State.LAUNCHED_UNMANAGED_SAVING)
        attempt.fire_event(Event.ATTEMPT_NEW_SAVED, now)
    else:
        attempt.fire_event(Event.ATTEMPT_ADDED, now, State.SCHEDULED)
    return attempt


def advance_attempt(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> Deadline:
    """The master's exit is applied before a kill, so that a result is never discarded."""
    if attempt.status.state is State.SCHEDULED:
        _allocate_master(context, app, attempt)
    if attempt.master and not attempt.ended:
        _apply_master_state(context, app, attempt, attempt.master)
    if app.stored.state is rm_app.State.KILLING:
        kill_attempt(context, attempt, app.status.diagnostics)
    deadline = _expire_if_unresponsive(context, app, attempt) if attempt.status.state in _MONITORED_STATES else NEVER
    if attempt.ended:
        attempt.session = attempt.master_ask = None
    if app.hadoop and attempt.status.state not in {State.SCHEDULED, State.ALLOCATED}:
        app.hadoop.offered_launch = None  # the sidecar has it, or the attempt has ended
    return deadline


def register_master(context: RMContext, attempt: RMAppAttempt) -> None:
    if attempt.status.state is State.ALLOCATED:
        attempt.fire_event(Event.LAUNCHED, context.now())
    attempt.fire_event(Event.REGISTERED, context.now())


def unregister_master(
    context: RMContext, app: RMApp, attempt: RMAppAttempt, final_status: FinalStatus, diagnostics: str | None
) -> None:
    now = context.now()
    attempt.fire_event(Event.UNREGISTERED, now, State.FINISHED if app.master.mode == "Unmanaged" else State.FINISHING)
    _set_outcome(attempt, now, final_status, diagnostics)


def fail_on_request(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    if attempt.status.state not in _DECIDED_STATES:
        _fail_attempt(context, attempt, Event.FAIL, "Attempt failed by user.")
        app.enqueue()


def kill_attempt(context: RMContext, attempt: RMAppAttempt, diagnostics: str | None) -> None:
    if attempt.status.state not in _DECIDED_STATES:
        attempt.fire_event(Event.KILL, context.now())
        _set_outcome(attempt, context.now(), "KILLED", diagnostics)


def _fail_attempt(context: RMContext, attempt: RMAppAttempt, event: Event, diagnostics: str) -> None:
    attempt.fire_event(event, context.now())
    _set_outcome(attempt, context.now(), "FAILED", diagnostics)


def _set_outcome(attempt: RMAppAttempt, now: float, final_status: FinalStatus, diagnostics: str | None) -> None:
    attempt.status.final_status = final_status
    attempt.status.diagnostics = diagnostics[:MAX_DIAGNOSTICS] if diagnostics else None
    attempt.status.finish_time = timestamps.format_timestamp(now)


def _create_master_ask(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    if app.hadoop and (pooled := resource_profiles.take_pooled_master_template(context, app)):
        template, app.hadoop.offered_launch = pooled
    else:
        template = resource_profiles.render_master_template(context, app)
    attempt.master_ask = PendingAsk(count=1, template=template, is_master=True, requested_at=context.now())
    attempt.prestart_asks = resource_profiles.build_prestart_asks(context, app) if attempt.number == 1 else []


def _allocate_master(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    """Asks for the master's container, and grants it once a slot is ready."""
    if attempt.master_ask is None:
        try:
            _create_master_ask(context, app, attempt)
        except InvalidResourceRequestException as error:
            attempt.launch_error = str(error)
    if attempt.launch_error:
        attempt.status.exit_status = ExitStatus.INVALID
        diagnostics = f"The master could not be launched. {attempt.launch_error}"
        _fail_attempt(context, attempt, Event.LAUNCH_FAILED, diagnostics)
        return
    for ask, slot in slot_matching.match_ready_slots(context, app):
        if not ask.is_master:
            continue
        attempt.master, attempt.master_ask = containers.grant_container(context, app, attempt, ask, slot), None
        slot.reserve_for_master(attempt.number)
        if app.hadoop and app.hadoop.offered_launch:
            # Before the grant is stored, since the next operator would not have the offer.
            containers.send_assignment(context, app, slot)
        status, attempt.last_heartbeat_time = attempt.status, context.now()
        status.master_container_id, status.pod_name, status.pod_uid = attempt.master.id, slot.name, slot.uid
        status.node, status.host = slot.node, slot.host
        attempt.fire_event(Event.CONTAINER_ALLOCATED, context.now(), State.ALLOCATED_SAVING)
        attempt.fire_event(Event.ATTEMPT_NEW_SAVED, context.now())


def _apply_master_state(context: RMContext, app: RMApp, attempt: RMAppAttempt, master: RMContainer) -> None:
    status, result, now = attempt.status, master.exit, context.now()
    sidecar_has_launch = master.state is rm_container.State.RUNNING and master.launch_command is None
    if status.state is State.ALLOCATED and (master.started or sidecar_has_launch):
        attempt.fire_event(Event.LAUNCHED, now)
    succeeded = result is not None and result.exit_status == ExitStatus.SUCCESS
    if app.master.mode == "Command":
        if (master.started or succeeded) and status.state is not State.RUNNING:
            register_master(context, attempt)
        if succeeded:
            unregister_master(context, app, attempt, "SUCCEEDED", None)
    if result is None:
        return

    status.exit_status = result.exit_status
    if master.slot and not master.requested_exit:
        master.slot.set_pod_retention(retain=True)
    exit_description = containers.describe_exit(master)
    if status.state is State.FINISHING:
        attempt.fire_event(Event.CONTAINER_FINISHED, now)
        if result.exit_status == ExitStatus.INVALID and status.final_status == "SUCCEEDED":
            status.final_status = "FAILED"  # for a command that ran, INVALID means that its outputs were not stored
        if not succeeded:
            line = f"After the master had finished, {exit_description}"
            status.diagnostics = f"{status.diagnostics}\n{line}" if status.diagnostics else line
    elif succeeded:
        diagnostics = "The master exited with exit status 0 but did not call finish, which Protocol mode requires."
        _fail_attempt(context, attempt, Event.CONTAINER_FINISHED, diagnostics)
    else:
        _fail_attempt(context, attempt, Event.CONTAINER_FINISHED, f"The master's {exit_description}")


def _expire_if_unresponsive(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> Deadline:
    """YARN's AMLivelinessMonitor. In Command mode, the sidecar's pings count as the master's."""
    now, expiry_seconds = context.now(), app.master.liveness_expiry_seconds
    start_time = context.get_liveness_start_time(attempt.last_heartbeat_time)
    if app.master.mode == "Command" and attempt.master and attempt.master.slot:
        start_time = max(start_time, attempt.master.slot.sidecar.last_heartbeat_time)
    if now < start_time + expiry_seconds:
        return start_time + expiry_seconds
    if attempt.status.state is State.FINISHING:
        attempt.fire_event(Event.EXPIRE, now)
    else:
        event = Event.LAUNCH_FAILED if attempt.status.state is State.ALLOCATED else Event.EXPIRE
        subject = "The master's sidecar" if app.master.mode == "Command" else "The master"
        diagnostics = f"{subject} expired: no ping for {expiry_seconds} s (master.livenessExpirySeconds)."
        _fail_attempt(context, attempt, event, diagnostics)
        attempt.status.exit_status = ExitStatus.INVALID
    return NEVER
