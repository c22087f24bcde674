import hashlib
import socket
import time

import pytest

from kyarn import tokens
from kyarn.endpoint import Endpoint, HttpError
from kyarn.filecache import lease_server, leases, lru_cache
from tests.support.harness import wait_until
from tests.support.operator.metric_helpers import measure_growth
from tests.support.servers.cache import KEY, run_node_cache

MIB = 1 << 20


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(lease_server, "LEASE_WAIT_SECONDS", 0)
    with run_node_cache(tmp_path / "cache", target=3 * (MIB + lru_cache.OVERHEAD_BYTES)) as server:
        yield server


def build_file_key(number=0, visibility="Private", content=None):
    return f"{visibility}/{number:064x}" + (f"?sha256={hashlib.sha256(content).hexdigest()}" if content else "")


def request_file(endpoint, method, name, body=None):
    """The response body, or the HTTP status of an error."""
    try:
        with endpoint.request(method, f"/v1/files/{name}", body=body) as response:
            return response.read()
    except HttpError as error:
        return error.status


def claim_lease(endpoint, name, holder, size=1):
    return endpoint.call("POST", f"/v1/leases/{name}", {"holder": holder, "size": size})["state"]


def test_only_a_sidecars_token_is_accepted(cache):
    claims = {"ns": "ns", "app": "app"}
    request_file(cache.create_endpoint(), "PUT", build_file_key(), b"1")
    for token in (
        "",
        tokens.sign_token(b"other", claims, None),
        tokens.sign_token(KEY, claims, time.time() - 1),
        tokens.sign_token(KEY, {"ns": "ns"}, None),
    ):
        unauthorized_endpoint = Endpoint(cache.url, token)
        assert (
            request_file(unauthorized_endpoint, "GET", build_file_key()),
            request_file(unauthorized_endpoint, "PUT", build_file_key(), b"2"),
        ) == (401, 401)
        with pytest.raises(HttpError, match="401"):
            claim_lease(unauthorized_endpoint, build_file_key(), "x")
        with unauthorized_endpoint.request("GET", "/healthz") as response:
            assert response.status == 200


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (build_file_key(0, "Application", b"1"), [b"1", 404, 404]),
        (build_file_key(0, "Private", b"1"), [b"1", b"1", 404]),
        (build_file_key(0, "Public"), [b"1", b"1", 404]),
        (build_file_key(0, "Public", b"1"), [b"1", b"1", b"1"]),
    ],
)
def test_the_token_decides_the_scope(cache, name, expected):
    request_file(cache.create_endpoint(), "PUT", name, b"1")
    owners = [("ns", "app"), ("ns", "other"), ("other", "app")]
    assert [request_file(cache.create_endpoint(*owner), "GET", name) for owner in owners] == expected


def test_a_private_file_is_not_found_by_its_digest(cache):
    request_file(cache.create_endpoint(), "PUT", build_file_key(0, "Private", b"1"), b"1")
    assert request_file(cache.create_endpoint("other"), "GET", build_file_key(0, "Public", b"1")) == 404


def test_a_public_file_cannot_be_replaced_by_other_bytes(cache):
    name = build_file_key(0, "Public", b"good")
    request_file(cache.create_endpoint(), "PUT", name, b"good")
    assert request_file(cache.create_endpoint("other"), "PUT", name, b"evil") == 422
    assert request_file(cache.create_endpoint(), "GET", name) == b"good"
    assert len(cache.list_files()) == 1


def test_a_lease_lasts_while_it_is_renewed(cache):
    endpoint = cache.create_endpoint()
    assert claim_lease(endpoint, build_file_key(), "first") == "granted"
    for has_waiters in (False, True):
        cache.now += leases.LEASE_SECONDS - 1
        assert endpoint.call("POST", "/v1/renew", {"holder": "first"}) == {"awaited": has_waiters}
        endpoint.call("DELETE", f"/v1/leases/{build_file_key()}", {"holder": "second"})
        assert claim_lease(endpoint, build_file_key(), "second") == "wait"
    cache.now += leases.LEASE_SECONDS
    assert claim_lease(endpoint, build_file_key(), "second") == "granted"
    request_file(endpoint, "PUT", build_file_key(), b"")
    assert claim_lease(endpoint, build_file_key(), "third") == "present"


def test_leases_are_limited_by_namespace(cache, monkeypatch):
    monkeypatch.setattr(leases, "MAX_LEASES_PER_NAMESPACE", 2)
    assert [claim_lease(cache.create_endpoint(), build_file_key(number), "x") for number in range(3)] == [
        "granted",
        "granted",
        "uncached",
    ]
    assert claim_lease(cache.create_endpoint("other"), build_file_key(), "x") == "granted"


def test_the_least_recently_used_file_is_evicted_and_its_reader_finishes(cache):
    endpoint = cache.create_endpoint()
    for number in range(3):
        request_file(endpoint, "PUT", build_file_key(number), bytes([number]) * MIB)
    with endpoint.request("GET", f"/v1/files/{build_file_key(1)}") as response:
        request_file(endpoint, "GET", build_file_key(0)), request_file(endpoint, "GET", build_file_key(2))
        request_file(endpoint, "PUT", build_file_key(3), bytes(MIB))
        assert response.read() == b"\1" * MIB
    assert [request_file(endpoint, "GET", build_file_key(number)) == 404 for number in range(4)] == [
        False,
        True,
        False,
        False,
    ]
    assert len(cache.list_files()) == 3


def test_a_file_that_did_not_fit_gets_no_new_lease(cache):
    endpoint = cache.create_endpoint()
    assert claim_lease(endpoint, build_file_key(), "first", size=4 * MIB) == "uncached"
    assert claim_lease(endpoint, build_file_key(), "first", size=0) == "granted"
    assert request_file(endpoint, "PUT", build_file_key(), bytes(4 * MIB)) == 507
    assert claim_lease(endpoint, build_file_key(), "second", size=0) == "uncached"


def test_a_partial_upload_is_never_served_and_is_removed(cache):
    endpoint = cache.create_endpoint()
    with socket.create_connection(("127.0.0.1", int(cache.url.rpartition(":")[2]))) as connection:
        request_head = (
            f"PUT /v1/files/{build_file_key()} HTTP/1.1\r\n"
            f"Host: c\r\nX-Kyarn-Token: {endpoint.token}\r\nContent-Length: 9"
        )
        connection.sendall(f"{request_head}\r\n\r\nhalf".encode())
        wait_until(cache.list_files, "the upload to start")
        assert request_file(endpoint, "GET", build_file_key()) == 404
    wait_until(lambda: not cache.list_files(), "the partial file to be deleted")
    assert request_file(endpoint, "GET", build_file_key()) == 404


def test_idle_application_files_expire_and_a_restart_starts_empty(tmp_path):
    file_cache = lru_cache.LruFileCache(tmp_path, MIB)
    for name in ("application", "private"):
        with file_cache.receive_file() as (item, _):
            item.is_application_scoped = name == "application"
            file_cache.commit(name, item, 0)
    file_cache.expire(lru_cache.APPLICATION_IDLE_TIMEOUT_SECONDS + 1)
    assert not file_cache.get_and_touch("application", 0) and file_cache.get_and_touch("private", 0)
    (tmp_path / "not ours").touch()
    lru_cache.LruFileCache(tmp_path, MIB)
    assert [path.name for path in tmp_path.iterdir()] == ["not ours"]


def test_the_cache_counts_each_lookup_by_its_result(tmp_path):
    results = [measure_growth("kyarn_cache_lookups_total", result=result) for result in ("miss", "hit", "bypass")]
    served = measure_growth("kyarn_cache_served_bytes_total")
    with run_node_cache(tmp_path, target=1 << 20) as cache:
        endpoint = cache.create_endpoint()
        claim_lease(endpoint, build_file_key(), "first")
        request_file(endpoint, "PUT", build_file_key(), b"12345")
        for holder in "second", "third":
            claim_lease(endpoint, build_file_key(), holder)
            request_file(endpoint, "GET", build_file_key())
        claim_lease(endpoint, build_file_key(1), "first", size=2 << 20)
    assert ([result() for result in results], served()) == ([1, 2, 1], 10)
