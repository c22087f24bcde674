"""A gateway on the real SDK, over the in-memory cluster of fakes.py."""

import functools

import pytest

from kyarn.gateway import submissions
from kyarn.gateway.application_client_protocol import ClientProtocol
from kyarn.gateway.client_rm_service import ClientService
from kyarn.gateway.runtimes import RuntimeSelector
from kyarn.gateway.server import Gateway
from tests.unit.gateway.fakes import InMemoryClient, ScriptedWatches


@pytest.fixture
def client(monkeypatch):
    for variable in "HADOOP_CONF_DIR", "YARN_CONF_DIR", "HADOOP_HOME", "HADOOP_TOKEN_FILE_LOCATION":
        monkeypatch.delenv(variable, raising=False)
    for framework in "SPARK", "FLINK", "HIVE":
        monkeypatch.delenv(f"{framework}_CONF_DIR", raising=False)
        monkeypatch.delenv(f"{framework}_HOME", raising=False)
    return InMemoryClient()


@pytest.fixture
def define_queues(client):
    """Returns a function that creates Queues from keyword arguments of the form name=parent."""

    def apply_queues(**parents):
        for name, parent in parents.items():
            client.cluster.apply(
                client.cluster.build_path("queues"), {"metadata": {"name": name}, "spec": {"parent": parent}}
            )

    return apply_queues


@pytest.fixture
def service(client):
    return ClientService(client, RuntimeSelector(client, [], None), "analyst")


@pytest.fixture
def create_gateway(service):
    return lambda: Gateway(service.client, lambda: service, "analyst", print)


@pytest.fixture
def protocol(service):
    submit = functools.partial(submissions.submit_context, service, packed_conf="packed", default_max_attempts=4)
    return ClientProtocol(service, submit)


@pytest.fixture
def watches(client):
    client.cluster.scripted_watches = ScriptedWatches()
    return client.cluster.scripted_watches
