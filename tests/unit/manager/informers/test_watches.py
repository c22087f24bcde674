"""The initial list of every kind that the operator observes."""

import collections

from kyarn.kube.async_client import ENDPOINT_SLICES, NAMESPACES
from kyarn.manager.informers.event_handlers import EventHandlers
from kyarn.manager.informers.watches import ControllerHandlers, Watches
from kyarn.manager.state.context import RMContext
from tests.support.operator.harness import COMMAND_SPEC


def test_load_rebuilds_the_records_and_calls_the_controllers_handlers(create_harness):
    harness = create_harness(COMMAND_SPEC)
    harness.run_until_stable()
    api_server = harness.api_server
    api_server.by_kind = collections.defaultdict(dict, api_server.by_kind)
    namespace = api_server.add(NAMESPACES, None, {"metadata": {"name": "ns"}})
    endpoints = api_server.add(ENDPOINT_SLICES, "kyarn-system", {"metadata": {"name": "cache"}})
    context, updates = RMContext(settings=harness.settings, keys=harness.context.keys), []
    controllers = ControllerHandlers(updates.append, None, updates.append, None)
    watches = Watches(context, api_server, [None], EventHandlers(context), controllers, on_kopf_started=None)
    harness.runner.run(watches.load())
    (app,) = context.apps.values()
    assert (list(app.slots), list(app.attempts)) == (list(harness.app.slots), [1])
    assert updates == [endpoints, namespace]
    assert watches.last_sync_time > 0
