"""Options that several commands share. kubectl's cluster and namespace options may precede or follow the command."""

from collections.abc import Callable
from typing import Any
lazy import shlex

import click

from kyarn.client.client import Client
from kyarn.client.errors import KyarnError

_OPTIONS = {
    "kubeconfig": (("--kubeconfig",), "FILE", "The kubeconfig. Default: $KUBECONFIG, else ~/.kube/config."),
    "context": (("--context",), "NAME", "The kubeconfig's context."),
    "namespace": (("-n", "--namespace"), "NAME", "The namespace. Default: the context's."),
}


def combine_options[F: Callable[..., Any]](*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Combines several option decorators into one."""

    def decorate(command: F) -> F:
        for option in reversed(decorators):
            command = option(command)
        return command

    return decorate


def _save_option(context: click.Context, option: click.Parameter, value: str | None) -> None:
    if value is not None:
        context.meta[f"kyarn.{option.name}"] = value


def add_cluster_options[F: Callable[..., Any]](command: F) -> F:
    for flags, metavar, help_text in _OPTIONS.values():
        command = click.option(*flags, metavar=metavar, help=help_text, expose_value=False, callback=_save_option)(
            command
        )
    return command


def get_cluster_option(option: str, context: click.Context | None = None) -> str | None:
    """Returns the value of --kubeconfig, --context or --namespace, or None if it was not given."""
    return (context or click.get_current_context()).meta.get(f"kyarn.{option}")


def create_client(context: click.Context | None = None) -> Client:
    namespace, context_name, kubeconfig = (
        get_cluster_option(option, context) for option in ("namespace", "context", "kubeconfig")
    )
    return Client(namespace, context=context_name, kubeconfig=kubeconfig)


def format_command_line(command: str) -> str:
    """Formats a command line for a hint, with the same cluster and namespace options as the current one."""
    flags = [f"{_OPTIONS[key][0][0]} {shlex.quote(value)}" for key in _OPTIONS if (value := get_cluster_option(key))]
    return " ".join(["kyarn", command, *flags])


def _complete_name(context: click.Context, _: click.Parameter, incomplete: str) -> list[str]:
    try:
        names = [row["metadata"]["name"] for row in create_client(context).summaries()]
    except KyarnError:
        return []
    return [name for name in names if name.startswith(incomplete)]


def add_name_argument[F: Callable[..., Any]](parameter_name: str = "name", **settings: Any) -> Callable[[F], F]:
    def reject_empty_name(_: click.Context, __: click.Parameter, value: str | tuple[str, ...] | None) -> object:
        # An unset shell variable expands to an empty name, which must not select every application.
        if value == "" or (isinstance(value, tuple) and "" in value):
            raise click.BadParameter("the name is empty")
        return value

    return click.argument(parameter_name, shell_complete=_complete_name, callback=reject_empty_name, **settings)


all_namespaces_option = click.option("-A", "--all-namespaces", is_flag=True, help="Include all namespaces.")


def add_output_option[F: Callable[..., Any]](*extra_formats: str) -> Callable[[F], F]:
    formats = click.Choice(["json", "yaml", *extra_formats], case_sensitive=False)
    return click.option("-o", "--output", type=formats, help="The output format.")
