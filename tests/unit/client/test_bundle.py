import ast
import shutil
import subprocess
import sys

import pytest

import kyarn
from kyarn.client import bundle


@pytest.fixture(scope="module")
def run_python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("shipped")
    for name, source in bundle.list_bundled_files().items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, directory / name)

    def run_with_bundle(*arguments):
        return subprocess.check_output([sys.executable, *arguments], env={"PYTHONPATH": directory}, cwd="/", text=True)

    return run_with_bundle


def test_the_bundle_works_without_site_packages(run_python):
    program = """
from kyarn import ApplicationMaster, AsyncApplicationMaster, Executor, Launch
import kyarn.client.worker.__main__, kyarn.client.worker.call_runner, cloudpickle
print("bundled" in kyarn.__file__, "bundled" in cloudpickle.__file__)
"""
    assert run_python("-S", "-c", program) == "True True\n"


def test_installed_packages_take_precedence_over_the_bundle(run_python):
    program = "import kyarn.tasks, cloudpickle; print(kyarn.__file__, 'bundled' in cloudpickle.__file__)"
    assert run_python("-c", program) == f"{kyarn.__file__} False\n"


def test_the_built_in_master_imports_no_heavy_library(run_python):
    loaded = set(run_python("-c", "import sys, kyarn.tasks.__main__; print(*sys.modules)").split())
    assert "kyarn.client.amrm.application_master" in loaded
    assert not loaded & {"pydantic", "aiohttp", "kubernetes", "asyncio", "cloudpickle", "logging", "dataclasses"}


def test_the_files_have_the_syntax_of_python_3_9():
    trees = [ast.parse(source.read_text(), feature_version=(3, 9)) for source in bundle.list_bundled_files().values()]
    assert len(trees) > 10
