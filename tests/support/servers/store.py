"""The real store on a loopback port, in a thread, with its own key for signing tokens."""

import asyncio
import threading

from aiohttp import web

from kyarn import tokens
from kyarn.api.ids import ApplicationId, AttemptId, ContainerId
from kyarn.endpoint import Endpoint
from kyarn.store import chunk_format
from kyarn.store.client import StoreClient
from kyarn.store.server import ownership, retention, routes
from kyarn.store.server.catalog import Catalog
from kyarn.store.server.object_storage import ObjectStorage

KEY = b"a key for tests"
APPLICATION_UID = "app-uid"
INSTALLATION = ownership.Installation("installation-uid", {"ns-uid": "team"})
APPLICATION_ID = ApplicationId(1700000000000, 1)


def format_container_id(number, attempt=1):
    return str(ContainerId(AttemptId(APPLICATION_ID, attempt), 1, number))


def build_chunk(*writes, **fields):
    """Each write is (container number, file, offset, bytes). The keywords go into every container's record."""
    builder = chunk_format.ChunkBuilder("node-1")
    for number, name, offset, data in writes:
        builder.set_container(
            {"id": format_container_id(number), "master": number == 1, "label": None, "started": 1.0, **fields}
        )
        builder.add_data(format_container_id(number), name, offset, data)
    return builder.build()


class StoreServer:
    """`location` is a directory or a URL. `interceptor`, if set, is awaited with each request and its handler."""

    def __init__(self, location, quota=1 << 30):
        self.location = location if isinstance(location, str) else location.as_uri()
        self.quota = quota
        self.port = 0
        self.requests = []
        self.interceptor = None
        self._endpoints = []
        self._runner = None

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self.start()
        return self

    def __exit__(self, *_):
        for endpoint in self._endpoints:
            endpoint.close()
        self.stop()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def start(self):
        """Starts with an empty catalog, on the same port as before."""

        @web.middleware
        async def intercept_request(request, handler):
            self.requests.append((request.method, request.path))
            return await (self.interceptor(request, handler) if self.interceptor else handler(request))

        async def start_server():
            self.objects = ObjectStorage(self.location)
            self.objects.remove_staged_files()
            self.catalog = Catalog(self.objects, self.quota)
            app = routes.build_application(self.catalog, lambda: KEY)
            app.middlewares.append(intercept_request)
            self._runner = web.AppRunner(app, shutdown_timeout=0.1)
            await self._runner.setup()
            await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
            self.port = self._runner.addresses[0][1]

        self.run(start_server())

    def stop(self):
        if self._runner:
            self.run(self._runner.cleanup())
            self._runner = None

    def restart(self):
        self.stop()
        self.start()

    def create_endpoint(
        self, can="run", ns="ns-uid", app=APPLICATION_UID, name="demo", id=str(APPLICATION_ID), created=1
    ):
        claims = {"ns": ns, "can": can}
        if can == "run":
            claims |= {"app": app, "name": name, "id": id, "created": created}
        self._endpoints.append(Endpoint(f"http://127.0.0.1:{self.port}", tokens.sign_token(KEY, claims, None)))
        return self._endpoints[-1]

    def create_client(self, can="read", **claims):
        return StoreClient(self.create_endpoint(can, **claims))

    def put_chunk(self, number, body, slot="slot", **claims):
        """Sends a log chunk, as a sidecar does."""
        endpoint = self.create_endpoint(**claims)
        with endpoint.request("PUT", f"/v1/applications/self/logs/{slot}/{number}", body=body) as response:
            response.read()
        endpoint.close()

    def read_logs(self, app=APPLICATION_UID, *arguments, **options):
        """The stored bytes, by (container number, file)."""
        pieces_by_file = {}
        for piece in self.create_client().logs(app, *arguments, **options):
            pieces_by_file.setdefault((ContainerId.parse(piece.container.id).number, piece.file), []).append(piece.data)
        return {key: b"".join(parts) for key, parts in pieces_by_file.items()}

    def list_keys(self):
        async def scan_keys():
            return sorted([object_info.key async for object_info in self.objects.scan("v1")])

        return self.run(scan_keys())

    def apply_retention(self, now, *, applications=(), uploads=(), retention_seconds=100, installation=INSTALLATION):
        references = retention.LiveReferences(set(applications), set(uploads))
        self.run(retention.apply_retention(self.catalog, installation, references, now, retention_seconds))
