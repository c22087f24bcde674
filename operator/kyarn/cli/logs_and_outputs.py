"""The commands that read from the store: logs and get."""

import glob
import sys
from collections.abc import Iterable
from pathlib import Path

import click

from kyarn.api.ids import AttemptId, ContainerId
from kyarn.cli.cluster_options import add_cluster_options, add_name_argument, create_client, format_command_line
from kyarn.cli.output import format_table, get_container_label, print_message, strip_control_characters
from kyarn.client.client import LAUNCH_SCRIPT, Client
from kyarn.client.errors import Invalid, NotFound
from kyarn.client.models import Application
from kyarn.client.service_proxy import translate_errors
from kyarn.store.models import Piece, Selection

_task_option = click.option("-t", "--task", help="Only this task.")
_index_option = click.option(
    "-i", "--index", "indexes", type=click.IntRange(0), multiple=True, help="Only this instance."
)


@click.command(name="logs")
@add_name_argument()
@click.option("-f", "--follow", is_flag=True, help="Keep printing new logs until the application ends.")
@click.option("--tail", type=click.IntRange(0), metavar="LINES", help="Only the last lines of each file.")
@click.option("--tail-bytes", type=click.IntRange(0), metavar="BYTES", help="Only the last bytes of each file.")
@_task_option
@_index_option
@click.option("--am", is_flag=True, help="Only the ApplicationMaster.")
@click.option("--attempt", type=click.IntRange(1), metavar="NUMBER", help="Only this attempt.")
@click.option("-c", "--container", "containers", multiple=True, metavar="ID", help="Only this container.")
@click.option("--file", "files", multiple=True, metavar="NAME", help="Only this log file, or those that match a glob.")
@click.option("--raw", is_flag=True, help="Print no headings, even between several files.")
@click.option(
    "--prefix", is_flag=True, help="Prefix each line with the container's label, instead of printing headings."
)
@click.option("--list", "listing", is_flag=True, help="List the files and their sizes.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="Write to DIRECTORY/CONTAINER/FILE.")
@click.option("--delete", is_flag=True, help="Delete its logs from the store, and its outputs too if it has ended.")
@add_cluster_options
def show_logs(
    name: str,
    *,
    follow: bool,
    tail: int | None,
    tail_bytes: int | None,
    task: str | None,
    indexes: tuple[int, ...],
    am: bool,
    attempt: int | None,
    containers: tuple[str, ...],
    files: tuple[str, ...],
    raw: bool,
    prefix: bool,
    listing: bool,
    out: Path | None,
    delete: bool,
) -> None:
    """Print the logs of a running, ended or deleted application.

    NAME may also be an attempt id or a container id. If --file selects a single file, its bytes are printed unchanged.
    """
    try:
        if name.startswith("appattempt_"):
            name, attempt = str(AttemptId.parse(name).application), AttemptId.parse(name).number
        elif name.startswith("container_"):
            name, containers = str(ContainerId.parse(name).attempt.application), (name,)
    except ValueError as error:
        raise Invalid(str(error)) from None
    if tail is not None and tail_bytes is not None:
        raise click.UsageError("give --tail or --tail-bytes, not both")
    client = create_client()
    uid, app = client.locate(name, wait_for_logs=not follow)
    labels = _select_labels(client, uid, app, task, indexes)
    selection = Selection(attempt, am or None, containers, labels, files, () if files else (LAUNCH_SCRIPT,))
    has_filter = any((attempt, am, containers, labels, files))
    if delete:
        if has_filter:
            raise click.UsageError(
                "--delete removes all of an application's logs and outputs, so it takes no selection"
            )
        with translate_errors("store"):
            if app and not app.ended:
                client.store(write=True).delete_logs(uid)
                print_message(
                    f"Deleted the logs of {name}. Its outputs are kept until it has ended: its tasks may need them."
                )
            else:
                client.store(write=True).delete(uid)
                print_message(f"Deleted the logs and outputs of {name}.")
        return

    with translate_errors("store"):
        stored_containers = client.store().containers(uid, selection._replace(exclude=()) if listing else selection)
    is_following = follow and app is not None and app.expects_more_logs
    if not is_following and not any(container.files for container in stored_containers):
        _report_no_logs(name, app, has_filter=has_filter)
    elif listing:
        rows = (
            [container.id, get_container_label(container), file.name, file.size]
            for container in stored_containers
            for file in container.files
        )
        click.echo(format_table(["CONTAINER", "LABEL", "FILE", "BYTES"], rows))
    else:
        pieces = client.logs(
            app or name, selection, tail_lines=tail, tail_bytes=tail_bytes, follow=follow, settle=False
        )
        is_single_file = (
            len(files) == 1
            and not glob.has_magic(files[0])
            and sum(len(container.files) for container in stored_containers) <= 1
        )
        if is_following and app and not (am or len(containers) == 1 or len(indexes) == 1):
            is_single_file = is_single_file and app.raw["spec"].get("master", {}).get("mode") == "Command"
        if out:
            _save_logs(pieces, out)
        else:
            print_logs(pieces, "prefix" if prefix else "raw" if raw or is_single_file else "headings")
    if app and app.ended and not is_following:
        _warn_if_incomplete(app)


def _warn_if_incomplete(app: Application) -> None:
    status = app.get_status_field("logAggregationStatus")
    if app.logs_pending or status in ("FAILED", "TIME_OUT"):
        print_message(
            f"warning: the logs may be incomplete: {app.get_status_field('logAggregationDiagnostics') or status}"
        )


def _select_labels(
    client: Client, uid: str, app: Application | None, task: str | None, indexes: tuple[int, ...]
) -> list[str]:
    if task is None and not indexes:
        return []
    names = [task_spec["name"] for task_spec in app.raw["spec"].get("tasks", ())] if app else []
    if task is None:
        if not names:
            with translate_errors("store"):
                names = sorted(
                    {
                        container.label.partition("/")[0]
                        for container in client.store().containers(uid)
                        if container.label
                    }
                )
        if len(names) != 1:
            raise Invalid("--index needs --task", f"the tasks are: {', '.join(names) or 'none'}")
        task = names[0]
    elif names and task.partition("/")[0] not in names:
        raise NotFound(f"there is no task {task}", f"the tasks are: {', '.join(names)}")
    return [f"{task}/{index}" for index in indexes] or [task]


def _report_no_logs(name: str, app: Application | None, *, has_filter: bool) -> None:
    if app and not app.ended:
        print_message(f"No logs yet: {name} is {app.state}. Add --follow to wait for them.")
    elif has_filter:
        raise NotFound(f"no log of {name} matches", f"see `{format_command_line(f'logs {name} --list')}`")
    else:
        print_message(f"{name} has no logs. See `{format_command_line(f'status {name}')}`.")


def _warn_of_lost_bytes(piece: Piece) -> None:
    if piece.lost:
        print_message(f"warning: {piece.lost} bytes of {piece.file} of {piece.container.id} were never stored")


def print_logs(pieces: Iterable[Piece], style: str, *, split_stderr: bool = False) -> None:
    """`style` is raw, headings or prefix. With `split_stderr`, a container's stderr file is printed to stderr."""
    # Both are keyed by is_stderr. `current_file` holds the (container id, file name) last printed to that stream.
    current_file: dict[bool, tuple[str, str]] = {}
    has_partial_line = {False: False, True: False}
    for piece in pieces:
        _warn_of_lost_bytes(piece)
        if not piece.data:
            continue
        is_stderr = split_stderr and piece.file == "stderr"
        stream = (sys.stderr if is_stderr else sys.stdout).buffer
        container, data = piece.container, piece.data
        if style != "raw" and current_file.get(is_stderr) != (container.id, piece.file):
            stream.write(b"\n" * has_partial_line[is_stderr])
            has_partial_line[is_stderr] = False
            if style == "headings":
                title = strip_control_characters(
                    " ".join(filter(None, (container.id, get_container_label(container), piece.file)))
                )
                stream.write(b"\n" * bool(current_file) + f"==> {title} <==\n".encode(errors="replace"))
            current_file[is_stderr] = (container.id, piece.file)
        if style == "prefix":
            line_prefix = f"[{strip_control_characters(get_container_label(container) or container.id)}] ".encode()
            data = (
                (b"" if has_partial_line[is_stderr] else line_prefix)
                + data[:-1].replace(b"\n", b"\n" + line_prefix)
                + data[-1:]
            )
        stream.write(data)
        stream.flush()
        has_partial_line[is_stderr] = not data.endswith(b"\n")


def _save_logs(pieces: Iterable[Piece], directory: Path) -> None:
    written_paths: set[Path] = set()
    for piece in pieces:
        _warn_of_lost_bytes(piece)
        relative = Path(piece.container.id, piece.file)
        if relative.anchor or ".." in relative.parts:
            raise Invalid(f"the log file {str(relative)!r} would be written outside {directory}")
        target = directory / relative
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.open("ab" if target in written_paths else "wb") as file:
            file.write(piece.data)
        written_paths.add(target)
    print_message(f"Wrote {len(written_paths)} files to {directory}.")


@click.command(name="get")
@add_name_argument()
@click.argument("directory", type=click.Path(file_okay=False, path_type=Path), required=False)
@_task_option
@_index_option
@add_cluster_options
def get_outputs(name: str, directory: Path | None, task: str | None, indexes: tuple[int, ...]) -> None:
    """Download the files that an application wrote to $KYARN_OUTPUT_DIR.

    They are written to DIRECTORY/TASK/INDEX, merged with those of `rerun --failed`. Default DIRECTORY: NAME-outputs.
    """
    client = create_client()
    uid, app = client.locate(name)
    download_outputs(
        client, app or name, directory or Path(f"{name}-outputs"), _select_labels(client, uid, app, task, indexes)
    )
    if app and not app.ended:
        print_message(f"{app.name} is still {app.state}, so it may write more outputs.")


def download_outputs(client: Client, app: str | Application, directory: Path, labels: Iterable[str] = ()) -> None:
    written_paths = [path for label in labels or [""] for path in client.download(app, directory, prefix=label)]
    if not written_paths:
        raise NotFound(
            "there are no outputs", "they are the files in $KYARN_OUTPUT_DIR of each container that exits with 0"
        )
    print_message(f"Wrote {len(written_paths)} {'file' if len(written_paths) == 1 else 'files'} to {directory}.")


COMMANDS = (show_logs, get_outputs)
