"""kyarn://uploads/<sha256>[/<file name>] and kyarn://outputs/<label prefix>, from kyarn's own store."""

import contextlib
import hashlib
import re
from collections.abc import Generator, Iterator
from typing import IO

from kyarn.endpoint import HttpError
from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import split_url
from kyarn.sidecar.localizer.sources import (
    CHUNK_BYTES,
    ReadStart,
    ReadStream,
    SourceContext,
    SourceFile,
    StreamedDirectory,
    Symlink,
)
from kyarn.store.archives import CorruptArchiveError
from kyarn.store.client import SELF, StoreClient


def find(url: str, context: SourceContext) -> SourceFile | StreamedDirectory:
    if context.store is None:
        raise LocalizationError("this installation of kyarn has no store")
    client = StoreClient(context.store)
    _, kind, path = split_url(url)
    with _translate_errors():
        if kind == "outputs":
            return _find_outputs(client, path.strip("/"))
        if kind == "uploads" and (digest := re.match(r"/([0-9a-f]{64})(/|$)", path.lower())):
            return _find_upload(client, digest[1])
    raise LocalizationError("it is neither kyarn://uploads/<sha256>/<file name> nor kyarn://outputs/<label>")


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except HttpError as error:
        # A 401 is retried, because a token is briefly rejected while it is being replaced.
        is_retriable = error.status >= 500 or error.status in (401, 408, 429)
        raise (RetriableDownloadError if is_retriable else LocalizationError)(f"the store answered: {error}") from None
    except CorruptArchiveError as error:
        raise LocalizationError(str(error)) from None
    except OSError as error:
        raise RetriableDownloadError(f"reading from the store failed: {error}") from None


def _find_upload(client: StoreClient, digest: str) -> SourceFile:
    size = client.upload_size(digest)
    if size is None:
        raise LocalizationError("the store has no such upload; it may have expired")

    def read(_offset: int) -> ReadStream:
        yield ReadStart(0, digest)
        with _translate_errors():
            yield from client.get_upload(digest)

    return SourceFile("upload", digest, size, read)


def _find_outputs(client: StoreClient, prefix: str) -> StreamedDirectory:
    """Containers that wrote nothing have no outputs, so a prefix without a match yields an empty directory."""

    def iter_chunks(content: IO[bytes]) -> Iterator[bytes]:
        with _translate_errors():
            while chunk := content.read(CHUNK_BYTES):
                yield chunk

    def iter_entries() -> Generator[tuple[str, int, Iterator[bytes] | Symlink | None]]:
        with _translate_errors():
            for entry in client.read_entries(SELF, [output.key for output in outputs]):
                name = f"{entry.key[len(prefix) :]}/{entry.name}".lstrip("/")
                if entry.content is not None:
                    yield name, entry.mode, iter_chunks(entry.content)
                else:
                    yield name, entry.mode, None if entry.link_target is None else Symlink(entry.link_target)

    outputs = client.outputs(SELF, prefix)
    return StreamedDirectory(hashlib.sha256(ascii(outputs).encode()).hexdigest(), iter_entries)
