"""Replies that a restart of the store truncates, and the errors of the API server's proxy meanwhile."""

import errno
import http.client
import io
import random
import socket
import ssl

import pytest
from aiohttp import web

from kyarn.client import uploads
from kyarn.client.errors import Unavailable
from kyarn.client.service_proxy import translate_errors
from kyarn.client.worker.payload_cache import PayloadCache
from kyarn.client.worker.protocol import SALT_BYTES, Call
from kyarn.endpoint import Endpoint, HttpError
from kyarn.store.client import StoreClient
from tests.support.archives import build_entry, build_tar, compute_sha256
from tests.support.servers.store import APPLICATION_UID, build_chunk
from tests.unit.sidecar.localizer.support import LocalizerHarness, read_files

DATA = random.Random(1).randbytes(300_000)


class ReplaySocket:
    """Answers any request with `reply`, and then reports end of file."""

    def __init__(self, reply):
        self.reply = reply

    def makefile(self, _mode):
        return io.BufferedReader(io.BytesIO(self.reply))

    def sendall(self, _data):
        pass

    settimeout = sendall

    def close(self):
        pass


def build_client(reply):
    def connect():
        connection = http.client.HTTPConnection("unused.invalid")
        connection.sock = ReplaySocket(reply)
        return connection, {}

    return StoreClient(Endpoint("http://unused.invalid", "token", connect=connect))


def encode_with_length(body):
    return b"HTTP/1.1 200 OK\r\nServer: test\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)


def encode_chunked(body):
    chunks = (body[start : start + 300] for start in range(0, len(body), 300))
    encoded = b"".join(b"%x\r\n%b\r\n" % (len(data), data) for data in chunks)
    return b"HTTP/1.1 200 OK\r\nServer: test\r\nTransfer-Encoding: chunked\r\n\r\n%b0\r\n\r\n" % encoded


ARCHIVE = build_tar(build_entry("outcome", DATA[:600]))[:2560]
READS = {
    "size": (b"123456", lambda client: client.upload_size("0" * 64), 123456),
    "listing": (b'[["a", 1, "v"]]', lambda client: client.outputs(APPLICATION_UID), [("a", 1, "v")]),
    "upload": (DATA[:700], lambda client: b"".join(client.get_upload(compute_sha256(DATA[:700]))), DATA[:700]),
    "output": (b"2560\n" + ARCHIVE, lambda client: client.read_output(APPLICATION_UID, "a", "outcome"), DATA[:600]),
}


@pytest.mark.parametrize("encode", [encode_with_length, encode_chunked])
@pytest.mark.parametrize("name", READS)
def test_a_reply_truncated_at_any_byte_is_a_connection_error(encode, name):
    body, read, expected = READS[name]
    reply = encode(body)
    assert read(build_client(reply)) == expected
    for size in range(len(reply.removesuffix(b"\r\n\r\n"))):
        with pytest.raises(ConnectionError):
            read(build_client(reply[:size]))


@pytest.mark.parametrize("name", ["listing", "upload", "output"])
def test_a_truncated_body_that_a_proxy_ends_normally_is_a_connection_error(name):
    body, read, _ = READS[name]
    for size in range(1, len(body)):
        with pytest.raises(ConnectionError):
            read(build_client(encode_chunked(body[:size])))


def test_a_redirect_is_not_a_success():
    with pytest.raises(HttpError, match="HTTP 302"):
        build_client(b"HTTP/1.1 302 Found\r\nLocation: /login\r\nContent-Length: 0\r\n\r\n").delete(APPLICATION_UID)


@pytest.mark.parametrize("method", ["sendall", "makefile"])
@pytest.mark.parametrize(
    "error", [ssl.SSLError("bad record mac"), ssl.SSLEOFError(), OSError(errno.EHOSTUNREACH, "No route to host")]
)
def test_socket_errors_are_reported_as_unavailable(monkeypatch, method, error):
    def fail(*_):
        raise error

    monkeypatch.setattr(ReplaySocket, method, fail)
    with pytest.raises(Unavailable), translate_errors("store"):
        build_client(b"").usage()


def test_a_failed_name_lookup_is_reported_as_unavailable(monkeypatch):
    def fail(*_):
        raise socket.gaierror(socket.EAI_AGAIN, "Temporary failure in name resolution")

    monkeypatch.setattr(socket, "create_connection", fail)
    with pytest.raises(Unavailable, match="name resolution"), translate_errors("store"):
        Endpoint("http://unused.invalid", "token").call("GET", "/")


def interrupt_reply(store, suffix, *, byte_count, statuses=(502, 503)):
    """Closes the connection within the next reply for a path with `suffix`, then answers with each of `statuses`."""
    pending = [byte_count, *statuses]

    async def inject_fault(request, handler):
        if not pending or (len(pending) > len(statuses) and not request.path.endswith(suffix)):
            return await handler(request)
        if len(pending) <= len(statuses):
            return web.Response(status=pending.pop(0), text="error trying to reach service")
        remaining, write = pending.pop(0), request.writer.write

        async def write_until_limit(data, **options):
            nonlocal remaining
            await write(data[:remaining], **options)
            if (remaining := remaining - len(data)) <= 0:
                request.transport.close()
                raise ConnectionResetError

        request.writer.write = write_until_limit
        return await handler(request)

    store.interceptor = inject_fault
    return pending


@pytest.fixture
def expected_outputs(store):
    for index in range(3):
        path = f"/v1/applications/self/outputs?key=train/{index}"
        with store.create_endpoint().request("PUT", path, body=build_tar(build_entry("outcome", DATA))):
            pass
    return {f"{index}/outcome": DATA for index in range(3)}


def test_a_download_resumes_at_the_interrupted_key(store, expected_outputs, tmp_path):
    pending = interrupt_reply(store, "/outputs/read", byte_count=500_000)
    written = store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results", "train")
    assert (read_files(tmp_path / "results"), len(written), pending) == (expected_outputs, 3, [])


def test_a_dependent_task_retries_an_interrupted_download(store, expected_outputs, tmp_path):
    pending = interrupt_reply(store, "/outputs/read", byte_count=500_000)
    localized = LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).localize_file(
        "kyarn://outputs/train"
    )
    assert (read_files(localized), pending) == (expected_outputs, [])


def test_a_task_retries_an_interrupted_upload_download(store, tmp_path):
    digest = store.create_client("write").put_upload(DATA)
    pending = interrupt_reply(store, digest, byte_count=100_000)
    localized = LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).localize_file(
        f"kyarn://uploads/{digest}"
    )
    assert (localized.read_bytes(), pending) == (DATA, [])


def test_a_worker_retries_an_interrupted_argument(store, tmp_path):
    digest = store.create_client("write").put_upload(DATA + bytes(SALT_BYTES))
    pending = interrupt_reply(store, digest, byte_count=200_000)
    PayloadCache(store.create_client("run"), tmp_path).fetch_segments(Call(1, [], [digest]))
    assert ((tmp_path / digest).read_bytes(), pending) == (DATA, [])


def test_reading_logs_retries_an_interrupted_reply(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, DATA)))
    pending = interrupt_reply(store, "/logs/read", byte_count=100_000)
    assert (store.read_logs(), pending) == ({(1, "stdout"): DATA}, [])


def test_an_upload_is_retried_after_five_failures(store, tmp_path):
    statuses = [502, 503, 503, 504, 429]

    async def inject_fault(request, handler):
        return web.Response(status=statuses.pop()) if statuses else await handler(request)

    store.interceptor = inject_fault
    (tmp_path / "data").write_bytes(DATA)
    assert (
        compute_sha256(DATA) in uploads.upload_path(store.create_client("write"), tmp_path / "data", None, None)["url"]
    )
    assert b"".join(store.create_client().get_upload(compute_sha256(DATA))) == DATA


def test_a_download_fails_when_the_outage_exceeds_the_timeout(store, tmp_path, monkeypatch):
    monkeypatch.setattr("kyarn.store.retries.OUTAGE_TIMEOUT_SECONDS", 0.2)
    store.stop()
    with pytest.raises(ConnectionRefusedError):
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results")
