import pytest

from kyarn.sidecar.cleanup.scan_scope import (
    ProcessIdentity,
    parse_identity,
    parse_mounts,
    read_kyarn_image_writable_paths,
)

IMAGE_VOLUME = f"/var/lib/containerd/io.containerd.grpc.v1.cri/containers/{'a' * 64}/volumes/{'b' * 64}"
MOUNTS = [
    ("/", "/proc", "rw"),
    ("/", "/dev", "rw,nosuid"),
    ("/", "/dev/mqueue", "rw"),
    ("/pods/1/etc-hosts", "/etc/hosts", "rw"),
    ("/pods/1/volumes/kyarn-files", "/kyarn/files", "ro"),
    ("/pods/1/volumes/kyarn-work", "/kyarn/work", "rw"),
    ("/pods/1/volumes/injected", r"/mnt/shared\0401", "rw"),
    (IMAGE_VOLUME, "/var/lib/data", "rw,relatime"),
]


def build_mountinfo(root_options):
    mounts = [("/", "/", root_options), *MOUNTS]
    return "".join(f"1 0 8:1 {source} {path} {options} - ext4 /dev/sda rw\n" for source, path, options in mounts)


def test_only_private_mounts_are_listed():
    scope = parse_mounts(build_mountinfo("rw"), "/kyarn/work", [])
    assert scope.roots == ["/", "/dev", "/etc/hosts", "/kyarn/work", "/var/lib/data"]
    assert "/mnt/shared 1" in scope.excluded


def test_read_only_and_user_mounts_are_not_listed():
    scope = parse_mounts(build_mountinfo("ro,relatime"), "/kyarn/work", ["/dev", "/etc/hosts"])
    assert scope.roots == ["/kyarn/work", "/var/lib/data"]


@pytest.mark.parametrize(
    ("uid", "capabilities", "no_new_privileges", "has_sudo", "expected"),
    [
        (0, "00", 1, False, True),
        (1000, "00", 0, False, False),
        (1000, "400", 0, False, False),  # NET_BIND_SERVICE
        (1000, "02", 0, False, True),  # DAC_OVERRIDE
        (1000, "00", 0, True, True),
        (1000, "00", 1, True, False),
    ],
)
def test_user_who_can_bypass_permissions_is_privileged(uid, capabilities, no_new_privileges, has_sudo, expected):
    status = (
        f"Uid:\t{uid}\t{uid}\nGid:\t5\t5\nGroups:\t7 8\nCapEff:\t{capabilities}\nNoNewPrivs:\t{no_new_privileges}\n"
    )
    assert parse_identity(f"{status}CapBnd:\t00000000a80425fb\n", has_sudo=has_sudo) == (
        uid,
        {5, 7, 8},
        expected,
        False,
    )


def test_image_path_list_applies_only_to_default_user(tmp_path):
    (path := tmp_path / "paths").write_text("/tmp\n/home/kyarn\n")
    assert read_kyarn_image_writable_paths(path, ProcessIdentity(65532, frozenset({65532}), False)) == [
        "/tmp",
        "/home/kyarn",
    ]
    assert read_kyarn_image_writable_paths(path, ProcessIdentity(65532, frozenset({65532, 0}), False)) is None
