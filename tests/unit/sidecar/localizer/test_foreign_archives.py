"""Archives with the header fields that tools on Windows and macOS write."""

import gzip
import io
import lzma
import os
import random
import struct
import tarfile
import zipfile
import zlib

import pytest

from tests.support.archives import build_entry, build_raw_zip, build_tar, compress_deflate64
from tests.unit.sidecar.localizer.support import read_files

DOS, UNIX, DARWIN = 0, 3, 19
MTIME = 1_700_000_001
DATA = random.Random(1).randbytes(40_000) * 20 + bytes(3 << 20)  # repeats at a distance that only Deflate64 can encode


def build_field(field_id, data):
    return struct.pack("<HH", field_id, len(data)) + data


def build_unicode_path(raw_name, name):
    return build_field(0x7075, struct.pack("<BI", 1, zlib.crc32(raw_name)) + name.encode())


@pytest.fixture
def write_archive(volume):
    def write(data, name="a.zip"):
        (volume / name).write_bytes(data)
        return f"file:///data/{name}"

    return write


@pytest.mark.parametrize(
    ("raw_name", "fields", "expected"),
    [
        pytest.param("münchen/数据.csv".encode(), {}, "münchen/数据.csv", id="Finder"),
        pytest.param("mu\u0308nchen.csv".encode(), {"system": DARWIN}, "mu\u0308nchen.csv", id="decomposed"),
        pytest.param("__MACOSX/._é.csv".encode(), {}, "__MACOSX/._é.csv", id="AppleDouble"),
        pytest.param(b"m\xfcnchen.csv", {}, os.fsdecode(b"m\xfcnchen.csv"), id="Unix in Latin-1"),
        pytest.param(b"m\x81nchen.csv", {"system": DOS}, "münchen.csv", id="Explorer in code page 437"),
        pytest.param(b"s\xc6o-k\x9bbenhavn", {"system": DOS}, "são-københavn", id="Explorer in code page 850"),
        pytest.param("data\\数据.csv".encode(), {"system": DOS, "flags": 0x800}, "data/数据.csv", id="PowerShell"),
        pytest.param(b"a\\b", {"system": DARWIN}, "a\\b", id="backslash on macOS"),
        pytest.param(
            b"\x95\x5c.csv",
            {"system": DOS, "extra": build_unicode_path(b"\x95\x5c.csv", "表.csv")},
            "表.csv",
            id="7-Zip",
        ),
        pytest.param("é".encode(), {"extra": build_unicode_path(b"renamed", "old")}, "é", id="stale Unicode path"),
    ],
)
def test_zip_entry_names(slot, write_archive, raw_name, fields, expected):
    assert read_files(slot.localize_file(write_archive(build_raw_zip(raw_name, **fields)))) == {expected: b"ok"}


def test_a_pattern_matches_the_decoded_name(slot, write_archive):
    root = slot.localize_file(write_archive(build_raw_zip("lib/é.so".encode()), "a.jar"), pattern="lib/é.*")
    assert (root / "lib/é.so").read_bytes() == b"ok"


@pytest.mark.parametrize(
    ("raw_name", "attributes", "expected"), [(b"empty\\", 0, ["empty"]), (b"empty", 0x10, ["empty"]), (b"/", 0, [])]
)
def test_zip_directory_entries(slot, write_archive, raw_name, attributes, expected):
    root = slot.localize_file(write_archive(build_raw_zip(raw_name, b"", system=DOS, attributes=attributes)))
    assert [path.name for path in root.iterdir() if path.is_dir()] == os.listdir(root) == expected


@pytest.mark.parametrize(
    "extra",
    [
        pytest.param(build_field(0x5455, struct.pack("<BI", 3, MTIME)), id="Info-ZIP"),
        pytest.param(build_field(0x5855, struct.pack("<II", 5, MTIME)), id="ditto"),
        pytest.param(
            build_field(0x000A, struct.pack("<IHH3Q", 0, 1, 24, (MTIME + 11_644_473_600) * 10**7, 0, 0)), id="7-Zip"
        ),
    ],
)
def test_the_mtime_comes_from_an_extra_field(slot, write_archive, extra):
    assert (slot.localize_file(write_archive(build_raw_zip(b"a", extra=extra))) / "a").stat().st_mtime == MTIME


def test_deflate64_is_unpacked_and_verified(slot, write_archive):
    compressed = compress_deflate64(DATA)
    url = write_archive(build_raw_zip(b"a", DATA, method=9, compressed=compressed))
    assert read_files(slot.localize_file(url)) == {"a": DATA}
    url = write_archive(build_raw_zip(b"a", DATA, method=9, compressed=compressed, crc=1), "crc.zip")
    assert "Bad CRC-32 for file 'a'" in slot.get_error_message(url)
    url = write_archive(build_raw_zip(b"a", DATA, method=9, compressed=compressed[:1000]), "truncated.zip")
    assert "it ends within 'a'" in slot.get_error_message(url)


def test_an_unsupported_method_is_named(slot, write_archive):
    assert "'a' has the unsupported compression method 98" in slot.get_error_message(
        write_archive(build_raw_zip(b"a", method=98))
    )


def test_zip64(slot, write_archive, monkeypatch):
    buffer = io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(zipfile, "ZIP64_LIMIT", 0)
        with zipfile.ZipFile(buffer, "w") as archive:
            archive.writestr("a", b"ok")
    assert b"PK\6\6" in buffer.getvalue()
    assert read_files(slot.localize_file(write_archive(buffer.getvalue()))) == {"a": b"ok"}


@pytest.mark.parametrize("padding_size", [0, 4, 8, 10_000])
@pytest.mark.parametrize("compress", [gzip.compress, lzma.compress])
def test_a_padded_tar_from_bsdtar(slot, write_archive, compress, padding_size):
    attributes = {"LIBARCHIVE.xattr.com.apple.provenance": "AQIA", "SCHILY.xattr.com.apple.provenance": "\1\2\0\udcff"}
    archive = build_tar(
        build_entry("./", type=tarfile.DIRTYPE),
        build_entry("./._é", b"fork"),
        build_entry("./é", b"ok", pax_headers=attributes),
    )
    url = write_archive(compress(archive) + bytes(padding_size), "a.tar")
    assert read_files(slot.localize_file(url)) == {"._é": b"fork", "é": b"ok"}
