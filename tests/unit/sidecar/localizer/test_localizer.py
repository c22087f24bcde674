"""Inline and mounted files, link names, and what a slot keeps between containers."""

import errno
import os
import subprocess
import sys

import pytest

from kyarn.sidecar.localizer import DiskError, LocalizationError, localizer
from tests.support.archives import build_entry, build_tar, compute_sha256
from tests.unit.sidecar.localizer.support import read_files


def test_inline_content_is_exact_and_world_readable_under_any_umask(slot):
    before = os.umask(0o077)
    try:
        path = slot.localize_file(content="é\r\n")
    finally:
        os.umask(before)
    assert path.read_bytes() == "é\r\n".encode()
    assert [entry_path.stat().st_mode & 0o777 for entry_path in (path, path.parent)] == [0o755, 0o755]


def test_inline_content_imports_no_source_module(tmp_path):
    script = f"""
import pathlib, sys, threading
from kyarn.sidecar.localizer import Localizer
slot = Localizer(pathlib.Path({str(tmp_path)!r}), volumes={{}}, cache=None, store=None)
slot.localize([{{"name": "a", "content": ""}}], {{}}, threading.Event())
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert not loaded & {"urllib3", "obstore", "hdfs_native", "isal", "tarfile", "pydantic", "aiohttp", "ssl"}


def test_a_secret_is_linked_and_never_copied(slot, volume):
    (volume / "key").write_text("s3cret")
    assert (
        slot.localize_file(mounted=str(volume / "key"), sha256=compute_sha256(b"s3cret").upper()).readlink()
        == volume / "key"
    )
    assert not slot.list_copies()
    assert compute_sha256(b"s3cret") not in slot.get_error_message(mounted=str(volume / "key"), sha256="0" * 64)
    assert "no key 'other'" in slot.get_error_message(mounted=str(volume / "other"))


def test_a_mounted_archive_is_unpacked_again_when_it_changes(slot, volume):
    for data in (b"1", b"2"):
        (volume / "a.tar").write_bytes(build_tar(build_entry("x", data)))
        assert read_files(slot.localize_file(mounted=str(volume / "a.tar"))) == {"x": data}
    assert len(slot.list_copies()) == 1


def test_a_wildcard_links_each_entry_and_an_explicit_link_takes_precedence(slot, volume):
    for name in ("a", "b", "..data"):
        (volume / name).write_text(name)
    links = slot.localize({"name": "conf/*", "mounted": str(volume)}, {"name": "./conf//b", "content": "mine"})
    assert {name: path.read_text() for name, path in links.items()} == {"conf/a": "a", "conf/b": "mine"}


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["../x"], "leaves its directory"),
        (["a/../../x"], "leaves its directory"),
        (["/etc/x"], "leaves its directory"),
        (["./"], "the work directory itself"),
        (["a", "./a"], "two different files"),
        (["a", "a/b/c"], "inside the link 'a'"),
        (["lib/*"], "needs a directory or an archive"),
    ],
)
def test_bad_link_names_are_rejected(slot, names, cause):
    with pytest.raises(LocalizationError, match=cause):
        slot.localize(*({"name": name, "content": name} for name in names))


def test_unused_copies_are_evicted_oldest_first(slot, monkeypatch):
    monkeypatch.setattr(localizer, "MAX_UNUSED_BYTES", 25)
    inodes = [slot.localize_file(content=str(number) * 10).stat().st_ino for number in range(5)]
    assert sorted((copy / "link").read_text()[0] for copy in slot.list_copies()) == ["2", "3", "4"]
    assert slot.localize_file(content="2" * 10).stat().st_ino == inodes[2]


def test_files_are_siblings_after_links_are_resolved(slot, http_server):
    links = slot.localize(
        {"name": "main.py", "content": "main"},
        {"name": "data/rates.csv", "url": http_server.add("/download", b"rates")},
        {"name": "package", "url": http_server.add("/package.tar", build_tar(build_entry("module.py", b"module")))},
    )
    expected = {"main.py": b"main", "data/rates.csv": b"rates", "package/module.py": b"module"}
    assert read_files(links["main.py"].resolve().parent) == expected
    assert read_files((links["package"] / "module.py").resolve().parent.parent) == expected


def test_files_of_the_previous_container_are_removed(slot):
    slot.localize({"name": "main.py", "content": "1"}, {"name": "a/b/helper.py", "content": "2"})
    links = slot.localize({"name": "main.py", "content": "3"}, {"name": "a", "content": "4"})
    assert read_files(links["main.py"].resolve().parent) == {"main.py": b"3", "a": b"4"}


def test_a_config_map_keeps_its_content_when_the_kubelet_updates_it(slot, volume):
    (volume / "key").write_text("first")
    directory = slot.localize_file(mounted=str(volume), origin="configMap/settings/")
    (volume / "key").write_text("second")
    assert read_files(directory) == {"key": b"first"}


def test_a_full_disk_is_a_disk_error(slot, http_server, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr("kyarn.sidecar.localizer.disk.write_all", raise_disk_full)
    with pytest.raises(DiskError, match=r"file 'link' from .*/a: the pod's disk is full"):
        slot.localize_file(http_server.add("/a", b"x"))
    assert not list(slot.root.iterdir())
