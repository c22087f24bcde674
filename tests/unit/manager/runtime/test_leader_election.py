"""Lease renewal while the event loop is blocked. The failover tests cover a change of leader."""

import asyncio
import http.server
import json
import threading
import time

import pytest

from kyarn.kube.async_client import AsyncKubeClient
from kyarn.kube.config import ClusterConfig
from kyarn.manager.runtime import leader_election

type RunningElector = tuple[leader_election.LeaderElector, asyncio.Task[None], list[bytes]]


class LeaseHandler(http.server.BaseHTTPRequestHandler):
    """Has a vacant lease, and accepts every change."""

    def do_GET(self):
        body = json.dumps({"metadata": {"resourceVersion": "1"}, "spec": {}}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_PATCH(self):
        self.server.patches.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.do_GET()


@pytest.fixture
async def leader(monkeypatch):
    monkeypatch.setattr(leader_election, "RENEW_SECONDS", 0.2)
    with http.server.HTTPServer(("127.0.0.1", 0), LeaseHandler) as server:
        server.patches = []
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        kube = AsyncKubeClient(ClusterConfig(f"http://127.0.0.1:{server.server_port}"))
        elector = leader_election.LeaderElector(kube, "system")
        await elector.acquire_lease()
        renewal_task = asyncio.create_task(elector.renew_lease())
        await asyncio.sleep(0.01)
        yield elector, renewal_task, server.patches
        await elector.release_lease()
        await renewal_task
        await kube.close()
        server.shutdown()


def block_event_loop_until(condition):
    deadline = time.monotonic() + 15
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


async def test_the_lease_is_renewed_while_the_event_loop_is_blocked(leader: RunningElector):
    elector, _, patches = leader
    block_event_loop_until(lambda: sum(b"/spec/renewTime" in patch for patch in patches) >= 3)
    assert elector.is_leader()


async def test_an_operator_whose_loop_is_stuck_stops_leading(leader: RunningElector, monkeypatch):
    elector, renewal_task, _ = leader
    monkeypatch.setattr(leader_election, "MAX_LOOP_STALL_SECONDS", 0.3)
    block_event_loop_until(lambda: not elector.is_leader())
    assert await asyncio.wait_for(renewal_task, 15) is None
