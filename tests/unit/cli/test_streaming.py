"""`kyarn run` reports every way in which the output that it shows can be incomplete."""

import threading

import click
import pytest

from kyarn.cli import run
from kyarn.client.errors import NotFound
from kyarn.client.models import Application
from tests.support.servers.scripted_kube_api import build_application_resource
from tests.support.servers.store import APPLICATION_UID, StoreServer, build_chunk

QUOTA_ERROR = "the namespace's quota in the store is full"
SPEC = {"master": {"script": "echo hello", "mode": "Command"}}


def build_application(log_status, diagnostics=None, *, state="FINISHED", spec=SPEC):
    status = {"state": state, "finalStatus": "SUCCEEDED", "logAggregationStatus": log_status}
    return Application.from_resource(
        build_application_resource(spec=spec, uid=APPLICATION_UID, logAggregationDiagnostics=diagnostics, **status)
    )


class FakeClient:
    """Has a real store, and one application. `after_stream` is called when its log stream has no more pieces."""

    def __init__(self, store):
        self.app = None
        self.is_deleted = False
        self.after_stream = lambda: None
        self._store = store

    def get(self, _):
        if self.is_deleted:
            raise NotFound("there is no such application")
        return self.app

    def locate(self, _):
        return APPLICATION_UID, None if self.is_deleted else self.app

    def watch(self, _, timeout):
        yield self.app

    def store(self, namespace):
        return self._store.create_client()

    def logs(self, _, selection, follow):
        yield from self._store.create_client().logs(APPLICATION_UID, selection)
        self.after_stream()


@pytest.fixture
def store(tmp_path):
    with StoreServer(tmp_path) as running:
        yield running


@pytest.fixture
def client(store):
    return FakeClient(store)


@pytest.fixture
def run_to_end(client, capsys):
    def run_to_end(app, logs=None):
        client.app = app
        with click.Context(run.run_application):
            assert run.wait_for_applications(client, [app], detach=False, logs=logs, get=None) == 0
        return capsys.readouterr()

    return run_to_end


@pytest.mark.parametrize("is_deleted", [False, True])
def test_complete_output_has_no_warning(store, client, run_to_end, is_deleted):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"hello\n"), ended=2.0))
    client.is_deleted = is_deleted
    output = run_to_end(build_application("SUCCEEDED"))
    assert (output.out, "warning" in output.err) == ("hello\n", False)


@pytest.mark.parametrize("logs", [True, False])
@pytest.mark.parametrize("log_status", ["RUNNING_WITH_FAILURE", "FAILED", "TIME_OUT"])
def test_the_cause_of_missing_logs_is_shown(run_to_end, log_status, logs):
    assert QUOTA_ERROR in run_to_end(build_application(log_status, QUOTA_ERROR), logs).err


def test_logs_that_are_still_being_sent_are_reported(run_to_end):
    assert "the logs are not all stored yet" in run_to_end(build_application("RUNNING")).err


def test_bytes_that_are_stored_after_the_stream_are_reported(store, client, run_to_end):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"hello\n")))
    client.after_stream = lambda: store.put_chunk(1, build_chunk((1, "stdout", 6, b"late\n"), ended=2.0))
    assert "5 more bytes were stored after the stream ended" in run_to_end(build_application("SUCCEEDED")).err


def test_a_deleted_application_with_unfinished_logs_is_reported(client, run_to_end):
    client.is_deleted = True
    assert "the store has no record of the end of its logs" in run_to_end(build_application("RUNNING")).err


@pytest.mark.parametrize(
    ("options", "expected"),
    [({"policy": "Failed"}, "spec.logs.policy is Failed"), ({"exclude": ["std*"]}, "spec.logs.exclude")],
)
def test_options_that_omit_output_are_reported(run_to_end, options, expected):
    assert expected in run_to_end(build_application("SUCCEEDED", spec=SPEC | {"logs": options})).err


def test_the_cause_is_shown_once_while_the_command_still_runs(client, run_to_end, monkeypatch):
    monkeypatch.setattr("kyarn.cli.streaming.POLL_SECONDS", 0.01)
    polls = threading.Semaphore(0)

    def get_application(_):
        polls.release()
        return client.app

    def finish_after_three_polls():
        assert all(polls.acquire(timeout=20) for _ in range(3))
        client.app = build_application("SUCCEEDED")

    client.get, client.after_stream = get_application, finish_after_three_polls
    output = run_to_end(build_application("RUNNING_WITH_FAILURE", QUOTA_ERROR, state="RUNNING"))
    assert output.err.count(QUOTA_ERROR) == 1
