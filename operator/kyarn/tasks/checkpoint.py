"""The checkpoint from which the next attempt resumes: each instance's state, and the failures to report.

The first line has the failures as packed JSON. Each other line is a task's name, a space and its packed states.

States compress to about two bits each at worst, so 100,000 instances fit however they ended. If a larger application's
do not, the longest records are truncated, and the instances past the truncation would run again.
"""

import binascii
import json
import zlib
from collections.abc import Mapping
from typing import NamedTuple

from kyarn.client.amrm.application_master import MAX_CHECKPOINT_BYTES
from kyarn.client.amrm.messages import Json

# Kept from the end of a failure's diagnostics, which has the tail of stderr.
_MAX_DIAGNOSTICS_CHARACTERS = 200


class Checkpoint(NamedTuple):
    instance_states: Mapping[str, bytes]
    failures: list[Json]


def pack_bytes(data: bytes | bytearray) -> str:
    return binascii.b2a_base64(zlib.compress(data), newline=False).decode()


def _unpack_bytes(text: str) -> bytes:
    """A truncated stream gives a prefix of the data."""
    return zlib.decompressobj().decompress(binascii.a2b_base64(text))


def serialize_checkpoint(packed_states: Mapping[str, str], failures: list[Json]) -> str:
    """`packed_states` has each task's instance states, as `pack_bytes` returns them."""
    truncated_failures = [
        {**failure, "diagnostics": failure["diagnostics"][-_MAX_DIAGNOSTICS_CHARACTERS:]} for failure in failures
    ]
    lines = [pack_bytes(json.dumps(truncated_failures).encode())]
    remaining_characters = MAX_CHECKPOINT_BYTES - len(lines[0])
    for name, text in sorted(packed_states.items(), key=lambda item: len(item[1])):
        # Base64 decodes in groups of four characters.
        length = (remaining_characters - len(f"\n{name} ")) // 4 * 4
        if length > 0:
            lines.append(f"{name} {text[:length]}")
            remaining_characters -= len(lines[-1]) + 1
    return "\n".join(lines)


def parse_checkpoint(text: str | None) -> Checkpoint:
    if not text:
        return Checkpoint({}, [])
    failures_line, *lines = text.split("\n")
    states = {name: _unpack_bytes(packed) for name, packed in map(str.split, lines)}
    failures = json.loads(_unpack_bytes(failures_line))
    return Checkpoint(
        states, [failure for failure in failures if failure["index"] < len(states.get(failure["task"], b""))]
    )
