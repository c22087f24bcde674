"""The commands that wait for applications or stop them: wait, kill and delete."""

import re
import time
from collections.abc import Callable

import click

from kyarn.cli import diagnostics
from kyarn.cli.cluster_options import (
    add_cluster_options,
    add_name_argument,
    add_output_option,
    create_client,
    format_command_line,
)
from kyarn.cli.output import StatusLine, print_message, print_object
from kyarn.client.client import Client
from kyarn.client.errors import NotFound, Unavailable
from kyarn.client.models import Application
lazy from kyarn.client.background import run_in_background

TIMEOUT_EXIT_STATUS = 124  # the same as timeout(1)
KILL_TIMEOUT_SECONDS = 90

_SECONDS_BY_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> int:
    """Converts a duration such as 90, 90s, 15m, 1h30m or 2d to seconds."""
    text = str(text).strip().lower()
    if not re.fullmatch(r"[0-9]{1,10}|([0-9]{1,10}[smhd])+", text):
        raise ValueError(f"{text!r} is not a duration such as 90s, 15m or 1h30m")
    return sum(int(count) * _SECONDS_BY_UNIT[unit or "s"] for count, unit in re.findall(r"([0-9]+)([smhd]?)", text))


def show_progress(
    client: Client, app: Application, *, timeout: float | None = None, until_running: bool = False
) -> Application:
    """Shows progress on stderr until the application ends or, with `until_running`, starts. Returns its last state."""
    status_line = StatusLine()
    try:
        for current in client.watch(app, timeout=timeout):
            if current.ended or (until_running and current.state == "RUNNING"):
                break
            if current.state == "NEW" and not diagnostics.get_cause(current):
                continue
            change_key = (current.state == "RUNNING", diagnostics.get_cause(current), current.progress // 10)
            fraction = current.progress / 100 if current.progress or current.get_status_field("tasks") else None
            status_line.show(diagnostics.format_progress(current), change_key=change_key, fraction=fraction)
    finally:
        status_line.clear()
    return current


def create_waiter(client: Client, app: Application) -> Callable[[float | None], Application]:
    """Returns a function that takes a timeout and calls `show_progress`.

    An application with ttlSecondsAfterFinished may be deleted before that function is called, so a background thread
    watches it from now on.
    """
    background_wait = (
        run_in_background(lambda: client.wait(app)) if "ttlSecondsAfterFinished" in app.raw["spec"] else None
    )

    def wait_for_end(timeout: float | None) -> Application:
        try:
            return app if app.ended else show_progress(client, app, timeout=timeout)
        except NotFound:
            if background_wait is None:
                raise
            return background_wait.result()

    return wait_for_end


def report_result(app: Application) -> int:
    """Prints the summary of an ended application, and returns the exit status for the command."""
    print_message(diagnostics.format_summary(app))
    return diagnostics.get_exit_status(app)


@click.command(name="wait")
@add_name_argument("names", nargs=-1, required=True)
@click.option(
    "--timeout",
    type=parse_duration,
    metavar="DURATION",
    help=f"Stop waiting after this duration, with exit status {TIMEOUT_EXIT_STATUS}.",
)
@add_output_option()
@add_cluster_options
def wait_for_named_applications(names: tuple[str, ...], timeout: int | None, output: str | None) -> int:
    """Wait for applications to end. The exit status is that of the first one that did not succeed."""
    client = create_client()
    start_time, exit_status = time.monotonic(), 0
    for app, wait_for_end in [(app, create_waiter(client, app)) for app in map(client.get, names)]:
        try:
            ended_app = wait_for_end(None if timeout is None else max(0, timeout - (time.monotonic() - start_time)))
        except TimeoutError:
            print_message(f"Timed out after {timeout} seconds. {diagnostics.format_summary(client.get(app))}")
            return TIMEOUT_EXIT_STATUS
        if output:
            print_object(ended_app.raw, output)
        app_exit_status = report_result(ended_app)
        exit_status = exit_status or app_exit_status
    return exit_status


@click.command(name="kill")
@add_name_argument("names", nargs=-1, required=True)
@click.option("--wait/--no-wait", default=True, help="Whether to wait until they have ended. Default: wait.")
@add_cluster_options
def kill_applications(names: tuple[str, ...], wait: bool) -> None:
    """Kill applications, and keep their resources and logs. An application that has ended is not changed."""
    client = create_client()
    for app in [client.kill(target) for target in [client.get(name) for name in names]]:
        if app.ended:
            print_message(f"{app.name} had already ended: {app.final_status}.")
        elif not wait:
            print_message(f"{app.name} is being killed.")
        else:
            try:
                print_message(f"{diagnostics.format_headline(client.wait(app, timeout=KILL_TIMEOUT_SECONDS))}.")
            except TimeoutError as error:
                raise Unavailable(
                    f"the kill is recorded, but {error}", f"see `{format_command_line(f'status {app.name}')}`"
                ) from None


@click.command(name="delete")
@add_name_argument("names", nargs=-1, required=True)
@add_cluster_options
def delete_applications(names: tuple[str, ...]) -> None:
    """Stop applications and delete their resources. Logs and outputs are kept for the retention period."""
    client = create_client()
    for app in [client.get(name) for name in names]:
        client.delete(app)
        print_message(f"Deleted {app.name}.")


COMMANDS = (wait_for_named_applications, kill_applications, delete_applications)
