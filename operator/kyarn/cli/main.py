"""The entry point. Registers the commands, and prints each error as one line followed by a hint."""

import gc
import os
import signal
import sys

import click
lazy from click.shell_completion import ShellComplete

from kyarn.cli import control, hadoop, install, logs_and_outputs, queues, run, status_commands, submit
from kyarn.cli.cluster_options import add_cluster_options
from kyarn.cli.output import strip_control_characters
from kyarn.client.errors import KyarnError


@click.group(name="kyarn", context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@add_cluster_options
@click.version_option(package_name="kyarn")
def kyarn() -> None:
    """Run YARN-style applications on Kubernetes.

    \b
      kyarn run -f . -p SEED=1..50 -- python train.py
      kyarn status NAME
      kyarn logs NAME

    NAME is an application's name or its YARN id.
    """


for _module in (run, submit, status_commands, logs_and_outputs, control, hadoop, queues, install):
    for _command in _module.COMMANDS:
        kyarn.add_command(_command)


def _reduce_garbage_collection() -> None:
    """Start-up allocates many objects and little garbage, so collections at the default threshold are wasted."""
    gc.set_threshold(200_000)


def main() -> None:
    _reduce_garbage_collection()
    exit_status = run_command_line(sys.argv[1:])
    gc.freeze()  # skips the garbage collection at interpreter exit
    sys.exit(exit_status)


def run_command_line(arguments: list[str]) -> int:
    try:
        exit_status = kyarn.main(arguments, prog_name="kyarn", standalone_mode=False)
        sys.stdout.flush()
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except click.ClickException as error:
        context = getattr(error, "ctx", None)
        _print_error(error.format_message(), f"see `{context.command_path} --help`" if context else "")
        return error.exit_code
    except click.Abort, KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has closed the pipe. Redirect stdout, or the flush at exit would raise the same error again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        if os.environ.get("KYARN_DEBUG"):
            raise
        if isinstance(error, KyarnError):
            _print_error(str(error), error.hint)
        elif isinstance(error, OSError) and error.strerror:
            _print_error(f"{error.filename}: {error.strerror}" if error.filename else error.strerror, "")
        else:
            _print_error(f"unexpected {error!r}", "this is a bug in kyarn; KYARN_DEBUG=1 shows where")
        return 1
    return int(exit_status or 0)


def _print_error(message: str, hint: str) -> None:
    click.echo(
        f"{click.style('error:', fg='red')} {strip_control_characters(' '.join(message.splitlines()))}", err=True
    )
    if hint:
        click.echo(f"hint: {strip_control_characters(hint)}", err=True)


def complete_for_kubectl() -> None:
    """`kubectl_complete-yarn`. kubectl passes the words typed so far, and reads the candidates and then a directive."""
    _reduce_garbage_collection()
    *words, incomplete = sys.argv[1:] or [""]
    items = ShellComplete(kyarn, {}, "kyarn", "").get_completions(words, incomplete)
    for item in items:
        if item.type == "plain":
            click.echo(item.value)
    # Directive 0 lets the shell complete file names; 4 (ShellCompDirectiveNoFileComp) does not.
    click.echo(":0" if any(item.type != "plain" for item in items) else ":4")
