import uuid

import pytest

from tests.support.servers.seaweed import start_seaweedfs
from tests.support.servers.store import StoreServer


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with start_seaweedfs(tmp_path_factory.mktemp("seaweed")) as server:
        yield server


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path / "store") as server:
        yield server


@pytest.fixture(params=["volume", "s3"])
def any_store(request, monkeypatch):
    """The store on a volume, and on a real S3 server."""
    if request.param == "volume":
        yield request.getfixturevalue("store")
        return
    server = request.getfixturevalue("s3")
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with StoreServer(f"s3://{server.bucket}/kyarn/{uuid.uuid4()}") as s3_store:
        yield s3_store
