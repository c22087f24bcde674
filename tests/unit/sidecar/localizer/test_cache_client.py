"""Slots that share a real node cache."""

import random
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kyarn.endpoint import Endpoint
from kyarn.filecache.leases import LEASE_SECONDS
from kyarn.sidecar.localizer import cache_client as client
from tests.support.archives import build_entry, build_tar, compute_sha256
from tests.support.harness import wait_until
from tests.support.servers.cache import run_node_cache
from tests.unit.sidecar.localizer.support import read_files

DATA = random.Random(1).randbytes(2 << 20)


@pytest.fixture
def cache(tmp_path):
    with run_node_cache(tmp_path / "cache", target=8 << 20) as server:
        yield server


@pytest.fixture
def localize_in_new_slot(create_slot, cache):
    """Localizes one URL in a new slot, which then ends."""

    def run(url, ns="ns", app="app", **fields):
        slot = create_slot(cache=cache.create_endpoint(ns, app))
        path = slot.localize_file(url, **fields)
        slot.close()
        assert len(slot.list_copies()) == 1
        return path

    return run


def test_ten_pods_cause_one_download(localize_in_new_slot, http_server):
    def wait_for_all_requests():
        return wait_until(lambda: len(http_server.requests) > 10, "every pod's check of the source")

    url = http_server.add("/a.tar", build_tar(build_entry("x", DATA)), faults=[wait_for_all_requests])
    with ThreadPoolExecutor(10) as pool:
        assert [read_files(path) for path in pool.map(localize_in_new_slot, [url] * 10)] == [{"x": DATA}] * 10
    assert len(http_server.list_get_requests("/a.tar")) == 1


def test_pods_that_request_the_same_files_in_any_order_share_them(create_slot, cache, http_server):
    files = [{"name": str(n), "url": http_server.add(f"/{n}", b"%d" % n)} for n in range(30)]
    slots = [create_slot(cache=cache.create_endpoint()) for _ in range(3)]
    orders = [files, files[::-1], files[15:] + files[:15]]
    with ThreadPoolExecutor() as pool:
        for links in pool.map(lambda slot, order: slot.localize(*order), slots, orders, timeout=50):
            assert all(path.read_text() == name for name, path in links.items())
    assert [len(http_server.list_get_requests(f"/{n}")) for n in range(30)] == [1] * 30


@pytest.mark.parametrize(
    ("fields", "expected_counts"),
    [
        ({}, [1, 1, 2, 3]),
        ({"visibility": "Private", "sha256": compute_sha256(b"1")}, [1, 1, 1, 2]),
        ({"visibility": "Public"}, [1, 1, 1, 2]),
        ({"visibility": "Public", "sha256": compute_sha256(b"1")}, [1, 1, 1, 1]),
    ],
)
def test_visibility(localize_in_new_slot, http_server, fields, expected_counts):
    url, counts = http_server.add("/a", b"1"), []
    for owner in (("ns", "app"), ("ns", "app"), ("ns", "app2"), ("ns2", "app3")):
        assert localize_in_new_slot(url, *owner, **fields).read_bytes() == b"1"
        counts.append(len(http_server.list_get_requests("/a")))
    assert counts == expected_counts


def test_the_source_is_checked_before_every_cache_hit(localize_in_new_slot, create_slot, cache, http_server):
    fields = {"visibility": "Public", "sha256": compute_sha256(b"1")}
    url = http_server.add("/a", b"1")
    localize_in_new_slot(url), localize_in_new_slot(url, **fields)
    http_server.add("/a", b"2")
    assert localize_in_new_slot(url).read_bytes() == b"2"
    assert "wrong sha256" in create_slot(cache=cache.create_endpoint()).get_error_message(url, **fields)
    http_server.add("/a", b"1", authorization="Bearer now needed")
    assert "401" in create_slot(cache=cache.create_endpoint()).get_error_message(url, **fields)


def test_a_file_that_changes_during_its_download_is_not_cached_as_the_old_one(localize_in_new_slot, http_server):
    def change_content():
        http_server.add("/a", b"new!")

    url = http_server.add("/a", b"old!", faults=[change_content])
    assert localize_in_new_slot(url).read_bytes() == b"new!"
    assert localize_in_new_slot(http_server.add("/a", b"old!")).read_bytes() == b"old!"


def test_another_pod_takes_over_from_one_that_is_killed(localize_in_new_slot, cache, http_server, tmp_path):
    stalled, release = threading.Event(), threading.Event()
    url = http_server.add("/a", DATA, faults=[lambda: stalled.set() or release.wait()])
    script = f"""
import pathlib, threading
from kyarn.endpoint import Endpoint
from kyarn.sidecar.localizer import Localizer
cache = Endpoint({cache.url!r}, {cache.create_endpoint().token!r})
slot = Localizer(pathlib.Path({str(tmp_path / "killed")!r}), volumes={{}}, cache=cache, store=None)
slot.localize([{{"name": "link", "url": {url!r}}}], {{}}, threading.Event())
"""
    with ThreadPoolExecutor() as pool:
        with subprocess.Popen([sys.executable, "-c", script]) as holder:
            try:
                assert stalled.wait(60)
                waiters = [pool.submit(localize_in_new_slot, url) for _ in range(3)]
                wait_until(lambda: len(http_server.requests) == 5, "the others to check the source")
            finally:
                holder.kill()
        cache.now += LEASE_SECONDS * 2
        assert [waiter.result(50).read_bytes() for waiter in waiters] == [DATA] * 3
    release.set()
    assert len(http_server.list_get_requests("/a")) == 2


def test_a_failed_download_frees_its_lease(localize_in_new_slot, create_slot, cache, http_server):
    url = http_server.add("/a", b"1", faults=[403])
    assert "403" in create_slot(cache=cache.create_endpoint()).get_error_message(url)
    localize_in_new_slot(url)
    assert len(cache.list_files()) == 1


def test_waiting_for_a_lease_times_out(localize_in_new_slot, http_server, monkeypatch):
    stalled, release = threading.Event(), threading.Event()
    url = http_server.add("/a", b"12", faults=[lambda: stalled.set() or release.wait()])
    with ThreadPoolExecutor() as pool:
        try:
            pool.submit(localize_in_new_slot, url)
            assert stalled.wait(60)
            monkeypatch.setattr(client, "LEASE_WAIT_TIMEOUT_SECONDS", 0.1)
            assert localize_in_new_slot(url).read_bytes() == b"12"
        finally:
            release.set()


def test_the_first_container_does_not_wait_for_the_cache_to_fill(create_slot, cache, http_server, monkeypatch):
    release, put = threading.Event(), client.NodeCacheClient._upload_file
    monkeypatch.setattr(client.NodeCacheClient, "_upload_file", lambda *arguments: release.wait(60) and put(*arguments))
    slot = create_slot(cache=cache.create_endpoint())
    assert read_files(slot.localize_file(http_server.add("/a.tar", build_tar(build_entry("x", b"1"))))) == {"x": b"1"}
    assert not cache.list_files()
    release.set()
    slot.close()
    assert len(cache.list_files()) == 1


@pytest.mark.parametrize("damage", ["rewrite", "delete"])
def test_a_damaged_cache_falls_back_on_the_source(localize_in_new_slot, cache, http_server, damage):
    url = http_server.add("/a", DATA)
    localize_in_new_slot(url, sha256=compute_sha256(DATA))
    [path] = cache.list_files()
    path.write_bytes(DATA[::-1]) if damage == "rewrite" else path.unlink()
    assert localize_in_new_slot(url, sha256=compute_sha256(DATA)).read_bytes() == DATA


def test_a_file_larger_than_the_cache_bypasses_it(localize_in_new_slot, cache, http_server):
    assert localize_in_new_slot(http_server.add("/a", DATA * 5)).stat().st_size == len(DATA) * 5
    assert not cache.list_files()


@pytest.mark.parametrize("fault", ["closed", "silent", "dropping", "refusing"])
def test_localization_succeeds_when_the_cache_fails(create_slot, cache, http_server, monkeypatch, fault):
    monkeypatch.setattr(client, "REQUEST_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as broken, socket.socket() as filler:
        broken.bind(("127.0.0.1", 0))
        if fault == "silent":
            broken.listen()
        elif fault == "dropping":  # past a full backlog the kernel drops packets, as on a node with no cache
            broken.listen(0)
            filler.connect(broken.getsockname())
        url = cache.url if fault == "refusing" else f"http://127.0.0.1:{broken.getsockname()[1]}"
        slot = create_slot(cache=Endpoint(url, "no token"))
        assert slot.localize_file(http_server.add("/a", b"1")).read_bytes() == b"1"
