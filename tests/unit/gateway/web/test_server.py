"""The HTTP listener's authentication, static files and error handling."""

import asyncio
import base64
import re

import aiohttp
import pytest

from kyarn.client.errors import Invalid
from kyarn.gateway import commands
from kyarn.gateway.web import server
from tests.unit.gateway.fakes import (
    build_numbered_application,
    format_id,
)
from tests.unit.gateway.web.constants import APPS, AUTHORIZED, CONTAINER, TOKEN


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (AUTHORIZED, 200),
        ({"Authorization": "Basic " + base64.b64encode(b"anyone:secret\n").decode()}, 200),
        (AUTHORIZED | {"Host": "Gateway.Test:8088"}, 200),
        ({}, 401),
        ({"Authorization": "Bearer sécret"}, 401),
        ({"Authorization": "Basic ="}, 401),
        ({"Cookie": f"token={TOKEN}"}, 401),
        (AUTHORIZED | {"Host": "gateway.test:port"}, 400),
        (AUTHORIZED | {"Host": "elsewhere.test"}, 403),
        (AUTHORIZED | {"Host": "1-1-000000000000000000000000.localhost"}, 403),
        (AUTHORIZED | {"Origin": "http://127.0.0.1:1"}, 403),
        (AUTHORIZED | {"Origin": "null"}, 403),
    ],
)
async def test_a_request_needs_the_token_and_an_allowed_host_and_origin(send_request, headers, status):
    reply = await send_request(APPS, headers=headers)
    assert reply.status == status
    assert not {"Set-Cookie", "Access-Control-Allow-Origin"} & set(reply.headers)


async def test_every_route_except_static_files_needs_the_token(send_request, service):
    routes = list(server.build_web_app(service, print, TOKEN, "gateway.test").router.routes())
    protected_routes = [
        route
        for route in routes
        if getattr(route.handler, "__name__", "") != "serve_static_file" and route.method != "HEAD"
    ]
    assert len(protected_routes) > 20
    for route in protected_routes:
        path = re.sub(r"\{\w+\}", "1", route.resource.canonical)
        assert (await send_request(path, route.method.replace("*", "GET"), headers={})).status == 401, path


async def test_only_static_files_are_served_without_the_token(send_request, watches):
    watches.send_event("applications", "ADDED", build_numbered_application(1))
    page = await send_request("/cluster", headers={})
    assert "script-src 'self'" in page.headers["Content-Security-Policy"]
    log = f"/node/containerlogs/{CONTAINER}/user/stdout"
    for path in f"/cluster/app/{format_id(1)}", f"/proxy/{format_id(1)}/", log:
        assert (await send_request(path, headers={"Accept": "text/html"})).text == page.text
    for path in "/ui/apps", f"/ui/apps/{format_id(1)}", "/ui/session", "/ui/queues", "/ws/v1/cluster", log:
        assert (await send_request(path, headers={})).status == 401
    assert (await send_request(f"{APPS}/new-application", "POST", headers={})).status == 401
    assert (await send_request("/static/..%2Fserver.py", headers={})).status == 404


async def test_a_port_in_use_is_reported(send_request, create_gateway):
    port = (await send_request("/cluster")).port
    with pytest.raises(Invalid, match=f"port {port} is in use"):
        await commands.serve_ui(create_gateway(), port, print)


async def test_the_gateway_command_accepts_its_published_http_token(create_gateway, watches, tmp_path):
    messages, address = asyncio.Queue(), ("127.0.0.1", 0)
    publisher = commands.DirectoryPublisher(tmp_path)
    server_task = asyncio.create_task(
        commands.serve_forever(create_gateway(), publisher, *address, address[0], messages.put_nowait, address)
    )
    origin = next(word for word in (await messages.get()).split() if word.startswith("http://")).rstrip(",")
    token = tmp_path / "http-token"
    assert token.stat().st_mode & 0o077 == 0
    async with aiohttp.request("GET", origin + APPS, headers={"Authorization": f"Bearer {token.read_text()}"}) as reply:
        assert await reply.json() == {"apps": {"app": []}}
    server_task.cancel()
    await asyncio.wait([server_task])


async def test_a_value_error_from_a_bug_is_a_server_error(send_request, service, monkeypatch):
    monkeypatch.setattr(service, "get_cluster", lambda: int("not a number"))
    assert (await send_request("/ws/v1/cluster/nodes")).status == 500
