"""Lists the part of the SDK that the sidecar copies into users' containers. That part must run on Python 3.9."""

import importlib.util
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parent.parent
_MODULES = (
    "__init__",
    "endpoint",
    "client/__init__",
    "client/amrm/__init__",
    "client/amrm/async_application_master",
    "client/executor/__init__",
    "client/executor/dispatcher",
    "client/executor/joblib_backend",
    "client/executor/payload_store",
    "client/executor/pool",
    "client/joblib_registration",
    "client/amrm/heartbeat",
    "client/amrm/request_table",
    "client/amrm/application_master",
    "client/amrm/messages",
    "client/worker/__init__",
    "client/worker/__main__",
    "client/worker/call_runner",
    "client/worker/payload_cache",
    "client/worker/protocol",
    "client/worker/serialization",
    "client/worker/supervisor",
    "store/__init__",
    "store/archives",
    "store/client",
    "store/log_reader",
    "store/models",
    "store/relay_client",
    "store/relay_format",
    "store/retries",
)


def list_bundled_files() -> dict[str, Path]:
    """Maps each bundled file's path, relative to a directory on PYTHONPATH, to its source file."""
    files = {"kyarn.py": _PACKAGE_DIRECTORY / "client/bootstrap.py"}
    files.update({f"bundled/kyarn/{module}.py": _PACKAGE_DIRECTORY / f"{module}.py" for module in _MODULES})
    cloudpickle = importlib.util.find_spec("cloudpickle")
    if not cloudpickle or not cloudpickle.origin:
        raise ModuleNotFoundError("kyarn is installed without cloudpickle")
    files.update({f"bundled/cloudpickle/{file.name}": file for file in Path(cloudpickle.origin).parent.glob("*.py")})
    return files
