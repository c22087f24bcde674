"""`kyarn get` of an application together with its reruns."""

from kyarn.client.downloads import download_merged_outputs
from tests.support.archives import build_entry, build_tar
from tests.support.servers.store import build_chunk
from tests.unit.sidecar.localizer.support import read_files


def put_output(endpoint, key, data):
    with endpoint.request(
        "PUT", f"/v1/applications/self/outputs?key={key}", body=build_tar(build_entry("value", data))
    ) as reply:
        reply.read()


def test_the_request_count_does_not_depend_on_the_key_count(store, tmp_path):
    first = store.create_endpoint(app="first")
    for index in range(50):
        put_output(first, f"produce/{index}", b"first")
    put_output(store.create_endpoint(app="rerun"), "produce/7", b"rerun")
    store.requests.clear()
    download_merged_outputs(store.create_client(), ["first", "rerun"], tmp_path / "results", "")
    expected = {f"produce/{index}/value": b"rerun" if index == 7 else b"first" for index in range(50)}
    assert read_files(tmp_path / "results") == expected
    assert len(store.requests) == 5


def test_a_successful_rerun_with_no_outputs_hides_the_earlier_ones(store, tmp_path):
    for index, exit_status in enumerate([0, 1]):
        put_output(store.create_endpoint(app="first"), f"produce/{index}", b"first")
        record = {"label": f"produce/{index}", "ended": 2.0, "exitStatus": exit_status}
        store.put_chunk(index, build_chunk((index + 2, "stdout", 0, b""), **record), app="rerun")
    download_merged_outputs(store.create_client(), ["first", "rerun"], tmp_path / "results", "")
    assert read_files(tmp_path / "results") == {"produce/1/value": b"first"}


def test_the_store_relates_reruns_to_the_applications_that_they_continue(store):
    ids = {name: f"application_1_{number:04}" for number, name in enumerate(["first", "rerun", "sibling", "unrelated"])}
    for name, application_id in ids.items():
        put_output(store.create_endpoint(app=name, id=application_id), "produce/0", b"1")
    for name in "rerun", "sibling":
        store.create_client("write").add_continued(name, ids["first"])
    store.restart()
    related = {
        name: {record.uid for record in store.create_client().find_related(ids[name])} for name in ("first", "rerun")
    }
    assert related == {"first": {"first", "rerun", "sibling"}, "rerun": {"first", "rerun"}}
