import os
import sys

import pytest

from kyarn.sidecar import launcher_setup


@pytest.mark.parametrize(
    ("name", "flags"), [("requests", os.O_RDONLY), ("signals", os.O_RDONLY), ("events", os.O_WRONLY)]
)
def test_launcher_started_after_sidecar_exit_does_not_block(tmp_path, name, flags):
    pipes = launcher_setup.install_launcher(f"{tmp_path}/tools", str(tmp_path), busybox=sys.executable)
    os.close(os.open(tmp_path / "tools" / name, flags))
    pipes.close()
    with pytest.raises(FileNotFoundError):
        os.open(tmp_path / "tools" / name, flags | os.O_NONBLOCK)
