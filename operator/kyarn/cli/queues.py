"""The commands for queues: queues and move."""

import click

from kyarn.api.constants import Json
from kyarn.cli.cluster_options import add_cluster_options, add_name_argument, add_output_option, create_client
from kyarn.cli.control import parse_duration
from kyarn.cli.output import format_table, print_message, print_object_list
from kyarn.client.errors import Conflict
lazy from kyarn.api.queue_tree import DEFAULT_QUEUE, build_queue_tree

_HEADER = ["NAME", "STATE", "RUNNING", "WAITING", "GUARANTEED", "MAX", "USED", "DEMAND"]


def _format_queue_tree(queues: list[Json]) -> str:
    """Formats a table in which each queue is indented below its parent."""
    queues_by_name = {queue["metadata"]["name"]: queue for queue in queues}
    tree = build_queue_tree({name: queue["spec"].get("parent") for name, queue in queues_by_name.items()})
    # The tree also contains the default queue when it has no Queue resource.
    rows = [_build_row(node.depth, queues_by_name[name]) for name, node in tree.items() if name in queues_by_name]
    return format_table(_HEADER, rows)


def _build_row(depth: int, queue: Json) -> list[object]:
    status = queue.get("status", {})
    return [
        "  " * depth + queue["metadata"]["name"],
        *(status.get(field) for field in ("state", "runningApplications", "waitingApplications")),
        *(
            ",".join(f"{name}={amount}" for name, amount in status.get(field, {}).items())
            for field in ("guaranteed", "max", "used", "demand")
        ),
    ]


@click.command(name="queues")
@add_output_option()
@add_cluster_options
def list_queues(output: str | None) -> None:
    """Show the queue hierarchy, with each queue's capacity, usage and demand."""
    queues = create_client().queues()
    if output:
        print_object_list(queues, output)
        return
    if queues:
        click.echo(_format_queue_tree(queues))
    for queue in queues:
        for condition in queue.get("status", {}).get("conditions", ()):
            if condition["status"] != "True":
                print_message(f"Queue {queue['metadata']['name']}: {condition['message']}")
    if all(queue["metadata"]["name"] != DEFAULT_QUEUE for queue in queues):
        print_message("No Queue is named default, so default spans the cluster and has no guarantee.")


@click.command(name="move")
@add_name_argument()
@click.argument("queue", required=False)
@click.option("-q", "--queue", "queue_option", metavar="QUEUE", help="The same as the argument QUEUE.")
@click.option("--priority", type=int, help="The new priority. Higher priorities are scheduled first.")
@click.option(
    "--lifetime", type=parse_duration, metavar="DURATION", help="The new lifetime, measured from creation, such as 90m."
)
@add_cluster_options
def move_application(
    name: str, queue: str | None, queue_option: str | None, priority: int | None, lifetime: int | None
) -> None:
    """Move a pending or running application to another queue, or change its priority or lifetime."""
    if queue and queue_option and queue != queue_option:
        raise click.UsageError(f"two queues are named: {queue} and {queue_option}")
    queue = queue or queue_option
    changes = {
        key: value for key, value in (("priority", priority), ("lifetimeSeconds", lifetime)) if value is not None
    }
    if not (queue or changes):
        raise click.UsageError("give a queue, --priority or --lifetime")
    client = create_client()
    app = client.get(name)
    if app.ended:
        raise Conflict(f"{app.name} has already ended: {app.final_status}")
    if queue:
        client.move(app, queue)
        print_message(f"{app.name} is in queue {queue}.")
    if changes:
        client.update(app, **changes)
        print_message(f"{app.name} has {' and '.join(f'{key} {value}' for key, value in changes.items())}.")


COMMANDS = (list_queues, move_application)
