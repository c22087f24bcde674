"""Retention: removes the objects that no Application has referenced for the retention period."""

import json
import logging
import re
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from kyarn.api.constants import GROUP, VERSION, Json
from kyarn.kube.pagination import build_next_page_query
from kyarn.store.models import CONTINUES_ANNOTATION
from kyarn.store.server import ownership
from kyarn.store.server.catalog import Catalog, NamespaceCatalog
from kyarn.store.server.object_storage import STORAGE_ERRORS
from kyarn.store.server.ownership import Installation
from kyarn.store.server.quota import RequestRejectedError

log = logging.getLogger(__name__)

_UPLOAD_REFERENCE = re.compile(r"uploads/([0-9a-f]{64})", re.IGNORECASE)
_PAGE_SIZE = 250


class LiveReferences(NamedTuple):
    applications: set[str]
    """Each Application's UID, and the id of each application that a rerun continues, whose outputs it includes."""
    uploads: set[str]
    """The SHA-256 of each upload named anywhere in a spec: in `files`, or in a script or variable for a master."""
    unlisted_namespaces: frozenset[str] = frozenset()
    """The UIDs of namespaces that exist, but whose Applications could not be listed. Their objects are kept."""


def list_live_references(api: Any) -> LiveReferences:
    """Lists every Application through a CustomObjectsApi. It blocks, and raises unless the list is complete."""
    references = LiveReferences(set(), set())
    _add_references(references, partial(api.list_cluster_custom_object, GROUP, VERSION))
    return references


def list_served_references(
    api: Any, namespace_uids: Mapping[str, str], served_names: Collection[str]
) -> LiveReferences:
    """Like `list_live_references`, for an installation that is limited to the namespaces in `served_names`.

    `namespace_uids` has the UID of every namespace in the cluster, by name.
    """
    references, unlisted_namespaces = LiveReferences(set(), set()), set(namespace_uids.values())
    for name in namespace_uids.keys() & served_names:
        try:
            _add_references(references, partial(api.list_namespaced_custom_object, GROUP, VERSION, name))
            unlisted_namespaces.remove(namespace_uids[name])
        except Exception as error:
            log.warning("cannot list the Applications of %s, so its objects are kept: %s", name, error)
    return references._replace(unlisted_namespaces=frozenset(unlisted_namespaces))


def _add_references(references: LiveReferences, list_page: Callable[..., Any]) -> None:
    query: Json | None = {}
    while query is not None:
        page = list_page("applications", limit=_PAGE_SIZE, _continue=query.get("continue"), _request_timeout=60)
        for application in page["items"]:
            references.applications.add(application["metadata"]["uid"])
            references.applications.update(
                (application["metadata"].get("annotations") or {}).get(CONTINUES_ANNOTATION, "").split()
            )
            references.uploads.update(
                digest.lower() for digest in _UPLOAD_REFERENCE.findall(json.dumps(application.get("spec")))
            )
        query = build_next_page_query(query, page)


async def apply_retention(
    catalog: Catalog, installation: Installation, references: LiveReferences, now: float, retention_seconds: float
) -> None:
    """The pass that first finds an object unreferenced never deletes it: it may be newer than `references`."""
    for uid in await catalog.list_namespace_uids():
        if uid in references.unlisted_namespaces:
            continue
        try:
            if not await ownership.claim_namespace(catalog, uid, installation):
                continue
            namespace = await catalog.load_namespace(uid)
            await _apply_namespace_retention(namespace, references, now, retention_seconds)
            if not namespace.quota.used and uid not in installation.namespaces:
                namespace.owner_recorded = False
                await catalog.objects.delete([ownership.get_owner_key(uid)])
        except STORAGE_ERRORS as error:
            log.warning("cannot apply retention to namespace %s: %s", uid, error)


async def _apply_namespace_retention(
    namespace: NamespaceCatalog, references: LiveReferences, now: float, retention_seconds: float
) -> None:
    deleted_uids = {
        uid
        for uid, application in namespace.applications.items()
        if application.has_objects
        and references.applications.isdisjoint((uid, application.record and application.record.id))
    }
    referenced_uploads = references.uploads.union(
        *(
            application.referenced_uploads
            for uid, application in namespace.applications.items()
            if uid not in deleted_uids
        )
    )
    referenced_uploads.update(
        sha256 for sha256, owner in namespace.upload_owners.items() if owner.uid not in deleted_uids
    )
    unreferenced_uploads = namespace.upload_sizes.keys() - referenced_uploads
    previous_unused_since = namespace.unused_since
    namespace.unused_since = {
        name: previous_unused_since.get(name, now) for name in deleted_uids | unreferenced_uploads
    }

    def has_expired(name: str) -> bool:
        unused_since = namespace.unused_since.get(name, now)
        return unused_since < now and now - unused_since >= retention_seconds

    for uid in filter(has_expired, deleted_uids):
        try:
            await namespace.get_application(uid).delete()
        except RequestRejectedError:
            continue  # a transfer is in progress, so the next pass deletes it
        del namespace.unused_since[uid]
        log.info("removed the logs and outputs of %s/applications/%s", namespace.prefix, uid)
    for sha256 in filter(has_expired, unreferenced_uploads):
        await namespace.delete_upload(sha256, only_if=partial(has_expired, sha256))
        namespace.unused_since.pop(sha256, None)
    if namespace.unused_since != previous_unused_since:
        await namespace.save_unused_since()
