"""Runs the README, the tutorial and the client's example as written, as a user with the `edit` role.

A code block that follows a line ending in "`NAME`:" is saved as that file. In a `console` block, each `$ ` line is run.
The lines below it must appear in its output, and `...` matches any text. A command must succeed unless the next
command is `echo $?`.
"""

import re
import subprocess

import pytest

from tests.docs import pages
from tests.support.harness import ROOT, run_command


def run_console_block(block, **options):
    """Run each command in `block` and check its output. Return the number of commands."""
    steps = [step.splitlines() for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]]
    exit_code = 0
    for (command, *expected_lines), next_step in zip(steps, [*steps[1:], [""]], strict=True):
        # The subshell sets $? to the previous command's exit code.
        arguments = ["bash", "-c", f"(exit {exit_code}); {command}"]
        result = subprocess.run(
            arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False, **options
        )
        exit_code = result.returncode
        assert exit_code == 0 or next_step[0] == "echo $?", f"{command}\n{result.stdout}"
        actual_lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
        for expected_line in filter(str.strip, expected_lines):
            pattern = re.escape(" ".join(expected_line.split())).replace(re.escape("..."), ".*")
            assert any(re.fullmatch(pattern, line) for line in actual_lines), (
                f"{command}\n{expected_line!r} is not in:\n{result.stdout}"
            )
    return len(steps)


@pytest.mark.parametrize("page_name", pages.SESSION_PAGES)
def test_commands_print_the_documented_output(docs_runner, page_name):
    page, command_count = pages.get_page(page_name), 0
    for block in pages.list_session_blocks(page):
        if block["language"] == "console":
            command_count += run_console_block(
                block["text"], timeout=200, env=docs_runner.env, cwd=docs_runner.directory
            )
        else:
            (docs_runner.directory / block["file"]).write_text(block["text"])
    assert command_count == page.read_text().count("\n$ ") > 0


def test_make_targets_in_the_readme_introduction_exist():
    introduction = pages.get_page("README.md").read_text().partition("\n## ")[0]
    documented_targets = re.findall(r"^make ([\w-]+)", introduction, re.MULTILINE)
    available_targets = [line.split()[0] for line in run_command("make", "help", cwd=ROOT).splitlines()]
    assert documented_targets and set(documented_targets) <= set(available_targets)
