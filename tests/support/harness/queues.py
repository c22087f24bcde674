"""Queues that belong to one test."""

from kyarn.api.constants import API_VERSION
from tests.support.harness import kube
from tests.support.harness.kube import Json, run_kubectl, wait_until
from tests.support.harness.namespace import NamespaceHandle


class QueueFactory:
    """Queues are cluster-scoped, so each name ends with the random suffix of the test's namespace."""

    def __init__(self, namespace: NamespaceHandle) -> None:
        self._namespace = namespace
        self._names: set[str] = set()

    def _qualify_name(self, short_name: str) -> str:
        return f"{short_name}-{self._namespace.name[-5:]}"

    def reserve_name(self, short_name: str) -> str:
        """Returns the full name for `short_name`, and registers that Queue for deletion at the end of the test."""
        self._names.add(name := self._qualify_name(short_name))
        return name

    def define(self, **queues: Json) -> list[str]:
        for spec in queues.values():
            if "parent" in spec:
                spec["parent"] = self._qualify_name(spec["parent"])
        names = list(map(self.reserve_name, queues))
        kind = {"apiVersion": API_VERSION, "kind": "Queue"}
        self._namespace.apply(
            *(
                kind | {"metadata": {"name": self._qualify_name(short_name)}, "spec": spec}
                for short_name, spec in queues.items()
            )
        )
        return names

    def wait(self, name: str, **expected: object) -> Json:
        def find_matching_status() -> Json | None:
            status: Json = (kube.find_resource("queues", None, name) or {}).get("status", {})
            actual = status | {field: status.get(field, {}).get("pods") for field in ("used", "demand")}
            return status if expected.items() <= actual.items() else None

        return wait_until(find_matching_status, f"{expected} on queue {name}")

    def remove(self) -> None:
        if self._names:
            run_kubectl("delete", "yqueue", "--ignore-not-found", *self._names)
