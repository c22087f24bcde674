import pytest

from kyarn.manager.pods import pod_status


def make_terminated_status(name, code, reason="Error", message=""):
    return {"name": name, "state": {"terminated": {"exitCode": code, "reason": reason, "message": message}}}


def make_disruption_conditions(reason):
    return [{"type": "DisruptionTarget", "status": "True", "reason": reason}]


@pytest.mark.parametrize(
    ("status", "exit_status"),
    [
        # Under cgroup v2 the kernel kills all of main, launcher included.
        ({"containerStatuses": [make_terminated_status("main", 137, "OOMKilled")]}, -104),
        (
            {
                "containerStatuses": [
                    make_terminated_status("sidecar", 137),
                    make_terminated_status("main", 0, message="stopped\nexit c1 0"),
                ]
            },
            154,
        ),
        (
            {
                "containerStatuses": [
                    make_terminated_status("sidecar", 137),
                    make_terminated_status("main", 0, message="exit c1 0"),
                ]
            },
            0,
        ),
        (
            {
                "containerStatuses": [
                    make_terminated_status("sidecar", 137),
                    make_terminated_status("main", 0, message="exit c0 0"),
                ]
            },
            154,
        ),
        (
            {
                "containerStatuses": [
                    make_terminated_status("sidecar", 255, "Unknown"),
                    make_terminated_status("main", 255, "Unknown"),
                ]
            },
            -100,
        ),
        ({"conditions": make_disruption_conditions("PreemptionByScheduler")}, -102),
        ({"conditions": make_disruption_conditions("EvictionByEvictionAPI")}, -100),
        ({"reason": "Evicted", "message": "The node was low on resource: memory."}, -100),
        ({"reason": "Evicted", "message": "Pod ephemeral local storage usage exceeds the total limit of 1Mi."}, 137),
    ],
)
def test_the_cause_decides_the_exit_status(status, exit_status):
    pod = pod_status.parse_pod_status({"metadata": {}, "spec": {"containers": []}, "status": status})
    assert pod_status.infer_container_exit(pod, "c1").exit_status == exit_status
