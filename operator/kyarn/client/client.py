"""YARN's YarnClient: submits, watches, lists and kills applications, and reads their logs and outputs.

The lazy imports are slow to load, and `kyarn --help` needs none of them.
"""

import builtins
import logging
import os
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any

from kyarn.api.constants import API_VERSION, APPLICATION_LABEL, Json, shorten_name
from kyarn.api.ids import ApplicationId
from kyarn.client.errors import Conflict, Invalid, KyarnError, NotFound, Unavailable
from kyarn.client.models import Application, Attempt, ContainerReport
from kyarn.client.service_proxy import StoreDisabled, create_service_endpoint, translate_errors
from kyarn.endpoint import Endpoint, ExponentialBackoff, HttpError, call_with_retry
from kyarn.store.models import Piece, Selection, StoredApplication
lazy from kyarn.api.application import ApplicationSpec
lazy from kyarn.api.submission import precheck_submission
lazy from kyarn.client import downloads, reruns, uploads
lazy from kyarn.client.kube_client import KubeClient
lazy from kyarn.lifecycle.rm_app import State
lazy from kyarn.store.client import StoreClient
lazy from kyarn.store.retries import retry_transient

LOG_FLUSH_SECONDS = 15
"""How long readers wait for an ended application's last logs, which are stored after its end is reported."""

LAUNCH_SCRIPT = "launch_container.sh"
_DEFAULT_LOG_SELECTION = Selection(exclude=(LAUNCH_SCRIPT,))


class _AttemptNotLaunched(Exception):
    """The operator cannot issue the attempt's token yet."""


class Client:
    """Operates in one namespace with the user's Kubernetes credentials. Thread-safe.

    Each `app` parameter accepts an application's name, its YARN id, or an `Application`.
    """

    def __init__(
        self, namespace: str | None = None, *, context: str | None = None, kubeconfig: str | None = None
    ) -> None:
        self.cluster = KubeClient(context=context, kubeconfig=kubeconfig)
        self.namespace: str = namespace or self.cluster.namespace
        self._endpoints: dict[tuple[str, str, bool], Endpoint] = {}

    def submit(
        self,
        what: Mapping[str, Any] | ApplicationSpec,
        name: str | None = None,
        *,
        prefix: str = "app",
        dry_run: bool = False,
    ) -> Application:
        """Creates an Application from `what`, a spec or a complete manifest.

        If neither `name` nor the manifest names it, the API server generates a name that starts with `prefix`.
        """
        fields = dict(what) if isinstance(what, Mapping) else what.to_json_dict()
        manifest = {
            "apiVersion": API_VERSION,
            "kind": "Application",
            **(fields if "spec" in fields or "kind" in fields else {"spec": fields}),
        }
        metadata = manifest["metadata"] = dict(manifest.get("metadata") or {})
        if name:
            metadata["name"] = name
        elif not metadata.get("name"):
            metadata.setdefault("generateName", f"{prefix}-")
        if error_message := precheck_submission(manifest.get("spec")):
            raise Invalid(error_message)
        collection = self.cluster.build_path("applications", str(metadata.get("namespace") or self.namespace))
        try:
            app = Application.from_resource(self.cluster.create(collection, manifest, dry_run=dry_run))
        except Conflict as error:
            existing_name = metadata.get("name")
            raise Conflict(
                str(error),
                f"choose another name, or use `kyarn rerun {existing_name}` or `kyarn delete {existing_name}`",
            ) from None
        if not dry_run:
            # Lets `download` find the earlier runs after the Application and its annotation are deleted.
            # The submission has succeeded even if this fails.
            with suppress(KyarnError), translate_errors("store"):
                for continued_id in reruns.get_continued_ids(app.raw["metadata"]):
                    self.store(write=True, namespace=app.namespace).add_continued(app.uid, continued_id)
        return app

    def rerun(self, app: str | Application, *, failed: bool = False, name: str | None = None) -> Application:
        """Submits a copy of the application. With `failed`, only the instances that did not succeed run again."""
        return self.submit(reruns.build_rerun_manifest(self.get(app), failed=failed), name)

    def get(self, app: str | Application) -> Application:
        namespace, name = (self.namespace, app) if isinstance(app, str) else (app.namespace, app.name)
        if _is_application_id(name):
            selector = f"status.applicationId={ApplicationId.parse(name)}"
            collection = self.cluster.build_path("applications", namespace)
            resource = next(self.cluster.list_items(collection, fields=selector), None)
        else:
            resource = None
            with suppress(NotFound):
                resource = self.cluster.get(self.cluster.build_path("applications", namespace, name))
        if resource is None or (isinstance(app, Application) and resource["metadata"]["uid"] != app.uid):
            raise NotFound(f"there is no application {name} in namespace {namespace}", "see `kyarn list -A`, and -n")
        return Application.from_resource(resource)

    def list(
        self,
        *,
        states: Collection[str] = (),
        queue: str | None = None,
        labels: str | None = None,
        all_namespaces: bool = False,
    ) -> builtins.list[Application]:
        """Lists applications, oldest first. `labels` is a Kubernetes label selector."""
        collection = self.cluster.build_path("applications", None if all_namespaces else self.namespace)
        resources = self.cluster.list_items(collection, labels=labels, fields=_build_field_selector(states, queue))
        return [Application.from_resource(resource) for resource in sorted(resources, key=_get_creation_order)]

    def summaries(
        self,
        *,
        states: Collection[str] = (),
        queue: str | None = None,
        labels: str | None = None,
        all_namespaces: bool = False,
    ) -> builtins.list[Json]:
        """Like `list`, but returns only the metadata and the columns of `kubectl get`, which is much less data."""
        collection = self.cluster.build_path("applications", None if all_namespaces else self.namespace)
        return sorted(
            self.cluster.list_table_rows(collection, labels=labels, fields=_build_field_selector(states, queue)),
            key=_get_creation_order,
        )

    def watch(self, app: str | Application, *, timeout: float | None = None) -> Iterator[Application]:
        """Yields the application's current state and each change, until it ends.

        Raises TimeoutError after `timeout` seconds.
        """
        for current in self._watch_changes(self._resolve_application(app), timeout):
            yield current
            if current.ended:
                return
        raise TimeoutError(f"{current.name} is still {current.state} after {timeout:g} seconds")

    def wait(self, app: str | Application, *, timeout: float | None = None) -> Application:
        """Waits until the application has ended, and returns it. Check `succeeded` for the result."""
        for current in self.watch(app, timeout=timeout):
            latest = current
        return latest

    def kill(self, app: str | Application) -> Application:
        """Requests the kill and returns without waiting. Has no effect on an application that has ended."""
        current = self.get(app)
        return current if current.ended else self.update(current, kill=True)

    def update(self, /, app: str | Application, **spec: Any) -> Application:
        """Sets mutable fields of the spec, such as `queue` and `lifetimeSeconds`."""
        current = self._resolve_application(app)
        return Application.from_resource(
            self.cluster.patch(self._get_resource_path(current), {"metadata": {"uid": current.uid}, "spec": spec})
        )

    def move(self, app: str | Application, queue: str, *, timeout: float | None = 60) -> Application:
        """Moves the application to `queue`, and waits until the operator has applied the move.

        If the operator rejects the move, restores `spec.queue` and raises Conflict.
        """
        initial = self.get(app)
        if initial.ended:
            raise Conflict(f"{initial.name} has already ended: {initial.final_status}")
        for current in self._watch_changes(self.update(initial, queue=queue), timeout):
            if current.ended:
                raise Conflict(f"{current.name} has ended: {current.diagnostics or current.final_status}")
            if current.get_status_field("queue") == queue:
                return current
            if current.get_status_field("refusedQueue") == queue:
                self.update(current, queue=current.get_status_field("queue"))
                raise Conflict(current.get_status_field("moveRefusal"))
        raise Unavailable(f"the move is recorded, but the operator has not applied it within {timeout:g} seconds")

    def queues(self) -> builtins.list[Json]:
        """Returns every Queue resource."""
        return builtins.list(self.cluster.list_items(self.cluster.build_path("queues")))

    def delete(self, app: str | Application) -> None:
        """Stops the application and deletes its resource. The store keeps its logs and outputs until they expire."""
        self.cluster.delete(self._get_resource_path(self.get(app)))

    def attempts(self, app: str | Application) -> builtins.list[Attempt]:
        current = self._resolve_application(app)
        collection = self.cluster.build_path("appattempts", current.namespace)
        resources = self.cluster.list_items(collection, labels=f"{APPLICATION_LABEL}={shorten_name(current.name)}")
        # The attempts of an earlier application with the same name may not have been garbage-collected yet.
        attempts = (Attempt.from_resource(resource) for resource in resources if _is_owned_by(resource, current.uid))
        return sorted(attempts, key=lambda attempt: attempt.number)

    def containers(self, app: str | Application, *, running: bool = False) -> builtins.list[ContainerReport]:
        """Lists the containers that the operator tracks and, unless `running` is set, those with logs in the store."""
        uid, current = (None, self.get(app)) if running else self.locate(app, wait_for_logs=True)
        namespace = current.namespace if current else self.namespace
        reports: dict[str, ContainerReport] = {}
        if uid:
            with suppress(StoreDisabled), translate_errors("store"):
                for stored in self.store(namespace=namespace).containers(uid):
                    reports[stored.id] = ContainerReport.from_stored(
                        stored, is_application_active=bool(current and not current.ended)
                    )
        if current and not current.ended:
            with translate_errors("operator"):
                request_body = {"namespace": namespace, "name": current.name}
                reply = self._get_endpoint("manager", namespace).call(
                    "POST", "/v1/application-containers", request_body
                )
            reports.update((status["id"], ContainerReport.from_json(status)) for status in reply["containers"])
        return [container for container in reports.values() if not running or container.state != "COMPLETE"]

    def locate(self, app: str | Application, *, wait_for_logs: bool = False) -> tuple[str, Application | None]:
        """Returns the application's UID, which is its key in the store, and the application, or None if deleted.

        With `wait_for_logs`, waits up to LOG_FLUSH_SECONDS for the last logs of an application that has just ended.
        """
        try:
            current = self.get(app)
        except NotFound as not_found:
            if isinstance(app, Application):
                return app.uid, None
            with suppress(StoreDisabled), translate_errors("store"):
                if stored := self.store().find(app):
                    return stored.uid, None
            raise not_found from None
        if wait_for_logs and current.ended and current.logs_pending:
            with suppress(NotFound):
                for current in self._watch_changes(current, LOG_FLUSH_SECONDS):  # noqa: B020
                    if not current.logs_pending:
                        break
        return current.uid, current

    def logs(
        self,
        app: str | Application,
        selection: Selection = _DEFAULT_LOG_SELECTION,
        *,
        tail_lines: int | None = None,
        tail_bytes: int | None = None,
        follow: bool = False,
        settle: bool = True,
    ) -> Iterator[Piece]:
        """Yields the contents of the log files in `selection`, for a running, ended or deleted application.

        With `follow`, continues until the application ends. With `settle=False`, does not wait for the last logs of an
        application that has just ended.
        """
        uid, current = self.locate(app, wait_for_logs=settle and not follow)
        store = self.store(namespace=None if isinstance(app, str) else app.namespace)
        should_follow = (
            self._create_follow_predicate(current) if follow and current and current.expects_more_logs else None
        )
        with translate_errors("store"):
            yield from store.logs(uid, selection, tail_lines=tail_lines, tail_bytes=tail_bytes, follow=should_follow)

    def upload(
        self, path: str | os.PathLike[str], name: str | None = None, *, progress: uploads.ProgressCallback | None = None
    ) -> Json:
        """Uploads a file or a directory, unless the store already has it. Returns an entry for `spec.files`."""
        return uploads.upload_path(self.store(write=True), Path(path), name, progress)

    def download(
        self, app: str | Application, directory: str | os.PathLike[str], *, prefix: str = ""
    ) -> builtins.list[Path]:
        """Writes the outputs, merged with those of `rerun(failed=True)`, to `directory`/TASK/INDEX. Returns the paths.

        `prefix` is a task's name, or TASK/INDEX. If only the master has outputs, they go directly into `directory`.
        """
        uid, current = self.locate(app)
        store = self.store(namespace=None if isinstance(app, str) else app.namespace)
        if current and reruns.get_continued_ids(current.raw["metadata"]):
            self.locate(current, wait_for_logs=True)  # the stored logs identify the instances that the rerun replaced
        with translate_errors("store"):
            lineage = retry_transient(partial(self._find_lineage, store, current or app))
            return downloads.download_merged_outputs(store, lineage or [uid], Path(directory), prefix)

    def store(self, *, write: bool = False, namespace: str | None = None) -> StoreClient:
        """Returns a client of the store. Uploads and deletions need `write`, which requires the `edit` role."""
        return StoreClient(self._get_endpoint("store", namespace or self.namespace, write=write))

    def master_endpoint(self, app: str | Application, *, timeout: float | None = None) -> Endpoint:
        """Waits until an Unmanaged application's attempt is launched, and returns its ApplicationMaster API."""
        current = self._resolve_application(app)
        manager = self._get_endpoint("manager", current.namespace, write=True)

        def fetch_token() -> str:
            nonlocal current
            request_body = {"namespace": current.namespace, "name": current.name}
            try:
                return str(manager.call("POST", "/v1/attempt-token", request_body)["token"])
            except HttpError as error:
                current = self.get(current)
                if current.ended:
                    raise Conflict(f"{current.name} is {current.state}: {current.diagnostics}") from None
                # A 4xx is final only once the operator has seen the application, which it then gives an id.
                if error.status < HTTPStatus.INTERNAL_SERVER_ERROR and current.id:
                    raise
                raise _AttemptNotLaunched from error

        try:
            with translate_errors("operator"):
                token = call_with_retry(
                    fetch_token,
                    is_retriable=lambda error: isinstance(error, _AttemptNotLaunched),
                    get_delay=ExponentialBackoff(initial_seconds=0.04, max_seconds=2),
                    timeout_seconds=timeout,
                )
        except _AttemptNotLaunched:
            raise TimeoutError(f"{current.name} is still {current.state} after {timeout:g} seconds") from None
        return Endpoint(manager.url, token, connect=self.cluster.connect)

    def call_operator(self, call: str, body: Json, *, write: bool = False) -> Json:
        """Calls an operator route that accepts a namespace token. See docs/reference/openapi.json."""
        with translate_errors("operator"):
            return dict(self._get_endpoint("manager", self.namespace, write=write).call("POST", f"/v1/{call}", body))

    def _resolve_application(self, app: str | Application) -> Application:
        return self.get(app) if isinstance(app, str) else app

    def _get_resource_path(self, app: Application) -> str:
        return self.cluster.build_path("applications", app.namespace, app.name)

    def _get_endpoint(self, service: str, namespace: str, *, write: bool = False) -> Endpoint:
        key = (service, namespace, write)
        if key not in self._endpoints:
            self._endpoints[key] = create_service_endpoint(self.cluster, namespace, service, write=write)
        return self._endpoints[key]

    def _watch_changes(self, app: Application, timeout: float | None) -> Iterator[Application]:
        deadline = None if timeout is None else time.monotonic() + timeout
        for resource in self.cluster.watch(self.cluster.build_path("applications", app.namespace), app.name, deadline):
            if resource is None or resource["metadata"]["uid"] != app.uid:
                raise NotFound(f"{app.name} has been deleted", f"its logs are still there: `kyarn logs {app.name}`")
            yield Application.from_resource(resource)

    def _create_follow_predicate(self, app: Application) -> Callable[[], bool]:
        """Returns a function that tells a log reader whether to keep polling for more logs of `app`."""
        last_running_time = time.monotonic()

        def should_follow() -> bool:
            nonlocal last_running_time
            try:
                current = self.get(app)
            except NotFound:
                return False
            except Unavailable:
                return True  # the store is also behind the API server, and the log reader has its own outage timeout
            if not current.ended:
                last_running_time = time.monotonic()
            return current.expects_more_logs and time.monotonic() - last_running_time < LOG_FLUSH_SECONDS

        return should_follow

    def _find_lineage(self, store: StoreClient, app: str | Application) -> builtins.list[str]:
        """The UIDs of the stored applications that `app` continues, itself, and those that continue it, oldest first.

        The store's links cover deleted applications. The annotations cover those submitted during an outage of the
        store.
        """
        if isinstance(app, str):
            deleted = store.find(app)
            related = store.find_related(deleted.id) if deleted else []
        else:
            related = store.find_related(app.id) if app.id else []
            collection = self.cluster.build_path("applications", app.namespace)
            rows = self.cluster.list_table_rows(
                collection, labels=f"{reruns.ORIGIN_LABEL}={reruns.get_origin_uid(app)}"
            )
            later_ids = [
                row["id"] for row in rows if row.get("id") and app.id in reruns.get_continued_ids(row["metadata"])
            ]
            earlier_ids = reruns.get_continued_ids(app.raw["metadata"])
            for application_id in {*earlier_ids, *later_ids} - {stored.id for stored in related}:
                if stored := store.find(application_id):
                    related.append(stored)
                elif application_id in earlier_ids:
                    message = "%s continues %s, of which the store has nothing: its outputs, if any, are missing."
                    logging.getLogger("kyarn").warning(message, app.name, application_id)
        return [stored.uid for stored in sorted(related, key=StoredApplication.get_sort_key)]


def _is_application_id(name: str) -> bool:
    if not name.startswith("application_"):
        return False
    try:
        ApplicationId.parse(name)
    except ValueError as error:
        raise Invalid(str(error)) from None
    return True


def _is_owned_by(resource: Json, owner_uid: str) -> bool:
    return any(owner["uid"] == owner_uid for owner in resource["metadata"].get("ownerReferences", ()))


def _get_creation_order(item: Json) -> tuple[str, int, str]:
    """The sort key of an Application resource or of its table row."""
    # Creation times have a resolution of one second, so the id breaks ties. An application with no id sorts last.
    application_id = item.get("id") or (item.get("status") or {}).get("applicationId") or "~" * 99
    return item["metadata"]["creationTimestamp"], len(application_id), application_id


def _build_field_selector(states: Collection[str], queue: str | None) -> str:
    """Field selectors have no OR operator, so this excludes all other states. An empty state counts as NEW."""
    requested_states = {state.upper() for state in states}
    if unknown_states := requested_states.difference(State):
        raise Invalid(f"{unknown_states.pop()} is not a state", f"the states are {', '.join(State)}")
    excluded_states = [state for state in ("", *State) if requested_states and (state or "NEW") not in requested_states]
    terms = [f"status.state!={state}" for state in excluded_states]
    if queue:
        if not queue.replace("-", "").isalnum():
            raise Invalid(f"{queue!r} is not a queue's name")
        terms.append(f"spec.queue={queue}")
    return ",".join(terms)
