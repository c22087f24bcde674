import os

import pytest

from kyarn.sidecar.localizer.sources import volume as source
from kyarn.sidecar.localizer.sources.volume import VolumeResolver
from tests.unit.sidecar.localizer.support import read_files


@pytest.fixture
def private(tmp_path):
    """A file of the sidecar's own, beside the volume."""
    (tmp_path / "private").write_text("the sidecar's")
    return tmp_path / "private"


@pytest.mark.parametrize("url", ["file:///data/a%20b", "file:/data/a b", "FILE://localhost/data//./a b", "/data/a b"])
def test_a_file_is_copied(slot, volume, url):
    (volume / "a b").write_text("1")
    path = slot.localize_file(url)
    (volume / "a b").write_text("2")
    assert path.read_text() == "1"
    assert slot.localize_file(url).read_text() == "2"


def test_an_unchanged_file_is_not_copied_again(slot, volume, monkeypatch):
    monkeypatch.setattr(source, "_TIMESTAMP_GRANULARITY_SECONDS", -1)
    (volume / "a").write_text("1")
    first = slot.localize_file("/data/a")
    assert slot.localize_file("/data/a") == first
    (volume / "a").write_text("22")
    assert slot.localize_file("/data/a").read_text() == "22"


def test_links_resolve_as_in_the_main_container(create_slot, volume, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/x").write_text("other")
    (volume / "absolute").symlink_to("/mnt/other/x")
    (volume / "relative").symlink_to("../mnt/other")
    slot = create_slot(volumes={"/data/": str(volume), "/mnt/other": str(tmp_path / "other")})
    assert slot.localize_file("/data/absolute").read_text() == "other"
    assert slot.localize_file("/data/relative/x").read_text() == "other"
    assert read_files(slot.localize_file("/data")) == {"absolute": b"other", "relative/x": b"other"}


def test_nothing_outside_the_volumes_is_read(slot, volume, private):
    (volume / "absolute").symlink_to(private)
    (volume / "relative").symlink_to("../private")
    (volume / "up").symlink_to("..")
    for path in (private, volume, "/data/../private", "/data/absolute", "/data/relative", "/data/up/private", "/data"):
        assert "outside the volumes that the container mounts (/data)" in slot.get_error_message(f"file://{path}")


def test_a_file_swapped_for_a_link_after_the_check_is_not_followed(volume, private):
    (volume / "a").write_text("the user's")
    with VolumeResolver({"/data": str(volume)}).open_path("/data/a") as path:
        (volume / "a").unlink()
        (volume / "a").symlink_to(private)
        with open(path) as file:
            assert file.read() == "the user's"


def test_a_directory_keeps_inner_links_and_empty_directories(slot, volume):
    (volume / "d/empty").mkdir(parents=True)
    (volume / "d/a.zip").write_text("not unpacked")
    (volume / "d/link").symlink_to("a.zip")
    root = slot.localize_file("/data/d/", type="Archive")
    assert sorted(os.listdir(root)) == ["a.zip", "empty", "link"]
    assert (os.readlink(root / "link"), (root / "link").read_text()) == ("a.zip", "not unpacked")
    assert "the source is a directory" in slot.get_error_message("/data/d", sha256="0" * 64)


def test_unsupported_files_and_urls_are_reported(slot, volume):
    os.mkfifo(volume / "pipe")
    (volume / "loop").symlink_to("loop")
    (volume / "d").mkdir()
    (volume / "d/again").symlink_to("/data/d")
    descriptors = len(os.listdir("/proc/self/fd"))
    assert "No such file" in slot.get_error_message("/data/absent")
    assert "not a regular file" in slot.get_error_message("/data/pipe")
    assert "too many symbolic links" in slot.get_error_message("/data/loop")
    assert "contains itself" in slot.get_error_message("/data/d")
    assert "absolute path" in slot.get_error_message("file://data/x")
    assert "absolute path" in slot.get_error_message("x.txt")
    assert "its scheme is none of" in slot.get_error_message("ftp://127.0.0.1/x")
    assert len(os.listdir("/proc/self/fd")) <= descriptors
