"""The operations of a YARN client in one namespace, for both RPC and REST. Methods block, and are thread-safe."""

import base64
import gzip
import json
import math
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from cachetools import FIFOCache

from kyarn.api import amrm, constants
from kyarn.api.constants import Json
from kyarn.api.hadoop import Runtime
from kyarn.api.ids import AttemptId, ContainerId
from kyarn.api.quantities import sum_cpu_and_memory
from kyarn.api.queue_tree import DEFAULT_QUEUE
from kyarn.api.sidecar_protocol import HadoopLaunchContext
from kyarn.client.client import Client
from kyarn.client.errors import Conflict, Invalid, KyarnError, NotFound, Unavailable
from kyarn.client.models import Application, Attempt
from kyarn.gateway import queue_paths, reports
from kyarn.gateway.application_cache import ApplicationCache
from kyarn.gateway.reports import ApplicationReport, QueueReport
from kyarn.gateway.runtimes import RuntimeSelector

MAX_SIGNED_IDS = 10_000
ADMISSION_TIMEOUT_SECONDS = 10
ATTEMPT_KIND, CONTAINER_KIND = "ApplicationAttempt", "Container"
"""Values of `NotFound.kind`. Any other NotFound is reported as a missing application."""


class HadoopSubmission(NamedTuple):
    id: str
    name: str
    spec: Json
    """The Application's spec, without the fields that `ClientService.submit_application` adds."""
    launch_context: HadoopLaunchContext | None
    """The master's launch context, or None if the master is unmanaged."""


def get_cpu_per_vcore(app: Application) -> str:
    return str(app.raw["spec"].get("hadoop", {}).get("cpuPerVcore", 1))


def _build_resource_name(submission: HadoopSubmission) -> str:
    """The name is deterministic, so that a retried submission creates no second Application."""
    prefix = "-".join(re.findall("[a-z0-9]+", submission.name.lower()))[:30].rstrip("-") or "application"
    return prefix + submission.id.removeprefix("application").replace("_", "-")


class ClientService:
    def __init__(self, client: Client, runtimes: RuntimeSelector, user: str) -> None:
        self.client = client
        self.cache = ApplicationCache(client)
        self._runtimes = runtimes
        self._user = user
        self._signed_ids_lock = threading.Lock()
        self._signed_ids = FIFOCache[str, str](MAX_SIGNED_IDS)
        """The operator's signature for each application id that this gateway has issued."""

    def warm_up(self) -> None:
        """Prepares the models, token and connections for the first submission, which will report any error itself."""
        amrm.NewApplication.model_rebuild()
        with suppress(KyarnError):
            cluster = amrm.ClusterMessage.model_validate(self.client.call_operator("cluster", {}, write=True))
            self.select_runtime({"type": "YARN", "queue": DEFAULT_QUEUE}, cluster)

    def call_operator(self, route: str, app: Application, *, write: bool = False, **fields: object) -> Json:
        """Calls one of the operator's routes that take an application's namespace and name."""
        return self.client.call_operator(route, {"namespace": app.namespace, "name": app.name, **fields}, write=write)

    # The cluster and its queues

    def get_cluster(self) -> amrm.ClusterMessage:
        return amrm.ClusterMessage.model_validate(self.client.call_operator("cluster", {}))

    def get_root_queue(self) -> QueueReport:
        cluster_resources = sum_cpu_and_memory([node.allocatable for node in self.get_cluster().nodes])
        queues, default_status = self.client.queues(), self.client.call_operator("default-queue", {})
        return reports.build_root_queue_report(queues, default_status, cluster_resources)

    def resolve_queue(self, reference: str) -> str:
        """Returns the Queue's name for a name or a path. Raises Invalid if no queue has that path."""
        reference = queue_paths.normalize_reference(reference)
        return queue_paths.resolve_path(reference, self.client.queues()) if "." in reference else reference

    def resolve_queue_filter(self, references: Iterable[str]) -> list[str]:
        """An unknown path is returned unchanged, and so matches no queue's name."""
        resolved = []
        for reference in references:
            try:
                resolved.append(self.resolve_queue(reference))
            except Invalid:
                resolved.append(reference)
        return resolved

    # Submission

    def issue_application_id(self) -> str:
        issued = amrm.NewApplication.model_validate(self.client.call_operator("new-application", {}, write=True))
        with self._signed_ids_lock:
            self._signed_ids[issued.application_id] = issued.signed_id
        return issued.application_id

    def select_runtime(self, spec: Json, cluster: amrm.ClusterMessage) -> Runtime:
        return self._runtimes.select_runtime(spec["type"], spec["queue"], spec.get("tags", []), cluster.runtimes)

    def submit_application(self, submission: HadoopSubmission, runtime: Runtime) -> Application:
        with self._signed_ids_lock:
            signed_id = self._signed_ids.get(submission.id)
        if signed_id is None:
            raise Invalid(f"this gateway did not issue {submission.id}, or has restarted since", "submit again")
        packed_launch = gzip.compress(json.dumps(submission.launch_context).encode())
        if len(packed_launch) > (max_bytes := constants.MAX_LAUNCH_BYTES):
            raise Invalid(f"the launch context and configuration are over the limit of {max_bytes >> 20} MiB")
        name, spec, pod_fields = _build_resource_name(submission), dict(submission.spec), runtime.to_json_dict()
        spec |= {field: pod_fields[field] for field in ("image", "env", "files", "podTemplate") if field in pod_fields}
        spec["hadoop"] = {
            "signedId": signed_id,
            "name": submission.name[:1024],
            "user": self._user,
            "cpuPerVcore": runtime.cpu_per_vcore,
        }
        if submission.launch_context:
            spec["master"] = spec["master"] | {"launchContext": {"name": f"{name}-launch"}}
            offer = {"applicationId": submission.id, "launch": base64.b64encode(packed_launch).decode()}
            with suppress(KyarnError):  # an optimization: without the offer, the pod reads the Secret
                self.client.call_operator("offer-launch", offer, write=True)
        try:
            app = self.client.submit(spec, name)
        except Conflict:
            app = self.client.get(name)
            if app.raw["spec"].get("hadoop", {}).get("signedId") != signed_id:
                raise
        self.cache.record_resource_name(submission.id, name)
        if submission.launch_context:
            self._create_launch_secret(app, packed_launch)
        # Wait for admission, because YarnClient sleeps for 200 ms if its first report is still NEW.
        with suppress(TimeoutError):
            app = next(current for current in self.client.watch(app, timeout=ADMISSION_TIMEOUT_SECONDS) if current.id)
        self.cache.watch_application(submission.id, app)
        return app

    def _create_launch_secret(self, app: Application, packed_launch: bytes) -> None:
        """The Application is created first, so that the Secret always has an owner and cannot be orphaned."""
        owner = {"apiVersion": constants.API_VERSION, "kind": "Application", "name": app.name, "uid": app.uid}
        secret = {
            "metadata": {
                "name": app.raw["spec"]["master"]["launchContext"]["name"],
                "labels": {constants.APPLICATION_LABEL: constants.shorten_name(app.name)},
                "ownerReferences": [owner],
            },
            "immutable": True,
            "data": {constants.LAUNCH_KEY: base64.b64encode(packed_launch).decode()},
        }
        try:
            self.client.cluster.create(self.client.cluster.build_path("secrets", app.namespace, api="v1"), secret)
        except Conflict:
            pass
        except Unavailable:
            raise  # the client retries the submission
        except KyarnError:
            self.client.delete(app)
            raise

    # Reads

    def get_report(self, application_id: str) -> ApplicationReport:
        return reports.build_application_report(*self.cache.read_application(application_id), application_id)

    def list_attempts(self, application_id: str) -> tuple[Application, list[Attempt]]:
        app = self.cache.fetch_application(application_id)
        return app, self.client.attempts(app)

    def get_attempt(self, attempt_id: AttemptId) -> tuple[Application, Attempt]:
        app, attempts = self.list_attempts(str(attempt_id.application))
        for attempt in attempts:
            if attempt.number == attempt_id.number:
                return app, attempt
        raise NotFound(f"ApplicationAttempt with id '{attempt_id}' doesn't exist", kind=ATTEMPT_KIND)

    def list_live_containers(self, app: Application) -> list[amrm.LiveContainer]:
        if app.ended:
            return []
        with suppress(NotFound):  # the operator's watch has not delivered the application yet
            return amrm.LiveContainers.model_validate(self.call_operator("application-containers", app)).containers
        return []

    def list_containers(self, attempt_id: AttemptId) -> tuple[Application, list[amrm.LiveContainer]]:
        app, attempt = self.get_attempt(attempt_id)
        return app, self.list_live_containers(app) if attempt.number == app.get_status_field("attempt") else []

    def get_container(self, container_id: ContainerId) -> tuple[Application, amrm.LiveContainer]:
        app, _ = self.get_attempt(container_id.attempt)
        for container in self.list_live_containers(app):
            if container.id == str(container_id):
                return app, container
        raise NotFound(f"Container with id '{container_id}' is not running", kind=CONTAINER_KIND)

    # Changes

    def signal_container(self, container_id: ContainerId, signal_name: str) -> None:
        app, _ = self.get_container(container_id)
        self.call_operator("signal", app, write=True, ids=[str(container_id)], signal=signal_name)

    def _fetch_for_update(self, application_id: str) -> Application:
        self.cache.invalidate_application(application_id)
        return self.cache.fetch_application(application_id)

    def kill_application(self, application_id: str) -> bool:
        """Returns whether it has ended. A FINISHING application is not killed, so that its master can clean up."""
        app = self._fetch_for_update(application_id)
        if reports.build_application_report(app, None, application_id).ended:
            return True
        if not app.raw["spec"].get("kill"):
            self.client.kill(app)
        return False

    def update_spec(self, application_id: str, **spec: object) -> None:
        app = self._fetch_for_update(application_id)
        if reports.build_application_report(app, None, application_id).ended:
            raise Conflict(f"{application_id} has ended, and cannot be changed")
        self.client.update(app, **spec)

    def move_application(self, application_id: str, queue: str) -> None:
        self.client.move(self._fetch_for_update(application_id), self.resolve_queue(queue))

    def set_expiry_time(self, application_id: str, expiry_time: float, now: float) -> None:
        """`expiry_time` and `now` are in epoch seconds."""
        if expiry_time <= now:
            raise Invalid("the new expiry time is not in the future")
        app = self.cache.fetch_application(application_id)
        creation_time = reports.parse_epoch_millis(app.raw["metadata"]["creationTimestamp"]) / 1000
        self.update_spec(application_id, lifetimeSeconds=math.ceil(expiry_time - creation_time))
