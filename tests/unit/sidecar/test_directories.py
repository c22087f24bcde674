import os
from types import SimpleNamespace

import pytest

from kyarn.sidecar.directories import SlotDirectories

HEALTHY_STATVFS = {"f_flag": 0, "f_bavail": 1000, "f_frsize": 4096, "f_files": 100, "f_favail": 1}


@pytest.mark.parametrize(
    ("statvfs_overrides", "expected"),
    [
        ({}, None),
        ({"f_files": 0, "f_favail": 0}, None),  # btrfs counts no inodes
        ({"f_bavail": 2}, "The disk under the work volume is full: 8192 bytes are free."),
        ({"f_favail": 0}, "The disk under the work volume is full: it has no inode left."),
        ({"f_flag": os.ST_RDONLY}, "The disk under the work volume is read-only."),
    ],
)
def test_disk_error_names_its_cause(monkeypatch, tmp_path, statvfs_overrides, expected):
    monkeypatch.setattr(os, "statvfs", lambda path: SimpleNamespace(**HEALTHY_STATVFS | statvfs_overrides))
    assert SlotDirectories(tmp_path, tmp_path).find_disk_error() == expected


def test_launch_script_keeps_the_bytes_of_a_file_name_that_is_not_utf8(tmp_path):
    directories = SlotDirectories(tmp_path, tmp_path)
    directories.tools.mkdir()
    directories.write_launch_script(os.fsdecode(b"ln -s caf\xe9"))
    assert (directories.tools / "launch.sh").read_bytes() == b"ln -s caf\xe9"
