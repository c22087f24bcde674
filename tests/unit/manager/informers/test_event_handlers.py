"""Watch events, lists and sidecars that arrive in an unusual order."""

import copy

import pytest

from kyarn.api import amrm
from kyarn.kube.async_client import POOLS
from tests.support.operator.harness import PROTOCOL_SPEC, allocate, grant_container

COMMAND_SPEC = {"master": {"script": "true"}}


def test_no_token_is_signed_before_the_namespace_is_known(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    harness.restart()
    assert harness.app.namespace_uid == "ns-uid"
    harness.app.namespace_uid = ""
    harness.master_sidecar.connect()
    assert "assign" not in [command["type"] for command in harness.master_sidecar.inbox]
    harness.reconcile()
    harness.master_sidecar.queue_status()
    harness.master_sidecar.send_statuses()
    assert "assign" in [command["type"] for command in harness.master_sidecar.inbox]


def test_an_application_deleted_before_its_first_reconcile_leaves_no_record(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.event_handlers.on_owner_delete(harness.app.uid)
    harness.reconcile()
    assert (harness.context.apps_by_id, harness.api_server.write_count) == ({}, 0)


def test_an_older_namesake_does_not_replace_the_application(create_harness):
    harness = create_harness(COMMAND_SPEC)
    older = copy.deepcopy(harness.application)
    older["metadata"] |= {"uid": "older", "resourceVersion": "0"}
    harness.event_handlers.on_application_update(older)
    assert list(harness.context.apps.values()) == [harness.app]


def test_a_pod_update_from_just_before_its_adoption_is_kept(create_harness, monkeypatch):
    harness = create_harness(COMMAND_SPEC)
    harness.event_handlers.on_pool_update(
        harness.api_server.add(POOLS, "ns", {"metadata": {"name": "p"}, "spec": {"size": 1}})
    )
    (pool,) = harness.context.pools.values()
    harness.reconcile(only=pool)
    harness.start_pods()
    ((name, sidecar),) = harness.sidecars.items()
    sidecar.sync()
    patch = harness.api_server.patch

    async def patch_with_newer_version(kind, *arguments, operations):
        return (
            {"resourceVersion": "1000"} if kind.kind == "Pod" else await patch(kind, *arguments, operations=operations)
        )

    monkeypatch.setattr(harness.api_server, "patch", patch_with_newer_version)
    harness.reconcile()
    harness.update_pod_status(name, containerStatuses=[{"name": "sidecar", "state": {"terminated": {"exitCode": 1}}}])
    (slot,) = harness.app.slots.values()
    assert slot.pod.status.sidecar.code == 1


def test_the_kubelets_reason_is_awaited_after_its_sigterm(create_harness):
    harness = create_harness(COMMAND_SPEC)
    for _ in range(2):
        harness.run_until_stable(60)
        sidecar = harness.master_sidecar
        sidecar.exit(-100, "Its pod was deleted or evicted.")
        harness.run_until_stable(3)
        ended = [{"name": name, "state": {"terminated": {"exitCode": 0}}} for name in ("main", "sidecar")]
        harness.update_pod_status(sidecar.name, phase="Running", containerStatuses=ended)
        harness.run_until_stable(1)
        reason = {"reason": "DeadlineExceeded", "message": "Pod was active longer than the specified deadline"}
        harness.update_pod_status(sidecar.name, phase="Failed", containerStatuses=ended, **reason)
        harness.run_until_stable()
    assert [attempt["exitStatus"] for attempt in harness.attempts] == [137, 137]
    assert (harness.status["state"], "specified deadline" in harness.status["diagnostics"]) == ("FAILED", True)


@pytest.mark.parametrize(
    "pod_spec",
    [
        {"activeDeadlineSeconds": 60},
        {"containers": [{"name": "main", "lifecycle": {"postStart": {"exec": {"command": ["touch", "/tmp/ready"]}}}}]},
    ],
)
def test_a_pod_with_a_deadline_or_a_post_start_hook_runs_one_container(create_harness, pod_spec):
    harness = create_harness(PROTOCOL_SPEC | {"podTemplate": {"spec": pod_spec}})
    harness.run_until_stable()
    harness.get_master_service().register_immediately(amrm.RegisterRequest())
    first = grant_container(harness)
    harness.get_master_service().start_containers(amrm.StartRequest(containers=[{"id": first.id, "script": "true"}]))
    harness.run_until_stable()
    harness.sidecars[first.pod].exit(0)
    harness.run_until_stable()
    assert not allocate(harness, asks=[{"count": 1}]).allocated
    assert grant_container(harness).pod != first.pod
