"""Makes a packed Python environment usable at the path where it was unpacked."""

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath

from kyarn.sidecar.environments import conda, venv
from kyarn.sidecar.environments.common import ActivationError, prepend_to_path
from kyarn.sidecar.launch_script import Activation
lazy from kyarn.api.sidecar_protocol import LocalResourceSpec

__all__ = ["ActivationError", "prepare_environments", "relocate_environment"]


def prepare_environments(
    files: Iterable[LocalResourceSpec], links: Mapping[str, Path], scratch_directory: Path
) -> list[Activation]:
    """Returns an activation for each file with `activate`. `scratch_directory` must be writable by `main`."""
    activations = []
    for file in (file for file in files if file.get("activate")):
        name = PurePosixPath(file["name"]).as_posix()
        try:
            activations.append(_prepare_environment(links[name], scratch_directory, name))
        except (OSError, ValueError) as error:
            raise ActivationError(f"file {name!r} cannot be activated: {error}") from None
    return activations


def _get_scratch_path(scratch_directory: Path, name: str) -> Path:
    return scratch_directory / ".environments" / name


def _is_venv(root: Path) -> bool:
    return (root / "pyvenv.cfg").is_file() or (root / "pyvenv.cfg").is_symlink()


def relocate_environment(root: Path, prefix: Path, scratch_directory: Path, name: str) -> None:
    """Rewrites the environment in `root` for containers that see it at `prefix`. A second call writes nothing."""
    if not (root / "bin").is_dir():
        raise ValueError("it has no bin directory at its top level, as an archive from conda-pack or venv-pack has")
    if root.is_symlink():
        raise ValueError("it is on a mounted volume, where it cannot be relocated; give an archive instead")
    if (root / "conda-meta").is_dir():
        conda.relocate_environment(root, prefix)
    elif _is_venv(root):
        venv.relocate_environment(root, _get_scratch_path(scratch_directory, name))


def _prepare_environment(prefix: Path, scratch_directory: Path, name: str) -> Activation:
    relocate_environment(prefix, prefix, scratch_directory, name)
    if (prefix / "conda-meta").is_dir():
        return conda.build_activation(prefix)
    if _is_venv(prefix):
        return venv.build_activation(prefix, _get_scratch_path(scratch_directory, name))
    return Activation([prepend_to_path(prefix)], [])
