"""spec.tasks, run by the built-in master."""

import json

import pytest

from kyarn.tasks import checkpoint, instances
from tests.support.harness import cluster, kube, wait_until
from tests.support.harness.masters import (
    WAIT_FOR_GO_FILE,
    create_go_file,
    read_stdout_by_label,
    wait_for_running_containers,
)


def get_task_counts(status):
    return {task["name"]: (task["total"], task["succeeded"], task["failed"]) for task in status["tasks"]}


def test_200_tasks_share_a_few_pods_and_every_log_is_kept(namespace):
    task = {"name": "echo", "instances": 200, "parallelism": 2, "script": "echo $KYARN_TASK_INDEX $KYARN_HOST"}
    app = namespace.submit("many", tasks=[task])
    status = app.wait_succeeded()
    assert get_task_counts(status) == {"echo": (200, 200, 0)}
    assert status["progress"] == 100
    logs = read_stdout_by_label(app)
    lines = [logs[f"echo/{index}"] for index in range(200)]
    assert [[text.split()[0] for text in runs] for runs in lines] == [[str(index)] for index in range(200)]
    assert len({runs[0].split()[1] for runs in lines}) < 10
    wait_until(
        lambda: [pod["metadata"]["name"] for pod in app.list_pods()] == [app.wait_for_master_pod()],
        "the task pods to be deleted",
    )


def test_a_task_sees_no_processes_files_or_variables_of_the_previous_task_in_its_slot(namespace):
    script = """
        echo "$KYARN_HOST"
        if [ "$KYARN_TASK_INDEX" = 0 ]; then
            setsid sh -c 'trap "" TERM HUP; exec sleep 4321' >/dev/null 2>&1 &
            mkdir -p "$KYARN_WORK_DIR/locked/in"; touch "$KYARN_WORK_DIR/locked/in/leftover"
            chmod 0 "$KYARN_WORK_DIR/locked/in" "$KYARN_WORK_DIR/locked"
            touch "$KYARN_WORK_DIR/.leftover" "$KYARN_WORK_DIR/../leftover"
            until grep -aqs '^sleep.4321' /proc/[0-9]*/cmdline; do sleep 0.05; done
        else
            grep -als '^sleep.4321' /proc/[0-9]*/cmdline
            find "$KYARN_WORK_DIR/.." -mindepth 1 ! -name "$KYARN_CONTAINER_ID" 2>&1
            env | grep '^FIRST'
            test -O "$KYARN_WORK_DIR" || echo "the work directory is not its own"
            echo done
        fi
    """
    parameters = {"list": [{"FIRST": "only"}, {"SECOND": "only"}, {"THIRD": "only"}]}
    app = namespace.submit(
        "clean", tasks=[{"name": "step", "parameters": parameters, "parallelism": 1, "script": script}]
    )
    app.wait_succeeded()
    logs = read_stdout_by_label(app)
    assert logs["step/1"] == logs["step/2"] == [logs["step/0"][0] + "done\n"]


def test_retries_timeouts_and_tolerated_failures_determine_which_tasks_run(namespace):
    app = namespace.submit(
        "faults",
        tasks=[
            {
                "name": "flaky",
                "maxRetries": 1,
                "script": "echo ran; case $KYARN_CONTAINER_ID in *_000002) exit 3; esac",
            },
            {
                "name": "tolerant",
                "dependsOn": ["flaky"],
                "instances": 10,
                "indexes": "2,5-7",
                "parallelism": 1,
                "maxFailedInstances": 1,
                "script": '[ $KYARN_TASK_INDEX != 6 ] || { echo "no six" >&2; exit 6; }',
            },
            {"name": "slow", "dependsOn": ["tolerant"], "timeoutSeconds": 1, "script": "trap 'exit 0' TERM; sleep 99"},
            {"name": "never", "dependsOn": ["slow"], "script": "echo ran"},
        ],
    )
    status = app.wait_failed()
    assert (status["finalStatus"], status["attempt"]) == ("FAILED", 1)
    assert get_task_counts(status) == {"flaky": (1, 1, 0), "tolerant": (4, 3, 1), "slow": (1, 0, 1), "never": (1, 0, 0)}
    assert status["tasks"][1]["failedIndexes"] == "6"
    sixth_failure, timeout_failure = status["taskFailures"]
    assert (sixth_failure["task"], sixth_failure["index"], sixth_failure["exitStatus"]) == (
        "tolerant",
        6,
        6,
    ) and "no six" in sixth_failure["diagnostics"]
    assert timeout_failure["exitStatus"] == -105
    assert "slow/0: Timed out after 1 s" in status["diagnostics"]
    assert "depend on a failed task: never" in status["diagnostics"]
    logs = read_stdout_by_label(app)
    assert logs["flaky/0"] == ["ran\n"] * 2
    assert "never/0" not in logs


def test_dependent_tasks_reach_a_service_which_stops_when_they_end(namespace):
    server = {
        "name": "web-page",
        "service": True,
        "instances": 2,
        "script": 'cd "$KYARN_WORK_DIR"; echo "page $KYARN_TASK_INDEX" >index.html; exec python -m http.server 8000',
    }
    script = """
        for host in $(echo "$KYARN_SERVICE_WEB_PAGE" | tr , ' '); do
            curl --silent --retry 60 --retry-delay 1 --retry-connrefused "http://$host:8000/"
        done
    """
    app = namespace.submit("served", tasks=[server, {"name": "visit", "dependsOn": ["web-page"], "script": script}])
    assert get_task_counts(app.wait_succeeded()) == {"web-page": (2, 0, 0), "visit": (1, 1, 0)}
    assert read_stdout_by_label(app)["visit/0"] == ["page 0\npage 1\n"]
    wait_until(lambda: len(app.list_pods()) == 1, "the service's pods to be deleted")


def test_an_eviction_uses_no_retry_and_a_new_master_recovers_the_running_tasks(namespace):
    task = {"name": "wait", "instances": 2, "script": f"echo started; {WAIT_FOR_GO_FILE}"}
    app = namespace.submit("survivor", tasks=[task])
    kept, evicted = sorted(wait_for_running_containers(app, 2), key=lambda container: container.label)
    namespace.run_kubectl("wait", f"pod/{evicted.pod}", "--for=condition=Ready")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": evicted.pod}}
    kube.send_request("POST", kube.build_path("pods", namespace.name, evicted.pod) + "/eviction", eviction)
    wait_until(
        lambda: evicted.id not in {container.id for container in wait_for_running_containers(app, 2)},
        "the evicted task to run again",
    )

    pods_by_container = {container.id: container.pod for container in wait_for_running_containers(app, 2)}
    namespace.run_kubectl("delete", "pod", app.wait_for_master_pod(), "--wait=false")
    app.wait(lambda status: status["attempt"] == 2 and status["state"] == "RUNNING", "the second master")
    for pod in pods_by_container.values():
        create_go_file(namespace, pod)
    assert get_task_counts(app.wait_succeeded()) == {"wait": (2, 2, 0)}
    logs = read_stdout_by_label(app)
    assert (len(logs[kept.label]), len(logs[evicted.label])) == (1, 2)


def test_a_missing_image_fails_the_application_after_the_first_batch_of_pods(namespace):
    task = {"name": "lost", "instances": 1000, "parallelism": 3, "image": "kyarn-test/absent:1", "script": "true"}
    task["podTemplate"] = {"spec": {"containers": [{"name": "main", "imagePullPolicy": "Never"}]}}
    status = namespace.submit("absent", tasks=[task], launchTimeoutSeconds=15).wait_failed()
    assert "3 pods in a row could not start" in status["diagnostics"]
    assert "kyarn-test/absent:1" in status["diagnostics"]


def test_an_extended_resource_reaches_the_pod_and_limits_parallelism(namespace):
    resource = f"example.com/{namespace.name}"
    path = "/status/capacity/" + resource.replace("/", "~1")

    def patch_node(**operation):
        patch = json.dumps([{"path": path, **operation}])
        kube.run_kubectl("patch", "node", cluster.STABLE_NODE, "--subresource=status", "--type=json", "--patch", patch)

    patch_node(op="add", value="1")
    try:
        script = f"[ $KYARN_TASK_INDEX != 0 ] || {WAIT_FOR_GO_FILE}"
        task = {"name": "train", "instances": 3, "resources": {resource: 1}, "script": script}
        app = namespace.submit("device", tasks=[task])
        (container,) = wait_for_running_containers(app, 1)
        pod = namespace.find("pods", container.pod)
        (main,) = (container for container in pod["spec"]["containers"] if container["name"] == "main")
        assert main["resources"]["limits"][resource] == "1"
        assert pod["spec"]["nodeName"] == cluster.STABLE_NODE
        create_go_file(namespace, container.pod)
        assert get_task_counts(app.wait_succeeded()) == {"train": (3, 3, 0)}
    finally:
        patch_node(op="remove")


@pytest.mark.slow
@pytest.mark.disruptive
def test_1000_tasks_survive_the_loss_of_their_master_and_an_operator_restart(namespace):
    task = {"name": "step", "instances": 1000, "parallelism": 4, "script": "echo ran; sleep 0.1"}
    app = namespace.submit("thousand", tasks=[task])
    app.wait(lambda status: status.get("progress", 0) >= 40, "40 percent")
    with cluster.stop_temporarily("operator"):
        instance_states = checkpoint.parse_checkpoint(app.get_status()["checkpoint"]).instance_states["step"]
        namespace.run_kubectl("delete", "pod", app.wait_for_master_pod())
    saved = [index for index, state in enumerate(instance_states) if state == instances.SUCCEEDED]
    assert 400 <= len(saved) < 1000

    status = app.wait_succeeded()
    assert (status["attempt"], get_task_counts(status)) == (2, {"step": (1000, 1000, 0)})
    # No operator observed the deletion of the first master's pod, so its log cannot be confirmed as complete.
    logs = read_stdout_by_label(app, require_complete=False)
    assert all(logs[f"step/{index}"] for index in range(1000))
    assert [index for index in saved if len(logs[f"step/{index}"]) != 1] == []
