"""Reads one file over HTTP: decodes its Content-Encoding, and resumes it after a broken connection."""

import re
from collections.abc import Callable, Iterator

from urllib3 import BaseHTTPResponse
from urllib3.util import Url

from kyarn.sidecar.localizer.errors import RetriableDownloadError
from kyarn.sidecar.localizer.sources import CHUNK_BYTES, ReadStart, ReadStream, http_client
from kyarn.sidecar.localizer.sources.content_encoding import ContentDecoder, parse_codings, select_codings

CACHE_FORMAT = "decoded"
"""Part of a file's identity in the node cache, where sidecars of 0.1.0 store bodies without decoding them."""

_RANGE_NOT_SATISFIABLE = 416


class HttpTransfer:
    """A Range counts encoded bytes and the caller's offset counts decoded ones, so the decoder outlives a request."""

    def __init__(
        self,
        client: http_client.HttpDownloadClient,
        get_url: Callable[[], str],
        get_version: Callable[[BaseHTTPResponse, Url], str | None],
    ) -> None:
        self._client = client
        self._get_url = get_url
        self._get_version = get_version
        self._codings: list[str] = []
        self._decoder: ContentDecoder | None = None
        self._encoded_offset = self._decoded_offset = 0

    def read(self, offset: int) -> ReadStream:
        """Resumes at `offset` if the last read stopped there and the server supports ranges; else starts at 0."""
        if offset and offset == self._decoded_offset:
            try:
                yield from self._read_range(self._encoded_offset)
                return
            except http_client.HttpSourceError as error:
                if error.status != _RANGE_NOT_SATISFIABLE:
                    raise
        yield from self._read_range(0)

    def _read_range(self, range_start: int) -> ReadStream:
        url = self._get_url()
        with self._client.request("GET", url, range_start) as (response, final_url):
            codings = parse_codings(response.headers.get("Content-Encoding", ""))
            total_size = None
            if response.status == 206:
                content_range = re.fullmatch(r"bytes (\d+)-\d+/(\d+)", response.headers.get("Content-Range", ""))
                if not content_range or int(content_range[1]) != range_start or codings != self._codings:
                    raise http_client.HttpSourceError(
                        "the server sent a range that was not requested", _RANGE_NOT_SATISFIABLE, {}
                    )
                total_size = int(content_range[2])
            else:
                self._codings, self._decoder = codings, None
                self._encoded_offset = self._decoded_offset = 0
            yield ReadStart(self._decoded_offset, self._get_version(response, final_url))
            yield from self._decode_body(response, http_client.parse_http_url(url).path or "")
        if total_size is not None and self._encoded_offset != total_size:
            raise RetriableDownloadError("the server sent only a part of the file")
        if self._decoder and not self._decoder.eof:
            raise RetriableDownloadError(f"the body is truncated within its Content-Encoding: {', '.join(codings)}")

    def _decode_body(self, response: BaseHTTPResponse, url_path: str) -> Iterator[bytes]:
        while data := response.read(CHUNK_BYTES, decode_content=False):
            self._decoder = self._decoder or ContentDecoder(select_codings(self._codings, url_path, data))
            self._encoded_offset += len(data)
            for chunk in self._decoder.decode(data):
                self._decoded_offset += len(chunk)
                yield chunk
