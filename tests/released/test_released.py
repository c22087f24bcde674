"""This release can read everything that each earlier one stored. record.py created the directories here."""

import hashlib
import json
import tarfile
from pathlib import Path

import pytest

from kyarn.api.application import ApplicationSpec
from kyarn.api.constants import API_VERSION
from kyarn.api.queue import QueueSpec, QueueStatus
from kyarn.api.slot_pool import SlotPoolSpec, SlotPoolStatus
from kyarn.api.status import ApplicationStatus, AttemptSpec, AttemptStatus
from kyarn.store.models import Selection
from kyarn.tasks import checkpoint
from kyarn.tasks.instances import SUCCEEDED
from tests.support.servers.store import StoreServer

MODELS = {
    "Application": (ApplicationSpec, ApplicationStatus),
    "AppAttempt": (AttemptSpec, AttemptStatus),
    "SlotPool": (SlotPoolSpec, SlotPoolStatus),
    "Queue": (QueueSpec, QueueStatus),
}


@pytest.fixture(
    params=sorted(path.parent for path in Path(__file__).parent.glob("*/resources.jsonl")), ids=lambda path: path.name
)
def release(request):
    return request.param


@pytest.fixture
def resources(release):
    return [json.loads(line) for line in (release / "resources.jsonl").read_text().splitlines()]


@pytest.fixture
def store_client(release, tmp_path):
    with tarfile.open(release / "store.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (namespace,) = (tmp_path / "v1").iterdir()
    with StoreServer(tmp_path) as store:
        yield store.create_client(ns=namespace.name)


def is_subset(recorded, parsed):
    """A later release may add fields, at any depth."""
    if isinstance(recorded, dict):
        return all(key in parsed and is_subset(value, parsed[key]) for key, value in recorded.items())
    if isinstance(recorded, list):
        return len(recorded) == len(parsed) and all(map(is_subset, recorded, parsed, strict=True))
    return recorded == parsed


def test_every_resource_is_read_with_all_of_its_status(resources):
    assert {resource["kind"] for resource in resources} == MODELS.keys()
    for resource in resources:
        spec, status = MODELS[resource["kind"]]
        assert resource["apiVersion"] == API_VERSION
        assert spec.model_validate(resource["spec"]).to_json_dict().keys() >= resource["spec"].keys()
        assert is_subset(resource["status"], status.model_validate(resource["status"]).to_json_dict())


def test_the_built_in_masters_checkpoint_is_read(resources):
    (app,) = (resource for resource in resources if resource["metadata"]["name"] == "squares")
    assert checkpoint.parse_checkpoint(app["status"]["checkpoint"]).instance_states == {
        "square": bytes([SUCCEEDED] * 2)
    }


def test_logs_are_read(store_client):
    def read_pieces(name, **selection):
        pieces = store_client.logs(store_client.find(name).uid, Selection(files=["std*"], **selection))
        return {
            (piece.container.label, piece.container.attempt, piece.container.exit_status, piece.file, piece.data)
            for piece in pieces
        }

    assert read_pieces("failing") == {(None, attempt, 3, "stderr", b"why\n") for attempt in (1, 2)}
    assert read_pieces("squares", master=False) == {
        (f"square/{index}", 1, 0, name, data)
        for index, square in enumerate([b"4\n", b"9\n"])
        for name, data in [("stdout", square), ("stderr", b"uploaded\n")]
    }


def test_outputs_and_uploads_are_read(store_client):
    uid = store_client.find("squares").uid
    assert [store_client.read_output(uid, output.key, "square") for output in store_client.outputs(uid)] == [
        b"4\n",
        b"9\n",
    ]
    assert b"".join(store_client.get_upload(hashlib.sha256(b"uploaded\n").hexdigest())) == b"uploaded\n"
