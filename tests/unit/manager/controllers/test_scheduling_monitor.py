"""Placeholder pods, preemption and pool eviction on a full cluster."""

import pytest

from kyarn.kube.async_client import POOLS
from tests.support.operator.cluster_harness import ClusterHarness


@pytest.fixture
def create_full_cluster():
    """A factory for a cluster on which 6 of the first application's 10 containers fit."""
    harnesses = []

    def create(**queues):
        harnesses.append(harness := ClusterHarness(**queues))
        harness.target_count = 10
        harness.run(10)
        assert (len(harness.held_ids), len(harness.list_pending_pods())) == (6, 4)
        return harness

    yield create
    for harness in harnesses:
        harness.runner.close()


@pytest.mark.parametrize("queues", [{}, {"red": {}}])
def test_pods_are_left_pending_and_run_once_there_is_a_node(create_full_cluster, queues):
    harness = create_full_cluster(**queues)
    harness.target_count = 12
    harness.run(3)
    write_count = harness.api_server.write_count
    harness.run(40)
    assert (len(harness.list_pending_pods()), harness.api_server.write_count - write_count) == (6, 0)
    harness.add_node("z")
    harness.run(10)
    assert (len(harness.held_ids), len(harness.list_pending_pods())) == (9, 3)


@pytest.mark.parametrize(("cpu", "victim_count"), [("1200m", 1), ("2500m", 2), ("3900m", 3)])
def test_guarantee_is_restored_on_one_node_with_the_fewest_victims(create_full_cluster, cpu, victim_count):
    harness = create_full_cluster(red={"preemptionGraceSeconds": 2}, blue={"guaranteed": {"cpu": 4}})
    owner = harness.submit("owner", cpu, queue="blue")
    harness.run(60)
    assert (owner["status"]["state"], harness.exit_statuses) == ("RUNNING", [-102] * victim_count)
    assert len(harness.list_pending_pods()) == 4 + victim_count


def test_freed_capacity_follows_the_scheduling_order_and_not_pod_age(create_full_cluster):
    harness = create_full_cluster(red={}, blue={})
    other = harness.submit("other", "1050m", queue="blue")
    harness.run(10)
    for sidecar in [sidecar for sidecar in harness.sidecars.values() if sidecar.running_id in harness.held_ids]:
        sidecar.exit(0)
    harness.run(60)
    assert other["status"]["state"] == "RUNNING"
    assert -102 not in harness.exit_statuses


@pytest.mark.parametrize(("borrowed_cpu", "victim_count"), [("100m", 0), ("2", 1)])
def test_pool_pod_is_evicted_for_an_unschedulable_pod(borrowed_cpu, victim_count):
    harness = ClusterHarness(red={"preemptionGraceSeconds": 1}, blue={"guaranteed": {"cpu": 4}})
    with harness.runner:
        on_one_node = {"podTemplate": {"spec": {"nodeSelector": {"node": "y"}}}}
        harness.create(POOLS, "warm", {"size": 1, "resources": {"cpu": "1900m"}, **on_one_node})
        borrower = harness.submit("borrower", borrowed_cpu, queue="red", **on_one_node)
        harness.run(3)
        assert not harness.list_pending_pods()
        owner = harness.submit("owner", "3", queue="blue", **on_one_node)
        harness.run(20)
        assert owner["status"]["state"] == "RUNNING"
        assert len(borrower["status"]["failedAttempts"]) == victim_count
