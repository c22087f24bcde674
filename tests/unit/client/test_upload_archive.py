import io
import os
import shutil
import tarfile

import pytest

from kyarn.client import upload_archive
from kyarn.client.errors import Invalid


def build_archive(directory):
    output = io.BytesIO()
    upload_archive.write_archive(directory, upload_archive.scan_directory(directory), output)
    return output.getvalue()


def read_archive_members(directory):
    with tarfile.open(fileobj=io.BytesIO(build_archive(directory))) as archive:
        return {
            member.name: archive.extractfile(member).read() if member.isreg() else member.linkname or None
            for member in archive
        }


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    return directory


def test_only_contents_and_the_executable_bit_change_the_bytes(tmp_path):
    original = write_files(tmp_path / "one", {"b": b"2", "a/x": b"1"})
    duplicate = shutil.copytree(original, tmp_path / "two")
    os.utime(duplicate / "b", (1, 1))
    (duplicate / "b").chmod(0o600)
    assert build_archive(original) == build_archive(duplicate)
    (duplicate / "b").chmod(0o700)
    assert build_archive(original) != build_archive(duplicate)


def test_default_patterns_and_the_ignore_file_exclude_files(tmp_path):
    rules = "\ufeff*.log\r\n!keep.log\r\n/data/\r\n".encode()
    included = {".kyarnignore": rules, "keep.log": b"k", "src/data/é" + "x" * 150: b"d"}
    excluded = [".env", "src/.ssh/id_rsa", ".git/HEAD", "src/__pycache__/a.pyc", "env/pyvenv.cfg", "a.log", "data/big"]
    write_files(tmp_path, included | dict.fromkeys(excluded, b""))
    assert upload_archive.list_excluded_credentials(tmp_path) == [".env"]
    os.mkfifo(tmp_path / "pipe")
    assert read_archive_members(tmp_path) == included | {"src": None, "src/data": None}


def test_internal_symlinks_are_kept_and_external_ones_are_followed(tmp_path):
    write_files(tmp_path, {"project/a/file": b"in", "shared/lib.py": b"out"})
    project = tmp_path / "project"
    (project / "a/absolute").symlink_to(project / "a/file")
    (project / "shared").symlink_to("../shared")
    assert read_archive_members(project) == {
        "a": None,
        "a/absolute": "file",
        "a/file": b"in",
        "shared": None,
        "shared/lib.py": b"out",
    }


@pytest.mark.parametrize(
    ("target", "message"), [("..", "contains it"), ("../absent", "does not exist"), ("link", "does not exist")]
)
def test_a_link_that_cannot_be_packed_is_named(tmp_path, target, message):
    (tmp_path / "link").symlink_to(target)
    with pytest.raises(Invalid, match=f"link .*{message}"):
        upload_archive.scan_directory(tmp_path)


def test_a_file_that_shrinks_during_archiving_is_an_error(tmp_path):
    entries = upload_archive.scan_directory(write_files(tmp_path, {"a": b"12345"}))
    write_files(tmp_path, {"a": b"1"})
    with pytest.raises(Invalid, match="shrank"):
        upload_archive.write_archive(tmp_path, entries, io.BytesIO())
