"""Two installations on one prefix, and a backup in a rebuilt cluster."""

import shutil

import pytest

from kyarn.store.server import backups, ownership
from kyarn.store.server.ownership import Installation
from tests.support.servers.store import APPLICATION_UID, INSTALLATION, StoreServer, build_chunk

REBUILT = Installation("rebuilt-uid", {"new-uid": "team"})
WITHOUT_NAMESPACE = INSTALLATION._replace(namespaces={})
LOGS = {(1, "stdout"): b"kept"}


def expire_everything(store, installation):
    for now in 0, 1000, 2000:
        store.apply_retention(now, installation=installation)


@pytest.mark.parametrize("has_owner_record", [True, False])
def test_retention_deletes_nothing_that_another_installation_wrote(any_store, has_owner_record):
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    any_store.create_client("write").put_upload(b"data")
    if has_owner_record:
        any_store.apply_retention(0, applications=[APPLICATION_UID])
    expected = any_store.list_keys()
    with StoreServer(any_store.location) as other:
        other.put_chunk(0, build_chunk((1, "stdout", 0, b"expires")), ns="new-uid")
        expire_everything(other, REBUILT)
    assert any_store.list_keys() == ["v1/new-uid/owner.json", *expected]
    assert any_store.read_logs() == LOGS


def test_objects_without_an_owner_record_expire_if_their_namespace_is_in_this_cluster(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    store.restart()
    expire_everything(store, INSTALLATION)
    assert store.list_keys() == ["v1/ns-uid/owner.json"]


@pytest.mark.parametrize("restarts", [True, False])
def test_a_namespace_that_was_deleted_before_any_sweep_expires(store, restarts):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    if restarts:
        store.run(ownership.record_owners(store.catalog, WITHOUT_NAMESPACE))
        store.restart()
    expire_everything(store, WITHOUT_NAMESPACE)
    assert store.list_keys() == []


def test_a_restored_backup_is_readable_and_its_source_is_unchanged(any_store):
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    data = bytes(range(256)) * 40_000
    sha256 = any_store.create_client("write").put_upload(data)
    any_store.apply_retention(0)
    source_keys = any_store.list_keys()
    (stored_namespace,) = any_store.run(backups.list_namespaces(any_store.objects, REBUILT))
    assert (
        stored_namespace.uid,
        stored_namespace.name,
        stored_namespace.origin,
        stored_namespace.application_names,
    ) == ("ns-uid", "team", "other", ["demo"])
    header, row = backups.format_namespaces([stored_namespace])
    assert (row.index("other"), row.index("demo")) == (header.index("INSTALLATION"), header.index("APPLICATIONS"))

    assert any_store.run(backups.restore_namespace(any_store.objects, REBUILT, "ns-uid", "team")) == 3
    any_store.restart()
    any_store.apply_retention(1000, installation=REBUILT)  # the retention period starts again
    client = any_store.create_client(ns="new-uid")
    assert [piece.data for piece in client.logs(client.find("demo").uid)] == [b"kept"]
    assert b"".join(client.get_upload(sha256)) == data
    assert [key for key in any_store.list_keys() if "/ns-uid/" in key] == source_keys

    assert any_store.run(backups.delete_namespace(any_store.objects, REBUILT, "ns-uid")) == len(source_keys)
    assert {key.split("/")[1] for key in any_store.list_keys()} == {"new-uid"}


def test_backup_commands_reject_wrong_arguments(store, tmp_path):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    shutil.copytree(tmp_path / "store/v1/ns-uid", tmp_path / "store/v1/old-uid")
    for coroutine, message in [
        (backups.restore_namespace(store.objects, INSTALLATION, "old-uid", "typo"), "no namespace 'typo'"),
        (backups.restore_namespace(store.objects, INSTALLATION, "typo", "team"), "no namespace with the UID 'typo'"),
        (backups.delete_namespace(store.objects, INSTALLATION, "ns-uid"), "'team', which is in use"),
        (backups.delete_namespace(store.objects, INSTALLATION, ""), "no namespace with the UID ''"),
    ]:
        with pytest.raises(backups.BackupError, match=message):
            store.run(coroutine)
    assert store.read_logs() == LOGS
