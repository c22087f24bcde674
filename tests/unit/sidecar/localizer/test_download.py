"""An application sees one version of each file, and retries through an outage of the store."""

import pytest

from kyarn.sidecar.localizer import LocalizationError, download, sources
from kyarn.sidecar.localizer.errors import RetriableDownloadError
from tests.support.archives import build_entry, build_tar


@pytest.fixture
def localize(create_slot, volume):
    """Localizes a file in a new slot of one application."""
    first_versions = {}

    def confirm(versions, cancelled):
        return [key for key, version in versions.items() if first_versions.setdefault(key, version) != version]

    def localize_file(**fields):
        slot = create_slot(volumes={"/data": str(volume)})
        return slot.localizer.localize([{"name": "code", **fields}], {}, slot.cancelled, confirm)["code"]

    return localize_file


@pytest.mark.parametrize("kind", ["http", "http without ETag", "archive", "file", "directory", "configMap", "secret"])
def test_a_replaced_file_fails_and_an_equal_one_does_not(localize, http_server, volume, kind):
    def publish(data):
        (volume / "code").write_bytes(data)
        return {
            "http": {"url": http_server.add("/tagged", data)},
            "http without ETag": {"url": http_server.add("/untagged", data, headers={})},
            "archive": {"url": http_server.add("/code.tar", build_tar(build_entry("code", data)))},
            "file": {"url": "file:///data/code"},
            "directory": {"url": "file:///data"},
            "configMap": {"mounted": str(volume), "origin": "configMap/code/"},
            "secret": {"mounted": str(volume / "code"), "origin": "secret/code/code"},
        }[kind]

    for _ in range(2):
        path = localize(**publish(b"version 1"))
        assert (path / "code" if path.is_dir() else path).read_bytes() == b"version 1"
    with pytest.raises(LocalizationError, match=r"file 'code'.*: it has changed since the application first read it"):
        localize(**publish(b"version 2"))


def test_one_path_on_two_volumes_is_two_files(localize, volume):
    for origin in "first", "second":
        (volume / "code").write_text(origin)
        assert localize(url="file:///data/code", origin=origin).read_text() == origin


def create_source_file(modified_ms=None):
    def read(offset):
        yield sources.ReadStart(0, "version")
        yield b"data"

    return sources.SourceFile(None, "version", 4, read, modified_ms)


@pytest.mark.parametrize(("modified_ms", "cause"), [(2, "timestamp was 1, and is 2"), (None, "size was 9, and is 4")])
def test_a_hadoop_resource_must_be_as_it_was_submitted(slot, monkeypatch, modified_ms, cause):
    monkeypatch.setattr(sources, "find_source", lambda url, context: create_source_file(modified_ms))
    assert cause in slot.get_error_message("hdfs://lake/code", timestamp=1, size=9)
    assert slot.localize_file("hdfs://lake/code", timestamp=2, size=4).read_bytes() == b"data"


def test_the_store_is_retried_more_often_than_other_sources(slot, monkeypatch):
    failures = []

    def find(url, context):
        if len(failures) < 10:
            failures.append(url)
            raise RetriableDownloadError("connection refused")
        return create_source_file()

    monkeypatch.setattr(sources, "find_source", find)
    monkeypatch.setattr(download, "STORE_OUTAGE_TIMEOUT_SECONDS", 60, raising=False)
    monkeypatch.setattr(download, "STORE_MAX_RETRY_DELAY_SECONDS", 0, raising=False)
    assert slot.localize_file(f"kyarn://uploads/{'0' * 64}").read_bytes() == b"data"
    failures.clear()
    assert "tried 3 times" in slot.get_error_message("https://example.com/code")
