"""Formats an application's status: why it is pending or why it failed, and which commands to run next."""

import signal
import textwrap
from collections.abc import Iterable, Iterator, Sequence

from kyarn.api.constants import Json
from kyarn.api.task_indexes import get_instance_parameters
from kyarn.cli.cluster_options import format_command_line
from kyarn.cli.output import format_duration, format_size, get_elapsed_seconds, strip_control_characters
from kyarn.cli.task_counts import format_counts_table, format_totals
from kyarn.client.models import Application, Attempt
from kyarn.lifecycle.exit_status import ExitStatus, describe_exit_status

MAX_PRINTED_FAILURES = 5
_NEW_STATE_TIMEOUT_SECONDS = 5
_SIGKILL = 9  # the signal module does not define it on Windows


def format_headline(app: Application) -> str:
    elapsed = format_duration(
        get_elapsed_seconds(app.raw["metadata"]["creationTimestamp"], app.get_status_field("finishTime"))
    )
    if app.ended:
        verb = {"SUCCEEDED": "succeeded", "KILLED": "was killed"}.get(app.final_status, "failed")
        return f"{app.name} {verb} after {elapsed}"
    if app.state in ("NEW", "NEW_SAVING", "SUBMITTED", "ACCEPTED"):
        return f"{app.name} is waiting to start ({elapsed})"
    return f"{app.name} is {'running' if app.state == 'RUNNING' else 'ending'} ({elapsed})"


def format_progress(app: Application) -> str:
    """Formats the application's state as one line, for a StatusLine."""
    text = format_headline(app)
    if counts := app.task_counts:
        text += f": {format_totals(counts)}"
    first_line = next(iter(get_cause(app).splitlines()), "")
    return f"{text}: {first_line}" if first_line else text


def format_report(app: Application, attempts: Sequence[Attempt]) -> str:
    """Formats the output of `kyarn status`."""
    spec, usage = app.raw["spec"], app.get_status_field("usage")
    last_attempt = attempts[-1] if attempts else None
    log_status = (app.get_status_field("logAggregationStatus"), app.get_status_field("logAggregationDiagnostics"))
    fields = {
        "Id": app.id,
        "Namespace": app.namespace,
        "Queue": app.get_status_field("queue", spec.get("queue")),
        "Move": app.get_status_field("moveRefusal"),
        "Priority": spec.get("priority") or None,
        "State": f"{app.state}, final status {app.final_status}" if app.ended else app.state,
        "Progress": f"{app.progress}%",
        "Attempt": last_attempt and last_attempt.number,
        "Master": last_attempt and _format_master_location(last_attempt),
        "Tracking URL": app.get_status_field("trackingUrl"),
        "Usage": usage and usage.get("peakMemoryBytes") and _format_usage(usage, ended=app.ended),
        "Logs": ": ".join(filter(None, log_status)),
    }
    parts = ["\n".join(f"{name + ':':<14}{value}" for name, value in fields.items() if value)]
    if counts := app.task_counts:
        parts.append(format_counts_table(counts))
    return strip_control_characters("\n\n".join([*parts, format_summary(app)]))


def _format_master_location(attempt: Attempt) -> str | None:
    if not attempt.pod:
        return None
    return f"pod {attempt.pod} on {attempt.node}" if attempt.node else f"pod {attempt.pod}"


def format_summary(app: Application) -> str:
    """Formats the headline, the cause of a failure or a delay, and the suggested next commands."""
    lines = [f"{format_headline(app)}."]
    if cause := get_cause(app):
        lines.append(textwrap.indent(cause, "  "))
    lines += _format_task_failures(app)
    if commands := [f"  {format_command_line(command)}" for command in _list_next_commands(app)]:
        lines += ["", "Next:", *commands]
    return strip_control_characters("\n".join(lines))


def get_cause(app: Application) -> str:
    """Returns why the application is pending or why it ended, or an empty string."""
    creation_time = app.raw["metadata"]["creationTimestamp"]
    if app.state == "NEW" and get_elapsed_seconds(creation_time) > _NEW_STATE_TIMEOUT_SECONDS:
        return "The operator has not processed it. An administrator can check `kubectl -n kyarn-system get pods`."
    return _remove_quoted_failure(app.diagnostics, app.get_status_field("taskFailures") or ()).strip()


def _remove_quoted_failure(diagnostics: str, failures: Iterable[Json]) -> str:
    """The built-in master's diagnostics end with a copy of one of `failures`, which are all printed separately."""
    for failure in failures:
        first_line = failure.get("diagnostics", "").partition("\n")[0]
        preceding_text, quote, _ = diagnostics.partition(f"{failure['task']}/{failure['index']}: {first_line}".rstrip())
        if quote:
            return preceding_text.rpartition("\n")[0]
    return diagnostics


def _format_usage(usage: Json, *, ended: bool) -> str:
    totals = f"peak memory {format_size(usage.get('peakMemoryBytes', 0))}, {usage.get('cpuSeconds', 0):.0f} CPU seconds"
    if ended:
        return totals
    return f"{usage.get('containers', 0)} containers, memory {format_size(usage.get('memoryBytes', 0))}, {totals}"


def _format_task_failures(app: Application) -> Iterator[str]:
    tasks = {task["name"]: task for task in app.raw["spec"].get("tasks", ())}
    failures = sorted(app.get_status_field("taskFailures", []), key=lambda failure: (failure["task"], failure["index"]))
    for failure in failures[:MAX_PRINTED_FAILURES]:
        values = get_instance_parameters(tasks.get(failure["task"], {}).get("parameters") or {}, failure["index"])
        parameters_text = f" ({' '.join(f'{name}={value}' for name, value in values.items())})" if values else ""
        exit_description, text = describe_exit_status(failure["exitStatus"]), failure.get("diagnostics", "").strip()
        # The sidecar's diagnostics usually begin with the same description, which must not be printed twice.
        suffix = "" if exit_description in text else f" with {exit_description}"
        yield f"\n{failure['task']}/{failure['index']}{parameters_text} failed{suffix}:"
        yield textwrap.indent(text or "It wrote nothing to stderr.", "  ")
    if sum(count.get("failed", 0) for count in app.get_status_field("tasks", ())) > MAX_PRINTED_FAILURES:
        failed_labels = (
            f"{task_counts['name']}/{task_counts['failedIndexes']}"
            for task_counts in app.get_status_field("tasks")
            if task_counts.get("failedIndexes")
        )
        yield f"\nAll failed instances: {textwrap.shorten(' '.join(failed_labels).replace(',', ', '), 400)}"


def _list_next_commands(app: Application) -> Iterator[str]:
    is_hadoop = "hadoop" in app.raw["spec"]
    if failures := app.get_status_field("taskFailures"):
        yield f"logs {app.name} --task {failures[0]['task']} --index {failures[0]['index']}"
    elif app.final_status == "FAILED":
        if is_hadoop:
            yield f"logs {app.name} --am"
        yield f"logs {app.name}"
    # `kyarn rerun` rejects a Hadoop application, because the Hadoop client has deleted its staged files.
    if app.ended and not app.succeeded and not is_hadoop:
        yield f"rerun {app.name}" + (" --failed" if "tasks" in app.raw["spec"] else "")


def get_exit_status(app: Application) -> int:
    """Returns the program's exit status as a shell would report it. With tasks, that of the first failed instance."""
    if app.succeeded:
        return 0
    if app.final_status == "KILLED":
        return 128 + signal.SIGTERM
    if failures := app.get_status_field("taskFailures"):
        status = failures[0]["exitStatus"]
    else:
        # A master that reports its own failure leaves no failed attempt.
        attempts = app.get_status_field("failedAttempts") if app.state == "FAILED" else None
        status = attempts[-1]["exitStatus"] if attempts else None
    if status == ExitStatus.KILLED_EXCEEDED_PMEM:
        return 128 + _SIGKILL
    return status if status and status > 0 else 1
