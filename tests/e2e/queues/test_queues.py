"""Queues. Most limits are pod counts, so these tests need few resources and can run in parallel with others."""

import json

import pytest

from kyarn.api.constants import SLOT_LABEL
from tests.support.harness import ROOT, build_application_manifest, cluster, kube, run_command, run_kubectl, wait_until

BUSYBOX = "kyarn-test/busybox:1"
LONG_SLEEP = "sleep 3600"

# Runs three containers that ignore SIGTERM, and prints each preemption warning and completion.
IGNORE_SIGTERM_MASTER = """
import kyarn
with kyarn.ApplicationMaster() as master:
    master.ask(3)
    while True:
        events = master.poll()
        master.start(*(kyarn.Launch(grant.id, script="trap '' TERM; sleep 3600") for grant in events.allocated))
        for container in events.warned:
            print("warned", container, container in master.preemption, flush=True)
        for status in events.completed:
            print("ended", status.id, status.exit_status, flush=True)
"""


def build_tasks(instances, script=LONG_SLEEP, **fields):
    return [{"name": "t", "instances": instances, "script": script, "image": BUSYBOX, **fields}]


def wait_for_running_tasks(app, count):
    return app.wait(lambda status: status.get("tasks", [{}])[0].get("running") == count, f"{count} running tasks")


def list_live_pods(namespace):
    return [
        pod
        for pod in namespace.list_resources("pods", SLOT_LABEL)
        if pod["status"]["phase"] not in {"Succeeded", "Failed"}
    ]


def list_event_reasons(app):
    return [event["reason"] for event in app.list_events()]


def test_a_queue_borrows_idle_capacity_and_is_preempted_when_the_owner_needs_it(namespace, queues):
    half = {"parent": "lab", "guaranteed": {"pods": "50%"}}
    lab, red, blue = queues.define(
        lab={"guaranteed": {"pods": 4}, "max": {"pods": 4}, "preemptionGraceSeconds": 1}, red={**half}, blue={**half}
    )
    borrower = namespace.submit("borrower", queue=red, tasks=build_tasks(5))
    wait_for_running_tasks(borrower, 3)
    borrower.wait_diagnostics(f"queue {lab} uses pods 4 of its max of 4")
    queues.wait(red, used="4", demand="2", runningApplications=1)

    owners = [namespace.submit(f"owner-{number}", LONG_SLEEP, queue=blue, image=BUSYBOX) for number in range(3)]
    for owner in owners[:2]:
        owner.wait_state("RUNNING")
    wait_for_running_tasks(borrower, 1)
    queues.wait(blue, used="2", runningApplications=2, waitingApplications=1)
    assert owners[2].get_status()["state"] == "ACCEPTED"

    for owner in reversed(owners):
        owner.delete()
    status = wait_for_running_tasks(borrower, 3)
    assert (status["attempt"], status["tasks"][0]["failed"]) == (1, 0)
    assert list_event_reasons(borrower).count("Preempted") == 2


@pytest.mark.slow
def test_a_victim_is_warned_and_a_stuck_termination_does_not_cause_a_second_preemption(namespace, queues):
    _, red, blue = queues.define(
        lab={"max": {"pods": 4}, "preemptionGraceSeconds": 2},
        red={"parent": "lab"},
        blue={"parent": "lab", "guaranteed": {"pods": 1}},
    )
    template = {"spec": {"terminationGracePeriodSeconds": 1}}
    master = {"mode": "Protocol", "command": ["python", "-c", IGNORE_SIGTERM_MASTER]}
    borrower = namespace.submit("borrower", queue=red, master=master, podTemplate=template)
    borrower.wait(lambda status: status.get("usage", {}).get("containers") == 4, "its containers")
    pods = [pod["metadata"]["name"] for pod in borrower.list_pods()]

    def set_finalizers(*finalizers):
        namespace.run_kubectl(
            "patch", "pod", *pods, "--type=merge", "-p", json.dumps({"metadata": {"finalizers": finalizers}})
        )

    set_finalizers("kyarn.test/hold")
    try:
        namespace.submit("owner", "true", queue=blue, image=BUSYBOX).wait_succeeded()
        warning, end = (line.split() for line in borrower.wait_log("ended").splitlines())
        assert (warning, end) == (["warned", end[1], "True"], ["ended", end[1], "-102"])
        assert sum("deletionTimestamp" in pod["metadata"] for pod in borrower.list_pods()) == 1
    finally:
        set_finalizers()


@pytest.mark.slow
def test_a_gang_waits_until_all_of_it_fits_and_applications_move_between_queues(namespace, queues, tmp_path):
    small, other, tiny = queues.define(small={"max": {"pods": 4}}, other={}, tiny={"max": {"pods": 0}})
    user = ("--kubeconfig", namespace.create_kubeconfig("edit", tmp_path))
    blocker = namespace.submit("blocker", LONG_SLEEP, queue=small, image=BUSYBOX)
    blocker.wait_state("RUNNING")
    gang = namespace.submit("gang", queue=small, tasks=build_tasks(3, gang=True))
    gang.wait_diagnostics("uses pods 2 of its max of 4, and a gang of 3 needs 3")
    assert len(gang.list_pods()) == 1

    with pytest.raises(kube.CommandError, match=f"Not moved to queue {tiny}: the master can never fit"):
        run_command("kyarn", "move", "blocker", tiny, *user)
    assert blocker.get()["spec"]["queue"] == small
    run_command("kyarn", "move", "blocker", other, *user)
    wait_for_running_tasks(gang, 3)
    assert blocker.get_status()["attempt"] == 1

    early, late = (namespace.submit(name, LONG_SLEEP, queue=small, image=BUSYBOX) for name in ("early", "late"))
    queues.wait(small, used="4", waitingApplications=2)
    (row,) = (line.split() for line in run_command("kyarn", "queues", *user).splitlines() if line.startswith(small))
    assert row[1:6] == ["RUNNING", "1", "2", "-", "pods=4"]
    run_command("kyarn", "move", "late", "--priority", "5", *user)
    queues.define(small={"max": {"pods": 5}})
    late.wait_state("RUNNING")
    assert not early.list_pods()
    run_command("kyarn", "move", "early", "--lifetime", "1s", *user)
    assert "lifetime" in early.wait_failed()["diagnostics"]


@pytest.mark.slow
def test_unschedulable_pods_do_not_block_other_applications(namespace, queues):
    (queue,) = queues.define(small={"max": {"pods": 3}, "gangTimeoutSeconds": 3})
    unschedulable_template = {"spec": {"nodeSelector": {"kyarn.test/none": "true"}}}
    unschedulable_apps = [
        namespace.submit(f"lost-{number}", "true", queue=queue, podTemplate=unschedulable_template)
        for number in range(3)
    ]
    gang = namespace.submit("gang", queue=queue, tasks=build_tasks(2, gang=True, podTemplate=unschedulable_template))
    gang.wait_diagnostics("only 0 of its 2 pods had a node after 3 s")
    namespace.submit("after", "true", queue=queue, image=BUSYBOX).wait_succeeded()
    for app in unschedulable_apps:
        assert [pod["status"]["phase"] for pod in app.list_pods()] == ["Pending"]
        app.wait_diagnostics("no node")
    wait_until(lambda: list_event_reasons(gang).count("GangReleased") > 1, "the gang to be released twice")


@pytest.mark.parametrize("limit", ["quota", "queue"])
@pytest.mark.slow
def test_twenty_applications_with_tasks_finish_under_a_limit_of_four_pods(namespace, queues, limit):
    if limit == "queue":
        (queue,) = queues.define(small={"max": {"pods": 4}})
    else:
        queue, hard = "default", {"pods": "4"}
        namespace.apply(
            {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "few"}, "spec": {"hard": hard}}
        )
        wait_until(lambda: namespace.find("resourcequotas", "few")["status"].get("hard"), "the quota to take effect")
    namespace.apply(
        *(
            build_application_manifest(f"app-{number:02}", queue=queue, tasks=build_tasks(2, "true"))
            for number in range(20)
        )
    )
    namespace.get_application("app-19").wait_diagnostics("use pods 2, their share (masterShare) is 2")

    def have_all_ended():
        assert len(list_live_pods(namespace)) <= 4
        return all(app["status"].get("conditions") for app in namespace.list_resources("applications"))

    wait_until(have_all_ended, "all twenty", timeout=280)
    assert {
        (app["status"]["finalStatus"], app["status"]["attempt"]) for app in namespace.list_resources("applications")
    } == {("SUCCEEDED", 1)}


def test_queue_admission_rules(namespace, queues):
    parent, leaf, closed, cyclic, single = queues.define(
        parent={"max": {"cpu": "300m"}},
        leaf={"parent": "parent", "masterShare": "10%", "namespaces": ["nobody", f"{namespace.name[:5]}*"]},
        closed={"namespaces": ["nobody"]},
        loop={"parent": "loop"},
        one={"maxRunningApplications": 1, "maxApplications": 2},
    )
    script = "import kyarn\nwith kyarn.ApplicationMaster() as master: master.finish('SUCCEEDED')"
    above_share = {"mode": "Protocol", "command": ["python", "-c", script], "resources": {"cpu": "200m"}}
    large = namespace.submit("large", queue=leaf, master=above_share)
    first, second = (namespace.submit(name, LONG_SLEEP, queue=single, image=BUSYBOX) for name in ("first", "second"))
    second.wait_diagnostics("runs 1 applications, and its maxRunningApplications is 1")
    expected_errors = {
        "nowhere": "there is no queue nowhere",
        parent: "is a parent",
        closed: f"namespace {namespace.name} may not submit",
        cyclic: "its parents form a cycle",
        single: "already has 2 applications",
        leaf: f"it needs cpu 310m, sidecars included, and the max in queue {leaf} is 300m",
    }
    namespace.apply(
        *(
            build_application_manifest(queue, "true", queue=queue, master={"resources": {"cpu": "300m"}})
            for queue in expected_errors
        )
    )
    for queue, cause in expected_errors.items():
        app = namespace.get_application(queue)
        assert cause in app.wait_failed()["diagnostics"]
        assert not app.list_attempts()
    large.wait_succeeded()
    assert queues.wait(cyclic, state="INVALID")["conditions"][0]["reason"] == "Cycle"

    queues.define(one={"maxRunningApplications": 1, "state": "Stopped"})
    queues.wait(single, state="DRAINING")
    assert "is stopped" in namespace.submit("late", "true", queue=single).wait_failed()["diagnostics"]
    run_kubectl("delete", "yqueue", single)
    second.wait_state("RUNNING")
    assert first.get_status()["state"] == "RUNNING"


def test_the_example(namespace):
    try:
        (app,) = namespace.apply_file(ROOT / "examples/queues.yaml")
        assert app.wait_succeeded()["tasks"][0]["succeeded"] == 3
    finally:
        run_kubectl("delete", "yqueue", "lab", "vision", "speech", "--ignore-not-found")


@pytest.mark.disruptive
def test_a_full_cluster_with_pending_pods_preempts_after_an_operator_restart(namespace, queues):
    nodes = [kube.find_resource("nodes", None, name) for name in (cluster.STABLE_NODE, cluster.SPARE_NODE)]
    quarter = int(nodes[0]["status"]["allocatable"]["memory"].removesuffix("Ki")) // 4
    # Three small pods fit on a node. A large pod then fits on neither node, although their total free memory would
    # suffice.
    small, large = ({"memory": f"{int(quarter * part)}Ki"} for part in (1.05, 1.2))
    red, blue = queues.define(red={"preemptionGraceSeconds": 1}, blue={"guaranteed": {"memory": "25%"}})
    borrower = namespace.submit("borrower", queue=red, tasks=build_tasks(9, resources=small))
    wait_for_running_tasks(borrower, 6)
    wait_until(lambda: sum("nodeName" not in pod["spec"] for pod in borrower.list_pods()) == 3, "three pending pods")

    cluster.restart_component("operator")
    owner = namespace.submit("owner", LONG_SLEEP, queue=blue, image=BUSYBOX, master={"resources": large})
    owner.wait_state("RUNNING")
    wait_for_running_tasks(borrower, 5)
    queues.wait(red, used="6")
    assert list_event_reasons(borrower).count("Preempted") == 1
    owner.delete()
    wait_for_running_tasks(borrower, 6)
    # While a node is reserved for the borrower's pending pods, the next test's pods would avoid that node and be
    # recreated.
    borrower.delete()
    wait_until(lambda: not borrower.list_pods(), "the cluster to be free")
