"""Converts an ApplicationSubmissionContext to an Application's spec, and submits it."""

import math
from collections.abc import Callable

from kyarn.api import amrm
from kyarn.api.constants import Json
from kyarn.api.hadoop import Runtime
from kyarn.api.quantities import parse_quantity
from kyarn.gateway.client_rm_service import ClientService, HadoopSubmission
from kyarn.hadoop import converters, launch_context
from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError

MAX_TYPE_LENGTH = 20

type SubmitFunction = Callable[[pb.ApplicationSubmissionContext], object]
"""`submit_context`, with a gateway's service and Hadoop configuration bound."""


def _build_spec(context: pb.ApplicationSubmissionContext, queue: str, default_max_attempts: int) -> Json:
    """Omits `master`, whose resources depend on the runtime that these fields select."""
    converters.reject_node_labels(context.node_label_expression)
    optional_fields = {
        "tags": sorted({tag.lower() for tag in context.applicationTags}),
        "priority": context.priority.priority,
        "attemptFailuresValiditySeconds": max(0, math.ceil(context.attempt_failures_validity_interval / 1000)),
        "lifetimeSeconds": max([0, *(entry.timeout for entry in context.application_timeouts)]),
    }
    return {
        "type": context.applicationType[:MAX_TYPE_LENGTH] or "YARN",
        "queue": queue,
        "maxAttempts": context.maxAppAttempts if context.maxAppAttempts > 0 else default_max_attempts,
        "keepContainers": context.keep_containers_across_application_attempts,
    } | {field: value for field, value in optional_fields.items() if value}


def _decode_master_resources(
    context: pb.ApplicationSubmissionContext, runtime: Runtime, cluster: amrm.ClusterMessage
) -> dict[str, str]:
    any_host_request = next((row for row in context.am_container_resource_request if row.resource_name == "*"), None)
    capability = context.resource
    if any_host_request:
        converters.reject_node_labels(any_host_request.node_label_expression)
        if any_host_request.HasField("capability"):
            capability = any_host_request.capability
    elif not context.HasField("resource"):
        raise RemoteError("InvalidResourceRequestException", "Invalid resource request, no resources requested")
    resources = converters.decode_resource(capability, runtime.cpu_per_vcore)
    # The operator would reject the application later, but YARN's clients expect the submission itself to fail.
    for name, limit in cluster.maximum_allocation.items():
        if parse_quantity(resources.get(name, "0")) > parse_quantity(limit):
            message = f"Invalid resource request: {name} {resources[name]} is more than the maximum allocation, {limit}"
            raise RemoteError("InvalidResourceRequestException", message)
    return resources


def submit_context(
    service: ClientService, context: pb.ApplicationSubmissionContext, *, packed_conf: str, default_max_attempts: int
) -> HadoopSubmission:
    """`packed_conf` is the Hadoop configuration for the application's containers."""
    cluster = service.get_cluster()
    spec = _build_spec(context, service.resolve_queue(context.queue), default_max_attempts)
    runtime = service.select_runtime(spec, cluster)
    if context.unmanaged_am:
        spec["master"], master_launch = {"mode": "Unmanaged"}, None
    else:
        spec["master"] = {"mode": "Protocol", "resources": _decode_master_resources(context, runtime, cluster)}
        master_launch = launch_context.decode_launch_context(context.am_container_spec, packed_conf)
    application_id = str(converters.decode_application_id(context.application_id))
    submission = HadoopSubmission(application_id, context.application_name, spec, master_launch)
    service.submit_application(submission, runtime)
    return submission
