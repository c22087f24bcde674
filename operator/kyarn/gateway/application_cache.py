"""The gateway's one source of application state. It serves two kinds of read, which differ in freshness.

Lists (RPC, REST and the UI) come from list-and-watch loops over the namespace's applications and attempts. They cost
no request, and may lag by the watch's latency. The loops start at the first list, so a client that only submits does
not pay for them.

`read_application` reads one application from the API server, so that a caller sees its own changes. The exception is
an application that was submitted here and not changed since: its submitter polls several times a second, so a watch
of that one object answers.
"""

import collections
import logging
import secrets
import threading
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from cachetools import FIFOCache

from kyarn.api.constants import Json
from kyarn.client.client import Client
from kyarn.client.errors import KyarnError, Unavailable
from kyarn.client.models import Application, Attempt
from kyarn.gateway.reports import ApplicationReport, build_application_report

INITIAL_LIST_TIMEOUT_SECONDS = 60
RETRY_INTERVAL_SECONDS = 2.0
MAX_TOMBSTONES = 1000
MAX_POLLED_APPLICATIONS = 64
"""Each costs a thread and a connection. Further applications are read from the API server at each poll."""
MAX_RESOURCE_NAMES = 10_000
_APPLICATIONS, _ATTEMPTS = "applications", "appattempts"
_LARGE_FIELDS = {"managedFields", "annotations", "files", "env", "podTemplate", "profiles", "checkpoint", "ranNodes"}
_STABLE_ATTEMPT_STATES = {"LAUNCHED", "RUNNING"}
"""An attempt leaves these states only together with a change of its Application, so it need not be read again."""

log = logging.getLogger(__name__)


class CachedApplication(NamedTuple):
    app: Application
    """Without _LARGE_FIELDS."""
    attempts: list[Attempt]
    report: ApplicationReport
    version: int
    """The cache's version when this entry last changed."""

    @property
    def current_attempt(self) -> Attempt | None:
        return next((attempt for attempt in self.attempts if attempt.number == self.report.attempt), None)


class CacheChanges(NamedTuple):
    cursor: str
    is_full_snapshot: bool
    """If True, `entries` replace all entries that the caller has."""
    entries: list[CachedApplication]
    removed_ids: list[str]


@dataclass
class _PolledApplication:
    app: Application
    """The latest version from the watch."""
    last_result: tuple[Application, Attempt | None] | None = None


def _strip_large_fields(resource: Json) -> Json:
    stripped = {
        section: {key: value for key, value in (resource.get(section) or {}).items() if key not in _LARGE_FIELDS}
        for section in ("metadata", "spec", "status")
    }
    if tasks := stripped["spec"].get("tasks"):
        stripped["spec"]["tasks"] = [{"name": task["name"], "indexes": task.get("indexes")} for task in tasks]
    if master := stripped["spec"].get("master"):
        stripped["spec"]["master"] = {"mode": master.get("mode")}
    return stripped


class ApplicationCache:
    """Thread-safe. While a namespace watch is failing, list methods raise its error and return no stale data."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._condition = threading.Condition()
        self._is_started = False
        self._closed = threading.Event()
        self._watch_errors: dict[str, KyarnError | None] = {}
        """By resource plural: None while the watch works, and absent until its first list has ended."""
        self._apps_by_uid: dict[str, Application] = {}
        self._attempts_by_app_uid: dict[str, dict[int, Attempt]] = {}
        self._entries_by_id: dict[str, CachedApplication] = {}
        self._instance_id = secrets.token_hex(4)
        """The prefix of each cursor, by which a cursor from an earlier process is recognized."""
        self._version = 0
        self._tombstones: collections.deque[tuple[int, str]] = collections.deque()
        """The (version, application id) of recent removals."""
        self._oldest_cursor_version = 0
        """An older cursor gets a full snapshot, because tombstones that it needs have been dropped."""

        # A separate lock, so that a poll does not wait while a long list is applied.
        self._submissions_lock = threading.Lock()
        self._polled_by_id: dict[str, _PolledApplication] = {}
        self._resource_names_by_id = FIFOCache[str, str](MAX_RESOURCE_NAMES)

    # One application

    def record_resource_name(self, application_id: str, name: str) -> None:
        """Lets `fetch_application` read by name, which needs no search and works before the status has the id."""
        with self._submissions_lock:
            self._resource_names_by_id[application_id] = name

    def fetch_application(self, application_id: str) -> Application:
        """Always reads from the API server."""
        if entry := self.peek_entry(application_id):
            return self._client.get(entry.app)
        with self._submissions_lock:
            name_or_id = self._resource_names_by_id.get(application_id, application_id)
        return self._client.get(name_or_id)

    def read_application(self, application_id: str) -> tuple[Application, Attempt | None]:
        """Returns the application and its current attempt, which is never older than the application."""
        if (polled := self._polled_by_id.get(application_id)) is None:
            app = self.fetch_application(application_id)
            return app, self._fetch_current_attempt(app)
        app = polled.app
        if polled.last_result:
            last_app, last_attempt = polled.last_result
            if last_app is app and last_attempt and last_attempt.state in _STABLE_ATTEMPT_STATES:
                return app, last_attempt
        result = polled.last_result = app, self._fetch_current_attempt(app)
        return result

    def watch_application(self, application_id: str, app: Application) -> None:
        """Answers `read_application` from a watch, until the application ends or is invalidated."""
        with self._submissions_lock:
            if len(self._polled_by_id) >= MAX_POLLED_APPLICATIONS or application_id in self._polled_by_id:
                return
            polled = self._polled_by_id[application_id] = _PolledApplication(app)
        threading.Thread(target=self._run_application_watch, args=(application_id, polled), daemon=True).start()

    def invalidate_application(self, application_id: str) -> None:
        """Call this before a change: the watch could deliver the change after the caller's next read."""
        with self._submissions_lock:
            self._polled_by_id.pop(application_id, None)

    def _fetch_current_attempt(self, app: Application) -> Attempt | None:
        if not (number := app.get_status_field("attempt")):
            return None
        return next((attempt for attempt in self._client.attempts(app) if attempt.number == number), None)

    def _run_application_watch(self, application_id: str, polled: _PolledApplication) -> None:
        try:
            with suppress(KyarnError):  # the next poll reads from the API server, and gets the error there
                for app in self._client.watch(polled.app):
                    if self._polled_by_id.get(application_id) is not polled:
                        break
                    polled.app = app
        finally:
            with self._submissions_lock:
                if self._polled_by_id.get(application_id) is polled:  # else a newer watch has replaced this one
                    del self._polled_by_id[application_id]

    # The whole namespace

    def start(self) -> None:
        """Starts the namespace watches, unless they are running."""
        with self._condition:
            if self._is_started:
                return
            self._is_started = True
        for plural in _APPLICATIONS, _ATTEMPTS:
            threading.Thread(target=self._run_namespace_watch, args=(plural,), daemon=True).start()

    def close(self) -> None:
        self._closed.set()

    def peek_entry(self, application_id: str) -> CachedApplication | None:
        """Returns the last known entry, which may be stale. Never blocks or raises, and starts no watch."""
        return self._entries_by_id.get(application_id)

    def get_entry(self, application_id: str) -> CachedApplication | None:
        with self._condition:
            self._wait_until_synced()
            return self.peek_entry(application_id)

    def list_reports(self) -> list[ApplicationReport]:
        """Returns the oldest first."""
        return sorted((entry.report for entry in self.get_changes("").entries), key=lambda report: report.start_time)

    def get_changes(self, cursor: str) -> CacheChanges:
        """Returns the changes since the call that returned `cursor`, or a full snapshot if `cursor` is unknown."""
        instance_id, _, number = cursor.partition("-")
        since_version = int(number) if instance_id == self._instance_id and number.isdecimal() else -1
        with self._condition:
            self._wait_until_synced()
            next_cursor, entries = f"{self._instance_id}-{self._version}", self._entries_by_id.values()
            if since_version < self._oldest_cursor_version:
                return CacheChanges(next_cursor, True, list(entries), [])
            changed_entries = [entry for entry in entries if entry.version > since_version]
            removed_ids = [removed_id for version, removed_id in self._tombstones if version > since_version]
            return CacheChanges(next_cursor, False, changed_entries, removed_ids)

    def _wait_until_synced(self) -> None:
        self.start()
        plurals = {_APPLICATIONS, _ATTEMPTS}
        if not self._condition.wait_for(lambda: self._watch_errors.keys() == plurals, INITIAL_LIST_TIMEOUT_SECONDS):
            raise Unavailable("the list of applications has not arrived yet", "try again")
        for error in filter(None, self._watch_errors.values()):
            raise type(error)(str(error), error.hint)

    def _run_namespace_watch(self, plural: str) -> None:
        cluster = self._client.cluster
        apply_event = self._apply_application_event if plural == _APPLICATIONS else self._apply_attempt_event
        while not self._closed.is_set():
            try:
                events = cluster.list_and_watch(cluster.build_path(plural, self._client.namespace), _strip_large_fields)
                for event_type, resources in events:
                    if self._closed.is_set():
                        return
                    with self._condition:
                        apply_event(event_type, resources)
                        self._set_watch_error(plural, None)
                    del resources  # a full list would otherwise stay in memory until the next event
            except KyarnError as error:
                self._set_watch_error(plural, error)
            except Exception as error:
                log.exception("The watch of %s failed", plural)
                self._set_watch_error(plural, Unavailable(f"the watch of {plural} failed: {error!r}"))
            self._closed.wait(RETRY_INTERVAL_SECONDS)

    def _set_watch_error(self, plural: str, error: KyarnError | None) -> None:
        with self._condition:
            self._watch_errors[plural] = error
            self._condition.notify_all()

    def _apply_application_event(self, event_type: str, resources: list[Json]) -> None:
        apps = {resource["metadata"]["uid"]: Application.from_resource(resource) for resource in resources}
        if event_type == "DELETED":
            for uid in apps:
                self._remove_entry(uid)
            return
        if event_type == "LISTED":
            for uid in self._apps_by_uid.keys() - apps.keys():
                self._remove_entry(uid)
        self._apps_by_uid |= apps
        for uid in apps:
            self._rebuild_entry(uid)

    def _apply_attempt_event(self, event_type: str, resources: list[Json]) -> None:
        changed_uids = set()
        if event_type == "LISTED":
            changed_uids, self._attempts_by_app_uid = set(self._attempts_by_app_uid), {}
        for resource in resources:
            attempt = Attempt.from_resource(resource)
            for owner in resource["metadata"].get("ownerReferences", ()):
                changed_uids.add(owner["uid"])
                attempts = self._attempts_by_app_uid.setdefault(owner["uid"], {})
                attempts[attempt.number] = attempt
                if event_type == "DELETED":
                    del attempts[attempt.number]
                if not attempts:
                    del self._attempts_by_app_uid[owner["uid"]]
        for uid in changed_uids:
            self._rebuild_entry(uid)

    def _rebuild_entry(self, uid: str) -> None:
        app, attempts = self._apps_by_uid.get(uid), self._attempts_by_app_uid.get(uid, {})
        if app and app.id:
            self._version += 1
            report = build_application_report(app, attempts.get(app.get_status_field("attempt")), app.id)
            sorted_attempts = [attempts[number] for number in sorted(attempts)]
            self._entries_by_id[app.id] = CachedApplication(app, sorted_attempts, report, self._version)

    def _remove_entry(self, uid: str) -> None:
        app = self._apps_by_uid.pop(uid, None)
        if app and app.id and self._entries_by_id.pop(app.id, None):
            self._version += 1
            self._tombstones.append((self._version, app.id))
            if len(self._tombstones) > MAX_TOMBSTONES:
                self._oldest_cursor_version = self._tombstones.popleft()[0]
