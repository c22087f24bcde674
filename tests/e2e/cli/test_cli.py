"""The CLI, run by users who have only the `edit` or the `view` role in one namespace."""

import json
import os
import subprocess
import tarfile

import pytest

import kyarn
from kyarn.client.manifests import manifest_reader
from tests.support.harness import build_application_manifest

SWEEP = """\
import os, pathlib, sys
from model import score

x, y = int(os.environ["X"]), int(os.environ["Y"])
if (x, y) in [(2, 3), (9, 5)] and not os.environ.get("FIXED"):
    print(f"diverged at {x} {y}", file=sys.stderr)
    sys.exit(3)
pathlib.Path(os.environ["KYARN_OUTPUT_DIR"], "score").write_text(str(score(x, y)))
"""


@pytest.fixture
def create_cli(namespace, tmp_path):
    """create_cli(role) returns a function that runs kyarn in tmp_path/project and checks its exit status."""
    (tmp_path / "project").mkdir()

    def create_for_role(role):
        environment = {**os.environ, "KUBECONFIG": str(namespace.create_kubeconfig(role, tmp_path))}

        def run_cli(*arguments, expected_code=0, program=("kyarn",), text=True):
            options = {"env": environment, "cwd": tmp_path / "project", "text": text, "timeout": 200}
            result = subprocess.run([*program, *arguments], capture_output=True, check=False, **options)
            assert result.returncode == expected_code, (result.stdout, result.stderr)
            return result

        return run_cli

    return create_for_role


def test_a_sweep_reports_failures_and_its_rerun_completes_the_outputs(create_cli, tmp_path):
    edit, view = create_cli("edit"), create_cli("view")
    (tmp_path / "project/train.py").write_text(SWEEP)
    (tmp_path / "project/model.py").write_text("def score(x, y): return 100 * x + y")

    result = edit(
        "run", "--name", "sweep", "-f", ".", "-p", "X=1..10", "-p", "Y=1..5", "-j", "4", "train.py", expected_code=3
    )
    assert "Uploaded ." in result.stderr and "\r" not in result.stderr
    status = view("status", "sweep").stdout
    assert "run/7 (X=2 Y=3) failed" in status and "run/44 (X=9 Y=5) failed" in status
    assert "diverged at 2 3" in status and "diverged at 9 5" in status
    failed = json.loads(view("containers", "sweep", "--failed", "-o", "json").stdout)
    assert {container["label"] for container in failed} == {"run/7", "run/44"}
    assert view("logs", "sweep", "--index", "44", "--file", "stderr").stdout == "diverged at 9 5\n"

    rerun = edit("rerun", "sweep", "--failed", "--name", "again", "-e", "FIXED=1", "-f", ".")
    assert ". is already uploaded" in rerun.stderr
    labels = [line.split()[1] for line in view("containers", "again").stdout.splitlines()[1:]]
    assert sorted(labels) == ["master", "run/44", "run/7"]

    expected = {str(5 * (x - 1) + y - 1): str(100 * x + y) for x in range(1, 11) for y in range(1, 6)}
    for name in ("sweep", "again"):
        view("get", name, tmp_path / name)
        assert {file.parent.name: file.read_text() for file in (tmp_path / name).glob("run/*/score")} == expected

    for arguments in (
        ("run", "true"),
        ("run", "-f", ".", "true"),
        ("rerun", "sweep"),
        ("delete", "sweep"),
        ("logs", "sweep", "--delete"),
        ("list", "-A"),
        ("logs", "sweep", "-n", "default"),
    ):
        error, hint = view(*arguments, expected_code=1).stderr.splitlines()
        assert "forbidden" in error and "`edit`" in hint
    assert view("list", "-o", "name", program=("kubectl", "yarn")).stdout.split() == ["sweep", "again"]


def test_a_command_with_files_and_an_environment_and_its_logs_after_deletion(create_cli, tmp_path):
    edit = create_cli("edit")
    project = tmp_path / "project"
    (project / "helper.py").write_text("NOISE = bytes(range(256))")
    (project / "main.py").write_text(
        "import helper, subprocess, sys\n"
        "sys.stdout.buffer.write(helper.NOISE)\n"
        "subprocess.run(['greet', sys.argv[1]], stdout=sys.stderr)\n"
        "sys.exit(7)"
    )
    (project / "greet").write_text('#!/bin/sh\necho "hello $1"')
    (project / "greet").chmod(0o755)
    with tarfile.open(project / "env.tar.gz", "w:gz") as archive:
        archive.add(project / "greet", "bin/greet")

    options = ("--name", "once", "--venv", "env.tar.gz", "-f", "helper.py")
    result = edit("run", *options, "main.py", "$(you) $$", expected_code=7, text=False)
    assert result.stdout == bytes(range(256))
    assert b"\nhello $(you) $$\n" in result.stderr
    assert "already exists" in edit("run", "--name", "once", "true", expected_code=1).stderr

    yarn_id = json.loads(edit("status", "once", "-o", "json").stdout)["status"]["applicationId"]
    assert edit("attempts", yarn_id).stdout.splitlines()[1].split()[2:4] == ["FAILED", "7"]
    edit("delete", yarn_id)
    assert edit("logs", yarn_id, "--am", "--file", "stdout", text=False).stdout == bytes(range(256))
    assert edit("logs", "once", "--file", "stderr", "--tail-bytes", "3").stdout == "$$\n"
    edit("logs", "once", "--out", "saved")
    assert next(project.glob("saved/container_*/stdout")).read_bytes() == bytes(range(256))
    assert "no log of once matches" in edit("logs", "once", "--attempt", "2", expected_code=1).stderr


def test_a_rerun_uses_the_updated_code_from_a_directory_or_a_file(create_cli, tmp_path):
    edit, project = create_cli("edit"), tmp_path / "project"
    (project / "helper.py").write_text("WORD = 'helped'")
    (project / "job.py").write_text("raise SystemExit(1)")
    edit("run", "--name", "first", "job.py", expected_code=1)
    (project / "job.py").write_text("import helper; print(helper.WORD, 2)")
    assert edit("rerun", "first", "--failed", "--name", "second", "-f", ".").stdout == "helped 2\n"
    (project / "job.py").write_text("import helper; print(helper.WORD, 3)")
    assert edit("rerun", "second", "-f", "job.py").stdout == "helped 3\n"


def test_commands_on_pending_running_and_killed_applications(namespace, create_cli):
    edit, view = create_cli("edit"), create_cli("view")
    edit("run", "-d", "--name", "huge", "--cpu", "1000", "true")
    name = edit("run", "-d", "-c", "echo up; exec sleep 600").stdout.strip()
    namespace.get_application("huge").wait_diagnostics("cpu")
    assert "cpu" in view("status", "huge").stdout.partition("is waiting to start")[2]
    view("wait", "huge", "--timeout", "1s", expected_code=124)

    follow = ["kyarn", "logs", name, "--follow", "--file", "stdout", "-n", namespace.name]
    with subprocess.Popen(follow, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"up\n"
            namespace.get_application(name).wait_state("RUNNING")
            assert view("list", "--state", "running,failed", "-o", "name").stdout.split() == [name]
            assert name in view("top").stdout
            assert view("top", name).stdout.splitlines()[1].split()[1] == "master"
            assert "forbidden" in view("kill", name, expected_code=1).stderr
            assert edit("kill", name, "huge").stderr.count("was killed") == 2
            assert process.wait(60) == 0
        finally:
            process.kill()
    assert "already ended" in edit("kill", name).stderr
    view("wait", name, expected_code=143)


def test_submit_validates_all_documents_first_and_names_a_misspelt_field(namespace, create_cli, tmp_path):
    edit = create_cli("edit")
    files = [{"name": "note", "configMap": {"name": "notes", "key": "note"}}]
    notes = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: notes}\ndata:\n  note: |\n    héllo\n"
    text = f"{notes}---\n{json.dumps(build_application_manifest('reader', 'cat note', files=files), indent=1)}\n"
    path = tmp_path / "windows.yaml"

    path.write_text(text.replace('"files"', '"filez"'), encoding="utf-8-sig", newline="\r\n")
    assert 'unknown field "spec.filez"' in edit("submit", path, expected_code=1).stderr
    assert not namespace.find("configmaps", "notes")
    path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert edit("submit", "--logs", "-f", path, text=False).stdout == "héllo\n".encode()


def test_yaml_scalars_are_parsed_as_kubectl_parses_them(namespace):
    scalars = (
        "y N yes No on OFF tRue ~ null 1e-3 1e3 1E+3 0.10 1.0 .5 5. -.5 +1 010 089 0o17 0x1F 0b11 1_000 _1 1:30 = "
        "2024-01-02 2024-01-02T03:04:05Z 1.2.3 1e999 9007199254740993 '1' \"y\" 500m"
    )
    text = "apiVersion: kyarn.dev/v1alpha1\nkind: Application\nmetadata: {name: a}\nspec:\n  scalars:\n"
    text += "".join(f"  - {scalar}\n" for scalar in scalars.split())
    kubectl_output = namespace.run_kubectl(
        "create", "--dry-run=client", "--validate=false", "-o", "json", "-f", "-", stdin=text
    )
    assert json.dumps(manifest_reader.read_manifests(text.encode(), "f")[0]["spec"], sort_keys=True) == json.dumps(
        json.loads(kubectl_output)["spec"]
    )


async def test_the_async_sdk(namespace, tmp_path):
    client = kyarn.AsyncClient(kubeconfig=str(namespace.create_kubeconfig("edit", tmp_path)))
    (tmp_path / "in.txt").write_text("words")
    files = [await client.upload(tmp_path / "in.txt")]
    app = await client.submit({"files": files, "master": {"script": 'tee "$KYARN_OUTPUT_DIR/out" <in.txt'}})
    assert b"".join([piece.data async for piece in client.logs(app, follow=True)]) == b"words"
    assert (await client.wait(app)).status.final_status == "SUCCEEDED"
    assert await client.download(app, tmp_path / "results") == [tmp_path / "results/out"]
