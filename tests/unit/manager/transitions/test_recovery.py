"""Watches and kubelets that are late, and watches that miss a deletion."""

import copy

import pytest

from kyarn.api import amrm
from kyarn.api.slot_pool import SlotPoolStatus
from kyarn.kube.async_client import PODS
from kyarn.manager.informers.informer import KopfInformer, Subscription
from kyarn.manager.informers.watches import create_other_pods_informer
from kyarn.manager.pods.pod_status import PodStatus
from kyarn.manager.scheduling import slot_matching
from kyarn.manager.state.slot import Slot, SlotPod
from kyarn.manager.state.slot_pool import SlotPoolRecord
from kyarn.manager.transitions import slots
from tests.support.operator.harness import COMMAND_SPEC, PROTOCOL_SPEC, FakeSidecar, allocate, grant_container

RUNNING = {"containerStatuses": [{"name": "sidecar", "state": {"running": {}}}]}


def advance_without_pod_events(harness, seconds):
    for _ in range(seconds):
        harness.now += 1
        harness.reconcile()


@pytest.fixture
def harness(create_harness):
    """A task is running, and its pod has a node but no status yet."""
    harness = create_harness(PROTOCOL_SPEC)
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    harness.task = grant_container(harness)
    harness.get_master_service().start_containers(
        amrm.StartRequest(containers=[amrm.LaunchMessage(id=harness.task.id, script="work")])
    )
    harness.run_until_stable()
    harness.pods[harness.task.pod]["spec"]["nodeName"] = "node"
    harness.update_pod_status(harness.task.pod)
    return harness


def fail_over(harness):
    """Restarts the operator. The master registers again before its task's sidecar reconnects."""
    harness.sidecars[harness.task.pod].partitioned = True
    harness.restart()
    harness.run_until_stable()
    harness.get_master_service().register_immediately(
        amrm.RegisterRequest(containers=[harness.task.id], started=[harness.task.id])
    )


def test_task_whose_pod_has_no_status_survives_a_fast_failover(harness):
    fail_over(harness)
    advance_without_pod_events(harness, 10)
    assert not allocate(harness).completed
    sidecar = harness.sidecars[harness.task.pod]
    sidecar.partitioned = False
    harness.run_until_stable()
    sidecar.exit(0)
    harness.run_until_stable()
    assert [(status.id, status.exit_status) for status in allocate(harness).completed] == [(harness.task.id, 0)]
    assert "logsLost" not in harness.status


def test_liveness_timeouts_start_after_the_last_sidecar_reconnects(create_harness):
    harness = create_harness(
        {"master": PROTOCOL_SPEC["master"] | {"livenessExpirySeconds": 30}}, slot_expiry_seconds=30
    )
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    tasks = []
    for _ in range(2):
        tasks.append(grant_container(harness))
        harness.get_master_service().start_containers(
            amrm.StartRequest(containers=[amrm.LaunchMessage(id=tasks[-1].id, script="work")])
        )
        harness.run_until_stable()
    for sidecar in harness.sidecars.values():
        sidecar.partitioned = True
    harness.restart()
    for sidecar in harness.sidecars[tasks[0].pod], harness.master_sidecar:
        harness.run_until_stable(20)
        sidecar.partitioned = False
        harness.run_until_stable()
    harness.run_until_stable(20)
    assert [attempt["state"] for attempt in harness.attempts] == ["RUNNING"]
    ids = [task.id for task in tasks]
    harness.get_master_service().register_immediately(amrm.RegisterRequest(containers=ids, started=ids))
    harness.run_until_stable()
    assert not allocate(harness).completed
    harness.run_until_stable(11)
    assert [(status.id, status.exit_status) for status in allocate(harness).completed] == [(ids[1], -100)]


def test_recovered_pod_that_never_starts_times_out(harness):
    fail_over(harness)
    advance_without_pod_events(harness, slot_matching.RECOVERY_TIMEOUT_SECONDS)
    assert [status.exit_status for status in allocate(harness).completed] == [-100]
    assert harness.task.pod not in harness.pods


def test_sidecar_killed_during_an_outage_marks_the_logs_incomplete(harness):
    killed_sidecar = {"name": "sidecar", "state": {"terminated": {"exitCode": 137, "reason": "Error"}}}
    harness.update_pod_status(harness.task.pod, containerStatuses=[killed_sidecar])
    harness.sidecars[harness.task.pod].partitioned = True
    harness.restart()
    harness.update_spec(kill=True)
    harness.run_until_stable()
    assert (harness.status["state"], harness.status["logAggregationStatus"]) == ("KILLED", "TIME_OUT")


@pytest.mark.parametrize("seconds_to_connect", [1, 30])
def test_a_pod_watch_that_is_30_seconds_late_causes_no_failure_and_no_second_pod(create_harness, seconds_to_connect):
    harness = create_harness(COMMAND_SPEC | {"maxAttempts": 1})
    harness.reconcile()
    (pod,) = harness.pods.values()
    name, as_created = pod["metadata"]["name"], copy.deepcopy(pod)
    advance_without_pod_events(harness, seconds_to_connect)
    harness.sidecars[name] = FakeSidecar(harness, pod)
    for _ in range(30):
        harness.run_until_stable(1)
    harness.event_handlers.on_pod_update(as_created)
    harness.update_pod_status(name, **RUNNING)
    harness.run_until_stable()
    harness.master_sidecar.exit(0)
    harness.run_until_stable()
    assert (harness.status["finalStatus"], len(harness.launches), list(harness.sidecars)) == ("SUCCEEDED", 1, [name])


def test_relist_detects_a_missed_deletion_and_releases_its_charge(harness):
    def get_charged_pods():
        return harness.context.scheduler.root.capacity_limit.used["pods"]

    initial_charge, late_event = get_charged_pods(), harness.pods.pop(harness.task.pod)
    harness.sidecars.pop(harness.task.pod).disconnect()
    harness.run_until_stable(60)
    assert get_charged_pods() == initial_charge

    handlers = harness.event_handlers
    subscription = Subscription(PODS, handlers.on_pod_update, handlers.on_pod_delete, harness.context.slots)
    informer = KopfInformer(
        harness.api_server, [None], [subscription], resync_seconds=0, now=harness.context.now, on_kopf_started=None
    )
    harness.runner.run(informer.relist())
    harness.event_handlers.on_pod_update(late_event)
    harness.run_until_stable()
    assert [(status.id, status.exit_status) for status in allocate(harness).completed] == [(harness.task.id, -100)]
    assert get_charged_pods() == initial_charge / 2


def test_recovered_pool_pod_that_never_starts_times_out(harness):
    pool = SlotPoolRecord(namespace="ns", name="warm", uid="pool", status=SlotPoolStatus())
    pod = PodStatus(node="node", scheduled_at=harness.now - 700, pending_reason="ErrImagePull")
    slot = Slot(
        namespace="ns",
        name="pod",
        uid="pod",
        shape="",
        first_seen_at=0,
        owner=pool,
        recovered=True,
        pod=SlotPod(status=pod),
    )
    failure = slots.get_start_failure(pool, slot, 600)
    assert failure.deadline <= harness.now
    assert "ErrImagePull" in failure.message


def test_unreadable_foreign_pod_is_skipped(harness):
    def build_pod(name, cpu):
        spec = {"containers": [{"resources": {"requests": {"cpu": cpu}}}]}
        return {"metadata": {"namespace": "other", "name": name, "uid": name}, "spec": spec}

    harness.api_server.by_kind[PODS] = {"invalid": build_pod("invalid", "1" * 24), "valid": build_pod("valid", "1")}
    harness.runner.run(create_other_pods_informer(harness.context, harness.api_server, None).relist())
    assert list(harness.context.capacity.foreign_pods) == ["valid"]


@pytest.mark.parametrize(
    ("sandbox", "created", "replaced"), [(False, True, True), (False, False, False), (True, True, False)]
)
def test_pod_that_lost_its_sandbox_after_creating_its_sidecar_is_replaced(create_harness, sandbox, created, replaced):
    harness = create_harness(COMMAND_SPEC | {"maxAttempts": 1})
    harness.reconcile()
    (name,) = harness.pods
    sidecar = {"name": "sidecar", "state": {"waiting": {}}} | ({"containerID": "containerd://1"} if created else {})
    harness.update_pod_status(
        name,
        phase="Pending",
        conditions=[{"type": "PodReadyToStartContainers", "status": str(sandbox)}],
        containerStatuses=[{"name": "main", "state": {"waiting": {"reason": "ContainerCreating"}}}, sidecar],
    )
    advance_without_pod_events(harness, 3)
    assert (harness.status["state"], harness.status["attempt"], len(harness.pods), name not in harness.pods) == (
        "ACCEPTED",
        1,
        1,
        replaced,
    )
