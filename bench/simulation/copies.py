"""Fills a cluster with copies of running applications, as an earlier operator would have left them.

That takes much less CPU than starting them. No operator may run meanwhile.
"""

import itertools
import json
import time
from collections.abc import Iterator
from typing import NamedTuple, Self

from bench.simulation.cluster import NODES, SYSTEM
from bench.simulation.world import Simulation
from bench.timing import IMAGE
from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.api.ids import ApplicationId
from kyarn.api.settings import Settings
from kyarn.kube.async_client import APPLICATIONS, ATTEMPTS, PODS, ResourceKind, build_add_operation
from kyarn.manager.controllers import key_rotation
from kyarn.manager.security.signing_keys import SigningKeys

_KEPT_METADATA = {"name", "namespace", "labels", "annotations", "ownerReferences"}


def _strip_server_fields(kind: ResourceKind, body: Json) -> Json:
    metadata = {field: value for field, value in body["metadata"].items() if field in _KEPT_METADATA}
    return body | {"apiVersion": kind.api_version, "kind": kind.kind, "metadata": metadata}


class ApplicationSnapshot(NamedTuple):
    application: Json
    attempt: Json
    pods: list[Json]
    launches: list[Json]
    keys: SigningKeys
    nodes: Iterator[int]

    @classmethod
    async def read(cls, simulation: Simulation, namespace: str, name: str) -> Self:
        kube, selector = simulation.kube, {"labelSelector": f"{constants.APPLICATION_LABEL}={name}"}
        (attempt,) = [body async for body in kube.list_items(ATTEMPTS, namespace, **selector)]
        pods = [body async for body in kube.list_items(PODS, namespace, **selector)]
        launches = [dict(simulation.sidecars[pod["metadata"]["name"]].launch or {}) for pod in pods]
        keys = await key_rotation.begin_epoch(kube, Settings(image=IMAGE, namespace=SYSTEM), time.time())
        application = await kube.get(APPLICATIONS, namespace, name)
        return cls(application, attempt, pods, launches, keys, itertools.cycle(range(NODES)))

    async def create_copy(self, simulation: Simulation, manifest: Json, sequence: int) -> None:
        """Its queue must have its namespace's name."""
        old, new = self.application["metadata"], (await simulation.create(manifest))["metadata"]
        issued = ApplicationId.parse(self.application["status"]["applicationId"])
        replacements = {old[field]: new[field] for field in ("name", "namespace", "uid")}
        replacements[f"{issued.timestamp}_{issued.sequence:04}"] = f"{issued.timestamp}_{sequence:04}"

        def apply_replacements(body: Json) -> Json:
            text = json.dumps(body)
            for before, after in replacements.items():
                text = text.replace(before, after)
            return dict(json.loads(text))

        status = build_add_operation("/status", apply_replacements(self.application["status"]))
        await simulation.kube.patch(APPLICATIONS, new["namespace"], new["name"], "status", operations=[status])
        launches = [apply_replacements(launch) for launch in self.launches]
        for original, launch in zip(self.pods, launches, strict=True):
            if "rm" in launch:
                token = self.keys.sign_token("manager", {"app": new["uid"], "attempt": 1}, None)
                launch["rm"] |= {"token": token, "held": [other["id"] for other in launches if other is not launch]}
            pod = apply_replacements(_strip_server_fields(PODS, original) | {"status": {}})
            pod["spec"]["nodeName"] = f"node-{next(self.nodes)}"
            simulation.preset_launches[pod["metadata"]["name"]] = launch
            replacements[original["metadata"]["uid"]] = (await simulation.create(pod))["metadata"]["uid"]
        await simulation.create(apply_replacements(_strip_server_fields(ATTEMPTS, self.attempt)))
