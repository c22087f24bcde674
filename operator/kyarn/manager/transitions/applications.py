"""RMApp's rules: admission, kill, lifetime and retries. They react to an attempt only once its state is stored."""

from kyarn import tokens
from kyarn.api.status import MAX_DIAGNOSTICS, Condition, FailedAttempt, FinalStatus
from kyarn.lifecycle import retry_policy, rm_attempt
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.rm_app import MACHINE, Event, State
from kyarn.manager.errors import InvalidResourceRequestException
from kyarn.manager.runtime import timestamps
from kyarn.manager.scheduling import queue_admission, resource_profiles
from kyarn.manager.state import metrics
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import IMMEDIATELY, NEVER, Deadline
from kyarn.manager.state.resource import record_transition
from kyarn.manager.transitions import attempts, task_counts

MAX_LISTED_FAILURES = 100
BACKOFF_RESET_SECONDS = 600
"""A failure at least this long after the previous one resets the back-off."""
MAX_MESSAGE_LENGTH = 1000
SIGNED_ID_SECONDS = 24 * 3600
"""A Hadoop client uploads its files between getting an id and submitting."""


def advance_application(context: RMContext, app: RMApp) -> Deadline:
    now = context.now()
    if app.status.state is State.NEW:
        _submit_application(context, app)
    if app.ended:
        return NEVER
    deadline = queue_admission.apply_spec_changes(context, app)
    if attempt := app.attempt:
        _apply_attempt_state(context, app, attempt)
    if reason := get_kill_reason(app, now):
        app.status.diagnostics = reason
        app.fire_event(Event.KILL, now)
        deadline = IMMEDIATELY
    if app.attempt is None and app.status.state is State.KILLING:
        app.fire_event(Event.ATTEMPT_KILLED, now)
        _end_application(context, app, "KILLED", "Killed", app.status.diagnostics)
    return min(deadline, _get_lifetime_end(app))


def handle_internal_error(context: RMContext, app: RMApp, error: Exception) -> None:
    """Running work continues, since the error may be transient. Its text is only logged: it may name another tenant."""
    status, now = app.status, context.now()
    message = f"The operator failed to process it ({type(error).__name__}); the operator's log has the traceback."
    if status.state is State.NEW:
        app.spec_error = message
        _submit_application(context, app)
    elif status.state is State.SUBMITTED:
        _reject_application(context, app, message)
    elif (reason := get_kill_reason(app, now)) or status.state is State.KILLING:
        if reason:
            app.fire_event(Event.KILL, now)
        if app.attempt:
            attempts.kill_attempt(context, app.attempt, reason or status.diagnostics)
        app.fire_event(Event.ATTEMPT_KILLED, now)
        _end_application(context, app, "KILLED", "Killed", reason or status.diagnostics)
    elif status.state in {State.ACCEPTED, State.RUNNING}:
        status.diagnostics = message


def start_attempt_if_due(context: RMContext, app: RMApp) -> Deadline:
    """Creates the current attempt once its number is stored and its back-off has elapsed."""
    status = app.status
    if app.attempt or status.state not in {State.ACCEPTED, State.RUNNING} or app.stored.attempt != status.attempt:
        return NEVER
    if (
        status.next_attempt_time
        and (start_time := timestamps.parse_timestamp(status.next_attempt_time)) > context.now()
    ):
        return start_time
    attempt = attempts.create_attempt(context, app)
    if status.state is State.RUNNING:
        # Deleting one takes more permissions than the role `edit` has.
        attempt.launch_error = "Its AppAttempt was deleted."
    return IMMEDIATELY


def _submit_application(context: RMContext, app: RMApp) -> None:
    status, now = app.status, context.now()
    record_transition(status, now)
    status.queue = None if app.spec_error else app.spec.queue
    signed_id, signed_id_error = _verify_signed_id(context, app)
    status.application_id = signed_id or str(context.create_application_id())
    context.apps_by_id[status.application_id] = app
    if not context.settings.store or (app.spec.logs and app.spec.logs.policy == "None"):
        status.log_aggregation_status = "DISABLED"
    app.fire_event(Event.START, now)
    app.fire_event(Event.APP_NEW_SAVED, now)
    if reason := app.spec_error or signed_id_error or _find_rejection(context, app):
        _reject_application(context, app, reason)
        return
    app.fire_event(Event.APP_ACCEPTED, now)
    status.attempt = 1
    queue_admission.add_to_scheduler(context, app)
    app.add_kubernetes_event("Normal", "Accepted", f"Accepted as {status.application_id} in queue {app.spec.queue}")


def _verify_signed_id(context: RMContext, app: RMApp) -> tuple[str | None, str | None]:
    """Returns the application id that a Hadoop client was issued, or why spec.hadoop.signedId is rejected."""
    if app.spec.hadoop is None:
        return None, None
    try:
        claims = tokens.verify_token(context.keys.get_accepted_keys("ids"), app.spec.hadoop.signed_id, app.created_at)
    except tokens.InvalidTokenError:
        return None, f"spec.hadoop.signedId is invalid or expired (valid for {SIGNED_ID_SECONDS // 3600} h)"
    if claims["ns"] != app.namespace_uid:
        return None, f"spec.hadoop.signedId was issued for a namespace other than {app.namespace}"
    if context.apps_by_id.get(claims["id"], app) is not app:
        return None, f"application id {claims['id']} is already in use"
    return claims["id"], None


def _find_rejection(context: RMContext, app: RMApp) -> str | None:
    try:
        resource_profiles.check_templates(context, app)
    except InvalidResourceRequestException as error:
        return str(error)
    return queue_admission.find_rejection(context, app)


def _reject_application(context: RMContext, app: RMApp, reason: str) -> None:
    app.fire_event(Event.APP_REJECTED, context.now())
    _end_application(context, app, "FAILED", "Rejected", f"Rejected: {reason}")


def _get_lifetime_end(app: RMApp) -> Deadline:
    if MACHINE.has_arc(app.status.state, Event.KILL) and (lifetime := queue_admission.get_lifetime(app)):
        # creationTimestamp is truncated to seconds. The extra second gives the application its full lifetime.
        return app.created_at + 1 + lifetime.seconds
    return NEVER


def get_kill_reason(app: RMApp, now: float) -> str | None:
    """Why the application is to be killed now, if it is."""
    if not MACHINE.has_arc(app.status.state, Event.KILL):
        return None
    if app.spec_error:
        return f"Killed because its spec cannot be used: {app.spec_error}"
    if app.spec.kill:
        return "Killed on request (spec.kill)."
    if app.deleting:
        return "Killed because it is being deleted."
    if now >= _get_lifetime_end(app) and (lifetime := queue_admission.get_lifetime(app)):
        field = "spec.lifetimeSeconds"
        if app.scheduler_app and lifetime.source != "lifetimeSeconds":
            field = f"{lifetime.source} of queue {app.scheduler_app.queue.name}"
        return f"Killed because its lifetime of {lifetime.seconds} s is over ({field})."
    return None


def _apply_attempt_state(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    status, now, stored = app.status, context.now(), attempt.stored
    status.tracking_url = attempt.status.tracking_url
    if stored.has_registered and status.state is State.ACCEPTED:
        app.fire_event(Event.ATTEMPT_REGISTERED, now)
        if attempt.number == 1:
            metrics.START_LATENCY.observe(now - timestamps.parse_timestamp(status.transitions[0].time))
        status.diagnostics = status.next_attempt_time = None
        message = f"{attempt.status.attempt_id} is running on {attempt.status.host}"
        app.add_kubernetes_event("Normal", "Running", message)

    if stored.state in {rm_attempt.State.FINISHING, rm_attempt.State.FINISHED}:
        if status.state is not State.FINISHING:
            app.fire_event(Event.ATTEMPT_UNREGISTERED, now)
            status.final_status, status.diagnostics = stored.final_status, stored.diagnostics
        if stored.state is rm_attempt.State.FINISHED:
            app.fire_event(Event.ATTEMPT_FINISHED, now)
            reason = "Succeeded" if stored.final_status == "SUCCEEDED" else "MasterReportedFailure"
            _end_application(context, app, stored.final_status, reason, stored.diagnostics)
    elif stored.state is rm_attempt.State.KILLED:
        app.fire_event(Event.ATTEMPT_KILLED, now)
        _end_application(context, app, "KILLED", "Killed", status.diagnostics)
    elif stored.state is rm_attempt.State.FAILED:
        _handle_attempt_failure(context, app, attempt)


def _should_retry(app: RMApp, now: float) -> bool:
    failures = [
        retry_policy.AttemptFailure(failure.exit_status, timestamps.parse_timestamp(failure.time))
        for failure in app.status.failed_attempts
    ]
    failures += [retry_policy.AttemptFailure(1, now)] * app.status.earlier_failures
    return app.master.mode != "Unmanaged" and retry_policy.should_retry(
        failures,
        max_attempts=app.spec.max_attempts,
        validity_seconds=app.spec.attempt_failures_validity_seconds,
        now=now,
    )


def _record_failure(app: RMApp, attempt: RMAppAttempt, now: float) -> None:
    status, exit_status = app.status, attempt.status.exit_status
    status.failed_attempts.append(
        FailedAttempt(
            attempt=attempt.number,
            exit_status=ExitStatus.INVALID if exit_status is None else exit_status,
            time=attempt.status.finish_time or timestamps.format_timestamp(now),
        )
    )
    if len(status.failed_attempts) > MAX_LISTED_FAILURES:
        # Failures that do not count are dropped first, to keep the times that a validity window needs.
        older = status.failed_attempts[:-10]
        dropped = next(
            (failure for failure in older if not retry_policy.counts_toward_max_attempts(failure.exit_status)), older[0]
        )
        status.failed_attempts.remove(dropped)
        validity_seconds = app.spec.attempt_failures_validity_seconds
        if validity_seconds and now - timestamps.parse_timestamp(dropped.time) > validity_seconds:
            status.earlier_failures = 0
        else:
            status.earlier_failures += retry_policy.counts_toward_max_attempts(dropped.exit_status)


def _count_consecutive_failures(app: RMApp) -> int:
    times = [timestamps.parse_timestamp(failure.time) for failure in app.status.failed_attempts]
    count = 1
    while count < len(times) and times[-count] - times[-count - 1] < BACKOFF_RESET_SECONDS:
        count += 1
    return count


def _handle_attempt_failure(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    status, now = app.status, context.now()
    _record_failure(app, attempt, now)
    metrics.ATTEMPTS_FAILED.inc()
    failure = f"Attempt {attempt.number} failed. {attempt.status.diagnostics}"
    app.add_kubernetes_event("Warning", "AttemptFailed", _get_first_line(failure))
    if not _should_retry(app, now):
        app.fire_event(Event.ATTEMPT_FAILED, now, State.FAILED)
        is_unmanaged = app.master.mode == "Unmanaged"
        limit = "an Unmanaged master has one" if is_unmanaged else f"maxAttempts: {app.spec.max_attempts}"
        diagnostics = f"Attempt {attempt.number}, the last ({limit}), failed. {attempt.status.diagnostics}"
        _end_application(context, app, "FAILED", "AttemptsExhausted", diagnostics)
    elif status.state is State.KILLING:
        app.fire_event(Event.ATTEMPT_FAILED, now, State.KILLED)
        _end_application(context, app, "KILLED", "Killed", f"{status.diagnostics}\n{failure}")
    else:
        app.fire_event(Event.ATTEMPT_FAILED, now, State.ACCEPTED)
        status.attempt += 1
        delay_seconds = retry_policy.get_backoff_seconds(_count_consecutive_failures(app))
        status.next_attempt_time = timestamps.format_timestamp(now + delay_seconds)
        status.diagnostics = f"Attempt {status.attempt} starts at {status.next_attempt_time}. {failure}"
        status.tracking_url = None
        if not app.keeps_containers:
            status.progress = 0


def _get_first_line(text: str) -> str:
    return text.partition("\n")[0][:MAX_MESSAGE_LENGTH]


def _end_application(
    context: RMContext, app: RMApp, final_status: FinalStatus, reason: str, diagnostics: str | None
) -> None:
    status, succeeded = app.status, final_status == "SUCCEEDED"
    extra_lines = [status.oom_diagnostics, None if succeeded else app.launch_rejection]
    truncated = (diagnostics or "")[: MAX_DIAGNOSTICS - 2 * MAX_MESSAGE_LENGTH]
    diagnostics = "\n".join(filter(None, [truncated, *extra_lines]))
    task_counts.mark_stopped(app)
    app.unstored_file_versions.clear()
    app.launched_labels.clear()
    status.final_status, status.diagnostics = final_status, diagnostics[:MAX_DIAGNOSTICS] if diagnostics else None
    status.finish_time, status.next_attempt_time = timestamps.format_timestamp(context.now()), None
    metrics.APPLICATIONS_ENDED.labels(final_status).inc()
    if succeeded:
        status.progress = 100
    message = _get_first_line(diagnostics or f"The application ended with {final_status}.")
    status.conditions = [
        Condition(
            type="Complete" if succeeded else "Failed",
            status="True",
            reason=reason,
            message=message,
            last_transition_time=status.finish_time,
        )
    ]
    app.add_kubernetes_event("Normal" if succeeded else "Warning", reason, message)
