"""Builds the parts of an Application's spec from the options of `kyarn run`."""

import math
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from kyarn.api.constants import Json
from kyarn.client.errors import Invalid
from kyarn.client.models import DIRECTORY_ARCHIVE_NAME
lazy from kyarn.client.text_files import decode_text, needs_normalization

TASK_NAME = "run"
VENV_LINK_NAME = "environment"
MAX_INSTANCES = 100_000

_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_INTERPRETERS = {".py": "python3", ".sh": "sh"}


class FileArgument(NamedTuple):
    """The value of a --file option: a local path or a URL, and its link name in the work directory."""

    location: str
    name: str | None
    activate: bool = False

    @classmethod
    def parse(cls, text: str) -> FileArgument:
        location, _, name = text.rpartition("#") if "#" in text and not os.path.lexists(text) else (text, "", "")
        source = cls(location, name or None)
        if source.is_remote:
            return source._replace(name=name or unquote(urlsplit(location).path).rstrip("/").rpartition("/")[2] or None)
        if not (location := os.path.expanduser(location)) or not os.path.exists(location):
            raise Invalid(
                f"there is no file or directory {location!r}", "--file takes PATH, URL, PATH#NAME or URL#NAME"
            )
        return source._replace(location=location)

    @property
    def is_remote(self) -> bool:
        return "://" in self.location


def parse_env_options(texts: Iterable[str]) -> list[Json]:
    """Parses NAME=VALUE, or NAME alone, which passes the variable's local value."""
    values = {}
    for text in texts:
        name, separator, value = text.partition("=")
        if not separator and name not in os.environ:
            raise Invalid(
                f"{name} is not set in the local environment",
                "--env takes NAME=VALUE, or the NAME of a variable to pass on",
            )
        # Escape $, because Kubernetes expands $(NAME) as a reference and $$ as $.
        values[name] = (value if separator else os.environ[name]).replace("$", "$$")
    return [{"name": name, "value": value} for name, value in values.items()]


def parse_grid(texts: Iterable[str]) -> dict[str, list[str]]:
    """Parses NAME=A,B,C or NAME=1..50. Values remain strings, so 1e-3 and 007 are passed unchanged."""
    grid: dict[str, list[str]] = {}
    for text in texts:
        name, _, value_list = (part.strip() for part in text.partition("="))
        items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", value_list)]
        if not _VARIABLE_NAME.fullmatch(name) or not all(items):
            raise Invalid(f"{text!r} is not a parameter", "write NAME=A,B,C or NAME=1..50, with a variable's name")
        values = grid.setdefault(name, [])
        for item in items:
            values += _expand_range(*match.groups()) if (match := _RANGE.fullmatch(item)) else [item]
        _check_grid_size(math.prod(map(len, grid.values())))
    return grid


def _expand_range(first: str, last: str) -> list[str]:
    step = 1 if int(first) <= int(last) else -1
    _check_grid_size(abs(int(last) - int(first)) + 1)
    # As in a shell's brace expansion, 01..10 is zero-padded.
    width = max(len(first), len(last)) if any(re.match(r"-?0[0-9]", bound) for bound in (first, last)) else 0
    return [f"{number:0{width}}" for number in range(int(first), int(last) + step, step)]


def _check_grid_size(point_count: int) -> None:
    if point_count > MAX_INSTANCES:
        raise Invalid(f"the grid has at least {point_count} points; the limit is {MAX_INSTANCES}")


def build_launch_spec(
    command: Sequence[str], script: str | None, *, sources: Sequence[FileArgument]
) -> tuple[Json, list[FileArgument]]:
    """Returns the `command` or `script` field, and the program as a FileArgument if it needs to be uploaded."""
    if bool(command) == bool(script):
        raise Invalid("give either a command or --script", "for example: kyarn run -f . -- python train.py")
    words, program_sources = _resolve_program(command, sources) if command else ([], [])
    return {"script": script} if script else {"command": words}, program_sources


def inherit_activation(entries: Iterable[Json], sources: Sequence[FileArgument]) -> list[FileArgument]:
    """A source that replaces an activated entry of `files` is activated too."""
    activated = {entry["name"] for entry in entries if entry.get("activate")}
    return [source._replace(activate=(source.name or Path(source.location).name) in activated) for source in sources]


def find_superseded_uploads(entries: Iterable[Json], sources: Sequence[FileArgument]) -> list[FileArgument]:
    """Finds earlier uploads that are inside a new `--file .`.

    They must be uploaded again, or their old contents would shadow the new files.
    """
    if not any(_provides_path(source, Path()) for source in sources):
        return []
    uploads = (entry for entry in entries if entry.get("url", "").startswith("kyarn://uploads/"))
    uploaded_file_names = {entry["name"]: unquote(entry["url"].rpartition("/")[2]) for entry in uploads}
    source_names = {source.name or Path(source.location).name for source in sources}
    return [
        FileArgument(name, name)
        for name, file_name in uploaded_file_names.items()
        if name not in source_names
        and os.path.exists(name)
        and file_name == (DIRECTORY_ARCHIVE_NAME if os.path.isdir(name) else Path(name).name)
    ]


def _resolve_program(command: Sequence[str], sources: Sequence[FileArgument]) -> tuple[list[str], list[FileArgument]]:
    program = Path(command[0])
    suffix = program.suffix.lower()
    # An absolute path, or a bare word such as `test`, names a program of the image.
    is_local = suffix in _INTERPRETERS or ("/" in command[0] and not program.is_absolute())
    if not (is_local and os.path.isfile(program)):
        return list(command), []
    is_outside = program.is_absolute() or ".." in program.parts
    name = program.name if is_outside else program.as_posix()
    is_included = not is_outside and any(_provides_path(source, program) for source in sources)
    interpreter = (
        _build_shell_command(program) if suffix == ".sh" else [_INTERPRETERS[suffix]] if suffix in _INTERPRETERS else []
    )
    return [*interpreter, f"./{name}", *command[1:]], [] if is_included else [FileArgument(str(program), name)]


def _provides_path(source: FileArgument, program: Path) -> bool:
    """Whether `source` puts `program` at the same relative path in the work directory as it has locally."""
    if source.is_remote:
        return False
    if Path(source.location).resolve() == Path.cwd():
        return source.name in (None, "*")
    link = Path(source.name or Path(source.location).name)
    return program.is_relative_to(link) and link.resolve() == Path(source.location).resolve()


def _build_shell_command(script: Path) -> list[str]:
    """Returns the arguments that precede a shell script's path: the interpreter from its #! line, or sh.

    Python scripts are not treated this way, because their #! line often names a path on the local machine.
    """
    with script.open("rb") as file:
        first_line = file.readline(256)
    # A shell would parse a BOM and each CR as part of a command, so such a script is passed as normalized text.
    is_inline = needs_normalization(first_line)
    text = decode_text(script.read_bytes() if is_inline else first_line, errors="replace")
    shell = text.partition("\n")[0].removeprefix("#!").split() if text.startswith("#!") else ["sh"]
    return [*shell, "-c", text] if is_inline else shell


def derive_name_prefix(command: Sequence[str]) -> str:
    """For example, returns `train` for `python train.py`."""
    word = next((word for word in command if Path(word).suffix.lower() in _INTERPRETERS), command[0] if command else "")
    return re.sub(r"[^a-z0-9]+", "-", Path(word).stem.lower())[:40].strip("-") or "run"


def merge_entries(entries: Iterable[Json] | None, replacements: Iterable[Json]) -> list[Json]:
    """Merges entries of `env` or `files`. A later entry replaces an earlier one with the same name."""
    return list({entry["name"]: entry for entry in [*(entries or ()), *replacements]}.values())
