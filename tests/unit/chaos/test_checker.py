"""The checker accepts a correct run, and reports each violation that is injected into it."""

import pytest

from kyarn.api.constants import APPLICATION_LABEL
from tests.chaos import report
from tests.chaos.checker import ApplicationHistory, Evidence, find_violations
from tests.chaos.event_log import EventLog, WorkloadEvent
from tests.chaos.outputs import compute_digest
from tests.chaos.runner import ChaosRun
from tests.chaos.workloads import (
    FAILURE_STATUS,
    HALF_LINE_COUNT,
    INSTANCES,
    compute_outputs,
    format_stdout,
    generate_upload,
)

APPLICATION_STATES = "NEW NEW_SAVING SUBMITTED ACCEPTED RUNNING"
ATTEMPT_STATES = "NEW SUBMITTED SCHEDULED ALLOCATED_SAVING ALLOCATED LAUNCHED RUNNING FINAL_SAVING"
FINAL_ATTEMPT_STATES = {0: "FINISHING FINISHED", None: "KILLED"}


def build_status(states, **fields):
    transitions = [{"state": state, "time": "2030-01-01T00:00:00Z"} for state in states.split()]
    return {"state": states.split()[-1], "transitions": transitions, **fields}


def add_command(history, container, role, status, *, attempt=1, subject="", run=None):
    """Adds the events and stdout of a command that exited with `status` or, if that is None, was stopped halfway."""
    run = run or f"run-{container}"
    reported = [("start", ""), ("half", ""), *([] if status is None else [("end", str(status))])]
    history.events += [
        WorkloadEvent(history.name, str(attempt), container, role, run, event_type, subject, reported_status)
        for event_type, reported_status in reported
    ]
    history.stdout[container] = format_stdout(run, HALF_LINE_COUNT if status is None else 2 * HALF_LINE_COUNT)


def add_master_event(history, event_type, container, status=""):
    sequence_number = str(len(history.events))
    history.events.append(
        WorkloadEvent(history.name, "1", "c1", "master", "run-c1", event_type, container, str(status), sequence_number)
    )


def build_history(kind, *exit_statuses):
    final_states = {0: "FINAL_SAVING FINISHING FINISHED", None: "KILLING FINAL_SAVING KILLED"}.get(
        exit_statuses[-1], "FINAL_SAVING FAILED"
    )
    status = build_status(
        f"{APPLICATION_STATES}{' ACCEPTED RUNNING' * (len(exit_statuses) - 1)} {final_states}",
        finalStatus={0: "SUCCEEDED", None: "KILLED"}.get(exit_statuses[-1], "FAILED"),
        attempt=len(exit_statuses),
        failedAttempts=[{"exitStatus": exit_status} for exit_status in exit_statuses if exit_status],
        logAggregationStatus="SUCCEEDED",
    )
    history = ApplicationHistory(kind, kind, status, {}, [])
    for number, exit_status in enumerate(exit_statuses, 1):
        history.attempts[number] = build_status(
            f"{ATTEMPT_STATES} {FINAL_ATTEMPT_STATES.get(exit_status, 'FAILED')}",
            exitStatus=exit_status,
            masterContainerId=f"c{number}",
            podName=f"{kind}-pod{number}",
            node="stable",
        )
        if kind not in ("tasks", "pipeline"):
            add_command(history, f"c{number}", "master", None if exit_status == -100 else exit_status, attempt=number)
    return history


def store_outputs(history, key, run, inputs):
    history.outputs = {path: digest for path, digest in history.outputs.items() if not path.startswith(f"{key}/")}
    history.outputs |= {f"{key}/{name}": compute_digest(data) for name, data in compute_outputs(run, inputs).items()}


def join_results(*runs):
    return b"".join(f"{run}\n".encode() + generate_upload("pipeline") for run in runs)


def build_pipeline():
    """Producer 0 and consumer 0 each succeeded twice, and producer 1 was stopped once."""
    history = build_history("pipeline", 0)
    add_command(history, "p0-old", "producer", 0, subject="0")
    add_command(history, "p1-lost", "producer", None, subject="1")
    for index in "012":
        add_command(history, f"p{index}", "producer", 0, subject=index)
        store_outputs(history, f"producer/{index}", f"run-p{index}", generate_upload("pipeline"))
    add_command(history, "k0-old", "consumer", 0, subject="0")
    for index in "01":
        add_command(history, f"k{index}", "consumer", 0, subject=index)
        store_outputs(history, f"consumer/{index}", f"run-k{index}", join_results("run-p0", "run-p1", "run-p2"))
    return history


def build_pod(name, phase):
    return {"metadata": {"name": name, "labels": {APPLICATION_LABEL: "tasks"}}, "spec": {}, "status": {"phase": phase}}


@pytest.fixture
def evidence():
    tasks, protocol = build_history("tasks", 0), build_history("protocol", 0)
    add_command(tasks, "lost", "task", None, subject="0")
    for index in range(INSTANCES):
        add_command(tasks, f"t{index}", "task", 0, subject=str(index))
    for container, status, received_status in ("w0", None, -100), ("w1", 7, 7):
        add_master_event(protocol, "granted", container)
        add_command(protocol, container, "worker", status)
        add_master_event(protocol, "completed", container, received_status)
    commands = {
        "succeeds": (-100, 0),
        "fails": (FAILURE_STATUS, -100, FAILURE_STATUS),
        "second": (FAILURE_STATUS, 0),
        "once": (-100,),
        "killed": (None,),
    }
    upload = build_history("upload", -100, 0)
    store_outputs(upload, "c2", "run-c2", generate_upload("upload"))
    histories = [
        tasks,
        protocol,
        build_pipeline(),
        upload,
        *(build_history(kind, *exit_statuses) for kind, exit_statuses in commands.items()),
    ]
    disrupted = {"succeeds-pod1", "fails-pod2", "once-pod1", "upload-pod1"}
    return Evidence(histories, [build_pod("tasks-pod1", "Succeeded")], disrupted, 0, 0)


def remove_events(history, **fields):
    history.events = [
        event for event in history.events if any(getattr(event, name) != value for name, value in fields.items())
    ]


def report_wrong_exit_status(history):
    remove_events(history, type="completed", subject="w1")
    add_master_event(history, "completed", "w1", 0)


INJECTED_VIOLATIONS = {
    "stuck": (
        "state",
        "succeeds",
        lambda history: history.status.update(build_status(APPLICATION_STATES), finalStatus="UNDEFINED"),
    ),
    "kill ignored": ("state", "killed", lambda history: history.status.update(build_history("killed", 0).status)),
    "false success": ("state", "second", lambda history: remove_events(history, type="end", container="c2")),
    "instance skipped": ("state", "tasks", lambda history: remove_events(history, container="t2")),
    "retry skipped": ("state", "fails", lambda history: history.status["failedAttempts"].pop()),
    "attempt not final": (
        "attempts",
        "killed",
        lambda history: history.attempts[1].update(build_status("NEW SUBMITTED")),
    ),
    "eviction counted": ("attempts", "succeeds", lambda history: history.attempts[1].update(exitStatus=154)),
    "false failure": ("attempts", "second", lambda history: history.attempts[1].update(exitStatus=-100)),
    "second pod": ("once", "second", lambda history: add_command(history, "other", "master", 0, attempt=2)),
    "second launch": ("once", "tasks", lambda history: add_command(history, "t1", "task", 0, subject="1", run="again")),
    "retried despite maxAttempts 1": (
        "once",
        "once",
        lambda history: add_command(history, "c2", "master", 0, attempt=2),
    ),
    "completion lost": (
        "completions",
        "protocol",
        lambda history: remove_events(history, type="completed", subject="w1"),
    ),
    "completion repeated": ("completions", "protocol", lambda history: add_master_event(history, "completed", "w1", 7)),
    "wrong exit status": ("completions", "protocol", report_wrong_exit_status),
    "unknown worker": ("completions", "protocol", lambda history: add_command(history, "w2", "worker", 0)),
    "log missing": ("logs", "tasks", lambda history: history.stdout.pop("lost")),
    "log truncated": ("logs", "second", lambda history: history.stdout.update(c2=format_stdout("run-c2")[:-1])),
    "log doubled": ("logs", "killed", lambda history: history.stdout.update(c1=history.stdout["c1"] * 2)),
    "log status not final": ("logs", "fails", lambda history: history.status.update(logAggregationStatus="RUNNING")),
    "logs dropped": ("logs", "fails", lambda history: history.status.update(logAggregationStatus="FAILED")),
    "state skipped": ("transitions", "fails", lambda history: history.status["transitions"].pop(2)),
    "attempt's state skipped": ("transitions", "once", lambda history: history.attempts[1]["transitions"].pop(3)),
    "history lost": ("transitions", "once", lambda history: history.status["transitions"].pop(0)),
}


OUTPUT_FAULTS = {
    "missing file": (
        "pipeline",
        lambda history: history.outputs.pop("producer/2/result"),
        "producer/2/result is missing",
    ),
    "no outputs": ("upload", lambda history: history.outputs.clear(), "c2/result is missing"),
    "instance never ran": (
        "pipeline",
        lambda history: remove_events(history, container="k1"),
        "consumer/1 never ran to its end",
    ),
    "truncated upload": (
        "upload",
        lambda history: store_outputs(history, "c2", "run-c2", generate_upload("upload")[:-1]),
        "c2/result is wrong",
    ),
    "another application's upload": (
        "pipeline",
        lambda history: store_outputs(history, "producer/1", "run-p1", generate_upload("upload")),
        "producer/1/result is wrong",
    ),
    "consumer lacked an input": (
        "pipeline",
        lambda history: store_outputs(history, "consumer/1", "run-k1", join_results("run-p0", "run-p2")),
        "consumer/1/result is wrong",
    ),
    "earlier run's outputs": (
        "pipeline",
        lambda history: store_outputs(history, "producer/0", "run-p0-old", generate_upload("pipeline")),
        "producer/0/result is stale",
    ),
    "consumer read a replaced input": (
        "pipeline",
        lambda history: store_outputs(history, "consumer/1", "run-k1", join_results("run-p0-old", "run-p1", "run-p2")),
        "consumer/1/result is stale",
    ),
    "earlier run's file remains": (
        "pipeline",
        lambda history: history.outputs.update({"consumer/0/run-k0-old": compute_digest(b"")}),
        "consumer/0/run-k0-old is stale",
    ),
    "unknown file": (
        "pipeline",
        lambda history: history.outputs.update({"producer/3/result": compute_digest(b"")}),
        "producer/3/result is unexpected",
    ),
}


@pytest.mark.parametrize(("app", "corrupt", "expected"), OUTPUT_FAULTS.values(), ids=OUTPUT_FAULTS)
def test_wrong_missing_and_stale_outputs_are_caught(evidence, app, corrupt, expected):
    corrupt(next(history for history in evidence.histories if history.name == app))
    violations = find_violations(evidence)
    assert {(violation.rule, violation.app) for violation in violations} == {("outputs", app)}
    assert any(expected in violation.detail for violation in violations)


def list_violated_rules(evidence):
    return [(violation.rule, violation.app) for violation in find_violations(evidence)]


def test_a_correct_run_passes(evidence):
    assert find_violations(evidence) == []


@pytest.mark.parametrize(("rule", "app", "inject"), INJECTED_VIOLATIONS.values(), ids=INJECTED_VIOLATIONS)
def test_an_injected_violation_is_caught(evidence, rule, app, inject):
    inject(next(history for history in evidence.histories if history.name == app))
    assert list_violated_rules(evidence) == [(rule, app)]


@pytest.mark.parametrize("leaked_pod", [build_pod("tasks-pod1", "Running"), build_pod("no-master", "Succeeded")])
def test_a_leaked_pod_is_caught(evidence, leaked_pod):
    evidence.pods = [leaked_pod]
    assert list_violated_rules(evidence) == [("pods", "tasks")]


def test_leaked_capacity_is_caught(evidence):
    evidence.charged_pods = 1
    assert list_violated_rules(evidence) == [("capacity", "")]


def test_logs_that_are_reported_as_lost_are_not_compared(evidence):
    evidence.histories[0].status["logAggregationStatus"] = "TIME_OUT"
    evidence.histories[0].stdout = {}
    assert find_violations(evidence) == []


def test_the_report_has_the_violation_and_its_applications_history(evidence):
    run = ChaosRun(None, EventLog(), seed=5)
    evidence.histories[0].events = []
    run.evidence, run.violations = evidence, find_violations(evidence)
    text = report.format_report(run)
    assert "VIOLATION (state) tasks: it succeeded, but instances [0, 1, 2, 3]" in text
    assert "podName='tasks-pod1'" in text and "FINISHED@00:00:00" in text
    assert "second-pod1" not in text
