"""Names, paths and limits that several components share."""

from typing import Any
lazy import hashlib

Json = dict[str, Any]

GROUP = "kyarn.dev"
VERSION = "v1alpha1"
API_VERSION = f"{GROUP}/{VERSION}"

APPLICATION_LABEL = f"{GROUP}/application"
POOL_LABEL = f"{GROUP}/pool"
SLOT_LABEL = f"{GROUP}/slot"  # on every slot's pod; the value is its shape
LEADER_LABEL = f"{GROUP}/leader"
AVOIDS_ANNOTATION = f"{GROUP}/avoids"  # nodes reserved for other applications when the pod was created
ADOPTER_ANNOTATION = f"{GROUP}/adopter"  # the UID of the application that last adopted a pool's pod

TOKEN_HEADER = "X-Kyarn-Token"
TOKEN_AUDIENCE = GROUP
ACCESS_NAME = "kyarn"
SIDECAR_PROTOCOL = 1
SERVICE_PORT = 8443  # HTTPS, on the operator, the store and the file cache

MAIN_CONTAINER = "main"
SIDECAR_CONTAINER = "sidecar"

PRIVATE_DIR = "/kyarn/private"
FILES_DIR = "/kyarn/files"
TREES_DIR = "/kyarn/trees"
TREE_VIEWS_DIRECTORY = "views"  # in the tree cache's directory on the node
WORK_DIR = "/kyarn/work"
MOUNTS_DIR = "/kyarn/mounts"
CREDENTIALS_DIR = "/kyarn/credentials"
VOLUMES_DIR = "/kyarn/volumes"
SOURCES_DIR = "/kyarn/sources"
ADOPTER_FILE = ".kyarn-adopter"
LAUNCH_DIR = "/kyarn/launch"
LAUNCH_KEY = "launch.json.gz"
MAX_LAUNCH_BYTES = 1 << 20  # the size limit of a Secret
TOOLS_DIR = f"{FILES_DIR}/.kyarn"
TERMINATION_LOG = "/dev/termination-log"

# The sidecar gets the application's variables with this prefix, so that they cannot affect its Python interpreter.
APP_ENV_PREFIX = "KYARN_APP_"
TASK_PROFILE_PREFIX = "task/"
CONTAINER_LABEL_PATTERN = r"^[A-Za-z0-9][-_.A-Za-z0-9]*(/[A-Za-z0-9][-_.A-Za-z0-9]*)*$"  # such as train/17
ARCHIVE_NAME_PATTERN = r"(?i)\.(zip|tar(\.(gz|bz2|xz|zstd?))?|tgz|tbz2?|txz|tzst)$"
DEFAULT_PARALLELISM = 32
MAX_SPEC_BYTES = 1280 << 10  # with annotations, as JSON. etcd takes 1,536 KiB, and the status needs the rest


def shorten_name(name: str, limit: int = 63) -> str:
    """Return `name` if it fits `limit`. Otherwise truncate it and append a hash, so that long names stay distinct."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 11].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:10]}"
