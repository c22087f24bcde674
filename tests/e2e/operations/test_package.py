"""The package, installed outside the checkout, runs the operator."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.harness import ROOT, cluster, run_command

pytestmark = [pytest.mark.slow, pytest.mark.disruptive]


def build_wheel(directory):
    run_command(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", directory, ROOT
    )
    return next(directory.glob("kyarn-*.whl"))


def build_git_url(_):
    return f"git+{ROOT.as_uri()}"


def find_named_free_ports(host, *names):
    with ExitStack() as stack:
        return {name: stack.enter_context(socket.create_server((host, 0))).getsockname()[1] for name in names}


@pytest.mark.parametrize("build_source", [build_wheel, build_git_url])
def test_an_installed_operator_runs_an_application(namespace, host_address, tmp_path, build_source):
    bin_directory = tmp_path / "venv/bin"
    run_command(sys.executable, "-m", "venv", bin_directory.parent)
    # `hack/tools wheels` has fetched the dependencies.
    wheels = Path(os.environ["KYARN_CACHE"], "wheels")
    run_command(
        bin_directory / "pip", "install", "--no-index", "--find-links", wheels, build_source(tmp_path), timeout=240
    )
    package = Path(
        run_command(bin_directory / "python", "-c", "import kyarn; print(*kyarn.__path__)", cwd=tmp_path).strip()
    )
    assert package.is_relative_to(bin_directory.parent)
    assert "kind: CustomResourceDefinition" in run_command("helm", "template", package / "chart")

    settings = {
        "image": "kyarn:dev",
        "host": host_address,
        **find_named_free_ports(host_address, "apiPort", "sidecarPort", "healthPort"),
    }
    environment = {**os.environ, "KYARN_SETTINGS": json.dumps(settings)}
    with (
        cluster.stop_temporarily("operator"),
        subprocess.Popen(bin_directory / "kyarn-operator", env=environment, cwd=tmp_path) as process,
    ):
        try:
            app = namespace.submit("outside", "echo from outside")
            app.wait_succeeded()
            app.wait_logs_stored()
            assert "from outside" in run_command(
                bin_directory / "kubectl-yarn", "logs", app.name, "--namespace", namespace.name
            )
        finally:
            process.terminate()
    assert process.returncode == 0
