"""An Executor's workers in real pods."""

import os
import time

import pytest

from kyarn import Client, Executor
from kyarn.client.executor import CallFailed
from tests.support.harness import cluster, kube
from tests.support.harness.manual import get_example
from tests.support.harness.masters import build_protocol_master, read_stdout_by_label

PYTHON_IMAGE = "kyarn-test/python:1"


def test_workers_on_the_oldest_python_are_initialized_once_and_their_output_is_stored(namespace):
    program = """
        from kyarn import ApplicationMaster, Executor
        def load_table(size):
            global table
            table = bytes(range(256)) * size
            print("initialized")
        def read_table(offset, suffix):
            return table[offset:] + suffix
        options = {"max_workers": 1, "initializer": load_table, "initargs": [20_000]}
        with ApplicationMaster() as master, Executor(master, **options) as pool:
            results = pool.map(read_table, [0, 1], [b"x" * 2_000_000] * 2)
            print([len(result) for result in results], sum(pool.map(abs, range(2000))))
    """
    app = namespace.submit("app", image="kyarn-test/old-python:1", master=build_protocol_master(program))
    assert app.wait_succeeded()["attempt"] == 1
    stdout = read_stdout_by_label(app)
    assert stdout.pop(None) == ["[7120000, 7119999] 1999000\n"]
    assert list(stdout.values()) == [["initialized\n"]]


def test_a_call_that_runs_out_of_memory_is_the_only_one_to_fail(namespace):
    options = {"image": PYTHON_IMAGE, "max_workers": 1, "resources": {"memory": "128Mi"}}
    with Executor(client=Client(namespace.name), **options) as pool:
        before = [pool.submit(abs, number) for number in range(200)]
        culprit = pool.submit(lambda: len(b"x" * (1 << 30)))
        after = [pool.submit(abs, number) for number in range(200)]
    assert [future.result() for future in before + after] == [*range(200)] * 2
    with pytest.raises(CallFailed, match="-104"):
        culprit.result()


@pytest.mark.slow
@pytest.mark.disruptive
def test_calls_run_once_through_an_outage_of_the_store(namespace):
    def count_runs(number):
        time.sleep(0.05)
        with open(f"run-{number}", "ab") as file:
            file.write(b"x")
            return os.environ["KYARN_CONTAINER_ID"], file.tell()

    with Executor(client=Client(namespace.name), image=PYTHON_IMAGE, max_workers=1) as pool:
        futures = [pool.submit(count_runs, number) for number in range(200)]
        container_id, _ = futures[0].result(kube.TIMEOUT_SECONDS)
        with cluster.stop_temporarily("store"):
            assert not futures[-1].done()
    assert [future.result() for future in futures] == [(container_id, 1)] * 200


@pytest.mark.slow
def test_a_grid_search_runs_unchanged_on_the_joblib_backend(namespace):
    setup = """
import socket
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from kyarn import ApplicationMaster

def score_host(estimator, X, y):
    return socket.gethostname() != caller

caller, (X, y) = socket.gethostname(), load_digits(return_X_y=True)
options = {"scoring": {"accuracy": "accuracy", "remote": score_host}, "refit": "accuracy", "cv": 3}
search = GridSearchCV(SVC(), {"C": [0.01, 1, 10], "gamma": [0.001, 0.01]}, **options)
expected = search.fit(X, y).cv_results_["mean_test_accuracy"].tolist()
master = ApplicationMaster()
master.register()
"""
    example = get_example("masters.md", "register_joblib", {'image="my/image:1"': "master=master", "=20": "=2"})
    check = """
results = search.cv_results_
print(results["mean_test_accuracy"].tolist() == expected, set(results["mean_test_remote"].tolist()))
master.finish()
"""
    master = build_protocol_master(setup + example + check)
    app = namespace.submit("search", image="kyarn-test/sklearn:1", master=master)
    assert app.wait_succeeded(timeout=240)["attempt"] == 1
    assert read_stdout_by_label(app)[None] == ["True {1.0}\n"]
