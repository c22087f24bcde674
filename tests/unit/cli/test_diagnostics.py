import click
import pytest

from kyarn.cli import diagnostics
from kyarn.cli.main import run_command_line
from kyarn.client.models import Application
from tests.support.servers.scripted_kube_api import build_application_resource, build_page


def test_rerun_is_not_suggested_for_a_hadoop_application():
    app = Application.from_resource(
        build_application_resource("job", {"hadoop": {"name": "job"}}, state="FINISHED", finalStatus="FAILED")
    )
    with click.Context(click.Command("status")):
        commands = diagnostics.format_summary(app).partition("Next:\n")[2]
    assert [command.strip() for command in commands.splitlines()] == ["kyarn logs job --am", "kyarn logs job"]


def test_status_shows_a_failures_parameters_and_strips_control_characters(api_server, capsys):
    spec = {"tasks": [{"name": "run", "parameters": {"grid": {"SEED": [1, 2, 3], "LR": ["a", "b"]}}}]}
    failure = {"task": "run", "index": 4, "exitStatus": 137, "diagnostics": "\x1b]0;title\x07out of \x1b[31mluck"}
    api_server.replies += [
        build_application_resource(spec=spec, state="FINISHED", finalStatus="FAILED", taskFailures=[failure]),
        build_page(),
    ]
    assert run_command_line(["status", "app", "-n", "team"]) == 0
    text = capsys.readouterr().out
    assert "run/4 (LR=b SEED=2) failed with exit status 137 (SIGKILL):\n  ]0;titleout of luck" in text
    assert "kyarn rerun app --failed -n team" in text


@pytest.mark.parametrize(
    ("status", "expected_exit_status"),
    [
        ({"state": "FINISHED", "finalStatus": "SUCCEEDED", "failedAttempts": [{"exitStatus": 3}]}, 0),
        ({"state": "FINISHED", "finalStatus": "FAILED", "failedAttempts": [{"exitStatus": 3}]}, 1),
        ({"state": "FINISHED", "finalStatus": "FAILED", "taskFailures": [{"exitStatus": 9}]}, 9),
        ({"state": "FAILED", "failedAttempts": [{"exitStatus": 3}, {"exitStatus": 4}]}, 4),
        ({"state": "FAILED", "failedAttempts": [{"exitStatus": 0}]}, 1),
        ({"state": "FAILED", "failedAttempts": [{"exitStatus": -104}]}, 137),
        ({"state": "FAILED", "failedAttempts": [{"exitStatus": -1000}]}, 1),
        ({"state": "KILLED", "finalStatus": "KILLED"}, 143),
    ],
)
def test_only_success_exits_with_0(status, expected_exit_status):
    assert (
        diagnostics.get_exit_status(Application.from_resource(build_application_resource(**status)))
        == expected_exit_status
    )


@pytest.mark.parametrize("field", ["stopped", "running"], ids=["current", "stored by 0.1.0"])
def test_an_ended_application_shows_stopped_and_no_running_instances(field):
    counts = [{"name": "fit", "total": 5, "succeeded": 1, field: 2}]
    app = Application.from_resource(
        build_application_resource(spec={"tasks": []}, state="KILLED", finalStatus="KILLED", tasks=counts)
    )
    assert diagnostics.format_progress(app).endswith("1/5 succeeded, 0 failed, 0 running, 2 stopped")
    with click.Context(click.Command("status")):
        report = diagnostics.format_report(app, [])
    rows = [line.split() for line in report.splitlines() if line.startswith(("TASK", "fit"))]
    assert rows == [["TASK", "TOTAL", "RUNNING", "SUCCEEDED", "FAILED", "STOPPED"], ["fit", "5", "0", "1", "0", "2"]]


@pytest.mark.parametrize("text", ["exit status 7\nline of stderr", ""])
def test_a_failure_that_the_diagnostics_quote_is_not_part_of_the_cause(text):
    failures = [{"task": "fit", "index": index, "exitStatus": 7, "diagnostics": text} for index in (0, 1)]
    status = {"state": "FINISHED", "diagnostics": f"Task fit failed.\nAny wording, fit/1: {text}"}
    app = Application.from_resource(build_application_resource(taskFailures=failures, **status))
    assert diagnostics.get_cause(app) == "Task fit failed."
