"""An in-memory replacement for the operator's Kubernetes client."""

import copy
import itertools

from kyarn.kube.async_client import APPLICATIONS, ATTEMPTS, EVENTS, PODS, POOLS, QUEUES, ApiError


def _patch_metadata(metadata, operations):
    for operation in (operation for operation in operations if operation["op"] != "test"):
        *parents, key = operation["path"].split("/")[2:]
        target, key = metadata[parents[0]] if parents else metadata, key.replace("~1", "/")
        if operation["op"] == "remove":
            del target[key]
        else:
            target[key] = operation["value"]


class FakeApiServer:
    """Stores the objects that the operator writes. It sends no watch events: the harness delivers those."""

    def __init__(self):
        self.by_kind = {APPLICATIONS: {}, ATTEMPTS: {}, PODS: {}, EVENTS: {}, QUEUES: {}, POOLS: {}}
        self.versions = itertools.count(1)
        self.write_count = 0
        self.after_write = lambda: None

    def _record_write(self):
        self.write_count += 1
        self.after_write()

    def add(self, kind, namespace, body):
        """Creates an object as a user would. It does not count as one of the operator's writes."""
        body, version = copy.deepcopy(body), next(self.versions)
        metadata = body["metadata"]
        metadata.setdefault("name", f"{metadata.get('generateName')}{version}")
        if metadata["name"] in self.by_kind[kind]:
            raise ApiError(409, "exists")
        metadata |= {"namespace": namespace, "uid": f"uid{version:03}", "resourceVersion": str(version)}
        metadata["generation"] = 1
        self.by_kind[kind][metadata["name"]] = body
        return body

    async def create(self, kind, namespace, body):
        body = self.add(kind, namespace, body)
        self._record_write()
        return copy.deepcopy(body)

    async def get(self, kind, namespace, name):
        return self.by_kind[kind][name]

    async def list_items(self, kind, namespace=None, **selectors):
        for body in self.by_kind[kind].values():
            yield body

    async def list_pages(self, kind, namespace=None, **selectors):
        yield {"metadata": {"resourceVersion": "1"}, "items": list(self.by_kind[kind].values())}

    async def patch(self, kind, namespace, name, *subresource, operations):
        body = self.by_kind[kind][name]
        if kind is PODS:
            _patch_metadata(body["metadata"], operations)
            body["metadata"]["resourceVersion"] = str(next(self.versions))
        else:
            body["status"] = copy.deepcopy(operations[-1]["value"])
        self._record_write()
        return body["metadata"]

    async def delete(self, kind, namespace, name, uid):
        self.by_kind[kind].pop(name, None)
        self._record_write()
