"""Streams the stdout and stderr of an application that was just submitted, and reports any output that is missing."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from kyarn.cli import control, logs_and_outputs
from kyarn.cli.cluster_options import format_command_line
from kyarn.cli.output import print_message
from kyarn.client.client import Client
from kyarn.client.errors import KyarnError, NotFound, Unavailable
from kyarn.client.models import Application
from kyarn.client.service_proxy import translate_errors
from kyarn.store.models import Piece, Selection
lazy from kyarn.client.background import run_in_background

POLL_SECONDS = 2.0
_FAILURE_STATUSES = ("RUNNING_WITH_FAILURE", "FAILED", "TIME_OUT")


def stream_logs(client: Client, app: Application) -> None:
    spec = app.raw["spec"]
    with suppress(NotFound):
        control.show_progress(client, app, until_running=True)
    _warn_of_log_options(app)
    selection = Selection(master=False if "tasks" in spec else None, files=("stdout", "stderr"))
    style = "raw" if spec.get("master", {}).get("mode") == "Command" else "prefix"
    received_bytes = 0

    def read_pieces() -> Iterator[Piece]:
        nonlocal received_bytes
        for piece in client.logs(app, selection, follow=True):
            received_bytes += piece.lost + len(piece.data)  # print_logs already reports the lost bytes
            yield piece

    try:
        with _monitor_log_status(client, app):
            logs_and_outputs.print_logs(read_pieces(), style, split_stderr=True)
        if cause := _explain_missing_output(client, app, selection, received_bytes):
            print_message(f"warning: the output above may be incomplete: {cause}")
    except Unavailable as error:
        print_message(f"warning: cannot show the logs: {error}")


def warn_of_log_failure(app: Application) -> None:
    if app.get_status_field("logAggregationStatus") in _FAILURE_STATUSES:
        print_message(f"warning: logs are missing from the store: {_get_log_diagnostics(app)}")


def _get_log_diagnostics(app: Application) -> str:
    status = app.get_status_field("logAggregationStatus")
    return str(app.get_status_field("logAggregationDiagnostics") or f"logAggregationStatus is {status}")


def _warn_of_log_options(app: Application) -> None:
    options = app.raw["spec"].get("logs") or {}
    if (policy := options.get("policy") or "All") != "All":
        print_message(f"warning: spec.logs.policy is {policy}, and only the output that it keeps is shown")
    if options.get("include") or options.get("exclude"):
        print_message("note: stdout and stderr are shown only if spec.logs.include and spec.logs.exclude keep them")


@contextmanager
def _monitor_log_status(client: Client, app: Application) -> Iterator[None]:
    """Warns once for each period of failure, since a command whose logs the store rejects appears to print nothing."""
    stopped = threading.Event()

    def poll_status() -> None:
        was_failing = False
        while not stopped.wait(POLL_SECONDS):
            with suppress(KyarnError):  # the log stream reports these
                current = client.get(app)
                is_failing = current.get_status_field("logAggregationStatus") in _FAILURE_STATUSES
                if is_failing and not (was_failing or stopped.is_set()):
                    warn_of_log_failure(current)
                was_failing = is_failing

    run_in_background(poll_status)
    try:
        yield
    finally:
        stopped.set()


def _explain_missing_output(client: Client, app: Application, selection: Selection, received_bytes: int) -> str | None:
    """Returns why a stream that ended after `received_bytes` may lack output, or None if it is complete."""
    uid, current = client.locate(app)
    hint = f"See `{format_command_line(f'logs {app.name}')}` later."
    if current and current.logs_pending:
        return f"the logs are not all stored yet ({_get_log_diagnostics(current)}). {hint}"
    if current and current.get_status_field("logAggregationStatus") in _FAILURE_STATUSES:
        return _get_log_diagnostics(current)
    if current and current.get_status_field("logAggregationStatus") == "DISABLED":
        return None
    # Logs may have arrived after the stream timed out, and a deleted application has no status to consult.
    with translate_errors("store"):
        containers = client.store(namespace=app.namespace).containers(uid, selection)
    stored_bytes = sum(file.size for container in containers for file in container.files)
    if stored_bytes > received_bytes:
        return f"{stored_bytes - received_bytes:,} more bytes were stored after the stream ended. {hint}"
    if current is None and not (containers and all(container.ended for container in containers)):
        return f"{app.name} was deleted, and the store has no record of the end of its logs"
    return None
