"""Queues have cluster-wide names. Hadoop clients also refer to them by path, as in root.batch.night."""

from kyarn.api.constants import Json
from kyarn.api.queue_tree import DEFAULT_QUEUE, ROOT_QUEUE, QueueNode, build_queue_tree
from kyarn.client.errors import Invalid


def build_tree(queues: list[Json]) -> dict[str, QueueNode]:
    """Returns the tree of the Queue resources `queues`, with the default queue first."""
    parents = {queue["metadata"]["name"]: queue.get("spec", {}).get("parent") for queue in queues}
    return build_queue_tree({DEFAULT_QUEUE: None, **parents})


def normalize_reference(reference: str) -> str:
    return reference.strip().lower() or DEFAULT_QUEUE


def resolve_path(path: str, queues: list[Json]) -> str:
    """Returns the name of the queue at a normalized `path`. As in the Fair Scheduler, `root.` may be omitted."""
    parts = tuple(path.split("."))
    name = parts[-1]
    if (node := build_tree(queues).get(name)) is None:
        raise Invalid(f"there is no queue {path[:200]}", "`kyarn queues` lists the queues")
    full_path = ROOT_QUEUE, *node.path
    if parts not in (node.path, full_path):
        raise Invalid(f"there is no queue {path[:200]}", f"the queue named {name} is {'.'.join(full_path)}")
    return name
