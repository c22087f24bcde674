import pytest

from kyarn import ApplicationMaster, AttemptEnded
from kyarn.tasks import runner
from kyarn.tasks.planner import Planner
from tests.unit.client.fake_operator import FakeOperator


def run_tasks(operator, *specs):
    with ApplicationMaster(operator) as master:
        return runner.run_tasks(master, list(specs))


def test_each_batch_takes_three_calls_and_reports_are_rate_limited(monkeypatch):
    reports = []
    send_report = runner._send_report
    monkeypatch.setattr(runner, "_send_report", lambda *arguments: reports.append(send_report(*arguments)))
    monkeypatch.setattr(runner, "REPORT_INTERVAL_SECONDS", 3600)
    operator = FakeOperator(on_start=lambda launch: operator.complete(launch.id, 0))
    assert run_tasks(operator, {"name": "a", "instances": 800, "parallelism": 8}).status == "SUCCEEDED"
    assert (len(operator.launches), operator.calls["start"], len(reports)) == (800, 100, 2)
    # A few more if the machine stalls, and a heartbeat falls due in between.
    assert operator.calls.total() < 330
    assert operator.summary.tasks[0].succeeded == 800


def test_last_change_is_reported_and_timeout_fires_without_events(monkeypatch):
    monkeypatch.setattr(runner, "REPORT_INTERVAL_SECONDS", 0.05)
    specs = [{"name": "a", "instances": 2, "timeoutSeconds": 1}]
    checkpoints = []
    operator = FakeOperator(on_start=lambda launch: launch.label == "a/0" and operator.complete(launch.id, 0))
    stop = operator._stop
    operator._stop = lambda body: checkpoints.append(operator.checkpoint) or stop(body)
    assert "a/1: Timed out" in run_tasks(operator, *specs).diagnostics
    assert Planner(specs, checkpoints[0]).tasks[0].succeeded_count == 1


def test_earlier_attempts_completions_are_counted_before_first_ask():
    operator = FakeOperator(attempt=2)
    for index in range(2):
        operator.complete(operator.add(attempt=1, label=f"a/{index}").id, 0)
    assert run_tasks(operator, {"name": "a", "instances": 2}).status == "SUCCEEDED"
    assert operator.granted == 0


def test_rejected_ask_fails_application_with_reason():
    operator = FakeOperator()
    run_tasks(operator, {"name": "absent"})
    assert operator.final.final_status == "FAILED" and "there is no profile" in operator.final.diagnostics


def test_killed_attempt_does_not_call_finish():
    operator = FakeOperator(on_start=lambda _: operator.set(ended=True))
    with pytest.raises(AttemptEnded):
        run_tasks(operator, {"name": "a"})
    assert operator.final is None
