"""The connection limits, over loopback, on asyncio and uvloop, which release a socket in different ways."""

import asyncio
import contextlib
import functools
import json
import socket
import ssl
import subprocess
import sys

import pytest
import uvloop
from aiohttp import web

from kyarn.endpoint import Endpoint, HttpError
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys
from kyarn.server import listener as listener_module
from kyarn.server.listener import MIN_CONNECTIONS_PER_PEER, ConnectionLimiter, Listener

KEYS = SigningKeys((KeyGeneration.create(None, 0, ""),), 1, 1)


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run_scenario(request):
    async def run_with_timeout(run_steps):
        async with asyncio.timeout(30), contextlib.AsyncExitStack() as stack:
            await run_steps(stack)

    return lambda run_steps: request.param(run_with_timeout(run_steps))


def create_server_tls():
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    KEYS.load_server_certificate(tls, "localhost")
    return tls


class EchoProtocol(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.transport.write(data)


def start_echo_server(stack, **options):
    listener = Listener(EchoProtocol, "127.0.0.1", 0, encode_rejection=lambda reason: f"{reason}\n".encode(), **options)
    stack.callback(listener.close)
    return functools.partial(EchoClient.connect, stack, listener.port)


class EchoClient:
    @classmethod
    async def connect(cls, stack, port, host=1, **options):
        self = cls()
        address = f"127.0.0.{host}", 0
        self.reader, self.writer = await asyncio.open_connection("127.0.0.1", port, local_addr=address, **options)
        stack.callback(self.writer.transport.abort)
        return self

    async def read_reply(self):
        self.writer.write(b"hello\n")
        with contextlib.suppress(ConnectionError):
            return (await self.reader.readline()).decode().strip()
        return ""


async def wait_until_admitted(connect):
    while await (await connect()).read_reply() != "hello":
        await asyncio.sleep(0.05)


def test_a_peer_at_its_limit_is_rejected_until_it_closes_a_connection(run_scenario):
    async def run_steps(stack):
        connect = start_echo_server(stack, per_peer=2)
        clients = [await connect(), await connect()]
        assert [await client.read_reply() for client in clients] == ["hello", "hello"]
        assert await (await connect()).read_reply() == "one address may have at most 2 connections to this port"
        assert await (await connect(host=2)).read_reply() == "hello"
        clients[0].writer.close()
        await wait_until_admitted(connect)

    run_scenario(run_steps)


def test_a_full_server_evicts_from_the_largest_peer_for_a_new_peer(run_scenario):
    async def run_steps(stack):
        connect = start_echo_server(stack, limiter=ConnectionLimiter(3 * MIN_CONNECTIONS_PER_PEER))
        first_peer_clients = [await connect() for _ in range(3 * MIN_CONNECTIONS_PER_PEER)]
        limit_message = f"the server has reached its limit of {3 * MIN_CONNECTIONS_PER_PEER} connections"
        assert await (await connect()).read_reply() == limit_message
        other_peer_clients = [await connect(host=host) for host in (2, 3) for _ in range(MIN_CONNECTIONS_PER_PEER)]
        assert {await client.read_reply() for client in other_peer_clients} == {"hello"}
        assert [await client.read_reply() for client in first_peer_clients] == ["hello"] * MIN_CONNECTIONS_PER_PEER + [
            ""
        ] * 2 * MIN_CONNECTIONS_PER_PEER
        assert await (await connect(host=4)).read_reply() == limit_message

    run_scenario(run_steps)


def test_a_connection_counts_before_its_handshake_and_not_after_that_fails(run_scenario):
    async def run_steps(stack):
        connect = start_echo_server(stack, per_peer=1, tls=create_server_tls())
        connect_with_tls = functools.partial(
            connect, ssl=ssl.create_default_context(cadata=KEYS.ca), server_hostname="localhost"
        )
        plain = await connect()
        assert "at most 1 connections" in await (await connect_with_tls()).read_reply()
        plain.writer.write(b"this is not TLS\n")
        await wait_until_admitted(connect_with_tls)

    run_scenario(run_steps)


@pytest.mark.skipif(sys.platform != "linux", reason="POLLRDHUP exists only on Linux")
def test_no_handshake_starts_for_a_connection_closed_in_the_backlog(run_scenario):
    async def run_steps(stack):
        tls, client_tls = create_server_tls(), ssl.create_default_context(cadata=KEYS.ca)
        server_names = []
        tls.sni_callback = lambda _, name, __: server_names.append(name)
        listener = stack.enter_context(contextlib.closing(Listener(EchoProtocol, "127.0.0.1", 0, tls=tls)))
        hello = ssl.MemoryBIO()
        with contextlib.suppress(ssl.SSLWantReadError):
            client_tls.wrap_bio(ssl.MemoryBIO(), hello, server_hostname="gone").do_handshake()
        first_bytes = hello.read()
        for _ in range(50):  # blocks the event loop, so that these stay in the backlog
            with socket.create_connection(("127.0.0.1", listener.port)) as abandoned:
                abandoned.sendall(first_bytes)
        client = await EchoClient.connect(stack, listener.port, ssl=client_tls, server_hostname="localhost")
        assert await client.read_reply() == "hello"
        assert server_names == ["localhost"]

    run_scenario(run_steps)


def test_open_rejections_are_limited(run_scenario, monkeypatch):
    monkeypatch.setattr(listener_module, "MAX_OPEN_REJECTIONS", 1)
    monkeypatch.setattr(listener_module, "REJECTION_TIMEOUT_SECONDS", 30)

    async def run_steps(stack):
        connect = start_echo_server(stack, per_peer=0)
        assert [bool(await (await connect()).read_reply()) for _ in range(2)] == [True, False]

    run_scenario(run_steps)


def test_an_http_client_gets_a_retriable_rejection(run_scenario):
    async def handle_request(_):
        return web.json_response("hello")

    async def run_steps(stack):
        application = web.Application()
        application.router.add_post("/", handle_request)
        server = listener_module.serve_http(
            web.AppRunner(application), "127.0.0.1", 0, per_peer=1, tls=create_server_tls()
        )
        url = f"https://localhost:{(await stack.enter_async_context(server)).port}"
        first, second = (stack.enter_context(contextlib.closing(Endpoint(url, "", KEYS.ca))) for _ in range(2))
        assert await asyncio.to_thread(first.call, "POST", "/") == "hello"
        with pytest.raises(HttpError, match=r"at most 1 connections to this port \(HTTP 429\)"):
            await asyncio.to_thread(second.call, "POST", "/", "x" * 1_000_000)

    run_scenario(run_steps)


def test_the_open_files_limit_is_raised_and_bounds_the_connections():
    program = """
import json, resource
from kyarn.server import listener
resource.setrlimit(resource.RLIMIT_NOFILE, (100, 1000))
print(json.dumps([listener._get_process_limiter()._max_connections, resource.getrlimit(resource.RLIMIT_NOFILE)]))
"""
    assert json.loads(subprocess.check_output([sys.executable, "-c", program])) == [750, [1000, 1000]]
