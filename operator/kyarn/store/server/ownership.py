"""Records which installation wrote each namespace's objects, since a bucket may be shared or restored from a backup."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from kyarn.store.server.catalog import ROOT, Catalog
from kyarn.store.server.object_storage import NOT_FOUND_ERRORS, ObjectStorage

OWNER_FILE = "owner.json"


class Installation(NamedTuple):
    id: str
    """The UID of the namespace that kyarn is installed in."""
    namespaces: Mapping[str, str]
    """The name of every namespace in the cluster, by UID."""


class NamespaceOwner(NamedTuple):
    installation: str
    namespace: str | None
    """Its name, unless it was deleted before the owner was recorded."""


def get_owner_key(namespace_uid: str) -> str:
    return f"{ROOT}/{namespace_uid}/{OWNER_FILE}"


async def read_owner(objects: ObjectStorage, namespace_uid: str) -> NamespaceOwner | None:
    """None if the record is missing, as in a store of release 0.1.0, or invalid."""
    try:
        record = json.loads(await objects.get(get_owner_key(namespace_uid)))
        return NamespaceOwner(record["installation"], record["namespace"])
    except (*NOT_FOUND_ERRORS, ValueError, KeyError, TypeError):
        return None


async def write_owner(objects: ObjectStorage, namespace_uid: str, installation: Installation) -> None:
    owner = NamespaceOwner(installation.id, installation.namespaces.get(namespace_uid))
    recorded_owner = await read_owner(objects, namespace_uid)
    if recorded_owner is None or recorded_owner.installation != owner.installation:
        await objects.put(get_owner_key(namespace_uid), json.dumps(owner._asdict()).encode())


def list_unrecorded_namespaces(catalog: Catalog) -> list[str]:
    """The UIDs of the namespaces that this store has loaded, which have objects but maybe no owner record.

    A namespace is loaded only for a token that this installation signed, or after `claim_namespace`.
    """
    return [uid for uid, namespace in catalog.loaded.items() if namespace.quota.used and not namespace.owner_recorded]


async def record_owners(catalog: Catalog, installation: Installation) -> None:
    for uid in list_unrecorded_namespaces(catalog):
        await write_owner(catalog.objects, uid, installation)
        catalog.loaded[uid].owner_recorded = True


async def claim_namespace(catalog: Catalog, uid: str, installation: Installation) -> bool:
    """Whether this installation wrote the namespace's objects. If so, that is recorded.

    UIDs are random, so no other cluster has a namespace with the UID of one in this cluster.
    """
    loaded = catalog.loaded.get(uid)
    if loaded and loaded.owner_recorded:
        return True
    if loaded or uid in installation.namespaces:
        await write_owner(catalog.objects, uid, installation)
    elif (owner := await read_owner(catalog.objects, uid)) is None or owner.installation != installation.id:
        return False
    (await catalog.load_namespace(uid)).owner_recorded = True
    return True
