"""The real tree cache on a loopback port, with real localizers."""

import fcntl
import os
import shutil
import threading

import pytest

from kyarn.endpoint import HttpError
from kyarn.sidecar.localizer import LocalizationError, Localizer
from kyarn.sidecar.localizer.tree_client import TreeCacheClient
from kyarn.treecache import pod_views, tree_store
from kyarn.treecache.pod_views import PodViews
from kyarn.treecache.tree_server import TreeServer
from tests.support.archives import build_entry, build_tar
from tests.support.harness import wait_until
from tests.support.servers.cache import KEY, NodeCacheFixture, serve_cache
from tests.support.servers.web import start_http_server

DATA = bytes(range(256)) * 8192
ARCHIVE = build_tar(build_entry("data", DATA))


class NodeHarness:
    def __init__(self, root, cache, http_server):
        self.root, self.cache, self.http_server = root, cache, http_server
        self.locks = []

    def create_pod(self, namespace="ns", app="app", *, is_locked=True):
        pod_uid = f"pod-{len(self.locks)}"
        view = self.cache.directory / "views" / namespace / pod_uid
        view.mkdir(parents=True)
        self.locks.append(os.open(view, os.O_RDONLY))
        if is_locked:
            fcntl.flock(self.locks[-1], fcntl.LOCK_SH)
        trees = TreeCacheClient(self.cache.create_endpoint(namespace, app), pod_uid, view)
        return Localizer(self.root / pod_uid, volumes={}, cache=None, store=None, trees=trees)

    def localize(self, pod, body=ARCHIVE, **fields):
        file = {"name": "env", "url": self.http_server.add("/env.tar", body)} | fields
        return pod.localize([file], {}, threading.Event())["env"]


@pytest.fixture
def node(tmp_path, monkeypatch):
    monkeypatch.setattr(tree_store, "MIN_FREE_FRACTION", 0)
    cache = NodeCacheFixture(tmp_path / "node")
    (cache.directory / "trees").mkdir(parents=True)
    server = TreeServer(
        tree_store.TreeStore(cache.directory / "trees", 10 << 20), PodViews(cache.directory), lambda: KEY
    )
    with serve_cache(cache, server), start_http_server() as http_server:
        harness = NodeHarness(tmp_path, cache, http_server)
        yield harness
    for descriptor in harness.locks:
        os.close(descriptor)


@pytest.mark.parametrize(("visibility", "expected"), [("Application", 3), ("Private", 2), ("Public", 2)])
def test_a_tree_is_shared_within_its_visibility_and_never_between_namespaces(node, visibility, expected):
    pods = [node.create_pod(), node.create_pod(), node.create_pod(app="other"), node.create_pod("other")]
    paths = [node.localize(pod, visibility=visibility) / "data" for pod in pods]
    assert all(path.is_relative_to(node.cache.directory) and path.read_bytes() == DATA for path in paths)
    assert len({path.stat().st_ino for path in paths}) == expected


def test_a_changed_source_gives_a_new_tree(node):
    pod = node.create_pod()
    node.localize(pod, build_tar(build_entry("old", DATA[: 1 << 20])))
    assert os.listdir(node.localize(pod)) == ["data"]


@pytest.mark.parametrize("fault", ["over the share", "not locked", "tree removed"])
def test_a_pod_copies_a_file_that_the_cache_cannot_serve(node, fault):
    if fault == "tree removed":
        node.localize(node.create_pod())
        shutil.rmtree(node.cache.directory / "trees")
    data = DATA * (3 if fault == "over the share" else 1)
    path = node.localize(node.create_pod(is_locked=fault != "not locked"), build_tar(build_entry("data", data)))
    assert not path.is_relative_to(node.cache.directory)
    assert (path / "data").read_bytes() == data


def test_a_corrupt_archive_fails_with_its_cause_and_leaves_nothing(node):
    with pytest.raises(LocalizationError, match=r"file 'env'.*corrupt"):
        node.localize(node.create_pod(), DATA)
    assert not os.listdir(node.cache.directory / "trees")


@pytest.mark.parametrize("links", [{"../other": ""}, {"/etc": ""}, {"a": "", "a/b": ""}])
def test_a_view_cannot_leave_its_directory(node, links):
    node.create_pod()
    with pytest.raises(HttpError, match=r"leaves its directory|inside the link"):
        node.cache.create_endpoint().call("PUT", "/v1/views/pod-0", links)


def test_a_later_pod_takes_the_spare_links(node, monkeypatch):
    monkeypatch.setattr(pod_views, "SPARE_DELAY_SECONDS", 0)
    node.localize(node.create_pod(), visibility="Private")
    (spare,) = wait_until(lambda: list(node.cache.directory.glob("trees/*/spare")), "the spare")
    spare_inode = spare.stat().st_ino
    path = node.localize(node.create_pod(), visibility="Private")
    assert (path.stat().st_ino, (path / "data").read_bytes()) == (spare_inode, DATA)
