import collections
import itertools
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kyarn.api import amrm
from kyarn.api.application import Task
from kyarn.api.status import MAX_CHECKPOINT
from kyarn.client.amrm.messages import Container, ContainerStatus, Events
from kyarn.tasks import instances
from kyarn.tasks.planner import Planner
from kyarn.tasks.progress_reporter import ProgressReporter


class PlannerHarness:
    """A planner with a fake operator that grants every ask immediately."""

    def __init__(self, *tasks):
        self.specs = [Task(script="true", **task).to_json_dict() for task in tasks]
        for spec in self.specs:
            spec["outputPrefixes"] = [file["url"].removeprefix("kyarn://outputs/") for file in spec.get("files", ())]
        self.planner = Planner(self.specs)
        self.now = 0
        self.asks, self.running, self.env = {}, {}, {}
        self.started, self.stopped, self.released = [], [], []
        self._container_numbers = itertools.count(1)
        self.process_events()

    def create_container(self, request_id=0, label=None):
        number = next(self._container_numbers)
        return Container(f"c{number}", f"10.0.0.{number}", "node", "pod", 0, request_id, {}, label=label)

    def process_events(self, recovered=(), allocated=(), completed=(), grant=True):
        events = Events(list(recovered), list(allocated), list(completed))
        while True:
            actions = self.planner.plan_actions(events, self.now)
            for launch in actions.start:
                self.running[launch.label], self.env[launch.label] = launch.id, launch.env
                self.started.append(launch.label)
            self.stopped += actions.stop
            self.released += actions.release
            self.asks |= {ask.request_id: ask.container_count for ask in actions.asks}
            if not (grant and any(self.asks.values())):
                return
            events = Events(
                [], [self.create_container(key) for key, count in self.asks.items() for _ in range(count)], []
            )
            self.asks = {}

    def complete_instance(self, label, exit_status=0, diagnostics="", grant=True):
        status = ContainerStatus(self.running.pop(label), "COMPLETE", label, exit_status, diagnostics)
        self.process_events(completed=[status], grant=grant)

    def run_to_completion(self, exit_status=lambda label: 0):
        while not (result := self.planner.finish_if_done()):
            label = next(reversed(self.running))
            self.complete_instance(label, exit_status(label))
        return result

    def build_report(self):
        report = ProgressReporter(self.planner).build_report()
        amrm.MasterReportFields(checkpoint=report.checkpoint, summary=report.summary)
        return report

    def start_new_attempt(self, checkpoint, completed=()):
        self.planner, self.asks = Planner(self.specs, checkpoint), {}
        recovered = [
            self.create_container(label=label)._replace(id=container_id) for label, container_id in self.running.items()
        ]
        self.process_events(recovered=recovered, completed=completed)


def test_grid_runs_in_alphabetical_order_with_last_variable_fastest():
    harness = PlannerHarness({"name": "a", "parameters": {"grid": {"Y": [0.5, True, "z"], "X": [1, 2]}}})
    points = [(env["X"], env["Y"], env["KYARN_TASK_INDEX"]) for env in harness.env.values()]
    assert points == [(x, y, str(n)) for n, (x, y) in enumerate(itertools.product("12", ["0.5", "true", "z"]))]


def test_indexes_select_list_entries_without_renumbering():
    harness = PlannerHarness(
        {"name": "a", "parameters": {"list": [{"N": n * n} for n in range(9)]}, "indexes": "7,2-4,3"}
    )
    assert {label: env["N"] for label, env in harness.env.items()} == {"a/2": "4", "a/3": "9", "a/4": "16", "a/7": "49"}
    assert harness.env["a/7"]["KYARN_TASK_COUNT"] == "9"
    assert harness.run_to_completion() == ("SUCCEEDED", "4 of 4 instances succeeded.")


def test_default_parallelism_is_32_and_unlimited_for_service():
    harness = PlannerHarness(
        {"name": "a", "instances": 50},
        {"name": "b", "instances": 50, "parallelism": 3},
        {"name": "c", "instances": 50, "service": True},
    )
    assert collections.Counter(label[0] for label in harness.running) == {"a": 32, "b": 3, "c": 50}


def test_lost_containers_do_not_count_against_max_retries():
    harness = PlannerHarness({"name": "a", "maxRetries": 2})
    for exit_status in -100, 1, -102, -102, -104, -106, -108:
        harness.complete_instance("a/0", exit_status)
        assert not harness.planner.finish_if_done()
    harness.complete_instance("a/0", -101, "cause " + "x" * 9000 + " last words")
    status, diagnostics = harness.planner.finish_if_done()
    assert status == "FAILED" and "a/0: cause" in diagnostics and diagnostics.endswith("last words")
    assert harness.build_report().summary["failures"][0]["exitStatus"] == -101


def test_retry_count_above_one_byte_is_exact():
    harness = PlannerHarness({"name": "a", "maxRetries": 1000})
    assert harness.run_to_completion(lambda _: 1).status == "FAILED"
    assert len(harness.started) == 1001


def test_instance_is_stopped_once_at_its_own_deadline():
    harness = PlannerHarness({"name": "a", "instances": 3, "parallelism": 2, "timeoutSeconds": 10})
    harness.now = 4
    harness.complete_instance("a/0")
    assert harness.planner.get_next_deadline() == 10
    for harness.now in 9.9, 10, 11:
        harness.process_events()
    assert (harness.stopped, harness.planner.get_next_deadline()) == ([harness.running["a/1"]], 14)
    harness.complete_instance("a/1", -105)
    assert "a/1: Timed out after 10 s" in harness.run_to_completion().diagnostics


@pytest.mark.parametrize(
    ("limit", "status", "started"), [(None, "FAILED", 10), (0, "FAILED", 3), (1, "FAILED", 5), (2, "SUCCEEDED", 11)]
)
def test_max_failed_instances_decides_result_and_early_abort(limit, status, started):
    harness = PlannerHarness(
        {"name": "a", "instances": 10, "parallelism": 1, "maxFailedInstances": limit}, {"name": "b", "dependsOn": ["a"]}
    )
    assert harness.run_to_completion(lambda label: label in ("a/2", "a/4")).status == status
    assert len(harness.started) == started


def test_failed_task_blocks_only_its_dependants():
    harness = PlannerHarness(
        {"name": "last", "dependsOn": ["middle", "free"]},
        {"name": "middle", "dependsOn": ["bad"]},
        {"name": "later", "dependsOn": ["free"]},
        {"name": "free"},
        {"name": "bad"},
    )
    result = harness.run_to_completion(lambda label: label == "bad/0")
    assert harness.started == ["free/0", "bad/0", "later/0"]
    assert "depend on a failed task: last, middle." in result.diagnostics


def test_dependants_wait_for_all_service_instances_and_get_current_addresses():
    harness = PlannerHarness(
        {"name": "my-db", "service": True, "instances": 2},
        {"name": "a", "instances": 2, "parallelism": 1, "dependsOn": ["my-db"]},
    )
    assert harness.env["a/0"]["KYARN_SERVICE_MY_DB"] == "10.0.0.1,10.0.0.2"
    harness.complete_instance("my-db/0", -100, grant=False)
    harness.complete_instance("a/0", grant=False)
    assert harness.asks == {0: 1}
    harness.process_events()
    assert harness.env["a/1"]["KYARN_SERVICE_MY_DB"] == "10.0.0.4,10.0.0.2"
    assert harness.run_to_completion().status == "SUCCEEDED"
    report = harness.build_report()
    assert [(task["succeeded"], task["running"]) for task in report.summary["tasks"]] == [(0, 0), (2, 0)]
    assert report.progress == 1


def test_failed_service_fails_application_and_service_only_application_continues():
    harness = PlannerHarness({"name": "db", "service": True}, {"name": "a", "dependsOn": ["db"]})
    harness.complete_instance("db/0", 1)
    assert harness.planner.finish_if_done().status == "FAILED"
    assert PlannerHarness({"name": "db", "service": True}).planner.finish_if_done() is None


def test_unneeded_grant_is_released():
    harness = PlannerHarness({"name": "a", "instances": 2, "parallelism": 1})
    harness.complete_instance("a/0", grant=False)
    recovered, grant = harness.create_container(label="a/1"), harness.create_container()
    harness.process_events(recovered=[recovered], allocated=[grant], grant=False)
    assert (harness.released, harness.started) == ([grant.id], ["a/0"])


def test_consecutive_launch_failures_fail_application():
    harness = PlannerHarness({"name": "a", "instances": 1000, "parallelism": 4, "maxRetries": 1})
    for label in list(harness.running):
        harness.complete_instance(label, -100, grant=False)
    for _ in range(8):
        assert not harness.planner.finish_if_done()
        grant = harness.create_container()
        harness.process_events(
            allocated=[grant], completed=[ContainerStatus(grant.id, "COMPLETE", None, -1000, "no image")], grant=False
        )
    result = harness.planner.finish_if_done()
    assert "8 pods in a row could not start" in result.diagnostics and "no image" in result.diagnostics
    (counts,) = harness.build_report().summary["tasks"]
    assert (counts["failedIndexes"], counts["unfinishedIndexes"]) == ("0-3", "4-999")


def test_new_attempt_restores_states_retry_counts_failures_and_running_containers():
    harness = PlannerHarness({"name": "a", "instances": 6, "parallelism": 3, "maxRetries": 1})
    for label, exit_status in ("a/0", 0), ("a/1", 1), ("a/1", 2), ("a/2", 1):
        harness.complete_instance(label, exit_status, "why")
    checkpoint = harness.build_report().checkpoint
    missed_completion = ContainerStatus(harness.running.pop("a/3"), "COMPLETE", "a/3", 0)
    harness.started.clear()
    harness.start_new_attempt(checkpoint, [missed_completion])
    assert harness.started == ["a/5"]
    harness.complete_instance("a/2", 1)
    harness.run_to_completion()
    summary = harness.build_report().summary
    assert (summary["tasks"][0]["succeeded"], summary["tasks"][0]["failedIndexes"]) == (4, "1-2")
    assert [(failure["index"], failure["exitStatus"]) for failure in summary["failures"]] == [(1, 2), (2, 1)]


def test_first_success_of_duplicate_runs_counts():
    harness = PlannerHarness({"name": "a", "instances": 2})
    unexpected_containers = [harness.create_container(label=label) for label in ("a/0", None, "b/0", "a/2", "a/x")]
    harness.process_events(recovered=unexpected_containers)
    assert harness.released == [container.id for container in unexpected_containers]
    harness.process_events(
        completed=[ContainerStatus("old", "COMPLETE", "a/0", 1), ContainerStatus("older", "COMPLETE", "a/1", 0)]
    )
    assert harness.released[-1] == harness.running["a/1"]
    harness.complete_instance("a/1", -100)
    assert harness.run_to_completion() == ("SUCCEEDED", "2 of 2 instances succeeded.")


def test_service_running_at_completion_is_reported_as_stopped():
    harness = PlannerHarness(
        {"name": "leader", "service": True, "instances": 3}, {"name": "worker", "dependsOn": ["leader"]}
    )
    harness.complete_instance("leader/1")
    assert harness.build_report().summary["tasks"][0]["runningIndexes"] == "0,2"
    harness.complete_instance("worker/0")
    expected = "1 of 1 instances succeeded.\nStopped at the end, with no outputs stored: leader/0,2."
    assert harness.planner.finish_if_done() == ("SUCCEEDED", expected)
    leader = harness.build_report().summary["tasks"][0]
    assert (leader["succeeded"], leader["running"], leader["stopped"]) == (1, 0, 2)
    assert leader["stoppedIndexes"] == leader["unfinishedIndexes"] == "0,2" and "runningIndexes" not in leader


def test_running_instances_are_stopped_when_max_failed_instances_is_exceeded():
    harness = PlannerHarness({"name": "a", "instances": 9, "parallelism": 4, "maxFailedInstances": 0})
    harness.complete_instance("a/1", 1)
    assert "no outputs stored: a/0,2-3.\nFirst failure, a/1" in harness.planner.finish_if_done().diagnostics
    (counts,) = harness.build_report().summary["tasks"]
    assert (counts["stopped"], counts["stoppedIndexes"], counts["unfinishedIndexes"]) == (3, "0,2-3", "0,2-8")


def test_unsent_launch_is_not_reported_as_stopped():
    planner = Planner([{"name": "db", "service": True}, {"name": "a"}])
    grant = Container("c1", "10.0.0.1", "node", "pod", 0, 0, {})
    actions = planner.plan_actions(Events([], [grant], [ContainerStatus("c0", "COMPLETE", "a/0", 0)]), 0)
    assert [launch.label for launch in actions.start] == ["db/0"]
    assert planner.finish_if_done(actions.start) == ("SUCCEEDED", "1 of 1 instances succeeded.")


def run_output_consumer(prefix, failing):
    files = [{"name": "input", "url": f"kyarn://outputs/{prefix}"}]
    harness = PlannerHarness(
        {"name": "fit", "instances": 3, "maxFailedInstances": 3},
        {"name": "collect", "dependsOn": ["fit"], "files": files},
        {"name": "publish", "dependsOn": ["collect"]},
    )
    return harness.run_to_completion(lambda label: int(label in failing)), harness.started


@pytest.mark.parametrize(("prefix", "failing"), [("fit/1", ["fit/1"]), ("fit", ["fit/0", "fit/1", "fit/2"])])
def test_task_does_not_run_if_all_its_input_instances_failed(prefix, failing):
    result, started = run_output_consumer(prefix, failing)
    assert (result.status, started) == ("FAILED", ["fit/0", "fit/1", "fit/2"])
    assert f"collect was not run: it reads kyarn://outputs/{prefix}, and {prefix} failed." in result.diagnostics
    assert "depend on a failed task: publish." in result.diagnostics


def test_diagnostics_name_inputs_missing_after_tolerated_failures():
    result, _ = run_output_consumer("fit", ["fit/0", "fit/2"])
    assert result.status == "SUCCEEDED"
    assert "collect ran without the outputs of fit/0,2, which failed." in result.diagnostics
    assert (
        run_output_consumer("fit/1", ["fit/0"])[0].diagnostics
        == "4 of 5 instances succeeded; 1 failed, which is tolerated."
    )


def test_tolerated_failures_do_not_hide_fatal_failure():
    harness = PlannerHarness(
        {"name": "a", "instances": 30, "maxFailedInstances": 30}, {"name": "b", "dependsOn": ["a"]}
    )
    assert (
        "First failure, b/0: exit status 7"
        in harness.run_to_completion(lambda label: 7 if label == "b/0" else 1).diagnostics
    )
    assert [failure["task"] for failure in harness.build_report().summary["failures"]] == ["a"] * 19 + ["b"]


def randomize_states(harness):
    generator = random.Random(1)
    for task in harness.planner.tasks:
        task.instance_states[:] = generator.choices(
            [0, 1, instances.SUCCEEDED, instances.FAILED], k=task.instance_count
        )
    random_texts = ("".join(chr(generator.randrange(0x10000, 0x20000)) for _ in range(2048)) for _ in range(20))
    harness.planner.failures += [
        {"task": "a", "index": 0, "containerId": "c", "exitStatus": 1, "diagnostics": text} for text in random_texts
    ]


def test_random_states_of_100000_instances_fit_in_checkpoint():
    harness = PlannerHarness({"name": "a", "instances": 100_000})
    randomize_states(harness)
    report = harness.build_report()
    assert len(report.checkpoint.encode()) <= MAX_CHECKPOINT
    restored_planner = Planner(harness.specs, report.checkpoint)
    assert (
        restored_planner.tasks[0].instance_states == harness.planner.tasks[0].instance_states
        and len(restored_planner.failures) == 20
    )
    assert "failedIndexes" not in report.summary["tasks"][0]


def test_oversized_record_is_truncated_to_prefix():
    harness = PlannerHarness(
        {"name": "a", "instances": 1000}, *({"name": name, "instances": 100_000} for name in "bcd")
    )
    randomize_states(harness)
    restored_planner = Planner(harness.specs, harness.build_report().checkpoint)
    is_restored_fully = [
        new.instance_states == old.instance_states
        for new, old in zip(restored_planner.tasks, harness.planner.tasks, strict=True)
    ]
    assert is_restored_fully[0] and sum(is_restored_fully) == 2
    prefixes = [new.instance_states.rstrip(b"\0") for new in restored_planner.tasks]
    assert all(
        old.instance_states.startswith(instance_states)
        for instance_states, old in zip(prefixes, harness.planner.tasks, strict=True)
    )
    assert sum(map(len, prefixes)) > 110_000
    assert all(len(task.instance_states) == task.instance_count for task in restored_planner.tasks)


@given(
    sizes=st.lists(st.tuples(st.integers(1, 12), st.integers(1, 4)), min_size=1, max_size=3),
    generator=st.randoms(use_true_random=False),
)
def test_losses_and_new_attempts_keep_dependency_order_and_checkpointed_successes(sizes, generator):
    harness = PlannerHarness(
        *(
            {"name": f"t{n}", "instances": count, "parallelism": parallelism, "dependsOn": [f"t{n - 1}"] if n else None}
            for n, (count, parallelism) in enumerate(sizes)
        )
    )
    all_labels = {f"t{n}/{index}" for n, (count, _) in enumerate(sizes) for index in range(count)}
    succeeded_labels, labels_known_to_planner, checkpoint, checkpointed_labels = set(), set(), None, set()
    for step_number in itertools.count():
        if result := harness.planner.finish_if_done():
            break
        for label in harness.started:
            assert label not in labels_known_to_planner
            assert all(other in succeeded_labels for other in all_labels if other[1] < label[1])
        harness.started.clear()
        action = generator.choice(["succeed", "succeed", "lose", "save", "crash"]) if step_number < 60 else "succeed"
        label = generator.choice(sorted(harness.running))
        if action == "save":
            checkpoint, checkpointed_labels = harness.build_report().checkpoint, set(labels_known_to_planner)
        elif action == "crash":
            labels_known_to_planner = set(checkpointed_labels)
            harness.start_new_attempt(checkpoint)
        else:
            if action == "succeed":
                succeeded_labels.add(label)
                labels_known_to_planner.add(label)
            harness.complete_instance(label, 0 if action == "succeed" else -100)
    assert (result.status, succeeded_labels, harness.running) == ("SUCCEEDED", all_labels, {})


def test_service_addresses_keep_their_indexes_after_instance_ends():
    service = {"name": "db", "service": True, "instances": 3}
    harness = PlannerHarness(service, {"name": "a", "instances": 2, "parallelism": 1, "dependsOn": ["db"]})
    harness.complete_instance("db/0")
    harness.complete_instance("a/0")
    assert harness.env["a/1"]["KYARN_SERVICE_DB"] == ",10.0.0.2,10.0.0.3"
