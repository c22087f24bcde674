import asyncio
import errno
import http.client
import math
import random
import ssl
import subprocess
import sys
import threading

import pytest
from aiohttp import web

from kyarn.endpoint import Endpoint
from kyarn.sidecar import safe_files
from kyarn.sidecar.logs import LogAggregator, aggregator, tailer, uploader
from tests.support.harness import wait_until
from tests.support.servers.store import APPLICATION_UID, StoreServer, format_container_id

RANDOM_DATA = random.Random(1).randbytes(20 << 20)


class AggregatorHarness:
    def __init__(self, store, root, **options):
        self.root = root
        self.statuses = []
        self.messages = []
        self.logs = LogAggregator(
            store.create_endpoint(), slot="slot", node="n", options=options, on_status=self.record_status
        )

    def record_status(self, status, message):
        self.messages.append(message)
        self.statuses.append(status)

    def start(self, number, **contents):
        path = self.root / str(number)
        path.mkdir()
        for name, data in ({"stdout": b"", "stderr": b""} | contents).items():
            (path / name).write_bytes(data)
        copied_bytes = {name: len(data) for name, data in contents.items()}
        self.logs.start(
            format_container_id(number), path, master=number == 1, label=f"task/{number}", copied_bytes=copied_bytes
        )
        return path

    def finish(self, number, exit_status=0):
        self.logs.finish(format_container_id(number), exit_status=exit_status, diagnostics=f"ended with {exit_status}")

    def wait_for_status(self, status):
        wait_until(lambda: self.statuses[-1] == status, status)


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path / "store") as server:
        yield server


@pytest.fixture
def create_slot(store, tmp_path, monkeypatch):
    monkeypatch.setattr(aggregator, "POLL_INTERVAL_SECONDS", 0.05)
    slots = []

    def create_slot(**options):
        slots.append(AggregatorHarness(store, tmp_path, **options))
        return slots[-1]

    yield create_slot
    for slot in slots:
        slot.logs.close(0)


def get_disk_usage(directory):
    """Infinite until the file of stdout has been renamed for its holes."""
    path = directory / ".kyarn-stdout"
    return path.stat().st_blocks * 512 if path.exists() else math.inf


def test_logs_are_readable_while_a_container_runs_and_complete_after_it_exits(store, create_slot):
    slot = create_slot()
    path = slot.start(1, stdout=b"early\n", stderr=b"")
    wait_until(lambda: store.read_logs() == {(1, "stdout"): b"early\n"}, "the first line")
    assert store.create_client().containers(APPLICATION_UID)[0].ended is None
    with (path / "stdout").open("ab") as file:
        file.write(RANDOM_DATA)
    slot.finish(1, 3)
    slot.wait_for_status("SUCCEEDED")
    assert store.read_logs() == {(1, "stdout"): b"early\n" + RANDOM_DATA}
    (container,) = store.create_client().containers(APPLICATION_UID)
    assert (container.label, container.exit_status, container.diagnostics) == ("task/1", 3, "ended with 3")
    assert container.files == (("stderr", 0, 0), ("stdout", len(RANDOM_DATA) + 6, 0))
    assert not path.exists()
    slot.start(2)
    assert slot.statuses == ["RUNNING", "SUCCEEDED", "RUNNING"]
    assert slot.logs.close(60) == "SUCCEEDED"
    assert store.create_client().containers(APPLICATION_UID)[1].ended


def test_short_containers_share_chunks(store, create_slot):
    slot = create_slot()
    for number in range(2, 1002):
        slot.start(number, stdout=b"%d" % number)
        slot.finish(number)
    assert slot.logs.close(60) == "SUCCEEDED"
    assert len(store.requests) < 500
    assert store.read_logs() == {(number, "stdout"): b"%d" % number for number in range(2, 1002)}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [("All", {1, 2, 3, 4, 5}), ("AMOnly", {1}), ("Failed", {3, 5}), ("AMOrFailed", {1, 3, 5}), ("None", set())],
)
def test_policies(store, create_slot, tmp_path, policy, expected):
    slot = create_slot(policy=policy)
    exit_statuses = {1: 0, 2: 0, 3: 1, 4: 143, 5: -104}
    for number in exit_statuses:
        slot.start(number, stdout=b"x")
    if expected:
        wait_until(
            lambda: len(store.create_client().containers(APPLICATION_UID)) == 5,
            "the containers to be listed while they run",
        )
    for number, exit_status in exit_statuses.items():
        slot.finish(number, exit_status)
    assert slot.logs.close(60) == "SUCCEEDED"
    assert bool(store.requests) == bool(expected)
    assert store.read_logs() == {(number, "stdout"): b"x" for number in expected}
    assert [path.name for path in tmp_path.iterdir()] == ["store"]


def test_exclude_wins_over_include(store, create_slot):
    slot = create_slot(include=["std*", "*.log"], exclude=["gc*"])
    slot.start(1, stdout=b"x", core=b"x", **{"app.log": b"x", "gc.log": b"x"})
    assert slot.logs.close(60) == "SUCCEEDED"
    assert {name for _, name in store.read_logs()} == {"stdout", "app.log"}


def test_a_file_that_stays_unreadable_is_reported(store, create_slot, monkeypatch):
    def deny_access(*_):  # file modes would not stop a test that runs as root
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(safe_files, "open_file", deny_access)
    slot = create_slot()
    slot.start(1, private=b"1234")
    slot.finish(1)
    assert slot.logs.close(60) == "FAILED"
    assert "private cannot be read: Permission denied" in slot.messages[-1]
    assert store.create_client().containers(APPLICATION_UID)[0].files == (
        ("private", 4, 4),
        ("stderr", 0, 0),
        ("stdout", 0, 0),
    )


def test_the_backlog_is_uploaded_after_an_outage(store, create_slot):
    store.stop()
    slot = create_slot()
    for number in (1, 2):
        slot.start(number, stdout=RANDOM_DATA)
        slot.finish(number)
    slot.wait_for_status("RUNNING_WITH_FAILURE")
    assert "cannot be reached" in slot.messages[-1]
    store.start()
    assert slot.logs.close(60) == "SUCCEEDED"
    assert store.read_logs() == {(1, "stdout"): RANDOM_DATA, (2, "stdout"): RANDOM_DATA}


def test_the_backlog_is_uploaded_after_quota_is_freed(store, create_slot):
    store.quota = 1 << 20
    store.restart()
    user = store.create_client("write")
    sha256 = user.put_upload(bytes(1 << 20))
    slot = create_slot()
    slot.start(1, stdout=b"patient")
    slot.wait_for_status("RUNNING_WITH_FAILURE")
    assert "quota" in slot.messages[-1]
    user.delete_upload(sha256)
    assert (slot.logs.close(60), store.read_logs()) == ("SUCCEEDED", {(1, "stdout"): b"patient"})


def fill_quota(store):
    store.quota = 1 << 20
    store.restart()
    store.create_client("write").put_upload(bytes(1 << 20))


@pytest.mark.parametrize("stdout", [b"hello", RANDOM_DATA], ids=["one chunk", "many chunks"])
def test_close_does_not_wait_for_a_full_quota(store, create_slot, stdout):
    fill_quota(store)
    slot = create_slot()
    slot.start(1, stdout=stdout)
    slot.finish(1)
    assert slot.logs.close(20) == "FAILED"
    assert "the namespace's quota in the store is full" in slot.messages[-1]


def test_close_records_a_gap_if_the_quota_has_space_only_for_a_header(store, create_slot):
    store.quota = 1 << 20
    store.restart()
    store.create_client("write").put_upload(bytes(960 << 10))
    slot = create_slot()
    slot.start(1, stdout=RANDOM_DATA[: 200 << 10])
    slot.finish(1, 7)
    assert slot.logs.close(20) == "FAILED"
    (container,) = store.create_client().containers(APPLICATION_UID)
    assert (container.exit_status, container.files[-1]) == (7, ("stdout", 200 << 10, 200 << 10))


def test_the_message_follows_the_current_error(store, create_slot):
    fill_quota(store)
    store.stop()
    slot = create_slot()
    slot.start(1, stdout=b"x")
    slot.wait_for_status("RUNNING_WITH_FAILURE")
    assert "cannot be reached" in slot.messages[-1]
    store.start()
    wait_until(lambda: "quota" in slot.messages[-1], "the quota error to replace the connection error", 20)
    assert slot.statuses[-1] == "RUNNING_WITH_FAILURE"


@pytest.mark.parametrize(
    "error",
    [
        http.client.IncompleteRead(b""),
        http.client.BadStatusLine("x"),
        ssl.SSLError("bad record mac"),
        ValueError("read length must be non-negative or -1"),
        OverflowError("cannot fit 'int' into an index-sized integer"),
        AttributeError("'NoneType' object has no attribute 'settimeout'"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_the_uploader_retries_after_any_exception(store, create_slot, monkeypatch, error):
    request, errors = Endpoint.request, [error]

    def fail_once(*arguments, **options):
        if errors:
            raise errors.pop()
        return request(*arguments, **options)

    monkeypatch.setattr(Endpoint, "request", fail_once)
    slot = create_slot()
    slot.start(1, stdout=b"x")
    assert (slot.logs.close(10), store.read_logs()) == ("SUCCEEDED", {(1, "stdout"): b"x"})
    assert "RUNNING_WITH_FAILURE" in slot.statuses


def test_a_redirect_is_retried(store, create_slot):
    async def redirect_once(request, handler):
        if len(store.requests) == 1:
            raise web.HTTPTemporaryRedirect("/login")
        return await handler(request)

    store.interceptor = redirect_once
    slot = create_slot()
    slot.start(1, stdout=b"x")
    assert (slot.logs.close(20), store.read_logs()) == ("SUCCEEDED", {(1, "stdout"): b"x"})


def test_a_removed_stdout_file_is_reported(store, create_slot):
    slot = create_slot()
    path = slot.start(1, stdout=b"before")
    wait_until(store.read_logs, "the first bytes")
    (path / "stdout").unlink()
    slot.finish(1)
    assert slot.logs.close(20) == "FAILED"
    assert "stdout was removed from $KYARN_LOG_DIR" in slot.messages[-1]


def test_a_running_programs_own_log_is_neither_punched_nor_dropped(store, create_slot, monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_BACKLOG_BYTES", 2 << 20)
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    monkeypatch.setattr(uploader, "MAX_QUEUE_BYTES", 1)
    store.stop()
    slot = create_slot()
    path = slot.start(1, trace=RANDOM_DATA)
    slot.wait_for_status("RUNNING_WITH_FAILURE")
    store.start()
    wait_until(lambda: store.read_logs().get((1, "trace"), b"").endswith(RANDOM_DATA[-100:]), "the end of the log")
    assert (path / "trace").read_bytes() == RANDOM_DATA
    assert (slot.logs.close(20), store.read_logs()) == ("SUCCEEDED", {(1, "trace"): RANDOM_DATA})


def test_an_unresponsive_store_blocks_no_caller(store, create_slot):
    released = threading.Event()

    async def block_request(request, handler):
        await asyncio.to_thread(released.wait)
        return await handler(request)

    store.interceptor = block_request
    slot = create_slot()
    slot.start(1, stdout=b"x")
    wait_until(lambda: store.requests, "a chunk upload to start")
    slot.start(2, stdout=b"x")
    slot.finish(2)
    try:
        assert slot.logs.close(0.1) == "TIME_OUT"
    finally:
        released.set()


def test_lost_replies_duplicate_nothing(store, create_slot):
    async def lose_first_reply(request, handler):
        response = await handler(request)
        if store.requests.count(("PUT", request.path)) == 1:
            raise web.HTTPBadGateway
        return response

    store.interceptor = lose_first_reply
    slot = create_slot()
    slot.start(1, stdout=RANDOM_DATA[: 9 << 20])
    assert (slot.logs.close(60), store.read_logs()) == ("SUCCEEDED", {(1, "stdout"): RANDOM_DATA[: 9 << 20]})


@pytest.mark.parametrize(("policy", "exit_status"), [("All", 0), ("Failed", 1)])
def test_above_the_backlog_limit_the_oldest_bytes_become_a_gap(store, create_slot, monkeypatch, policy, exit_status):
    monkeypatch.setattr(aggregator, "MAX_BACKLOG_BYTES", 2 << 20)
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    monkeypatch.setattr(uploader, "MAX_QUEUE_BYTES", 1)
    store.stop()
    slot = create_slot(policy=policy)
    path = slot.start(2, stdout=RANDOM_DATA, stderr=b"small")
    wait_until(lambda: get_disk_usage(path) < 3 << 20, "the disk space to be reclaimed")
    store.start()
    slot.finish(2, exit_status)
    assert slot.logs.close(60) == "FAILED"
    assert "waiting for the store" in slot.messages[-1]
    pieces = [piece for piece in store.create_client().logs(APPLICATION_UID) if piece.file == "stdout"]
    assert all(piece.data == RANDOM_DATA[piece.offset :][: len(piece.data)] for piece in pieces)
    assert sum(piece.lost + len(piece.data) for piece in pieces) == len(RANDOM_DATA)
    assert any(piece.lost for piece in pieces)
    assert pieces[-1].data.endswith(RANDOM_DATA[-(1 << 20) :])
    assert store.read_logs()[2, "stderr"] == b"small"


def test_dropping_logs_that_the_policy_later_excludes_is_not_a_failure(store, create_slot, monkeypatch):
    monkeypatch.setattr(aggregator, "MAX_BACKLOG_BYTES", 1 << 20)
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    slot = create_slot(policy="Failed")
    path = slot.start(2, stdout=RANDOM_DATA)
    wait_until(lambda: get_disk_usage(path) < 3 << 20, "the disk space to be reclaimed")
    slot.finish(2)
    assert (slot.logs.close(60), store.create_client().containers(APPLICATION_UID)[0].files) == ("SUCCEEDED", ())


def test_over_its_limit_an_application_still_records_how_containers_ended(store, create_slot):
    store.quota = 10 << 20
    store.restart()
    slot = create_slot()
    slot.start(1, stdout=RANDOM_DATA)
    slot.finish(1, 7)
    assert slot.logs.close(60) == "FAILED"
    assert "half of the namespace's quota" in slot.messages[-1]
    (container,) = store.create_client().containers(APPLICATION_UID)
    assert (container.exit_status, container.files) == (7, (("stderr", 0, 0), ("stdout", 20 << 20, 16 << 20)))


def test_log_and_output_modules_import_no_heavy_library():
    code = "import sys, kyarn.sidecar.logs, kyarn.sidecar.output_upload; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"aiohttp", "pydantic", "obstore", "ctypes"} & set(loaded)
