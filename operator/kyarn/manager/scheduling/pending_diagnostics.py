"""Describes the limit that blocks an application's demand, and that limit's usage."""

from kyarn.manager.runtime import timestamps
from kyarn.manager.state.application import PendingDiagnostic, RMApp
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER
from kyarn.scheduler import resource_math
from kyarn.scheduler.allocator import find_blocking_resource
from kyarn.scheduler.model import Demand, LimitKind, ResourceLimit

REFRESH_SECONDS = 10
REFRESHES_PER_SECOND = 5
"""For all pending applications together: each refresh may cause a write."""


def _describe_scope(context: RMContext, limit: ResourceLimit, resource: str) -> str:
    if limit.queue is None:
        quotas = ", ".join(context.capacity.list_quota_names(limit.namespace or "", resource))
        return f"ResourceQuota {quotas} of namespace {limit.namespace}"
    if limit.namespace:
        return f"namespace {limit.namespace} in queue {limit.queue.name}"
    return f"queue {limit.queue.name}" if limit.queue.name else "the cluster"


def _find_scarcest_resource(demand: Demand, limit: ResourceLimit) -> str:
    names = [name for name in demand.next_grant_resources if name in limit.maximum] or ["pods"]
    return max(names, key=lambda name: resource_math.get_dominant_share({name: limit.used.get(name, 0)}, limit.maximum))


def _describe_limit(context: RMContext, demand: Demand, limit: ResourceLimit) -> str:
    if limit.kind is LimitKind.RUNNING_APPLICATIONS:
        assert limit.queue
        queue, maximum = limit.queue, limit.queue.config.spec.max_running_applications
        count = queue.running_application_count
        return f"queue {queue.name} runs {count} applications, and its maxRunningApplications is {maximum}"
    request = demand.next_grant_resources
    insufficient_resource = find_blocking_resource(limit, demand, request, {})
    name = insufficient_resource or _find_scarcest_resource(demand, limit)
    needed, used, allowed = (
        resource_math.format_quantity(name, resources.get(name, 0))
        for resources in (request, limit.used, limit.maximum)
    )
    scope = _describe_scope(context, limit, name)
    subject = f"a gang of {demand.next_grant_count}" if demand.request.gang else "a pod"
    if limit.kind is LimitKind.MASTER_SHARE:
        text = f"masters in {scope} use {name} {used}, their share (masterShare) is {allowed}"
        text += f", and this one needs {needed}"
        exceeds_share = resource_math.find_insufficient_resource(request, limit.maximum, limit.used)
        return text if exceeds_share else f"{text}; the rest is kept for containers"
    if limit.queue is None:
        text = f"{subject} needs {name} {needed}, which would have exceeded quota"
        text += f": {scope} leaves {allowed}, and {used} is used"
    else:
        field = "namespaceMax" if limit.namespace else "max" if limit.queue.name else "capacity"
        text = f"{scope} uses {name} {used} of its {field} of {allowed}, and {subject} needs {needed}"
    if demand.preemption_claim_count:
        return f"{text}; capacity is being reclaimed for its queue's guarantee"
    return text if insufficient_resource else f"{text}; what is free is reserved for an application ahead of it"


def get_pending_diagnostic(context: RMContext, app: RMApp) -> PendingDiagnostic | None:
    """None if no demand is blocked. Returns `app.pending_diagnostic` itself while that is current."""
    now = context.now()
    for timer in app.gang_timers.values():
        if timer.backoff_until > now:
            retry_time = timestamps.format_timestamp(timer.backoff_until)
            message = f"its gang was released, since {timer.timeout_message}; it is queued again at {retry_time}"
            return PendingDiagnostic(None, NEVER, message)
    for demand in app.scheduler_app.demands.values() if app.scheduler_app else ():
        if limit := demand.blocking_limit:
            # Usage changes with every pod of every application, so the figures are refreshed at a bounded rate.
            cached = app.pending_diagnostic
            if cached and cached.blocking_limit is limit and now < cached.expires_at:
                return cached
            expires_at = now + max(REFRESH_SECONDS, len(context.scheduler.applications) / REFRESHES_PER_SECOND)
            return PendingDiagnostic(limit, expires_at, _describe_limit(context, demand, limit))
    return None
