"""Hadoop's Writable encodings. A vint is not a protobuf varint: its first byte holds the value, or the length."""


def encode_vint(value: int) -> bytes:
    if -112 <= value <= 127:
        return value.to_bytes(signed=True)
    base, magnitude = (-112, value) if value > 0 else (-120, ~value)
    size = (magnitude.bit_length() + 7) // 8
    return (base - size).to_bytes(signed=True) + magnitude.to_bytes(size)


def encode_text(value: bytes) -> bytes:
    return encode_vint(len(value)) + value


class WritableReader:
    """Each method raises ValueError if the data is truncated."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._position = 0

    def read_bytes(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._position:
            raise ValueError(f"the data is truncated at byte {self._position}")
        self._position += size
        return self._data[self._position - size : self._position]

    def read_vint(self) -> int:
        first_byte = int.from_bytes(self.read_bytes(1), signed=True)
        if first_byte >= -112:
            return first_byte
        return (
            int.from_bytes(self.read_bytes(-112 - first_byte))
            if first_byte >= -120
            else ~int.from_bytes(self.read_bytes(-120 - first_byte))
        )

    def read_text(self) -> bytes:
        return self.read_bytes(self.read_vint())
