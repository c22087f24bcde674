"""Fixtures for the tests on the cluster, and a report of the cluster's state when one fails."""

import subprocess

import pytest
import yaml

from tests.support.harness import NamespaceHandle, cluster, kube
from tests.support.harness.manual import DocsRunner
from tests.support.harness.queues import QueueFactory


@pytest.fixture(scope="session", autouse=True)
def _development_cluster():
    try:
        context = kube.run_kubectl("config", "current-context").strip()
    except OSError, kube.CommandError:
        context = None
    if context != kube.CONTEXT:
        pytest.exit("These tests need the development cluster: run `make e2e`, or `make up` and `hack/run pytest`.", 4)


@pytest.fixture
def namespace(request):
    """A namespace that only this test uses."""
    with NamespaceHandle.create_temporary(request.node.name) as created:
        yield created


@pytest.fixture(scope="module")
def module_namespace(request):
    """A namespace that the tests of one module share."""
    with NamespaceHandle.create_temporary(request.path.stem) as created:
        yield created


@pytest.fixture
def queues(namespace):
    test_queues = QueueFactory(namespace)
    yield test_queues
    test_queues.remove()


@pytest.fixture
def docs_runner(namespace, tmp_path):
    """Runs the manual's examples."""
    return DocsRunner.create(namespace, tmp_path)


@pytest.fixture(scope="session")
def host_address():
    """The address at which pods reach a server that the test runs."""
    return cluster.get_host_address()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call":
        for value in item.funcargs.values():
            if isinstance(value, NamespaceHandle):
                report.sections.extend(_iter_report_sections(value))
        for component in ("operator", "store"):
            selector = f"--selector=app.kubernetes.io/component={component}"
            report.sections.append(
                (f"{component} log", _capture_kubectl(cluster.SYSTEM, "logs", selector, "--tail=40"))
            )
    return report


def _iter_report_sections(namespace):
    for plural in ("applications", "appattempts"):
        statuses = {
            resource["metadata"]["name"]: resource.get("status", {})
            for resource in namespace.list_resources(plural)[:10]
        }
        for status in statuses.values():
            status["transitions"] = " ".join(transition["state"] for transition in status.get("transitions", ()))
        yield plural, yaml.safe_dump(statuses, width=120)
    yield "pods", _capture_kubectl(namespace, "get", "pods", "--output=wide")
    yield "warnings", _capture_kubectl(namespace, "events", "--types=Warning")
    for pod in namespace.list_resources("pods")[:6]:
        name = pod["metadata"]["name"]
        yield f"log of {name}", _capture_kubectl(namespace, "logs", name, "--all-containers", "--tail=25")


def _capture_kubectl(namespace, *arguments):
    try:
        return namespace.run_kubectl(*arguments, timeout=20)
    except (kube.CommandError, subprocess.TimeoutExpired) as error:
        return str(error)
