"""The formats of MapReduce's shuffle: the job token, the map output index, and the request and response headers."""

import base64
import hmac
import re
import struct
import zlib
from typing import NamedTuple

from kyarn.hadoop.writable import WritableReader, encode_text, encode_vint

SERVICE = "mapreduce_shuffle"
PORT = 13562
JOB_TOKEN_HEADER = "X-Kyarn-Job-Token"
VERSION_HEADERS = {"name": "mapreduce", "version": "1.0.0"}
JOB_ID_PATTERN = r"job_[0-9]{1,19}_[0-9]{1,10}"
MAP_ID_PATTERN = r"attempt_[0-9]{1,19}_[0-9]{1,10}_m_[0-9]{1,10}_[0-9]{1,10}"
MAX_SECRET_BYTES = 64
MAX_REDUCERS = 1_000_000

INDEX_RECORD = struct.Struct(">3Q")
"""Locates one reducer's partition in a map output: (offset, uncompressed length, stored length)."""
_CHECKSUM = struct.Struct(">Q")
MAX_INDEX_BYTES = MAX_REDUCERS * INDEX_RECORD.size + _CHECKSUM.size


class JobToken(NamedTuple):
    id: str
    secret: bytes

    @classmethod
    def parse(cls, token: bytes) -> JobToken:
        """Parses a launch context's service data. Raises ValueError if `token` is not a job token."""
        reader = WritableReader(token)
        job = cls(WritableReader(reader.read_text()).read_text().decode(errors="replace"), reader.read_text())
        if not re.fullmatch(JOB_ID_PATTERN, job.id) or not 0 < len(job.secret) <= MAX_SECRET_BYTES:
            raise ValueError("it names no job, or has no usable secret")
        return job

    def sign(self, message: str) -> str:
        return base64.b64encode(hmac.digest(self.secret, message.encode(errors="replace"), "sha1")).decode()


def extract_index_records(index: bytes) -> bytes | None:
    """Returns the records of a file.out.index, or None if the file is incomplete."""
    records = index[: -_CHECKSUM.size]
    is_complete = len(records) % INDEX_RECORD.size == 0 and index[-_CHECKSUM.size :] == _CHECKSUM.pack(
        zlib.crc32(records)
    )
    return records if is_complete else None


def encode_partition_header(map_id: str, reducer: int, *, stored_length: int, raw_length: int) -> bytes:
    return encode_text(map_id.encode()) + encode_vint(stored_length) + encode_vint(raw_length) + encode_vint(reducer)
