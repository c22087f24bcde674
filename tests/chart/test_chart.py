"""The resources that the chart renders."""

import pytest
import yaml

from kyarn.api.settings import Settings
from tests.support.chart import (
    ROOT,
    WORKLOADS,
    get_environment,
    get_permissions,
    get_pod_spec,
    parse_settings,
    render_chart,
    run_helm_template,
)


@pytest.fixture(scope="module")
def chart():
    return render_chart()


def test_output_is_the_same_each_time(chart):
    assert render_chart() == chart
    assert not [name for name in chart if name.startswith("Secret/")]


def test_default_values_match_the_operators_default_settings(chart):
    assert parse_settings(chart).model_copy(update={"trees": None}) == Settings(image="kyarn:dev")


@pytest.mark.parametrize("name", WORKLOADS)
def test_pods_are_restricted_and_probed(chart, name):
    spec = get_pod_spec(chart[name])
    assert spec["securityContext"]["runAsNonRoot"]
    assert spec["securityContext"]["seccompProfile"] == {"type": "RuntimeDefault"}
    assert not any("hostPath" in volume for volume in spec["volumes"])
    (container,) = spec["containers"]
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }
    ports = {port["name"] for port in container["ports"]}
    assert {container[f"{kind}Probe"]["httpGet"]["port"] for kind in ("startup", "readiness", "liveness")} <= ports


@pytest.mark.parametrize("service", ["kyarn", "kyarn-store", "kyarn-cache"])
def test_each_service_selects_only_its_own_pods(chart, service):
    selector = chart[f"Service/{service}"]["spec"]["selector"].items()
    # The leader adds this label to its own pod at run time.
    selector -= {("kyarn.dev/leader", "true")}
    selected = [name for name in WORKLOADS if selector <= chart[name]["spec"]["template"]["metadata"]["labels"].items()]
    assert [name.partition("/")[2] for name in selected] == [service]


def test_no_role_has_a_wildcard_or_reads_users_secrets(chart):
    for name, role in chart.items():
        for rule in role.get("rules", ()):
            assert "*" not in rule["apiGroups"] + rule["resources"] + rule["verbs"], name
            if "secrets" in rule["resources"]:
                assert name == "Role/kyarn"
                assert rule["verbs"] == ["create"] or rule["resourceNames"]
    assert get_pod_spec(chart["DaemonSet/kyarn-cache"])["automountServiceAccountToken"] is False


def test_viewers_are_read_only_and_only_the_operator_writes_status(chart):
    view, edit = get_permissions(chart["ClusterRole/kyarn-view"]), get_permissions(chart["ClusterRole/kyarn-edit"])
    assert {verb for _, verb in view} == {"get", "list", "watch"}
    assert "writetokens" not in {resource for resource, _ in view}
    assert {resource for resource, verb in edit if verb != "get"} == {"applications", "slotpools", "slotpools/scale"}


def test_crds_match_their_source_and_outlive_the_release(chart):
    sources = [yaml.safe_load(path.read_text()) for path in (ROOT / "crds").glob("*.yaml")]
    assert sources
    for source in sources:
        rendered = chart[f"CustomResourceDefinition/{source['metadata']['name']}"]
        assert rendered["spec"] == source["spec"]
        assert rendered["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"
    assert chart["PersistentVolumeClaim/kyarn-store"]["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep"


def test_optional_components_can_be_disabled():
    chart = render_chart(store={"enabled": False}, cache={"enabled": False}, crds={"install": False})
    assert not [name for name in chart if name.endswith(("-store", "-cache", ".kyarn.dev"))]
    assert (parse_settings(chart).store, parse_settings(chart).cache) == (False, False)


def test_a_store_on_s3_has_no_claim():
    s3 = {"url": "s3://logs/kyarn", "endpoint": "https://s3.example", "existingSecret": "login"}
    chart = render_chart(store={"s3": s3})
    store = chart["Deployment/kyarn-store"]
    assert "PersistentVolumeClaim/kyarn-store" not in chart
    assert not any("persistentVolumeClaim" in volume for volume in get_pod_spec(store)["volumes"])
    assert get_environment(store)["KYARN_STORE_URL"] == "s3://logs/kyarn"
    assert get_environment(store)["AWS_ENDPOINT_URL"] == "https://s3.example"
    assert get_pod_spec(store)["containers"][0]["envFrom"] == [{"secretRef": {"name": "login"}}]


def test_a_private_image_reaches_every_pod_and_the_sidecars():
    digest = "sha256:" + "a" * 64
    chart = render_chart(image={"repository": "registry.example/kyarn", "digest": digest, "pullSecrets": ["login"]})
    for name in WORKLOADS:
        assert get_pod_spec(chart[name])["containers"][0]["image"] == f"registry.example/kyarn@{digest}"
        assert get_pod_spec(chart[name])["imagePullSecrets"] == [{"name": "login"}]
    assert (parse_settings(chart).image, parse_settings(chart).image_pull_secrets) == (
        f"registry.example/kyarn@{digest}",
        ["login"],
    )


@pytest.mark.parametrize(("size", "expected"), [("1.5Gi", 3 << 29), ("2T", 2 * 10**12), ("512", 512), (10**12, 10**12)])
def test_quantities_are_converted_to_integer_bytes(size, expected):
    chart = render_chart(store={"namespaceQuota": size}, crds={"install": False})
    assert get_environment(chart["Deployment/kyarn-store"])["KYARN_STORE_QUOTA_BYTES"] == str(expected)


@pytest.mark.parametrize(
    ("values", "field"),
    [
        ({"store": {"enabeld": False}}, "enabeld"),
        ({"store": {"s3": {"url": "bucket"}}}, "url"),
        ({"cache": {"targetSize": "10GB"}}, "targetSize"),
        ({"settings": {"logLevel": "loud"}}, "logLevel"),
    ],
)
def test_invalid_values_are_rejected_by_name(values, field):
    result = run_helm_template(values)
    assert result.returncode != 0
    assert field in result.stderr


def test_the_gateway_is_disabled_by_default_and_has_permissions_only_in_its_namespace(chart):
    assert "set gateway.namespace" in run_helm_template({"gateway": {"enabled": True}}).stderr
    added = {
        name: resource
        for name, resource in render_chart(gateway={"enabled": True, "namespace": "team"}).items()
        if name not in chart
    }
    assert sorted(added) == [
        f"{kind}/kyarn-gateway" for kind in ("Deployment", "Role", "RoleBinding", "Service", "ServiceAccount")
    ]
    assert {resource["metadata"]["namespace"] for resource in added.values()} == {"team"}
    unnamed = {"rules": [rule for rule in added["Role/kyarn-gateway"]["rules"] if "resourceNames" not in rule]}
    assert {verb for resource, verb in get_permissions(unnamed) if resource == "secrets"} == {"create"}
    assert get_pod_spec(added["Deployment/kyarn-gateway"])["containers"][0]["securityContext"]["readOnlyRootFilesystem"]
