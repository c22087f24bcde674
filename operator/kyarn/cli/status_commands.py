"""The read-only commands: list, status, attempts, containers and top."""

import dataclasses
import sys
import time

import click

from kyarn.cli import diagnostics
from kyarn.cli.cluster_options import (
    add_cluster_options,
    add_name_argument,
    add_output_option,
    all_namespaces_option,
    create_client,
)
from kyarn.cli.output import (
    format_duration,
    format_size,
    format_table,
    get_container_label,
    get_elapsed_seconds,
    print_message,
    print_object,
    print_object_list,
)
from kyarn.client.client import Client
from kyarn.client.models import FINAL_STATES, ContainerReport
from kyarn.lifecycle.rm_app import State

_STATE_GROUPS = {"ALL": [*map(str, State)], "ACTIVE": [str(state) for state in State if state not in FINAL_STATES]}


def _parse_states(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> list[str]:
    states = []
    for name in (part.strip().upper() for value in values for part in value.split(",")):
        if name not in _STATE_GROUPS and name not in _STATE_GROUPS["ALL"]:
            raise click.BadParameter(f"{name!r} is none of {', '.join([*_STATE_GROUPS, *State])}")
        states += _STATE_GROUPS.get(name, [name])
    return states


@click.command(name="list")
@click.option("-s", "--state", "states", multiple=True, callback=_parse_states, help="Only these states, or ACTIVE.")
@click.option("-q", "--queue", help="Only this queue.")
@click.option("-l", "--selector", help="Only these labels, such as team=vision.")
@all_namespaces_option
@add_output_option("name")
@add_cluster_options
def list_applications(
    states: list[str], queue: str | None, selector: str | None, all_namespaces: bool, output: str | None
) -> None:
    """List applications, oldest first."""
    client = create_client()
    if output in ("json", "yaml"):
        apps = client.list(states=states, queue=queue, labels=selector, all_namespaces=all_namespaces)
        print_object_list((app.raw for app in apps), output)
        return
    rows = client.summaries(states=states, queue=queue, labels=selector, all_namespaces=all_namespaces)
    if not rows:
        print_message("No applications found" + ("." if all_namespaces else f" in namespace {client.namespace}."))
    elif output == "name":
        click.echo("\n".join(row["metadata"]["name"] for row in rows))
    else:
        header = ["NAMESPACE", "NAME", "ID", "TYPE", "QUEUE", "STATE", "FINAL", "PROGRESS", "AGE"]
        cells = (
            [
                row["metadata"]["namespace"],
                *(row.get(column) for column in ("name", "id", "type", "queue")),
                row.get("state") or "NEW",
                row.get("final-status") or "UNDEFINED",
                f"{row.get('progress') or 0}%",
                format_duration(get_elapsed_seconds(row["metadata"]["creationTimestamp"])),
            ]
            for row in rows
        )
        first_column = 0 if all_namespaces else 1
        click.echo(format_table(header[first_column:], (row[first_column:] for row in cells)))


@click.command(name="status")
@add_name_argument()
@add_output_option()
@add_cluster_options
def show_status(name: str, output: str | None) -> None:
    """Show an application's progress, why it is pending, or why it failed."""
    client = create_client()
    app = client.get(name)
    if output:
        print_object(app.raw, output)
    else:
        click.echo(diagnostics.format_report(app, client.attempts(app)))


@click.command(name="attempts")
@add_name_argument()
@add_output_option()
@add_cluster_options
def list_attempts(name: str, output: str | None) -> None:
    """List an application's attempts."""
    attempts = create_client().attempts(name)
    if output:
        print_object_list((attempt.raw for attempt in attempts), output)
        return
    rows = (
        [
            attempt.number,
            attempt.id,
            attempt.state,
            attempt.exit_status,
            attempt.pod,
            attempt.node,
            attempt.diagnostics.partition("\n")[0][:100],
        ]
        for attempt in attempts
    )
    click.echo(format_table(["ATTEMPT", "ID", "STATE", "EXIT", "POD", "NODE", "DIAGNOSTICS"], rows))


@click.command(name="containers")
@add_name_argument()
@click.option("--failed", is_flag=True, help="Only containers with a non-zero exit status.")
@add_output_option()
@add_cluster_options
def list_containers(name: str, failed: bool, output: str | None) -> None:
    """List an application's running and completed containers."""
    containers = [container for container in create_client().containers(name) if container.exit_status or not failed]
    if output:
        print_object([_to_json_dict(container) for container in containers], output)
        return
    rows = (
        [container.id, get_container_label(container), container.state, container.exit_status, container.node]
        for container in containers
    )
    click.echo(format_table(["ID", "LABEL", "STATE", "EXIT", "NODE"], rows))


def _to_json_dict(container: ContainerReport) -> dict[str, object]:
    def to_camel_case(name: str) -> str:
        first, *rest = name.split("_")
        return first + "".join(map(str.title, rest))

    return {
        to_camel_case(name): value for name, value in dataclasses.asdict(container).items() if value not in (None, "")
    }


@click.command(name="top")
@add_name_argument(required=False)
@click.option("--once", is_flag=True, help="Print once and exit. This is the default in a pipe.")
@click.option("--interval", type=click.FloatRange(0.5), default=3, show_default=True, help="Seconds between refreshes.")
@all_namespaces_option
@add_cluster_options
def show_usage(name: str | None, once: bool, interval: float, all_namespaces: bool) -> None:
    """Show the resource usage of running applications, or of one application's containers."""
    client = create_client()
    while True:
        text = _format_container_usage(client, name) if name else _format_application_usage(client, all_namespaces)
        if once or not sys.stdout.isatty():
            click.echo(text)
            return
        click.clear()
        click.echo(text)
        time.sleep(interval)


def _format_application_usage(client: Client, all_namespaces: bool) -> str:
    apps = client.list(states=["ACCEPTED", "RUNNING"], all_namespaces=all_namespaces)
    apps.sort(key=lambda app: -app.get_status_field("usage", {}).get("memoryBytes", 0))
    rows = []
    for app in apps:
        usage = app.get_status_field("usage", {})
        identity_cells = [app.namespace, app.name, app.raw["spec"].get("queue"), app.state, f"{app.progress}%"]
        rows.append(
            [
                *identity_cells,
                usage.get("containers", 0),
                f"{usage.get('cpuMillis', 0)}m",
                format_size(usage.get("memoryBytes", 0)),
            ]
        )
    header = ["NAMESPACE", "NAME", "QUEUE", "STATE", "PROGRESS", "CONTAINERS", "CPU", "MEMORY"]
    first_column = 0 if all_namespaces else 1
    return format_table(header[first_column:], (row[first_column:] for row in rows))


def _format_container_usage(client: Client, name: str) -> str:
    running = sorted(client.containers(name, running=True), key=lambda container: -(container.memory_bytes or 0))
    rows = (
        [
            container.id,
            get_container_label(container),
            container.pod,
            container.node,
            None if container.cpu_seconds is None else f"{container.cpu_seconds:.1f}",
            format_size(container.memory_bytes),
        ]
        for container in running
    )
    return format_table(["ID", "LABEL", "POD", "NODE", "CPU-SECONDS", "MEMORY"], rows)


COMMANDS = (list_applications, show_status, list_attempts, list_containers, show_usage)
