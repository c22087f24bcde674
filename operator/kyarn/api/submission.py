"""Rules for new Applications only. They are not validators of the model, since stored Applications must still parse."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any
lazy from difflib import get_close_matches

lazy from pydantic import ValidationError

from kyarn.api.outputs import find_dependencies, parse_outputs_url
from kyarn.api.task_indexes import parse_index_ranges
lazy from kyarn.api.application import ApplicationSpec

if TYPE_CHECKING:
    from kyarn.api.application import Task
    from kyarn.api.constants import Json

_VARIABLE = re.compile(r"\$\([^)]*\)?|\$\{[^}]*\}?|\$\w+|\{\{.*?\}\}")
_CANONICAL_INDEX = re.compile(r"0|[1-9][0-9]{0,8}")
_UPLOADS_URL = re.compile(r"(?i:kyarn)://uploads/")
_BOOLEAN_SPELLINGS = {"true": "Y, y, yes and on", "false": "N, n, no and off"}
_FLOAT_DIGITS = 15


def check_submission(raw_spec: Json, spec: ApplicationSpec) -> str | None:
    """The first error, beginning with its field's path. `raw_spec` is `spec` before parsing made its scalars text."""
    return next(_check_file_urls(spec), None) or next(_check_parameters(raw_spec), None)


def precheck_submission(raw_spec: object) -> str | None:
    """`check_submission` for clients. A spec that does not parse is left for the cluster to reject."""
    if not isinstance(raw_spec, dict) or not _needs_check(raw_spec):
        return None
    try:
        spec = ApplicationSpec.model_validate(raw_spec)
    except ValidationError:
        return None
    return check_submission(raw_spec, spec)


def _needs_check(value: object, *, in_parameters: bool = False) -> bool:
    """Whether any rule can apply. If none can, pydantic and the models need not be imported."""
    if isinstance(value, dict):
        return any(
            (in_parameters and key in _BOOLEAN_SPELLINGS)
            or (key == "url" and isinstance(item, str) and _is_store_url(item) and not _UPLOADS_URL.match(item))
            or _needs_check(item, in_parameters=in_parameters or key == "parameters")
            for key, item in value.items()
        )
    if isinstance(value, list | tuple):
        return any(_needs_check(item, in_parameters=in_parameters) for item in value)
    return in_parameters and not isinstance(value, str)


def _is_store_url(url: str) -> bool:
    return url.strip().lower().startswith("kyarn:")


def _check_file_urls(spec: ApplicationSpec) -> Iterator[str]:
    file_lists = [
        ("spec", spec.files, None),
        ("spec.master", spec.master.files if spec.master else None, None),
        *((f"spec.profiles[{index}]", profile.files, None) for index, profile in enumerate(spec.profiles or ())),
        *((f"spec.tasks[{index}]", task.files, task) for index, task in enumerate(spec.tasks or ())),
    ]
    for path, files, reader in file_lists:
        for index, file in enumerate(files or ()):
            if file.url and _is_store_url(file.url) and (error := _check_store_url(file.url, reader, spec)):
                yield f"{path}.files[{index}].url: {error}"


def _check_store_url(url: str, reader: Task | None, spec: ApplicationSpec) -> str | None:
    prefix = parse_outputs_url(url)
    if prefix is None:
        if _UPLOADS_URL.match(url.strip()):
            return None
        return "a kyarn URL begins with kyarn://outputs/ or kyarn://uploads/"
    if variable := _VARIABLE.search(prefix):
        return (
            f"variables such as {variable[0][:80]} are not expanded in a URL. "
            "Name the whole task, and select the instance's subdirectory in the command"
        )
    if spec.master:
        # A master that starts containers chooses their labels at run time.
        return (
            "a master of mode Command starts no containers that could leave outputs"
            if spec.master.mode == "Command"
            else None
        )
    if reader is None:
        return "outputs can be read only in the files of a task that has their producer in dependsOn; move it there"
    tasks = {task.name: task for task in spec.tasks or ()}
    return _check_task_outputs(prefix, reader, tasks) if prefix else _check_all_outputs(reader, tasks)


def _get_graph(tasks: Mapping[str, Task]) -> dict[str, list[str]]:
    return {name: task.depends_on or [] for name, task in tasks.items()}


def _check_task_outputs(prefix: str, reader: Task, tasks: Mapping[str, Task]) -> str | None:
    name, has_index, index = prefix.partition("/")
    producer = tasks.get(name)
    if producer is None:
        matches = get_close_matches(name[:100].lower(), tasks, n=1)
        advice = f"did you mean {matches[0]}?" if matches else f"the tasks are {', '.join(tasks)}"
        return f"there is no task {name[:100]!r}; {advice}"
    if producer is reader:
        return f"task {name} cannot read its own outputs"
    if producer.service:
        return f"task {name} is a service: it is still running when its dependants start, so it has no outputs yet"
    if name not in find_dependencies(_get_graph(tasks), reader.name):
        return f"task {reader.name} could start before {name} has stored its outputs; add {name} to its dependsOn"
    return _check_index(index, producer) if has_index else None


def _check_index(index: str, producer: Task) -> str | None:
    if not _CANONICAL_INDEX.fullmatch(index):
        return (
            f"{index[:100]!r} is not an instance index. The URL names a directory, "
            f"kyarn://outputs/{producer.name} or kyarn://outputs/{producer.name}/0, and not a file in it"
        )
    if int(index) >= producer.count_instances():
        return f"task {producer.name} has no instance {index}; its instances are 0-{producer.count_instances() - 1}"
    if producer.indexes and not any(int(index) in span for span in parse_index_ranges(producer.indexes)):
        return f"instance {index} of task {producer.name} does not run, since its indexes field omits it"
    return None


def _check_all_outputs(reader: Task, tasks: Mapping[str, Task]) -> str | None:
    """A URL with no task is deterministic only if nothing can store outputs while `reader` runs."""
    graph = _get_graph(tasks)
    dependencies = find_dependencies(graph, reader.name)
    problem = "this URL names the outputs of every task"
    for name, task in tasks.items():
        ordered = task is reader or name in dependencies or reader.name in find_dependencies(graph, name)
        if not ordered and not task.service:
            return f"{problem}, but {name} may still be running; add it to dependsOn, or write kyarn://outputs/TASK"
    if all(tasks[name].service for name in dependencies):
        return f"{problem}, but none ends before {reader.name} starts"
    if reader.count_selected_instances() > 1:
        return f"{problem}, including other instances of {reader.name}; write kyarn://outputs/TASK"
    return None


def _check_parameters(raw_spec: Json) -> Iterator[str]:
    """Detects what kubectl's YAML parser did to unquoted names and values. The original text is gone by now."""
    for task_index, task in enumerate(raw_spec.get("tasks") or ()):
        path, parameters = f"spec.tasks[{task_index}].parameters", task.get("parameters") or {}
        for name, values in (parameters.get("grid") or {}).items():
            yield from _check_name(f"{path}.grid", name)
            yield from _check_points(f"{path}.grid.{name}", [{name: value} for value in values])
        points = parameters.get("list") or []
        for index, point in enumerate(points):
            for name in point:
                yield from _check_name(f"{path}.list[{index}]", name)
        yield from _check_points(f"{path}.list", points)


def _check_name(path: str, name: str) -> Iterator[str]:
    if name in _BOOLEAN_SPELLINGS:
        yield (
            f"{path}: a variable is named {name}, which is how kubectl reads the unquoted names "
            f"{_BOOLEAN_SPELLINGS[name]}. Put the name in quotes, or use `kyarn submit`"
        )


def _check_points(path: str, points: list[dict[str, Any]]) -> Iterator[str]:
    first_indexes: dict[frozenset[tuple[str, str]], int] = {}
    for index, point in enumerate(points):
        if rounded := next(filter(_is_rounded_integer, point.values()), None):
            yield f"{path}[{index}]: the number was rounded to {rounded!r}. Put it in quotes, or use `kyarn submit`"
        key = frozenset((name, _format_scalar(value)) for name, value in point.items())
        first = first_indexes.setdefault(key, index)
        values = (*points[first].values(), *point.values())
        if first != index and not all(isinstance(value, str) for value in values):
            yield (
                f"{path}[{index}]: equal to entry {first}, {json.dumps(point)[:200]}. kubectl converts unquoted "
                "values: 3.10 to 3.1, 010 to 8, NO to false. Put the values in quotes, or use `kyarn submit`"
            )


def _format_scalar(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _is_rounded_integer(value: object) -> bool:
    """An integer beyond 64 bits arrives as a float. One with few digits, such as 1e20, is exact."""
    return isinstance(value, float) and abs(value) >= 2**63 and float(f"{value:.{_FLOAT_DIGITS}g}") != value
