"""RBAC permissions and NetworkPolicies.

The development cluster enforces no NetworkPolicy, so these tests evaluate the rules against the servers' ports.
"""

import ipaddress

import pytest
import yaml

from kyarn.api.constants import SLOT_LABEL
from kyarn.hadoop import shuffle
from kyarn.server import monitoring
from tests.support.chart import (
    get_environment,
    get_permissions,
    get_pod_spec,
    parse_settings,
    render_chart,
    run_helm_template,
)

NO_CRDS = {"crds": {"install": False}}
GATEWAY = {"enabled": True, "namespace": "a"}
COMPONENT = "app.kubernetes.io/component"


def test_a_limited_install_has_the_same_permissions_but_only_in_its_namespaces():
    unlimited, values = render_chart(trees={"enabled": False}, **NO_CRDS), {"namespaces": ["a", "007"], **NO_CRDS}
    limited = render_chart(**values)
    assert (
        parse_settings(limited).namespaces
        == get_environment(limited["Deployment/kyarn-store"])["KYARN_NAMESPACES"].split()
    )
    documents = list(filter(None, yaml.safe_load_all(run_helm_template(values).stdout)))
    for name in "kyarn", "kyarn-store":
        cluster_permissions = get_permissions(limited[f"ClusterRole/{name}"])
        assert {resource for resource, _ in cluster_permissions} <= {
            "queues",
            "queues/status",
            "namespaces",
            "nodes",
            "tokenreviews",
        }
        assert cluster_permissions | get_permissions(limited[f"Role/{name}-tenant"]) >= get_permissions(
            unlimited[f"ClusterRole/{name}"]
        )
        tenant_resources = [
            (document["kind"], document["metadata"]["namespace"])
            for document in documents
            if "-tenant" in document["metadata"]["name"]
        ]
        assert sorted(tenant_resources) == sorted(
            2 * [(kind, namespace) for kind in ("Role", "RoleBinding") for namespace in ("a", "007")]
        )


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"store": {"replicas": 2, "s3": {"url": "s3://logs"}}}, "would miss logs"),
        ({"store": {"s3": {"existingSecret": "login"}}}, "set store.s3.url"),
        ({"gateway": GATEWAY | {"replicas": 2}}, "issued its application id"),
        ({"gateway": GATEWAY, "namespaces": ["b"]}, "not in namespaces"),
        ({"namespaces": ["team-*"]}, "does not match pattern"),
        ({"operator": {"replicas": 0}}, "minimum"),
        ({"podLabels": {"kyarn.dev/leader": "true"}}, "identifies its leader"),
        ({"settings": {"maximumAllocation": {"memory": "0.2Gi"}}}, "maximumAllocation, for memory"),
        ({"settings": {"sidecarResources": {"limits": {"cpu": 0.009}}}}, "its limit, for cpu"),
    ],
)
def test_inconsistent_values_are_rejected_with_the_reason(values, reason):
    result = run_helm_template(values | NO_CRDS)
    assert result.returncode != 0
    assert reason in result.stderr


def test_boundary_values_are_accepted():
    boundary = {"maximumAllocation": {"memory": "0.25Gi"}, "sidecarResources": {"limits": {"cpu": 0.01}}}
    assert (
        parse_settings(render_chart(settings=boundary, store={"replicas": 1}, **NO_CRDS)).maximum_allocation["memory"]
        == "0.25Gi"
    )


def matches_selector(selector, labels):
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        expression["key"] in labels
        if expression["operator"] == "Exists"
        else labels.get(expression["key"]) in expression["values"]
        for expression in selector.get("matchExpressions", ())
    )


def matches_peer(peer, policy_namespace, caller):
    if isinstance(caller, str):
        return "ipBlock" in peer and ipaddress.ip_address(caller) in ipaddress.ip_network(peer["ipBlock"]["cidr"])
    namespace, labels = caller
    name = "kubernetes.io/metadata.name"
    return (
        "ipBlock" not in peer
        and matches_selector(
            peer.get("namespaceSelector", {"matchLabels": {name: policy_namespace}}), {name: namespace}
        )
        and matches_selector(peer.get("podSelector", {}), labels)
    )


def list_reachable_ports(chart, caller):
    """Returns the (component, port) pairs open to `caller`: an IP address, or a pod's (namespace, labels)."""
    reachable = set()
    for workload in (resource for resource in chart.values() if resource["kind"] in {"Deployment", "DaemonSet"}):
        policy_namespace, labels = workload["metadata"]["namespace"], workload["spec"]["template"]["metadata"]["labels"]
        policy = chart[f"NetworkPolicy/{workload['metadata']['name']}"]
        assert policy["metadata"]["namespace"] == policy_namespace and matches_selector(
            policy["spec"]["podSelector"], labels
        )
        numbers = {port["name"]: port["containerPort"] for port in get_pod_spec(workload)["containers"][0]["ports"]}
        rules = {
            numbers[port["port"]]: rule.get("from") for rule in policy["spec"]["ingress"] for port in rule["ports"]
        }
        assert rules.keys() == set(numbers.values())
        for number, peers in rules.items():
            if not peers or any(matches_peer(peer, policy_namespace, caller) for peer in peers):
                reachable.add((labels[COMPONENT], number))
    return reachable


def test_network_policies_allow_each_caller_only_the_ports_it_needs():
    assert not [name for name in render_chart(**NO_CRDS) if name.startswith("NetworkPolicy/")]
    policy = {
        "enabled": True,
        "apiServer": [{"ipBlock": {"cidr": "192.0.2.0/28"}}],
        "monitoring": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "watch"}}}],
        "gatewayClients": [{"ipBlock": {"cidr": "198.51.100.0/24"}}],
    }
    chart = render_chart(networkPolicy=policy, namespaces=["a", "b"], gateway=GATEWAY, **NO_CRDS)
    ports, slot = parse_settings(chart), {SLOT_LABEL: "shape"}
    proxied, hadoop = {("operator", ports.api_port), ("store", 8443)}, {("operator", ports.hadoop_port)}
    for_slots = proxied | hadoop | {("operator", ports.sidecar_port), ("cache", 8443), ("cache", shuffle.PORT)}
    metrics = {("operator", ports.health_port), ("store", monitoring.PORT), ("cache", monitoring.PORT)}
    gateway = {("gateway", 8032), ("gateway", 8088)}
    operator = chart["Deployment/kyarn"]["spec"]["template"]["metadata"]["labels"]
    for caller, expected in [
        (("b", slot), for_slots),
        (("b", operator), hadoop),
        (("a", {}), hadoop | gateway),
        (("unserved", slot), set()),
        (("kyarn-system", operator), {("cache", 8443)}),
        (("watch", {}), metrics),
        ("192.0.2.1", proxied),
        ("198.51.100.1", gateway),
        ("203.0.113.1", set()),
    ]:
        assert list_reachable_ports(chart, caller) == expected, caller

    default_chart = render_chart(networkPolicy={"enabled": True}, **NO_CRDS)
    assert list_reachable_ports(default_chart, ("any", slot)) == for_slots | metrics
    assert list_reachable_ports(default_chart, "203.0.113.1") == proxied
