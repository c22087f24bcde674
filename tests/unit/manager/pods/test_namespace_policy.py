"""Pods fitted to LimitRanges, ResourceQuotas and Pod Security, checked by the API server's rules."""

from hypothesis import given
from hypothesis import strategies as st

from kyarn.kube.async_client import POOLS, ApiError
from kyarn.scheduler import resource_math
from tests.support.operator.harness import OperatorHarness

METADATA = {"namespace": "ns", "name": "policy", "uid": "policy"}


def create_pod(resources, limit_range=None, quota=None):
    harness = OperatorHarness({"master": {"script": "true", "resources": resources}})
    with harness.runner:
        if limit_range:
            harness.context.policies.observe_limit_range({"metadata": METADATA, "spec": {"limits": [limit_range]}})
        if quota:
            harness.context.policies.observe_quota({"metadata": METADATA, "spec": {"hard": quota}})
        harness.run_until_stable()
    pods = [
        {container["name"]: container["resources"] for container in pod["spec"]["containers"]}
        for pod in harness.pods.values()
    ]
    return pods[0] if pods else harness.status["diagnostics"]


def test_a_default_limit_below_the_request_is_raised_to_it():
    pod = create_pod({"cpu": "500m"}, {"type": "Container", "default": {"cpu": "200m", "memory": "512Mi"}})
    assert pod["main"] == {"requests": {"cpu": "500m", "memory": "256Mi"}, "limits": {"cpu": "500m", "memory": "512Mi"}}


def test_a_quota_on_limits_gives_every_container_limits_that_fit():
    pod = create_pod({"memory": "128Mi"}, quota={"limits.memory": "256Mi", "limits.cpu": "1"})
    assert pod["main"]["limits"] == {"cpu": "125m", "memory": "128Mi"}
    assert pod["sidecar"]["limits"] == {"cpu": "125m", "memory": "96Mi"}


def test_a_request_above_the_max_is_rejected():
    diagnostics = create_pod({"cpu": 2}, {"type": "Container", "max": {"cpu": "1"}})
    assert diagnostics == "Rejected: cpu 2 can never fit: the max of the namespace's LimitRange is 1"


@given(
    sizes=st.lists(st.integers(1, 4000), min_size=4, max_size=4).map(sorted),
    order=st.booleans(),
    fields=st.sets(st.sampled_from(["min", "default", "max", "maxLimitRequestRatio"]), min_size=1),
    explicit=st.booleans(),
)
def test_every_container_satisfies_the_limit_range(sizes, order, fields, explicit):
    minimum, *middle, maximum = sizes
    default, requested = middle if order else middle[::-1]

    def to_quantities(size):
        return {"cpu": f"{size}m", "memory": f"{size}Mi"}

    bounds = {"min": minimum, "default": default, "max": maximum}
    limit_range = {field: to_quantities(size) for field, size in bounds.items()}
    limit_range["maxLimitRequestRatio"] = {"cpu": "3", "memory": "1500m"}
    limit_range = {field: limit_range[field] for field in fields}
    pod = create_pod(to_quantities(requested) if explicit else {}, limit_range | {"type": "Container"})
    for resources in pod.values():
        requests, limits = (
            resource_math.parse_resources(resources["requests"]),
            resource_math.parse_resources(resources["limits"]),
        )
        bounds = {field: resource_math.parse_resources(quantities) for field, quantities in limit_range.items()}
        for name in "cpu", "memory":
            assert bounds.get("min", {}).get(name, 0) <= requests[name]
            if fields != {"min"}:
                assert requests[name] <= limits[name] <= bounds.get("max", limits)[name]
            if "maxLimitRequestRatio" in fields:
                assert (
                    limits[name] * resource_math.MILLIS_PER_UNIT
                    <= requests[name] * bounds["maxLimitRequestRatio"][name]
                )


def test_main_gets_the_security_context_that_a_restricted_namespace_requires(create_harness):
    harness = create_harness({"master": {"script": "true"}, "image": "own"})
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    harness.context.policies.observe_namespace({"metadata": {"name": "ns", "labels": labels}})
    harness.run_until_stable()
    (pod,) = harness.pods.values()
    assert pod["spec"]["containers"][1]["securityContext"]["capabilities"] == {"drop": ["ALL"]}


def test_pool_pod_is_evicted_to_free_quota(create_harness, monkeypatch):
    harness = create_harness({"master": {"script": "true"}, "image": "other"})
    harness.event_handlers.on_pool_update(
        harness.api_server.add(POOLS, "ns", {"metadata": {"name": "p"}, "spec": {"size": 1}})
    )
    (pool,) = harness.context.pools.values()
    create = harness.api_server.create

    async def create_within_quota(kind, namespace, body):
        if kind.kind == "Pod" and harness.pods:
            raise ApiError(403, "pods is forbidden: exceeded quota: small, requested: pods=1")
        return await create(kind, namespace, body)

    monkeypatch.setattr(harness.api_server, "create", create_within_quota)
    for _ in range(3):
        harness.reconcile(only=pool)
        harness.run_until_stable(5)
    assert harness.status["state"] == "RUNNING"
