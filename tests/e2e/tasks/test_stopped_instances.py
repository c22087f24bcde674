"""Instances that are still running when their application ends, and inputs missing after tolerated failures."""

import subprocess

import pytest

from kyarn import Client
from tests.support.harness import wait_until
from tests.support.harness.masters import wait_for_running_containers
from tests.support.harness.web import UiServer, start_chromium


def get_status_row(namespace, name, task):
    lines = subprocess.check_output(["kyarn", "-n", namespace.name, "status", name], text=True).splitlines()
    header, row = (next(line.split() for line in lines if line.startswith(f"{first} ")) for first in ("TASK", task))
    return dict(zip(header[1:], map(int, row[1:]), strict=True))


def kill_sweep(namespace):
    """Instance 0 has succeeded, 1 and 2 run, and 3 and 4 have not started."""
    task = {"name": "fit", "instances": 5, "parallelism": 2, "script": "[ $KYARN_TASK_INDEX = 0 ] || exec sleep 600"}
    app = namespace.submit("sweep", tasks=[task])
    app.wait(lambda status: status.get("tasks", [{}])[0].get("runningIndexes") == "1-2", "instances 1 and 2 to run")
    wait_for_running_containers(app, 2)
    app.patch(kill=True)
    return app.wait_state("KILLED")


def test_the_running_instances_of_a_killed_sweep_are_stopped(namespace):
    (counts,) = kill_sweep(namespace)["tasks"]
    assert (counts["running"], counts["stopped"], counts["stoppedIndexes"]) == (0, 2, "1-2")
    assert counts["unfinishedIndexes"] == "1-4" and "runningIndexes" not in counts
    assert get_status_row(namespace, "sweep", "fit") == {
        "TOTAL": 5,
        "RUNNING": 0,
        "SUCCEEDED": 1,
        "FAILED": 0,
        "STOPPED": 2,
    }
    assert Client(namespace.name).get("sweep").task_counts[0].stopped == 2


def test_a_service_that_has_not_written_its_output_is_stopped(namespace):
    leader = {"name": "leader", "service": True, "script": "sleep 600; echo weights >$KYARN_OUTPUT_DIR/model"}
    worker = {"name": "worker", "instances": 2, "gang": True, "dependsOn": ["leader"], "script": "true"}
    status = namespace.submit("ranks", tasks=[leader, worker]).wait_succeeded()
    assert [(task["succeeded"], task["running"], task["stopped"]) for task in status["tasks"]] == [(0, 0, 1), (2, 0, 0)]
    assert "Stopped at the end, with no outputs stored: leader/0." in status["diagnostics"]
    assert get_status_row(namespace, "ranks", "leader")["STOPPED"] == 1


def test_a_task_is_not_run_on_the_outputs_of_a_tolerated_failure(namespace):
    fit = {"name": "fit", "instances": 2, "parallelism": 1, "maxFailedInstances": 1, "script": "exit $KYARN_TASK_INDEX"}
    files = [{"name": "input", "url": "kyarn://outputs/fit/1"}]
    collect = {"name": "collect", "dependsOn": ["fit"], "files": files, "script": "ls input"}
    status = namespace.submit("partial", tasks=[fit, collect]).wait_failed()
    assert "Task collect was not run: it reads kyarn://outputs/fit/1, and fit/1 failed." in status["diagnostics"]


@pytest.mark.slow
def test_the_web_ui_shows_stopped_instances(namespace, tmp_path):
    application_id = kill_sweep(namespace)["applicationId"]
    with UiServer.start(namespace, tmp_path) as ui, start_chromium() as driver:
        driver.get(ui.link)
        wait_until(lambda: ui.token not in driver.current_url, "the page to store its token")
        driver.get(f"{ui.origin}/cluster/app/{application_id}")
        script = "return [...document.querySelectorAll('.grid button')].map((cell) => cell.title)"
        titles = wait_until(lambda: driver.execute_script(script), "the grid of instances")
    states = ["succeeded", "stopped", "stopped", "not run", "not run"]
    assert titles == [f"fit/{index}: {state}" for index, state in enumerate(states)]
