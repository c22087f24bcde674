import io
import os
import random
import tarfile
import threading

import pytest
from aiohttp import web

from kyarn.endpoint import HttpError
from kyarn.sidecar import output_upload
from tests.support.servers.store import APPLICATION_UID
from tests.unit.sidecar.localizer.support import read_files


@pytest.fixture
def upload(tmp_path_factory):
    def upload(store, key, files, prepare=lambda _: None, cancelled=None, **options):
        directory = tmp_path_factory.mktemp("out")
        for name, data in files.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            (directory / name).write_bytes(data)
        prepare(directory)
        volumes, cancelled = {str(directory): str(directory)}, cancelled or threading.Event()
        output_upload.upload_outputs(
            store.create_endpoint(), directory, key=key, cancelled=cancelled, volumes=volumes, **options
        )

    return upload


def test_outputs_are_downloaded_by_prefix(any_store, upload, tmp_path):
    unusual_name = os.fsdecode(b"caf\xe9 \n" + b"x" * 200)
    files = {"model.bin": random.Random(1).randbytes(9 << 20), "deep/er/empty": b"", unusual_name: b"odd", "run": b"#!"}
    upload(any_store, "train/1", files, lambda directory: (directory / "run").chmod(0o700))
    upload(any_store, "train/17", {"score": b"17"})
    upload(any_store, "train", {"all": b"!"})
    upload(any_store, "trainer/1", {"score": b"no"})
    listed = any_store.create_client().outputs(APPLICATION_UID, "train/")
    any_store.restart()
    client = any_store.create_client()
    assert client.outputs(APPLICATION_UID, "train") == listed
    assert [output.key for output in listed] == ["train", "train/1", "train/17"]
    client.download_outputs(APPLICATION_UID, tmp_path / "one", "train/1")
    assert read_files(tmp_path / "one") == files
    assert [os.access(tmp_path / "one" / name, os.X_OK) for name in ("run", "model.bin")] == [True, False]
    client.download_outputs(APPLICATION_UID, tmp_path / "all", "train")
    assert set(read_files(tmp_path / "all")) == {"all", "17/score", *(f"1/{name}" for name in files)}
    assert client.read_output(APPLICATION_UID, "train/17", "score") == b"17"
    with pytest.raises(FileNotFoundError):
        client.read_output(APPLICATION_UID, "train/17", "other")
    with pytest.raises(HttpError, match="no outputs are stored under 'train/2'"):
        client.read_output(APPLICATION_UID, "train/2", "score")


def test_a_rerun_replaces_all_outputs_of_its_key(any_store, upload, tmp_path):
    client = any_store.create_client("run")
    upload(any_store, "a", {"old": bytes(100_000), "both": b"1"})
    (before,) = client.outputs()
    upload(any_store, "a", {"both": b"2"})
    client.download_outputs(APPLICATION_UID, tmp_path / "results")
    assert read_files(tmp_path / "results") == {"a/both": b"2"}
    assert client.outputs()[0].version != before.version
    assert client.usage()[0] == 2 * 4096
    client.delete_outputs(APPLICATION_UID, "a")
    assert (client.outputs(), client.usage()[0]) == ([], 4096)


@pytest.mark.parametrize(("name", "kind"), [("../up", tarfile.REGTYPE), ("/abs", tarfile.REGTYPE), ("l", b"2")])
def test_an_archive_cannot_write_outside_the_target(store, tmp_path, name, kind):
    member, body = tarfile.TarInfo(name), io.BytesIO()
    member.type = kind
    with tarfile.open(fileobj=body, mode="w") as archive:
        archive.addfile(member)
    with store.create_endpoint().request("PUT", "/v1/applications/self/outputs?key=a", body=body.getvalue()):
        pass
    with pytest.raises(OSError, match="not a plain file"):
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results")
    assert not (tmp_path / "results").exists()


def test_an_upload_is_retried_through_an_outage(store, upload):
    failures = [web.HTTPServiceUnavailable, web.HTTPUnauthorized]

    async def fail(request, handler):
        if failures:
            raise failures.pop()()
        return await handler(request)

    store.interceptor = fail
    upload(store, "a", {"x": b"1"})
    assert (failures, store.create_client().read_output(APPLICATION_UID, "a", "x")) == ([], b"1")


def test_failures_name_their_cause(store, upload, monkeypatch):
    store.quota = 1 << 20
    store.restart()
    with pytest.raises(OSError, match="quota"):
        upload(store, "a", {"x": bytes(2 << 20)})
    with pytest.raises(OSError, match="key is not valid"):
        upload(store, "../a", {"x": b"1"})
    with pytest.raises(OSError, match="nested more than 32 deep"):
        upload(store, "a", {"d/" * 40 + "x": b"1"})
    store.stop()
    cancelled = threading.Event()
    cancelled.set()
    with pytest.raises(OSError, match="stopped"):
        upload(store, "a", {"x": b""}, cancelled=cancelled)
    monkeypatch.setattr(output_upload, "RETRY_TIMEOUT_SECONDS", 0)
    with pytest.raises(OSError, match="refused"):
        upload(store, "a", {"x": b"1"})


@pytest.mark.parametrize("late_files", [{"score": b"late"}, {"score": bytes(9 << 20)}, {}])
def test_a_partitioned_container_does_not_replace_its_successors_outputs(store, upload, tmp_path, late_files):
    upload(store, "fit/3", {"score": b"successor"}, launch_time=200)
    upload(store, "fit/3", late_files, launch_time=100)
    store.create_client().download_outputs(APPLICATION_UID, tmp_path / "kept", "fit/3")
    assert list(read_files(tmp_path / "kept").values()) == [b"successor"]
    upload(store, "fit/3", {}, launch_time=300)
    assert store.create_client().outputs(APPLICATION_UID, "fit") == []
