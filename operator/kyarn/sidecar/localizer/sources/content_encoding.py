"""Decodes an HTTP body's Content-Encoding incrementally, in bounded memory."""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol
lazy import zlib
lazy from compression import zstd

lazy import brotli

from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.sources import CHUNK_BYTES

MAX_CODINGS = 5  # curl's limit
_ALIASES = {"x-gzip": "gzip", "x-compress": "compress"}
_FILE_SUFFIXES = {"gzip": (".gz", ".tgz", ".svgz"), "zstd": (".zst", ".zstd", ".tzst"), "br": (".br",)}
_MAGIC_NUMBERS = {"gzip": b"\x1f\x8b", "zstd": b"\x28\xb5\x2f\xfd"}


class _Decoder(Protocol):
    @property
    def eof(self) -> bool: ...

    def decode(self, data: bytes) -> Iterator[bytes]: ...


class _GzipDecoder:
    """Accepts several members, and zero padding after the last, as gzip does."""

    def __init__(self) -> None:
        self._stream = zlib.decompressobj(zlib.MAX_WBITS | 16)

    @property
    def eof(self) -> bool:
        return self._stream.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self.eof:
                if not (data := data.lstrip(b"\0")):
                    return
                self._stream = zlib.decompressobj(zlib.MAX_WBITS | 16)
            yield from _inflate(self._stream, data)
            data = self._stream.unused_data


class _DeflateDecoder:
    """RFC 9110 specifies a zlib header. Some servers omit it, and curl accepts both forms."""

    def __init__(self) -> None:
        self._header = b""
        self._stream: zlib._Decompress | None = None

    @property
    def eof(self) -> bool:
        return self._stream is not None and self._stream.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        if self._stream is None:
            data = self._header = self._header + data
            if len(data) < 2:
                return
            has_header = data[0] & 0x0F == zlib.DEFLATED and int.from_bytes(data[:2]) % 31 == 0
            self._stream = zlib.decompressobj(zlib.MAX_WBITS if has_header else -zlib.MAX_WBITS)
        yield from _inflate(self._stream, data)
        if self._stream.unused_data:
            raise ValueError("data follows the end of the stream")


def _inflate(stream: zlib._Decompress, data: bytes) -> Iterator[bytes]:
    while output := stream.decompress(data, CHUNK_BYTES):
        yield output
        if stream.eof:
            return
        data = stream.unconsumed_tail


class _ZstdDecoder:
    def __init__(self) -> None:
        self._stream = zstd.ZstdDecompressor()

    @property
    def eof(self) -> bool:
        return self._stream.eof

    def decode(self, data: bytes) -> Iterator[bytes]:
        while data:
            if self.eof:  # the next frame
                self._stream = zstd.ZstdDecompressor()
            yield self._stream.decompress(data, CHUNK_BYTES)
            while not (self._stream.eof or self._stream.needs_input):
                yield self._stream.decompress(b"", CHUNK_BYTES)
            data = self._stream.unused_data


class _BrotliDecoder:
    def __init__(self) -> None:
        self._stream = brotli.Decompressor()

    @property
    def eof(self) -> bool:
        return bool(self._stream.is_finished())

    def decode(self, data: bytes) -> Iterator[bytes]:
        try:
            while output := self._stream.process(data, output_buffer_limit=CHUNK_BYTES):
                yield output
                if self.eof:
                    return
                data = b""
        except brotli.error as error:
            raise ValueError(error) from error


_DECODERS: dict[str, Callable[[], _Decoder]] = {
    "gzip": _GzipDecoder,
    "deflate": _DeflateDecoder,
    "zstd": _ZstdDecoder,
    "br": _BrotliDecoder,
}


def parse_codings(header: str) -> list[str]:
    """The compression codings of a Content-Encoding header, in the order in which they were applied.

    Other values are ignored, as by browsers: object stores return whatever an uploader set, such as `UTF-8` or
    `aws-chunked`, with a body that is not encoded.
    """
    names = [_ALIASES.get(name, name) for name in header.lower().replace(",", " ").split()]
    if "compress" in names:
        raise LocalizationError("Content-Encoding: compress is not supported; gzip, deflate, br and zstd are")
    codings = [name for name in names if name in _DECODERS]
    if len(codings) > MAX_CODINGS:
        raise LocalizationError(f"Content-Encoding lists more than {MAX_CODINGS} codings")
    return codings


def select_codings(codings: list[str], url_path: str, first_chunk: bytes) -> list[str]:
    """The codings to remove, so that the file has the format that its suffix indicates.

    Apache's AddEncoding and many S3 uploaders label `data.csv.gz` as gzip-encoded. That file stays compressed, as with
    curl and wget, unless the server has compressed it a second time.
    """
    if not codings or not url_path.lower().endswith(_FILE_SUFFIXES.get(codings[0], ())):
        return codings
    magic_number = _MAGIC_NUMBERS.get(codings[0])
    if magic_number and next(ContentDecoder(codings).decode(first_chunk), b"").startswith(magic_number):
        return codings
    return codings[1:]


class ContentDecoder:
    """Removes `codings` from the chunks of one body. With no codings, the chunks pass unchanged."""

    def __init__(self, codings: Sequence[str]) -> None:
        self._codings = codings
        self._decoders = [_DECODERS[coding]() for coding in reversed(codings)]

    @property
    def eof(self) -> bool:
        return all(decoder.eof for decoder in self._decoders)

    def decode(self, data: bytes) -> Iterator[bytes]:
        try:
            yield from self._decode_layer(0, data)
        except (ValueError, zlib.error, zstd.ZstdError) as error:
            header = ", ".join(self._codings)
            raise LocalizationError(f"the body is not valid for its Content-Encoding: {header} ({error})") from None

    def _decode_layer(self, index: int, data: bytes) -> Iterator[bytes]:
        if not data:
            return
        if index == len(self._decoders):
            yield data
            return
        for output in self._decoders[index].decode(data):
            yield from self._decode_layer(index + 1, output)
