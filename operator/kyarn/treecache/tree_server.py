"""The tree cache's HTTP API, in addition to that of `filecache.lease_server`. No tree is shared between namespaces.

PUT /v1/trees/<file>?type&pattern&fileName&environment&checksum     unpacks the body, and ends its lease
PUT /v1/views/<pod UID>    {link name: <file> or ""}                replaces the pod's view
"""

import asyncio
import collections
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import cachetools
from aiohttp import web
from pydantic import TypeAdapter

from kyarn.api import constants
from kyarn.filecache.lease_server import (
    FILE_PATH_PATTERN,
    FileKey,
    LeaseServer,
    build_file_key,
    get_body_size,
    read_body,
    verify_sidecar_token,
)
from kyarn.filecache.lru_cache import REJECTION_TTL_SECONDS
from kyarn.sidecar.environments import relocate_environment
from kyarn.sidecar.localizer import LocalizationError, disk
from kyarn.sidecar.localizer.archives import unpack_archive
from kyarn.sidecar.localizer.download_batch import DownloadBatch
from kyarn.sidecar.localizer.local_resource import LocalizableResource, normalize_link_name
from kyarn.sidecar.localizer.work_tree import check_link_names
from kyarn.treecache.pod_views import PodViews
from kyarn.treecache.tree_store import Tree, TreeStore, measure_overhead

CONCURRENT_UPLOADS = 2
"""For each namespace. An upload is not charged to its namespace until it is unpacked."""
MAX_VIEW_BYTES = 4 << 20
_MAX_REJECTIONS = 4096
_MAX_CHECKSUM_LENGTH = 64
_VIEW_ADAPTER = TypeAdapter(dict[str, str])


def _build_tree(tree: Tree, upload: Path, options: Mapping[str, str], max_bytes: int) -> int:
    """Turns the uploaded source into `tree.path`, and returns the bytes to charge."""
    if options["type"] == "File":
        size = upload.rename(tree.path).stat().st_size
    else:
        file = {"name": "tree", "mounted": options["fileName"], "type": options["type"], "pattern": options["pattern"]}
        batch = DownloadBatch(threading.Event())
        size = unpack_archive(upload, tree.path, LocalizableResource.from_json(file), batch, max_bytes)
        upload.unlink()
    if name := options["environment"]:
        relocate_environment(tree.path, Path(constants.TREES_DIR, name), Path(constants.WORK_DIR, "run"), name)
    return size + measure_overhead(tree.directory)


async def _remove_trees(trees: Iterable[Tree]) -> None:
    for tree in trees:
        await asyncio.to_thread(disk.remove_tree, tree.directory)


def _restrict_to_namespace(key: FileKey) -> FileKey:
    return key._replace(name=f"{key.namespace} {key.name}")


class TreeServer(LeaseServer):
    expiry_interval_seconds = 10.0

    def __init__(
        self,
        store: TreeStore,
        views: PodViews,
        get_token_keys: Callable[[], bytes],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        super().__init__(get_token_keys, clock)
        self._store = store
        self._views = views
        # So that the pods that wait for a rejected tree download it concurrently, and not in turn.
        self._rejected_names = cachetools.TTLCache[str, None](_MAX_REJECTIONS, REJECTION_TTL_SECONDS, clock)
        self._upload_limits: dict[str, asyncio.Semaphore] = collections.defaultdict(
            lambda: asyncio.Semaphore(CONCURRENT_UPLOADS)
        )

    def build_application(self) -> web.Application:
        app = super().build_application()
        app.router.add_put(f"/v1/trees/{FILE_PATH_PATTERN}", self._put_tree)
        app.router.add_put("/v1/views/{pod:[-0-9a-z]{1,64}}", self._put_view)
        return app

    def _parse_file_key(self, request: web.Request) -> FileKey:
        return _restrict_to_namespace(super()._parse_file_key(request))

    def _look_up(self, key: FileKey) -> dict[str, str] | None:
        tree = self._store.get_and_touch(key.name, self._clock())
        return {"checksum": tree.checksum} if tree else None

    def _can_store(self, key: FileKey, size: int) -> bool:
        return key.name not in self._rejected_names and self._store.can_fit(size)

    async def _expire_entries(self) -> None:
        await self._views.remove_ended()
        await _remove_trees(self._store.expire(self._clock()))

    async def _put_tree(self, request: web.Request) -> web.Response:
        key = self._parse_file_key(request)
        tree = Tree(
            directory=self._store.directory / os.urandom(16).hex(),
            namespace=key.namespace,
            checksum=request.query.get("checksum", "")[:_MAX_CHECKSUM_LENGTH],
            is_application_scoped=request.match_info["visibility"] == "Application",
        )
        trees_to_remove = [tree]
        try:
            async with self._upload_limits[key.namespace]:
                await self._receive_tree(request, tree)
            if (evicted_trees := self._store.add(key.name, tree, self._clock())) is None:
                raise OSError("the trees in use leave no space for it")
            trees_to_remove = evicted_trees
        except (LocalizationError, OSError, ValueError, KeyError) as error:
            self._rejected_names[key.name] = None
            raise web.HTTPUnprocessableEntity(text=ascii(str(error))) from None
        finally:
            self._leases.end(key.name)
            await _remove_trees(trees_to_remove)
        return web.Response(status=204)

    async def _receive_tree(self, request: web.Request, tree: Tree) -> None:
        if not self._store.can_fit(get_body_size(request)):
            raise OSError("the cache has no space for it")
        tree.directory.mkdir()
        upload = tree.directory / "upload"
        with open(disk.create_file(upload), "wb") as file:  # noqa: ASYNC230 - the descriptor is already open
            async for data in read_body(request):
                await asyncio.to_thread(file.write, data)
        tree.size = await asyncio.to_thread(_build_tree, tree, upload, request.query, self._store.share_bytes)

    async def _put_view(self, request: web.Request) -> web.Response:
        claims = verify_sidecar_token(self._get_token_keys(), request)
        try:
            links = _VIEW_ADAPTER.validate_json(await request.clone(client_max_size=MAX_VIEW_BYTES).read())
            trees = {normalize_link_name(link): self._find_tree(claims, file) for link, file in links.items()}
            check_link_names(trees)
            await self._views.update(claims["ns"], request.match_info["pod"], trees)
        except (LocalizationError, OSError, ValueError) as error:
            raise web.HTTPUnprocessableEntity(text=ascii(str(error))) from None
        return web.Response(status=204)

    def _find_tree(self, claims: Mapping[str, str], file: str) -> Tree | None:
        if not file:
            return None
        path, _, sha256 = file.partition("?sha256=")
        visibility, _, source_key = path.partition("/")
        key = _restrict_to_namespace(build_file_key(claims, visibility, source_key, sha256 or None))
        if tree := self._store.get_and_touch(key.name, self._clock()):
            return tree
        raise web.HTTPNotFound(text="a tree of the view is not cached")
