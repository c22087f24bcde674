import bz2
import gzip
import lzma
import os
import random
import subprocess
import sys
import tarfile
from compression import zstd

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kyarn.sidecar.localizer import LocalizationError, archives, directory_writer
from tests.support.archives import build_entry, build_hardlink, build_symlink, build_tar, build_zip
from tests.unit.sidecar.localizer.support import read_files

RANDOM_DATA = random.Random(1).randbytes(600_000)
ENTRIES = [
    build_entry("./", type=tarfile.DIRTYPE),
    build_entry("empty", type=tarfile.DIRTYPE),
    build_entry("bin/run", b"#!/bin/sh\necho ran\n", mode=0o4700),
    build_entry("lib/" + "é" * 100, RANDOM_DATA, mode=0o600),
    build_symlink("bin/alias", "run"),
    build_symlink("lib64", "lib"),
]


def build_two_stream_packer(compress):
    """Packs a tar as two concatenated streams, as parallel compressors do."""
    return lambda *entries: compress((data := build_tar(*entries))[:1000]) + compress(data[1000:])


PACKERS = {
    "a.tar": build_tar,
    "a.TAR.GZ": build_two_stream_packer(gzip.compress),
    "a.tar.bz2": build_two_stream_packer(bz2.compress),
    "a.txz": build_two_stream_packer(lzma.compress),
    "a.tar.zst": build_two_stream_packer(zstd.compress),
    "a.zip": build_zip,
}


@pytest.fixture
def write_archive(volume):
    def write(name, data):
        (volume / name).write_bytes(data)
        return f"file:///data/{name}"

    return write


@pytest.mark.parametrize("name", PACKERS)
def test_each_kind_keeps_modes_and_links(slot, write_archive, name):
    root = slot.localize_file(write_archive(name, PACKERS[name](*ENTRIES)))
    assert subprocess.check_output([root / "bin/alias"]) == b"ran\n"
    assert (root / "lib64" / ("é" * 100)).read_bytes() == RANDOM_DATA
    modes = [(root / path).stat().st_mode & 0o7777 for path in ("bin/run", "lib/" + "é" * 100, "empty")]
    assert modes == [0o755, 0o644, 0o755]
    assert os.listdir(root.parent) == ["link"]


@pytest.mark.parametrize("name", PACKERS)
def test_a_truncated_archive_is_corrupt(slot, write_archive, name):
    data = PACKERS[name](*ENTRIES)
    for length in (0, 100, len(data) // 2):
        assert "the archive is corrupt" in slot.get_error_message(write_archive(name, data[:length]))


@pytest.mark.parametrize("name", ["a.TAR.GZ", "a.tar.bz2", "a.txz", "a.zip"])
def test_a_flipped_bit_is_corrupt(slot, write_archive, name):
    data = bytearray(PACKERS[name](*ENTRIES))
    data[len(data) // 2] ^= 1
    assert "the archive is corrupt" in slot.get_error_message(write_archive(name, data))


def test_a_tar_that_ends_or_is_damaged_between_entries_is_corrupt(slot, write_archive):
    data = build_tar(build_entry("a", b"1"), build_entry("b", b"2"))
    for damaged in (data[:1024], data[:1100], data[:1024] + b"x" + data[1025:]):
        assert "a header is damaged or missing" in slot.get_error_message(write_archive("a.tar", damaged))


def test_content_determines_the_format_and_type_determines_unpacking(slot, write_archive):
    data = build_tar(build_entry("x", b"1"))
    assert read_files(slot.localize_file(write_archive("misnamed.tar.gz", data))) == {"x": b"1"}
    assert read_files(slot.localize_file(write_archive("nameless", data), type="Archive")) == {"x": b"1"}
    assert read_files(
        slot.localize_file(write_archive("a.pex", b"#!/bin/sh\n" + build_zip(build_entry("x", b"1"))), type="Archive")
    ) == {"x": b"1"}
    assert slot.localize_file(write_archive("a.tar", data), type="File").read_bytes() == data
    assert slot.localize_file(write_archive("a.jar", data)).read_bytes() == data
    assert "corrupt" in slot.get_error_message(write_archive("login.zip", b"<html>Please sign in</html>"))


def test_a_pattern_unpacks_matching_entries_beside_the_jar(slot, write_archive):
    jar = build_zip(build_entry("lib/a.jar", b"a"), build_entry("classes/B", b"b"), build_entry("x/lib/c", b"c"))
    files = read_files(slot.localize_file(write_archive("job.jar", jar), type="Pattern", pattern="(?:classes/|lib/).*"))
    assert files == {"lib/a.jar": b"a", "classes/B": b"b", "job.jar": jar}
    assert len(read_files(slot.localize_file(write_archive("job.zip", jar), type="Pattern", pattern="none"))) == 3
    assert "not a regular expression" in slot.get_error_message(
        write_archive("job.jar", jar), type="Pattern", pattern="("
    )


def test_a_zip_from_windows(slot, write_archive):
    root = slot.localize_file(write_archive("a.zip", build_zip(build_entry("bin\\run", b"1"), system=0)))
    assert os.access(root / "bin/run", os.X_OK)
    assert "leaves its directory" in slot.get_error_message(
        write_archive("b.zip", build_zip(build_entry("..\\x", b"1"), system=0))
    )


def test_hard_links_times_and_repeated_names(slot, write_archive):
    entries = (
        build_entry("a", b"old"),
        build_hardlink("b", "./a"),
        build_entry("a", b"new", mtime=1_000_000),
        build_symlink("c", "a"),
    )
    root = slot.localize_file(write_archive("a.tar", build_tar(*entries, build_hardlink("d", "c"))))
    assert read_files(root) == {"a": b"new", "b": b"old", "c": b"new", "d": b"new"}
    assert (root / "a").stat().st_mtime == 1_000_000


@pytest.mark.parametrize("form", ["gnu", "posix"])
def test_sparse_files(slot, volume, form):
    with (volume / "holes").open("wb") as file:
        file.seek(3 << 20)
        file.write(b"end")
    (volume / "next").write_text("after")
    subprocess.run(["tar", f"--format={form}", "-Sczf", "a.tgz", "holes", "next"], cwd=volume, check=True)
    assert read_files(slot.localize_file("file:///data/a.tgz")) == {"holes": bytes(3 << 20) + b"end", "next": b"after"}


def test_a_packed_virtual_environment_runs(slot, volume, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    (next((tmp_path / "env").glob("lib/*/site-packages")) / "packed.py").write_text("print('packed')")
    subprocess.run(["tar", "-czf", volume / "env.tar.gz", "-C", tmp_path / "env", "."], check=True)
    python = slot.localize_file("file:///data/env.tar.gz") / "bin/python"
    assert subprocess.check_output([python, "-m", "packed"]) == b"packed\n"


@pytest.mark.parametrize("pack", [build_tar, build_zip])
@pytest.mark.parametrize(
    ("entries", "cause"),
    [
        ([build_entry("../x")], "leaves its directory"),
        ([build_entry("a/../../x")], "leaves its directory"),
        ([build_entry("/x")], "leaves its directory"),
        ([build_symlink("l", "/etc")], "leaves its directory"),
        ([build_symlink("a/l", "../..")], "leaves its directory"),
        ([build_symlink("a/up", ".."), build_symlink("l", "a/up/..")], "leaves its directory"),
        ([build_symlink("bin/python", "/"), build_symlink("l", "bin/python/etc")], "leaves its directory"),
        ([build_symlink("l", ".."), build_entry("l/x")], "through the link 'l'"),
        ([build_symlink("bin/python", "/"), build_entry("bin/python/x")], "through the link"),
        ([build_entry("l/x"), build_symlink("l", "..")], "both a directory and"),
        ([build_entry("a"), build_entry("a/b")], "both a directory and"),
        ([build_entry("a/" * 200 + "x")], "nested directories"),
    ],
)
def test_path_escapes_and_name_conflicts_are_rejected(slot, write_archive, pack, entries, cause):
    assert cause in slot.get_error_message(write_archive("a.tar", pack(*entries)))


@pytest.mark.parametrize(
    ("member", "cause"),
    [
        (build_hardlink("l", "/etc/hostname"), "leaves its directory"),
        (build_hardlink("l", "../x"), "leaves its directory"),
        (build_hardlink("l", "absent"), "no earlier file"),
        (build_entry("pipe", type=tarfile.FIFOTYPE), "not a file, a directory or a link"),
        (build_entry("x", pax_headers={"comment": "x" * (2 << 20)}), "larger than 1 MiB"),
    ],
)
def test_unsupported_tar_entries_are_rejected(slot, write_archive, member, cause):
    assert cause in slot.get_error_message(write_archive("a.tar", build_tar(member)))


NAMES = st.lists(st.sampled_from(["a", "b", "..", "."]), min_size=1, max_size=3).map("/".join)
CONTAINED_NAMES = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(
        st.builds(build_entry, CONTAINED_NAMES)
        | st.builds(build_symlink, CONTAINED_NAMES, NAMES)
        | st.builds(build_hardlink, CONTAINED_NAMES, CONTAINED_NAMES),
        max_size=4,
    )
)
def test_no_unpacked_path_resolves_outside_the_root(slot, write_archive, entries):
    try:
        root = slot.localize_file(write_archive("a.tar", build_tar(*entries)))
    except LocalizationError as error:
        assert "unexpected" not in str(error)  # noqa: PT017
        return
    assert all(len(os.listdir(directory)) == 1 for directory in slot.root.iterdir())
    for parent, directories, files in os.walk(root):
        for name in directories + files:
            if os.path.exists(path := f"{parent}/{name}"):
                assert f"{os.path.realpath(path)}/".startswith(f"{root}/")


@pytest.mark.parametrize("name", ["a.TAR.GZ", "a.zip"])
def test_an_archive_may_not_unpack_past_the_limit(slot, write_archive, monkeypatch, name):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 3 << 20)
    megabytes = [build_entry(str(number), bytes(1 << 20)) for number in range(4)]
    assert len(read_files(slot.localize_file(write_archive(name, PACKERS[name](*megabytes[:3]))))) == 3
    assert "past its limit of 3 MiB" in slot.get_error_message(write_archive(name, PACKERS[name](*megabytes)))


def test_a_huge_entry_is_rejected_from_its_header(slot, write_archive):
    header = build_entry("x", size=3 << 30)[0].tobuf()
    assert "past its limit of 2048 MiB" in slot.get_error_message(write_archive("a.tar", header))


def test_the_number_of_entries_is_limited(slot, write_archive, monkeypatch):
    monkeypatch.setattr(directory_writer, "MAX_ENTRIES", 10)
    assert "limit of 10 entries" in slot.get_error_message(
        write_archive("a.tar", build_tar(*(build_entry(str(number)) for number in range(11))))
    )
