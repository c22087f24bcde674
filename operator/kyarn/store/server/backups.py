"""An administrator's commands for objects that another installation wrote: python -m kyarn.store COMMAND."""

from collections.abc import Iterator
from typing import NamedTuple

from kyarn.store.server import ownership
from kyarn.store.server.catalog import ROOT
from kyarn.store.server.object_storage import ObjectInfo, ObjectStorage, run_concurrently
from kyarn.store.server.ownership import Installation

_EXAMPLE_COUNT = 3


class BackupError(Exception):
    """The command's arguments do not match the store or the cluster."""


class StoredNamespace(NamedTuple):
    uid: str
    name: str | None
    origin: str
    """`this` or `other` installation, or `unknown`."""
    size: int
    application_names: list[str]


async def list_namespaces(objects: ObjectStorage, installation: Installation) -> list[StoredNamespace]:
    namespaces = []
    for uid in sorted(await objects.list_directories(ROOT)):
        owner = await ownership.read_owner(objects, uid)
        if uid in installation.namespaces or (owner and owner.installation == installation.id):
            origin = "this"
        else:
            origin = "other" if owner else "unknown"
        size, application_names = 0, set()
        async for object_info in objects.scan(f"{ROOT}/{uid}"):
            size += object_info.size
            match object_info.key.split("/")[2:]:
                case ["applications", _, "name", application_name, _]:
                    application_names.add(application_name)
        name = installation.namespaces.get(uid) or (owner.namespace if owner else None)
        namespaces.append(StoredNamespace(uid, name, origin, size, sorted(application_names)))
    return namespaces


def format_namespaces(namespaces: list[StoredNamespace]) -> Iterator[str]:
    name_width = max(map(len, ["NAMESPACE", *(namespace.name or "" for namespace in namespaces)]))
    format_row = f"{{:36}}  {{:{name_width}}}  {{:12}}  {{:>14}}  {{}}".format
    yield format_row("UID", "NAMESPACE", "INSTALLATION", "BYTES", "APPLICATIONS")
    for uid, name, origin, size, application_names in namespaces:
        examples = application_names[:_EXAMPLE_COUNT] + ["..."] * (len(application_names) > _EXAMPLE_COUNT)
        yield format_row(uid, name or "-", origin, size, ",".join(examples) or "-")


async def restore_namespace(objects: ObjectStorage, installation: Installation, source_uid: str, name: str) -> int:
    """Copies the logs, outputs and uploads under `source_uid` into the namespace `name`. Returns the object count.

    The source is not modified, because its installation may still be running. The command may be repeated.
    """
    target_uid = next((uid for uid, namespace_name in installation.namespaces.items() if namespace_name == name), None)
    if target_uid is None:
        raise BackupError(f"the cluster has no namespace {name!r}: create it first")
    sources = await _list_objects(objects, installation, source_uid)
    sources = [object_info for object_info in sources if object_info.key.split("/")[2] in ("applications", "uploads")]
    await ownership.write_owner(objects, target_uid, installation)

    async def copy_object(source: ObjectInfo) -> None:
        content = (await objects.stream(source.key))[1] if source.size else b""
        await objects.put(f"{ROOT}/{target_uid}/{source.key.split('/', 2)[2]}", content)

    await run_concurrently(sources, copy_object, concurrency=4)
    return len(sources)


async def delete_namespace(objects: ObjectStorage, installation: Installation, uid: str) -> int:
    """Deletes every object under `uid`. Returns the object count."""
    keys = [object_info.key for object_info in await _list_objects(objects, installation, uid)]
    await objects.delete(keys)
    return len(keys)


async def _list_objects(objects: ObjectStorage, installation: Installation, uid: str) -> list[ObjectInfo]:
    if uid in installation.namespaces:
        raise BackupError(f"{uid} is the UID of the namespace {installation.namespaces[uid]!r}, which is in use")
    if uid not in await objects.list_directories(ROOT):
        raise BackupError(f"the store has no namespace with the UID {uid!r}: see `python -m kyarn.store list`")
    return [object_info async for object_info in objects.scan(f"{ROOT}/{uid}")]
