"""The sidecar's connection, against an operator that is slow or unresponsive."""

import asyncio
import contextlib
import json
import ssl
import types

import pytest

from kyarn.manager.security import certificates
from kyarn.sidecar import operator_connection

HOST = "127.0.0.1"
SLOW_REPLY_SECONDS = 0.3


class FakeResourceTracker:
    def __init__(self, tls):
        self.tls = tls
        self.delays = {"handshake": 0, "welcome": 0, "pong": 0}
        self.connections = set()
        self.tickets = []

    async def handle_connection(self, reader, writer):
        self.connections.add(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError):
            writer.transport.pause_reading()
            await asyncio.sleep(self.delays["handshake"])
            await writer.start_tls(self.tls)
            async for line in reader:
                message = json.loads(line)
                if "token" in message:
                    self.tickets.append(message["ticket"])
                if reply_type := {None: "welcome", "ping": "pong"}.get(message.get("type")):
                    await asyncio.sleep(self.delays[reply_type])
                    writer.write(json.dumps({"type": reply_type, "ticket": "issued-ticket"}).encode() + b"\n")


@pytest.fixture
async def operator_and_commands(tmp_path, monkeypatch):
    """A fake operator, and a queue of the commands that a sidecar has received from it."""
    for name in "MIN_REPLY_TIMEOUT_SECONDS", "HANDSHAKE_EXTRA_SECONDS", "SHORT_OUTAGE_BACKOFF_SECONDS":
        monkeypatch.setattr(operator_connection, name, 0.05)
    ca = certificates.create_authority()
    (identity := tmp_path / "identity").write_bytes(b"".join(certificates.issue_server_certificate(ca, HOST)))
    (token := tmp_path / "token").write_text("token")
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(identity)
    operator, commands = FakeResourceTracker(tls), asyncio.Queue()
    async with await asyncio.start_server(operator.handle_connection, HOST, 0) as server:
        address = f"{HOST}:{server.sockets[0].getsockname()[1]}"
        environ = {"KYARN_CA": ca.certificate.decode(), "KYARN_OPERATOR": address, "KYARN_POD_TOKEN": str(token)}
        connection = operator_connection.OperatorConnection(environ)
        connection.handler = types.SimpleNamespace(build_status=lambda is_full: {}, handle_command=commands.put_nowait)
        connection.ping_interval_seconds = 0.01
        connection_task = asyncio.create_task(connection.run())
        yield operator, commands
        for task in connection_task, *operator.connections:
            task.cancel()


@pytest.mark.parametrize("step", ["handshake", "welcome", "pong"])
async def test_timeout_grows_until_slow_operator_is_reached(operator_and_commands, step):
    operator, commands = operator_and_commands
    operator.delays[step] = SLOW_REPLY_SECONDS
    async with asyncio.timeout(30):
        assert [(await commands.get())["type"] for _ in range(2)] == ["pong"] * 2


async def test_reconnects_with_ticket_after_ping_timeout(operator_and_commands):
    operator, commands = operator_and_commands
    async with asyncio.timeout(30):
        await commands.get()
        operator.delays["pong"], connection_count = 3600, len(operator.connections)
        while len(operator.connections) == connection_count:
            await asyncio.sleep(0.01)
        operator.delays["pong"] = 0
        while not commands.empty():
            commands.get_nowait()
        await commands.get()
    assert (operator.tickets[0], operator.tickets[-1]) == (None, "issued-ticket")


async def test_pings_while_commands_keep_arriving():
    sent, reader = asyncio.Queue(), asyncio.StreamReader()
    environ = {"KYARN_CA": certificates.create_authority().certificate.decode()}

    def send_next_command(message=None):
        asyncio.get_running_loop().call_soon(reader.feed_data, b'{"type": "hold"}\n')

    connection = operator_connection.OperatorConnection(environ)
    connection.handler = types.SimpleNamespace(build_status=lambda is_full: {}, handle_command=send_next_command)
    connection.ping_interval_seconds, connection._writer = 1, types.SimpleNamespace(write=sent.put_nowait)
    connection._send_status("status")
    send_next_command()
    receive_task = asyncio.create_task(connection._receive_commands(reader))
    async with asyncio.timeout(30):
        assert [json.loads(await sent.get())["type"] for _ in range(2)] == ["status", "ping"]
    receive_task.cancel()
