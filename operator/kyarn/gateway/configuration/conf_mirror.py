"""A mirror of a configuration directory: links to the user's files, except those that need a change."""

import os
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from kyarn.gateway.configuration.site_files import rewrite_site

# The directory is not written into the script, since the clients of `kyarn gateway` use a copy of it.
# Hadoop skips a class path entry that it already has, which the `/.` prevents.
_ENV_SCRIPT = """kyarn_conf=$HADOOP_CONF_DIR
kyarn_restore_conf() {{
  export HADOOP_CONF_DIR="$kyarn_conf" YARN_CONF_DIR="$kyarn_conf"
  if [ -n "${{HADOOP_CLASSPATH:-}}" ]; then export HADOOP_CLASSPATH="$kyarn_conf/.:$HADOOP_CLASSPATH"; fi
}}
{source}
kyarn_restore_conf
{epilogue}
"""
# Hadoop 3 calls this after ~/.hadoop-env, ~/.hadooprc and its other scripts, just before it completes the class path.
_FINALIZE_HOOK = """if command -v hadoop_add_profile >/dev/null; then
  hadoop_add_profile kyarn
  _kyarn_hadoop_finalize() { kyarn_restore_conf; }
fi"""
HADOOP_ENV = "hadoop-env.sh"


def list_files(directories: Sequence[Path]) -> dict[str, Path]:
    """Returns the files by name. An earlier directory takes precedence."""
    return {path.name: path for directory in reversed(directories) for path in directory.iterdir()}


def wrap_env_script(path: Path | None, epilogue: str = "") -> bytes:
    """Returns a script that sources `path`, and then undoes what that did to Hadoop's configuration directory."""
    source = f". {shlex.quote(os.fspath(path))}" if path else ""
    if path is None or path.name == HADOOP_ENV:
        epilogue = f"{epilogue}\n{_FINALIZE_HOOK}"
    return os.fsencode(_ENV_SCRIPT.format(source=source, epilogue=epilogue))


def rewrite_files(files: Mapping[str, Path], removed_names: Collection[str], epilogue: str = "") -> dict[str, bytes]:
    """Returns new content for the XML files that set `removed_names` or have includes, and for the *-env.sh scripts."""
    rewritten = {}
    for name, path in files.items():
        if name.endswith("-env.sh") and os.access(path, os.R_OK):
            rewritten[name] = wrap_env_script(path, epilogue)
        elif name.endswith(".xml") and (content := rewrite_site(path, removed_names)):
            rewritten[name] = content
    return rewritten


def write_mirror(target: Path, files: Mapping[str, Path], rewritten: Mapping[str, bytes]) -> None:
    for name, content in rewritten.items():
        (target / name).write_bytes(content)
    for name in files.keys() - rewritten.keys():
        (target / name).symlink_to(files[name])
