"""Spark, Flink and Hive have their own configuration, which can name a ResourceManager and overrides Hadoop's."""

import os
import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

lazy import yaml

from kyarn.client.errors import Invalid
from kyarn.gateway.configuration import client_settings, conf_mirror
from kyarn.gateway.configuration.conf_directories import FLINK, HIVE, SPARK, find_framework_directory

_SPARK_PREFIX = "spark.hadoop."
_SPARK_OPTIONS = "SPARK_SUBMIT_OPTS"
_FLINK_PREFIXES = "flink.", "flink.hadoop."
_ROUTING_ARGUMENT = re.compile(
    r"(?:-D|--conf=)?(?:spark\.hadoop\.|flink\.(?:hadoop\.)?)?"
    r"(yarn\.resourcemanager\.(?:scheduler\.)?address=.*|yarn\.(?:resourcemanager\.ha|federation)\.enabled=(?i:true))"
)
_HADOOP_PROGRAMS = {"hadoop", "yarn", "mapred"}


def redirect_frameworks(
    environ: Mapping[str, str], program: str, overrides: Mapping[str, str], temporary_directory: Path
) -> dict[str, str]:
    """Mirrors each configuration directory that needs it, and returns the variables to set for `program`."""
    # Spark applies these over every XML file, so they also cover directories that are not found here, such as
    # spark.driver.extraClassPath, or a SPARK_HOME that a script sets.
    spark_options = " ".join(f"-D{_SPARK_PREFIX}{name}={value}" for name, value in overrides.items())
    variables = {_SPARK_OPTIONS: f"{environ.get(_SPARK_OPTIONS, '')} {spark_options}".lstrip()}
    for framework in SPARK, FLINK, HIVE:
        if not (directory := find_framework_directory(framework, environ, program)):
            continue
        target, files = temporary_directory / framework.executable, conf_mirror.list_files([directory])
        epilogue = f"export {framework.conf_variable}={shlex.quote(os.fspath(target))}"
        if framework is SPARK:
            epilogue += f'\nexport {_SPARK_OPTIONS}="${{{_SPARK_OPTIONS}:-}} "{shlex.quote(spark_options)}'
        rewritten = conf_mirror.rewrite_files(files, overrides, epilogue)
        if yarn_site := files.get(client_settings.YARN_SITE):
            rewritten[client_settings.YARN_SITE] = client_settings.build_yarn_site(yarn_site, overrides)
        for name, rewrite in _REWRITERS.items():
            if name in files and (content := rewrite(files[name], overrides)) is not None:
                rewritten[name] = content
        if rewritten:
            target.mkdir()
            conf_mirror.write_mirror(target, files, rewritten)
            variables[framework.conf_variable] = os.fspath(target)
    return variables


def _rewrite_spark_properties(path: Path, overrides: Mapping[str, str]) -> bytes | None:
    content = path.read_bytes()
    if not any(f"{_SPARK_PREFIX}{name}".encode() in content for name in overrides):
        return None
    # The last value of a key takes effect. The empty line ends a continuation line.
    return content + b"\n\n" + "".join(f"{_SPARK_PREFIX}{name} {value}\n" for name, value in overrides.items()).encode()


def _build_flink_keys(names: Collection[str]) -> set[str]:
    return {prefix + name for prefix in _FLINK_PREFIXES for name in names}


def _rewrite_flink_lines(path: Path, overrides: Mapping[str, str]) -> bytes | None:
    """For flink-conf.yaml, which Flink 1 reads line by line and not as YAML."""
    keys, lines = {key.encode() for key in _build_flink_keys(overrides)}, path.read_bytes().splitlines(keepends=True)
    remaining_lines = [line for line in lines if line.partition(b":")[0].strip() not in keys]
    return b"".join(remaining_lines) if remaining_lines != lines else None


def _rewrite_flink_yaml(path: Path, overrides: Mapping[str, str]) -> bytes | None:
    """Edits the node tree, so that no scalar is converted by YAML 1.1's rules."""
    try:
        document = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.YAMLError:
        return None  # Flink reports it
    if document is None or not _remove_yaml_keys(document, "", _build_flink_keys(overrides)):
        return None
    return str(yaml.serialize(document, allow_unicode=True)).encode()


def _remove_yaml_keys(node: yaml.Node, prefix: str, keys: Collection[str]) -> bool:
    """Returns whether any was removed. Flink joins nested keys with dots."""
    if not isinstance(node, yaml.MappingNode):
        return False
    entries = node.value
    node.value = [(key, value) for key, value in entries if f"{prefix}{key.value}" not in keys]
    removed_below = [_remove_yaml_keys(value, f"{prefix}{key.value}.", keys) for key, value in node.value]
    return len(node.value) < len(entries) or any(removed_below)


_REWRITERS = {
    "spark-defaults.conf": _rewrite_spark_properties,
    "flink-conf.yaml": _rewrite_flink_lines,
    "config.yaml": _rewrite_flink_yaml,
}


def check_command(command: Sequence[str]) -> None:
    """Raises Invalid for an argument that selects another ResourceManager, which no file can override."""
    is_hadoop = Path(command[0]).name in _HADOOP_PROGRAMS
    for argument, next_argument in zip(command[1:], [*command[2:], ""], strict=False):
        if _ROUTING_ARGUMENT.fullmatch(argument) or (is_hadoop and argument == "-jt" and next_argument != "local"):
            raise Invalid(f"the argument {argument} would send the job to another ResourceManager", "remove it")
    if is_hadoop and "--config" in command[1:2]:
        raise Invalid("--config would replace kyarn's configuration", "set HADOOP_CONF_DIR to that directory instead")


def redirect_command(command: Sequence[str], overrides: Mapping[str, str], temporary_directory: Path) -> list[str]:
    """Replaces a Spark properties file on the command line that sets any of `overrides` with a corrected copy."""
    arguments = list(command)
    for index, argument in enumerate(command):
        option, equals, inline_value = argument.partition("=")
        value_index = index if equals else index + 1
        if option not in {"--properties-file", "--extra-properties-file"} or value_index == len(command):
            continue
        path = Path(inline_value if equals else command[value_index])
        if path.is_file() and (content := _rewrite_spark_properties(path, overrides)):
            copy = temporary_directory / f"spark-{index}.properties"
            copy.write_bytes(content)
            arguments[value_index] = f"{option}={copy}" if equals else os.fspath(copy)
    return arguments
