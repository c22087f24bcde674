import pytest

from kyarn import Client, Invalid
from kyarn.api.submission import precheck_submission
from kyarn.client import reruns
from kyarn.client.errors import Conflict
from kyarn.client.models import Application
from tests.support.servers.scripted_kube_api import build_application_resource


def get_rerun_tasks(tasks, *counts):
    raw = build_application_resource(
        spec={"tasks": tasks, "kill": True}, state="KILLED", applicationId="id-1", tasks=list(counts)
    )
    manifest = reruns.build_rerun_manifest(Application.from_resource(raw), failed=True)
    assert "kill" not in manifest["spec"]
    assert reruns.get_continued_ids(manifest["metadata"]) == ["id-1"]
    return manifest["spec"]["tasks"]


def test_failed_and_unfinished_instances_run_and_finished_tasks_do_not():
    tasks = [{"name": "prepare"}, {"name": "db", "service": True}, {"name": "train", "dependsOn": ["prepare", "db"]}]
    assert get_rerun_tasks(
        tasks,
        {"name": "prepare", "total": 1, "succeeded": 1},
        {"name": "train", "total": 10, "succeeded": 6, "failedIndexes": "3", "unfinishedIndexes": "7-9"},
    ) == [{"name": "db", "service": True}, {"name": "train", "dependsOn": ["db"], "indexes": "3,7-9"}]


def test_a_truncated_index_list_reruns_all_instances():
    count = {"name": "a", "total": 10, "succeeded": 2, "unfinishedIndexes": "9"}
    assert get_rerun_tasks([{"name": "a"}], count) == [{"name": "a"}]


def test_a_task_whose_outputs_a_remaining_task_reads_runs_again():
    def build_reader_task(name, source):
        return {"name": name, "dependsOn": [source], "files": [{"name": "in", "url": f"kyarn://outputs/{source}"}]}

    tasks = [{"name": "split"}, build_reader_task("map", "split"), build_reader_task("reduce", "map")]
    assert [*tasks[:2], {**tasks[2], "indexes": "0"}] == get_rerun_tasks(
        tasks,
        {"name": "split", "total": 1, "succeeded": 1},
        {"name": "map", "total": 4, "succeeded": 3, "failedIndexes": "2"},
        {"name": "reduce", "total": 1, "unfinishedIndexes": "0"},
    )


@pytest.mark.parametrize(
    ("status", "message"),
    [({"state": "RUNNING"}, "has not ended"), ({"state": "FINISHED", "finalStatus": "SUCCEEDED"}, "nothing failed")],
)
def test_there_must_be_a_failure_to_rerun(status, message):
    with pytest.raises(Conflict, match=message):
        reruns.build_rerun_manifest(Application.from_resource(build_application_resource(**status)), failed=True)


def make_pipeline(url):
    return [
        {"name": "extract", "script": "true"},
        {"name": "check", "script": "true", "dependsOn": ["extract"]},
        {"name": "load", "script": "true", "dependsOn": ["check"], "files": [{"name": "input", "url": url}]},
    ]


def test_the_client_rejects_a_misspelt_task_without_a_request(api_server):
    with pytest.raises(Invalid, match=r"spec\.tasks\[2\]\.files\[0\]\.url: there is no task 'extarct'"):
        Client().submit({"tasks": make_pipeline("kyarn://outputs/extarct")})
    assert api_server.requests == []


@pytest.mark.parametrize("url", ["kyarn://outputs/extract", " KYARN://outputs/%65xtract/0"])
def test_a_rerun_orders_a_reader_after_its_source_when_the_task_between_is_dropped(url):
    counts = [{"name": name, "total": 1, "succeeded": 1} for name in ("extract", "check")]
    counts.append({"name": "load", "total": 1, "failed": 1, "failedIndexes": "0"})
    app = Application.from_resource(
        build_application_resource(spec={"tasks": make_pipeline(url)}, state="FINISHED", tasks=counts)
    )
    spec = reruns.build_rerun_manifest(app, failed=True)["spec"]
    assert [(task["name"], task.get("dependsOn")) for task in spec["tasks"]] == [
        ("extract", None),
        ("load", ["extract"]),
    ]
    assert precheck_submission(spec) is None
