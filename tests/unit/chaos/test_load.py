"""The plan of a run, and its workloads against a real event log server."""

import collections
import os
import subprocess

import pytest

from kyarn.api.application import ApplicationSpec
from tests.chaos import faults, workloads
from tests.chaos.event_log import EventLog
from tests.chaos.outputs import check_pipeline_outputs, compute_digest
from tests.chaos.runner import BACKLOG_FAULT, DATA_FAULTS, SLOW_FAULTS, Fault, Preparation, plan_steps
from tests.chaos.workloads import Workload


def test_the_seed_determines_the_plan_and_faults_are_spread_among_applications():
    steps = plan_steps(1, 50, 11)
    assert steps == plan_steps(1, 50, 11) != plan_steps(2, 50, 11)
    assert sorted(step.kind for step in steps if isinstance(step, Fault)) == sorted(faults.KINDS)
    steps = plan_steps(1, 40, 9, [kind for kind in faults.KINDS if kind not in DATA_FAULTS])
    groups = "".join("|" if isinstance(step, Fault) else "a" for step in steps).split("|")
    assert {len(group) for group in groups[:-1]} == {4, 5}


@pytest.mark.parametrize("seed", range(1, 21))
@pytest.mark.parametrize("kind", DATA_FAULTS)
def test_every_seed_has_each_data_fault_amid_workloads_that_need_the_store(seed, kind):
    steps = plan_steps(seed, 100, 20)
    (index,) = (index for index, step in enumerate(steps) if isinstance(step, Fault) and step.kind == kind)
    before, fault, *during = steps[index - 1 : index + 3]
    assert (before.kind, before.name) == ("pipeline", fault.after)
    assert [(workload.kind, workload.is_urgent) for workload in during] == [("upload", True), ("pipeline", True)]
    assert steps[index - 2] == Preparation(needs_backlog=kind == BACKLOG_FAULT)


def test_a_long_run_has_all_its_faults_but_fewer_slow_ones():
    kinds = collections.Counter(step.kind for step in plan_steps(1, 500, 100) if isinstance(step, Fault))
    assert (kinds.total(), {kinds.pop(kind) for kind in SLOW_FAULTS}, set(kinds.values())) == (100, {4}, {11})


@pytest.mark.parametrize("kind", workloads.KINDS)
def test_every_workload_is_a_valid_application(kind):
    upload = {"name": "input", "url": f"kyarn://uploads/{'0' * 64}/data"}
    spec = ApplicationSpec.model_validate(
        Workload("app", kind, 2).build_manifest("http://127.0.0.1:1/", upload)["spec"]
    )
    assert spec.max_attempts == (1 if kind == "once" else 2)


def test_a_command_prints_and_reports_what_the_checker_expects_with_a_new_run_id_for_each_start():
    with EventLog.serve("127.0.0.1") as event_log:
        script = Workload("app", "second").build_manifest(event_log.url)["spec"]["master"]["script"]
        for attempt, status in ("1", workloads.FAILURE_STATUS), ("2", 0), ("2", 0):
            env = {"KYARN_APPLICATION": "app", "KYARN_ATTEMPT": attempt, "KYARN_CONTAINER_ID": "c"}
            result = subprocess.run(["sh", "-c", script], env=os.environ | env, capture_output=True, check=False)
            start, half, end = list(event_log.get_arrival_times())[-3:]
            assert (start.type, half.type, end.type, end.attempt) == ("start", "half", "end", attempt)
            assert (result.returncode, int(end.status)) == (status, status)
            assert result.stdout.decode() == workloads.format_stdout(start.run)
    assert len({event.run for event in event_log.get_arrival_times()}) == 3


def test_a_pipelines_scripts_write_the_outputs_that_the_checker_expects(tmp_path):
    workload = Workload("app", "pipeline")
    (tmp_path / "input").symlink_to(workload.write_upload(tmp_path))
    stored = tmp_path / "stored"
    (tmp_path / "parts").symlink_to(stored / "producer")
    with EventLog.serve("127.0.0.1") as event_log:
        for task in workload.build_manifest(event_log.url)["spec"]["tasks"]:
            for index in map(str, range(task["instances"])):
                (output_directory := stored / task["name"] / index).mkdir(parents=True)
                env = {"KYARN_APPLICATION": "app", "KYARN_ATTEMPT": "1", "KYARN_CONTAINER_ID": task["name"] + index}
                env |= {"KYARN_TASK_INDEX": index, "KYARN_OUTPUT_DIR": str(output_directory)}
                subprocess.run(["sh", "-c", task["script"]], env=os.environ | env, cwd=tmp_path, check=True)
    digests = {str(path.relative_to(stored)): compute_digest(path.read_bytes()) for path in stored.glob("*/*/*")}
    assert len(digests) == 2 * (workloads.PRODUCERS + workloads.CONSUMERS)
    assert list(check_pipeline_outputs("app", list(event_log.get_arrival_times()), digests)) == []
