"""Builds launch_container.sh. Every value from the user is quoted, so the shell evaluates none of it."""

from collections.abc import Mapping, Sequence
from posixpath import basename, dirname, join
from shlex import quote
from typing import NamedTuple

SCRIPT_NAME = ".kyarn-script"
# The command that the image's shell runs after it has sourced an environment's activation scripts.
_RUN_ARGUMENTS = 'exec "$@"'


class Activation(NamedTuple):
    """How to activate one packed environment."""

    lines: list[str]
    """Shell commands to add to the launch script."""
    hooks: list[str]
    """The paths of the environment's activation scripts, which the image's shell must source."""


def _is_exportable(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _build_defaults(user: str, work_dir: str, *, unbuffered: bool) -> list[str]:
    """Sets the variables of a login session that a container lacks. The image's and the application's values win."""
    home = quote(join(dirname(work_dir), ".home"))
    return [
        *(f"export {name}=${{{name}:-{quote(user)}}}" for name in ("USER", "LOGNAME")),
        # The runtime gives HOME=/ to a user who is not in the image's /etc/passwd.
        f'[ "${{HOME:-/}}" != / ] || [ -w / ] || {{ export HOME={home}; mkdir -p {home}; }}',
        '[ -n "${LANG+1}" ] || [ ! -d /usr/lib/locale/C.utf8 -a ! -d /usr/lib/locale/C.UTF-8 ] || export LANG=C.UTF-8',
        *(["export PYTHONUNBUFFERED=${PYTHONUNBUFFERED-1}"] if unbuffered else []),
    ]


def parse_shebang(text: str) -> list[str] | None:
    """The interpreter and its arguments. As in Linux, all that follows the interpreter is one argument."""
    line = text.lstrip().partition("\n")[0]
    words = line[2:].strip().split(maxsplit=1) if line.startswith("#!") else []
    match words:
        case []:
            return None
        case ["/bin/sh", *arguments]:
            return ["sh", *arguments]  # an image without /bin/sh gets busybox's
        case [program, argument] if basename(program) == "env" and not argument.startswith("-") and "=" not in argument:
            return argument.split()  # split as on macOS; the image then needs no /usr/bin/env
    return words


def _build_script_file(text: str, interpreter: str, path: str) -> list[str]:
    lines = [f"printf %s {quote(text.lstrip())} >{quote(path)}", f"chmod +x {quote(path)}"]
    if "/" in interpreter:
        message = f"kyarn: the script's interpreter {interpreter} is not an executable file in the image"
        lines.append(f"[ -x {quote(interpreter)} ] || {{ printf '%s\\n' {quote(message)} >&2; exit 127; }}")
    return lines


def build_launch_script(
    *,
    argv: Sequence[str],
    env: Mapping[str, str],
    user: str,
    python_path: str | None,
    work_dir: str,
    links: Mapping[str, str],
    working_dir: str | None,
    is_script: bool = False,
    unbuffered: bool = True,
    activations: Sequence[Activation] = (),
) -> str:
    """Returns the script that the launcher sources to run `argv`.

    `links` are created in `work_dir`. The command starts in `working_dir`; by default in `work_dir` if there are links,
    else in the image's WORKDIR. With `is_script`, `argv` is sh -c TEXT, and a #! line in TEXT selects the interpreter.
    """
    lines = ["# Written by kyarn's sidecar, and read by its launcher.", "set -e"]
    lines += _build_defaults(user, work_dir, unbuffered=unbuffered)
    lines += [f"export {name}={quote(value)}" for name, value in env.items() if _is_exportable(name)]
    if python_path:
        lines.append(f'export PYTHONPATH="${{PYTHONPATH:+$PYTHONPATH:}}"{quote(python_path)}')
    paths = {join(work_dir, name): target for name, target in links.items()}
    lines += [
        f"[ -d {directory} ] || mkdir -p {directory}"
        for directory in map(quote, sorted({work_dir, *map(dirname, paths)}))
    ]
    # -f and -n: on a retry, the links of the previous run exist.
    lines += [f"ln -sfn {quote(target)} {quote(path)}" for path, target in paths.items()]
    if links:
        lines.append(f"cd {quote(work_dir)}")
    if working_dir:
        lines.append(f"cd -- {quote(working_dir)}")
    lines += [line for activation in activations for line in activation.lines]
    if is_script and (interpreter := parse_shebang(argv[-1])):
        # In the work directory, so that the script finds the container's files beside itself.
        path = join(work_dir, SCRIPT_NAME)
        lines += _build_script_file(argv[-1], interpreter[0], path)
        argv = [*interpreter, path]
    if hooks := [f". {quote(hook)}" for activation in activations for hook in activation.hooks]:
        # Many hooks need bash, and busybox's shell would run its applets instead of the environment's programs.
        lines.append("(kyarn_find bash) 2>/dev/null && kyarn_find bash || kyarn_find sh")
        arguments = ["-c", "\n".join([*hooks, _RUN_ARGUMENTS]), "kyarn", *argv]
    else:
        lines.append(f"kyarn_find {quote(argv[0])}")
        arguments = list(argv[1:])
    unexportable_variables = [quote(f"{name}={value}") for name, value in env.items() if not _is_exportable(name)]
    words = [
        "kyarn_exec",
        *(["env --", *unexportable_variables] if unexportable_variables else []),
        '"$kyarn_program"',
        *map(quote, arguments),
    ]
    return "\n".join([*lines, " ".join(words), ""])
