import pytest

from kyarn.manager.pods.cluster_capacity import ClusterCapacity, ClusterNode, compute_pod_size
from kyarn.scheduler import resource_math


def make_container(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


def make_node(name, cpu, *taints):
    taints = [{"key": key, "effect": "NoSchedule"} for key in taints]
    return {"metadata": {"name": name}, "spec": {"taints": taints}, "status": {"allocatable": {"cpu": cpu}}}


def make_pod(uid, cpu, node_name=None):
    return {
        "metadata": {"uid": uid, "namespace": "ns"},
        "spec": {"nodeName": node_name, "containers": [make_container(cpu)]},
    }


@pytest.mark.parametrize(
    ("fields", "cpu"),
    [
        ({}, "3"),
        ({"initContainers": [make_container("5")]}, "5"),
        ({"initContainers": [make_container("1", restartPolicy="Always")]}, "4"),
        ({"initContainers": [make_container("1", restartPolicy="Always"), make_container("5")]}, "6"),
        ({"overhead": {"cpu": "250m"}}, "3250m"),
        ({"resources": {"requests": {"cpu": "8"}}}, "8"),
    ],
)
def test_a_pod_is_as_large_as_kubernetes_counts_it(fields, cpu):
    size = compute_pod_size({"containers": [make_container("1"), make_container(2)], **fields})
    assert resource_math.format_resources(size) == {"cpu": cpu, "pods": "1"}


def test_capacity_is_the_available_nodes_minus_foreign_pods():
    capacity = ClusterCapacity()
    for body in (
        make_node("a", "4"),
        make_node("gpu", "2", "nvidia.com/gpu"),
        make_node("off", "8", "node.kubernetes.io/unschedulable"),
    ):
        capacity.observe_node(body)
    for body in make_pod("1", "1"), make_pod("1", "1", "a"), make_pod("2", "3", "off"), make_pod("3", "9"):
        capacity.observe_foreign_pod(body)
    assert capacity.compute_total([]) == {"cpu": 5000}
    assert capacity.compute_total([("off", {"cpu": 500}), ("a", {"cpu": 500})]) == {"cpu": 5500}
    capacity.remove_node("gpu")
    capacity.observe_foreign_pod(make_pod("4", "3", "a"))
    assert capacity.compute_total([]) == {"cpu": 0}
    capacity.remove_foreign_pod("1")
    assert capacity.compute_total([]) == {"cpu": 1000}


def test_a_namespace_has_its_strictest_quota_minus_foreign_pods():
    capacity = ClusterCapacity()
    specs = [
        {"hard": {"requests.cpu": "8", "count/pods": "5", "secrets": "3", "requests.storage": "1Gi"}},
        {"hard": {"cpu": "6", "limits.memory": "1Ki", "requests.x/gpu": "2"}},
        {"hard": {"pods": "0"}, "scopes": ["BestEffort"]},
    ]
    for number, spec in enumerate(specs):
        capacity.observe_quota({"metadata": {"uid": number, "name": "q", "namespace": "ns"}, "spec": spec})
    capacity.observe_foreign_pod(make_pod("1", "1"))
    assert capacity.get_available_quota("ns") == resource_math.parse_resources(
        {"cpu": 5, "pods": 4, "limits.memory": "1Ki", "x/gpu": 2}
    )
    assert capacity.get_available_quota("other") == {}


def make_required_affinity(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}
    }


@pytest.mark.parametrize(
    ("spec", "accepted"),
    [
        ({"nodeSelector": None, "affinity": None}, True),
        ({"tolerations": []}, False),
        ({"tolerations": [{"key": "gpu", "value": "no"}]}, False),
        ({"nodeSelector": {"cores": "8"}}, True),
        ({"nodeSelector": {"cores": "4"}}, False),
        (make_required_affinity("cores", "Gt", "4"), True),
        (make_required_affinity("cores", "Gt", "many"), False),
        (make_required_affinity("cores", "NotIn", "8"), False),
        (make_required_affinity("spot", "DoesNotExist"), True),
    ],
)
def test_a_node_accepts_a_pod_by_selector_affinity_and_taints(spec, accepted):
    tainted = ClusterNode("n", {"cores": "8"}, [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}], {})
    assert tainted.accepts_pod({"tolerations": [{"operator": "Exists"}], **spec}) is accepted
