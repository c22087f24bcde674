"""The sidecars' port, over loopback, with a fake TokenReview API."""

import asyncio
import json

import pytest

from kyarn.api import amrm, constants
from kyarn.manager.runtime import rate_limiter
from kyarn.manager.services import resource_tracker_service
from tests.support.operator.harness import OperatorHarness


class FakeTokenReviews:
    """A token is its pod's UID."""

    async def create(self, kind, namespace, body):
        user = {"extra": {"authentication.kubernetes.io/pod-uid": [body["spec"]["token"]]}}
        return {"status": {"authenticated": True, "audiences": body["spec"]["audiences"], "user": user}}


@pytest.fixture
def harness():
    harness = OperatorHarness({"master": {"script": "sleep 600"}})
    harness.run_until_stable()
    yield harness
    harness.runner.close()


def count_pongs(harness, *statuses):
    """How many of these pings are answered on one connection of the master's pod."""

    async def run_connection():
        listener = resource_tracker_service.ResourceTrackerService(harness.context, FakeTokenReviews()).listen(
            "127.0.0.1", 0, None
        )
        reader, writer = await asyncio.open_connection("127.0.0.1", listener.port)

        async def send_and_expect(message, message_type):
            writer.write(json.dumps(message).encode() + b"\n")
            while line := await reader.readline():
                if json.loads(line)["type"] == message_type:
                    return True
            return False

        try:
            assert await send_and_expect(
                {"version": constants.SIDECAR_PROTOCOL, "token": harness.master_sidecar.uid, "ticket": None}, "welcome"
            )
            return sum([await send_and_expect(status | {"type": "ping"}, "pong") for status in statuses])
        finally:
            writer.close()
            listener.close()

    return harness.runner.run(asyncio.wait_for(run_connection(), 30))


@pytest.mark.parametrize(
    ("fields", "container_fields"),
    [
        ({"node": ["a"]}, {}),
        ({"host": {}}, {}),
        ({"closed": ["FAILED"]}, {}),
        ({"logs": [{}, ""]}, {}),
        ({}, {"cpuSeconds": float("inf")}),
        ({}, {"memoryBytes": "much"}),
    ],
)
def test_malformed_status_closes_its_connection_and_changes_nothing(harness, fields, container_fields):
    status = harness.master_sidecar.get_status() | fields
    status["containers"][0] |= container_fields
    assert count_pongs(harness, status) == 0
    slot = harness.context.slots[harness.master_sidecar.uid]
    assert (slot.host, slot.node, slot.logs.final_status, slot.container.memory_bytes) == ("10.0.0.1", "node", None, 0)


def test_a_status_may_have_new_fields_and_any_text(harness):
    status = harness.master_sidecar.get_status() | {"new": 1, "logs": ["RUNNING", "cannot read \udcff"]}
    status["containers"][0] |= {"new": 1, "stderr": "\udcff\0"}
    assert count_pongs(harness, status, status) == 2


def test_a_status_may_have_any_priority_that_an_ask_may(harness):
    status = harness.master_sidecar.get_status()
    status["containers"][0]["grant"]["priority"] = amrm.AskMessage(count=1, priority=2**63).priority
    assert count_pongs(harness, status) == 1


def test_pods_node_overrides_the_node_that_the_sidecar_reports(harness):
    name = harness.master_sidecar.name
    harness.pods[name]["spec"]["nodeName"] = "true-node"
    harness.update_pod_status(name, **harness.pods[name]["status"])
    assert count_pongs(harness, harness.master_sidecar.get_status() | {"node": "another"}) == 1
    assert harness.context.slots[harness.master_sidecar.uid].node == "true-node"


def test_sidecar_over_its_rate_limit_is_paused_and_not_disconnected(harness, monkeypatch):
    monkeypatch.setattr(rate_limiter, "BURST_SECONDS", 0)
    harness.context.rate_limiter = rate_limiter.RateLimiter(clock=lambda: 0)
    resume, resumed = resource_tracker_service.SidecarServerProtocol._resume_reading, []
    monkeypatch.setattr(
        resource_tracker_service.SidecarServerProtocol, "_resume_reading", lambda self: resumed.append(resume(self))
    )
    assert count_pongs(harness, *[harness.master_sidecar.get_status()] * 5) == 5
    assert len(resumed) >= 3


def test_a_slot_has_one_connection_even_before_its_first_status(harness):
    async def run_connection():
        listener = resource_tracker_service.ResourceTrackerService(harness.context, FakeTokenReviews()).listen(
            "127.0.0.1", 0, None
        )
        connections = [await asyncio.open_connection("127.0.0.1", listener.port) for _ in range(2)]
        for reader, writer in connections:
            writer.write(
                json.dumps(
                    {"version": constants.SIDECAR_PROTOCOL, "token": harness.master_sidecar.uid, "ticket": None}
                ).encode()
                + b"\n"
            )
            assert b"welcome" in await reader.readline()
        assert await connections[0][0].read() == b""
        for _, writer in connections:
            writer.close()
        listener.close()

    harness.runner.run(asyncio.wait_for(run_connection(), 30))


def authenticate(harness, token, ticket):
    hello = {"version": constants.SIDECAR_PROTOCOL, "token": token, "ticket": ticket}
    return harness.runner.run(
        resource_tracker_service.ResourceTrackerService(harness.context, FakeTokenReviews()).authenticate(hello)
    )


def test_ticket_replaces_the_token_after_a_restart_while_its_pod_exists(harness):
    master = harness.master_sidecar
    _, ticket = authenticate(harness, master.uid, None)
    harness.restart()
    assert authenticate(harness, "unread", ticket) == (harness.context.slots[master.uid], ticket)
    harness.delete_pod(master.name)
    with pytest.raises(resource_tracker_service.AuthenticationError, match="not bound to a slot's pod"):
        authenticate(harness, "unread", ticket)


def test_ticket_signed_with_another_key_is_ignored(harness):
    uid = harness.master_sidecar.uid
    other = harness.context.keys.sign_token("manager", {"pod": uid}, None)
    with pytest.raises(resource_tracker_service.AuthenticationError, match="not bound to a slot's pod"):
        authenticate(harness, "unknown-pod", other)
    assert authenticate(harness, uid, other)[1] != other
