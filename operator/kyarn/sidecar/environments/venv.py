"""Binds a virtual environment, which has no interpreter of its own, to a matching one in the image.

Only `main` can see the image, and only the sidecar can write the environment. So bin/python and pyvenv.cfg become
links into a directory of `main`, which the launch script fills.
"""

import json
import os
import re
from pathlib import Path
from shlex import join, quote
from typing import NamedTuple

from kyarn.sidecar.environments.common import prepend_to_path, replace_atomically, resolve_inside
from kyarn.sidecar.launch_script import Activation

_METADATA_FILE = ".kyarn-venv.json"
_INTERPRETER_PATTERN = re.compile(r"(python|pypy)([0-9]+(\.[0-9]+t?)?)?")
_VERSION_PATTERN = re.compile(r"(python|pypy)[0-9]+\.[0-9]+t?")
_BUILD_MACHINE_KEYS = {"home", "executable", "base-prefix", "base-exec-prefix", "base-executable"}
# Prints the name of the standard library's directory, such as python3.12, and the interpreter's real path.
_VERSION_PROBE = "import os, sys; print(os.__file__.split('/')[-2] + ' ' + os.path.realpath(sys.executable))"
_FIND_INTERPRETER = """\
kyarn_python= kyarn_others=
for kyarn_name in {candidates}; do
  kyarn_found=$(kyarn_find "$kyarn_name" 2>/dev/null && "$kyarn_program" -I -S -c {probe} 2>/dev/null) || continue
  case $kyarn_found in
    {version}' '*) kyarn_python=${{kyarn_found#* }}; break ;;
    *) kyarn_others=${{kyarn_found%% *}} ;;
  esac
done
if [ -z "$kyarn_python" ]; then
  printf '%s\\n' {message}"${{kyarn_others:-no Python}}. Choose an image with "{version}", or use conda-pack." >&2
  exit 127
fi
mkdir -p {scratch}
ln -sfn "$kyarn_python" {scratch}/python
printf 'home = %s\\n%s\\n' "${{kyarn_python%/*}}" {settings} >{scratch}/pyvenv.cfg"""


class _VenvMetadata(NamedTuple):
    """The archive's interpreter and settings, saved before its links are replaced."""

    version: str
    """Such as python3.12."""
    interpreters: list[str]
    settings: str


def relocate_environment(root: Path, scratch_directory: Path) -> None:
    bin_directory, metadata_path = resolve_inside(root, "bin"), resolve_inside(root, _METADATA_FILE)
    if metadata_path.exists():
        return
    programs = [path for path in sorted(bin_directory.iterdir()) if _INTERPRETER_PATTERN.fullmatch(path.name)]
    metadata = _read_venv_metadata(root, programs)
    programs += [bin_directory / "python", bin_directory / "python3"]
    targets = dict.fromkeys(programs, "python") | {root / "pyvenv.cfg": "pyvenv.cfg"}
    for path, name in targets.items():
        with replace_atomically(path) as temporary:
            temporary.symlink_to(scratch_directory / name)
    with replace_atomically(metadata_path) as temporary:
        temporary.write_text(json.dumps(metadata))


def build_activation(prefix: Path, scratch_directory: Path) -> Activation:
    try:
        metadata = _VenvMetadata(*json.loads(resolve_inside(prefix, _METADATA_FILE).read_bytes()))
    except TypeError:
        raise ValueError(f"its {_METADATA_FILE} was not written by kyarn") from None
    implementation = metadata.version.rstrip("0123456789.t")
    find_interpreter = _FIND_INTERPRETER.format(
        candidates=join([*metadata.interpreters, metadata.version, implementation, f"{implementation}3"]),
        probe=quote(_VERSION_PROBE),
        version=quote(metadata.version),
        message=quote(f"kyarn: the archive {prefix.name!r} was built for {metadata.version}, but the image has "),
        scratch=quote(os.fspath(scratch_directory)),
        settings=quote(metadata.settings),
    )
    variables = ["unset PYTHONHOME", f"export VIRTUAL_ENV={quote(os.fspath(prefix))}", prepend_to_path(prefix)]
    return Activation([find_interpreter, *variables], [])


def _read_venv_metadata(prefix: Path, programs: list[Path]) -> _VenvMetadata:
    lines = resolve_inside(prefix, "pyvenv.cfg").read_text(encoding="utf-8").splitlines()
    settings = {
        key.strip(): value.strip() for key, separator, value in (line.partition("=") for line in lines) if separator
    }
    versions = sorted(path.name for path in prefix.glob("lib/*") if _VERSION_PATTERN.fullmatch(path.name))
    if len(versions) != 1:
        raise ValueError(f"it must have one lib/pythonX.Y directory, and has {', '.join(versions) or 'none'}")
    targets = {os.readlink(path) for path in programs if path.is_symlink()}
    portable_settings = "\n".join(
        f"{key} = {value}" for key, value in settings.items() if key not in _BUILD_MACHINE_KEYS
    )
    return _VenvMetadata(versions[0], sorted(filter(os.path.isabs, targets)), portable_settings)
