"""The slot's NodeManager port, and its proxy to the operator."""

import asyncio
import contextlib
import socket
import subprocess
import sys

import pytest

from kyarn.hadoop import ipc
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Token
from kyarn.hadoop.protocols import NODE_PROTOCOL
from kyarn.sidecar.application_services import ApplicationServices
from kyarn.sidecar.directories import SlotDirectories
from kyarn.sidecar.hadoop import rpc_proxy
from tests.support.hadoop_rpc import HadoopRpcClient
from tests.support.servers.process import find_free_ports

UID = "0b9d7a1c-52f1-4c58-9d3e-6f1f0f6f2a11"


@pytest.fixture
async def services(tmp_path):
    environ = {"KYARN_POD_IP": "127.0.0.1", "KYARN_POD_UID": UID, "KYARN_OPERATOR": "127.0.0.1:1"}
    return ApplicationServices(
        SlotDirectories(tmp_path, tmp_path), environ, "slot", on_log_status=print, publish_status=print
    )


async def test_call_waits_for_assignment_and_for_operator(services):
    async def handle_call(method, request):
        return pb.StopContainersResponse(succeeded_requests=request.container_id)

    (port,) = find_free_ports("127.0.0.1", 1)
    async with await HadoopRpcClient.open(services.port) as wire:
        # The password matches only if the proxy sent the pod's UID to the operator.
        login_task = asyncio.ensure_future(wire.log_in(Token(b"id", UID.encode(), b"")))
        services.apply_assignment({"hadoopUser": "analyst", "hadoopPort": port, "hadoopLaunch": None})
        while not services._rpc_proxy._connection_count:
            await asyncio.sleep(0)
        await asyncio.wait([login_task], timeout=0.05)
        server = await ipc.listen(
            lambda _, pod: ipc.RpcCaller([pod.encode()], NODE_PROTOCOL, handle_call), "127.0.0.1", port
        )
        await login_task
        reply = await wire.call(NODE_PROTOCOL, "stopContainers", container_id=[{"id": 5}])
        server.close()
    assert reply.succeeded_requests[0].id == 5


async def test_native_application_closes_the_port(services):
    services.apply_assignment({"hadoopUser": None})
    with socket.create_server(("", services.port)):
        assert services.hadoop is None


def test_sidecar_does_not_load_protobuf():
    script = (
        "import sys, kyarn.sidecar.main, kyarn.sidecar.hadoop.launch_context, kyarn.sidecar.hadoop.rpc_proxy;"
        " print(*sys.modules)"
    )
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert "kyarn.hadoop.credentials" in loaded and "google.protobuf" not in loaded


class ProxyHarness:
    """A proxy's listener, and a fake operator that moves between loopback addresses and replies with its address."""

    def __init__(self):
        self.lookup_count, self.port = 0, 0
        self.listener = socket.create_server(("127.0.0.1", 0))

    async def start_operator(self, host):
        async def reply_with_host(reader, writer):
            assert await reader.readline() == b"slotuid?\n"
            writer.write(host.encode())
            writer.close()

        self.host, self.operator = host, await asyncio.start_server(reply_with_host, host, self.port)
        self.port = self.operator.sockets[0].getsockname()[1]

    async def send_request(self):
        reader, writer = await asyncio.open_connection(*self.listener.getsockname())
        with contextlib.closing(writer):
            writer.write(b"?\n")
            return (await asyncio.wait_for(reader.read(), 10)).decode()


@pytest.fixture
async def harness(monkeypatch):
    harness, resolve = ProxyHarness(), socket.getaddrinfo

    def count_lookup(host, *rest):
        harness.lookup_count += host == "operator"
        return resolve(harness.host if host == "operator" else host, *rest)

    monkeypatch.setattr(socket, "getaddrinfo", count_lookup)
    await harness.start_operator("127.0.0.1")
    proxy = rpc_proxy.NodeManagerProxy(
        harness.listener, {"KYARN_OPERATOR": "operator:1", "KYARN_POD_UID": "uid"}, harness.port
    )
    with contextlib.closing(await proxy._server):
        yield harness
    harness.operator.close()


async def test_calls_share_one_dns_lookup(harness):
    assert [await harness.send_request() for _ in range(3)] == ["127.0.0.1"] * 3
    assert harness.lookup_count == 1


async def test_failing_address_is_resolved_again(harness):
    await harness.send_request()
    harness.operator.close()
    await harness.start_operator("127.0.0.2")
    assert await harness.send_request() == "127.0.0.2"


async def test_working_address_is_resolved_again_after_ttl(harness, monkeypatch):
    monkeypatch.setattr(rpc_proxy, "ADDRESS_TTL_SECONDS", 0)
    await harness.send_request()
    with contextlib.closing(harness.operator):
        await harness.start_operator("127.0.0.2")
        assert await harness.send_request() == "127.0.0.2"
