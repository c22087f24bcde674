import base64
import gzip
import random
import socket
import ssl
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest

from kyarn.manager.security import certificates
from kyarn.sidecar.localizer import LocalizationError
from kyarn.sidecar.localizer.errors import redact_url
from tests.support.archives import compute_sha256
from tests.support.harness import wait_until
from tests.support.servers.web import close_connection, start_http_server
from tests.unit.sidecar.localizer.support import write_secret

DATA = random.Random(1).randbytes(2 << 20)
BASIC = "Basic " + base64.b64encode("me:pä ss/word".encode()).decode()


def test_the_source_is_checked_before_a_copy_is_reused(slot, http_server):
    url = http_server.add("/a", b"one")
    assert slot.localize_file(url) == slot.localize_file(url)
    assert len(http_server.list_get_requests("/a")) == 1
    http_server.add("/a", b"two")
    assert slot.localize_file(url).read_bytes() == b"two"
    del http_server.pages["/a"]
    assert "404 Not Found" in slot.get_error_message(url)


@pytest.mark.parametrize(
    ("headers", "expected_download_count"),
    [
        ({"Last-Modified": formatdate(0, usegmt=True)}, 1),
        ({}, 2),
        ({"ETag": 'W/"weak"'}, 2),
        ({"Last-Modified": "yesterday"}, 2),
        ({"ETag": '"a"', "Cache-Control": "no-store"}, 2),
        ({"ETag": '"made of the time"', "Last-Modified": formatdate(time.time() + 86400, usegmt=True)}, 2),
    ],
)
def test_only_a_reliable_validator_avoids_a_download(slot, http_server, headers, expected_download_count):
    url = http_server.add("/a", b"one", headers=headers)
    assert [slot.localize_file(url).read_bytes() for _ in range(2)] == [b"one", b"one"]
    assert len(http_server.list_get_requests("/a")) == expected_download_count


def test_a_changed_redirect_target_is_a_new_version(slot, http_server):
    for version in ("1", "2"):
        http_server.add(f"/v{version}", version.encode(), headers={"ETag": '"same"'})
        url = http_server.add("/latest", status=302, headers={"Location": f"v{version}"})
        assert slot.localize_file(url).read_text() == version


def test_a_touched_file_works_and_changed_bytes_name_both_digests(slot, http_server):
    for tag in ('"1"', '"2"'):
        assert (
            slot.localize_file(
                http_server.add("/a", b"one", headers={"ETag": tag}), sha256=compute_sha256(b"one")
            ).read_bytes()
            == b"one"
        )
    message = slot.get_error_message(http_server.add("/a", b"two"), sha256=compute_sha256(b"one"))
    assert compute_sha256(b"one") in message and compute_sha256(b"two") in message


def test_bytes_are_kept_as_sent(slot, http_server):
    compressed = gzip.compress(b"x")
    assert (
        slot.localize_file(http_server.add("/a.gz", compressed, headers={"Content-Encoding": "gzip"})).read_bytes()
        == compressed
    )
    assert slot.localize_file(http_server.add("/an empty é", b"", takes_head=False)).read_bytes() == b""


def test_a_download_is_retried_while_it_makes_progress(slot, http_server):
    url = http_server.add("/a", DATA, faults=[close_connection, 503, close_connection, 500, close_connection])
    assert slot.localize_file(url, sha256=compute_sha256(DATA)).read_bytes() == DATA
    assert http_server.list_get_requests("/a")[-1]["Range"] == f"bytes={len(DATA) * 7 // 8}-"


@pytest.mark.parametrize("options", [{"takes_ranges": False}, {"headers": {}}])
def test_a_download_that_cannot_resume_restarts(slot, http_server, options):
    assert (
        slot.localize_file(
            http_server.add("/a", DATA, faults=[close_connection], **options), sha256=compute_sha256(DATA)
        ).read_bytes()
        == DATA
    )


def test_two_versions_are_never_spliced(slot, http_server):
    def change_content():
        http_server.add("/a", DATA[::-1])

    assert slot.localize_file(http_server.add("/a", DATA, faults=[change_content])).read_bytes() == DATA[::-1]


def test_retries_and_redirects_are_limited(slot, http_server):
    assert "503 Service Unavailable (tried 3 times)" in slot.get_error_message(http_server.add("/a", faults=[503] * 9))
    assert "was interrupted" in slot.get_error_message(
        http_server.add("/b", DATA, takes_ranges=False, faults=[close_connection] * 9)
    )
    assert "more than 10 redirects" in slot.get_error_message(
        http_server.add("/c", status=302, headers={"Location": "/c"})
    )
    assert "not an http" in slot.get_error_message(
        http_server.add("/d", status=302, headers={"Location": "file:///data/x"})
    )
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = slot.get_error_message(f"http://me:s3cret@127.0.0.1:{closed.getsockname()[1]}/a?sig=s3cret")
    assert "Connection refused" in message and "s3cret" not in message


def test_downloads_run_in_parallel(slot, http_server):
    barrier = threading.Barrier(4, timeout=60)
    urls = [http_server.add(f"/{number}", b"xx", faults=[lambda: barrier.wait() + 1]) for number in range(4)]
    assert len(slot.localize(*({"name": url[-1], "url": url} for url in urls))) == 4
    assert not barrier.broken


@pytest.mark.parametrize("cause", ["cancelled", "404"])
def test_a_stalled_download_delays_neither_cancellation_nor_failure(slot, http_server, cause):
    stalled, release = threading.Event(), threading.Event()
    files = [{"name": "a", "url": http_server.add("/a", DATA, faults=[lambda: stalled.set() or release.wait()])}]
    with ThreadPoolExecutor() as pool:
        try:
            if cause == "404":
                files.append({"name": "b", "url": f"{http_server.url}/absent"})
            result = pool.submit(slot.localize, *files)
            if cause == "cancelled":
                assert stalled.wait(60)
                slot.cancelled.set()
            with pytest.raises(LocalizationError, match=cause):
                result.result(30)
        finally:
            release.set()
    wait_until(lambda: not list(slot.root.iterdir()), "the partial file to be deleted")


def test_basic_and_bearer_authentication(slot, http_server, tmp_path):
    url = http_server.add("/a", b"in", authorization=BASIC)
    assert slot.localize_file(url.replace("//", "//me:p%C3%A4%20ss%2Fword@")).read_bytes() == b"in"
    basic_credentials = write_secret(tmp_path / "basic", username="\ufeffme\r\n", password="pä ss/word\n")
    assert slot.localize_file(url, credentialsDir=basic_credentials).read_bytes() == b"in"
    token = write_secret(tmp_path / "token", token="s3cret\n")
    assert (
        slot.localize_file(
            http_server.add("/b", b"in", authorization="Bearer s3cret"), credentialsDir=token
        ).read_bytes()
        == b"in"
    )
    assert (
        slot.get_error_message(url, credentialsDir=token)
        == f"file 'link' from {url}: the server answered 401 Unauthorized"
    )
    assert "none of the keys" in slot.get_error_message(url, credentialsDir=write_secret(tmp_path / "odd", user="me"))
    assert "s3cret" not in slot.get_error_message(
        url, credentialsDir=write_secret(tmp_path / "lines", token="s3cret\nX: y")
    )


def test_authorization_follows_a_redirect_to_the_same_server_only(slot, http_server, tmp_path):
    token = write_secret(tmp_path / "token", token="s3cret")
    with start_http_server() as other:
        http_server.add("/b", status=307, headers={"Location": other.add("/c", b"in")}, authorization="Bearer s3cret")
        url = http_server.add("/a", status=302, headers={"Location": "/b"})
        assert slot.localize_file(url + "?sig=s3cret", credentialsDir=token).read_bytes() == b"in"
        assert other.requests and not any("s3cret" in str(headers) for _, _, headers in other.requests)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:s3cret@host/a?sig=s3cret#s3cret", "https://host/a"),
        ("https://s3cret@host:8443/a;jsessionid=s3cret", "https://host:8443/a"),
        ("s3a://key:hu/sh@bucket/a", "s3a://bucket/a"),
        ("https://me:hu#s@h@host/a", "https://host/a"),
        ("https://me:s3cret@host/a?by=me@x&sig=s3cret", "https://..."),
        ("me:s3cret@host/a", "host/a"),
        ("https://host/@scope/a.tgz", "https://host/@scope/a.tgz"),
    ],
)
def test_urls_are_shown_without_secrets(url, expected):
    assert redact_url(url) == expected


def test_proxies(slot, http_server):
    with start_http_server() as proxy:
        url = http_server.add("/a", b"direct")
        proxy.add("/a", b"proxied")
        env = {"HTTP_PROXY": proxy.url.replace("//", "//me:p%C3%A4%20ss%2Fword@")}
        assert slot.localize_file(url, env).read_bytes() == b"proxied"
        assert proxy.list_get_requests("/a")[0]["Proxy-Authorization"] == BASIC
        assert slot.localize_file(url, {**env, "no_proxy": "example, 127.0.0.1"}).read_bytes() == b"direct"


def test_https_trusts_ca_certificates_from_volumes_and_credentials(slot, http_server, volume, tmp_path):
    authority = certificates.create_authority()
    ca = authority.certificate
    (tmp_path / "server.pem").write_bytes(b"".join(certificates.issue_server_certificate(authority, "127.0.0.1")))
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(tmp_path / "server.pem")
    (volume / "ca.pem").write_bytes(b"# F\xc5\x91tan\xfa, in UTF-8 and Latin-1\n" + ca)
    ca_env = {"SSL_CERT_FILE": "/data/ca.pem"}
    with start_http_server(tls=tls) as secure:
        url = secure.add("/a", b"safe")
        assert "certificate is not trusted" in slot.get_error_message(url)
        assert "certificate is not trusted" in slot.get_error_message(url, {"SSL_CERT_FILE": str(volume / "ca.pem")})
        assert slot.localize_file(url, ca_env).read_bytes() == b"safe"
        assert (
            slot.localize_file(
                url, credentialsDir=write_secret(tmp_path / "ca", **{"ca.crt": ca.decode()})
            ).read_bytes()
            == b"safe"
        )
        downgrade = secure.add("/b", status=302, headers={"Location": http_server.add("/b")})
        assert "from https to http" in slot.get_error_message(downgrade, ca_env)


def test_a_location_with_raw_utf8_is_followed(slot, http_server):
    http_server.add("/münchen 1.csv", b"ok")
    url = http_server.add("/latest", status=302, headers={"Location": "/münchen%201.csv".encode().decode("latin-1")})
    assert slot.localize_file(url).read_bytes() == b"ok"
