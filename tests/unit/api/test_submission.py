import subprocess
import sys

import pytest

from kyarn.api.application import ApplicationSpec
from kyarn.api.outputs import parse_outputs_url
from kyarn.api.submission import check_submission, precheck_submission
from kyarn.sidecar.localizer.local_resource import split_url


def check_spec(**raw_spec):
    error = check_submission(raw_spec, ApplicationSpec.model_validate(raw_spec))
    assert precheck_submission(raw_spec) == error
    return error


def make_task(name, **fields):
    return {"name": name, "script": "true", **fields}


def make_files(url):
    return [{"name": "note", "content": "text"}, {"name": "input", "url": url}]


def check_reader(url, depends_on=("transform", "db"), **fields):
    return check_spec(
        tasks=[
            make_task("extract", instances=12, indexes="0-3,10"),
            make_task("transform", dependsOn=["extract"]),
            make_task("db", service=True),
            make_task("load", dependsOn=list(depends_on), files=make_files(url), **fields),
            make_task("notify", dependsOn=["load"]),
        ]
    )


@pytest.mark.parametrize(
    "url",
    [
        "kyarn://outputs/transform",
        "kyarn://outputs/extract",
        " KYARN://outputs//%65xtract%2F10/ ",
        "kyarn://outputs/",
        "kyarn://outputs",
    ],
)
def test_outputs_of_direct_and_transitive_dependencies_are_accepted(url):
    assert check_reader(url) is None
    assert parse_outputs_url(url) == split_url(url.strip()).path.strip("/")


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("kyarn://outputs/extarct", "no task 'extarct'; did you mean extract?"),
        (" Kyarn://outputs/%65xtarct", "no task 'extarct'"),
        ("kyarn://outputs/Extract", "did you mean extract?"),
        ("kyarn://outputs/zzz", "the tasks are extract, transform, db, load, notify"),
        ("kyarn://outputs/extract?x=1", "no task 'extract?x=1'"),
        ("kyarn://outputs/notify", "add notify to its dependsOn"),
        ("kyarn://outputs/load", "its own outputs"),
        ("kyarn://outputs/db", "is a service"),
        ("kyarn://outputs/extract/12", "its instances are 0-11"),
        ("kyarn://outputs/extract/5", "its indexes field omits it"),
        ("kyarn://outputs/extract/01", "'01' is not an instance index"),
        ("kyarn://outputs/extract/*", "'*' is not an instance index"),
        ("kyarn://outputs/extract/0/part", "not a file in it"),
        ("kyarn://outputs/extract/$(KYARN_TASK_INDEX)", "$(KYARN_TASK_INDEX) are not expanded"),
        ("kyarn://outputs/extract/%24KYARN_TASK_INDEX", "$KYARN_TASK_INDEX are not expanded"),
        ("kyarn://outputs/${TASK}", "${TASK} are not expanded"),
        ("kyarn://outputs/{{task}}", "{{task}} are not expanded"),
        ("kyarn://output/extract", "begins with kyarn://outputs/"),
        ("kyarn://OUTPUTS/extract", "begins with kyarn://outputs/"),
        ("kyarn:/outputs/extract", "begins with kyarn://outputs/"),
    ],
)
def test_a_url_that_would_give_an_empty_directory_is_rejected(url, expected):
    error = check_reader(url)
    assert error.startswith("spec.tasks[3].files[1].url: ") and expected in error


def test_a_url_for_all_outputs_needs_every_other_task_to_be_ordered():
    assert "transform may still be running" in check_reader("kyarn://outputs/", depends_on=["extract"])
    assert "other instances of load" in check_reader("kyarn://outputs/", instances=2)
    assert "none ends before a starts" in check_spec(tasks=[make_task("a", files=make_files("kyarn://outputs"))])


def test_only_masters_that_start_containers_may_name_outputs_outside_tasks():
    files = make_files("kyarn://outputs/map")
    assert check_spec(files=files, tasks=[make_task("map")]).startswith("spec.files[1].url: outputs can be read only")
    assert check_spec(master={"script": "true", "files": files}).startswith("spec.master.files[1].url: a master of")
    protocol = {"script": "true", "mode": "Protocol"}
    assert check_spec(master=protocol, files=files, profiles=[{"name": "reduce", "files": files}]) is None
    profile = {"name": "reduce", "files": make_files("kyarn://outputs/$(STAGE)")}
    assert check_spec(master=protocol, profiles=[profile]).startswith("spec.profiles[0].files[1].url: variables")


@pytest.mark.parametrize(
    ("parameters", "expected"),
    [
        ({"grid": {"false": ["1"], "X": ["2"]}}, "grid: a variable is named false"),
        ({"list": [{"X": 1}, {"true": 1}]}, "list[1]: a variable is named true"),
        ({"grid": {"V": [3.1, 3.9, 3.1]}}, "grid.V[2]: equal to entry 0"),
        ({"grid": {"V": [8, "8"]}}, "grid.V[1]: equal to entry 0"),
        ({"grid": {"V": [False, False]}}, "grid.V[1]: equal to entry 0"),
        ({"list": [{"A": "x", "B": 8}, {"B": 8, "A": "x"}]}, "list[1]: equal to entry 0"),
        ({"grid": {"V": [1.2345678901234568e20]}}, "grid.V[0]: the number was rounded"),
    ],
)
def test_parameters_that_kubectl_converted_are_rejected(parameters, expected):
    error = check_spec(tasks=[make_task("a", parameters=parameters)])
    assert error.startswith(f"spec.tasks[0].parameters.{expected}") and "in quotes" in error


@pytest.mark.parametrize(
    "parameters",
    [
        {"grid": {"V": [0, 1, False, True, 0.1 + 0.2, 1e20], "W": [0, 1]}},
        {"grid": {"REPEAT": ["1", "1"]}},
        {"list": [{"A": 1, "B": 1}, {"A": 1, "B": 2}]},
    ],
)
def test_distinct_or_quoted_parameters_are_accepted(parameters):
    assert check_spec(tasks=[make_task("a", parameters=parameters)]) is None


def test_the_precheck_leaves_a_malformed_spec_to_the_cluster():
    assert precheck_submission({"tasks": {"files": make_files("kyarn://outputs/a")}}) is None
    assert precheck_submission(None) is None


def test_the_precheck_of_an_ordinary_sweep_does_not_import_pydantic():
    spec = {"files": make_files("kyarn://uploads/ab"), "tasks": [make_task("a", parameters={"grid": {"X": ["1"]}})]}
    code = f"import sys, kyarn.api.submission as s; print(s.precheck_submission({spec}), 'pydantic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "None False\n"
