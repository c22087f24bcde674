import pytest
from pydantic import ValidationError

from kyarn.api.launch import PodFields
from kyarn.api.settings import Settings
from kyarn.manager.pods import pod_builder
from kyarn.manager.pods.node_affinity import Placement

SECRET = {"secretKeyRef": {"name": "s", "key": "k"}}


def render_layers(*layers, resources=None) -> pod_builder.SlotTemplate:
    fields = [PodFields.model_validate(layer) for layer in layers]
    return pod_builder.build_slot_template(fields, resources or {}, {}, Settings(image="kyarn"), "ca")


def get_container(slot_template: pod_builder.SlotTemplate, name):
    return next(container for container in slot_template.pod["spec"]["containers"] if container["name"] == name)


def make_main_template(**main):
    return {"podTemplate": {"spec": {"containers": [{"name": "main", **main}]}}}


@pytest.mark.parametrize(
    ("resources", "expected"),
    [
        ({}, {"requests": {"cpu": "50m", "memory": "256Mi"}}),
        ({"cpu": "2", "memory": "1Gi"}, {"requests": {"cpu": "2", "memory": "1Gi"}, "limits": {"memory": "1Gi"}}),
        ({"a.b/gpu": "1"}, {"requests": {"a.b/gpu": "1", "cpu": "50m", "memory": "256Mi"}, "limits": {"a.b/gpu": "1"}}),
    ],
)
def test_memory_is_a_limit_and_cpu_is_not(resources, expected):
    assert get_container(render_layers({}, resources=resources), "main")["resources"] == expected


def test_literal_variables_and_urls_do_not_change_the_shape():
    plain = render_layers({"env": [{"name": "A", "value": 1}], "files": [{"name": "f", "url": "http://h/f"}]})
    assert (plain.shape, plain.launch["env"]) == (render_layers({}).shape, {"A": "1"})
    assert render_layers({"env": [{"name": "A", "valueFrom": SECRET}]}).shape != plain.shape


def test_a_reference_leaves_all_variables_to_the_kubelet():
    slot_template = render_layers({"env": [{"name": "A", "value": "x"}, {"name": "B", "value": "$(A)y"}]})
    assert [variable["name"] for variable in get_container(slot_template, "main")["env"]] == ["A", "B"]


def test_later_layers_win_and_lists_merge_by_name():
    first = make_main_template(image="one", env=[{"name": "A", "value": "1"}, {"name": "B", "value": "1"}])
    main = get_container(
        render_layers(first, make_main_template(env=[{"name": "B", "valueFrom": SECRET}]) | {"image": "two"}), "main"
    )
    assert (main["image"], main["env"]) == ("two", [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": SECRET}])


def test_main_sees_neither_the_pods_token_nor_a_files_credentials():
    slot_template = render_layers({"files": [{"name": "f", "url": "s3://b/f", "credentials": {"name": "login"}}]})
    paths = {
        name: [mount["mountPath"] for mount in get_container(slot_template, name)["volumeMounts"]]
        for name in ("main", "sidecar")
    }
    assert set(paths["sidecar"]) - set(paths["main"]) == {"/kyarn/private", "/kyarn/credentials/0"}
    assert slot_template.pod["spec"]["automountServiceAccountToken"] is False


def test_the_sidecar_gets_only_the_variables_for_downloads():
    env = [{"name": name, "valueFrom": SECRET} for name in ("AWS_SECRET_ACCESS_KEY", "LD_PRELOAD")]
    names = [variable["name"] for variable in get_container(render_layers({"env": env}), "sidecar")["env"]]
    assert [name for name in names if name.startswith("KYARN_APP_")] == ["KYARN_APP_AWS_SECRET_ACCESS_KEY"]


@pytest.mark.parametrize(
    ("spec", "expected_message"),
    [
        ({"hostPID": True}, "hostPID"),
        ({"restartPolicy": "Always"}, "restartPolicy"),
        ({"volumes": [{"name": "kyarn-work"}]}, "kyarn-work"),
        ({"containers": [{"name": "main", "volumeMounts": [{"name": "kyarn-private", "mountPath": "/t"}]}]}, "kyarn-"),
        ({"containers": [{"name": "main", "command": ["x"]}]}, "remove command"),
        ({"containers": [{"name": "sidecar", "image": "x"}]}, "only resources"),
        ({"containers": [{"image": "x"}]}, "name"),
        ({"volumes": {"name": "v"}}, "list"),
    ],
)
def test_a_template_that_would_break_the_slot_is_rejected(spec, expected_message):
    with pytest.raises(ValidationError, match=expected_message):
        render_layers({"podTemplate": {"spec": spec}})


def test_a_strict_placement_is_combined_with_the_templates_affinity():
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    template_requirement = {"key": "disk", "operator": "Exists"}
    spec = {
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": [{"matchExpressions": [template_requirement]}]}}}
    }
    placed_spec = Placement(frozenset({"a", "b"}), strict=True).apply_node_affinity(spec, frozenset({"c"}))
    terms = placed_spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
    assert [term["matchExpressions"] for term in terms] == [[template_requirement], [template_requirement]]
    fields = [[(field["operator"], *field["values"]) for field in term["matchFields"]] for term in terms]
    assert fields == [[("In", "a"), ("NotIn", "c")], [("In", "b"), ("NotIn", "c")]]
