import random

import pytest

from kyarn.endpoint import HttpError
from kyarn.store import chunk_format
from kyarn.store.chunk_format import zstd
from kyarn.store.server import log_storage
from tests.support.servers.store import APPLICATION_ID, APPLICATION_UID, build_chunk


def list_chunks(store):
    return [key.partition("/logs/")[2] for key in store.list_keys() if "/logs/" in key]


def test_logs_and_names_survive_a_restart(any_store):
    random_data = random.Random(1).randbytes(3 << 20)
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"\xff\r\n\0"), (2, "sub/gc.log", 0, random_data)))
    any_store.put_chunk(1, build_chunk((1, "stdout", 4, b"more"), ended=2.0, exitStatus=3, diagnostics="why"))
    usage = any_store.create_client().usage()
    for _ in range(2):
        assert any_store.read_logs() == {(1, "stdout"): b"\xff\r\n\0more", (2, "sub/gc.log"): random_data}
        master, other = any_store.create_client().containers(APPLICATION_UID)
        assert (master.master, master.exit_status, master.diagnostics, master.node) == (True, 3, "why", "node-1")
        assert other.ended is None
        assert any_store.create_client().find("demo") == (APPLICATION_UID, "demo", str(APPLICATION_ID), 1)
        assert any_store.create_client().usage() == usage
        any_store.restart()


def test_a_repeated_chunk_changes_nothing(any_store):
    any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"first")))
    usage = any_store.create_client().usage()
    for _ in range(2):
        any_store.put_chunk(0, build_chunk((1, "stdout", 0, b"other")))
        assert any_store.read_logs() == {(1, "stdout"): b"first"}
        assert any_store.create_client().usage() == usage
        any_store.restart()


def test_find_returns_the_newest_by_name_and_any_by_id(store):
    name = "n" * 253
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"old")), app="old", name=name, id="application_1_9999", created=5)
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"new")), app="new", name=name, id="application_1_10000", created=5)
    store.restart()
    client = store.create_client()
    assert [client.find(name).uid, client.find("application_1_9999").uid, client.find("other")] == ["new", "old", None]


def test_small_chunks_are_merged_between_reads(any_store, monkeypatch):
    monkeypatch.setattr(log_storage, "MAX_UNMERGED_CHUNKS", 16)
    for number in range(40):
        any_store.put_chunk(number, build_chunk((1, "stdout", number * 3, b"%02d\n" % number)))
        assert any_store.read_logs(tail_lines=20)[1, "stdout"].split() == [
            b"%02d" % line for line in range(max(0, number - 19), number + 1)
        ]
    assert len(list_chunks(any_store)) == 2 + 8
    before = (
        any_store.read_logs(),
        any_store.create_client().usage(),
        any_store.create_client().containers(APPLICATION_UID),
    )
    any_store.restart()
    any_store.put_chunk(3, build_chunk((1, "stdout", 9, b"XX\n")))
    assert (
        any_store.read_logs(),
        any_store.create_client().usage(),
        any_store.create_client().containers(APPLICATION_UID),
    ) == before


def test_an_interrupted_merge_is_completed_at_load(store):
    parts = [build_chunk((1, "stdout", number, b"%d" % number)) for number in range(3)]
    for number, part in enumerate(parts):
        store.put_chunk(number, part)
    key = f"v1/ns-uid/applications/{APPLICATION_UID}/logs/slot/0000000000-0000000001"
    store.run(store.objects.put(key, chunk_format.merge_chunks(parts[:2])))
    store.restart()
    assert store.read_logs() == {(1, "stdout"): b"012"}
    assert list_chunks(store) == ["slot/0000000000-0000000001", "slot/0000000002-0000000002"]
    assert store.create_client().usage()[0] == 3 * 4096


@pytest.mark.parametrize("corrupt", [lambda data: b"", lambda data: data[:20], lambda data: data[:-1] + b"?"])
def test_a_corrupt_chunk_is_a_gap_and_other_chunks_are_readable(store, tmp_path, corrupt):
    for number in range(3):
        store.put_chunk(number, build_chunk((1, "stdout", number * 2, b"%d\n" % number)))
    (path,) = tmp_path.rglob("0000000001-*")
    path.write_bytes(corrupt(path.read_bytes()))
    store.restart()
    assert [(piece.lost, piece.data) for piece in store.create_client().logs(APPLICATION_UID)] == [
        (0, b"0\n"),
        (2, b"2\n"),
    ]


VALID_CHUNK = build_chunk((1, "stdout", 0, b"12345"))
VALID_HEADER = VALID_CHUNK[: chunk_format.get_header_size(VALID_CHUNK)]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "too short"),
        (b"plain text, and enough of it", "not a log chunk"),
        (VALID_CHUNK[:-3], "truncated"),
        (VALID_HEADER + zstd.compress(b"123"), "not as long"),
        (VALID_HEADER + zstd.compress(bytes(5 << 20)), "unpacks to more than"),
        (build_chunk((1, "stdout", 0, b"x"), master="yes"), "master"),
        (build_chunk((1, "stdout", -5, b"x")), "segments"),
        (bytes(8 << 20), "over the limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_chunk_is_rejected_with_the_cause(store, body, cause):
    with pytest.raises(HttpError, match=cause) as raised:
        store.put_chunk(0, body)
    assert raised.value.status == 400
    assert list_chunks(store) == []


def test_one_application_may_fill_only_half_of_the_quota(store):
    store.quota = 100 * 4096
    store.restart()
    random_data = random.Random(1).randbytes(30 * 4096)
    store.put_chunk(0, build_chunk((1, "stdout", 0, random_data)))
    with pytest.raises(HttpError, match="half of the namespace's quota"):
        store.put_chunk(1, build_chunk((1, "stdout", len(random_data), random_data)))
    store.put_chunk(1, build_chunk((1, "stdout", 2 * len(random_data), b""), ended=2.0))
    store.put_chunk(0, build_chunk((1, "stdout", 0, random_data)), app="other")
    assert store.create_client().containers(APPLICATION_UID)[0].files == (
        ("stdout", 2 * len(random_data), len(random_data)),
    )
