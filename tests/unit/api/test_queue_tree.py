from kyarn.api.queue_tree import build_queue_tree


def test_queues_are_listed_depth_first_after_the_default_queue():
    tree = build_queue_tree({"night": "batch", "batch": "root", "adhoc": None})
    assert [(node.path, node.parent, node.depth) for node in tree.values()] == [
        (("default",), None, 0),
        (("batch",), None, 0),
        (("batch", "night"), "batch", 1),
        (("adhoc",), None, 0),
    ]


def test_a_queue_named_root_is_an_ordinary_parent():
    assert build_queue_tree({"root": None, "batch": "root"})["batch"].path == ("root", "batch")


def test_a_queue_with_an_invalid_parent_chain_is_at_the_top_level():
    tree = build_queue_tree({"a": "b", "b": "a", "orphan": "missing", "child": "orphan"})
    assert {node.depth for node in tree.values()} == {0}
    reasons = {name: node.problem.reason for name, node in tree.items() if node.problem}
    assert reasons == {"a": "Cycle", "b": "Cycle", "orphan": "ParentMissing", "child": "ParentMissing"}
