"""Checks the evidence from a run against docs/reference/guarantees.md. Does no I/O."""

import collections
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kyarn.api.constants import APPLICATION_LABEL
from kyarn.api.status import MAX_TRANSITIONS
from kyarn.lifecycle import rm_app, rm_attempt
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.state_machine import StateMachine
from tests.chaos.event_log import WorkloadEvent
from tests.chaos.outputs import check_pipeline_outputs, check_upload_outputs
from tests.chaos.workloads import FAILURE_STATUS, HALF_LINE_COUNT, INSTANCES, MAX_ATTEMPTS, format_stdout
from tests.support.harness import Json
from tests.support.state_machines import get_allowed_steps

FINAL_LOG_STATUSES = {"SUCCEEDED", "FAILED", "TIME_OUT"}
_SUCCESS = ("FINISHED", "SUCCEEDED")
_FAILURE = ("FAILED", "FAILED")
_EXPECTED_OUTCOMES = {"fails": [_FAILURE], "killed": [("KILLED", "KILLED")], "once": [_SUCCESS, _FAILURE]}


@dataclass
class ApplicationHistory:
    """The recorded status, events, logs and outputs of one application."""

    name: str
    kind: str
    status: Json
    attempts: dict[int, Json]
    """Each attempt's status, by attempt number."""
    events: list[WorkloadEvent]
    stdout: dict[str, str] = field(default_factory=dict)
    """From the store, by container id."""
    outputs: dict[str, str] = field(default_factory=dict)
    """From the store: the SHA-256 of each file, by KEY/NAME."""

    def list_events(self, event_type: str, role: str | None = None) -> list[WorkloadEvent]:
        return [event for event in self.events if event.type == event_type and role in {None, event.role}]

    def get_exit_status(self, container: str | None) -> int | None:
        """Returns the exit status that the container's command reported in its `end` event."""
        return next((int(event.status) for event in self.list_events("end") if event.container == container), None)


@dataclass
class Evidence:
    histories: list[ApplicationHistory]
    pods: list[Json]
    """The pods that remain in the run's namespace."""
    disrupted: set[str]
    """The names of the pods that were deleted or evicted, and of the nodes that were drained or restarted."""
    charged_pods: float
    """The number of pods that the operator's scheduler has allocated, in the whole cluster."""
    live_pods: int
    """The number of slot pods that have not terminated, in the whole cluster."""


class Violation(NamedTuple):
    rule: str
    app: str
    detail: str


def _check_final_state(history: ApplicationHistory) -> Iterator[str]:
    outcome = history.status.get("state"), history.status.get("finalStatus")
    if outcome not in _EXPECTED_OUTCOMES.get(history.kind, [_SUCCESS]):
        yield f"it is {outcome[0]}, with the final status {outcome[1]}"
    elif history.kind == "fails":
        statuses = [failure["exitStatus"] for failure in history.status.get("failedAttempts", ())]
        if statuses.count(FAILURE_STATUS) != MAX_ATTEMPTS:
            yield f"its command should have failed {MAX_ATTEMPTS} times, but its attempts ended with {statuses}"
    elif outcome == _SUCCESS and history.kind == "tasks":
        if unfinished := set(range(INSTANCES)) - {int(event.subject) for event in history.list_events("end", "task")}:
            yield f"it succeeded, but instances {sorted(unfinished)} never reported an `end` event"
    elif outcome == _SUCCESS and history.kind != "pipeline":  # _check_outputs accounts for its instances
        last_attempt = history.attempts.get(history.status["attempt"], {})
        if history.get_exit_status(last_attempt.get("masterContainerId")) != 0:
            yield "it succeeded, but its last attempt's command did not"


def _check_attempts(history: ApplicationHistory, disrupted: set[str]) -> Iterator[str]:
    """An attempt may fail only with its command's exit status, or as ABORTED after a fault removed its pod."""
    for number, attempt in history.attempts.items():
        state, exit_status = attempt.get("state"), attempt.get("exitStatus")
        if state not in rm_attempt.FINAL:
            yield f"attempt {number} is still {state}"
        elif state != "FAILED":
            continue
        elif exit_status == ExitStatus.ABORTED:
            if not {attempt.get("podName"), attempt.get("node")} & disrupted:
                yield f"attempt {number} was aborted, though no fault removed its pod"
        elif not exit_status or exit_status != history.get_exit_status(attempt.get("masterContainerId")):
            yield f"attempt {number} failed with {exit_status}, which is neither its command's exit status nor ABORTED"


def _check_single_start(history: ApplicationHistory) -> Iterator[str]:
    runs = collections.defaultdict(set)
    for event in history.events:
        runs[event.container].add(event.run)
        if event.role == "master":
            subject = "an application with maxAttempts 1" if history.kind == "once" else f"attempt {event.attempt}"
            runs[subject].add(event.run)
    for subject, run_ids in runs.items():
        if len(run_ids) > 1:
            yield f"the command of {subject} started {len(run_ids)} times"


def _check_completions(history: ApplicationHistory) -> Iterator[str]:
    received = collections.Counter((event.attempt, event.subject) for event in history.list_events("completed"))
    for (attempt, container), count in received.items():
        if count > 1:
            yield f"attempt {attempt} received the completion of {container} {count} times"
    for event in history.list_events("completed"):
        if int(event.status) not in {ExitStatus.ABORTED, (actual := history.get_exit_status(event.subject))}:
            yield f"attempt {event.attempt} received exit status {event.status} for {event.subject}, not {actual}"
    # Only the last attempt must receive every completion, because an earlier master was lost.
    last_attempt = str(history.status.get("attempt"))
    expected = {event.subject for event in history.list_events("granted") if event.attempt == last_attempt}
    expected |= {event.container for event in history.list_events("start", "worker") if event.attempt == last_attempt}
    for container in sorted(expected):
        if (last_attempt, container) not in received:
            yield f"attempt {last_attempt} never received the completion of {container}"


def _check_logs(history: ApplicationHistory) -> Iterator[str]:
    log_status = history.status.get("logAggregationStatus")
    if log_status not in FINAL_LOG_STATUSES:
        yield f"logAggregationStatus is still {log_status}"
    elif log_status == "FAILED":
        yield f"logs were dropped, though no limit was reached: {history.status.get('logAggregationDiagnostics')}"
    if log_status != "SUCCEEDED":
        return
    # A command sends each event after it has printed this number of lines.
    line_counts = {"start": 0, "half": HALF_LINE_COUNT, "end": 2 * HALF_LINE_COUNT}
    last_events = {event.container: event for event_type in line_counts for event in history.list_events(event_type)}
    for container, event in last_events.items():
        if history.kind == "protocol" and event.role == "master":
            continue
        stored, minimum = history.stdout.get(container, ""), format_stdout(event.run, line_counts[event.type])
        if not (stored.startswith(minimum) and format_stdout(event.run).startswith(stored)):
            yield (
                f"the logs are reported complete, and {container} printed at least {len(minimum)} bytes, "
                f"but the store has {len(stored)}, which end with {stored[-60:]!r}"
            )


def _check_outputs(history: ApplicationHistory) -> Iterator[str]:
    if history.status.get("finalStatus") != "SUCCEEDED":
        return
    if history.kind == "pipeline":
        yield from check_pipeline_outputs(history.name, history.events, history.outputs)
    elif history.kind == "upload":
        container = history.attempts.get(history.status["attempt"], {}).get("masterContainerId", "")
        yield from check_upload_outputs(history.name, container, history.events, history.outputs)


def _check_state_sequence(machine: StateMachine[Any, Any], subject: str, status: Json) -> Iterator[str]:
    states = [transition["state"] for transition in status.get("transitions", ())]
    if not states or states[-1] != status.get("state"):
        yield f"the transitions of {subject} do not end in its state, {status.get('state')}"
    elif states[0] != machine.initial and len(states) < MAX_TRANSITIONS:
        yield f"the transitions of {subject} begin with {states[0]}"
    for source, target in itertools.pairwise(states):
        if (source, target) not in get_allowed_steps(machine):
            yield f"{subject} went from {source} to {target}, which {machine.name} does not allow"


def _check_transitions(history: ApplicationHistory) -> Iterator[str]:
    yield from _check_state_sequence(rm_app.MACHINE, "the application", history.status)
    for number, attempt in history.attempts.items():
        yield from _check_state_sequence(rm_attempt.MACHINE, f"attempt {number}", attempt)


def is_live(pod: Json) -> bool:
    return pod["status"].get("phase") not in {"Succeeded", "Failed"}


def _check_leaks(evidence: Evidence) -> Iterator[Violation]:
    masters = {attempt.get("podName") for history in evidence.histories for attempt in history.attempts.values()}
    for pod in evidence.pods:
        metadata = pod["metadata"]
        if is_live(pod) or metadata["name"] not in masters or "deletionTimestamp" in metadata:
            detail = f"pod {metadata['name']} is left, {pod['status'].get('phase')} on {pod['spec'].get('nodeName')}"
            yield Violation("pods", metadata["labels"].get(APPLICATION_LABEL, ""), detail)
    if evidence.charged_pods > evidence.live_pods:
        detail = f"the scheduler counts {evidence.charged_pods:g} pods, and there are {evidence.live_pods}"
        yield Violation("capacity", "", detail)


def find_violations(evidence: Evidence) -> list[Violation]:
    violations = []
    for history in evidence.histories:
        rules = {
            "state": _check_final_state(history),
            "attempts": _check_attempts(history, evidence.disrupted),
            "once": _check_single_start(history),
            "completions": _check_completions(history),
            "logs": _check_logs(history),
            "outputs": _check_outputs(history),
            "transitions": _check_transitions(history),
        }
        violations += [Violation(rule, history.name, detail) for rule, details in rules.items() for detail in details]
    return [*violations, *_check_leaks(evidence)]
