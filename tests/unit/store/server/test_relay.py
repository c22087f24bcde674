from concurrent.futures import ThreadPoolExecutor

import pytest

from kyarn.endpoint import Endpoint, HttpError
from kyarn.store import relay_format
from kyarn.store.client import SELF, StoreClient
from kyarn.store.relay_client import ExecutorChannel, call_executor
from kyarn.store.relay_format import RelayMessage
from kyarn.store.server import relay


@pytest.fixture
def channel(store):
    channel = ExecutorChannel(store.create_endpoint(), SELF)
    channel.send_replies([])
    return channel


@pytest.fixture
def worker(store, channel):
    endpoint = Endpoint(f"http://127.0.0.1:{store.port}{relay_format.WORKER_PATH_PREFIX}", channel.secret)
    yield endpoint
    endpoint.close()


def post_bytes(endpoint, path, body=b"", **options):
    try:
        with endpoint.request("POST", path, body=body, **options) as response:
            return response.status
    except HttpError as error:
        return error.status


def test_a_reply_reaches_only_the_request_with_its_key(channel, worker):
    with ThreadPoolExecutor() as threads:
        reply = threads.submit(call_executor, worker, RelayMessage("c.1", b"<html>\0"))
        assert channel.receive_requests() == [("c.1", b"<html>\0")]
        channel.send_replies([RelayMessage("c.0", b"stale"), RelayMessage("c.1", b"current")])
        assert reply.result(30) == b"current"


def test_only_the_channels_own_application_may_use_it(store, channel):
    headers = {relay_format.CHANNEL_HEADER: channel.secret}
    for claims in {"ns": "other"}, {"app": "other"}:
        assert post_bytes(store.create_endpoint(**claims), "/v1/applications/self/relay/send", headers=headers) == 403
    unused_secret = {relay_format.CHANNEL_HEADER: "0" * 64}
    assert post_bytes(store.create_endpoint("read"), "/v1/applications/a/relay/send", headers=unused_secret) == 403
    assert post_bytes(store.create_endpoint(), "/v1/applications/self/relay/send") == 400
    assert post_bytes(store.create_endpoint(), "/v1/applications/self/relay/send", b"\1\0", headers=headers) == 400


def test_a_secret_reads_only_its_namespaces_uploads_and_is_no_token(store, channel, worker):
    own, foreign = (store.create_client("write", ns=uid).put_upload(uid.encode()) for uid in ("ns-uid", "other"))
    assert b"".join(StoreClient(worker).get_upload(own)) == b"ns-uid"
    with pytest.raises(HttpError, match="404"):
        next(StoreClient(worker).get_upload(foreign))
    with pytest.raises(HttpError, match="401"):
        Endpoint(f"http://127.0.0.1:{store.port}", channel.secret).call("POST", "/v1/applications/self/logs/read", [])


def test_a_secret_expires_with_its_channel(channel, worker, monkeypatch):
    monkeypatch.setattr(relay, "CHANNEL_EXPIRY_SECONDS", 0)
    channel.send_replies([])
    assert post_bytes(worker, "/v1/requests/c.0") == 401


def test_a_namespaces_buffered_requests_are_limited(channel, worker, monkeypatch):
    monkeypatch.setattr(relay, "MAX_BUFFERED_BYTES", 8192)
    with ThreadPoolExecutor() as threads:
        for sequence in range(2):
            status = threads.submit(post_bytes, worker, f"/v1/requests/a.{sequence}", bytes(5000))
            (request,) = channel.receive_requests()
            assert post_bytes(worker, "/v1/requests/b.0", b"x") == 429
            channel.send_replies([request])
            assert status.result(30) == 200


def test_a_namespaces_channels_are_limited(store, channel, monkeypatch):
    monkeypatch.setattr(relay, "MAX_CHANNELS_PER_NAMESPACE", 1)
    path, headers = "/v1/applications/self/relay/send", {relay_format.CHANNEL_HEADER: "0" * 64}
    assert [post_bytes(store.create_endpoint(ns=uid), path, headers=headers) for uid in ("ns-uid", "b")] == [429, 204]
