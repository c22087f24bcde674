"""A malformed object affects neither the operator nor another tenant."""

import functools
import json
import random

import pytest

from kyarn.api.constants import API_VERSION
from tests.support.harness import build_application_manifest, build_pool_manifest, cluster, kube, wait_until
from tests.support.mutations import list_mutations

PLURALS = {"Application": "applications", "SlotPool": "slotpools", "Queue": "queues"}


def test_a_spec_over_the_size_limit_is_rejected(namespace):
    def create_application(name, size):
        body = build_application_manifest(name, "true", files=[{"name": "data", "content": "x" * size}])
        kube.send_request("POST", kube.build_path("applications", namespace.name), body)
        return namespace.get_application(name)

    assert "the limit is 1280 KiB" in create_application("large", 1_400_000).wait_failed()["diagnostics"]
    for size in 1_571_000, 2 << 20:
        with pytest.raises(kube.ApiRequestError, match="over the limit of 1280 KiB") as rejection:
            create_application("larger", size)
        assert rejection.value.status == 413  # the SDK recognizes a size error by this status


def find_outcome(mutation, namespace, name):
    """Returns the error message if the object was rejected, True if it is running, and a false value until then."""
    status = kube.find_resource(PLURALS[mutation.kind], namespace, name).get("status", {})
    if mutation.kind == "Queue":
        return status.get("state") and (status["state"] != "INVALID" or status["conditions"][0]["message"])
    if mutation.kind == "SlotPool":
        return bool(status.get("ready")) or status.get("diagnostics")
    running = status.get("state") == "RUNNING" and all(task["running"] for task in status.get("tasks", ()))
    return status["diagnostics"] if status.get("state") in {"FAILED", "FINISHED"} else running


@pytest.mark.slow
@pytest.mark.disruptive
@pytest.mark.timeout(600)
def test_a_spec_with_a_mutated_type_runs_or_is_rejected_and_survives_a_restart(namespace, queues):
    created = []
    for index, mutation in enumerate(random.Random(18).sample(list_mutations(), 200)):
        is_queue = mutation.kind == "Queue"
        object_namespace, name = (
            (None, queues.reserve_name(f"mutated-{index}")) if is_queue else (namespace.name, f"mutated-{index}")
        )
        body = {"apiVersion": API_VERSION, "kind": mutation.kind, "metadata": {"name": name}, "spec": mutation.spec}
        try:
            kube.send_request(
                "POST", kube.build_path(PLURALS[mutation.kind], object_namespace) + "?fieldValidation=Strict", body
            )
            created.append((mutation, object_namespace, name))
        except kube.ApiRequestError as error:
            assert mutation.is_named_in(str(error))  # noqa: PT017
    assert len(created) > 50
    for mutation, object_namespace, name in created:
        outcome = wait_until(
            functools.partial(find_outcome, mutation, object_namespace, name), f"{name} to run or fail"
        )
        assert outcome is True or mutation.is_named_in(outcome), (mutation.path, outcome)

    cluster.restart_component("operator")
    namespace.submit("neighbour", "true").wait_succeeded()
    applications = [name for mutation, _, name in created if mutation.kind == "Application"]
    namespace.run_kubectl(
        "patch", "yapp", *applications, "--type=merge", "--patch", json.dumps({"spec": {"kill": True}})
    )
    for name in applications:
        namespace.get_application(name).wait_failed()
    assert [
        pod["status"]["containerStatuses"][0]["restartCount"] for pod in cluster.list_component_pods("operator")
    ] == [0]


@pytest.mark.slow
@pytest.mark.disruptive
def test_a_running_master_continues_when_the_maximum_allocation_is_lowered(namespace):
    app = namespace.submit(
        "large", "until [ -e /tmp/done ]; do sleep 0.2; done", master={"resources": {"memory": "2Gi"}}
    )
    app.wait_state("RUNNING")
    with cluster.upgrade_temporarily("--set", "settings.maximumAllocation.memory=1Gi"):
        rejected = namespace.submit("refused", "true", master={"resources": {"memory": "2Gi"}})
        assert "can never fit" in rejected.wait_failed()["diagnostics"]
        app.exec("touch", "/tmp/done")
        assert app.wait_succeeded()["attempt"] == 1


@pytest.mark.slow
@pytest.mark.disruptive
def test_a_standby_that_cannot_recover_is_not_ready():
    def list_container_statuses():
        return [
            status
            for pod in cluster.list_component_pods("operator")
            for status in pod["status"].get("containerStatuses", ())
        ]

    # An operator lists AppAttempts only at start-up, so removing that permission does not affect the leader.
    role = json.loads(kube.run_kubectl("get", "clusterrole", "kyarn", "--output=json"))
    index = next(index for index, rule in enumerate(role["rules"]) if "appattempts" in rule["resources"])

    def set_verbs(verbs):
        patch = json.dumps([{"op": "replace", "path": f"/rules/{index}/verbs", "value": verbs}])
        kube.run_kubectl("patch", "clusterrole", "kyarn", "--type=json", "--patch", patch)

    set_verbs([verb for verb in role["rules"][index]["verbs"] if verb != "list"])
    try:
        cluster.SYSTEM.run_kubectl("scale", "deployment/kyarn", "--replicas=2")
        selector = "--selector=app.kubernetes.io/component=operator"
        wait_until(
            lambda: cluster.SYSTEM.run_kubectl("logs", selector, "--ignore-errors").count("cannot start yet") > 5,
            "the standby to fail",
        )
        assert sorted(status["ready"] for status in list_container_statuses()) == [False, True]
        set_verbs(role["rules"][index]["verbs"])
        wait_until(lambda: all(status["ready"] for status in list_container_statuses()), "the standby to be ready")
    finally:
        set_verbs(role["rules"][index]["verbs"])
        cluster.SYSTEM.run_kubectl("scale", "deployment/kyarn", "--replicas=1")
        wait_until(lambda: len(cluster.list_component_pods("operator")) == 1, "one operator")


@pytest.mark.slow
@pytest.mark.disruptive
def test_preemption_accounts_for_the_idle_pod_of_a_pool(namespace, queues):
    node = kube.find_resource("nodes", None, cluster.SPARE_NODE)
    memory = int(node["status"]["allocatable"]["memory"].removesuffix("Ki"))
    pool_size, borrowed, guaranteed = ({"memory": f"{int(memory * share)}Ki"} for share in (0.41, 0.4, 0.35))
    template = {"spec": {"nodeSelector": {"kubernetes.io/hostname": cluster.SPARE_NODE}}}
    red, blue = queues.define(red={"preemptionGraceSeconds": 1}, blue={"guaranteed": {"memory": "25%"}})
    namespace.apply(build_pool_manifest("warm", 1, resources=pool_size, podTemplate=template))
    borrower = namespace.submit(
        "borrower", "sleep 600", queue=red, master={"resources": borrowed}, podTemplate=template
    )
    borrower.wait_state("RUNNING")
    wait_until(lambda: namespace.find("slotpools", "warm").get("status", {}).get("ready"), "the pool's slot")
    namespace.submit(
        "owner", "true", queue=blue, master={"resources": guaranteed}, podTemplate=template
    ).wait_succeeded(40)
    assert borrower.get_status()["attempt"] == 1
    namespace.run_kubectl("delete", "yapp,ypool", "--all")
    wait_until(lambda: not namespace.list_resources("pods"), "the node to be free")
