"""A Hadoop launch without a JVM: the sources of its files, and where its secrets and errors appear."""

import asyncio
import json
import os
import subprocess

import pytest

from kyarn.hadoop import configuration
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.hadoop.protocols import CLIENT_PROTOCOL
from tests.support.hadoop_rpc import HadoopRpcClient
from tests.support.harness import run_command
from tests.support.harness.hadoop import wait_for_only_application
from tests.support.servers.seaweed import ACCESS_KEY, SECRET_KEY, start_seaweedfs

SECRET_VALUE = "not-for-the-logs"
SHARED = {
    "volumes": [{"name": "shared", "configMap": {"name": "shared"}}],
    "containers": [{"name": "main", "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}],
}


@pytest.fixture
def s3(host_address, tmp_path):
    with start_seaweedfs(tmp_path, host_address) as server:
        yield server


@pytest.fixture
def editor_env(namespace, tmp_path):
    return os.environ | {"KUBECONFIG": os.fspath(namespace.create_kubeconfig("edit", tmp_path))}


@pytest.fixture
def gateway_directory(namespace, s3, editor_env, tmp_path):
    """The directory of a running `kyarn gateway`."""
    conf_directory, directory = tmp_path / "own", tmp_path / "served"
    conf_directory.mkdir()
    settings = {"fs.s3a.endpoint": s3.url, "fs.s3a.access.key": ACCESS_KEY, "fs.s3a.secret.key": SECRET_KEY}
    (conf_directory / "core-site.xml").write_bytes(
        configuration.amend_file(conf_directory / "none", forced=settings, defaults={})
    )
    runtime = {"tags": ["Staged"], "image": "kyarn-test/bash:1", "cpuPerVcore": "10m", "podTemplate": {"spec": SHARED}}
    (tmp_path / "runtimes").write_text(json.dumps([runtime]))
    command = [
        "kyarn",
        "gateway",
        "--listen=127.0.0.1:0",
        "--directory",
        directory,
        "--runtimes",
        tmp_path / "runtimes",
    ]
    with subprocess.Popen(
        command, env=editor_env | {"HADOOP_CONF_DIR": conf_directory}, stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            assert "ready" in (line := process.stderr.readline()), line
            yield directory
        finally:
            process.terminate()


def build_local_resource(name, **url):
    return {"key": name, "value": {"resource": url, "type": "FILE", "visibility": "APPLICATION"}}


async def test_files_come_from_s3_and_a_volume_and_errors_are_reported_without_secrets(
    namespace, s3, editor_env, gateway_directory
):
    namespace.run_kubectl("create", "configmap", "shared", "--from-literal=b=from a volume")
    s3.put("staging/a", b"from S3\n")
    (credential,) = Credentials.parse((gateway_directory / "token").read_bytes()).tokens.values()
    launch = {
        "localResources": [
            build_local_resource("lib/a", scheme="s3a", host=s3.bucket, file="/staging/a"),
            build_local_resource("b", scheme="file", file="/shared/b"),
        ],
        "environment": [{"key": "PASSWORD", "value": SECRET_VALUE}],
        "tokens": Credentials({b"own": Token(b"id", SECRET_VALUE.encode(), b"kind")}, {}).serialize(),
        "command": ["cat lib/a >&2; cat b 1><LOG_DIR>/stderr;", f"test {{{{PASSWORD}}}} = {SECRET_VALUE} && exit 3"],
    }
    address = configuration.read_property_file(gateway_directory / "conf/yarn-site.xml")["yarn.resourcemanager.address"]
    async with await HadoopRpcClient.open(int(address.partition(":")[2])) as wire:
        await wire.log_in(credential)
        application_id = (await wire.call(CLIENT_PROTOCOL, "getNewApplication")).application_id
        context = {"application_id": application_id, "applicationTags": ["staged"], "maxAppAttempts": 1}
        context |= {"resource": {"memory": 64}, "am_container_spec": launch}
        await wire.call(CLIENT_PROTOCOL, "submitApplication", application_submission_context=context)
        app = wait_for_only_application(namespace)
        status = app.wait_failed()
        # The gateway has its own watch, which may lag behind this test's reads.
        async with asyncio.timeout(30):
            while True:
                reply = await wire.call(CLIENT_PROTOCOL, "getApplicationReport", application_id=application_id)
                if (report := reply.application_report).finishTime:
                    break
                await asyncio.sleep(0.05)
    assert status["applicationId"] == f"application_{application_id.cluster_timestamp}_{application_id.id:04}"
    assert status["diagnostics"].endswith("from S3\nfrom a volume"), status["diagnostics"]
    assert report.diagnostics.endswith("exitCode: 3")

    app.wait_logs_stored()
    logs = run_command("kyarn", "logs", app.name, "--file=*", env=editor_env)
    assert "prelaunch.err" in logs and "launch_container.sh" in logs and "from a volume" in logs
    visible_text = logs + namespace.run_kubectl("get", "applications,appattempts,pods,events", "--output=json")
    assert SECRET_VALUE not in visible_text and SECRET_KEY not in visible_text
