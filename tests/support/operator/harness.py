"""Runs the operator's rules on a virtual clock, for event orders that a cluster cannot be made to produce on demand.

An object is reconciled only when the operator has enqueued it and that deadline has passed, so a missing wake-up fails
a test. Kubernetes' own behaviour is tested on kind.
"""

import asyncio
import copy
import math

from kyarn.api import amrm
from kyarn.api.settings import Settings
from kyarn.kube.async_client import APPLICATIONS, ATTEMPTS, PODS, POOLS, QUEUES
from kyarn.manager.controllers.reconciler import Reconciler
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.runtime import timestamps
from kyarn.manager.runtime.work_queue import ReconcileWorker
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys
from kyarn.manager.services.application_master_service import ApplicationMasterService
from kyarn.manager.state.context import RMContext
from tests.support.operator.fake_api_server import FakeApiServer
from tests.support.operator.fake_sidecar import FakeSidecar

COMMAND_SPEC = {"master": {"script": "work"}}
PROTOCOL_SPEC = {"master": {"script": "am", "mode": "Protocol"}, "profiles": [{"name": "big", "image": "big"}]}
GENERATION = KeyGeneration.create(None, 0, "")
MAX_ROUNDS = 50


class OperatorCrash(BaseException):
    """The operator's process dies."""


class VirtualWorker(ReconcileWorker):
    """`work_queue.Worker` on the virtual clock: it keeps only the earliest timer, and retries after a failure."""

    def __init__(self, harness, name, reconcile):
        self.name = name
        self._harness = harness
        self._reconcile = reconcile
        self._enqueued = self._stopped = False
        self._timer_deadline = math.inf

    def enqueue_after(self, delay):
        if delay <= 0:
            self._enqueued = True
        else:
            self._timer_deadline = min(self._timer_deadline, self._harness.now + delay)

    def stop(self):
        self._stopped = True

    @property
    def is_due(self):
        return not self._stopped and (self._enqueued or self._timer_deadline <= self._harness.now)

    def run_once(self):
        self._enqueued = False
        if self._timer_deadline <= self._harness.now:
            self._timer_deadline = math.inf
        try:
            self._harness.runner.run(self._reconcile())
        except Exception:
            self._enqueued = True
            raise


class OperatorHarness:
    """An operator with one Application, `ns/app`, whose spec is `spec`."""

    def __init__(self, spec, **settings):
        self.now = 1_700_000_000.0
        self.settings = Settings(image="kyarn", **settings)
        self.api_server = FakeApiServer()
        self.sidecars = {}
        """By pod name."""
        self.launches = []
        """(container id, whether it is a master) for each command that a sidecar has started."""
        self.epoch = 0
        self.runner = asyncio.Runner()
        metadata = {"name": "app", "creationTimestamp": timestamps.format_timestamp(self.now)}
        self.application = self.api_server.add(APPLICATIONS, "ns", {"metadata": metadata, "spec": spec})
        self.restart()

    @property
    def status(self):
        """The application's stored status."""
        return self.application.get("status", {})

    @property
    def attempts(self):
        """The stored status of each attempt."""
        return [attempt["status"] for attempt in self.api_server.by_kind[ATTEMPTS].values()]

    @property
    def pods(self):
        return self.api_server.by_kind[PODS]

    @property
    def master_sidecar(self):
        """The sidecar of the newest attempt."""
        return self.sidecars[self.attempts[-1]["podName"]]

    def get_master_service(self, attempt_number=None):
        return ApplicationMasterService(self.context, self.app.uid, attempt_number or self.status["attempt"])

    def restart(self):
        """Replaces the operator with a new one, which knows only the stored objects."""
        self.epoch += 1
        keys = SigningKeys((GENERATION,), 1000 + self.epoch, self.epoch)
        self.context = RMContext(settings=self.settings, keys=keys, now=lambda: self.now, namespaces={"ns": "ns-uid"})
        handlers = self.event_handlers = EventHandlers(self.context)
        for sidecar in self.sidecars.values():
            sidecar.close()
        for kind, handle in (
            (APPLICATIONS, handlers.on_application_update),
            (POOLS, handlers.on_pool_update),
            (PODS, handlers.on_pod_update),
            (ATTEMPTS, handlers.on_attempt_listed),
        ):
            for body in self.api_server.by_kind[kind].values():
                handle(copy.deepcopy(body))
        self.app = self.context.apps[self.application["metadata"]["uid"]]
        self._workers = []
        self.reconciler = Reconciler(self.context, self.api_server, handlers, self._create_worker)
        self.reconciler.recover_records()
        self.reconciler.start()

    def _create_worker(self, name, reconcile, limit):
        self._workers.append(VirtualWorker(self, name, reconcile))
        return self._workers[-1]

    def create(self, kind, name, spec, namespace="ns"):
        """Creates an Application, a SlotPool or a Queue, and delivers its watch event. Returns the stored object."""
        metadata = {"name": name, "creationTimestamp": timestamps.format_timestamp(self.now)}
        body = self.api_server.add(kind, namespace, {"metadata": metadata, "spec": spec})
        handlers = self.event_handlers
        handle = {
            APPLICATIONS: handlers.on_application_update,
            POOLS: handlers.on_pool_update,
            QUEUES: handlers.on_queue_update,
        }[kind]
        handle(copy.deepcopy(body))
        return body

    def update_spec(self, **fields):
        self.application["spec"] |= fields
        self.application["metadata"]["generation"] += 1
        self.event_handlers.on_application_update(copy.deepcopy(self.application))

    def update_pod_status(self, name, **status):
        pod = self.pods[name]
        pod["status"] = status
        pod["metadata"]["resourceVersion"] = str(next(self.api_server.versions))
        self.event_handlers.on_pod_update(pod)

    def start_pod(self, name):
        self.update_pod_status(name, containerStatuses=[{"name": "sidecar", "state": {"running": {}}}])
        self.sidecars[name] = FakeSidecar(self, self.pods[name])

    def start_pods(self):
        for name in sorted(self.pods.keys() - self.sidecars.keys()):
            self.start_pod(name)

    def delete_pod(self, name):
        """Deletes a started pod with no grace period, and delivers the watch event."""
        self.pods.pop(name, None)
        self.event_handlers.on_pod_delete(self.sidecars.pop(name).uid)

    def reconcile(self, only=None):
        """Runs each due reconcile once, or `only` that object's. Delivers the watch events of the deleted pods."""
        for worker in list(self._workers):
            if worker.is_due and (only is None or worker.name == str(only)):
                worker.run_once()
        for name in self.sidecars.keys() - self.pods.keys():
            self.delete_pod(name)

    def run_until_stable(self, seconds=0):
        """Advances the clock, sends a heartbeat from each sidecar, and runs until nothing is due or in flight."""
        self.now += seconds
        self.start_pods()
        for sidecar in self.sidecars.values():
            sidecar.sync()
        for _ in range(MAX_ROUNDS):
            self.reconcile()
            self.start_pods()
            for sidecar in self.sidecars.values():
                sidecar.connect()
                sidecar.process_commands()
                sidecar.send_statuses()
            has_commands = any(sidecar.inbox for sidecar in self.sidecars.values())
            if not has_commands and not any(worker.is_due for worker in self._workers):
                return
        raise AssertionError(f"the operator is still busy after {MAX_ROUNDS} rounds")


def allocate(harness, **fields):
    """Makes the master's next allocate call, without its wait."""
    service = harness.get_master_service()
    request = amrm.AllocateRequest.model_validate({"responseId": harness.app.attempt.session.response_id} | fields)
    return service.apply_request(request) or service.build_response(request.response_id)


def grant_container(harness, **ask):
    allocate(harness, asks=[{"count": 1} | ask])
    harness.run_until_stable()
    (container,) = allocate(harness).allocated
    return container


def define_queue(harness, name, **spec):
    """Creates or replaces a Queue without delivering its watch event."""
    api_server = harness.api_server
    body = api_server.by_kind[QUEUES].get(name) or api_server.add(QUEUES, None, {"metadata": {"name": name}})
    body["spec"] = spec
    body["metadata"]["generation"] += 1
    return body
