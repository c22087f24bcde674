"""Prints tables, JSON and YAML to stdout, and messages and progress to stderr."""

import json
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

import click
lazy import yaml

from kyarn.client.models import ContainerReport
from kyarn.store.models import StoredContainer

_CONTROL_CHARACTERS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def strip_control_characters(text: str) -> str:
    """Diagnostics quote a program's output, whose escape sequences must not reach the user's terminal."""
    return _CONTROL_CHARACTERS.sub("", text)


def print_message(text: str) -> None:
    click.echo(strip_control_characters(text), err=True)


def print_object(value: object, output_format: str) -> None:
    if output_format == "json":
        # Indentation disables json's C encoder, so it is used only on a terminal.
        click.echo(json.dumps(value, indent=2 if sys.stdout.isatty() else None))
        return

    class KubectlDumper(getattr(yaml, "CSafeDumper", yaml.SafeDumper)):  # type: ignore[misc]
        pass

    # kubectl parses y, n, 08 and 1e3 as booleans or numbers, so such strings must be quoted too.
    KubectlDumper.add_implicit_resolver(
        "!other", re.compile(r"([yYnN]|[-+]?[0-9.][0-9a-fA-F_.+oOxX-]*)$"), list("yYnN+-.0123456789")
    )
    click.echo(yaml.dump(value, Dumper=KubectlDumper, sort_keys=False), nl=False)


def print_object_list(items: Iterable[object], output_format: str) -> None:
    print_object({"apiVersion": "v1", "kind": "List", "items": list(items)}, output_format)


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Aligns columns as kubectl does. An empty cell is printed as "-", so that awk can split the rows."""
    cells = [
        list(header),
        *([strip_control_characters(str(cell)) if cell not in (None, "") else "-" for cell in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("   ".join(map(str.ljust, row, widths, strict=False)).rstrip() for row in cells)


def get_container_label(container: StoredContainer | ContainerReport) -> str | None:
    return "master" if container.master else container.label


def format_size(byte_count: float | None) -> str | None:
    if byte_count is None:
        return None
    for unit in ("B", "Ki", "Mi", "Gi"):
        if byte_count < 10 * 1024:
            return f"{byte_count:.0f}{unit}"
        byte_count /= 1024
    return f"{byte_count:.0f}Ti"


def get_elapsed_seconds(start: str, end: str | None = None) -> float:
    end_time = datetime.fromisoformat(end) if end else datetime.now(UTC)
    return max(0.0, (end_time - datetime.fromisoformat(start)).total_seconds())


def format_duration(seconds: float) -> str:
    for unit, unit_seconds in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_seconds:
            return f"{seconds // unit_seconds:.0f}{unit}"
    return f"{seconds:.0f}s"


class StatusLine:
    """A progress line that is redrawn on a terminal. In a pipe, a line is printed only when `change_key` changes."""

    def __init__(self) -> None:
        self._is_terminal = sys.stderr.isatty()
        self._is_drawn = False
        self._change_key: object = None

    def show(self, text: str, *, change_key: object, fraction: float | None = None) -> None:
        text = strip_control_characters(" ".join(text.split()))
        if self._is_terminal:
            bar = "" if fraction is None else f"[{'#' * round(20 * min(fraction, 1)):-<20}] "
            click.echo(f"\r{(bar + text)[: shutil.get_terminal_size().columns - 1]}\x1b[K", nl=False, err=True)
            self._is_drawn = True
        elif change_key != self._change_key:
            click.echo(text, err=True)
        self._change_key = change_key

    def clear(self) -> None:
        if self._is_drawn:
            click.echo("\r\x1b[K", nl=False, err=True)
            self._is_drawn = False
