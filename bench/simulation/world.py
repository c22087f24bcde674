"""Runs a simulation: gives each running slot a sidecar, submits the load, and waits."""

import asyncio
import collections
import contextlib
import gc
import resource
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import Any, cast

from bench.simulation import network
from bench.simulation.cluster import SimulatedCluster
from bench.simulation.operator import OperatorProcess
from bench.simulation.sidecar import Sidecar
from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.api.sidecar_protocol import LaunchCommand
from kyarn.kube.async_client import PODS, AsyncKubeClient, ResourceKind, build_add_operation
from kyarn.manager.runtime.reflector import Reflector

SUBMITTERS = 8
TIMEOUT_SECONDS = 1800


async def run_concurrently(jobs: Iterator[Awaitable[object]]) -> None:
    async def run_jobs() -> None:
        for job in jobs:
            await job

    await asyncio.gather(*(run_jobs() for _ in range(SUBMITTERS)))


class _AdminClient(AsyncKubeClient):
    """Has a long timeout, since the API server may be starved of CPU."""

    async def request_token(self, pod: Json) -> str:
        """The request that the kubelet makes for the sidecar's projected volume."""
        metadata = pod["metadata"]
        bound = {"kind": "Pod", "name": metadata["name"], "uid": metadata["uid"]}
        spec = {"audiences": [constants.TOKEN_AUDIENCE], "boundObjectRef": bound, "expirationSeconds": 7200}
        accounts = ResourceKind("v1", "ServiceAccount")
        path = accounts.build_path(metadata["namespace"], pod["spec"]["serviceAccountName"], "token")
        return str((await self._write(accounts, "POST", path, {"spec": spec}))["status"]["token"])

    async def _call(self, method: str, path: str, body: object = None, **options: Any) -> Json:
        return await super()._call(method, path, body, timeout=TIMEOUT_SECONDS, **options)


class Simulation:
    def __init__(
        self, cluster: SimulatedCluster, operator: OperatorProcess, kube: _AdminClient, group: asyncio.TaskGroup
    ) -> None:
        self.cluster = cluster
        self.operator = operator
        self.counts: collections.Counter[str] = collections.Counter()
        """The number of commands that sidecars have received, by type, and of masters' registrations."""
        self.kube = kube
        self.sidecars: dict[str, Sidecar] = {}
        """By their pods' names."""
        self.preset_launches: dict[str, Json] = {}
        """For each pod that is a copy, the launch that its sidecar starts with."""
        self.may_connect = asyncio.Event()
        self._group = group
        self._started_pod_uids: set[str] = set()

    async def watch_objects(self, kind: ResourceKind, observe: Callable[[Json], None], **selectors: str) -> None:
        follower = Reflector(self.kube, kind, None, selectors, on_update=observe, on_delete=lambda uid: None)
        await follower.relist()
        self._group.create_task(follower.run())

    def start_sidecar(self, pod: Json) -> None:
        if pod["metadata"]["uid"] not in self._started_pod_uids:
            self._started_pod_uids.add(pod["metadata"]["uid"])
            self._group.create_task(self._run_pod(pod))

    async def _run_pod(self, pod: Json) -> None:
        metadata, status = pod["metadata"], pod["status"]
        token = self.cluster.directory / metadata["uid"]
        token.write_text(await self.kube.request_token(pod))
        environ = {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}
        environ |= {
            "KYARN_POD_TOKEN": str(token),
            "KYARN_POD_IP": status["podIP"],
            "KYARN_NODE": pod["spec"]["nodeName"],
        }
        # KWOK ends a Job's pod with one write like this. It cannot know when a slot ends.
        ended = {"ready": False, "state": {"terminated": {"exitCode": 0, "reason": "Completed"}}}
        containers = [container | ended for container in status["containerStatuses"]]
        network.set_source_address(status["podIP"])
        namespace, name = metadata["namespace"], metadata["name"]
        del pod, metadata, status
        await self.may_connect.wait()
        sidecar = self.sidecars[name] = Sidecar(environ, self.counts)
        if launch := self.preset_launches.pop(name, None):
            sidecar.handle_command(cast(LaunchCommand, launch))
        await sidecar.run()
        steps = [
            build_add_operation("/status/phase", "Succeeded"),
            build_add_operation("/status/containerStatuses", containers),
        ]
        await self.kube.patch(PODS, namespace, name, "status", operations=steps)

    async def create(self, body: Json) -> Json:
        return await self.kube.create(
            ResourceKind(body["apiVersion"], body["kind"]), body["metadata"]["namespace"], body
        )

    async def submit_all(self, resources: Iterable[Json]) -> None:
        await run_concurrently(map(self.create, resources))

    async def wait_until_serving(self) -> None:
        await self.wait_until(lambda: self.operator.read_metrics().get("kyarn_leader"), "the operator to serve")
        self.may_connect.set()

    async def wait_until(self, condition: Callable[[], object], description: str) -> None:
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while not await asyncio.to_thread(condition):
            self.operator.check_running()
            assert time.monotonic() < deadline, (
                f"waited {TIMEOUT_SECONDS} s for {description}, with {dict(self.counts)}"
            )
            await asyncio.sleep(0.25)


class _ScenarioDone(Exception):
    pass


async def _run[T](
    cluster: SimulatedCluster, operator: OperatorProcess, scenario: Callable[[Simulation], Awaitable[T]]
) -> T:
    kube = await _AdminClient.connect(kubeconfig=str(cluster.kubeconfig))
    try:
        async with asyncio.TaskGroup() as group:
            simulation = Simulation(cluster, operator, kube, group)
            await simulation.watch_objects(
                PODS, simulation.start_sidecar, labelSelector=constants.SLOT_LABEL, fieldSelector="status.phase=Running"
            )
            await simulation.wait_until_serving()
            result = await scenario(simulation)
            raise _ScenarioDone  # cancels the task group, whose tasks never end
    except* _ScenarioDone:
        pass
    finally:
        await kube.close()
    return result


def run_simulation[T](name_suffix: str, scenario: Callable[[Simulation], Awaitable[T]]) -> T:
    """Runs `scenario` in a new cluster, with a new operator."""
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with SimulatedCluster.create_temporary(name_suffix) as cluster, contextlib.ExitStack() as stack:
        operator = OperatorProcess(cluster)
        stack.callback(operator.stop)
        # Each sidecar logs to stderr while the operator is unavailable.
        stack.enter_context(contextlib.redirect_stderr(stack.enter_context((cluster.directory / "pods.log").open("w"))))
        stack.callback(gc.set_threshold, *gc.get_threshold())
        gc.set_threshold(100_000)  # a collection in this process stops every sidecar at once
        with asyncio.Runner(loop_factory=network.Loop) as runner:
            return runner.run(_run(cluster, operator, scenario))
