import pytest

from kyarn.api.launch import PodFields
from kyarn.api.settings import Settings
from kyarn.manager.pods import file_storage, pod_builder


@pytest.mark.parametrize(
    ("name", "storage", "resources", "has_tree_view", "expected"),
    [
        ("env", "4Gi", {}, False, "5120Mi"),
        ("env", "4Gi", {}, True, None),
        ("*", "4Gi", {}, True, "5120Mi"),
        ("env", "1Gi", {}, False, None),
        ("env", "4Gi", {"ephemeral-storage": "9Gi"}, False, "9Gi"),
    ],
)
def test_a_pod_requests_the_storage_of_the_files_that_it_copies(name, storage, resources, has_tree_view, expected):
    fields = PodFields.model_validate({"files": [{"name": name, "url": "https://host/env.tar", "storage": storage}]})
    template = pod_builder.build_slot_template([fields], resources, {}, Settings(image="kyarn"), "")
    spec = file_storage.add_storage_request(template.pod["spec"], template, has_tree_view=has_tree_view)
    assert spec["containers"][1]["resources"]["requests"].get("ephemeral-storage") == expected
