"""YARN's ClientRMService: the calls that a user makes with a namespace's ReadToken or WriteToken."""

import collections

from kyarn.api import amrm
from kyarn.api.quantities import sum_cpu_and_memory
from kyarn.api.queue import QueueStatus
from kyarn.lifecycle.rm_attempt import State
from kyarn.manager import errors
from kyarn.manager.controllers import queue_status
from kyarn.manager.scheduling import queue_admission
from kyarn.manager.services.container_messages import build_container, build_container_status
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.transitions import am_launcher, applications, attempts, containers
from kyarn.scheduler import resource_math

LAUNCH_WAIT_SECONDS = 10


class ClientRMService:
    def __init__(self, context: RMContext, namespace_uid: str, permission: str) -> None:
        self._context = context
        self._namespace_uid = namespace_uid
        self._permission = permission

    def _get_application(self, reference: amrm.ApplicationRef, error_type: type[errors.YarnException]) -> RMApp:
        if self._context.namespaces.get(reference.namespace) != self._namespace_uid:
            raise errors.InvalidToken(f"the token is not for namespace {reference.namespace}")
        app = self._context.apps_by_name.get((reference.namespace, reference.name))
        if app is None:
            raise error_type(f"the operator knows no application {reference.name} in {reference.namespace}")
        return app

    def _require_write_token(self, action: str) -> None:
        if self._permission != "write":
            raise errors.InvalidToken(f"{action} needs the namespace's WriteToken")

    def create_application_id(self, _: amrm.Empty) -> amrm.NewApplication:
        self._require_write_token("a new id")
        context = self._context
        claims = {"id": str(context.create_application_id()), "ns": self._namespace_uid}
        signed_id = context.keys.sign_token("ids", claims, context.now() + applications.SIGNED_ID_SECONDS)
        return amrm.NewApplication(application_id=claims["id"], signed_id=signed_id)

    def offer_launch(self, offer: amrm.LaunchOffer) -> amrm.Empty:
        """Kept only in memory, by one of the namespace's pools. Without it the master's pod mounts its Secret."""
        self._require_write_token("a launch")
        for pool in self._context.pools.values():
            if self._context.namespaces.get(pool.namespace) == self._namespace_uid:
                self._context.hadoop_launch_offers.add(pool.uid, offer)
                break
        return amrm.Empty()

    def describe_cluster(self, _: amrm.Empty) -> amrm.ClusterMessage:
        context, settings = self._context, self._context.settings
        sizes = collections.defaultdict(list)
        for slot in context.slots.values():
            if slot.container and context.namespaces.get(slot.namespace) == self._namespace_uid:
                sizes[slot.node].append(slot.container.resources)
        return amrm.ClusterMessage(
            scheduler_address=f"{settings.operator_host}:{settings.hadoop_port}",
            maximum_allocation=settings.maximum_allocation,
            runtimes=settings.runtimes,
            nodes=[
                amrm.NodeMessage(
                    name=name,
                    zone=node.zone,
                    allocatable=resource_math.format_resources(node.allocatable),
                    used=sum_cpu_and_memory(sizes[name]),
                    containers=len(sizes[name]),
                )
                for name, node in sorted(context.capacity.nodes.items())
            ],
        )

    def get_default_queue_status(self, _: amrm.Empty) -> QueueStatus:
        queue_admission.apply_queue_changes(self._context)
        return queue_status.compute_default_queue_status(self._context)

    def fail_attempt(self, reference: amrm.AttemptRef) -> amrm.Empty:
        self._require_write_token("failing an attempt")
        app = self._get_application(reference, errors.ApplicationNotFoundException)
        if reference.attempt not in app.attempts:
            raise errors.ApplicationAttemptNotFoundException(f"{app.name} has no attempt {reference.attempt}")
        attempts.fail_on_request(self._context, app, app.attempts[reference.attempt])
        return amrm.Empty()

    def signal_containers(self, request: amrm.UserSignal) -> amrm.Empty:
        self._require_write_token("sending a signal")
        app = self._get_application(request, errors.ApplicationNotFoundException)
        if unknown_ids := set(request.ids) - app.containers.keys():
            raise errors.InvalidContainerException(f"{min(unknown_ids)} is not a container that {app.name} holds")
        for container_id in request.ids:
            containers.signal_container(app.containers[container_id], request.signal)
        return amrm.Empty()

    async def issue_attempt_token(self, reference: amrm.ApplicationRef) -> amrm.AttemptToken:
        self._require_write_token("running an Unmanaged master")
        # The caller has usually just created it, so its watch event may not have arrived.
        app = self._get_application(reference, errors.RetriableException)
        if app.master.mode != "Unmanaged":
            raise errors.InvalidApplicationMasterRequestException(f"the master of {app.name} is not Unmanaged")

        def is_launched() -> bool:
            return bool(app.attempt and app.attempt.stored.state in {State.LAUNCHED, State.RUNNING})

        await app.wait_until(lambda: app.ended or is_launched(), LAUNCH_WAIT_SECONDS)
        if app.ended:
            raise errors.ApplicationAttemptNotFoundException(f"{app.name} is {app.status.state}")
        if app.attempt is None or not is_launched():
            raise errors.RetriableException(f"{app.name} has not been launched yet")
        return amrm.AttemptToken(
            token=am_launcher.create_attempt_token(self._context, app, app.attempt),
            hadoop_credentials=am_launcher.create_hadoop_credentials(self._context, app, app.attempt)
            if app.spec.hadoop
            else None,
        )

    def list_containers(self, reference: amrm.ApplicationRef) -> amrm.LiveContainers:
        app = self._get_application(reference, errors.ApplicationNotFoundException)
        return amrm.LiveContainers(
            containers=[
                amrm.LiveContainer(
                    **dict(build_container(container)) | dict(build_container_status(container)),
                    master=container.is_master,
                    granted=container.granted_at,
                )
                for container in app.containers.values()
            ]
        )
