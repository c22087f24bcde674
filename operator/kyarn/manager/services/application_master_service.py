"""YARN's ApplicationMasterService: the rules of each call that a master makes, over JSON or Hadoop RPC.

An allocate call has three steps: `apply_request` records its asks, `allocate` waits for an event, and `build_response`
grants the asks that have a ready slot.
"""

import itertools
import math
from collections.abc import Callable, Iterable

from kyarn.api import amrm
from kyarn.api.application import MAX_GANG
from kyarn.api.constants import Json
from kyarn.api.ids import ContainerId
from kyarn.api.outputs import list_output_prefixes
from kyarn.lifecycle import rm_app, rm_attempt, rm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager import errors
from kyarn.manager.pods import pod_builder
from kyarn.manager.pods.node_affinity import Placement
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.scheduling import queue_admission, resource_profiles, slot_matching
from kyarn.manager.services.container_messages import build_container, build_container_status
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import AskKey, PendingAsk
from kyarn.manager.state.attempt import MasterSession, RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.transitions import am_launcher, attempts, containers, recovery
from kyarn.scheduler import resource_math

RESPONSE_ID_MODULUS = 2**31
RECOVERY_WAIT_SECONDS = 10
STORE_WAIT_SECONDS = 25
MAX_COMPLETIONS_PER_RESPONSE = 1000
MAX_REJECTION_LENGTH = 800
MAX_BLACKLISTED_NODES = 1000
MAX_ASK_COUNT = 2**31 - 1
_LAUNCHED_STATES = {rm_attempt.State.ALLOCATED, rm_attempt.State.LAUNCHED, rm_attempt.State.RUNNING}


class ApplicationMasterService:
    """Serves one call. The caller's token has already identified it as this attempt's master."""

    def __init__(self, context: RMContext, app_uid: str, attempt_number: int) -> None:
        app = context.apps.get(app_uid)
        attempt = app.attempts.get(attempt_number) if app else None
        if app is None or attempt is None:
            raise errors.ApplicationAttemptNotFoundException(f"attempt {attempt_number} and its record are gone: stop")
        self.context: RMContext = context
        self.app: RMApp = app
        self.attempt: RMAppAttempt = attempt

    def _check_attempt_is_live(self) -> None:
        attempt = self.attempt
        if attempt.ended or self.app.removed:
            state = "deleted" if self.app.removed else attempt.status.state
            raise errors.ApplicationAttemptNotFoundException(f"{attempt.status.attempt_id} is {state}: stop")

    def _require_session(self) -> MasterSession:
        self._check_attempt_is_live()
        if self.attempt.session is None:
            raise errors.ApplicationMasterNotRegisteredException(
                f"{self.attempt.status.attempt_id} is not registered, or the operator has restarted: call register"
            )
        return self.attempt.session

    def _record_heartbeat(self) -> None:
        self.attempt.last_heartbeat_time = self.context.now()

    def _check_ownership(self, container_ids: list[str], error_type: type[errors.YarnException]) -> None:
        app = self.app
        for container_id in container_ids:
            if container_id in app.containers and not app.containers[container_id].is_master:
                continue
            try:
                attempt_id = ContainerId.parse(container_id).attempt
            except ValueError as error:
                raise error_type(str(error)) from None
            if container_id == self.attempt.status.master_container_id or container_id in app.containers:
                raise error_type(f"{container_id} is the master's own container")
            if attempt_id.application != app.id:
                raise error_type(f"{container_id} belongs to another application")
            if attempt_id.number != self.attempt.number and not app.keeps_containers:
                raise error_type(f"{container_id} belongs to another attempt")

    def _iterate_completions(self) -> Iterable[RMContainer]:
        return itertools.islice(self.app.completed.values(), MAX_COMPLETIONS_PER_RESPONSE)

    # register

    async def register(self, request: amrm.RegisterRequest) -> amrm.RegisterResponse:
        await self.wait_for_sidecars()
        return self.register_immediately(request)

    async def wait_for_sidecars(self) -> None:
        """After a restart, waits briefly for sidecars to report their containers, so that the response is complete."""
        self._check_attempt_is_live()
        self._record_heartbeat()
        timeout = self.app.first_seen_at + RECOVERY_WAIT_SECONDS - self.context.now()
        await self.app.wait_until(lambda: not recovery.has_unreported_slots(self.app), timeout)

    def register_immediately(self, request: amrm.RegisterRequest) -> amrm.RegisterResponse:
        self._check_attempt_is_live()
        context, app, attempt, status = self.context, self.app, self.attempt, self.attempt.status
        if status.state not in {*_LAUNCHED_STATES, rm_attempt.State.FINISHING}:
            raise errors.RetriableException(f"{status.attempt_id} has not been launched yet")
        has_allocated = attempt.session and (attempt.session.last_response or attempt.session.request_applied)
        if has_allocated and not (app.master.mode == "Unmanaged" and app.keeps_containers):
            raise errors.InvalidApplicationMasterRequestException(f"{status.attempt_id} is already registered")
        self._check_ownership(request.containers, errors.InvalidContainerException)
        self._record_heartbeat()
        am_launcher.abort_orphaned_containers(context, app)
        missing_ids = set(request.containers) - app.containers.keys() - app.completed.keys()
        attempt.session = MasterSession(
            response_id=request.response_id,
            missing_ids=missing_ids,
            started_missing_ids=missing_ids.intersection(request.started),
        )
        recovery.complete_missing_containers(context, app)
        status.host = request.host or status.host
        status.rpc_port = request.rpc_port
        status.tracking_url = request.tracking_url or status.tracking_url
        if status.state in _LAUNCHED_STATES:
            attempts.register_master(context, attempt)
        if app.hadoop:
            app.hadoop.on_register()
        app.enqueue()
        app.notify_waiters()
        return amrm.RegisterResponse(
            application_id=str(app.id),
            attempt_id=status.attempt_id,
            attempt=attempt.number,
            namespace=app.namespace,
            name=app.name,
            queue=app.status.queue or app.spec.queue,
            maximum_allocation=queue_admission.get_maximum_allocation(context, app),
            containers=[build_container(container) for container in app.containers.values() if not container.is_master],
            completed=[build_container_status(container) for container in self._iterate_completions()],
            checkpoint=app.status.checkpoint,
        )

    # allocate

    async def allocate(self, request: amrm.AllocateRequest, *, polling: bool = False) -> amrm.AllocateResponse:
        """A `polling` master sleeps after each response, so its call waits only for slots that are starting."""
        if cached_response := self.apply_request(request):
            return cached_response
        session = self._require_session()

        def can_respond() -> bool:
            superseded = session is not self.attempt.session or session.response_id != request.response_id
            if superseded or self.attempt.ended or session.interrupted_response_id == request.response_id:
                return True
            return (not session.asks or self.is_poll_complete(session)) if polling else self._has_events(session)

        timeout = min(request.wait_seconds, amrm.MAX_WAIT_SECONDS, self.app.master.liveness_expiry_seconds / 3)
        await self.app.wait_until(can_respond, timeout)
        if session is not self._require_session():
            raise errors.InvalidApplicationMasterRequestException("the master has registered again since this call")
        return self.build_response(request.response_id)

    def _get_cached_response(self, session: MasterSession, response_id: int) -> amrm.AllocateResponse | None:
        """The last response, if `response_id` is a retry of its request. Raises if it is not the next one either."""
        if session.last_response and (response_id + 1) % RESPONSE_ID_MODULUS == session.response_id:
            return session.last_response
        if response_id != session.response_id:
            raise errors.InvalidApplicationMasterRequestException(
                f"responseId is {response_id}, but {session.response_id} was expected"
            )
        return None

    def apply_request(self, request: amrm.AllocateRequest) -> amrm.AllocateResponse | None:
        """Applies an allocate request exactly once. Returns its response if that has already been built."""
        session, app = self._require_session(), self.app
        self._record_heartbeat()
        if (cached_response := self._get_cached_response(session, request.response_id)) or session.request_applied:
            return cached_response

        # Everything is validated before anything is changed.
        asks = {AskKey(ask.priority, ask.request_id): self._parse_ask(ask) for ask in request.asks}
        if len(asks.keys() - session.asks.keys()) + len(session.asks) > amrm.MAX_ASKS:
            raise errors.InvalidResourceRequestException(f"at most {amrm.MAX_ASKS} asks may be open")
        self._check_ownership(request.release, errors.InvalidContainerReleaseException)
        blacklist = session.blacklist
        if request.blacklist:
            blacklist = blacklist.union(request.blacklist.add).difference(request.blacklist.remove)
        if len(blacklist) > MAX_BLACKLISTED_NODES:
            raise errors.InvalidResourceRequestException(f"at most {MAX_BLACKLISTED_NODES} nodes may be blacklisted")

        session.request_applied, self.attempt.prestart_asks = True, []
        for container_id in session.delivered_completion_ids:
            if container := app.completed.get(container_id):
                containers.acknowledge_completion(app, container)
        if self.attempt.status.state is not rm_attempt.State.RUNNING:
            return None
        self._replace_asks(session, asks)
        self._release_containers(session, request.release)
        blacklist_changed, session.blacklist = blacklist != session.blacklist, blacklist
        previous_progress = app.status.progress
        if request.progress is not None:
            app.status.progress = 0 if math.isnan(request.progress) else int(100 * min(max(request.progress, 0), 1))
        self._record_report(request)
        needs_pods = False
        if asks:
            match = slot_matching.match_free_slots(self.context, app)
            slot_matching.claim_slots(match)
            needs_pods = bool(match.shortfalls)
        if needs_pods or blacklist_changed:
            app.enqueue()
        elif asks or session.delivered_completion_ids or previous_progress != app.status.progress:
            app.enqueue_after(1)
        return None

    def _parse_ask(self, ask: amrm.AskMessage) -> PendingAsk | None:
        """None for a count of 0, which cancels the ask."""
        if not 0 <= ask.count <= MAX_ASK_COUNT:
            raise errors.InvalidResourceRequestException(f"count is {ask.count}; it must be from 0 to {MAX_ASK_COUNT}")
        if ask.count == 0:
            return None
        if ask.gang and ask.count > MAX_GANG:
            raise errors.InvalidResourceRequestException(f"count is {ask.count}; a gang has at most {MAX_GANG}")
        template = resource_profiles.get_ask_template(self.context, self.app, ask.profile, ask.resources)
        queue_admission.check_ask(self.app, template.size, ask.count if ask.gang else 1)
        return PendingAsk(
            priority=ask.priority,
            request_id=ask.request_id,
            count=ask.count,
            profile=ask.profile,
            is_gang=ask.gang,
            requested_at=self.context.now(),
            template=template,
            placement=Placement(frozenset(ask.nodes), frozenset(ask.zones), not ask.relax_locality),
        )

    def _replace_asks(self, session: MasterSession, asks: dict[AskKey, PendingAsk | None]) -> None:
        for key, ask in asks.items():
            if ask is None:
                session.asks.pop(key, None)
                continue
            if (previous := session.asks.get(key)) and previous.template.shape == ask.template.shape:
                ask.start_failures = previous.start_failures[: ask.count]
                if ask.count <= previous.count:
                    ask.requested_at = previous.requested_at
            session.asks[key] = ask

    def _release_containers(self, session: MasterSession, container_ids: list[str]) -> None:
        result = ContainerExit(ExitStatus.ABORTED, "Its master released it.")
        for container_id in container_ids:
            if container := self.app.containers.get(container_id):
                containers.abort_container(self.context, self.app, container, result, rm_container.Event.RELEASED)
            elif container_id in session.missing_ids:
                recovery.complete_missing_container(self.context, self.app, container_id, result)

    def _record_report(self, report: amrm.MasterReportFields) -> None:
        status = self.app.status
        if report.checkpoint is not None:
            status.checkpoint = report.checkpoint
        if report.summary:
            status.tasks, status.task_failures = report.summary.tasks, report.summary.failures or None
        if report.tracking_url:
            self.attempt.status.tracking_url = report.tracking_url
        if report.checkpoint is not None or report.summary or report.tracking_url:
            self.app.enqueue_after(1)

    def _has_events(self, session: MasterSession) -> bool:
        """Whether a response would have a grant, a completion, a recovered container or a change of warnings."""
        app = self.app
        if app.completed or session.recovered_containers or any(ask.start_failures for ask in session.asks.values()):
            return True
        warnings_changed = app.preemption_deadlines.keys() != session.delivered_warning_ids
        return warnings_changed or bool(slot_matching.match_ready_slots(self.context, app))

    def is_poll_complete(self, session: MasterSession) -> bool:
        """False while a matched slot is starting, or while there are open asks and nothing to report."""
        match = slot_matching.match_free_slots(self.context, self.app)
        if any(not (slot.is_ready or slot.pod.status.pending_reason) for _, slot in match.pairs):
            return False
        return not (match.pairs or match.shortfalls) or self._has_events(session)

    def _grant_asks(self, session: MasterSession) -> list[RMContainer]:
        context, app, attempt = self.context, self.app, self.attempt
        pairs = slot_matching.match_ready_slots(context, app) if session.asks else []
        granted = [containers.grant_container(context, app, attempt, ask, slot) for ask, slot in pairs]
        for key, ask in list(session.asks.items()):
            while ask.start_failures and ask.count:
                granted.append(failed := containers.grant_container(context, app, attempt, ask, None))
                result = ContainerExit(ExitStatus.INVALID, ask.start_failures.pop())
                containers.complete_container(context, app, failed, result)
            if not ask.count:
                del session.asks[key]
        return granted

    def build_response(self, response_id: int) -> amrm.AllocateResponse:
        """Tasks' containers are granted only here, so no grant is in flight while the master computes its asks."""
        session, app = self._require_session(), self.app
        if cached_response := self._get_cached_response(session, response_id):
            return cached_response
        granted = self._grant_asks(session)
        completed = list(self._iterate_completions())
        headroom = self.context.scheduler.get_headroom(app.scheduler_app) if app.scheduler_app else {}
        session.response_id = (response_id + 1) % RESPONSE_ID_MODULUS
        session.last_response = amrm.AllocateResponse(
            response_id=session.response_id,
            allocated=[build_container(container) for container in granted],
            completed=[build_container_status(container) for container in completed],
            recovered=[build_container(container) for container in session.recovered_containers],
            headroom=resource_math.format_resources(headroom),
            preemption=[
                amrm.PreemptionWarning(id=container_id, seconds=max(0, deadline - self.context.now()))
                for container_id, deadline in app.preemption_deadlines.items()
                if container_id in app.containers
            ],
        )
        session.delivered_warning_ids = frozenset(app.preemption_deadlines)
        session.delivered_completion_ids = [container.id for container in completed]
        session.request_applied, session.recovered_containers = False, []
        app.notify_waiters()
        return session.last_response

    def interrupt_allocate(self, request: amrm.WakeRequest) -> amrm.Empty:
        """Serves /v1/wake: ends the wait of the allocate call with this response id."""
        session = self._require_session()
        if session.interrupted_response_id != session.response_id:  # a delayed call must not undo the current one
            session.interrupted_response_id = request.response_id
        self.app.notify_waiters()
        return amrm.Empty()

    # finish

    async def finish(self, request: amrm.FinishRequest) -> amrm.Empty:
        """The first call's final status is kept. No call returns until that is stored."""
        app, attempt = self.app, self.attempt
        if attempt.status.state not in {rm_attempt.State.FINISHING, rm_attempt.State.FINISHED}:
            self._require_session()
            self._record_heartbeat()
            self._record_report(request)
            attempts.unregister_master(self.context, app, attempt, request.final_status, request.diagnostics)
            app.enqueue()

        def is_stored() -> bool:
            return app.removed or app.stored.state in {rm_app.State.FINISHING, rm_app.State.FINISHED}

        await app.wait_until(is_stored, STORE_WAIT_SECONDS)
        if not is_stored():
            raise errors.RetriableException("the final status has not been stored yet")
        return amrm.Empty()

    # The calls that YARN's NodeManager serves

    def _apply_to_containers(
        self, container_ids: list[str], action: Callable[[int, RMContainer], None]
    ) -> list[amrm.ContainerError]:
        """Calls `action` with each id's index and container. Returns the errors, which affect only their container."""
        session = self._require_session()
        self._record_heartbeat()
        failed = []
        for index, container_id in enumerate(container_ids):
            try:
                self._check_ownership([container_id], errors.InvalidContainerException)
                if container_id in session.missing_ids:
                    raise errors.RetriableException(f"the sidecar of {container_id} has not reconnected yet")
                container = self.app.get_container(container_id)
                if container is None:
                    raise errors.InvalidContainerException(f"{container_id} has ended, or was never granted")
                action(index, container)
            except errors.YarnException as error:
                failed.append(amrm.ContainerError(id=container_id, exception=type(error).__name__, message=str(error)))
        return failed

    def _check_output_urls(self, files: list[Json]) -> None:
        """A label with which no container was started would be localized as an empty directory."""
        if self.app.recovered or not self.context.settings.store:
            return  # launched_labels is incomplete
        for prefix in list_output_prefixes({"files": files}):
            if prefix and not prefix.startswith("container_") and prefix not in self.app.launched_labels:
                raise errors.InvalidApplicationMasterRequestException(
                    f"files names kyarn://outputs/{prefix[:200]}, but no container was started with that label"
                )

    def start_containers(self, request: amrm.StartRequest) -> amrm.ContainersResponse:
        def build_overrides(index: int, container: RMContainer) -> Json:
            assert container.template
            launch, defaults = request.containers[index], container.template.launch
            overrides = pod_builder.build_command(launch)
            if "argv" not in overrides and "argv" not in defaults:
                raise errors.InvalidApplicationMasterRequestException("give a script or a command")
            if launch.command:
                overrides["script"] = False  # the profile may have a script
            files = [file.to_json_dict() for file in launch.files]
            if not self.app.spec.tasks:  # the built-in master launches only the spec, which was validated at submission
                self._check_output_urls([*defaults["files"], *files])
                overrides["privateVariables"] = list(launch.env)
            container.label = launch.label
            return overrides | {"env": launch.env, "files": files, "sdk": launch.sdk}

        return self.launch_containers([launch.id for launch in request.containers], build_overrides)

    def launch_containers(
        self, container_ids: list[str], build_overrides: Callable[[int, RMContainer], Json]
    ) -> amrm.ContainersResponse:
        """Idempotent: a container that was already launched is skipped."""

        def launch_container(index: int, container: RMContainer) -> None:
            if container.state is rm_container.State.ACQUIRED:
                try:
                    overrides = build_overrides(index, container)
                except errors.YarnException as error:
                    self.record_launch_rejection(container.id, str(error))
                    raise
                containers.launch_container(self.context, self.app, container, overrides)
                if self.app.launch_rejection:
                    self.app.launch_rejection = None
                    self.app.enqueue_after(1)

        return amrm.ContainersResponse(failed=self._apply_to_containers(container_ids, launch_container))

    def record_launch_rejection(self, container_id: str, reason: str) -> None:
        """Shows it in the status: masters such as Spark's only log a rejected launch, and ask for another container."""
        self.app.launch_rejection = f"The launch of {container_id} was refused: {reason[:MAX_REJECTION_LENGTH]}"
        self.app.enqueue()

    def stop_containers(self, request: amrm.ContainersRequest) -> amrm.ContainersResponse:
        def stop_container(_: int, container: RMContainer) -> None:
            if container.exit is None:
                result = ContainerExit(ExitStatus.KILLED_BY_APPMASTER, "Its master stopped it.")
                containers.stop_container(self.context, self.app, container, result)

        return amrm.ContainersResponse(failed=self._apply_to_containers(request.ids, stop_container))

    def signal_containers(self, request: amrm.SignalRequest) -> amrm.ContainersResponse:
        failed = self._apply_to_containers(
            request.ids, lambda _, container: containers.signal_container(container, request.signal)
        )
        return amrm.ContainersResponse(failed=failed)

    def get_container_statuses(self, request: amrm.ContainersRequest) -> amrm.StatusResponse:
        statuses: list[amrm.ContainerStatusMessage] = []
        failed = self._apply_to_containers(
            request.ids, lambda _, container: statuses.append(build_container_status(container))
        )
        return amrm.StatusResponse(statuses=statuses, failed=failed)

    def get_store_access(self, _: amrm.Empty) -> amrm.StoreAccess:
        self._check_attempt_is_live()
        if not self.context.settings.store:
            return amrm.StoreAccess()
        return amrm.StoreAccess(**containers.create_service_credentials(self.context, self.app, "store"))
