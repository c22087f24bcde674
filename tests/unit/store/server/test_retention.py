import pytest

from kyarn.store.server import retention
from tests.support.servers.store import APPLICATION_ID, APPLICATION_UID, INSTALLATION, build_chunk


def test_logs_stay_while_their_application_does_and_for_the_period_after(any_store):
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")), app="stays")
    any_store.apply_retention(0, applications=[APPLICATION_UID, "stays"])
    any_store.apply_retention(1000, applications=["stays"])
    any_store.restart()
    any_store.apply_retention(1099, applications=["stays"])
    assert any_store.read_logs() == {(1, "stdout"): b"kept"}
    any_store.apply_retention(1100, applications=["stays"])
    assert (any_store.read_logs(), any_store.read_logs("stays")) == ({}, {(1, "stdout"): b"kept"})
    assert [record.uid for record in any_store.create_client().applications()] == ["stays"]
    assert [key for key in any_store.list_keys() if "/stays/" not in key] == ["v1/ns-uid/owner.json"]
    assert any_store.create_client().usage()[0] == 2 * 4096


def test_an_application_newer_than_the_list_is_safe_even_with_no_retention(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    store.apply_retention(0, retention_seconds=0)
    store.apply_retention(10, applications=[APPLICATION_UID], retention_seconds=0)
    store.apply_retention(20, retention_seconds=0)
    assert store.read_logs() == {(1, "stdout"): b"kept"}


def test_uploads_expire_only_when_nothing_needs_them(any_store):
    client = any_store.create_client("write")
    in_spec, used_by_master, requested, unused = (client.put_upload(bytes([byte])) for byte in range(4))
    list(any_store.create_client("run").get_upload(used_by_master))

    def list_uploads():
        return {key.rpartition("/")[2] for key in any_store.list_keys() if "/uploads/" in key}

    any_store.apply_retention(0, applications=[APPLICATION_UID], uploads=[in_spec])
    assert client.upload_size(requested) == 1
    assert any_store.create_client("read").upload_size(unused) == 1
    any_store.restart()
    any_store.apply_retention(100, applications=[APPLICATION_UID], uploads=[in_spec])
    assert list_uploads() == {in_spec, used_by_master, requested}
    any_store.apply_retention(200)
    assert list_uploads() == {in_spec, used_by_master}
    any_store.apply_retention(300)
    assert (any_store.list_keys(), client.usage()[0]) == (["v1/ns-uid/owner.json"], 0)


def test_deletion_frees_quota_immediately(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"x")))
    store.create_client("write").delete(APPLICATION_UID)
    assert (store.list_keys(), store.create_client().usage()[0], store.create_client().find("demo")) == ([], 0, None)


def test_idle_applications_are_unloaded_and_reloaded(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"x")))
    assert store.read_logs("never-was") == {}
    store.catalog.unload_idle_applications(0)
    assert list(store.run(store.catalog.load_namespace("ns-uid")).applications) == [APPLICATION_UID]
    assert store.read_logs() == {(1, "stdout"): b"x"}


class PagedApi:
    def __init__(self, pages):
        self.pages = pages

    def list_cluster_custom_object(self, *_, _continue, **__):
        return self.pages[_continue]

    def list_namespaced_custom_object(self, group, version, namespace, plural, **_):
        return self.pages[namespace]


def test_retention_skips_namespaces_that_cannot_be_listed(store):
    api = PagedApi({"served": {"metadata": {}, "items": [{"metadata": {"uid": "a"}}]}})
    namespace_uids = {"served": "1", "no-role": "2", "dropped": "ns-uid"}
    references = retention.list_served_references(api, namespace_uids, ["served", "no-role", "deleted"])
    assert references == ({"a"}, set(), {"2", "ns-uid"})

    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    for now in 0, 1000:
        store.run(retention.apply_retention(store.catalog, INSTALLATION, references, now, 100))
    assert store.read_logs() == {(1, "stdout"): b"kept"}


def test_listing_reads_every_page_or_raises():
    spec = {"tasks": [{"files": [{"url": f"kyarn://uploads/{'AB' * 32}/x.zip"}]}]}
    pages = {
        None: {"metadata": {"continue": "next"}, "items": [{"metadata": {"uid": "a"}, "spec": {}}]},
        "next": {"metadata": {"continue": ""}, "items": [{"metadata": {"uid": "b"}, "spec": spec}]},
    }
    assert retention.list_live_references(PagedApi(pages)) == ({"a", "b"}, {"ab" * 32}, set())
    del pages["next"]
    with pytest.raises(KeyError):
        retention.list_live_references(PagedApi(pages))


def test_outputs_stay_while_a_rerun_continues_their_application(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"kept")))
    rerun = {"metadata": {"uid": "rerun", "annotations": {"kyarn.dev/continues": f"other {APPLICATION_ID}"}}}
    references = retention.list_live_references(PagedApi({None: {"metadata": {}, "items": [rerun]}}))
    for now in 0, 1000:
        store.apply_retention(now, applications=references.applications)
    assert store.read_logs() == {(1, "stdout"): b"kept"}
