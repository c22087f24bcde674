import json
import os
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kyarn.api.launch import CommandFields
from kyarn.sidecar.launch_script import build_launch_script

shell_text = st.text(st.sampled_from("a '\"$`\\;*\n{}()-é"), max_size=12)
PRINT_INPUTS_PROGRAM = (
    "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ['V'], os.environ['a.b'], os.listdir()]))"
)


@settings(max_examples=20)
@given(arguments=st.lists(shell_text, max_size=3), value=shell_text, link=shell_text.filter(bool))
def test_user_values_are_not_evaluated_by_shell(tmp_path_factory, arguments, value, link):
    script = build_launch_script(
        argv=[sys.executable, "-IS", "-c", PRINT_INPUTS_PROGRAM, *arguments],
        env={"V": value, "a.b": value},
        user="team",
        python_path=None,
        work_dir=str(tmp_path_factory.mktemp("run") / "c1"),
        links={link: "/dev/null"},
        working_dir=None,
    )
    result = subprocess.run(
        ["sh", "-c", f'kyarn_find() {{ kyarn_program=$1; }}; kyarn_exec() {{ exec "$@"; }}\n{script}'],
        capture_output=True,
        check=True,
    )
    assert json.loads(result.stdout) == [arguments, value, value, [link]]


def run_launch_script(tmp_path, argv, *, env=(), image_env=(), **options):
    arguments = {
        "user": "team",
        "python_path": None,
        "work_dir": str(tmp_path / "c1"),
        "links": {},
        "working_dir": None,
    }
    script = build_launch_script(argv=argv, env=dict(env), **arguments, **options)
    functions = 'kyarn_find() { kyarn_program=$1; }; kyarn_exec() { exec "$@"; }'
    environment = {"PATH": f"{os.path.dirname(sys.executable)}:/usr/bin:/bin", **dict(image_env)}
    command = ["sh", "-c", f"{functions}\n{script}"]
    return subprocess.run(command, capture_output=True, text=True, env=environment, check=False)


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("#!/bin/bash\necho {1..3}", "1 2 3\n"),
        ("\n  #! /bin/bash  -u \n[[ $- == *u* ]] && echo unset", "unset\n"),
        ("\ufeff#!/bin/bash\r\necho {1..2}\r\n", "1 2\n"),
        ("#!/bin/sh -e\necho before; false; echo after", "before\n"),
        ("#!/usr/bin/env python3\nprint(open(__file__).readline(), '%s')", "#!/usr/bin/env python3\n %s\n"),
        ("#!/usr/bin/env python3 -O\nprint(__debug__)", "False\n"),
        ("#!/usr/bin/env -S A=b python3 -O\nimport os; print(os.environ['A'], __debug__)", "b False\n"),
        ("# comment\n#!/bin/false\necho $0", "sh\n"),
    ],
)
def test_shebang_selects_interpreter(tmp_path, script, expected):
    argv = ["sh", "-c", CommandFields(script=script).script]
    assert run_launch_script(tmp_path, argv, is_script=True).stdout == expected


def test_missing_interpreter_error_names_its_path(tmp_path):
    result = run_launch_script(tmp_path, ["sh", "-c", "#!/opt/none\necho ran"], is_script=True)
    assert (result.returncode, result.stdout) == (127, "")
    assert "interpreter /opt/none is not an executable file" in result.stderr


def test_shebang_in_command_argument_is_ignored(tmp_path):
    assert run_launch_script(tmp_path, ["sh", "-c", "#!/opt/none\necho ran"]).stdout == "ran\n"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "line\n"),
        ({"env": {"PYTHONUNBUFFERED": ""}}, ""),
        ({"image_env": {"PYTHONUNBUFFERED": ""}}, ""),
        ({"unbuffered": False}, ""),
    ],
)
def test_python_is_unbuffered_unless_overridden(tmp_path, options, expected):
    argv = ["python3", "-c", "import os; print('line'); os.kill(os.getpid(), 15)"]
    assert run_launch_script(tmp_path, argv, **options).stdout == expected


def test_image_locale_is_kept(tmp_path):
    assert run_launch_script(tmp_path, ["printenv", "LANG"], image_env={"LANG": "C"}).stdout == "C\n"
