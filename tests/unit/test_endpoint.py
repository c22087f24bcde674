import http.client

import pytest
from aiohttp import web

from kyarn.endpoint import Endpoint, HttpError
from tests.support.servers.store import StoreServer


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path / "store") as server:
        yield server


@pytest.fixture
def proxied(store):
    """An endpoint with a `connect` callback, as the CLI has; its connections; and their headers."""
    connections, connection_headers = [], {"Authorization": "first"}

    def connect():
        connections.append(http.client.HTTPConnection("127.0.0.1", store.port))
        return connections[-1], connection_headers

    endpoint = Endpoint("https://unused.invalid/v1/", store.create_endpoint().token, connect=connect)
    yield endpoint, connections, connection_headers
    endpoint.close()


def test_one_connection_serves_many_calls_with_fresh_headers(store, proxied):
    endpoint, connections, connection_headers = proxied

    async def echo_headers(request, _):
        return web.json_response([request.headers["Authorization"], request.headers["X-Kyarn-Token"]])

    store.interceptor = echo_headers
    endpoint.call("GET", "/usage")
    connection_headers["Authorization"], endpoint.token = "second", "renewed"
    assert endpoint.call("GET", "/usage") == ["second", "renewed"]
    assert len(connections) == 1


def test_a_stale_connection_is_replaced_and_an_absent_server_is_an_oserror(store, proxied):
    endpoint, connections, _ = proxied
    endpoint.call("GET", "/usage")
    store.restart()
    assert endpoint.call("GET", "/usage")["used"] == 0
    assert len(connections) == 2
    store.stop()
    with pytest.raises(ConnectionRefusedError):
        endpoint.call("GET", "/usage")


def test_an_unread_response_does_not_corrupt_the_next(proxied):
    endpoint, _, _ = proxied
    with endpoint.request("GET", "/usage") as response:
        response.read(1)
    assert endpoint.call("GET", "/applications") == []


@pytest.mark.parametrize(
    ("text", "message", "body"),
    [('{"message": "no", "code": 1}', "no", {"message": "no", "code": 1}), ("plain\n", "plain", {}), ("[]", "[]", {})],
)
def test_http_error_has_the_response_message(store, text, message, body):
    async def reject(*_):
        return web.Response(status=409, text=text)

    store.interceptor = reject
    with pytest.raises(HttpError) as raised:
        store.create_endpoint().call("POST", "/anything", {})
    assert (raised.value.status, raised.value.message, raised.value.body) == (409, message, body)


def test_a_truncated_response_is_a_connection_error(store):
    async def truncate_response(request, _):
        response = web.StreamResponse(headers={"Content-Length": "100"})
        await response.prepare(request)
        await response.write(b"1234")
        request.transport.close()
        return response

    store.interceptor = truncate_response
    with pytest.raises(ConnectionError):
        store.create_endpoint().call("GET", "/v1/usage")
    with pytest.raises(ConnectionError):
        list(store.create_client().get_upload("0" * 64))
