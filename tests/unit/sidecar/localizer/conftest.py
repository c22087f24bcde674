import itertools

import pytest

from kyarn.sidecar.localizer import download
from tests.support.servers.web import start_http_server
from tests.unit.sidecar.localizer.support import LocalizerHarness


@pytest.fixture(autouse=True)
def _short_retry_delays(monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_SECONDS", (0, 0))
    monkeypatch.setattr(download, "STORE_OUTAGE_TIMEOUT_SECONDS", 0.5)


@pytest.fixture
def create_slot(tmp_path):
    numbers = itertools.count()
    return lambda **options: LocalizerHarness(tmp_path / f"slot{next(numbers)}", **options)


@pytest.fixture
def volume(tmp_path):
    """Mounted at /data in the container of `slot`."""
    (tmp_path / "volume").mkdir()
    return tmp_path / "volume"


@pytest.fixture
def slot(create_slot, volume):
    return create_slot(volumes={"/data": str(volume)})


@pytest.fixture
def http_server():
    with start_http_server() as server:
        yield server
