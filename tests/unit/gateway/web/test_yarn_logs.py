from types import SimpleNamespace

import aiohttp

from kyarn.gateway.web import yarn_logs
from kyarn.hadoop import configuration
from kyarn.store.models import LogFile, StoredContainer
from tests.unit.gateway.fakes import format_id
from tests.unit.gateway.web.constants import APPS, CONTAINER


async def test_the_yarn_logs_server_serves_only_logs_and_only_under_its_key(service, client, tmp_path):
    stored = StoredContainer(CONTAINER, 1, True, None, "worker", "slot", 0, 1, 0, "", (LogFile("stdout", 5, 0),))
    client.store = lambda: SimpleNamespace(containers=lambda *_: [stored])
    client.locate = lambda _: ("uid", None)
    async with (
        yarn_logs.serve_logs(service, print, "analyst", "127.0.0.1", tmp_path),
        aiohttp.ClientSession() as session,
    ):
        host, key = configuration.read_property_file(tmp_path / "yarn-site.xml")[
            "yarn.resourcemanager.webapp.address"
        ].split("/")

        async def fetch_status(path):
            async with session.get(f"http://{host}{path}") as reply:
                return reply.status

        for path in f"/ws/v1/node/containers/{CONTAINER}/logs", f"{APPS}/{format_id(1)}/appattempts":
            prefixes = f"/{key}", "", f"/{key[:-1]}", "/é"
            assert [await fetch_status(prefix + path) for prefix in prefixes] == [200, 404, 404, 404]
        assert [await fetch_status(f"/{key}{path}") for path in (APPS, "/cluster", "/ui/apps")] == [404] * 3
