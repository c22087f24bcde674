import pytest

from kyarn.client.errors import Invalid
from kyarn.gateway import runtimes


@pytest.mark.parametrize(
    ("application_type", "queue", "tags", "image"),
    [
        ("SPARK", "batch", ["gpu"], "own"),
        ("SPARK", "batch", [], "namespace"),
        ("MAPREDUCE", "night", ["gpu"], "night"),
        ("MAPREDUCE", "batch", [], "chart"),
    ],
)
def test_the_first_runtime_that_matches_all_conditions_is_selected(
    client, service, application_type, queue, tags, image
):
    text = "\ufeff- {types: [spark], image: namespace}\r\n- {queues: [Night], image: night}\r\n"
    body = {"metadata": {"name": "kyarn-runtimes"}, "data": {"runtimes.yaml": text}}
    client.cluster.create(client.cluster.build_path("configmaps", "team", api="v1"), body)
    command_line_runtimes = runtimes.parse_runtimes(
        b"[{types: [SPARK], tags: [GPU, tpu], image: own, cpuPerVcore: 0.5}]", "file"
    )
    assert (
        runtimes.RuntimeSelector(client, command_line_runtimes, None)
        .select_runtime(application_type, queue, tags, service.get_cluster().runtimes)
        .image
        == image
    )


def test_the_image_option_keeps_other_runtime_fields_and_a_missing_image_is_an_error(client):
    command_line_runtimes = runtimes.parse_runtimes(b"[{cpuPerVcore: 100m}]", "file")
    selected = runtimes.RuntimeSelector(client, command_line_runtimes, "mine").select_runtime(
        "SPARK", "default", [], []
    )
    assert (selected.image, selected.cpu_per_vcore) == ("mine", "100m")
    with pytest.raises(Invalid, match="no runtime gives an image to an application of type SPARK"):
        runtimes.RuntimeSelector(client, command_line_runtimes, None).select_runtime("SPARK", "default", [], [])


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("[{imgae: a}]", r"runtimes\.0\.imgae"),
        ("image: a", "must be a list"),
        ("[", "file, line 1: while parsing"),
        ("[{image: a, image: b}]", "duplicate key"),
        ("[{image: a}]\n---\n[{image: b}]", "2 YAML documents"),
        ("[{cpuPerVcore: 0}]", "1m"),
    ],
)
def test_an_invalid_runtime_file_is_rejected_with_its_cause(text, expected_message):
    with pytest.raises(Invalid, match=expected_message):
        runtimes.parse_runtimes(text.encode(), "file")


def test_unquoted_text_fields_stay_as_typed_as_in_a_manifest():
    (runtime,) = runtimes.parse_runtimes(b"[{image: 3.10, tags: [no, 010]}]", "file")
    assert (runtime.image, runtime.tags) == ("3.10", ["no", "010"])
    assert runtimes.parse_runtimes(b"# no runtime yet", "file") == []
