"""Finds the user's configuration directories as the launch scripts of Hadoop, Spark, Flink and Hive do."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from kyarn.client.errors import Invalid

_SCRIPT_TIMEOUT_SECONDS = 60
# The script's own output must not mix with the result.
_PRINT_CONF_DIRS = 'set -a; . "$0" >/dev/null; printf "%s\\0%s" "$HADOOP_CONF_DIR" "$YARN_CONF_DIR"'


class Framework(NamedTuple):
    conf_variable: str
    home_variable: str
    executable: str


SPARK = Framework("SPARK_CONF_DIR", "SPARK_HOME", "spark-submit")
FLINK = Framework("FLINK_CONF_DIR", "FLINK_HOME", "flink")
HIVE = Framework("HIVE_CONF_DIR", "HIVE_HOME", "hive")


def _find_home(home_variable: str, executable: str, environ: Mapping[str, str], program: str | None) -> Path | None:
    """Returns `home_variable`'s value, else the installation whose `executable` is beside `program` or on PATH."""
    if home := environ.get(home_variable):
        return Path(home).absolute()
    search_path = environ.get("PATH", "")
    if program and (program_path := shutil.which(program, path=search_path)):
        search_path = f"{Path(program_path).parent}{os.pathsep}{search_path}"
    executable_path = shutil.which(executable, path=search_path)
    return Path(executable_path).resolve().parent.parent if executable_path else None


def find_framework_directory(framework: Framework, environ: Mapping[str, str], program: str | None) -> Path | None:
    if explicit := environ.get(framework.conf_variable):
        directory = Path(explicit).absolute()
    elif home := _find_home(framework.home_variable, framework.executable, environ, program):
        directory = home / "conf"
    else:
        return None
    return directory if directory.is_dir() else None


def find_hadoop_directories(environ: Mapping[str, str], program: str | None = None) -> list[Path]:
    """In class path order: a file in one directory hides that of the same name in the next."""
    variables = {name: environ[name] for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR") if environ.get(name)}
    for name, path in variables.items():
        if not Path(path).is_dir():
            raise Invalid(f"{name} is {path}, which is not a directory")
    if variables:
        return list(dict.fromkeys(Path(path).absolute() for path in variables.values()))
    if home := _find_home("HADOOP_HOME", "hadoop", environ, program):
        directory = home / ("conf" if (home / "conf/hadoop-env.sh").exists() else "etc/hadoop")
        if directory.is_dir():
            return [directory]
    if spark_directory := find_framework_directory(SPARK, environ, program):
        has_sites = any(spark_directory.glob("*-site.xml"))
        return _evaluate_spark_env(spark_directory, environ) or ([spark_directory] if has_sites else [])
    return []


def _evaluate_spark_env(spark_directory: Path, environ: Mapping[str, str]) -> list[Path]:
    """Returns the Hadoop directories that spark-env.sh names, which is often the only place that does."""
    script = spark_directory / "spark-env.sh"
    if not os.access(script, os.R_OK):
        return []
    try:
        output = subprocess.run(
            ["bash", "-c", _PRINT_CONF_DIRS, script],
            env={**environ, SPARK.conf_variable: os.fspath(spark_directory)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            timeout=_SCRIPT_TIMEOUT_SECONDS,
            check=False,
        ).stdout
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Invalid(f"cannot evaluate {script}: {error}", "set HADOOP_CONF_DIR") from None
    paths = (Path(os.fsdecode(path)).absolute() for path in output.split(b"\0") if path)
    return [path for path in dict.fromkeys(paths) if path.is_dir()]
