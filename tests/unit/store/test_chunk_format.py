import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kyarn.store import chunk_format
from kyarn.store.chunk_format import zstd
from tests.support.servers.store import build_chunk, format_container_id


def read_bytes_by_offset(data):
    body = chunk_format.read_body(data)
    bytes_by_offset = {}
    for container, name, offset, length, position in chunk_format.iter_segments(chunk_format.read_header(data)):
        bytes_by_offset |= {(container, name, offset + i): body[position + i] for i in range(length)}
    return bytes_by_offset


def test_any_zstd_reader_turns_a_chunk_into_its_log_bytes():
    assert zstd.decompress(build_chunk((1, "stdout", 0, b"one\n"), (2, "stderr", 0, b"two\n"))) == b"one\ntwo\n"


def test_a_chunk_laid_out_as_the_documentation_says_is_read(store):
    header = zstd.compress(
        b'{"node": "n", "containers": [{"id": "%s", "master": true, "label": null, "started": 1.5, "future": 1,'
        b' "files": {"stdout": 9}}], "segments": [["%s", "stdout", 3, 6]]}' % ((format_container_id(1).encode(),) * 2)
    )
    prefix = b"\x5b\x2a\x4d\x18" + struct.pack("<I", 8 + len(header)) + b"KYLG\x01\0\0\0"
    store.put_chunk(0, prefix + header + zstd.compress(b"hello\n"))
    assert [(piece.lost, piece.data) for piece in store.create_client().logs("app-uid")] == [(3, b"hello\n")]


def test_an_unsupported_version_is_in_the_error():
    data = bytearray(build_chunk((1, "stdout", 0, b"x")))
    data[12] = 2
    with pytest.raises(chunk_format.CorruptChunkError, match="version 2"):
        chunk_format.read_header(bytes(data))


WRITES = st.tuples(st.integers(1, 3), st.sampled_from("ab"), st.integers(0, 1), st.binary(max_size=5))


@given(st.lists(st.lists(WRITES, min_size=1, max_size=4), min_size=1, max_size=6))
def test_merging_preserves_data_and_file_sizes(batches):
    sizes, parts = {}, []
    for batch in batches:
        writes = []
        for number, name, gap, data in batch:
            offset = sizes.get((format_container_id(number), name), 0) + gap
            sizes[format_container_id(number), name] = offset + len(data)
            writes.append((number, name, offset, data))
        parts.append(build_chunk(*writes))
    merged = chunk_format.merge_chunks(parts)
    assert read_bytes_by_offset(merged) == {
        key: byte for part in parts for key, byte in read_bytes_by_offset(part).items()
    }
    records = chunk_format.read_header(merged)["containers"]
    assert {(record["id"], name): size for record in records for name, size in record["files"].items()} == sizes


@pytest.mark.parametrize("name", ["\x01" * 255, "\U0001f600" * 2000, "x"])
def test_a_full_header_is_within_the_limit(name):
    builder = chunk_format.ChunkBuilder("node")
    number = 0
    while not builder.is_full:
        number += 1
        builder.set_container(
            {"id": format_container_id(number), "label": "x" * 128, "ended": 1.0, "diagnostics": name}
        )
        builder.add_data(format_container_id(number), name, 0, b"x")
    assert len(chunk_format.read_header(builder.build())["containers"]) == number
