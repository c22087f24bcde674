"""Deletions that free quota: data that is still needed is either kept, or its loss is reported."""

import pytest

from kyarn.client.executor.payload_store import PayloadStore
from kyarn.endpoint import HttpError
from kyarn.store.client import SELF
from tests.support.archives import build_entry, build_tar
from tests.support.servers.store import APPLICATION_UID, build_chunk
from tests.unit.sidecar.localizer.support import LocalizerHarness, read_files


def put_output(store, key):
    with store.create_endpoint().request(
        "PUT", f"/v1/applications/self/outputs?key={key}", body=build_tar(build_entry("value", b"1"))
    ):
        pass


def list_uploads(store):
    return {key.rpartition("/")[2] for key in store.list_keys() if "/uploads/" in key}


def test_deleting_logs_keeps_the_outputs_and_later_logs_are_stored(store, tmp_path):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"early")))
    put_output(store, "produce/0")
    store.create_client("write").delete_logs(APPLICATION_UID)
    assert store.read_logs() == {}
    store.put_chunk(1, build_chunk((1, "stdout", 5, b"late")))
    assert store.read_logs() == {(1, "stdout"): b"late"}
    assert read_files(
        LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).localize_file("kyarn://outputs/produce")
    ) == {"0/value": b"1"}
    usage = store.create_client().usage()
    store.restart()
    assert store.create_client().usage() == usage


def test_a_task_fails_if_some_of_its_inputs_were_deleted(store, tmp_path):
    put_output(store, "produce/0")
    for _ in range(2):
        store.create_client("write").delete(APPLICATION_UID)
    put_output(store, "produce/1")
    store.restart()
    message = LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).get_error_message(
        "kyarn://outputs/produce"
    )
    assert "outputs were deleted while it ran" in message
    for now in 0, 1000:
        store.apply_retention(now)
    assert store.create_client().usage()[0] == 0


@pytest.mark.parametrize(("can", "application"), [("run", SELF), ("write", APPLICATION_UID)])
def test_executor_cleanup_refunds_the_quota(store, can, application):
    put_output(store, "unrelated")
    usage = store.create_client().usage()
    payload_store = PayloadStore(store.create_client(can), application)
    for index in 0, 1, 1:
        _, digest, _ = payload_store.store_payload(bytes(200_000 + index))
        list(store.create_client("run").get_upload(digest))
    assert len(list_uploads(store)) == 2
    store.restart()
    payload_store.delete_uploads(timeout=5)
    assert store.create_client().usage() == usage


def test_two_executors_with_equal_arguments_do_not_share_an_upload(store):
    first, second = (
        PayloadStore(store.create_client("write"), application) for application in (APPLICATION_UID, "other")
    )
    first.store_payload(bytes(200_000))
    _, digest, _ = second.store_payload(bytes(200_000))
    first.delete_uploads(timeout=5)
    assert list_uploads(store) == {digest}


def test_an_upload_that_anything_else_uses_outlives_its_owner(store):
    owner, user = store.create_client("run"), store.create_client("write")
    user.put_upload(b"existing")
    existing, read, sent, _ = (
        owner.put_upload(data, owner=SELF) for data in (b"existing", b"read", b"sent", b"private")
    )
    list(store.create_client("run", app="other").get_upload(read))
    user.put_upload(b"sent")
    store.restart()
    with pytest.raises(HttpError, match="another application"):
        store.create_client("run", app="other").delete_owned_uploads(APPLICATION_UID)
    owner.delete_owned_uploads(SELF)
    assert list_uploads(store) == {existing, read, sent}


def test_an_owned_upload_stays_while_its_application_exists_and_is_deleted_with_it(store):
    digest = store.create_client("write").put_upload(b"a queued call", owner=APPLICATION_UID)
    for now in 0, 1000:
        store.apply_retention(now, applications=[APPLICATION_UID])
    assert list_uploads(store) == {digest}
    store.create_client("write").delete(APPLICATION_UID)
    assert store.create_client().usage()[0] == 0
