"""Programs that were written for release 0.1.0 run unchanged.

Each constant is a code block from docs/masters.md of that release. Do not edit them: a failure here means that a user's
program would fail too. The tests add only the imports and definitions that the manual left to the reader.
"""

import os
import sys

from tests.support.harness import run_command
from tests.support.harness.masters import build_protocol_master, read_stdout_by_label

PYTHON_IMAGE = "kyarn-test/python:1"

PROTOCOL_MASTER = """
from kyarn import ApplicationMaster, Launch

with ApplicationMaster() as master:
    waiting, running = ["a", "b", "c"], {}
    while waiting or running:
        master.ask(len(waiting), resources={"memory": "128Mi"})
        events = master.poll()
        for container in events.allocated:
            name = running[container.id] = waiting.pop()
            master.start(Launch(container.id, 'echo "$NAME"', env={"NAME": name}, label=name))
        for status in events.completed:
            name = running.pop(status.id)
            if status.lost:
                waiting.append(name)
            elif not status.succeeded:
                raise SystemExit(status.diagnostics)
"""

UNMANAGED_MASTER = """
client = Client()
app = client.submit({"master": {"mode": "Unmanaged"}})
with ApplicationMaster(client.master_endpoint(app)) as master:
    ...
"""

STANDALONE_EXECUTOR = """
with Executor(max_workers=20, resources={"cpu": 1, "memory": "2Gi"}, image="my/image:1") as pool:
    scores = list(pool.map(evaluate, candidates))
"""

EXECUTOR_IN_MASTER = """
with ApplicationMaster() as master, Executor(master, profile="gpu") as pool:
    model = pool.submit(train, settings).result()
"""


def run_as_editor(namespace, directory, program):
    """Runs `program` on this machine with the `edit` role, waits for its application, and returns its stdout."""
    (directory / "program.py").write_text(program)
    environment = os.environ | {"KUBECONFIG": str(namespace.create_kubeconfig("edit", directory))}
    output = run_command(sys.executable, directory / "program.py", env=environment, timeout=240)
    (application,) = namespace.list_resources("applications")
    namespace.get_application(application["metadata"]["name"]).wait_succeeded()
    return output


def test_a_protocol_master_runs_on_the_oldest_supported_python(namespace):
    app = namespace.submit("master", image="kyarn-test/old-python:1", master=build_protocol_master(PROTOCOL_MASTER))
    assert app.wait_succeeded()["attempt"] == 1
    stdout = read_stdout_by_label(app)
    assert [stdout[label] for label in "abc"] == [["a\n"], ["b\n"], ["c\n"]]


def test_an_unmanaged_master_finishes_its_application(namespace, tmp_path):
    run_as_editor(namespace, tmp_path, f"from kyarn import ApplicationMaster, Client\n{UNMANAGED_MASTER}")


def test_a_standalone_executor_maps_a_function(namespace, tmp_path):
    definitions = """
from kyarn import Executor
from kyarn.client.executor import CallFailed

def evaluate(candidate):
    return candidate * candidate

candidates = [2, 3]
"""
    program = definitions + STANDALONE_EXECUTOR.replace("my/image:1", PYTHON_IMAGE) + "print(scores)\n"
    assert run_as_editor(namespace, tmp_path, program) == "[4, 9]\n"


def test_an_executor_in_a_master_uses_a_profile(namespace):
    definitions = """
from kyarn import ApplicationMaster, Executor

def train(settings):
    return f"trained at {settings['rate']}"

settings = {"rate": 0.5}
"""
    # The result is printed inside the `with` block, because leaving it finishes the application.
    master = build_protocol_master(definitions + EXECUTOR_IN_MASTER + "    print(model)\n")
    app = namespace.submit("pool", image=PYTHON_IMAGE, master=master, profiles=[{"name": "gpu", "image": PYTHON_IMAGE}])
    assert app.wait_succeeded()["attempt"] == 1
    assert read_stdout_by_label(app)[None] == ["trained at 0.5\n"]
