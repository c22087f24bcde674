"""Relocates and activates an environment from conda-pack. None of the archive's code runs in the sidecar."""

import ast
import json
import mmap
import os
import re
import shutil
from pathlib import Path
from shlex import quote

from kyarn.sidecar.environments.common import prepend_to_path, replace_atomically, replace_content, resolve_inside
from kyarn.sidecar.launch_script import Activation

# Replaces bin/conda-unpack. It is valid as both sh and Python.
_RELOCATED_UNPACK_SCRIPT = b"#!/bin/sh\n# kyarn has already relocated this environment.\n"
_PREFIX_RECORDS_PATTERN = re.compile(rb"^_prefix_records = (\[.*?^\])", re.MULTILINE | re.DOTALL)


def relocate_environment(root: Path, prefix: Path) -> None:
    unpack_script = resolve_inside(root, "bin/conda-unpack")
    # An archive that was packed with --dest-prefix has no such script.
    if unpack_script.is_file() and (source := unpack_script.read_bytes()) != _RELOCATED_UNPACK_SCRIPT:
        _replace_prefixes(root, prefix, source)
        _guard_activate_script(root, prefix)
        replace_content(unpack_script, _RELOCATED_UNPACK_SCRIPT)


def build_activation(prefix: Path) -> Activation:
    variables = {"CONDA_PREFIX": os.fspath(prefix), "CONDA_DEFAULT_ENV": os.fspath(prefix)} | _read_variables(prefix)
    exports = [f"export {quote(f'{name}={value}')}" for name, value in variables.items()]
    hooks = sorted(map(os.fspath, prefix.glob("etc/conda/activate.d/*.sh")))
    return Activation([prepend_to_path(prefix), *exports], hooks)


def _parse_records(unpack_script: bytes) -> list[tuple[str, bytes, bool]]:
    """Returns (path, build prefix, is binary) for each file that contains its build prefix."""
    match = _PREFIX_RECORDS_PATTERN.search(unpack_script)
    try:
        records = ast.literal_eval(match[1].decode() if match else "")
        return [(str(path), placeholder.encode(), mode == "binary") for path, placeholder, mode in records]
    except SyntaxError, TypeError, AttributeError, ValueError:
        raise ValueError("its bin/conda-unpack has no _prefix_records as conda-pack writes them") from None


def _replace_prefixes(root: Path, prefix: Path, unpack_script: bytes) -> None:
    new_prefix = os.fsencode(prefix)
    for relative_path, placeholder, is_binary in _parse_records(unpack_script):
        path = resolve_inside(root, relative_path)
        if not placeholder or not path.is_file() or not path.stat().st_size:
            continue
        if not is_binary:
            replace_content(path, path.read_bytes().replace(placeholder, new_prefix))
            continue
        with replace_atomically(path) as temporary:
            shutil.copyfile(path, temporary)
            # A library may be larger than the sidecar's memory.
            with temporary.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
                _replace_in_c_strings(content, placeholder, new_prefix, relative_path)
            shutil.copymode(path, temporary)


def _replace_in_c_strings(content: mmap.mmap, placeholder: bytes, new_prefix: bytes, name: str) -> None:
    """Pads each string with NUL to its old length, so that no offset in the file moves."""
    end = 0
    while (start := content.find(placeholder, end)) >= 0 and (end := content.find(b"\0", start)) >= 0:
        if len(new_prefix) > len(placeholder):
            raise ValueError(f"{name} has space for a prefix of {len(placeholder)} bytes, not {len(new_prefix)}")
        content[start:end] = content[start:end].replace(placeholder, new_prefix).ljust(end - start, b"\0")


def _guard_activate_script(root: Path, prefix: Path) -> None:
    """Scripts written for YARN source it, which fails under dash and would run the hooks twice under bash."""
    path = resolve_inside(root, "bin/activate")
    if path.is_file():
        guard = f'[ "${{CONDA_PREFIX-}}" != {quote(os.fspath(prefix))} ] || return 0\n'
        replace_content(path, os.fsencode(guard) + path.read_bytes())


def _read_variables(prefix: Path) -> dict[str, str]:
    """Returns the variables that packages declare, overridden by those from `conda env config vars set`."""
    variables: dict[str, str] = {}
    declarations = sorted(os.fspath(path.relative_to(prefix)) for path in prefix.glob("etc/conda/env_vars.d/*"))
    for name in [*declarations, "conda-meta/state"]:
        if (path := resolve_inside(prefix, name)).is_file():
            try:
                document = json.loads(path.read_bytes())
                variables |= document if name in declarations else document.get("env_vars", {})
            except ValueError, TypeError, AttributeError:
                raise ValueError(f"its {name} is not a JSON object of variables") from None
    return {name: value for name, value in variables.items() if value != "***unset***"}
