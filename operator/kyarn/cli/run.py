"""The commands that start applications: run and rerun."""

from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from kyarn.api.constants import API_VERSION, Json
from kyarn.cli import control, logs_and_outputs, spec_builder, streaming
from kyarn.cli.cluster_options import (
    add_cluster_options,
    add_name_argument,
    combine_options,
    create_client,
    format_command_line,
)
from kyarn.cli.output import StatusLine, format_size, print_message, print_object
from kyarn.client.client import Client
from kyarn.client.errors import Invalid, NotFound
from kyarn.client.models import Application
lazy from kyarn.api.quantities import parse_quantity
lazy from kyarn.client import reruns
lazy from kyarn.client.upload_archive import IGNORE_FILE, list_excluded_credentials

_file_option = click.option(
    "-f",
    "--file",
    "files",
    multiple=True,
    type=click.Path(),
    metavar="PATH[#NAME]",
    help="A file, directory or URL to put in the work directory; `.` for the current directory. Archives are unpacked.",
)
_add_override_options = combine_options(
    click.option("--name", help="The application's name. Default: generated."),
    _file_option,
    click.option("-e", "--env", multiple=True, metavar="NAME[=VALUE]", help="An environment variable."),
    click.option("--image", help="The container image. Default: the cluster's, which has Python."),
    click.option("--cpu", metavar="QUANTITY", help="Cores for each container, such as 2 or 500m."),
    click.option("--memory", metavar="QUANTITY", help="Memory for each container, such as 4Gi."),
    click.option("--resource", multiple=True, metavar="NAME=COUNT", help="Another resource, such as nvidia.com/gpu=1."),
    click.option("-q", "--queue", help="The queue."),
    click.option("--priority", type=int, help="Within the queue, higher priorities are scheduled first. Default: 0."),
)
_add_wait_options = combine_options(
    click.option("-d", "--detach", is_flag=True, help="Print the application's name and return."),
    click.option(
        "--logs/--no-logs", default=None, help="Stream the logs, or show progress. Default: logs, unless it has tasks."
    ),
    click.option(
        "--get", type=click.Path(file_okay=False, path_type=Path), help="When it ends, download the outputs here."
    ),
)


@dataclass
class _SpecOverrides:
    """The options that `run` and `rerun` share."""

    name: str | None
    files: Sequence[str]
    env: Sequence[str]
    image: str | None
    cpu: str | None
    memory: str | None
    resource: Sequence[str]
    queue: str | None
    priority: int | None

    def apply(self, spec: Json) -> None:
        resources = {name: value for name, value in (("cpu", self.cpu), ("memory", self.memory)) if value}
        resources.update(text.partition("=")[::2] for text in self.resource)
        for name, value in resources.items():
            _check_quantity(name, value)
        set_default_entries(spec, "env", spec_builder.parse_env_options(self.env))
        for launch_spec in _list_launch_specs(spec):
            if resources:
                launch_spec["resources"] = {**launch_spec.get("resources", {}), **resources}
            if self.image:
                launch_spec.pop("image", None)
        spec.update({key: value for key, value in (("image", self.image), ("queue", self.queue)) if value})
        if self.priority is not None:
            spec["priority"] = self.priority


def _check_quantity(name: str, value: str) -> None:
    try:
        amount = parse_quantity(value)
    except ValueError as error:
        raise Invalid(f"{name}: {error}") from None
    # Users of YARN and Spark write 512 or 512m for megabytes. Kubernetes reads those as bytes and millibytes.
    if name == "memory" and amount < 1 << 20:
        raise Invalid(f"memory {value} is less than a megabyte to Kubernetes", "write a unit, such as 512Mi or 4Gi")


def _list_launch_specs(spec: Json) -> list[Json]:
    """Returns the master's spec, if there is one, and each task's."""
    return [launch_spec for launch_spec in [spec.get("master"), *(spec.get("tasks") or ())] if launch_spec]


def set_default_entries(spec: Json, field: str, entries: list[Json]) -> None:
    """Merges `entries` into `spec[field]`, and removes the master's and tasks' entries that would override them."""
    if entries:
        spec[field] = spec_builder.merge_entries(spec.get(field), entries)
        names = {entry["name"] for entry in entries}
        for launch_spec in _list_launch_specs(spec):
            if launch_spec.get(field):
                launch_spec[field] = [entry for entry in launch_spec[field] if entry["name"] not in names]


def upload_files(client: Client, sources: Sequence[spec_builder.FileArgument]) -> list[Json]:
    entries: dict[str, Json] = {}
    for source in sources:
        if source.is_remote and not source.name:
            raise Invalid(f"{source.location} needs a name", "write URL#NAME")
        entry: Json = (
            {"name": source.name, "url": source.location} if source.is_remote else _upload_local_file(client, source)
        )
        if source.activate:
            entry["activate"] = True
        if entries.setdefault(str(entry["name"]), entry) != entry:
            raise Invalid(f"two files would be named {entry['name']}", "rename one with PATH#NAME")
    return list(entries.values())


def _upload_local_file(client: Client, source: spec_builder.FileArgument) -> Json:
    for name in list_excluded_credentials(Path(source.location)):
        print_message(f"Excluding {name}, which may contain credentials. To upload it, add `!{name}` to {IGNORE_FILE}.")
    status_line, uploaded_bytes = StatusLine(), None

    def show_progress(step: str, completed_bytes: int, total_bytes: int) -> None:
        nonlocal uploaded_bytes
        uploaded_bytes = total_bytes if step == "uploading" else None
        text = f"{step} {source.location}: {format_size(completed_bytes)} of {format_size(total_bytes)}"
        status_line.show(text, change_key=None, fraction=completed_bytes / max(total_bytes, 1))

    try:
        entry = client.upload(source.location, source.name, progress=show_progress)
    finally:
        status_line.clear()
    print_message(
        f"{source.location} is already uploaded"
        if uploaded_bytes is None
        else f"Uploaded {source.location} ({format_size(uploaded_bytes)})"
    )
    return entry


def _upload_and_submit(
    client: Client, manifest: Json, name: str | None, sources: Sequence[spec_builder.FileArgument]
) -> Application:
    if any(not source.is_remote for source in sources):
        # Detect a name conflict or a missing permission before a long upload.
        client.submit(manifest, name, dry_run=True)
    set_default_entries(manifest["spec"], "files", upload_files(client, sources))
    return client.submit(manifest, name)


def wait_for_applications(
    client: Client, apps: Sequence[Application], *, detach: bool, logs: bool | None, get: Path | None
) -> int:
    """Waits for each application to end. Returns the exit status of the first one that did not succeed."""
    names = " ".join(app.name for app in apps)
    if detach:
        click.echo(names)
        return 0
    print_message(f"Submitted {names}")
    exit_status = 0
    for app, wait_for_end in [(app, control.create_waiter(client, app)) for app in apps]:
        is_streamed = "tasks" not in app.raw["spec"] if logs is None else logs
        try:
            if is_streamed:
                streaming.stream_logs(client, app)
            ended_app = wait_for_end(None)
        except KeyboardInterrupt:
            print_message(
                f"\nStopped watching; the application keeps running. To stop it: {format_command_line(f'kill {names}')}"
            )
            raise
        if not is_streamed:
            streaming.warn_of_log_failure(ended_app)
        app_exit_status = control.report_result(ended_app)
        exit_status = exit_status or app_exit_status
        if get:
            # A failed application may have no outputs, and that error must not hide its failure.
            with suppress(NotFound) if app_exit_status else nullcontext():
                logs_and_outputs.download_outputs(client, ended_app, get)
    return exit_status


def _check_wait_options(detach: bool, logs: bool | None, get: Path | None) -> None:
    if detach and (logs or get):
        raise click.UsageError("--detach returns immediately, so it cannot be combined with --logs or --get")


@click.command(name="run", context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, type=click.Path())
@click.option("-c", "--script", help="A script to run instead of COMMAND, with sh or the interpreter in its #! line.")
@click.option(
    "-p",
    "--param",
    multiple=True,
    metavar="NAME=A,B|1..N",
    help="Run once for each value, passed as an environment variable. Several -p options form a grid.",
)
@click.option(
    "--instances",
    type=click.IntRange(1, spec_builder.MAX_INSTANCES),
    help="Run this many times, with $KYARN_TASK_INDEX from 0.",
)
@click.option(
    "-j", "--parallelism", type=click.IntRange(1), help="Maximum number of concurrent instances. Default: 32."
)
@click.option("--retries", type=click.IntRange(0), default=0, help="Number of retries after a failure. Default: 0.")
@click.option(
    "--timeout",
    type=control.parse_duration,
    metavar="DURATION",
    help="Stop the command, or each instance, after this duration, such as 2h.",
)
@click.option("--venv", type=click.Path(), metavar="ARCHIVE", help="An environment from conda-pack or venv-pack.")
@_add_override_options
@_add_wait_options
@click.option("--dry-run", is_flag=True, help="Upload the files, and print the manifest instead of running it.")
@add_cluster_options
def run_application(
    command: tuple[str, ...],
    *,
    script: str | None,
    param: tuple[str, ...],
    instances: int | None,
    parallelism: int | None,
    retries: int,
    timeout: int | None,
    venv: str | None,
    detach: bool,
    logs: bool | None,
    get: Path | None,
    dry_run: bool,
    **override_options: Any,
) -> int:
    """Run a command on the cluster, once or over a grid, and return its exit status.

    \b
      kyarn run train.py --epochs 3
      kyarn run -f . -p LR=0.1,0.01 -p SEED=1..25 --get results -- python train.py

    Options come before COMMAND. A COMMAND that is a local script is uploaded.
    """
    _check_wait_options(detach, logs, get)
    overrides = _SpecOverrides(**override_options)
    sources = [spec_builder.FileArgument.parse(text) for text in overrides.files]
    if venv:
        sources.append(spec_builder.FileArgument.parse(f"{venv}#{spec_builder.VENV_LINK_NAME}")._replace(activate=True))
    launch_spec, program_sources = spec_builder.build_launch_spec(command, script, sources=sources)
    if param and instances:
        raise click.UsageError("give --param or --instances, not both")
    spec: Json
    if param or instances:
        instance_fields = (
            {"instances": instances} if instances else {"parameters": {"grid": spec_builder.parse_grid(param)}}
        )
        limits = _drop_unset_fields(parallelism=parallelism, maxRetries=retries, timeoutSeconds=timeout)
        spec = {"tasks": [{"name": spec_builder.TASK_NAME, **launch_spec, **instance_fields, **limits}]}
    elif parallelism:
        raise click.UsageError("--parallelism needs --param or --instances")
    else:
        spec = {"master": launch_spec, "maxAttempts": retries + 1, **_drop_unset_fields(lifetimeSeconds=timeout)}
    overrides.apply(spec)
    metadata = (
        {"name": overrides.name} if overrides.name else {"generateName": f"{spec_builder.derive_name_prefix(command)}-"}
    )
    manifest = {"apiVersion": API_VERSION, "kind": "Application", "metadata": metadata, "spec": spec}
    client = create_client()
    if dry_run:
        set_default_entries(spec, "files", upload_files(client, [*sources, *program_sources]))
        print_object(manifest, "yaml")
        return 0
    app = _upload_and_submit(client, manifest, None, [*sources, *program_sources])
    return wait_for_applications(client, [app], detach=detach, logs=logs, get=get)


def _drop_unset_fields(**fields: int | None) -> Json:
    return {name: value for name, value in fields.items() if value}


@click.command(name="rerun")
@add_name_argument("previous_name", metavar="NAME")
@click.option("--failed", is_flag=True, help="Only the instances that did not succeed.")
@_add_override_options
@_add_wait_options
@add_cluster_options
def rerun_application(
    previous_name: str, *, failed: bool, detach: bool, logs: bool | None, get: Path | None, **override_options: Any
) -> int:
    """Run an application again as a new application, with the same files unless others are given."""
    _check_wait_options(detach, logs, get)
    overrides = _SpecOverrides(**override_options)
    sources = [spec_builder.FileArgument.parse(text) for text in overrides.files]
    client = create_client()
    manifest = reruns.build_rerun_manifest(client.get(previous_name), failed=failed)
    spec = manifest["spec"]
    overrides.apply(spec)
    entries = [entry for parent in [spec, *_list_launch_specs(spec)] for entry in parent.get("files", ())]
    sources += spec_builder.find_superseded_uploads(entries, sources)
    app = _upload_and_submit(client, manifest, overrides.name, spec_builder.inherit_activation(entries, sources))
    return wait_for_applications(client, [app], detach=detach, logs=logs, get=get)


COMMANDS = (run_application, rerun_application)
