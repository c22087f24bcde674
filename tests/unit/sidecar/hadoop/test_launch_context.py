"""A launch context, from its protobuf message to its execution by a real bash."""

import base64
import gzip
import json
import os
import subprocess
import sys

import pytest

from kyarn.api import constants
from kyarn.gateway.configuration import client_settings
from kyarn.hadoop import configuration, launch_context
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.hadoop.launch_context import HadoopSlot

CONTAINER = "container_e01_1700000000000_0001_01_000002"


def build_context(*command, env=None, **fields):
    variables = [{"key": name, "value": value} for name, value in (env or {}).items()]
    return launch_context.decode_launch_context(
        pb.ContainerLaunchContext(command=command, environment=variables, **fields)
    )


def build_resource(name, kind="FILE", **url):
    return {"key": name, "value": {"resource": url, "type": kind, "visibility": "PRIVATE", "pattern": "lib/.*"}}


class SlotHarness:
    def __init__(self, root):
        self.directories, self.secret = SlotDirectories(root / "files", root / "work"), root / "secret"
        self.work, self.logs = (self.directories.get_directory(kind, CONTAINER) for kind in ("run", "logs"))
        for directory in self.directories.tools, self.secret, self.work, self.logs:
            directory.mkdir(parents=True)
        self.slot = HadoopSlot(self.directories, "10.0.0.9", 4000, "analyst", self.secret)

    def translate_launch(self, context, master=False):
        return self.slot.translate_launch(
            {"id": CONTAINER, "grant": {"master": master}, "files": [], "hadoop": context}
        )

    def run(self, context, master=False, **image_env):
        launch = self.translate_launch(context, master)
        env = {"PATH": os.environ["PATH"], **image_env}
        self.exit_code = subprocess.run(launch["argv"], cwd=launch["workingDir"], env=env, check=False).returncode
        return (self.logs / "prelaunch.out").read_text()


@pytest.fixture
def harness(tmp_path):
    return SlotHarness(tmp_path)


def test_placeholders_are_expanded_and_variables_exported_in_dependency_order(harness):
    env = {
        "CLASSPATH": "{{PWD}}<CPS>${LIB}/*<CPS>$CLASSPATH",
        "LIB": "$HOME_DIR/lib",
        "HOME_DIR": "/opt",
        "USER": "root",
    }
    output = harness.run(
        build_context("echo", "'$CLASSPATH'", "{{USER}}", "$NM_HOST:$NM_PORT", env=env), CLASSPATH="image"
    )
    assert output == f"{harness.work}:/opt/lib/*:image analyst 10.0.0.9:4000\n"


def test_initial_jvm_heap_default_precedes_user_options(harness):
    user_option = "-XX:InitialRAMPercentage=5"
    options = harness.run(build_context("echo $JAVA_TOOL_OPTIONS"), JAVA_TOOL_OPTIONS=user_option).split()
    assert options[-2:] == ["-XX:InitialRAMPercentage=50.0", user_option]  # the JVM uses the last one


def test_cyclic_variable_references_terminate(harness):
    assert harness.run(build_context("echo $A", env={"A": "a$B", "B": "b$A"})) == "ab\n"


def test_error_tail_has_prelaunch_and_program_stderr(harness):
    harness.run(build_context("echo early >&2; echo late 1><LOG_DIR>/AppMaster.stderr; exit 3"))
    assert (harness.exit_code, harness.slot.read_error_tail(CONTAINER, 100)) == (3, "early\nlate\n")


def test_submitter_configuration_overrides_image_configuration(harness, tmp_path):
    for directory, files in ("image", ["core-site.xml", "hdfs-site.xml"]), ("user", ["core-site.xml"]):
        (tmp_path / directory).mkdir()
        for name in files:
            (tmp_path / directory / name).write_text(f"<{directory}/>")
    context = build_context("cat $HADOOP_CONF_DIR/*") | {"conf": configuration.pack_directory(tmp_path / "user")}
    assert harness.run(context, HADOOP_CONF_DIR=str(tmp_path / "image")) == "<user/><image/>"


def test_master_gets_its_tokens_without_gateway_token_and_logs_get_none(harness):
    job_token, gateway = Token(b"i", b"shuffle-password", b"k"), client_settings.create_gateway_token("analyst", [])
    submitted = build_context(
        "cp $HADOOP_TOKEN_FILE_LOCATION seen",
        env={"KEY": "env-password"},
        tokens=Credentials({b"job": job_token, b"gateway": gateway}, {}).serialize(),
    )
    (harness.secret / constants.LAUNCH_KEY).write_bytes(gzip.compress(json.dumps(submitted).encode()))
    master = Token(b"m", b"master-password", b"k")
    harness.run({"masterToken": base64.b64encode(Credentials({b"": master}, {}).serialize()).decode()}, master=True)
    assert Credentials.parse((harness.work / "seen").read_bytes()).tokens == {b"job": job_token, b"": master}
    assert not any(b"password" in path.read_bytes() for path in harness.logs.iterdir())


def test_master_in_pool_pod_uses_launch_secret_from_assignment(harness):
    harness.slot.launch_secret = base64.b64encode(
        gzip.compress(json.dumps(build_context("echo offered")).encode())
    ).decode()
    assert harness.run({"masterToken": ""}, master=True) == "offered\n"


def test_launch_context_cannot_name_sidecar_files(harness):
    file = {"name": "a", "url": "https://example.com/a"}
    assert harness.translate_launch(build_context("true") | {"files": [file | {"credentialsDir": "/kyarn/private"}]})[
        "files"
    ] == [file]


@pytest.mark.parametrize(
    "secret_content", [b"junk", gzip.compress(b"[1]"), gzip.compress(b"{}"), gzip.compress(b"\xff")]
)
def test_corrupt_launch_secret_raises_value_error(harness, secret_content):
    (harness.secret / constants.LAUNCH_KEY).write_bytes(secret_content)
    with pytest.raises(ValueError, match="not as the gateway writes it"):
        harness.translate_launch({"masterToken": ""}, master=True)


def test_localizer_gets_user_and_s3_settings(harness, tmp_path):
    values = {"fs.s3a.endpoint": "s3.local:9000", "fs.s3a.connection.ssl.enabled": "false", "fs.s3a.access.key": "id"}
    (tmp_path / "core-site.xml").write_bytes(configuration.amend_file(tmp_path / "none", forced=values, defaults={}))
    harness.translate_launch(build_context("true") | {"conf": configuration.pack_directory(tmp_path)})
    expected = {"HADOOP_USER_NAME": "analyst", "AWS_ENDPOINT_URL": "http://s3.local:9000", "AWS_ACCESS_KEY_ID": "id"}
    assert expected.items() <= harness.slot.localizer_env.items()


@pytest.mark.parametrize(
    ("fields", "expected"),
    [({"timestamp": 1700000000123, "size": 5},) * 2, ({"timestamp": 0, "size": -1}, {})],
)
def test_resource_has_timestamp_and_size_only_if_known(harness, fields, expected):
    entry = build_resource("a", scheme="hdfs", host="namenode", file="/a")
    entry["value"] |= fields
    (file,) = harness.translate_launch(build_context("true", localResources=[entry]))["files"]
    assert {field: file[field] for field in fields if field in file} == expected


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("print('noise' * 9000); raise KeyError('no such column')", "KeyError: 'no such column'"),
        (
            "raise OSError('from Java' + '\\n\\tat a.B.c(B.java:1)' * 900 + '\\nCaused by: X')",
            "from Java\nCaused by: X",
        ),
        ("def broken(:", "SyntaxError"),
    ],
)
def test_error_tail_has_python_traceback_from_stdout(harness, program, expected):
    (harness.work / "job.py").write_text(program)
    harness.run(build_context(f"seq 9000 ><LOG_DIR>/stderr; {sys.executable} -u job.py ><LOG_DIR>/stdout 2>&1"))
    stderr = harness.slot.read_error_tail(CONTAINER, 4096)
    assert 'job.py", line 1' in stderr and expected in stderr and "\n9000\n" in stderr
    assert len(stderr) <= 4096
