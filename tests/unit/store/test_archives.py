"""Links, empty directories and special files in $KYARN_OUTPUT_DIR."""

import os
import random
import socket
import threading

import pytest

from kyarn.sidecar.output_upload import upload_outputs
from tests.support.archives import build_entry, build_symlink, build_tar
from tests.support.servers.store import APPLICATION_UID
from tests.unit.sidecar.localizer.support import LocalizerHarness


class Pod:
    """`main` sees the work volume at the sidecar's path, and a volume at /data. Only the sidecar sees `private`."""

    def __init__(self, root, store):
        self.store = store
        self.outputs, self.work = root / "work/out/container", root / "work/run/container"
        self.volume, self.private = root / "volumes/0", root / "private"
        for directory in self.outputs, self.work, self.volume, self.private:
            directory.mkdir(parents=True)
        (self.private / "token").write_text("secret")
        self._volumes = {str(root / "work"): str(root / "work"), "/data": str(self.volume)}

    def upload(self):
        upload_outputs(
            self.store.create_endpoint(), self.outputs, key="a/0", cancelled=threading.Event(), volumes=self._volumes
        )


@pytest.fixture
def pod(tmp_path, store):
    return Pod(tmp_path / "pod", store)


@pytest.fixture(params=["kyarn get", "dependent task"])
def download(request, store, tmp_path):
    def download():
        if request.param == "dependent task":
            return LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).localize_file(
                "kyarn://outputs/a/0"
            )
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results", "a/0")
        return tmp_path / "results"

    return download


def describe_tree(root):
    """A file's bytes, a link's target as text, or None for an empty directory."""
    described = {}
    for path in root.rglob("*"):
        name = str(path.relative_to(root))
        if path.is_symlink():
            described[name] = os.readlink(path)
        elif path.is_file():
            described[name] = path.read_bytes()
        elif not any(path.iterdir()):
            described[name] = None
    return described


def put_archive(store, data):
    with store.create_endpoint().request("PUT", "/v1/applications/self/outputs?key=a", body=data):
        pass


def test_links_inside_the_outputs_and_empty_directories_are_kept(pod, download):
    odd_name = os.fsdecode(b"caf\xe9 \n\\" + b"x" * 200)
    (pod.outputs / "runs/rejected").mkdir(parents=True)
    (pod.outputs / "epoch-9.pt").write_bytes(b"weights")
    (pod.outputs / "hard.pt").hardlink_to(pod.outputs / "epoch-9.pt")
    (pod.outputs / odd_name).write_bytes(b"odd")
    links = {"best.pt": "epoch-9.pt", "runs/up": "..", "dangling": "missing", "loop": "loop", "odd": odd_name}
    for name, target in links.items():
        (pod.outputs / name).symlink_to(target)
    expected = describe_tree(pod.outputs)
    pod.upload()
    assert describe_tree(download()) == expected


def test_an_absolute_or_indirect_link_into_the_outputs_becomes_relative(pod, download):
    (pod.outputs / "runs").mkdir()
    (pod.outputs / "model").write_bytes(b"weights")
    (pod.outputs / "runs/absolute").symlink_to(pod.outputs / "model")
    (pod.outputs / "indirect").symlink_to("../container/runs/../model")
    (pod.outputs / "root").symlink_to(pod.outputs)
    pod.upload()
    expected = {"model": b"weights", "runs/absolute": "../model", "indirect": "model", "root": "."}
    assert describe_tree(download()) == expected


def test_links_to_the_work_directory_and_to_volumes_are_followed(pod, download):
    (pod.volume / "config/empty").mkdir(parents=True)
    (pod.volume / "config/train.yaml").write_bytes(b"rate: 0.1")
    (pod.volume / "config/default.yaml").symlink_to("train.yaml")
    (pod.volume / "config/absolute.yaml").symlink_to("/data/config/train.yaml")
    (pod.volume / "config/shared.yaml").symlink_to("../shared.yaml")
    (pod.volume / "shared.yaml").write_bytes(b"shared")
    (pod.work / "config").symlink_to("/data/config")
    (pod.work / "metrics").write_bytes(b"0.9")
    (pod.outputs / "config").symlink_to(pod.work / "config")
    (pod.outputs / "metrics").symlink_to("../../run/container/metrics")
    pod.upload()
    assert describe_tree(download()) == {
        "config/train.yaml": b"rate: 0.1",
        "config/default.yaml": "train.yaml",
        "config/absolute.yaml": "train.yaml",
        "config/shared.yaml": b"shared",
        "config/empty": None,
        "metrics": b"0.9",
    }


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("{private}/token", "outside the volumes"),
        ("../../../private/token", "outside the volumes"),
        ("/data/../../private/token", "outside the volumes"),
        ("{volume}", "outside the volumes"),
        ("/data/missing", "No such file"),
        ("{outputs}/link", "too many symbolic links"),
        ("..", "contains the link"),
    ],
)
def test_an_unresolvable_link_is_named_in_the_error(pod, store, target, cause):
    (pod.outputs / "link").symlink_to(target.format(**vars(pod)))
    with pytest.raises(OSError, match=f"the link 'link' .*{cause}"):
        pod.upload()
    assert store.create_client().outputs(APPLICATION_UID) == []


def test_special_files_are_named_in_the_error(pod, monkeypatch):
    os.mkfifo(pod.outputs / "pipe")
    with pytest.raises(OSError, match="'pipe' is a FIFO"):
        pod.upload()
    monkeypatch.chdir(pod.outputs)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("control")
    with pytest.raises(OSError, match="'control' is a socket"):
        pod.upload()


def test_an_output_directory_that_was_replaced_by_a_link_is_followed_like_any_link(pod, store):
    (pod.work / "result").write_bytes(b"1")
    pod.outputs.rmdir()
    pod.outputs.symlink_to(pod.work)
    pod.upload()
    assert store.create_client().read_output(APPLICATION_UID, "a/0", "result") == b"1"
    pod.outputs.unlink()
    pod.outputs.symlink_to(pod.private)
    with pytest.raises(OSError, match=r"KYARN_OUTPUT_DIR cannot be read: .* outside the volumes"):
        pod.upload()


def test_a_rerun_with_no_outputs_deletes_the_earlier_ones(pod, store):
    (pod.outputs / "result").write_bytes(b"1")
    pod.upload()
    (pod.outputs / "result").unlink()
    pod.outputs.rmdir()
    pod.upload()
    assert store.create_client().outputs(APPLICATION_UID) == []


def test_read_output_follows_links(store):
    links = build_symlink("latest", "runs/9"), build_symlink("best", "latest/model"), build_symlink("loop", "loop")
    put_archive(store, build_tar(*links, build_entry("runs/9/model", b"weights")))
    assert store.create_client().read_output(APPLICATION_UID, "a", "best") == b"weights"
    with pytest.raises(FileNotFoundError):
        store.create_client().read_output(APPLICATION_UID, "a", "loop")


@pytest.mark.parametrize("target", ["/etc", "../..", "up/..", "up/../x"])
def test_a_download_rejects_a_link_that_leaves_the_outputs(store, tmp_path, target):
    put_archive(store, build_tar(build_symlink("d/up", ".."), build_symlink("d/link", target)))
    with pytest.raises(OSError, match="'d/link', which is not a plain file"):
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results", "a")


def test_a_download_replaces_a_link_instead_of_writing_through_it(store, tmp_path):
    put_archive(store, build_tar(build_entry("v1/model", b"old"), build_symlink("latest", "v1")))
    store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results", "a")
    put_archive(store, build_tar(build_entry("latest/model", b"new")))
    store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results", "a")
    assert describe_tree(tmp_path / "results") == {"v1/model": b"old", "latest/model": b"new"}


@pytest.mark.parametrize("size", [700, 1536, 1600])
def test_a_truncated_archive_in_storage_is_an_error_that_is_not_retried(store, tmp_path, size):
    put_archive(store, build_tar(build_entry("first", bytes(1000)), build_entry("second", b"2"))[:size])
    with pytest.raises(OSError, match="outputs of a are damaged"):
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / "results")
    message = LocalizerHarness(tmp_path / "slot", store=store.create_endpoint()).get_error_message("kyarn://outputs/a")
    assert "outputs of a are damaged" in message
    assert store.requests.count(("POST", "/v1/applications/self/outputs/read")) == 1


def read_through_links(root, depth=4):
    """What a program sees under `root`: a file's bytes, a directory's entries, or None for a broken link."""
    if root.is_dir():
        return {path.name: read_through_links(path, depth - 1) for path in root.iterdir()} if depth else {}
    return root.read_bytes() if root.exists() else None


def test_random_trees_of_links_read_the_same_after_a_download(store, tmp_path):
    errors = []
    for seed in range(60):
        generator, pod = random.Random(seed), Pod(tmp_path / f"pod{seed}", store)
        directories = [pod.outputs, pod.outputs / "a", pod.outputs / "a/b", pod.work / "c", pod.work / "c/d"]
        for directory in directories:
            directory.mkdir(exist_ok=True)
            (directory / "file").write_text(str(directory))
        targets = [*directories, *(directory / "file" for directory in directories)]
        for index in range(6):
            link, target = generator.choice(directories) / f"link{index}", generator.choice(targets)
            link.symlink_to(generator.choice([target, os.path.relpath(target, link.parent)]))
            targets += [link, link / "file"] if link.is_dir() else [link]
        try:
            pod.upload()
        except OSError as error:
            errors.append(str(error))
            continue
        store.create_client().download_outputs(APPLICATION_UID, tmp_path / f"results{seed}", "a/0")
        assert read_through_links(tmp_path / f"results{seed}") == read_through_links(pod.outputs), seed
    assert len(errors) < 10 and all("contains the link" in error for error in errors), errors
