"""The operator's process. Any unhandled error ends it: a restart is cheap, and loses no state."""

import asyncio
import gc
import logging
import os
import signal
import ssl
import sys
import time
from typing import NamedTuple

import uvloop
from aiohttp import web as aioweb
from prometheus_client import REGISTRY
from pydantic import ValidationError

from kyarn.api.settings import Settings
from kyarn.kube.async_client import ApiError, AsyncKubeClient
from kyarn.manager import errors
from kyarn.manager.controllers import key_rotation, queue_status
from kyarn.manager.controllers.access_tokens import AccessTokenPublisher
from kyarn.manager.controllers.reconciler import Reconciler
from kyarn.manager.controllers.scheduling_monitor import SchedulingMonitor
from kyarn.manager.controllers.shuffle_cleanup import ShuffleCleanupController
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.informers.watches import RESYNC_SECONDS, ControllerHandlers, Watches
from kyarn.manager.runtime import memory_tuning, namespace_scope
from kyarn.manager.runtime.leader_election import POLL_SECONDS, LeaderElector
from kyarn.manager.runtime.tasks import run_until_first_returns
from kyarn.manager.services import http_server
from kyarn.manager.services.hadoop import rpc_server
from kyarn.manager.services.resource_tracker_service import ResourceTrackerService
from kyarn.manager.state import metrics
from kyarn.manager.state.context import RMContext
from kyarn.server import listener as listeners
from kyarn.server import monitoring

log = logging.getLogger("kyarn")

MAX_START_ATTEMPTS = 60


async def _serve_http(application: aioweb.Application, port: int, tls: ssl.SSLContext | None = None) -> None:
    runner = aioweb.AppRunner(application, access_log=None, handler_cancellation=True)
    await listeners.start_http(
        runner,
        None,
        port,
        per_peer=listeners.MAX_CONNECTIONS_PER_PROXY if tls else listeners.MAX_CONNECTIONS_PER_POD,
        tls=tls,
    )


class _Components(NamedTuple):
    context: RMContext
    event_handlers: EventHandlers
    access_tokens: AccessTokenPublisher
    shuffle_cleanup: ShuffleCleanupController
    watches: Watches
    reconciler: Reconciler
    monitor: SchedulingMonitor


class Operator:
    def __init__(self, settings: Settings, kube: AsyncKubeClient) -> None:
        self._settings = settings
        self._kube = kube
        self._leadership = LeaderElector(kube, settings.namespace)
        self._watches: Watches | None = None
        self._can_recover = False
        self._terminated = asyncio.Event()
        self._state_collector = metrics.StateCollector(kube.writes, self._leadership.is_leader)
        kube.may_write = self._leadership.is_leader

    def _is_alive(self) -> bool:
        return self._watches is None or time.time() - self._watches.last_sync_time < 10 * RESYNC_SECONDS

    def _is_ready(self) -> bool:
        return self._can_recover or self._watches is not None

    def _install_signal_handlers(self) -> None:
        for signal_number in signal.SIGTERM, signal.SIGINT:
            asyncio.get_running_loop().add_signal_handler(signal_number, self._terminated.set)

    async def _load_components(self, *, as_leader: bool) -> _Components:
        settings, kube = self._settings, self._kube
        if as_leader:
            await self._leadership.set_leader_label()  # first, since the Service's new endpoint takes time to propagate
        keys = await (key_rotation.begin_epoch if as_leader else key_rotation.read_keys)(kube, settings, time.time())
        context = RMContext(settings=settings, keys=keys, is_leader=self._leadership.is_leader)
        event_handlers, access_tokens, shuffle_cleanup = (
            EventHandlers(context),
            AccessTokenPublisher(context, kube),
            ShuffleCleanupController(context),
        )
        controller_handlers = ControllerHandlers(
            on_namespace_update=access_tokens.on_namespace_update,
            on_namespace_delete=access_tokens.on_namespace_delete,
            on_cache_endpoints_update=shuffle_cleanup.on_endpoints_update,
            on_cache_endpoints_delete=shuffle_cleanup.on_endpoints_delete,
        )
        scope = await namespace_scope.load_scope(kube, settings)
        # kopf installs its own signal handlers, for a slower shutdown, so the operator's are installed again.
        watches = Watches(context, kube, scope, event_handlers, controller_handlers, self._install_signal_handlers)
        await watches.load()
        reconciler, monitor = Reconciler(context, kube, event_handlers), SchedulingMonitor(context)
        return _Components(context, event_handlers, access_tokens, shuffle_cleanup, watches, reconciler, monitor)

    async def _recover_state(self, *, as_leader: bool) -> _Components:
        """Rebuilds the records from the stored objects. It writes only `as_leader`."""
        for _ in range(MAX_START_ATTEMPTS):  # just after `helm install`, the CRDs and the roles may not exist yet
            try:
                components = await self._load_components(as_leader=as_leader)
                break
            except ApiError as error:
                log.warning("cannot start yet: %s", error)
                await asyncio.sleep(1)
        else:
            raise RuntimeError(f"the API server rejected {MAX_START_ATTEMPTS} start attempts; see the warnings above")
        # These take seconds on a large cluster, during which probes must be served. No task uses the records yet.
        await asyncio.to_thread(components.reconciler.recover_records)
        await asyncio.to_thread(components.monitor.recover_usage)
        return components

    async def _verify_recovery(self) -> None:
        """A rolling update stops the leader once a standby is ready, so a standby first checks that it can recover."""
        while not self._leadership.is_standby:  # noqa: ASYNC110 - the lease is polled at the same interval
            await asyncio.sleep(POLL_SECONDS)
        await self._recover_state(as_leader=False)
        gc.collect()
        self._can_recover = True

    async def _run_as_leader(self) -> None:
        settings, kube = self._settings, self._kube
        components = await self._recover_state(as_leader=True)
        context, watches, state_store = components.context, components.watches, components.reconciler.state_store
        components.reconciler.start()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        tls.num_tickets = 0  # no client resumes a session

        def apply_keys() -> None:
            context.keys.load_server_certificate(tls, settings.operator_host)
            components.event_handlers.render_pool_templates()

        apply_keys()
        await _serve_http(http_server.create_api_application(context), settings.api_port, tls)
        ResourceTrackerService(context, kube).listen(None, settings.sidecar_port, tls)
        await rpc_server.listen(context)
        self._watches, self._state_collector.context = watches, context
        gc.freeze()
        log.info("serving %d applications, in epoch %d", len(context.apps), context.keys.epoch)
        await run_until_first_returns(
            watches.run(),
            components.shuffle_cleanup.run(),
            components.access_tokens.run(),
            components.monitor.run(),
            components.reconciler.tree_cache.run(),
            key_rotation.rotate_keys(context, kube, apply_keys),
            state_store.post_events(),
            queue_status.publish_statuses(context, state_store),
            namespace_scope.wait_for_scope_change(kube, settings, watches.scope),
        )

    async def _run_election(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            verification = tasks.create_task(self._verify_recovery())
            await self._leadership.acquire_lease()
            verification.cancel()
        await run_until_first_returns(self._leadership.renew_lease(), self._run_as_leader())

    async def run(self) -> None:
        """Never returns: every task and socket ends with the process, so that none can act after the lease expires."""
        self._install_signal_handlers()
        REGISTRY.register(self._state_collector)
        await _serve_http(
            http_server.create_health_application(is_alive=self._is_alive, is_ready=self._is_ready),
            self._settings.health_port,
        )
        exit_code = 0
        try:
            await run_until_first_returns(self._run_election(), self._terminated.wait())
        except Exception:
            log.exception("stopping")
            exit_code = 1
        if exit_code == 0 and not self._terminated.is_set() and not self._leadership.is_leader():
            log.warning("the lease is lost; starting again")
            # In place, because the kubelet's back-off would grow with each outage of the API server.
            os.execv(sys.executable, [sys.executable, "-m", "kyarn.manager"])
        await self._leadership.release_lease()
        os._exit(exit_code)


async def _run_operator(settings: Settings) -> None:
    await Operator(settings, await AsyncKubeClient.connect(watches=len(settings.namespaces))).run()


def main() -> None:
    try:
        settings = Settings.model_validate_json(os.environ.get("KYARN_SETTINGS", "{}"))
    except ValidationError as error:
        sys.exit(f"kyarn-operator: {errors.format_validation_error(error, 'KYARN_SETTINGS')}")
    monitoring.start_logging(settings.log_level)
    logging.getLogger("kopf").setLevel(logging.WARNING)  # it logs every handler call
    memory_tuning.tune_memory()
    uvloop.run(_run_operator(settings))
