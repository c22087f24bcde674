import queue
import threading

import pytest

from kyarn.client.errors import NotFound, Unavailable
from kyarn.client.models import Application, Attempt
from kyarn.gateway import application_cache
from kyarn.hadoop import messages as pb
from tests.unit.gateway.fakes import (
    build_attempt,
    build_numbered_application,
    format_id,
    submit_over_rpc,
)


@pytest.fixture
def cache(service, watches, monkeypatch):
    monkeypatch.setattr(application_cache, "RETRY_INTERVAL_SECONDS", 0)
    service.cache.start()
    yield service.cache
    service.cache.close()


def test_a_cursor_returns_only_later_changes(cache, watches):
    watches.send_event("applications", "ADDED", build_numbered_application(1), build_numbered_application(2))
    first = cache.get_changes("")
    assert first.is_full_snapshot and len(first.entries) == 2
    watches.send_event("appattempts", "ADDED", build_attempt(2))
    watches.send_event("applications", "DELETED", build_numbered_application(1))
    second = cache.get_changes(first.cursor)
    assert (second.is_full_snapshot, second.removed_ids) == (False, [format_id(1)])
    assert [(entry.report.id, entry.report.host) for entry in second.entries] == [(format_id(2), "10.0.0.2")]
    assert cache.get_changes(second.cursor) == (second.cursor, False, [], [])
    assert cache.get_changes("another-" + second.cursor.partition("-")[2]).is_full_snapshot


def test_a_cursor_older_than_the_tombstones_gets_a_full_snapshot(cache, watches, monkeypatch):
    monkeypatch.setattr(application_cache, "MAX_TOMBSTONES", 1)
    watches.send_event(
        "applications",
        "ADDED",
        build_numbered_application(1),
        build_numbered_application(2),
        build_numbered_application(3),
    )
    cursor = cache.get_changes("").cursor
    watches.send_event("applications", "DELETED", build_numbered_application(1), build_numbered_application(2))
    snapshot = cache.get_changes(cursor)
    assert snapshot.is_full_snapshot and [entry.report.id for entry in snapshot.entries] == [format_id(3)]


def test_a_failed_watch_raises_until_a_new_list_replaces_the_entries(cache, watches):
    watches.send_event("applications", "ADDED", build_numbered_application(1), build_numbered_application(2))
    watches.send_error("applications", Unavailable("cannot reach the cluster"))
    with pytest.raises(Unavailable, match="cannot reach"):
        cache.list_reports()
    watches.send_event("applications", "LISTED", build_numbered_application(2), build_numbered_application(3))
    assert [report.id for report in cache.list_reports()] == [format_id(2), format_id(3)]


def test_namespace_watches_start_once_at_the_first_list(protocol, client, service):
    application_id = submit_over_rpc(protocol)
    protocol.dispatch_call("get_application_report", pb.GetApplicationReportRequest(application_id=application_id))
    assert not client.cluster.watched_plurals
    (rpc_report,) = protocol.dispatch_call("get_applications", pb.GetApplicationsRequest()).applications
    (cached_report,) = service.cache.list_reports()
    assert (rpc_report.applicationId, cached_report.id) == (application_id, format_id(1))
    assert sorted(client.cluster.watched_plurals) == ["appattempts", "applications"]


def test_one_application_is_not_read_from_the_lagging_namespace_watch(cache, watches, client):
    stored = client.cluster.create(client.cluster.build_path("applications", "team"), build_numbered_application(0))
    watches.send_event("applications", "ADDED", build_numbered_application(0, state="ACCEPTED"))
    assert cache.get_entry(format_id(0)).app.state == "ACCEPTED"
    assert cache.read_application(format_id(0))[0].state == stored["status"]["state"] == "RUNNING"


class PolledClient:
    """A client with one submitted application, "id". A direct read returns it as KILLED, which no watch event does."""

    def __init__(self):
        self.events, self.attempt_read_count, self.attempt_state = queue.Queue(), 0, "RUNNING"
        self.cache = application_cache.ApplicationCache(self)
        self.cache.watch_application("id", Application.from_resource(build_numbered_application(1, state="ACCEPTED")))

    def watch(self, _):
        self.watch_thread = threading.current_thread()
        while True:
            try:
                if isinstance(event := self.events.get(), Exception):
                    raise event
                yield event
            finally:
                self.events.task_done()

    def get(self, _):
        return Application.from_resource(build_numbered_application(1, state="KILLED"))

    def attempts(self, _):
        self.attempt_read_count += 1
        return [Attempt.from_resource(build_attempt(1) | {"status": {"state": self.attempt_state}})]

    def send_event(self, event):
        """Returns once the watcher has processed `event`."""
        self.events.put(event)
        self.events.join()

    def poll_states(self, application_id="id"):
        app, attempt = self.cache.read_application(application_id)
        return app.state, attempt.state

    def is_read_directly(self, application_id="id"):
        return self.poll_states(application_id)[0] == "KILLED"


@pytest.fixture
def polled_client():
    client = PolledClient()
    yield client
    client.events.put(NotFound("deleted"))


def test_polls_cost_one_attempt_read_for_each_change(polled_client):
    polled_client.attempt_state = "LAUNCHED"
    assert {polled_client.poll_states() for _ in range(5)} == {("ACCEPTED", "LAUNCHED")}
    polled_client.attempt_state = "RUNNING"
    polled_client.send_event(Application.from_resource(build_numbered_application(1)))
    assert {polled_client.poll_states() for _ in range(5)} == {("RUNNING", "RUNNING")}
    assert polled_client.attempt_read_count == 2


def test_an_attempt_in_a_transient_state_is_read_at_each_poll(polled_client):
    for state in "SCHEDULED", "ALLOCATED", "LAUNCHED":
        polled_client.attempt_state = state
        assert polled_client.poll_states() == ("ACCEPTED", state)


def test_an_application_is_read_directly_after_its_watch_ends(polled_client):
    polled_client.send_event(NotFound("deleted"))
    polled_client.watch_thread.join(30)
    assert polled_client.is_read_directly()


def test_a_late_event_does_not_undo_an_invalidation(polled_client):
    polled_client.cache.invalidate_application("id")
    polled_client.send_event(Application.from_resource(build_numbered_application(1)))
    assert polled_client.is_read_directly()


def test_the_number_of_application_watches_is_limited(polled_client, monkeypatch):
    monkeypatch.setattr(application_cache, "MAX_POLLED_APPLICATIONS", 1)
    polled_client.cache.watch_application("other", Application.from_resource(build_numbered_application(2)))
    assert polled_client.is_read_directly("other")


def test_an_old_watch_that_ends_does_not_remove_its_replacement(polled_client):
    polled_client.send_event(Application.from_resource(build_numbered_application(1)))
    old_thread, replacement_may_end = polled_client.watch_thread, threading.Event()

    def watch_until_released(_):
        replacement_may_end.wait(30)
        yield from ()

    polled_client.watch = watch_until_released
    polled_client.cache.invalidate_application("id")
    polled_client.cache.watch_application("id", Application.from_resource(build_numbered_application(1)))
    polled_client.send_event(NotFound("deleted"))
    old_thread.join(30)
    assert polled_client.poll_states() == ("RUNNING", "RUNNING")
    replacement_may_end.set()
