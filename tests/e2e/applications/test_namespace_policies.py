"""LimitRanges, ResourceQuotas and the limits that the kubelet enforces on a pod."""

import pytest

from tests.support.harness import build_pool_manifest, wait_until

DEFAULTS = {"default": {"cpu": "200m", "memory": "512Mi"}, "defaultRequest": {"cpu": "100m", "memory": "256Mi"}}


def apply_policy(namespace, kind, **spec):
    namespace.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "policy"}, "spec": spec})
    if kind == "ResourceQuota":
        wait_until(lambda: namespace.find("resourcequotas", "policy")["status"].get("used"), "the quota's status")


def test_a_limit_range_with_a_low_default_and_a_minimum(namespace):
    bounds = {"min": {"cpu": "50m", "memory": "64Mi"}, "max": {"cpu": "1"}}
    apply_policy(namespace, "LimitRange", limits=[{"type": "Container", **DEFAULTS, **bounds}])
    fitting = namespace.submit("fitting", "true", master={"resources": {"cpu": "500m"}}, maxAttempts=1)
    excessive = namespace.submit("excessive", "true", master={"resources": {"cpu": "2"}})
    fitting.wait_succeeded(60)
    assert "the max of the namespace's LimitRange is 1" in excessive.wait_failed()["diagnostics"]


def test_a_quota_on_limits(namespace):
    apply_policy(namespace, "ResourceQuota", hard={"limits.memory": "1Gi", "limits.cpu": "4"})
    master = namespace.submit("master", "true", master={"resources": {"memory": "128Mi"}})
    sweep = namespace.submit("sweep", tasks=[{"name": "work", "instances": 2, "parallelism": 1, "script": "true"}])
    master.wait_succeeded(60)
    assert sweep.wait_succeeded(60)["tasks"][0]["succeeded"] == 2


@pytest.mark.slow
def test_idle_and_terminated_pods_do_not_block_a_quota(namespace):
    apply_policy(namespace, "ResourceQuota", hard={"count/pods": "1"})
    namespace.apply(build_pool_manifest("warm", 1, resources={"memory": "100Mi"}))
    wait_until(lambda: namespace.find("slotpools", "warm").get("status", {}).get("ready"), "the pool's slot")
    for name in "after-pool", "after-master":
        assert namespace.submit(name, "true").wait_succeeded()["attempt"] == 1


@pytest.mark.slow
def test_exceeding_a_pods_deadline_counts_as_an_attempt_failure(namespace):
    app = namespace.submit("deadline", "sleep 600", podTemplate={"spec": {"activeDeadlineSeconds": 8}})
    status = app.wait_failed()
    assert (status["attempt"], "deadline" in status["diagnostics"]) == (2, True)
    assert "The kubelet ended its pod" in status["diagnostics"]


@pytest.mark.slow
def test_exceeding_a_pods_storage_limit_counts_as_an_attempt_failure(namespace):
    script = "head -c 50000000 /dev/zero >$KYARN_WORK_DIR/data; sleep 600"
    app = namespace.submit("storage", script, master={"resources": {"ephemeral-storage": "10Mi"}})
    status = app.wait_failed(280)
    assert [attempt["exitStatus"] for attempt in app.list_attempts()] == [137, 137]
    assert "ephemeral local storage" in status["diagnostics"]
