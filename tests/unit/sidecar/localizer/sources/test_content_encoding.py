import gzip
import random
import tracemalloc
import zlib
from compression import zstd

import brotli
import obstore
import pytest

from tests.support.archives import build_entry, build_tar, compute_sha256
from tests.support.servers.seaweed import start_seaweedfs
from tests.support.servers.web import close_connection, start_http_server
from tests.unit.sidecar.localizer.support import read_files

CSV = b"region,amount\nnorth,120\n"
LARGE_TEXT = random.Random(1).randbytes(1_500_000).hex().encode()
ENCODERS = {
    "gzip": lambda data: gzip.compress(data, 1),
    "X-GZIP": lambda data: gzip.compress(data[:9], 1) + gzip.compress(data[9:], 1) + bytes(100),
    "deflate": lambda data: zlib.compress(data, 1),
    "Deflate": lambda data: zlib.compress(data, 1, wbits=-15),
    "br": lambda data: brotli.compress(data, quality=1),
    "zstd": lambda data: zstd.compress(data[:9]) + zstd.compress(data[9:]),
    "gzip, br": lambda data: brotli.compress(gzip.compress(data, 1), quality=1),
    "gzip,aws-chunked": lambda data: gzip.compress(data, 1),
}


def add_encoded(http_server, path, body, header="gzip", **options):
    return http_server.add(path, body, headers={"Content-Encoding": header, "ETag": '"1"'}, **options)


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with start_seaweedfs(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.mark.parametrize("header", ENCODERS)
def test_a_body_is_decoded(slot, http_server, header):
    assert slot.localize_file(add_encoded(http_server, "/sales.csv", ENCODERS[header](CSV), header)).read_bytes() == CSV


@pytest.mark.parametrize("header", ENCODERS)
def test_a_download_resumes_at_its_encoded_offset(slot, http_server, header):
    body = ENCODERS[header](LARGE_TEXT)
    url = add_encoded(http_server, "/large.txt", body, header, faults=[close_connection, close_connection])
    assert compute_sha256(slot.localize_file(url, sha256=compute_sha256(LARGE_TEXT)).read_bytes()) == compute_sha256(
        LARGE_TEXT
    )
    first, second, third = (
        int(request.get("Range", "bytes=0-")[6:-1]) for request in http_server.list_get_requests("/large.txt")
    )
    assert first == 0 < second <= len(body) // 2 < third < len(body)


def test_a_download_restarts_if_the_server_has_no_ranges(slot, http_server):
    url = add_encoded(
        http_server, "/large.txt", gzip.compress(LARGE_TEXT, 1), faults=[close_connection], takes_ranges=False
    )
    assert compute_sha256(slot.localize_file(url).read_bytes()) == compute_sha256(LARGE_TEXT)


def test_a_download_restarts_if_the_encoding_changes(slot, http_server):
    def stop_encoding():
        http_server.add("/large.txt", LARGE_TEXT, headers={"ETag": '"1"'})

    url = add_encoded(http_server, "/large.txt", gzip.compress(LARGE_TEXT, 1), faults=[stop_encoding])
    assert compute_sha256(slot.localize_file(url).read_bytes()) == compute_sha256(LARGE_TEXT)


def test_sha256_is_the_digest_of_the_decoded_file(slot, http_server):
    body = gzip.compress(CSV)
    assert f"the source has {compute_sha256(CSV)}" in slot.get_error_message(
        add_encoded(http_server, "/a.csv", body), sha256=compute_sha256(body)
    )


@pytest.mark.parametrize("is_compressed_twice", [False, True])
def test_a_file_with_a_compressed_name_stays_compressed(slot, http_server, is_compressed_twice):
    archive = gzip.compress(build_tar(build_entry("sales.csv", CSV)))
    url = add_encoded(http_server, "/data.tar.gz", gzip.compress(archive) if is_compressed_twice else archive)
    assert slot.localize_file(url, type="File").read_bytes() == archive
    assert read_files(slot.localize_file(url, sha256=compute_sha256(archive))) == {"sales.csv": CSV}


@pytest.mark.parametrize("header", ["identity", "UTF-8", "aws-chunked", ""])
def test_a_value_that_is_not_a_coding_is_ignored(slot, http_server, header):
    assert slot.localize_file(add_encoded(http_server, "/a.csv", CSV, header)).read_bytes() == CSV


def test_an_empty_body_is_an_empty_file(slot, http_server):
    assert slot.localize_file(add_encoded(http_server, "/a.csv", b"")).read_bytes() == b""


@pytest.mark.parametrize("header", ["gzip", "deflate", "br", "zstd"])
def test_an_invalid_or_truncated_body_fails(slot, http_server, header):
    assert f"Content-Encoding: {header}" in slot.get_error_message(
        add_encoded(http_server, "/invalid", CSV * 10, header)
    )
    url = add_encoded(http_server, "/truncated", ENCODERS[header](LARGE_TEXT)[:-5], header, takes_ranges=False)
    assert f"truncated within its Content-Encoding: {header}" in slot.get_error_message(url)


def test_an_unsupported_coding_is_named(slot, http_server):
    assert "Content-Encoding: compress is not supported" in slot.get_error_message(
        add_encoded(http_server, "/a", CSV, "x-compress")
    )


@pytest.mark.parametrize("header", ["gzip", "deflate", "br", "zstd"])
def test_decoding_needs_bounded_memory(slot, http_server, header):
    url = add_encoded(http_server, "/zeros", ENCODERS[header](bytes(64 << 20)), header)
    tracemalloc.start()
    try:
        assert slot.localize_file(url).stat().st_size == 64 << 20
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_s3_objects_are_decoded(slot, s3):
    body = gzip.compress(CSV)
    for key in ("encoded/sales.csv", "encoded/sales.csv.gz"):
        obstore.put(s3.store(), key, body, attributes={"Content-Encoding": "gzip"})
    assert slot.localize_file("s3://private/encoded/sales.csv", s3.env).read_bytes() == CSV
    assert read_files(slot.localize_file("s3://private/encoded", s3.env)) == {"sales.csv": CSV, "sales.csv.gz": body}


@pytest.mark.parametrize("no_proxy", [".svc,127.0.0.0/8", "a.test 127.0.0.1:{port}"])
def test_no_proxy_applies_to_http_and_to_s3_listings(slot, http_server, s3, no_proxy):
    s3.put("direct/a", b"direct")
    with start_http_server() as proxy:
        env = {"http_proxy": proxy.url, "no_proxy": no_proxy.format(port=http_server.server_port)}
        assert slot.localize_file(http_server.add("/a", b"direct"), env).read_bytes() == b"direct"
        env = {**s3.env, **env, "no_proxy": no_proxy.format(port=s3.url.rpartition(":")[2])}
        assert read_files(slot.localize_file("s3://private/direct", env)) == {"a": b"direct"}
        assert not proxy.requests
        assert "404" in slot.get_error_message("s3://private/direct", {**env, "no_proxy": "10.0.0.0/8"})
        assert proxy.requests
