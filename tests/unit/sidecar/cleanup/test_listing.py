import os
import shutil
import subprocess
import time

import pytest

from kyarn.sidecar.cleanup.listing import STAT_FORMAT, Baseline, DirtySlotError, FileListing
from kyarn.sidecar.cleanup.scan_scope import ScanScope, build_find_commands


class FakeImage:
    def __init__(self, directory):
        self.root = directory / "root"
        self.listing = FileListing(directory / "names", directory / "stats")
        for name in "etc/passwd", "usr/lib/module.py", "volume [1]/cache":
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text("original")
        (self.root / "link").symlink_to("etc")

    def write_listing(self, condition="-true"):
        scope = ScanScope([str(self.root)], [str(self.root / "volume [1]")])
        for path, action, terminator in (
            (self.listing.names, "-print0", b"\0"),
            (self.listing.stats, f"{condition} -exec stat -c '{STAT_FORMAT}' {{}} +", b"//\n"),
        ):
            (command,) = build_find_commands(scope, action)
            path.write_bytes(subprocess.check_output(command, shell=True) + terminator)
        return self.listing


@pytest.fixture
def image(tmp_path):
    return FakeImage(tmp_path)


@pytest.mark.parametrize("name", [b"plain", b"-rf *", b"new\nline\n", b"a|b|c", b"\xff"])
def test_only_the_topmost_additions_are_listed(image, name):
    baseline = Baseline(image.write_listing(), time.time())
    directory, link = (os.fsencode(image.root) + parent + name for parent in (b"/usr/lib/", b"/"))
    os.makedirs(directory + b"/inner")
    os.symlink("volume [1]", link)
    (image.root / "volume [1]/cache").write_text("changed")
    (image.root / "volume [1]/added").touch()
    additions = baseline.find_additions(image.write_listing())
    assert (set(additions.paths), additions.directories) == ({directory, link}, [directory])


def overwrite_keeping_mtime(root):
    original_status = (root / "etc/passwd").stat()
    while (root / "etc/passwd").stat().st_ctime_ns == original_status.st_ctime_ns:
        (root / "etc/passwd").write_text("modified")
    os.utime(root / "etc/passwd", ns=(original_status.st_atime_ns, original_status.st_mtime_ns))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (overwrite_keeping_mtime, "passwd' was changed"),
        (lambda root: (root / "etc/passwd").chmod(0o600), "passwd' was changed"),
        (lambda root: (root / "usr").chmod(0o700), "usr' was changed"),
        (lambda root: shutil.rmtree(root / "usr/lib"), "2 of the image's files were removed"),
        (lambda root: ((root / "etc").rename(root / "moved"), (root / "etc").mkdir()), "1 of the image's files"),
        (lambda root: ((root / "link").unlink(), (root / "link").symlink_to("usr/lib")), "link' was changed"),
    ],
)
@pytest.mark.parametrize("baseline_condition", ["-true", "-type d"], ids=["new image", "old image"])
def test_any_other_change_makes_the_slot_dirty(image, change, message, baseline_condition):
    baseline = Baseline(image.write_listing(baseline_condition), time.time())
    change(image.root)
    changed_name = message.partition("'")[0]
    with pytest.raises(DirtySlotError, match=message):
        baseline.find_additions(image.write_listing(f"-name '{changed_name}'"))


def test_file_older_than_baseline_is_neither_changed_nor_removable(image):
    baseline = Baseline(image.write_listing("-type d"), time.time() + 60)
    assert baseline.find_additions(image.write_listing()).paths == []
    (image.root / "unlisted").touch()
    with pytest.raises(DirtySlotError, match="unlisted' is not in the baseline"):
        baseline.find_additions(image.write_listing())


def test_truncated_listing_is_rejected(image):
    listing = image.write_listing()
    listing.names.write_bytes(listing.names.read_bytes()[:-1])
    with pytest.raises(DirtySlotError, match="truncated"):
        Baseline(listing, time.time())


def test_jvm_may_delete_image_performance_counters(image):
    image.listing.stats.write_bytes(b"//\n")
    image.listing.names.write_bytes(b"/tmp\0/tmp/hsperfdata_root\0/tmp/hsperfdata_root/91\0\0")
    baseline = Baseline(image.listing, time.time())
    image.listing.names.write_bytes(b"/tmp\0/tmp/hsperfdata_root\0\0")
    assert baseline.find_additions(image.listing).paths == []
