"""RMContainer's rules: grant, launch, stop, complete and acknowledge."""

import itertools
from typing import cast

from kyarn.api import constants
from kyarn.api.constants import Json
from kyarn.api.ids import ContainerId
from kyarn.api.sidecar_protocol import AssignCommand, LaunchCommand, LogOptions, ServiceCredentials
from kyarn.api.status import MAX_RAN_NODES
from kyarn.lifecycle import exit_status
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.lifecycle.rm_container import Event, State
from kyarn.lifecycle.slot import DrainReason
from kyarn.manager import errors
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.state import metrics
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.ask import PendingAsk
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.slot import Slot
from kyarn.manager.transitions import accounting

TOKEN_SECONDS = 7 * 24 * 3600
TOKEN_RENEWAL_SECONDS = 3600
PING_SECONDS = 10


def grant_container(
    context: RMContext, app: RMApp, attempt: RMAppAttempt, ask: PendingAsk, slot: Slot | None
) -> RMContainer:
    """Turns one unit of `ask` into a container. Every grant is made here.

    A master's is requested by `attempts._allocate_master`, and a task's by `ApplicationMasterService.build_response`.
    """
    now = context.now()
    container = RMContainer(
        id=str(ContainerId(app.get_attempt_id(attempt.number), context.keys.epoch, next(attempt.container_numbers))),
        attempt_number=attempt.number,
        slot=slot,
        priority=ask.priority,
        request_id=ask.request_id,
        profile=ask.profile,
        resources=ask.template.resources,
        is_master=ask.is_master,
        granted_at=now,
        accounted_at=now,
        template=ask.template,
    )
    ask.count -= 1
    container.fire_event(Event.START)
    container.fire_event(Event.ACQUIRED)
    app.containers[container.id] = container
    if slot:
        slot.grant_container(container)
        metrics.ALLOCATE_LATENCY[ask.is_master].observe(now - ask.requested_at)
        app.enqueue_after(context.settings.grant_expiry_seconds)
        ran_nodes, node = attempt.status.ran_nodes, slot.node
        if node and node not in ran_nodes and len(ran_nodes) < MAX_RAN_NODES:
            ran_nodes.append(node)
        if app.hadoop and not ask.is_master:
            send_assignment(context, app, slot)  # the master's startContainers call goes through this sidecar
            app.hadoop.on_grant(container)
    return container


def recover_container(app: RMApp, container: RMContainer) -> None:
    """Registers a container that an earlier operator launched."""
    container.fire_event(Event.RECOVER, State.RUNNING)
    app.containers[container.id] = container
    if container.slot:
        container.slot.recover_container(container)
    if (session := app.session) and not container.is_master:
        if container.id in session.missing_ids:
            session.missing_ids.remove(container.id)
        elif app.keeps_containers or container.attempt_number == app.status.attempt:
            session.recovered_containers.append(container)
            if app.hadoop:
                app.hadoop.on_launch(container)


def create_service_credentials(context: RMContext, app: RMApp, service: str) -> ServiceCredentials:
    """`service` is store, cache or trees."""
    if not (app.namespace_uid and app.status.application_id):
        raise errors.RetriableException(f"the operator has not read namespace {app.namespace} yet")
    claims: Json = {"ns": app.namespace_uid, "app": app.uid}
    if service == "store":
        claims |= {"can": "run", "name": app.name, "id": app.status.application_id, "created": app.created_at}
    return {
        "url": f"https://{context.settings.get_service_host(f'kyarn-{service}')}:{constants.SERVICE_PORT}",
        "token": context.keys.sign_token(service, claims, context.now() + TOKEN_SECONDS),
    }


def get_ping_interval(app: RMApp) -> float:
    return min(PING_SECONDS, app.master.liveness_expiry_seconds / 3)


def send_assignment(context: RMContext, app: RMApp, slot: Slot) -> None:
    """Sends `assign` if it is due: before the first launch on a connection, and again to renew its tokens."""
    now, settings, sidecar = context.now(), context.settings, slot.sidecar
    if not app.namespace_uid:
        return  # the first reconcile reads the UID, and the sidecar's next status calls this again
    if sidecar.channel is None or (sidecar.assigned_at and now - sidecar.assigned_at <= TOKEN_RENEWAL_SECONDS):
        return
    sidecar.record_assignment(now)
    hosts_master = slot.hosted_attempt == app.status.attempt
    command: AssignCommand = {
        "type": "assign",
        "logs": cast(LogOptions, app.spec.logs.to_json_dict() if app.spec.logs else {}),
        "hadoopUser": app.spec.hadoop.user if app.spec.hadoop else None,
        "confirmsVersions": True,
        "hadoopPort": settings.hadoop_port,
        "hadoopLaunch": app.hadoop.offered_launch if app.hadoop and hosts_master else None,
        "pingSeconds": min(get_ping_interval(app), settings.slot_expiry_seconds / 3),
    }
    if settings.store:
        command["store"] = create_service_credentials(context, app, "store")
    if settings.cache:
        command["cache"] = create_service_credentials(context, app, "cache")
    if settings.trees:
        command["trees"] = create_service_credentials(context, app, "trees")
    sidecar.send(command)


def launch_container(context: RMContext, app: RMApp, container: RMContainer, overrides: Json) -> None:
    """`overrides` are keys of LaunchCommand that replace the template's. `env` and `files` are merged by name."""
    assert container.template
    defaults = container.template.launch
    kyarn_env = {
        "KYARN_APPLICATION": app.name,
        "KYARN_NAMESPACE": app.namespace,
        "KYARN_APPLICATION_ID": app.status.application_id,
        "KYARN_ATTEMPT": str(app.status.attempt),
    }
    command: LaunchCommand = {
        **cast(LaunchCommand, defaults | overrides),
        "type": "launch",
        "id": container.id,
        "env": defaults["env"] | overrides.get("env", {}) | kyarn_env,
        "files": list({file["name"]: file for file in (*defaults["files"], *overrides.get("files", ()))}.values()),
        # The sidecar does not use this: it reports it to the next operator.
        "grant": {
            "priority": container.priority,
            "requestId": container.request_id,
            "profile": container.profile,
            "resources": container.resources,
            "master": container.is_master,
            "label": container.label,
            "time": container.granted_at,
        },
    }
    if container.label and context.settings.store:
        # The flag costs a request to the store, which the first run of a label does not need.
        if app.recovered or container.label in app.launched_labels:
            command["replacesOutputs"] = True
        command["launchTime"] = context.now()
        app.launched_labels.update(itertools.accumulate(container.label.split("/"), "{}/{}".format))
    container.fire_event(Event.LAUNCHED)
    container.launch_command, container.launched_at, container.template = command, context.now(), None
    if app.hadoop and not container.is_master:
        app.hadoop.on_launch(container)
    send_pending_commands(context, app, container)


def send_pending_commands(context: RMContext, app: RMApp, container: RMContainer) -> None:
    """Sends the container's launch and stop, unless the sidecar is known to have them."""
    if (slot := container.slot) and slot.sidecar.channel:
        if container.launch_command and slot.sidecar.last_launched_id != container.id:
            send_assignment(context, app, slot)
            slot.sidecar.send_launch(container.launch_command)
        if container.requested_exit:
            send_stop_command(slot, container.id, container.requested_exit)


def send_stop_command(slot: Slot, container_id: str, result: ContainerExit) -> None:
    slot.sidecar.send({"type": "stop", "id": container_id, "exitStatus": result.exit_status, "cause": result.cause})


def stop_container(context: RMContext, app: RMApp, container: RMContainer, result: ContainerExit) -> None:
    """The container completes once its processes have exited."""
    if container.state is State.ACQUIRED:
        complete_container(context, app, container, result, Event.KILL)
    elif container.requested_exit is None:
        container.requested_exit = result
        send_pending_commands(context, app, container)


def signal_container(container: RMContainer, signal_name: str) -> None:
    if container.state is not State.RUNNING or container.slot is None:
        raise errors.InvalidContainerException(f"{container.id} is not running")
    if container.slot.sidecar.channel is None:
        raise errors.RetriableException(f"the sidecar of {container.id} is not connected")
    container.slot.sidecar.send({"type": "signal", "id": container.id, "signal": signal_name})


def abort_container(
    context: RMContext, app: RMApp, container: RMContainer, result: ContainerExit, event: Event = Event.KILL
) -> None:
    """The container completes now. Its slot is reused only after the sidecar has reported that it is idle."""
    if container.slot and container.state is State.RUNNING:
        if app.hadoop:
            app.hadoop.on_stop(container.slot.uid, container.id)
        send_stop_command(container.slot, container.id, result)
    complete_container(context, app, container, result, event)


def complete_container(
    context: RMContext, app: RMApp, container: RMContainer, result: ContainerExit, event: Event = Event.FINISHED
) -> None:
    container.fire_event(event)
    container.exit = result
    accounting.charge_container(context, app, container)
    metrics.count_container_exit(result.exit_status)
    container.launch_command = container.template = None
    del app.containers[container.id]
    if slot := container.slot:
        slot.complete_container(container, context.now())
        if slot.pod.has_active_deadline or slot.pod.has_post_start_hook:
            slot.drain(DrainReason.ACTIVE_DEADLINE if slot.pod.has_active_deadline else DrainReason.POST_START_HOOK)
            app.enqueue()
    if container.is_master:
        app.enqueue()
    else:
        app.completed[container.id] = container
        app.enqueue_after(context.settings.slot_linger_seconds)
    app.notify_waiters()


def acknowledge_completion(app: RMApp, container: RMContainer) -> None:
    """Only after this may the sidecar discard the completion, and the slot be retired."""
    if app.completed.pop(container.id, None) and app.hadoop:
        app.hadoop.on_acknowledge(container)
    if (slot := container.slot) and container.id in slot.sidecar.unacknowledged_ids:
        slot.sidecar.acknowledge_completion(container.id)
        if slot.drain_reason:
            app.enqueue()  # another application may be waiting for its capacity


def describe_oom_kills(container: RMContainer) -> str:
    processes = "1 process" if container.oom_kill_count == 1 else f"{container.oom_kill_count} processes"
    memory = container.resources.get("memory", "not set")
    return f"The kernel's OOM killer ended {processes} of {container.id}, whose memory is {memory}."


def describe_exit(container: RMContainer) -> str:
    """The exit status, its cause and the tail of stderr. Empty after a success with no OOM kill."""
    assert container.exit
    status, cause = container.exit
    if container.oom_kill_count and status != ExitStatus.KILLED_EXCEEDED_PMEM:
        cause = f"{cause} {describe_oom_kills(container)}".strip()
    elif status == ExitStatus.SUCCESS:
        return ""
    text = f"{container.id} ended with {exit_status.describe_exit_status(status)}. {cause}".rstrip()
    return f"{text}\nThe end of its stderr:\n{container.stderr.rstrip()}" if container.stderr.strip() else text
