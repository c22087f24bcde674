import errno
import hashlib
import io
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from kyarn.endpoint import HttpError
from tests.support.harness import wait_until
from tests.support.servers.store import StoreServer


@pytest.mark.parametrize("size", [0, 5, (17 << 20) + 1])
def test_an_upload_round_trips_and_is_sent_once(any_store, size):
    data, client, block_sizes = random.Random(size).randbytes(size), any_store.create_client("write"), []
    sha256 = client.put_upload(io.BytesIO(data), block_sizes.append)
    assert sha256 == hashlib.sha256(data).hexdigest()
    any_store.restart()
    assert client.put_upload(data, block_sizes.append) == sha256
    assert sum(block_sizes) == size
    assert b"".join(client.get_upload(sha256)) == data
    client.delete_upload(sha256)
    assert (client.upload_size(sha256), client.usage()[0]) == (None, 0)
    with pytest.raises(HttpError, match="never sent, or has expired"):
        list(client.get_upload(sha256))


@pytest.mark.parametrize("size", [0, 5, 17 << 20])
def test_an_upload_with_a_wrong_digest_is_not_stored(any_store, tmp_path, size):
    request = any_store.create_endpoint("write").request("PUT", f"/v1/uploads/{'0' * 64}", body=bytes(size))
    with pytest.raises(HttpError, match=hashlib.sha256(bytes(size)).hexdigest()), request:
        pass
    assert (any_store.list_keys(), any_store.create_client().usage()[0]) == ([], 0)
    wait_until(lambda: not any(path.is_file() for path in tmp_path.rglob("*")), "the partial file to be deleted")


def test_an_interrupted_upload_refunds_its_quota(any_store):
    client = any_store.create_client("write")

    def interrupt(_):
        wait_until(lambda: client.usage()[0], "the quota to be reserved")
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        client.put_upload(bytes(20 << 20), interrupt)
    wait_until(lambda: client.usage()[0] == 0, "the quota to be refunded")
    assert any_store.list_keys() == []


def test_the_quota_holds_against_parallel_uploads_and_across_a_restart(any_store):
    any_store.quota = 7 << 20
    any_store.restart()
    client = any_store.create_client("write")

    def upload(byte):
        try:
            return client.put_upload(bytes([byte]) * (2 << 20)) and 204
        except HttpError as error:
            return error.status

    with ThreadPoolExecutor(6) as pool:
        assert sorted(pool.map(upload, range(6))) == [204] * 3 + [507] * 3
    any_store.restart()
    with pytest.raises(HttpError, match=r"quota .* 6,291,456 of 7,340,032"):
        client.put_upload(b"x" * (2 << 20))
    assert any_store.create_client("write", ns="other").put_upload(b"x" * (2 << 20))


def test_staged_files_are_removed_at_startup(store, tmp_path):
    store.create_client("write").put_upload(b"whole")
    staged = tmp_path / "store/v1/ns-uid/uploads" / f"{'0' * 64}#1"
    staged.write_bytes(b"half")
    store.restart()
    assert (staged.exists(), len(store.list_keys())) == (False, 1)


def test_unreachable_storage_is_a_503_that_names_no_bucket(s3, monkeypatch):
    for name, value in {**s3.env, "AWS_SECRET_ACCESS_KEY": "wrong"}.items():
        monkeypatch.setenv(name, value)
    with StoreServer(f"s3://{s3.bucket}/x") as store, pytest.raises(HttpError) as raised:
        store.create_client().usage()
    assert raised.value.status == 503
    assert s3.bucket not in raised.value.message


def test_a_full_volume_is_a_507(store, monkeypatch):
    async def write_to_full_device(_key, content):
        Path("/dev/full").write_bytes(content)

    monkeypatch.setattr(store.objects, "put", write_to_full_device)
    with pytest.raises(HttpError, match=r"volume is full \(HTTP 507\)"):
        store.create_client("write").put_upload(b"data")


def test_obstore_quotes_the_strerror_of_a_failed_write(tmp_path):
    """A full volume is detected by that text. EFBIG replaces ENOSPC here, because it needs no mount."""
    script = (
        "import resource, sys, obstore.store\n"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (1, 1))\n"
        "obstore.store.LocalStore(sys.argv[1]).put('key', b'data')"
    )
    process = subprocess.run(
        [sys.executable, "-B", "-c", script, tmp_path], capture_output=True, text=True, check=False
    )
    assert "GenericError" in process.stderr
    assert os.strerror(errno.EFBIG) in process.stderr
