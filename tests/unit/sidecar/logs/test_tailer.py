import os
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kyarn.sidecar import safe_files
from kyarn.sidecar.logs import tailer


class TailerHarness:
    """A log directory, and the sink for its tailer. A gap is stored as question marks."""

    def __init__(self, path):
        self.path = path
        self.stored = {}
        self.loss_reasons = []
        self.free_bytes = 1 << 40
        self.copied_bytes = {"stdout": 1 << 40, "stderr": 1 << 40}
        self.tailer = tailer.LogTailer(path, lambda name: not name.endswith(".skip"), self, self.copied_bytes)

    def get_free_bytes(self):
        return self.free_bytes

    def write(self, name, offset, data=b""):
        before = self.stored.get(name, b"")
        assert offset >= len(before)
        self.stored[name] = before.ljust(offset, b"?") + data
        self.free_bytes -= len(data)

    def report_loss(self, reason):
        self.loss_reasons.append(reason)

    def append(self, name, data):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.path / name).open("ab") as file:
            file.write(data)

    def rename(self, old, new):
        (self.path / old).rename(self.path / new)

    def poll(self, is_final=False):
        self.tailer.scan(is_final=is_final)
        while self.tailer.read(is_final=is_final) and self.free_bytes:
            pass
        return self.stored


@pytest.fixture
def logs(tmp_path):
    (tmp_path / "logs/container").mkdir(parents=True)
    return TailerHarness(tmp_path / "logs/container")


def test_nested_late_empty_and_oddly_named_files(logs):
    logs.append("stdout", b"a")
    logs.append("stderr", b"")
    logs.poll()
    logs.append("stdout", b"b")
    logs.append("x/y/late.log", b"c")
    logs.append(os.fsdecode(b"caf\xe9"), b"d")
    logs.append("left.skip", b"e")
    assert logs.poll(is_final=True) == {"stdout": b"ab", "stderr": b"", "x/y/late.log": b"c", "caf\\udce9": b"d"}
    assert not logs.loss_reasons


@pytest.mark.parametrize("new", [b"2", b"2222", b"22222222"])
def test_a_rewritten_file_is_appended_to_its_stored_data(logs, new):
    logs.append("log", b"1111")
    os.utime(logs.path / "log", (1, 1))
    logs.poll()
    (logs.path / "log").write_bytes(new)
    assert (logs.poll(), logs.loss_reasons) == ({"log": b"1111" + new}, [])


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.integers(0, 12)), max_size=8))
def test_a_rotated_log_is_stored_once_and_in_order(tmp_path_factory, steps):
    logs = TailerHarness(tmp_path_factory.mktemp("rotated"))
    logs.append("log", b"")
    logs.poll()
    written, rotations = b"", 0
    for number, (lines, rotate, free_bytes) in enumerate(steps):
        logs.append("log", b"%d.\n" % number * lines)
        written += b"%d.\n" % number * lines
        if rotate:
            for old in range(rotations, -1, -1):
                logs.rename(f"log.{old}" if old else "log", f"log.{old + 1}")
            rotations += 1
            logs.append("log", b"new\n")
            written += b"new\n"
        logs.free_bytes = free_bytes
        logs.poll()
    logs.free_bytes = 1000
    assert (logs.poll(is_final=True), logs.loss_reasons) == ({"log": written}, [])


@pytest.mark.parametrize("newest", [b"3", b"33333333"])
def test_order_holds_when_the_new_log_gets_the_oldest_ones_inode(logs, newest):
    logs.append("log", b"1111")
    logs.poll()
    logs.rename("log", "log.1")
    logs.append("log", b"22")
    logs.poll()
    logs.append("log", b"22")
    (logs.path / "log.1").write_bytes(newest)
    for old, new in (("log.1", "spare"), ("log", "log.1"), ("spare", "log")):
        logs.rename(old, new)
    assert (logs.poll(is_final=True), logs.loss_reasons) == ({"log": b"11112222" + newest}, [])


def test_a_scan_during_a_rotation_does_not_change_the_result(logs):
    logs.append("log", b"1")
    logs.poll()
    logs.append("log", b"2")
    logs.rename("log", "log.1")
    logs.poll()
    logs.append("log", b"3")
    assert logs.poll(is_final=True) == {"log": b"123"}


def test_a_permanently_renamed_file_is_complete_under_its_final_name(logs):
    logs.append("a.tmp", b"1")
    logs.append("b.skip", b"2")
    logs.poll()
    logs.append("a.tmp", b"1")
    logs.rename("a.tmp", "a")
    logs.rename("b.skip", "b")
    assert logs.poll(is_final=True) == {"a.tmp": b"1", "a": b"11", "b": b"2"}


def test_a_new_file_that_gets_a_removed_ones_inode_keeps_its_own_name(logs):
    logs.append("old", b"old")
    logs.poll()
    (logs.path / "old").unlink()
    logs.append("new", b"the new one")
    assert logs.poll(is_final=True) == {"old": b"old", "new": b"the new one"}


def test_bytes_removed_before_they_were_read_are_a_gap(logs):
    logs.append("gone", b"1234")
    logs.append("cut", b"1234")
    logs.free_bytes = 0
    logs.poll()
    (logs.path / "cut").write_bytes(b"5")
    (logs.path / "gone").unlink()
    logs.free_bytes = 100
    assert logs.poll(is_final=True) == {"gone": b"????", "cut": b"????5"}
    assert len(logs.loss_reasons) == 2


def test_nothing_outside_is_read_or_removed(logs, tmp_path):
    outside = tmp_path / "outside"
    (outside / "container").mkdir(parents=True)
    for name in ("secret", "container/secret"):
        (outside / name).write_bytes(b"secret")
    (logs.path / "file").symlink_to(outside / "secret")
    (logs.path / "directory").symlink_to(outside)
    os.mkfifo(logs.path / "fifo")
    logs.append("sub/secret", b"own")
    logs.tailer.scan(is_final=False)
    logs.rename("sub", "moved.skip")
    (logs.path / "sub").symlink_to(outside)
    logs.tailer.read(is_final=False)
    assert logs.stored == {}
    for name in ("file", "directory/secret", "fifo", "../../outside/secret", "missing"):
        assert safe_files.read_tail(logs.path, name, 100) == b""
    assert safe_files.read_tail(logs.path, "moved.skip/secret", 2) == b"wn"
    logs.tailer.remove()
    assert not logs.path.exists()

    logs.path.symlink_to(outside)
    assert safe_files.read_tail(logs.path, "secret", 100) == b""
    logs.tailer.remove()
    logs.path.parent.rename(tmp_path / "aside")
    logs.path.parent.symlink_to(outside)
    assert safe_files.read_tail(logs.path, "secret", 100) == b""
    assert b"secret" not in logs.poll(is_final=True).values()
    logs.tailer.remove()
    assert len(list(outside.rglob("secret"))) == 2


def test_limits_are_reported(logs, monkeypatch):
    monkeypatch.setattr(tailer, "MAX_FILES", 3)
    logs.append("d/" * 40 + "deep", b"x")
    logs.poll(is_final=True)
    for number in range(5):
        logs.append(str(number), b"x")
    assert len(logs.poll(is_final=True)) == 3
    assert "nested more than 32 deep" in logs.loss_reasons[0]
    assert "more than 3 files" in logs.loss_reasons[-1]


def get_disk_usage(path):
    return path.stat().st_blocks * 512


def test_disk_space_of_stored_streams_is_reclaimed(logs, tmp_path, monkeypatch):
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    data = random.Random(1).randbytes(5 << 20)
    for name in ("stdout", "stderr"):
        logs.append(name, data)
    os.link(logs.path / "stderr", tmp_path / "dataset")
    logs.poll()
    logs.tailer.reclaim_disk_space()
    assert get_disk_usage(logs.path / ".kyarn-stdout") < 1 << 20
    assert safe_files.read_tail(logs.path, ".kyarn-stdout", 4096) == data[-4096:]
    assert (tmp_path / "dataset").read_bytes() == data
    logs.append(".kyarn-stdout", b"more")
    assert logs.poll(is_final=True) == {"stdout": data + b"more", "stderr": data}
    logs.tailer.report_missing_streams()
    assert logs.loss_reasons == []


def test_no_file_that_a_program_names_has_holes(logs, monkeypatch):
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    printed, redirected, small = (random.Random(size).randbytes(size) for size in (5 << 20, 3 << 20, 1 << 19))
    logs.append("stdout", printed)
    logs.append("stderr", small)
    logs.poll()
    logs.tailer.reclaim_disk_space()
    assert not (logs.path / "stdout").exists()
    logs.append("stdout", redirected)
    logs.poll()
    logs.tailer.reclaim_disk_space()
    assert [(logs.path / name).read_bytes() for name in ("stdout", "stderr")] == [redirected, small]
    assert logs.poll(is_final=True) == {"stdout": printed + redirected, "stderr": small}


def test_a_programs_own_redirect_into_a_streams_file_is_intact(logs, monkeypatch):
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    data = random.Random(1).randbytes(5 << 20)
    logs.copied_bytes["stdout"] = 100
    logs.append("stdout", data)
    logs.poll()
    logs.tailer.reclaim_disk_space()
    assert (logs.path / "stdout").read_bytes() == data


@pytest.mark.parametrize("name", ["trace.log", "left.skip", "nested/stdout"])
def test_a_programs_own_file_is_intact_until_its_container_ends(logs, monkeypatch, name):
    monkeypatch.setattr(tailer, "RECLAIM_THRESHOLD_BYTES", 1 << 20)
    data = random.Random(1).randbytes(5 << 20)
    for file_name in (name, "stdout"):
        logs.append(file_name, data)
    logs.poll()
    logs.tailer.reclaim_disk_space()
    assert (logs.path / name).read_bytes() == data
    assert get_disk_usage(logs.path / ".kyarn-stdout") < 1 << 20
    logs.poll(is_final=True)
    logs.tailer.reclaim_disk_space()
    assert get_disk_usage(logs.path / name) < 1 << 20
