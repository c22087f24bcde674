"""An IPC frame: a 4-byte length, followed by messages that each have a protobuf varint as their length prefix."""

import io

from google.protobuf import proto
from google.protobuf.message import DecodeError, Message


def pack_frame(*messages: Message) -> bytes:
    body = io.BytesIO()
    for message in messages:
        proto.serialize_length_prefixed(message, body)
    return body.tell().to_bytes(4) + body.getvalue()


class FrameReader:
    def __init__(self, body: bytes) -> None:
        """`body` is the frame without its 4-byte length."""
        self._body = io.BytesIO(body)

    def read_message[M: Message](self, message_class: type[M]) -> M:
        """Raises ValueError if the next message is absent, is malformed or lacks a required field."""
        try:
            message: M | None = proto.parse_length_prefixed(message_class, self._body)
        except DecodeError, OverflowError, ValueError:
            message = None
        if message is None or not message.IsInitialized():
            raise ValueError(f"a {message_class.__name__} is missing or malformed")
        return message
