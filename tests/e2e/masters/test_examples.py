"""Runs the examples that request containers, and checks their results."""

import os
import re
import sys

import pytest
import yaml

from tests.support.harness import ROOT, run_command

EXAMPLES = ROOT / "examples"


def apply_example(namespace, name, **spec):
    manifest = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    manifest["spec"] |= spec
    namespace.apply(manifest)
    return namespace.get_application(name)


def read_stdout(app, *selection):
    return run_command("kyarn", "logs", app.name, "--namespace", app.namespace, "--file=stdout", "--raw", *selection)


def test_the_sweep_example_fits_the_line(namespace):
    app = apply_example(namespace, "sweep")
    status = app.wait_succeeded()
    assert [(task["name"], task["succeeded"]) for task in status["tasks"]] == [("fit", 12), ("best", 1)]
    assert read_stdout(app, "--task=best") == "best of 12: y = 3.000 x + 2.000 at rate 0.5, 1000 steps\n"


@pytest.mark.slow
def test_the_word_count_agrees_with_coreutils_in_an_image_without_kyarn(namespace):
    app = apply_example(namespace, "wordcount", image="kyarn-test/old-python:1")
    words = "find /usr/share/common-licenses -type f | xargs cat | tr A-Z a-z | LC_ALL=C grep -o '[a-z]*'"
    reference = namespace.submit("peer", f"{words} | wc -l; {words} | sort | uniq -c | sort -rn | head -5")
    reference.wait_succeeded()
    total, *most_common = read_stdout(reference).splitlines()
    app.wait_succeeded()
    first, *rest = read_stdout(app, "--am").splitlines()
    assert int(total) > 10_000
    assert first.startswith(f"{total} words in ")
    assert rest == [line.strip() for line in most_common]


def test_a_master_in_shell_runs_three_containers(namespace):
    app = apply_example(namespace, "shell-master")
    assert app.wait_succeeded()["attempt"] == 1
    assert sorted(read_stdout(app).splitlines()) == [
        "8013 primes from 200001 to 300000",
        "8392 primes from 100001 to 200000",
        "9592 primes from 1 to 100000",
    ]


@pytest.mark.slow
def test_the_dask_cluster_grows_and_shrinks_twice(namespace):
    app = apply_example(namespace, "dask", image="kyarn-test/dask:1")
    assert app.wait_succeeded(timeout=240)["attempt"] == 1
    output = read_stdout(app, "--am")
    assert re.findall(r"\d+ primes below \d+", output) == ["78498 primes below 1000000", "9592 primes below 100000"]
    sizes = [int(size) for size in re.findall(r"workers: (\d+)", output)]
    assert 2 <= max(sizes) <= 3
    assert sizes.count(0) >= 2 and sizes[-1] == 0


def test_the_executor_script_runs_as_a_user_of_one_namespace(namespace, tmp_path):
    environment = os.environ | {"KUBECONFIG": str(namespace.create_kubeconfig("edit", tmp_path))}
    output = run_command(sys.executable, EXAMPLES / "executor.py", "kyarn-test/python:1", env=environment)
    assert output == "78498 primes below 1000000\n"
    (application,) = namespace.list_resources("applications")
    namespace.get_application(application["metadata"]["name"]).wait_succeeded()
