"""A program runs as it does on its user's machine, and its memory is reported as the kernel counted it."""

import subprocess

from tests.support.archives import build_entry, build_symlink, build_tar
from tests.support.harness import run_command, wait_until

MIB = 1 << 20


def read_stdout(namespace, app):
    return run_command("kyarn", "logs", app.name, "--namespace", namespace.name, "--file", "stdout")


def run_cli(namespace, *arguments):
    return subprocess.run(
        ["kyarn", "-n", namespace.name, *map(str, arguments)], capture_output=True, text=True, check=False
    )


def build_allocation(mebibytes):
    return f"python -c 'buffer = b\"x\" * ({mebibytes} << 20)'"


def test_the_peak_of_a_short_container_is_reported_without_page_cache(namespace):
    script = f"""
        dd if=/dev/zero of="$KYARN_WORK_DIR/cached" bs=1M count=250 && rm "$KYARN_WORK_DIR/cached"
        {build_allocation(120)}
    """
    status = namespace.submit("short", script).wait_succeeded()
    assert 120 * MIB < status["usage"]["peakMemoryBytes"] < 160 * MIB


def test_an_oom_kill_is_named_and_has_a_peak(namespace):
    master = {"resources": {"memory": "100Mi"}}
    killed = namespace.submit("killed", f"exec {build_allocation(300)}", master=master, maxAttempts=1)
    survivor = namespace.submit("survivor", f"{build_allocation(300)}; exit 0", master=master, maxAttempts=1)
    for status in killed.wait_failed(), survivor.wait_ended():  # on cgroup v2 the kernel kills the survivor too
        assert "OOM" in status["diagnostics"]
        assert 80 * MIB < status["usage"]["peakMemoryBytes"] <= 101 * MIB


def test_pythons_output_is_live_and_survives_a_stop(namespace):
    app = namespace.submit(
        "buffered", master={"command": ["python", "-c", "import time; print('epoch 0'); time.sleep(600)"]}
    )
    assert app.wait_log("epoch 0") == "epoch 0\n"
    app.patch(kill=True)
    app.wait_logs_stored()
    assert "epoch 0\n" in read_stdout(namespace, app)


def test_the_interpreter_on_the_shebang_line_runs_the_script(namespace):
    bash = namespace.submit(
        "bash", "\ufeff#!/bin/bash -u\r\n[[ -f $0 && $- == *u* ]] && echo {1..3}\r\n", maxAttempts=1
    )
    missing = namespace.submit("missing", "#!/bin/zsh\ntrue", maxAttempts=1)
    assert bash.wait_log("\n") == "1 2 3\n"
    assert "/bin/zsh is not an executable file in the image" in missing.wait_failed()["diagnostics"]
    assert missing.list_attempts()[0]["exitStatus"] == 127


def test_kyarn_run_keeps_the_shebang_line_first(namespace, tmp_path):
    for name in "first", "second":
        (tmp_path / f"{name}.py").write_text(f"NAME = {name!r}")
    script = "#!/usr/bin/env python3\nimport first, second  # first.py, second.py\nprint(first.NAME, second.NAME)"
    result = run_cli(namespace, "run", "-f", tmp_path / "first.py", "-f", tmp_path / "second.py", "-c", script)
    assert (result.returncode, result.stdout) == (0, "first second\n"), result.stderr


def test_a_user_without_a_passwd_entry_gets_a_normal_login_environment(namespace):
    script = """
        touch ~/file && echo home
        printf 'é' | wc -m
        umask
        echo $((0x$(sed -n 's/^SigIgn:\\s*//p' /proc/self/status) & 0x7fffffff))
        echo end
    """
    template = {"spec": {"securityContext": {"runAsUser": 4321}}}
    app = namespace.submit("session", script, image="kyarn-test/python:1", podTemplate=template)
    assert app.wait_log("end").split() == ["home", "1", "0022", "0", "end"]


def write_venv(path, version):
    """Writes an archive like venv-pack's: bin/python is an absolute link to the build machine's interpreter."""
    path.write_bytes(
        build_tar(
            build_entry("pyvenv.cfg", b"home = /opt/build/bin\ninclude-system-site-packages = false\n"),
            build_symlink("bin/python", f"/opt/build/bin/python{version}"),
            build_symlink("bin/python3", "python"),
            build_entry(f"lib/python{version}/site-packages/yaml.py", b"__version__ = 'from the archive'"),
        )
    )
    return path


def test_a_venv_runs_on_the_images_interpreter_of_its_version(namespace, tmp_path):
    command = ["--", "python", "-c", "import ssl, yaml; print(yaml.__version__)"]
    mismatch = run_cli(
        namespace, "run", "--name", "first", "--venv", write_venv(tmp_path / "old.tar", "3.12"), *command
    )
    assert mismatch.returncode == 127
    assert "was built for python3.12, but the image has python3.15" in mismatch.stderr
    match = run_cli(namespace, "rerun", "first", "-f", f"{write_venv(tmp_path / 'new.tar', '3.15')}#environment")
    assert (match.returncode, match.stdout) == (0, "from the archive\n"), match.stderr


def test_a_conda_environment_in_a_manifest_is_relocated_and_activated(namespace, tmp_path):
    records = b"_prefix_records = [\n('bin/tool', '/opt/placeholder', 'text')\n]\nraise OSError('read-only')\n"
    (tmp_path / "conda.tar").write_bytes(
        build_tar(
            build_entry("conda-meta/history", b""),
            build_entry("bin/conda-unpack", b"#!/usr/bin/env python\n" + records, mode=0o755),
            build_entry("bin/activate", b"echo 'Unrecognized shell.'; return 1\n"),
            build_entry("bin/tool", b'#!/bin/sh\necho "tool: /opt/placeholder $DATA"\n', mode=0o755),
            build_entry(
                "etc/conda/activate.d/data.sh", b'[[ -d $CONDA_PREFIX ]] && export DATA="$CONDA_PREFIX/share"\n'
            ),
        )
    )
    dry_run = run_command("kyarn", "run", "-n", namespace.name, "--dry-run", "--venv", tmp_path / "conda.tar", "true")
    (url,) = (word for word in dry_run.split() if word.startswith("kyarn://"))
    task = {"name": "use", "script": "set -e; . env/bin/activate; conda-unpack; tool", "instances": 2, "parallelism": 1}
    app = namespace.submit("conda", tasks=[task | {"files": [{"name": "env", "url": url, "activate": True}]}])
    app.wait_succeeded()
    expected = "tool: /kyarn/files/work/env /kyarn/files/work/env/share\n"
    wait_until(lambda: read_stdout(namespace, app).count(expected) == 2, "both instances' output")


def test_a_container_after_trivial_ones_reports_its_peak_and_its_signal(namespace):
    script = f"""
        [ $PPID != 1 ] || exit 1
        [ $KYARN_TASK_INDEX != 2 ] || {{ echo last words >&2; kill -USR1 $$; }}
        [ $KYARN_TASK_INDEX != 3 ] || {build_allocation(120)}
    """
    task = {"name": "work", "instances": 4, "parallelism": 1, "maxFailedInstances": 1, "script": script}
    status = namespace.submit("reused", tasks=[task]).wait_succeeded()
    (failure,) = status["taskFailures"]
    assert (failure["index"], failure["exitStatus"]) == (2, 138)
    assert failure["diagnostics"].endswith("stderr:\nlast words")
    assert 110 * MIB < status["usage"]["peakMemoryBytes"] < 160 * MIB
