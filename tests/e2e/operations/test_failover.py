"""Two operator replicas, with the store on S3: the leader is killed and then suspended while applications run."""

import pytest

from tests.support.harness import cluster, run_command, wait_until

pytestmark = [pytest.mark.disruptive, pytest.mark.slow]


def get_leader_name():
    return cluster.SYSTEM.find("leases", "kyarn")["spec"]["holderIdentity"]


def test_applications_continue_when_the_leader_is_killed_or_suspended(namespace, tmp_path):
    tasks = [
        {"name": "long", "script": "echo began; sleep 900"},
        {"name": "tick", "script": "sleep 0.2", "instances": 5000, "parallelism": 1},
    ]

    def count_succeeded(status):
        return sum(task["succeeded"] for task in status.get("tasks", ()))

    def wait_for_progress():
        before = count_succeeded(app.get_status())
        app.wait(lambda status: count_succeeded(status) > before + 20, "more containers")

    with (
        cluster.serve_s3_for_store(tmp_path) as (s3, values),
        cluster.upgrade_temporarily("--set", f"operator.replicas=2,{values}"),
    ):
        wait_until(lambda: len(cluster.list_component_pods("operator")) == 2, "the previous operator to be deleted")
        app = namespace.submit("steady", tasks=tasks, maxAttempts=1)
        wait_for_progress()

        cluster.SYSTEM.run_kubectl("delete", "pod", get_leader_name(), "--force", "--grace-period=0")
        wait_for_progress()

        suspended_leader = get_leader_name()
        cluster.signal_container(cluster.SYSTEM.name, suspended_leader, "operator", "STOP")
        wait_until(lambda: get_leader_name() not in {suspended_leader, ""}, "the standby to take over")
        during = namespace.submit("during", "echo once")
        during.wait_succeeded()
        during.wait_logs_stored()
        snapshot = during.get()
        cluster.signal_container(cluster.SYSTEM.name, suspended_leader, "operator", "CONT")
        wait_until(
            lambda: "lease is lost" in cluster.SYSTEM.run_kubectl("logs", suspended_leader),
            "the old leader to log the loss of its lease",
        )
        wait_for_progress()
        assert (during.get(), len(during.list_pods()), during.read_logs()) == (snapshot, 1, "once\n")

        cluster.restart_component("store")
        wait_for_progress()
        app.patch(kill=True)
        status = app.wait_logs_stored()
        assert (status["attempt"], [task["failed"] for task in status["tasks"]]) == (1, [0, 0])
        assert run_command("kyarn", "logs", app.name, "-n", namespace.name, "--task", "long").count("began") == 1
        assert any(app.get()["metadata"]["uid"] in entry["path"] for page in s3.store().list("kyarn") for entry in page)
