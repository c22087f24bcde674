"""A real S3 server: SeaweedFS, with one bucket that requires credentials and one that allows anonymous reads."""

import json
import os
import shutil
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store

from tests.support.harness import wait_until
from tests.support.servers.process import CACHE_DIRECTORY, find_free_ports, run_process

ACCESS_KEY = "test-access-key"
SECRET_KEY = "test-secret-key"


@dataclass(frozen=True)
class S3:
    url: str
    bucket = "private"
    public_bucket = "public"

    @property
    def env(self):
        return {"AWS_ENDPOINT_URL": self.url, "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}

    def store(self, bucket=bucket):
        return S3Store(
            bucket,
            config={"endpoint": self.url, "access_key_id": ACCESS_KEY, "secret_access_key": SECRET_KEY},
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )

    def put(self, key, data, bucket=bucket):
        obstore.put(self.store(bucket), key, data)

    def presign_url(self, key):
        return obstore.sign(self.store(), "GET", key, timedelta(minutes=15))


@contextmanager
def start_seaweedfs(directory, host="127.0.0.1"):
    weed = shutil.which("weed", path=f"{CACHE_DIRECTORY}/tools/test/bin:{os.environ['PATH']}")
    assert weed, "SeaweedFS is missing: run `hack/tools test`"
    credentials = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
    identities = [
        {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": [f"Read:{S3.public_bucket}", f"List:{S3.public_bucket}"]},
    ]
    (directory / "s3.json").write_text(json.dumps({"identities": identities}))
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip(names, find_free_ports(host, len(names)), strict=True))
    command = [
        *(weed, "server", "-s3", f"-dir={directory}", f"-ip={host}", f"-ip.bind={host}", "-s3.config=s3.json"),
        *("-master.peers=none", "-master.telemetry=false", "-s3.port.iceberg=0"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=64", "-volume.minFreeSpace=0", "-volume.preStopSeconds=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]
    s3 = S3(f"http://{host}:{ports['s3.port']}")

    def create_buckets():
        assert process.poll() is None, (directory / "server.log").read_text()
        try:
            for bucket in (S3.bucket, S3.public_bucket):  # an administrator's first write creates the bucket
                s3.put("ready", b"yes", bucket)
                obstore.delete(s3.store(bucket), "ready")
        except BaseError, OSError:
            return False
        return True

    with run_process(command, directory) as process:
        wait_until(create_buckets, "SeaweedFS to start")
        yield s3
