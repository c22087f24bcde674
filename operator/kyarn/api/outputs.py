"""`kyarn://outputs/` URLs and task dependencies. No pydantic, so the built-in master and the CLI can import it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
lazy from urllib.parse import unquote

_OUTPUTS_URL = re.compile(r"(?i:kyarn)://outputs(/.*)?", re.DOTALL)


def parse_outputs_url(url: str) -> str | None:
    """The label prefix that the localizer reads for `url`, such as fit or fit/3. None for any other kind of URL."""
    match = _OUTPUTS_URL.fullmatch(url.strip())
    return unquote(match[1] or "").strip("/") if match else None


def list_output_prefixes(task: Mapping[str, Any]) -> list[str]:
    """The label prefixes in the `files` of an entry of spec.tasks. The empty prefix matches every label."""
    prefixes = (parse_outputs_url(file.get("url") or "") for file in task.get("files") or ())
    return [prefix for prefix in prefixes if prefix is not None]


def find_dependencies(graph: Mapping[str, Iterable[str]], name: str) -> set[str]:
    """The direct and transitive dependencies of task `name`. `graph` maps each task's name to its dependsOn."""
    dependencies: set[str] = set()
    pending = list(graph[name])
    while pending:
        if (dependency := pending.pop()) not in dependencies:
            dependencies.add(dependency)
            pending += graph[dependency]
    return dependencies
