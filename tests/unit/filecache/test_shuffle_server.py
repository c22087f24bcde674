"""The shuffle without a JVM: a sidecar uploads map output, a reducer fetches it, the operator deletes it."""

import asyncio
import base64
import hmac
import shutil
import ssl
import struct
import time
import zlib
from types import SimpleNamespace

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from hypothesis import given
from hypothesis import strategies as st
from yarl import URL

from kyarn import tokens
from kyarn.api.settings import Settings
from kyarn.endpoint import Endpoint, HttpError
from kyarn.filecache.map_outputs import MAX_SECRETS_PER_APPLICATION, MapOutputStore
from kyarn.filecache.shuffle_server import ShuffleServer
from kyarn.hadoop.shuffle import JobToken
from kyarn.hadoop.writable import WritableReader, encode_text, encode_vint
from kyarn.manager.controllers.shuffle_cleanup import ShuffleCleanupController
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys
from kyarn.manager.state.context import RMContext
from kyarn.sidecar.hadoop import map_output_upload as sidecar

GENERATION = KeyGeneration.create(None, 0, "")
KEY = GENERATION.derive_token_key("cache")
JOB = "job_1700000000000_0007"
FIRST_MAP, SECOND_MAP = (f"attempt_1700000000000_0007_m_00000{index}_0" for index in range(2))
LARGE_SIZE = 1 << 30


def build_job_token(secret):
    return base64.b64encode(
        encode_text(encode_text(JOB.encode())) + encode_text(secret) + encode_text(b"mapreduce.job") + encode_text(b"")
    ).decode()


def sign_message(secret, message):
    return base64.b64encode(hmac.digest(secret, message.encode(), "sha1")).decode()


def write_map(directory, name, parts):
    (directory / name).mkdir(parents=True)
    offsets = [sum(map(len, parts[:index])) for index in range(len(parts))]
    records = b"".join(
        struct.pack(">3q", offset, 2 * len(part), len(part)) for offset, part in zip(offsets, parts, strict=True)
    )
    (directory / name / "file.out").write_bytes(b"".join(parts))
    (directory / name / "file.out.index").write_bytes(records + struct.pack(">q", zlib.crc32(records)))


class ShuffleNode:
    def __init__(self, directory, session):
        self.disk, self.output, self.session = directory / "disk", directory / "run/output", session
        self.servers = []

    async def start(self, limit=LARGE_SIZE, upload_timeout_seconds=0.0):
        await self.close()
        self.outputs = MapOutputStore(self.disk, limit)
        self.service = ShuffleServer(self.outputs, lambda: KEY, upload_timeout_seconds)
        application = web.Application()
        application.add_routes(self.service.build_routes())
        self.servers = [TestServer(application), TestServer(self.service.build_reducer_application())]
        for server in self.servers:
            await server.start_server()
        self.url = f"http://127.0.0.1:{self.servers[0].port}"

    async def close(self):
        for server in self.servers:
            await server.close()

    def create_endpoint(self, app="app"):
        return Endpoint(self.url, tokens.sign_token(KEY, {"ns": "ns", "app": app}, time.time() + 600))

    async def upload_maps(self, app="app", secret=b"secret", **maps):
        for name, parts in maps.items():
            write_map(self.output, name, parts)
        cache = self.create_endpoint(app)
        try:
            await asyncio.to_thread(sidecar.upload_map_outputs, cache, self.output, build_job_token(secret))
        finally:
            cache.close()
            shutil.rmtree(self.output, ignore_errors=True)

    async def fetch(self, *maps, reducer=0, secret=b"secret", **headers):
        """Each map's partition, or the HTTP status of an error."""
        port, target = self.servers[1].port, f"/mapOutput?job={JOB}&reduce={reducer}&map={','.join(maps)}"
        headers = {
            "name": "mapreduce",
            "version": "1.0.0",
            "UrlHash": sign_message(secret, f"{port}{target}"),
            **headers,
        }
        async with self.session.get(URL(f"http://127.0.0.1:{port}{target}", encoded=True), headers=headers) as response:
            if response.status != 200:
                return response.status
            assert response.headers["ReplyHash"] == sign_message(secret, headers["UrlHash"])
            reader, parts = WritableReader(await response.read() + encode_text(b"")), {}
        while name := reader.read_text().decode():
            stored, raw, number = reader.read_vint(), reader.read_vint(), reader.read_vint()
            assert (raw, number) == (2 * stored, reducer)
            parts[name] = reader.read_bytes(stored)
        return parts

    def list_files(self):
        return [path for path in self.disk.rglob("*") if path.is_file()]


@pytest.fixture
async def node(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=LARGE_SIZE, free=LARGE_SIZE))
    async with aiohttp.ClientSession() as session:
        node = ShuffleNode(tmp_path, session)
        await node.start()
        yield node
        await node.close()


async def wait_until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def test_each_reducer_gets_its_own_part_also_after_a_restart(node):
    large = bytes(range(256)) * 5000
    await node.upload_maps(**{FIRST_MAP: [b"a0", large, b""], SECOND_MAP: [b"b0", b"b1", b"b2"]})
    assert await node.fetch(FIRST_MAP, SECOND_MAP) == {FIRST_MAP: b"a0", SECOND_MAP: b"b0"}
    await node.start()
    assert await node.fetch(FIRST_MAP, SECOND_MAP, reducer=1) == {FIRST_MAP: large, SECOND_MAP: b"b1"}
    assert await node.fetch(FIRST_MAP, reducer=2) == {FIRST_MAP: b""}
    assert await node.fetch(FIRST_MAP, reducer=3) == {}


async def test_an_early_fetch_waits_for_the_upload(node):
    await node.start(upload_timeout_seconds=60)
    fetch = asyncio.create_task(node.fetch(FIRST_MAP, SECOND_MAP))
    await wait_until(lambda: node.service._waiting_count)
    await node.upload_maps(**{FIRST_MAP: [b"a"]})
    await node.upload_maps(**{SECOND_MAP: [b"b"]})
    assert await fetch == {FIRST_MAP: b"a", SECOND_MAP: b"b"}


async def test_an_upload_in_progress_is_distinguished_from_lost_output(node):
    await node.upload_maps(**{FIRST_MAP: [b"a"]})
    with pytest.raises(ConnectionError), node.outputs.receive_file("app", JobToken(JOB, b"secret"), SECOND_MAP, 1, 30):  # noqa: PT012
        assert await node.fetch(FIRST_MAP, SECOND_MAP) == 429
        raise ConnectionError
    assert await node.fetch(FIRST_MAP, SECOND_MAP) == {FIRST_MAP: b"a"}
    assert len(node.list_files()) == 1


async def test_an_application_that_uses_another_ones_job_id_neither_reads_nor_replaces_its_output(node):
    await node.upload_maps("other", b"other secret", **{FIRST_MAP: [b"before"]})
    await node.upload_maps(**{FIRST_MAP: [b"mine"], SECOND_MAP: [b"mine too"]})
    await node.upload_maps("other", b"third secret", **{FIRST_MAP: [b"after"]})
    assert await node.fetch(FIRST_MAP, SECOND_MAP) == {FIRST_MAP: b"mine", SECOND_MAP: b"mine too"}
    assert await node.fetch(FIRST_MAP, SECOND_MAP, secret=b"other secret") == {FIRST_MAP: b"before"}
    assert await node.fetch(FIRST_MAP, secret=b"a guess") == 401


async def test_bad_requests_are_rejected(node):
    await node.upload_maps(**{FIRST_MAP: [b"a"]})
    assert await node.fetch(FIRST_MAP, version="2.0.0") == 400
    assert await node.fetch(f"../{FIRST_MAP}") == 400
    assert await node.fetch(FIRST_MAP, reducer=-1) == 400
    assert await node.fetch(FIRST_MAP, UrlHash="") == 401
    with pytest.raises(OSError, match="no usable secret"):
        await node.upload_maps(secret=b"", **{SECOND_MAP: [b"b"]})
    with pytest.raises(HttpError, match="not the operator's"):
        await asyncio.to_thread(node.create_endpoint().call, "POST", "/v1/shuffle", {"ended": ["app"]})
    with pytest.raises(HttpError, match="401"):
        await asyncio.to_thread(Endpoint(node.url, "forged").call, "PUT", f"/v1/shuffle/{SECOND_MAP}?reducers=0", {})
    assert await node.fetch(FIRST_MAP, SECOND_MAP) == {FIRST_MAP: b"a"}


async def test_only_finished_maps_are_uploaded(node):
    await node.upload_maps()
    write_map(node.output, FIRST_MAP, [b"a", b"b"])
    index = node.output / FIRST_MAP / "file.out.index"
    index.write_bytes(index.read_bytes()[:32])
    (node.output / SECOND_MAP).mkdir()
    write_map(node.output, SECOND_MAP.replace("_m_", "_r_"), [b"a reducer's"])
    await node.upload_maps()
    assert node.list_files() == []


async def test_a_link_to_the_sidecars_files_is_not_followed(node, tmp_path):
    (tmp_path / "token").write_text("the sidecar's own")
    write_map(node.output, FIRST_MAP, [b"a"])
    (node.output / FIRST_MAP / "file.out").unlink()
    (node.output / FIRST_MAP / "file.out").symlink_to(tmp_path / "token")
    with pytest.raises(OSError, match="symbolic links"):
        await node.upload_maps()
    assert node.list_files() == []


async def test_past_a_limit_new_output_is_rejected_and_the_old_is_kept(node, monkeypatch):
    await node.upload_maps(**{FIRST_MAP: [b"a" * 10_000]})
    await node.start(limit=20_000)
    with pytest.raises(OSError, match=r"cache\.shuffleSize"):
        await node.upload_maps(**{SECOND_MAP: [b"b" * 10_000]})
    await node.start()
    for number in range(MAX_SECRETS_PER_APPLICATION - 1):
        await node.upload_maps(secret=b"%d" % number, **{FIRST_MAP: [b"c"]})
    with pytest.raises(OSError, match="jobs at most"):
        await node.upload_maps(secret=b"one more", **{FIRST_MAP: [b"c"]})
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=LARGE_SIZE, free=LARGE_SIZE // 20))
    with pytest.raises(OSError, match="disk would be free"):
        await node.upload_maps(**{SECOND_MAP: [b"b"]})
    assert await node.fetch(FIRST_MAP, SECOND_MAP) == {FIRST_MAP: b"a" * 10_000}


async def test_an_unreachable_cache_is_reported(node, monkeypatch):
    monkeypatch.setattr(sidecar, "RETRY_TIMEOUT_SECONDS", 0)
    await node.close()
    with pytest.raises(OSError, match="cannot be reached"):
        await node.upload_maps(**{FIRST_MAP: [b"a"]})


def create_context():
    return RMContext(settings=Settings(image="kyarn"), keys=SigningKeys((GENERATION,), 1, 1))


async def test_output_is_deleted_when_its_application_has_ended_or_is_deleted(node):
    context = create_context()
    context.apps = {"running": SimpleNamespace(ended=False), "ended": SimpleNamespace(ended=True)}
    for app in "running", "ended", "deleted":
        await node.upload_maps(app, app.encode(), **{FIRST_MAP: [b"a"]})
    await ShuffleCleanupController(context).remove_ended_output(node.session, node.url)
    assert [await node.fetch(FIRST_MAP, secret=secret) for secret in (b"running", b"ended", b"deleted")] == [
        {FIRST_MAP: b"a"},
        401,
        401,
    ]
    assert len(node.list_files()) == 1


async def test_cleanup_continues_after_a_rotation_drops_the_first_ca(node):
    context = create_context()
    shuffles = ShuffleCleanupController(context)
    for generation in GENERATION, KeyGeneration.create(None, 1, "").model_copy(update={"seed": GENERATION.seed}):
        context.keys = SigningKeys((generation,), 1, 1)
        tls, application = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), web.Application()
        context.keys.load_server_certificate(tls, context.settings.get_service_host("kyarn-cache"))
        application.add_routes(node.service.build_routes())
        node.servers.append(server := TestServer(application))
        await server.start_server(ssl=tls)
        await node.upload_maps("deleted", **{FIRST_MAP: [b"a"]})
        await shuffles.remove_ended_output(node.session, f"https://127.0.0.1:{server.port}")
        assert node.list_files() == []


def test_only_the_caches_of_kyarns_own_namespace_are_announced():
    context = create_context()
    shuffles = ShuffleCleanupController(context)
    endpoints = [
        {"nodeName": "a", "addresses": ["10.0.0.2"]},
        {"nodeName": "a", "addresses": ["10.0.0.1"], "conditions": {"terminating": True}},
    ]
    shuffles.on_endpoints_update(
        {"metadata": {"namespace": context.settings.namespace, "uid": "1"}, "endpoints": endpoints}
    )
    foreign = [{"nodeName": "a", "addresses": ["10.0.0.3"]}]
    shuffles.on_endpoints_update({"metadata": {"namespace": "tenant", "uid": "2"}, "endpoints": foreign})
    assert context.shuffle_hosts == {"a": "10.0.0.2"}
    shuffles.on_endpoints_delete("1")
    assert context.shuffle_hosts == {}


@pytest.mark.parametrize(("value", "encoded"), [(127, "7f"), (-112, "90"), (128, "8f80"), (-300, "86012b")])
def test_vints_match_hadoops_encoding(value, encoded):
    assert encode_vint(value).hex() == encoded


@given(st.integers(-(1 << 63), (1 << 63) - 1))
def test_a_vint_round_trips(value):
    assert WritableReader(encode_vint(value)).read_vint() == value
