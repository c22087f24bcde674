"""A real conda environment as an archive. `hack/tools environment` installs it."""

from pathlib import Path

from tests.support.harness import run_command
from tests.support.servers.process import CACHE_DIRECTORY

_PREFIX = CACHE_DIRECTORY / "tools/environment"


def pack_environment() -> Path:
    archive = _PREFIX / ".archive.tar.gz"  # inside the prefix, so that a new installation removes it
    if not archive.exists():
        names = [path.name for path in _PREFIX.iterdir() if not path.name.startswith(".")]
        partial = archive.with_suffix(".part")
        run_command("tar", "--create", "--gzip", "--file", partial, "--directory", _PREFIX, *names, timeout=600)
        partial.rename(archive)
    return archive
