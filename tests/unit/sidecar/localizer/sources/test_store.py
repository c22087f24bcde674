import os
import threading

import pytest
from aiohttp import web

from kyarn.sidecar.output_upload import upload_outputs
from tests.support.archives import build_entry, build_tar
from tests.support.servers.store import StoreServer
from tests.unit.sidecar.localizer.support import read_files


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path / "store") as server:
        yield server


def test_uploads(create_slot, store):
    slot, data = create_slot(store=store.create_endpoint()), build_tar(build_entry("x", b"1"))
    url = f"kyarn://uploads/{store.create_client('write').put_upload(data)}"
    assert slot.localize_file(url).read_bytes() == data
    assert read_files(slot.localize_file(f"{url}/my%20code.tar")) == {"x": b"1"}
    assert "no such upload" in create_slot(store=store.create_endpoint(ns="other")).get_error_message(url)
    assert "neither kyarn://uploads" in slot.get_error_message("kyarn://uploads/abc")
    assert "has no store" in create_slot().get_error_message(url)
    store.stop()
    assert slot.localize_file(url).read_bytes() == data
    assert "reading from the store failed" in create_slot(store=store.create_endpoint()).get_error_message(url)


def test_outputs_are_retried_and_follow_a_rerun(create_slot, store, volume):
    def finish(key, text):
        (volume / "out").write_text(text)
        (volume / "out").chmod(0o755)
        volumes = {str(volume): str(volume)}
        upload_outputs(store.create_endpoint(), volume, key=key, cancelled=threading.Event(), volumes=volumes)

    async def fail_once(request, handler):
        if not request.path.endswith("/read"):
            return await handler(request)
        store.interceptor = None
        raise web.HTTPServiceUnavailable

    slot = create_slot(store=store.create_endpoint())
    for key in ("train/0", "train/1", "trainer/0"):
        finish(key, key)
    store.interceptor = fail_once
    first = slot.localize_file("kyarn://outputs/train")
    assert read_files(first) == {"0/out": b"train/0", "1/out": b"train/1"}
    assert os.access(first / "0/out", os.X_OK) and not store.interceptor
    assert slot.localize_file("kyarn://outputs/train") == first
    finish("train/1", "again")
    assert read_files(slot.localize_file("kyarn://outputs/train"))["1/out"] == b"again"
    assert read_files(slot.localize_file("kyarn://outputs/train/1")) == {"out": b"again"}
    assert os.listdir(slot.localize_file("kyarn://outputs/quiet")) == []
