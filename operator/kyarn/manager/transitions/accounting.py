"""Accumulates allocated resources times seconds, as YARN does: from a container's grant until its completion."""

import math

from kyarn.api.quantities import parse_quantity
from kyarn.manager.runtime import timestamps
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext


def _get_allocation(app: RMApp, container: RMContainer) -> tuple[float, float]:
    """Returns MiB and virtual cores. Hadoop's virtual cores are integers."""
    memory, cpu = (parse_quantity(container.resources.get(name, "0")) for name in ("memory", "cpu"))
    vcores = math.ceil(cpu / parse_quantity(app.spec.hadoop.cpu_per_vcore)) if app.spec.hadoop else float(cpu)
    return float(memory) / (1 << 20), vcores


def get_recovery_time(context: RMContext, app: RMApp, granted_at: float | None) -> float:
    """The time up to which the stored usage includes a container that an earlier operator granted."""
    return min(max(granted_at or 0, app.recovered_usage_time) or context.now(), context.now())


def charge_container(context: RMContext, app: RMApp, container: RMContainer) -> None:
    now = context.now()
    if container.accounted_at and not app.stored.finish_time:
        memory, vcores = _get_allocation(app, container)
        seconds = max(0, now - container.accounted_at)
        app.usage.memory_mib_seconds += memory * seconds
        app.usage.vcore_seconds += vcores * seconds
        container.accounted_at = now


def charge_application(context: RMContext, app: RMApp) -> None:
    if app.stored.finish_time:
        return
    usage = app.usage
    usage.allocated_memory_mib = usage.allocated_vcores = 0
    for container in app.containers.values():
        charge_container(context, app, container)
        if not app.ended:
            memory, vcores = _get_allocation(app, container)
            usage.allocated_memory_mib += memory
            usage.allocated_vcores += vcores
    usage.accounted_time = timestamps.format_timestamp(context.now())
