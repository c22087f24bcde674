"""`kyarn exec`, `kyarn gateway` and `kyarn ui`: for Hadoop's clients, YARN's REST clients and browsers."""

import getpass
import os
from pathlib import Path
lazy import asyncio

import click

from kyarn.cli.cluster_options import add_cluster_options, combine_options, create_client
from kyarn.cli.output import print_message
from kyarn.client.client import Client
from kyarn.client.errors import Invalid
lazy from kyarn.gateway import commands
lazy from kyarn.gateway.client_rm_service import ClientService
lazy from kyarn.gateway.runtimes import RuntimeSelector, parse_runtimes
lazy from kyarn.gateway.server import Gateway

_WILDCARD_ADDRESSES = {"", "0.0.0.0", "::"}


_add_gateway_options = combine_options(
    add_cluster_options,
    click.option("--image", help="The image of every container. Default: the matching runtime's."),
    click.option(
        "--runtimes",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A YAML list of images and pod templates, by application type, queue or tag.",
    ),
    click.option("--user", help="The Hadoop user. Default: $HADOOP_USER_NAME, else your login."),
)


def _get_hadoop_user(user_option: str | None) -> str:
    try:
        return user_option or os.environ.get("HADOOP_USER_NAME") or getpass.getuser()
    except KeyError, OSError:
        raise Invalid(f"user id {os.getuid()} has no name", "give --user, or set HADOOP_USER_NAME") from None


def _print_gateway_message(text: str) -> None:
    print_message(f"kyarn: {text}")


def _create_gateway(client: Client, image: str | None, runtimes_file: Path | None, user: str) -> Gateway:
    local_runtimes = []
    if runtimes_file:
        local_runtimes = parse_runtimes(runtimes_file.read_bytes(), str(runtimes_file))

    def create_service() -> ClientService:
        return ClientService(client, RuntimeSelector(client, local_runtimes, image), user)

    return Gateway(client, create_service, user, _print_gateway_message)


@click.command(name="exec", context_settings={"allow_interspersed_args": False})
@_add_gateway_options
@click.argument("command", nargs=-1, required=True)
def run_hadoop_client(image: str | None, runtimes: Path | None, user: str | None, command: tuple[str, ...]) -> int:
    """Run a Hadoop client against the cluster, and return its exit status.

    \b
      kyarn exec -- spark-submit --master yarn --deploy-mode cluster job.py
      kyarn exec -- yarn application -list
    """
    user = _get_hadoop_user(user)
    return asyncio.run(
        commands.run_with_command(
            _create_gateway(create_client(), image, runtimes, user), command, user, _print_gateway_message
        )
    )


def _parse_address(_: click.Context, __: click.Parameter, text: str | None) -> tuple[str, int] | None:
    if text is None:
        return None
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise click.BadParameter("write it as HOST:PORT")
    return host.strip("[]"), int(port)


@click.command(name="gateway")
@click.option("--listen", default="127.0.0.1:8032", show_default=True, metavar="HOST:PORT", callback=_parse_address)
@click.option(
    "--http", metavar="HOST:PORT", callback=_parse_address, help="Also serve the REST API and the web UI here."
)
@click.option("--advertise", metavar="HOST", help="The host name that clients connect to. Default: that of --listen.")
@click.option(
    "--directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="Write the clients' configuration and credential to this directory.",
)
@click.option("--publish", metavar="NAME", help="Instead of --directory, write them to the Secrets NAME-conf and NAME.")
@_add_gateway_options
def serve_gateway(
    listen: tuple[str, int],
    http: tuple[str, int] | None,
    advertise: str | None,
    directory: Path | None,
    publish: str | None,
    image: str | None,
    runtimes: Path | None,
    user: str | None,
) -> None:
    """Serve Hadoop clients for one namespace, until stopped.

    Anyone who has its credential submits with your permissions. The credential is kept across restarts; to rotate it,
    delete it and restart the gateway.
    """
    if bool(directory) == bool(publish):
        raise click.UsageError("give either --directory or --publish")
    if not advertise and (listen[0] in _WILDCARD_ADDRESSES or (http and http[0] in _WILDCARD_ADDRESSES)):
        raise click.UsageError("give --advertise when listening on every address")
    client = create_client()
    credential_storage = (
        commands.DirectoryPublisher(directory) if directory else commands.SecretPublisher(client, publish or "")
    )
    gateway = _create_gateway(client, image, runtimes, _get_hadoop_user(user))
    asyncio.run(
        commands.serve_forever(
            gateway, credential_storage, *listen, advertise or listen[0], _print_gateway_message, http
        )
    )


@click.command(name="ui")
@click.option("--port", default=8088, show_default=True, type=click.IntRange(0, 65535), help="0 selects a free port.")
@_add_gateway_options
def serve_ui(port: int, image: str | None, runtimes: Path | None, user: str | None) -> None:
    """Serve the web UI and YARN's REST API on this machine, until stopped.

    Open the link that it prints. Anyone who has that link acts with your permissions in the namespace.
    """
    client = create_client()
    # Report a missing permission on the terminal now, not later in the browser.
    client.cluster.get(client.cluster.build_path("applications", client.namespace), limit=1)
    print_message(f"Showing namespace {client.namespace}. Open this link; Ctrl-C stops.")
    asyncio.run(commands.serve_ui(_create_gateway(client, image, runtimes, _get_hadoop_user(user)), port, click.echo))


COMMANDS = (run_hadoop_client, serve_gateway, serve_ui)
