"""YARN's AMLauncher: launches a master and cleans up after an attempt. It acts only on stored state."""

from kyarn.api.constants import Json
from kyarn.api.sidecar_protocol import HadoopMasterCredentials, ServiceCredentials
from kyarn.hadoop import tokens as hadoop_tokens
from kyarn.lifecycle import rm_app, rm_attempt, rm_container
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager.pods.pod_status import ContainerExit
from kyarn.manager.state.application import RMApp
from kyarn.manager.state.attempt import RMAppAttempt
from kyarn.manager.state.container import RMContainer
from kyarn.manager.state.context import RMContext
from kyarn.manager.state.deadlines import NEVER, Deadline
from kyarn.manager.transitions import containers


def create_attempt_token(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> str:
    return context.keys.sign_token("manager", {"app": app.uid, "attempt": attempt.number}, None)


def create_hadoop_credentials(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> str:
    return hadoop_tokens.issue_master_credentials(
        context.keys.get_signing_key("hadoop"), app.uid, app.get_attempt_id(attempt.number)
    )


def launch_master(context: RMContext, app: RMApp, attempt: RMAppAttempt) -> None:
    """YARN's LAUNCH. Does nothing until the UID of the master's pod is stored, so that only that pod can run it."""
    master = attempt.master
    if master is None or master.state is not rm_container.State.ACQUIRED or attempt.ended:
        return
    if attempt.stored.pod_uid != attempt.status.pod_uid:
        return
    overrides: Json = {"env": {"APP_SUBMIT_TIME_ENV": str(int(app.created_at * 1000))}}
    if app.hadoop:
        overrides["hadoop"] = HadoopMasterCredentials(masterToken=create_hadoop_credentials(context, app, attempt))
    elif app.master.mode == "Protocol":
        url = f"https://{context.settings.operator_host}:{context.settings.api_port}"
        overrides["rm"] = ServiceCredentials(url=url, token=create_attempt_token(context, app, attempt))
        overrides["sdk"] = not app.spec.tasks
    containers.launch_container(context, app, master, overrides)


def clean_up_masters(context: RMContext, app: RMApp) -> None:
    """YARN's CLEANUP: aborts the master of each attempt whose final state is stored."""
    for attempt in app.attempts.values():
        if (master := attempt.master) is None:
            continue
        if attempt.stored.state in rm_attempt.FINAL:
            if master.exit is None:
                result = ContainerExit(ExitStatus.KILLED_BY_APPMASTER, f"Its attempt was {attempt.status.state}.")
                containers.abort_container(context, app, master, result)
            containers.acknowledge_completion(app, master)
            attempt.master = None
        elif attempt.status.state is rm_attempt.State.FINISHING and app.spec.kill and master.exit is None:
            result = ContainerExit(ExitStatus.KILLED_BY_APPMASTER, "spec.kill was set.")
            containers.stop_container(context, app, master, result)


def abort_orphaned_containers(context: RMContext, app: RMApp) -> Deadline:
    """Aborts the task containers that no master will take over, and the grants that have expired."""
    now, expiry_seconds, deadline = context.now(), context.settings.grant_expiry_seconds, NEVER
    app_ended, current_attempt = app.stored.state in rm_app.FINAL, app.stored.attempt

    def is_orphaned(container: RMContainer) -> bool:
        return app_ended or (container.attempt_number < current_attempt and not app.keeps_containers)

    for container in list(app.containers.values()):
        if container.is_master:
            continue
        is_unstarted = container.state is rm_container.State.ACQUIRED
        if is_orphaned(container) or (is_unstarted and container.attempt_number < current_attempt):
            containers.abort_container(
                context, app, container, ContainerExit(ExitStatus.ABORTED, "Its attempt has ended.")
            )
            containers.acknowledge_completion(app, container)
        elif is_unstarted and now >= container.granted_at + expiry_seconds:
            result = ContainerExit(
                ExitStatus.ABORTED, f"Its grant expired: it was not started within {expiry_seconds:g} s."
            )
            containers.abort_container(context, app, container, result, rm_container.Event.EXPIRE)
        elif is_unstarted:
            deadline = min(deadline, container.granted_at + expiry_seconds)
    for container in list(filter(is_orphaned, app.completed.values())):
        containers.acknowledge_completion(app, container)
    return deadline
