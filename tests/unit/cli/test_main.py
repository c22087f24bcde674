"""Error reporting, start-up imports and shell completion."""

import socket
import subprocess
import sys

import pytest

from kyarn.cli.main import complete_for_kubectl, run_command_line
from tests.support.servers.scripted_kube_api import build_application_resource, build_page


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        (["run"], "command or --script"),
        (["run", "-p", "LR", "true"], "not a parameter"),
        (["run", "-p", "A=1..999999999999", "true"], "the limit is"),
        (["run", "-p", "A=1..1000", "-p", "B=1..1000", "true"], "the limit is"),
        (["run", "-f", "absent", "true"], "no file or directory 'absent'"),
        (["run", "--memory", "512", "true"], "less than a megabyte"),
        (["run", "--memory", "4GB", "true"], "not a quantity"),
        (["run", "--timeout", "soon", "true"], "not a duration"),
        (["list", "--state", "done"], "'DONE' is none of"),
        (["list", "--kubeconfig", "absent"], "no kubeconfig at absent"),
        (["kill", ""], "name is empty"),
        (["status", "application_12"], "not an application id"),
        (["submit", "absent.yaml"], "absent.yaml"),
        (["install", "--image", "a b"], "not an image"),
        (["stauts"], "stauts"),
    ],
)
def test_invalid_input_prints_one_line_and_sends_no_request(api_server, capsys, arguments, expected_message):
    assert run_command_line(arguments) != 0
    first, *rest = capsys.readouterr().err.splitlines()
    assert first.startswith("error: ") and expected_message in first
    assert [line[:5] for line in rest] in ([], ["hint:"])
    assert not api_server.requests


def test_an_unreachable_cluster_and_missing_crds_are_reported(api_server, capsys):
    api_server.replies.append((404, b"404 page not found"))
    assert run_command_line(["list"]) == 1
    assert "kyarn install" in capsys.readouterr().err
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{unlistened_socket.getsockname()[1]}"
        assert run_command_line(["--kubeconfig", api_server.write_kubeconfig("down", server=server), "list"]) == 1
    assert f"cannot reach the cluster at {server}: Connection refused" in capsys.readouterr().err


def test_kubectl_completes_names_in_the_namespace_typed(api_server, capsys, monkeypatch):
    rows = [{"cells": [], "object": build_application_resource(name)} for name in ("train", "other")]
    api_server.replies.append({"metadata": {}, "columnDefinitions": [], "rows": rows})
    monkeypatch.setattr(sys, "argv", ["kubectl_complete-yarn", "-n", "there", "status", "tr"])
    monkeypatch.setattr("kyarn.cli.main._reduce_garbage_collection", lambda: None)
    complete_for_kubectl()
    assert capsys.readouterr().out == "train\n:4\n"
    assert "/namespaces/there/" in api_server.requests[0].path


def test_status_imports_no_heavy_library(api_server):
    api_server.replies += [build_application_resource(state="FINISHED", finalStatus="SUCCEEDED"), build_page()]
    command = [sys.executable, "-X", "importtime", "-c", "from kyarn.cli.main import main; main()", "status", "app"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert not {"kubernetes", "pydantic", "requests", "aiohttp", "asyncio"} & {
        line.rpartition("|")[2].strip() for line in imports.splitlines()
    }
