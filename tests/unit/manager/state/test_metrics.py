import pytest
from prometheus_client import CollectorRegistry

from kyarn.api import amrm
from kyarn.manager.state.metrics import StateCollector
from tests.support.operator.cluster_harness import ClusterHarness
from tests.support.operator.harness import PROTOCOL_SPEC, allocate
from tests.support.operator.metric_helpers import measure_growth


def create_sample_reader(context, *, is_leader=True):
    registry, collector = CollectorRegistry(), StateCollector({("pods", "create"): 3}, lambda: is_leader)
    collector.context = context
    registry.register(collector)
    return lambda name, **labels: registry.get_sample_value(name, labels)


def test_a_failing_application_is_counted_once(create_harness):
    ended = measure_growth("kyarn_applications_ended_total", final_status="FAILED")
    attempts, starts = (
        measure_growth("kyarn_attempts_failed_total"),
        measure_growth("kyarn_application_start_seconds_count"),
    )
    containers = measure_growth("kyarn_containers_ended_total", outcome="FAILED")
    harness = create_harness({"master": {"script": "x"}})
    harness.run_until_stable()
    get_sample = create_sample_reader(harness.context)
    assert (get_sample("kyarn_applications", state="RUNNING"), get_sample("kyarn_slots", phase="busy")) == (1, 1)
    for _ in range(2):
        harness.master_sidecar.exit(3)
        harness.run_until_stable()
        harness.run_until_stable(60)
    harness.restart()
    harness.run_until_stable()
    get_sample = create_sample_reader(harness.context)
    assert (get_sample("kyarn_applications", state="RUNNING"), get_sample("kyarn_applications", state="FAILED")) == (
        0,
        1,
    )
    assert (ended(), attempts(), containers(), starts(), get_sample("kyarn_slots", phase="busy")) == (1, 2, 2, 1, 0)


def test_latencies_run_from_the_ask_and_from_the_launch(create_harness):
    harness = create_harness(PROTOCOL_SPEC)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    waited, launched, launches = (
        measure_growth(f"kyarn_container_{name}", role="task")
        for name in ("allocate_seconds_sum", "launch_seconds_sum", "launch_seconds_count")
    )
    allocate(harness, asks=[{"count": 1}])
    harness.now += 4
    allocate(harness, asks=[{"count": 1}])  # repeated, as Hadoop's masters do
    harness.run_until_stable(3)
    (container,) = allocate(harness).allocated
    harness.now += 20
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[amrm.LaunchMessage(id=container.id, script="work")])
    )
    harness.run_until_stable(2)
    harness.restart()
    harness.run_until_stable(5)
    assert (waited(), launched(), launches()) == (pytest.approx(7), pytest.approx(2), 1)


def test_queue_metrics_show_usage_guarantee_and_maximum():
    harness = ClusterHarness(red={"guaranteed": {"cpu": "25%"}, "max": {"cpu": 6}}, orphan={"parent": "nobody"})
    with harness.runner:
        harness.submit("big", 7, queue="default")
        harness.run_until_stable()
        get_sample = create_sample_reader(harness.context)
        limits = [
            get_sample(f"kyarn_queue_{name}", queue="red", resource="cpu") for name in ("used", "guaranteed", "max")
        ]
        assert limits == [0.06, 2, 6]
        assert get_sample("kyarn_queue_max", queue="default", resource="cpu") == 8
        assert get_sample("kyarn_queue_applications", queue="red", state="running") == 1
        assert [get_sample("kyarn_queue_valid", queue=name) for name in ("red", "orphan")] == [1, 0]
        assert [get_sample(f"kyarn_cluster_{name}", resource="cpu") for name in ("used", "capacity")] == [7.07, 8]


def test_a_tenant_cannot_add_series(create_harness):
    harness = create_harness({"master": {"script": "x", "resources": {"made.up/thing": 1}}})
    harness.run_until_stable()
    assert "made.up/thing" in harness.context.scheduler.root.capacity_limit.used
    assert create_sample_reader(harness.context)("kyarn_queue_used", queue="default", resource="made.up/thing") is None


def test_standby_reports_no_workload_metrics(create_harness):
    context = create_harness(PROTOCOL_SPEC).context
    assert create_sample_reader(context)("kyarn_leader") == 1
    for get_sample in create_sample_reader(None), create_sample_reader(context, is_leader=False):
        assert (get_sample("kyarn_leader"), get_sample("kyarn_applications", state="NEW")) == (0, None)
        assert get_sample("kyarn_api_writes_total", resource="pods", verb="create") == 3
