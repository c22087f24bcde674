from types import SimpleNamespace

import aiohttp
import pytest

from kyarn.client.errors import Unavailable
from kyarn.store.models import LogFile, Piece, StoredContainer
from tests.unit.gateway.fakes import build_numbered_application
from tests.unit.gateway.web.constants import CONTAINER


async def test_logs_support_ranges_mark_gaps_and_abort_on_a_store_error(send_request, client, watches):
    files = LogFile("stdout", 15, 5), LogFile("broken", 9, 0)
    stored = StoredContainer(CONTAINER, 1, True, None, "worker", "slot", 0, 1, 0, "", files)

    def read_logs(uid, selection, **_):
        (file,) = selection.files
        yield Piece(stored, file, 0, b"01234")
        if file == "broken":
            raise Unavailable("the store is down")
        yield Piece(stored, file, 10, b"abcde", lost=5)

    client.store = lambda: SimpleNamespace(containers=lambda *_: [stored], logs=read_logs)
    watches.send_event("applications", "ADDED", build_numbered_application(1))
    base = f"/node/containerlogs/{CONTAINER}/user"
    assert (await send_request(f"{base}/stdout")).text == "01234\n[kyarn: 5 bytes were not stored]\nabcde"
    assert (await send_request(f"{base}/stdout?start=11&end=13")).text == "bc"
    assert (await send_request(f"{base}/stdout?start=1&end=3")).text == "12"
    assert (await send_request(f"{base}/stdout?start=x")).status == 400
    assert (await send_request(f"{base}/absent")).status == 404
    with pytest.raises(aiohttp.ClientError):
        await send_request(f"{base}/broken")
