import subprocess
import sys

import pytest
from pydantic import TypeAdapter, ValidationError

from kyarn.api.sidecar_protocol import SidecarStatus

STATUS_ADAPTER = TypeAdapter(SidecarStatus)


def build_status(**overrides):
    """A status with only the keys that release 0.1.0 sends. Each override goes to the part that has its key."""
    grant = {"priority": 0, "requestId": 0, "profile": None, "resources": {"cpu": "1"}, "master": False, "label": None}
    container = {"id": "container", "state": "RUNNING", "started": True, "grant": grant}
    container |= {"memoryBytes": 0, "cpuMillis": 0, "cpuSeconds": 0}
    status = {"type": "status", "host": "10.0.0.1", "port": 1, "node": "node", "last": "", "idle": False}
    status |= {"spent": False, "containers": [container], "logs": ["NOT_START", ""], "closed": None}
    for key, value in overrides.items():
        next((part for part in (grant, container) if key in part), status)[key] = value
    return status


def test_status_of_first_release_is_valid():
    assert STATUS_ADAPTER.validate_python(build_status(), strict=True) == build_status()


def test_unknown_key_is_ignored():
    assert STATUS_ADAPTER.validate_python(build_status(addedLater=1), strict=True) == build_status()


@pytest.mark.parametrize(
    "overrides",
    [
        {"host": "x" * 254},
        {"port": 65536},
        {"idle": 1},
        {"logs": ["RUNNING"]},
        {"fileVersions": {"source": "x" * 33}},
        {"hadoop": {"conf": None, "held": ["x" * 254], "unstarted": []}},
        {"memoryBytes": 2**63},
        {"cpuSeconds": float("nan")},
        {"resources": {"cpu": "many"}},
    ],
    ids=lambda overrides: next(iter(overrides)),
)
def test_value_out_of_bounds_is_rejected(overrides):
    with pytest.raises(ValidationError):
        STATUS_ADAPTER.validate_python(build_status(**overrides), strict=True)


@pytest.mark.parametrize("time", [-1, float("inf"), float("nan")])
def test_grant_time_must_be_finite_and_not_negative(time):
    status = build_status()
    status["containers"][0]["grant"]["time"] = time
    with pytest.raises(ValidationError):
        STATUS_ADAPTER.validate_python(status, strict=True)


@pytest.mark.parametrize(
    ("imported", "not_loaded"),
    [("kyarn.api.sidecar_protocol", "annotated_types"), ("kyarn.sidecar.main", "kyarn.api.sidecar_protocol")],
)
def test_import_is_lazy(imported, not_loaded):
    program = f"import sys, {imported}; assert {not_loaded!r} not in sys.modules"
    subprocess.run([sys.executable, "-c", program], check=True)
