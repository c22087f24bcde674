"""`kyarn submit`: creates Applications, and applies other objects, from manifest files."""

from typing import BinaryIO

import click

from kyarn.api.constants import API_VERSION, Json
from kyarn.cli import spec_builder
from kyarn.cli.cluster_options import add_cluster_options, add_output_option, create_client, get_cluster_option
from kyarn.cli.output import print_message, print_object
from kyarn.cli.run import set_default_entries, upload_files, wait_for_applications
from kyarn.client.client import Client
from kyarn.client.errors import Invalid, KyarnError, NotFound
from kyarn.client.models import Application
lazy from kyarn.client.manifests.manifest_reader import MAX_BYTES, read_manifests


@click.command(name="submit")
@click.argument("manifests", metavar="FILE...", nargs=-1, required=True, type=click.File("rb"))
@click.option(
    "--file",
    "files",
    multiple=True,
    type=click.Path(),
    metavar="PATH[#NAME]",
    help="A local file or directory to add to spec.files.",
)
@click.option("-w", "--wait", is_flag=True, help="Show progress, and return the exit status.")
@click.option("--logs", is_flag=True, help="Like --wait, but stream the logs.")
@click.option("--dry-run", is_flag=True, help="Validate the objects on the cluster without storing them.")
# Accepted and ignored, so that `kyarn submit -f FILE` works like `kubectl apply -f FILE`.
@click.option("-f", "ignored_file_flag", is_flag=True, hidden=True, expose_value=False)
@add_output_option()
@add_cluster_options
def submit_manifests(
    manifests: tuple[BinaryIO, ...],
    *,
    files: tuple[str, ...],
    wait: bool,
    logs: bool,
    dry_run: bool,
    output: str | None,
) -> int:
    """Create the Applications in YAML or JSON files (- for stdin), and print their names.

    Objects of other kinds, such as ConfigMaps, are applied. All objects are validated before any is stored.
    """
    objects = [
        (file.name, manifest) for file in manifests for manifest in read_manifests(file.read(MAX_BYTES + 1), file.name)
    ]
    all_objects = [manifest for _, manifest in objects]
    sources = [spec_builder.FileArgument.parse(text) for text in files]
    client = create_client()
    for file_name, manifest in objects:
        namespace = manifest["metadata"].get("namespace")
        if namespace and get_cluster_option("namespace") not in (None, namespace):
            raise Invalid(
                f"{file_name} names namespace {namespace}, but -n names {get_cluster_option('namespace')}",
                "leave out one of them",
            )
        if namespace not in (None, "", client.namespace) and sources:
            raise Invalid(
                f"{file_name} names namespace {namespace}, but files go to {client.namespace}", f"add -n {namespace}"
            )
    if not dry_run and (len(objects) > 1 or sources):
        for file_name, manifest in objects:
            _submit_object(client, file_name, manifest, dry_run=True, planned_objects=all_objects)
    entries = [] if dry_run else upload_files(client, sources)
    apps = []
    for file_name, manifest in objects:
        if _is_application(manifest) and entries:
            set_default_entries(manifest["spec"], "files", entries)
        stored = _submit_object(
            client, file_name, manifest, dry_run=dry_run, planned_objects=all_objects if dry_run else []
        )
        if output:
            print_object(stored, output)
        elif not _is_application(manifest):
            print_message(f"{'Checked' if dry_run else 'Applied'} {manifest['kind']} {stored['metadata']['name']}")
        elif dry_run or not (wait or logs):
            click.echo(stored["metadata"].get("name"))
        if _is_application(manifest) and not dry_run:
            apps.append(Application.from_resource(stored))
    return wait_for_applications(client, apps, detach=False, logs=logs, get=None) if apps and (wait or logs) else 0


def _is_application(manifest: Json) -> bool:
    return (manifest["apiVersion"], manifest["kind"]) == (API_VERSION, "Application")


def _submit_object(
    client: Client, file_name: str, manifest: Json, *, dry_run: bool, planned_objects: list[Json]
) -> Json:
    metadata = manifest["metadata"]
    namespace = str(metadata.get("namespace") or client.namespace)
    if not isinstance(metadata.get("name") or metadata.get("generateName"), str):
        raise Invalid(f"{file_name}: the {manifest['kind']} needs metadata.name, as text; metadata has {metadata}")
    try:
        if _is_application(manifest):
            # `kubectl get -o yaml` adds this field, which the API server rejects in a new object.
            metadata.pop("resourceVersion", None)
            return client.submit(manifest, dry_run=dry_run).raw
        collection = client.cluster.find_collection_path(manifest["apiVersion"], manifest["kind"], namespace)
        write_object = client.cluster.apply if metadata.get("name") else client.cluster.create
        return write_object(collection, manifest, dry_run=dry_run)
    except KyarnError as error:
        # A dry run does not create the Namespace that a later object belongs to.
        is_planned = any(
            (other["kind"], other["metadata"].get("name")) == ("Namespace", namespace) for other in planned_objects
        )
        if isinstance(error, NotFound) and error.kind == "namespaces" and is_planned:
            return manifest
        if isinstance(error, Invalid):
            raise Invalid(
                f"{file_name}: {error}", error.hint or "see `kubectl explain applications.kyarn.dev.spec`"
            ) from None
        raise


COMMANDS = (submit_manifests,)
