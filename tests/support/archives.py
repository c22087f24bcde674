"""Builds tar and zip archives in memory. An entry is a pair of a TarInfo and the file's contents."""

import hashlib
import io
import struct
import tarfile
import zipfile
import zlib

import inflate64

UNIX = 3
"""The zip format's code for the system that created an entry."""


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


def build_entry(name, data=b"", **fields):
    """`fields` are attributes of TarInfo."""
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def build_symlink(name, target):
    return build_entry(name, type=tarfile.SYMTYPE, linkname=target)


def build_hardlink(name, target):
    return build_entry(name, type=tarfile.LNKTYPE, linkname=target)


def build_tar(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def build_zip(*entries, system=UNIX):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for info, data in entries:
            member = zipfile.ZipInfo(info.name + "/" * info.isdir())
            member.create_system = system
            member.external_attr = (info.mode | (0o120000 if info.issym() else 0o100000)) << 16
            archive.writestr(member, info.linkname or data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def build_raw_zip(
    name, data=b"ok", *, system=UNIX, flags=0, attributes=0, extra=b"", method=0, compressed=None, crc=None
):
    """Returns a zip of one entry, written by hand because zipfile cannot write arbitrary name bytes or methods."""
    compressed = data if compressed is None else compressed
    crc = zlib.crc32(data) if crc is None else crc
    fields = struct.pack("<5H3I2H", 21, flags, method, 0, 33, crc, len(compressed), len(data), len(name), len(extra))
    local = b"PK\3\4" + fields + name + extra + compressed
    central = b"PK\1\2" + bytes([21, system]) + fields + struct.pack("<3H2I", 0, 0, 0, attributes, 0) + name + extra
    return local + central + b"PK\5\6" + struct.pack("<4H2IH", 0, 0, 1, 1, len(central), len(local), 0)


def compress_deflate64(data):
    deflater = inflate64.Deflater()
    return deflater.deflate(data) + deflater.flush()
