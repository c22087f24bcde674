"""A simulated built-in master: its calls for a task that never ends, without the SDK's two threads for each."""

import asyncio
import collections
import contextlib
import functools
import ssl

import aiohttp

from bench.simulation import network
from kyarn.api import amrm, constants
from kyarn.api.constants import Json

TASK = "work"
INSTANCES = 2
RETRY_SECONDS = 0.5
"""The SDK's retry interval while the operator is unavailable."""


class _NotRegisteredError(Exception):
    pass


@functools.cache
def _create_tls_context(ca: str) -> ssl.SSLContext:
    return ssl.create_default_context(cadata=ca)


async def _call_operator(session: aiohttp.ClientSession, path: str, body: Json) -> Json:
    while True:
        with contextlib.suppress(aiohttp.ClientError, OSError):
            async with session.post(f"/v1/{path}", json=body) as response:
                reply: Json = await response.json()
            if response.ok:
                return reply
            if reply["exception"] == "ApplicationMasterNotRegisteredException":
                raise _NotRegisteredError
            assert reply["exception"] == "RetriableException", f"{path} was rejected: {reply}"
        await asyncio.sleep(RETRY_SECONDS)


async def _run_allocate_loop(session: aiohttp.ClientSession, held: list[str]) -> None:
    request_fields: Json = {"asks": [{"count": INSTANCES - len(held), "profile": constants.TASK_PROFILE_PREFIX + TASK}]}
    response_id = 0
    while True:
        reply = await _call_operator(
            session, "allocate", {"responseId": response_id, "waitSeconds": amrm.MAX_WAIT_SECONDS} | request_fields
        )
        assert not reply["completed"], f"a container was lost: {reply['completed']}"
        response_id, request_fields = reply["responseId"], {}
        if granted := [container["id"] for container in reply["allocated"]]:
            held += granted
            await _call_operator(
                session, "containers/start", {"containers": [{"id": container_id} for container_id in granted]}
            )
            request_fields = {
                "progress": 0,
                "summary": {"tasks": [{"name": TASK, "total": INSTANCES, "running": len(held)}]},
            }


async def run(access: Json, ca: str, counts: collections.Counter[str]) -> None:
    connector = network.Connector(ssl=_create_tls_context(ca))
    held: list[str] = access.get("held", [])  # a copy starts with its containers
    headers = {constants.TOKEN_HEADER: access["token"]}
    async with aiohttp.ClientSession(access["url"], connector=connector, headers=headers) as session:
        while True:
            await _call_operator(session, "register", {"containers": held, "started": held})
            counts["register"] += 1
            try:
                await _run_allocate_loop(session, held)
            except _NotRegisteredError:
                continue
