import pytest

from tests.support.servers.web import start_http_server


@pytest.fixture
def http_server(host_address):
    with start_http_server(host_address) as server:
        yield server
