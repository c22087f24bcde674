import json
import random
import socket

import pytest
from obstore.store import S3Store

from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.sources import s3 as s3_source
from kyarn.sidecar.localizer.sources.http_client import HttpSourceError
from tests.support.archives import build_entry, build_tar, compute_sha256
from tests.support.servers.seaweed import ACCESS_KEY, SECRET_KEY, start_seaweedfs
from tests.support.servers.web import start_http_server
from tests.unit.sidecar.localizer.support import read_files, write_secret


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with start_seaweedfs(tmp_path_factory.mktemp("s3")) as server:
        yield server


def test_objects(slot, s3):
    data = random.Random(1).randbytes(12 << 20)  # uploaded in parts
    s3.put("big", data)
    s3.put("a b+c%41?#é.tar", build_tar(build_entry("x", b"1")))
    s3.put("empty", b"")
    assert compute_sha256(slot.localize_file("s3a://private/big", s3.env).read_bytes()) == compute_sha256(data)
    assert slot.localize_file("s3a://private/big", s3.env) == slot.localize_file("s3a://private/big", s3.env)
    assert read_files(slot.localize_file("s3://private/a b+c%41?#é.tar", s3.env)) == {"x": b"1"}
    assert slot.localize_file("s3://private/empty", s3.env).read_bytes() == b""
    assert slot.localize_file(s3.presign_url("big"), sha256=compute_sha256(data)).stat().st_size == len(data)


def test_a_directory_listing_is_paginated_and_detects_changes(slot, s3):
    files = {f"part/{number}": b"%d" % number for number in range(1005)} | {"__init__.py": b""}
    for name, data in files.items():
        s3.put(f"dir/{name}", data)
    s3.put("dir-next/x", b"not in it")
    first = slot.localize_file("s3://private/dir", s3.env)
    assert read_files(first) == files
    assert slot.localize_file("s3://private/dir", s3.env) == first
    s3.put("dir/part/7", b"!")
    assert (slot.localize_file("s3://private/dir", s3.env) / "part/7").read_bytes() == b"!"


def test_credentials_override_variables_as_a_set(slot, s3, tmp_path):
    s3.put("a", b"1")
    keys = write_secret(tmp_path / "keys", **{name: value + "\n" for name, value in s3.env.items()})
    env = {"AWS_ACCESS_KEY_ID": "other", "AWS_SECRET_ACCESS_KEY": "other", "AWS_SESSION_TOKEN": "other"}
    assert slot.localize_file("s3://private/a", env, credentialsDir=keys).read_bytes() == b"1"


def test_with_no_credentials_reads_are_anonymous(slot, s3):
    s3.put("open/a", b"1", s3.public_bucket)
    s3.put("a", b"1")
    env = {"AWS_ENDPOINT_URL": s3.url}
    assert read_files(slot.localize_file("s3://public/open/", env)) == {"a": b"1"}
    assert "(AccessDenied), and no AWS credentials were given" in slot.get_error_message("s3://private/a", env)


@pytest.mark.parametrize(
    ("url", "env", "cause"),
    [
        ("s3://private/absent", {}, "no such object"),
        ("s3://absent/a", {}, "NoSuchBucket"),
        ("s3://private/a//b", {}, "an empty, '.' or '..' part"),
        ("s3://private/a", {"AWS_SECRET_ACCESS_KEY": SECRET_KEY + "x"}, "SignatureDoesNotMatch"),
        ("s3://private/dir/", {"AWS_ACCESS_KEY_ID": ACCESS_KEY + "x"}, "InvalidAccessKeyId"),
        ("s3://private/a", {"AWS_SECRET_ACCESS_KEY": ""}, "must be given together"),
        ("s3://private/a", {"AWS_ENDPOINT_URL": "127.0.0.1"}, "AWS_ENDPOINT_URL is not"),
        (f"s3a://{ACCESS_KEY}:{SECRET_KEY}@private/a", {}, "keys belong in credentials"),
    ],
)
def test_failures_name_the_cause_and_no_key(slot, s3, url, env, cause):
    message = slot.get_error_message(url, {**s3.env, **env})
    assert cause in message and ACCESS_KEY not in message and SECRET_KEY not in message


def test_pod_identity_takes_its_token_from_a_volume_and_never_from_the_sidecar(slot, s3, http_server, volume, tmp_path):
    s3.put("a", b"1")
    keys = {"AccessKeyId": ACCESS_KEY, "SecretAccessKey": SECRET_KEY, "Token": "", "Expiration": "2100-01-01T00:00:00Z"}
    agent = http_server.add("/keys", json.dumps(keys).encode(), authorization="projected")
    env = {"AWS_ENDPOINT_URL": s3.url, "AWS_CONTAINER_CREDENTIALS_FULL_URI": agent}
    (tmp_path / "token").write_text("the sidecar's")
    message = slot.get_error_message(
        "s3://private/a", {**env, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": str(tmp_path / "token")}
    )
    assert "names no file on a volume" in message and not http_server.requests
    (volume / "token").write_text("projected")
    env["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"] = "/data/token"
    assert slot.localize_file("s3://private/a", env).read_bytes() == b"1"


def test_a_session_token_does_not_follow_a_redirect(slot, http_server):
    env = {"AWS_ACCESS_KEY_ID": "s3cret", "AWS_SECRET_ACCESS_KEY": "s3cret", "AWS_SESSION_TOKEN": "s3cret"}
    with start_http_server() as other:
        http_server.add("/bucket/a", status=307, headers={"Location": other.add("/a", b"1")})
        assert slot.localize_file("s3://bucket/a", {**env, "AWS_ENDPOINT_URL": http_server.url}).read_bytes() == b"1"
        assert not any("s3cret" in str(headers) for _, _, headers in other.requests)
        http_server.add("/bucket", status=307, headers={"Location": other.add("/list")})
        slot.get_error_message("s3://bucket/dir/", {**env, "AWS_ENDPOINT_URL": http_server.url})
        assert not any("s3cret" in str(headers) for _, _, headers in other.requests)


def test_the_region_that_the_server_names_is_tried(slot, http_server):
    http_server.add("/bucket/a", status=301, headers={"x-amz-bucket-region": "eu-west-1"})
    env = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_ENDPOINT_URL": http_server.url}
    assert "301" in slot.get_error_message("s3://bucket/a", env)
    assert ["eu-west-1" in target for target in http_server.targets] == [False, True]


def classify_list_error(endpoint_url, prefix=None):
    """The error into which the S3 source translates a real failure of obstore's listing."""
    config = {"endpoint": endpoint_url, "region": "us-east-1", "access_key_id": "id", "secret_access_key": "key"}
    store = S3Store("bucket", config=config, client_options={"allow_http": True}, retry_config={"max_retries": 0})
    with pytest.raises(LocalizationError) as raised, s3_source._translate_errors():
        store.list(prefix).collect()
    return raised.value


@pytest.mark.parametrize(
    ("status", "expected_type"), [(403, HttpSourceError), (429, RetriableDownloadError), (503, RetriableDownloadError)]
)
def test_obstore_errors_are_classified_by_their_status(http_server, status, expected_type):
    http_server.add("/bucket", b"<Error><Code>SomeCode</Code></Error>", status=status)
    error = classify_list_error(http_server.url)
    assert (type(error), str(error)) == (expected_type, f"the server answered {status} (SomeCode)")


def test_obstore_connection_errors_are_retriable():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert type(classify_list_error(f"http://127.0.0.1:{closed.getsockname()[1]}")) is RetriableDownloadError


def test_obstore_errors_for_invalid_keys_and_settings_are_permanent(http_server):
    error = classify_list_error(http_server.url, prefix="a//b")
    assert type(error) is LocalizationError and "a key has an empty" in str(error)
    with pytest.raises(LocalizationError, match="settings were not accepted"), s3_source._translate_errors():
        S3Store("bucket", endpoint=http_server.url, region="us-east-1", access_key_id="id without a secret")
