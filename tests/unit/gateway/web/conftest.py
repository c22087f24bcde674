import json
from types import SimpleNamespace

import aiohttp
import pytest

from tests.unit.gateway.web.constants import AUTHORIZED, TOKEN


@pytest.fixture
async def send_request(create_gateway, watches):
    async with (
        create_gateway().serve_http("127.0.0.1", 0, advertised_host="gateway.test", token=TOKEN) as port,
        aiohttp.ClientSession(f"http://127.0.0.1:{port}") as session,
    ):

        async def send(path, method="GET", headers=AUTHORIZED, **options):
            async with session.request(method, path, headers=headers, allow_redirects=False, **options) as reply:
                text = await reply.text()
                data = json.loads(text) if reply.content_type == "application/json" else None
                return SimpleNamespace(status=reply.status, headers=reply.headers, text=text, json=data, port=port)

        yield send
