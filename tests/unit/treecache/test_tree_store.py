from pathlib import Path

from kyarn.filecache.lru_cache import APPLICATION_IDLE_TIMEOUT_SECONDS
from kyarn.treecache.tree_store import Tree, TreeStore


def add_tree(store, name, size, **fields):
    """The first letter of `name` is the namespace. Returns the names of the evicted trees, or None."""
    tree = Tree(Path(name), name[0], "", **{"is_application_scoped": False, "size": size} | fields)
    evicted_trees = store.add(name, tree, 0)
    return evicted_trees and [evicted.directory.name for evicted in evicted_trees]


def test_a_namespace_above_its_share_evicts_only_its_own_trees(tmp_path):
    store = TreeStore(tmp_path, 100)
    assert [add_tree(store, name, 20) for name in ("b1", "a1", "a2")] == [[], [], []]
    store.get_and_touch("a1", 1)
    assert add_tree(store, "a3", 20) == ["a2"]


def test_a_full_cache_evicts_from_the_namespace_that_uses_the_most(tmp_path):
    store = TreeStore(tmp_path, 100)
    assert [add_tree(store, name, size) for name, size in (("a1", 30), ("b1", 25), ("b2", 25))] == [[], [], []]
    assert add_tree(store, "c1", 30) == ["b1"]


def test_a_tree_in_use_is_never_evicted_or_expired(tmp_path):
    store = TreeStore(tmp_path, 100)
    add_tree(store, "a1", 30, user_count=1, is_application_scoped=True)
    add_tree(store, "a2", 10, is_application_scoped=True)
    assert (add_tree(store, "a3", 30), store.get_used_bytes()) == (None, 40)
    assert [tree.directory.name for tree in store.expire(APPLICATION_IDLE_TIMEOUT_SECONDS + 1)] == ["a2"]
