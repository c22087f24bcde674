"""Validation at submission, and values that reach a task exactly as written."""

import subprocess

import pytest

from tests.support.harness import build_application_manifest
from tests.support.harness.masters import read_stdout_by_label

HEADER = "apiVersion: kyarn.dev/v1alpha1\nkind: Application\nmetadata: {name: %s}\nspec:\n  tasks:\n"


def run_kyarn(namespace, *arguments, stdin=None):
    command = ["kyarn", "-n", namespace.name, *arguments]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, timeout=120, check=False)


@pytest.mark.parametrize(
    ("url", "depends_on", "expected"),
    [
        ("kyarn://outputs/extarct", "[extract]", "did you mean extract?"),
        ("KYARN://outputs/%65xtract", "[]", "add extract to its dependsOn"),
        ("kyarn://outputs/extract/$(KYARN_TASK_INDEX)", "[extract]", "are not expanded"),
    ],
)
def test_a_bad_outputs_url_is_rejected_through_kyarn_and_kubectl(namespace, url, depends_on, expected):
    text = HEADER % "bad" + "  - {name: extract, script: exit}\n"
    text += f"  - {{name: load, script: exit, dependsOn: {depends_on}, files: [{{name: input, url: '{url}'}}]}}\n"
    result = run_kyarn(namespace, "submit", "-", stdin=text)
    assert result.returncode == 1 and "spec.tasks[1].files[0].url: " in result.stderr and expected in result.stderr
    assert not namespace.find("applications", "bad")

    namespace.run_kubectl("apply", "-f", "-", stdin=text)
    app = namespace.get_application("bad")
    diagnostics = app.wait_failed()["diagnostics"]
    assert "spec.tasks[1].files[0].url: " in diagnostics and expected in diagnostics
    assert not app.list_pods()


def test_parameters_that_kubectl_converted_are_rejected(namespace):
    cases = {
        "names": ("{N: [1], X: [2]}", "grid: a variable is named false"),
        "values": ("{V: [3.1, 3.10]}", "grid.V[1]: equal to entry 0"),
    }
    for name, (grid, expected) in cases.items():
        text = HEADER % name + f"  - {{name: print, script: exit, parameters: {{grid: {grid}}}}}\n"
        namespace.run_kubectl("apply", "-f", "-", stdin=text)
        diagnostics = namespace.get_application(name).wait_failed()["diagnostics"]
        assert f"spec.tasks[0].parameters.{expected}" in diagnostics and "in quotes" in diagnostics


def test_kyarn_submit_passes_names_and_values_as_typed(namespace):
    values = ["3.1", "3.10", "008", "010", "2024_01", "12e3", "NO", "null", "123456789012345678901"]
    task = f"""\
  - name: print
    parallelism: 1
    parameters: {{grid: {{N: [{", ".join(values)}]}}}}
    env: [{{name: Y, value: 1.50}}]
    command: [sh, -c, 'echo $N $Y $0', 007]
"""
    result = run_kyarn(namespace, "submit", "--wait", "-", stdin=HEADER % "typed" + task)
    assert result.returncode == 0, result.stderr
    logs = read_stdout_by_label(namespace.get_application("typed"))
    assert [logs[f"print/{index}"] for index in range(len(values))] == [[f"{value} 1.50 007\n"] for value in values]


def test_a_rerun_keeps_a_reader_after_its_transitive_dependency(namespace):
    files = [{"name": "input", "url": "kyarn://outputs/extract"}]
    tasks = [
        {"name": "extract", "script": "echo row >$KYARN_OUTPUT_DIR/part"},
        {"name": "check", "dependsOn": ["extract"], "script": "true"},
        {"name": "load", "dependsOn": ["check"], "files": files, "script": '[ -n "$FIXED" ] && cat input/0/part'},
    ]
    namespace.apply(build_application_manifest("first", tasks=tasks))
    namespace.get_application("first").wait_failed()
    result = run_kyarn(namespace, "rerun", "first", "--failed", "--name", "second", "-e", "FIXED=1")
    assert result.returncode == 0, result.stderr
    logs = read_stdout_by_label(namespace.get_application("second"))
    assert logs["load/0"] == ["row\n"] and "check/0" not in logs
