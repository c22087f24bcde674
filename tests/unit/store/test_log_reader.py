import io
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kyarn.store import chunk_format, log_reader
from kyarn.store.client import Selection
from kyarn.store.server import log_storage
from tests.support.servers.store import APPLICATION_UID, StoreServer, build_chunk, format_container_id


@pytest.fixture(autouse=True)
def _short_timeouts(monkeypatch):
    for name in ("_POLL_INTERVAL_SECONDS", "COMPLETE_IDLE_TIMEOUT_SECONDS", "INCOMPLETE_IDLE_TIMEOUT_SECONDS"):
        monkeypatch.setattr(log_reader, name, 0.05)


def test_tails_agree_with_python_at_every_boundary(tmp_path, monkeypatch):
    monkeypatch.setattr(log_reader, "_INITIAL_TAIL_WINDOW_BYTES", 1)
    monkeypatch.setattr(log_reader, "MAX_READ_BYTES", 7)
    monkeypatch.setattr(log_storage, "MAX_READ_BYTES", 7)
    names = (f"app-{number}" for number in itertools.count())
    text = st.text("a\n\r", max_size=9).map(str.encode)

    @settings(max_examples=60)
    @given(st.lists(st.tuples(text, text), min_size=1, max_size=3), st.integers(0, 8))
    def check(writes, count):
        app, files = next(names), [b"", b""]
        for number, pair in enumerate(writes):
            store.put_chunk(
                number, build_chunk(*((i, "f", len(files[i]), data) for i, data in enumerate(pair))), app=app
            )
            files = [old + new for old, new in zip(files, pair, strict=True)]
        for options, get_expected in [
            ({}, lambda data: data),
            ({"tail_bytes": count}, lambda data: data[-count:] if count else b""),
            ({"tail_lines": count}, lambda data: b"".join(io.BytesIO(data).readlines()[-count:]) if count else b""),
        ]:
            assert store.read_logs(app, **options) == {
                (i, "f"): get_expected(data) for i, data in enumerate(files) if get_expected(data)
            }

    with StoreServer(tmp_path) as store:
        check()


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        (Selection(master=True), "1/stdout 1/gc[1].log"),
        (Selection(labels=["train/1"]), "2/stdout"),
        (Selection(labels=["train"]), "2/stdout 3/stderr"),
        (Selection(containers=[format_container_id(3)]), "3/stderr"),
        (Selection(files=["std*"], exclude=["stdout"]), "3/stderr"),
        (Selection(files=["gc[1].log"]), "1/gc[1].log"),
        (Selection(attempt=2), ""),
    ],
)
def test_selection(store, selection, expected):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"x"), (1, "gc[1].log", 0, b"x")))
    store.put_chunk(1, build_chunk((2, "stdout", 0, b"x"), label="train/1"))
    store.put_chunk(2, build_chunk((3, "stderr", 0, b"x"), label="train/17"))
    assert {f"{number}/{name}" for number, name in store.read_logs(APPLICATION_UID, selection)} == set(expected.split())


def test_twenty_thousand_containers_are_read_in_order_in_few_requests(store):
    for slot in range(20):
        numbers = range(slot + 1, 20_001, 20)
        store.put_chunk(
            0, build_chunk(*((number, "stdout", 0, b"%d\n" % number) for number in numbers)), slot=f"slot-{slot}"
        )
    store.requests.clear()
    assert [int(piece.data) for piece in store.create_client().logs(APPLICATION_UID)] == list(range(1, 20_001))
    assert len(store.requests) == 8


def test_the_tail_of_a_long_log_unpacks_only_its_last_chunk(store, monkeypatch):
    block = b"123456789abcdef\n" * (chunk_format.MAX_BODY_BYTES // 16)
    for number in range(6):
        store.put_chunk(number, build_chunk((1, "stdout", number * len(block), block)))
    assert store.read_logs() == {(1, "stdout"): block * 6}
    decompressed_chunks, read_body = set(), chunk_format.read_body
    monkeypatch.setattr(chunk_format, "read_body", lambda data: decompressed_chunks.add(data) or read_body(data))
    assert store.read_logs(tail_lines=3) == {(1, "stdout"): block[:48]}
    assert len(decompressed_chunks) == 1


def test_a_tail_search_stops_at_a_large_gap(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"start\n"), (1, "stdout", 1 << 50, b"end\n")))
    (*_, last) = pieces = list(store.create_client().logs(APPLICATION_UID, tail_lines=5))
    assert (last.data, any(piece.lost for piece in pieces)) == (b"end\n", True)
    assert [piece.data for piece in store.create_client().logs(APPLICATION_UID)] == [b"start\n", b"end\n"]


def test_following_starts_before_the_first_byte_and_survives_a_restart(store):
    def run_steps():
        yield True
        store.put_chunk(0, build_chunk((1, "stdout", 0, b"one\n")))
        yield True
        store.restart()
        store.put_chunk(1, build_chunk((1, "stdout", 4, b"two\n")))
        yield True
        store.put_chunk(2, build_chunk((1, "stdout", 8, b"end\n"), (2, "stdout", 0, b"late\n"), ended=2.0))
        yield False

    assert store.read_logs(follow=run_steps().__next__) == {(1, "stdout"): b"one\ntwo\nend\n", (2, "stdout"): b"late\n"}


def test_following_retries_through_an_outage(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"one\ntwo\n")))
    failures = [1, 2]

    async def abort_connection(request, handler):
        if failures and failures.pop():
            request.transport.abort()
        return await handler(request)

    pieces = store.create_client().logs(APPLICATION_UID, tail_lines=1, follow=lambda: False)
    assert next(pieces).data == b"two\n"
    store.put_chunk(1, build_chunk((1, "stdout", 8, b"three\n"), ended=2.0))
    store.interceptor = abort_connection
    assert [piece.data for piece in pieces] == [b"three\n"]


def test_following_ends_without_a_container_exit_record(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"last words")))
    assert store.read_logs(follow=lambda: False) == {(1, "stdout"): b"last words"}


def test_following_one_container_ends_at_its_exit(store):
    store.put_chunk(0, build_chunk((2, "stdout", 0, b"done"), ended=2.0))
    assert store.read_logs(APPLICATION_UID, Selection(containers=[format_container_id(2)]), follow=lambda: True) == {
        (2, "stdout"): b"done"
    }
