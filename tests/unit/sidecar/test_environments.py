import json
import os
import subprocess
import sys

import pytest
from pydantic import ValidationError

from kyarn.api.launch import FileSpec
from kyarn.cli import spec_builder
from kyarn.sidecar.environments import ActivationError, prepare_environments
from kyarn.sidecar.launch_script import build_launch_script

PLACEHOLDER = "/opt/" + "placeholder" * 22
VERSION = f"python{sys.version_info.major}.{sys.version_info.minor}"
LAUNCHER_FUNCTIONS = 'kyarn_find() { kyarn_program=$(command -v "$1") || exit 127; }; kyarn_exec() { exec "$@"; }'


def write_files(prefix, files):
    for name, content in files.items():
        (prefix / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix / name).write_text(content)
    return prefix


def prepare_environment(prefix):
    return prepare_environments([{"name": "./env/", "activate": True}], {"env": prefix}, prefix.parent / "run")


def run_in_environment(prefix, *argv):
    script = build_launch_script(
        argv=argv,
        env={"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin"},
        user="team",
        python_path=None,
        work_dir=str(prefix.parent / "run/c1"),
        links={},
        working_dir=None,
        activations=prepare_environment(prefix),
    )
    return subprocess.run(["sh", "-c", f"{LAUNCHER_FUNCTIONS}\n{script}"], capture_output=True, text=True, check=False)


def write_conda_environment(tmp_path, records, files):
    unpack_script = f"_prefix_records = [\n{', '.join(map(repr, records))}\n]\n"
    return write_files(tmp_path / "env", {"conda-meta/history": "", "bin/conda-unpack": unpack_script} | files)


def test_conda_prefixes_are_replaced_without_changing_the_shared_copy(tmp_path):
    binary = f"\1{PLACEHOLDER}/a:{PLACEHOLDER}/b\0next\0"
    records = [("lib/a.so", PLACEHOLDER, "binary"), ("bin/tool", PLACEHOLDER, "text")]
    prefix = write_conda_environment(
        tmp_path, records, {"lib/a.so": binary, "bin/tool": f"#!{PLACEHOLDER}/bin/python\n"}
    )
    (prefix / "bin/tool").chmod(0o555)
    (tmp_path / "shared").hardlink_to(prefix / "lib/a.so")
    assert prepare_environment(prefix) == prepare_environment(prefix)
    assert (prefix / "lib/a.so").read_text() == f"\1{prefix}/a:{prefix}/b".ljust(len(binary) - 5, "\0") + "next\0"
    assert (prefix / "bin/tool").read_text() == f"#!{prefix}/bin/python\n"
    assert (prefix / "bin/tool").stat().st_mode & 0o777 == 0o555
    assert (tmp_path / "shared").read_text() == binary


def test_conda_hooks_and_variables_reach_the_command(tmp_path):
    files = {
        "etc/conda/activate.d/a.sh": '[[ -n $DECLARED ]] && export HOOK="$CONDA_PREFIX/share"; false',
        "etc/conda/env_vars.d/a.json": json.dumps({"DECLARED": "package", "SET": "package"}),
        "conda-meta/state": json.dumps({"env_vars": {"SET": "it's $set"}}),
    }
    prefix = write_conda_environment(tmp_path, [], files)
    assert (
        run_in_environment(prefix, "printenv", "HOOK", "DECLARED", "SET").stdout
        == f"{prefix}/share\npackage\nit's $set\n"
    )


@pytest.mark.parametrize(
    ("records", "files", "message"),
    [
        ([("../outside", "a", "text")], {}, "'../outside' leaves the environment"),
        ([("lib/a.so", "/a", "binary")], {"lib/a.so": "/a\0"}, "lib/a.so has space for a prefix of 2 bytes"),
        ([], {"bin/conda-unpack": "print()"}, "no _prefix_records"),
        ([], {"conda-meta/state": "[]"}, "conda-meta/state is not a JSON object"),
    ],
)
def test_malformed_conda_environment_error_names_the_cause(tmp_path, records, files, message):
    with pytest.raises(ActivationError, match=f"file 'env' cannot be activated: .*{message}"):
        prepare_environment(write_conda_environment(tmp_path, records, files))


def test_archive_with_enclosing_directory_is_rejected(tmp_path):
    with pytest.raises(ActivationError, match="no bin directory at its top level"):
        prepare_environment(write_files(tmp_path / "env", {"venv/bin/python": ""}))


def write_venv(tmp_path, version, interpreter):
    files = {
        "pyvenv.cfg": "home = /opt/build/bin\ninclude-system-site-packages = false\n",
        "bin/activate": "",
        f"lib/{version}/site-packages/yaml.py": "__version__ = 'from the archive'",
    }
    prefix = write_files(tmp_path / "env", files)
    (prefix / "bin/python").symlink_to(interpreter)
    (prefix / "bin/python3").symlink_to("python")
    return prefix


def test_venv_with_dangling_interpreter_uses_image_python(tmp_path):
    prefix = write_venv(tmp_path, VERSION, "/opt/build/bin/python")
    for program in "python", "python3":  # the second is a later container of the slot
        result = run_in_environment(prefix, program, "-c", "import sys, yaml; print(sys.prefix, yaml.__version__)")
        assert result.stdout == f"{prefix} from the archive\n", result.stderr


@pytest.mark.parametrize("interpreter", ["/opt/build/bin/python", sys.executable], ids=["dangling", "other version"])
def test_venv_version_mismatch_error_names_both_versions(tmp_path, interpreter):
    result = run_in_environment(write_venv(tmp_path, "python3.2", interpreter), "python", "-V")
    assert (result.returncode, result.stdout) == (127, "")
    assert f"was built for python3.2, but the image has {VERSION}." in result.stderr


@pytest.mark.parametrize("fields", [{"name": "lib/*", "url": "s3://b/env.tar"}, {"name": "env", "content": ""}])
def test_activate_requires_named_archive(fields):
    with pytest.raises(ValidationError, match="activate needs an archive"):
        FileSpec(activate=True, **fields)


def test_rerun_activates_replacement_environment():
    entries = [{"name": "environment", "activate": True}, {"name": "data"}]
    sources = [spec_builder.FileArgument("new.tar", "environment"), spec_builder.FileArgument("data", None)]
    assert [source.activate for source in spec_builder.inherit_activation(entries, sources)] == [True, False]
