"""Builds the Application that repeats an earlier one, or only its instances that did not succeed."""

import copy
import re

from kyarn.api.constants import API_VERSION, GROUP, Json
from kyarn.api.outputs import find_dependencies, list_output_prefixes
from kyarn.api.task_indexes import parse_index_ranges
from kyarn.client.errors import Conflict
from kyarn.client.models import Application
from kyarn.store.models import CONTINUES_ANNOTATION

# A rerun of failed instances continues earlier applications. The complete result is the union of all their outputs.
ORIGIN_LABEL = f"{GROUP}/origin"  # its value is the UID of the first application in the chain


def get_continued_ids(metadata: Json) -> list[str]:
    return str((metadata.get("annotations") or {}).get(CONTINUES_ANNOTATION, "")).split()


def get_origin_uid(app: Application) -> str:
    return str((app.raw["metadata"].get("labels") or {}).get(ORIGIN_LABEL, app.uid))


def build_rerun_manifest(app: Application, *, failed: bool) -> Json:
    spec = copy.deepcopy(app.raw["spec"])
    if "hadoop" in spec:
        raise Conflict(f"{app.name} came from a Hadoop client, which staged its files", "submit it with that again")
    spec.pop("kill", None)
    labels = {key: value for key, value in (app.raw["metadata"].get("labels") or {}).items() if key != ORIGIN_LABEL}
    metadata: Json = {
        "generateName": re.sub(r"-rerun-\w{5}$", "", app.name)[:50].rstrip("-.") + "-rerun-",
        "labels": labels,
    }
    if failed:
        if not app.ended:
            raise Conflict(f"{app.name} has not ended", f"run `kyarn wait {app.name}` or `kyarn kill {app.name}` first")
        if "tasks" in spec:
            spec["tasks"] = _select_remaining_tasks(app, spec)
        if not spec.get("tasks", not app.succeeded):
            raise Conflict(f"nothing failed in {app.name}", "leave out --failed to run all of it again")
        labels[ORIGIN_LABEL] = get_origin_uid(app)
        metadata["annotations"] = {
            CONTINUES_ANNOTATION: " ".join(filter(None, [*get_continued_ids(app.raw["metadata"]), app.id]))
        }
    return {"apiVersion": API_VERSION, "kind": "Application", "metadata": metadata, "spec": spec}


def _select_remaining_tasks(app: Application, spec: Json) -> list[Json]:
    tasks = {task["name"]: task for task in spec["tasks"]}
    counts = {count["name"]: count for count in app.get_status_field("tasks", [])}
    # The indexes to run for each remaining task. None means the same instances as before.
    indexes: dict[str, str | None] = {}
    for name, task in tasks.items():
        task_counts = counts.get(name)
        if task.get("service"):
            continue
        if task_counts is None:
            indexes[name] = None
        elif (remaining_count := task_counts.get("total", 0) - task_counts.get("succeeded", 0)) > 0:
            listed_indexes = ",".join(
                filter(None, (task_counts.get("failedIndexes"), task_counts.get("unfinishedIndexes")))
            )
            # The index lists in the status may be truncated. In that case, rerun all instances so that none is missed.
            indexes[name] = (
                listed_indexes if sum(map(len, parse_index_ranges(listed_indexes))) == remaining_count else None
            )
    if not indexes:
        return []
    indexes |= {name: None for name, task in tasks.items() if task.get("service")}

    # A task can read only its own application's outputs, so each task whose outputs are read must run again in full.
    readers = list(indexes)
    for reader in readers:
        for source in _find_input_tasks(tasks[reader], tasks):
            if source not in indexes:
                readers.append(source)
            indexes[source] = None

    remaining_tasks = [task for name, task in tasks.items() if name in indexes]
    graph = {name: task.get("dependsOn", []) for name, task in tasks.items()}
    for task in remaining_tasks:
        if indexes[task["name"]]:
            task["indexes"] = indexes[task["name"]]
        dependencies = [dependency for dependency in task.pop("dependsOn", ()) if dependency in indexes]
        # Keep transitive dependencies: a dropped task may have been the only link to another task that runs again.
        dropped = [dependency for dependency in graph[task["name"]] if dependency not in indexes]
        inherited = {name for dependency in dropped for name in find_dependencies(graph, dependency)}
        dependencies += [name for name in tasks if name in inherited and name in indexes and name not in dependencies]
        if dependencies:
            task["dependsOn"] = dependencies
    return remaining_tasks


def _find_input_tasks(task: Json, tasks: dict[str, Json]) -> list[str]:
    prefixes = {prefix.partition("/")[0] for prefix in list_output_prefixes(task)}
    return [name for name in tasks if name != task["name"] and prefixes & {name, ""}]
