"""Formats the summary of a run and, for each violation, the history of its application."""

import collections
import time
from collections.abc import Iterator

from tests.chaos.checker import ApplicationHistory
from tests.chaos.runner import ChaosRun
from tests.support.harness import Json


def _format_time(seconds: float) -> str:
    return time.strftime("%H:%M:%S", time.gmtime(seconds))


def _format_status(title: str, status: Json, *fields: str) -> Iterator[str]:
    yield f"  {title}: " + ", ".join(f"{name}={status[name]!r}" for name in fields if name in status)
    yield "    " + " ".join(
        f"{transition['state']}@{transition['time'][11:19]}" for transition in status.get("transitions", ())
    )


def _format_history(run: ChaosRun, history: ApplicationHistory) -> Iterator[str]:
    logs = ("logAggregationStatus", "logAggregationDiagnostics")
    yield from _format_status("application", history.status, "finalStatus", "diagnostics", *logs)
    for number, attempt in sorted(history.attempts.items()):
        fields = ("masterContainerId", "podName", "node", "exitStatus", "diagnostics")
        yield from _format_status(f"attempt {number}", attempt, *fields)
    arrival_times = run.event_log.get_arrival_times()
    for event in history.events:
        source = f"{event.role} {event.container} (attempt {event.attempt}, run {event.run[:8]})"
        yield f"  {_format_time(arrival_times[event])} {source}: {event.type} {event.subject} {event.status}".rstrip()


def format_report(run: ChaosRun) -> str:
    histories = {history.name: history for history in run.evidence.histories}
    lines = []
    for app in dict.fromkeys(violation.app for violation in run.violations):
        lines += [
            f"VIOLATION ({violation.rule}) {app}: {violation.detail}"
            for violation in run.violations
            if violation.app == app
        ]
        if app in histories:
            lines += _format_history(run, histories[app])
    if run.violations:
        lines += ["The faults, in UTC:", *(f"  {_format_time(timestamp)} {text}" for timestamp, text in run.timeline)]
    aborted_count = sum(
        attempt.get("exitStatus") == -100 for history in histories.values() for attempt in history.attempts.values()
    )
    start_count = sum(len(history.list_events("start")) for history in histories.values())
    logs = collections.Counter(history.status.get("logAggregationStatus") for history in histories.values())
    file_count = sum(len(history.outputs) for history in histories.values())
    lines.append(
        f"Seed {run.seed}: {len(histories)} applications, {len(run.injected_kinds)} faults, "
        f"{start_count} commands started, {aborted_count} attempts aborted, logs {dict(logs)}, "
        f"{file_count} output files compared; {len(run.violations)} violations"
    )
    return "\n".join(lines)
