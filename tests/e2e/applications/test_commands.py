"""The environment in which a command starts, for each kind of image."""

import json

import pytest

from tests.support.harness import ROOT, run_command


def read_output_lines(app, last_line):
    app.wait_succeeded()
    return app.wait_log(last_line).splitlines()


@pytest.mark.parametrize(
    ("image", "user", "directory"),
    [("kyarn-test/busybox:1", "0", "/"), ("kyarn-test/bash:1", "1234", "/srv/app"), (None, "65532", "/home/kyarn")],
)
def test_an_image_keeps_its_user_and_workdir_and_private_logs_are_kept(namespace, image, user, directory):
    script = """
        id -u; pwd
        umask 077
        echo "private words" >"$KYARN_LOG_DIR/private.log"
        mkdir "$KYARN_WORK_DIR/own" && touch "$KYARN_WORK_DIR/own/file" && echo end
    """
    app = namespace.submit("own-user", script, **({"image": image} if image else {}))
    assert read_output_lines(app, "end") == [user, directory, "end"]
    app.wait_logs_stored()
    assert "private words" in run_command("kyarn", "logs", app.name, "--namespace", namespace.name)


def test_an_image_without_a_shell_gets_its_arguments_unchanged(namespace):
    arguments = ["a  b", "$HOME", "$(HOME)", "{{HOME}}", "<CPS>", "*", "'", '"', "\\", "`id`", "", "é;"]
    app = namespace.submit(
        "nosh", image="kyarn-test/nosh:1", master={"command": ["/echo", *arguments, "end"]}, maxAttempts=1
    )
    assert read_output_lines(app, "end") == [" ".join([*arguments, "end"])]


def test_a_missing_program_is_named(namespace):
    app = namespace.submit("typo", master={"command": ["pyhton"]}, maxAttempts=1)
    assert "pyhton" in app.wait_failed()["diagnostics"]
    assert app.list_attempts()[0]["exitStatus"] == 127


def test_variables_files_and_shared_memory(namespace):
    namespace.run_kubectl("create", "secret", "generic", "login", "--from-literal=password=hunter2")
    namespace.run_kubectl("create", "configmap", "settings", "--from-literal=a=alpha", "--from-literal=b=beta")
    program = """
import json, os, pathlib
shm = os.statvfs("/dev/shm")
print(json.dumps({
    "variables": [os.environ[name] for name in ("SHARED", "OVERRIDDEN", "NUMBER", "dotted.name", "KYARN_NAMESPACE")],
    "files": [pathlib.Path(name).read_text() for name in ("inline.txt", "conf/a", "conf/b", "one/a")],
    "secrets": [os.environ["PASSWORD"][::-1], pathlib.Path("password").read_text()[::-1]],
    "in work directory": os.path.samefile(".", os.environ["KYARN_WORK_DIR"]),
    "shm": shm.f_blocks * shm.f_frsize,
}))
"""
    password = {"name": "login", "key": "password"}
    app = namespace.submit(
        "equipped",
        image="kyarn-test/python:1",
        env=[
            {"name": "SHARED", "value": "two\nlines"},
            {"name": "OVERRIDDEN", "value": "application"},
            {"name": "NUMBER", "value": 1},
            {"name": "dotted.name", "value": "kept"},
            {"name": "PASSWORD", "valueFrom": {"secretKeyRef": password}},
        ],
        files=[
            {"name": "inline.txt", "content": "héllo $X"},
            {"name": "conf", "configMap": {"name": "settings"}},
            {"name": "one/a", "configMap": {"name": "settings", "key": "a"}},
            {"name": "password", "secret": password},
        ],
        master={
            "command": ["python", "-c", program],
            "env": [{"name": "OVERRIDDEN", "value": "master"}],
            "resources": {"cpu": 0.1, "memory": "200Mi"},
        },
    )
    (line,) = read_output_lines(app, "shm")
    assert json.loads(line) == {
        "variables": ["two\nlines", "master", "1", "kept", namespace.name],
        "files": ["héllo $X", "alpha", "beta", "alpha"],
        "secrets": ["2retnuh"] * 2,
        "in work directory": True,
        "shm": 200 * 2**20,
    }
    (main,) = (container for container in app.list_pods()[0]["spec"]["containers"] if container["name"] == "main")
    assert main["resources"] == {"requests": {"cpu": "100m", "memory": "200Mi"}, "limits": {"memory": "200Mi"}}

    app.wait_logs_stored()
    stored = run_command("kyarn", "logs", app.name, "--namespace", namespace.name)
    assert "hunter2" not in json.dumps([app.get(), app.list_attempts(), app.list_pods(), app.list_events(), stored])


def test_the_report_example(namespace):
    (app,) = namespace.apply_file(ROOT / "examples/report.yaml")
    assert read_output_lines(app, "south") == ["north 165", "south 80"]


def test_every_byte_value_reaches_the_log_while_the_command_runs(namespace):
    """The launcher's shell copies the start of a stream, and tee the rest."""
    script = """#!/usr/bin/env python3
import os, pathlib, time
first_value = 32 * int(os.environ["KYARN_TASK_INDEX"])
log_file, expected = pathlib.Path(os.environ["KYARN_LOG_DIR"], "stdout"), b""
for data in [bytes(range(first_value, first_value + 32))] * 2:
    os.write(1, data)
    expected += data
    deadline = time.monotonic() + 30
    while log_file.read_bytes() != expected:
        assert time.monotonic() < deadline, log_file.read_bytes()
        time.sleep(0.01)
"""
    app = namespace.submit("bytes", tasks=[{"name": "write", "instances": 8, "parallelism": 1, "script": script}])
    assert "8 of 8 instances succeeded" in app.wait_succeeded()["diagnostics"]
