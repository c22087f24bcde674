"""Hadoop's token file format, which a launch context also uses for its tokens."""

from typing import NamedTuple, Self

from kyarn.hadoop import writable
lazy from kyarn.hadoop import frames, messages  # only for version 1, which sidecars never receive

MAGIC = b"HDTS"
GATEWAY_KIND = b"RM_DELEGATION_TOKEN"
GATEWAY_RENEWER = "kyarn-gateway"
"""The renewer in the identifier of a gateway's token."""


class Token(NamedTuple):
    identifier: bytes
    password: bytes
    kind: bytes
    service: bytes = b""

    @property
    def is_gateway_token(self) -> bool:
        return self.kind == GATEWAY_KIND and GATEWAY_RENEWER.encode() in self.identifier


class Credentials(NamedTuple):
    """Both dictionaries are keyed by alias."""

    tokens: dict[bytes, Token]
    secrets: dict[bytes, bytes]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises ValueError if `data` is malformed. The message never includes `data`, which is secret."""
        if not data:
            return cls({}, {})
        if data[:5] == MAGIC + b"\1":
            return cls._parse_protobuf(data[5:])
        if data[:5] != MAGIC + b"\0":
            raise ValueError("these are not Hadoop credentials of version 0 or 1")
        reader = writable.WritableReader(data[5:])
        # The counts are untrusted, but the reader raises at the end of the data, so a large count costs nothing.
        tokens = {
            reader.read_text(): Token(*[reader.read_text() for _ in Token._fields]) for _ in range(reader.read_vint())
        }
        return cls(tokens, {reader.read_text(): reader.read_text() for _ in range(reader.read_vint())})

    @classmethod
    def _parse_protobuf(cls, data: bytes) -> Self:
        def to_bytes(text: str | bytes) -> bytes:
            # protobuf returns bytes for a string field that is not valid UTF-8.
            return text if isinstance(text, bytes) else text.encode()

        message = frames.FrameReader(data).read_message(messages.Credentials)
        tokens = {
            to_bytes(entry.alias): Token(
                entry.token.identifier, entry.token.password, to_bytes(entry.token.kind), to_bytes(entry.token.service)
            )
            for entry in message.tokens
        }
        return cls(tokens, {to_bytes(entry.alias): entry.secret for entry in message.secrets})

    def serialize(self) -> bytes:
        """Writes format version 0, which every Hadoop release can read."""
        parts = [MAGIC, b"\0", writable.encode_vint(len(self.tokens))]
        parts += [writable.encode_text(part) for alias, token in self.tokens.items() for part in (alias, *token)]
        parts.append(writable.encode_vint(len(self.secrets)))
        parts += [writable.encode_text(part) for pair in self.secrets.items() for part in pair]
        return b"".join(parts)

    def merge(self, other: Credentials) -> Credentials:
        return Credentials(self.tokens | other.tokens, self.secrets | other.secrets)

    def drop_gateway_tokens(self) -> Credentials:
        """Clients copy all of the user's tokens into a launch context, but a container must not be able to submit."""
        tokens = {alias: token for alias, token in self.tokens.items() if not token.is_gateway_token}
        return Credentials(tokens, self.secrets)
