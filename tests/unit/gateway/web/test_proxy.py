import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server

from tests.unit.gateway.fakes import build_attempt, build_numbered_application, format_id
from tests.unit.gateway.web.constants import APPS, AUTHORIZED


@pytest.mark.parametrize(
    ("url", "link"),
    [
        ("javascript://x/%0aalert(1)", None),
        ("javascript:alert(1)", None),
        ("http://[", None),
        ("history.test:18080/app", "http://history.test:18080/app"),
    ],
)
async def test_a_tracking_url_outside_the_masters_pod_is_linked_only_if_it_is_http(send_request, watches, url, link):
    watches.send_event("applications", "ADDED", build_numbered_application(1, trackingUrl=url))
    watches.send_event("appattempts", "ADDED", build_attempt(1))
    assert (await send_request(f"/ui/apps/{format_id(1)}")).json["page"] == link


async def test_a_proxy_link_reaches_only_its_masters_pod(send_request, client, watches):
    async def serve_page(request):
        log = "http://10.0.0.7:1234/node/containerlogs/c/u"
        return web.Response(
            text=f"{request.path_qs} {request.headers.get('Authorization')} {log}", content_type="text/html"
        )

    master, forwarded_targets = web.Application(), []
    master.router.add_get("/{path:.*}", serve_page)
    watches.send_event(
        "applications",
        "ADDED",
        *(build_numbered_application(number, trackingUrl=f"http://10.0.0.{number}:4040") for number in (1, 2)),
    )
    watches.send_event("appattempts", "ADDED", build_attempt(1), build_attempt(2))
    async with Server(master) as server:

        @contextmanager
        def forward(*target):
            forwarded_targets.append(target)
            with socket.create_connection((server.host, server.port)) as connection:
                yield connection

        client.cluster.forward = forward
        host = urlsplit((await send_request(f"/ui/apps/{format_id(1)}")).json["page"]).netloc
        reply = await send_request(f"/proxy/{format_id(1)}/jobs/?id=1", headers=AUTHORIZED | {"Host": host})
        assert reply.text == f"/jobs/?id=1 None http://127.0.0.1:{reply.port}/node/containerlogs/c/u"
        assert (await send_request(APPS, headers=AUTHORIZED | {"Host": host})).text.startswith(APPS)
        assert (await send_request("/", headers={"Host": host.replace("-1-", "-2-")})).status == 403
        assert (await send_request("/", "POST", headers={"Host": host, "Sec-Fetch-Site": "cross-site"})).status == 403
        watches.send_event(
            "applications", "MODIFIED", build_numbered_application(1, trackingUrl="http://elsewhere.test:4040")
        )
        assert (await send_request("/", headers={"Host": host})).status == 404
    assert forwarded_targets == [("team", "pod-1", 4040)] * 2
