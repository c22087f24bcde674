"""The chart's gateway, with its own service account."""

import base64

import pytest
import requests
import yaml

from tests.support.harness import run_command, wait_until
from tests.support.harness.hadoop import HADOOP_IMAGE, USER, ClientPod, wait_for_only_application
from tests.support.harness.kube import ROOT
from tests.support.harness.manual import get_example

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_the_gateway_requires_its_credential_and_keeps_it_across_a_restart(
    namespace, hdfs_cluster, client_pod, docs_runner
):
    values = (
        f"gateway.enabled=true,gateway.namespace={namespace.name},gateway.user={USER},"
        "gateway.hadoopConfigMap=client-pod-conf"
    )
    parts = (f"--show-only=templates/gateway/{part}.yaml" for part in ("rbac", "service", "deployment"))
    namespace.run_kubectl(
        "apply", "-f", "-", stdin=run_command("helm", "template", ROOT / "charts/kyarn", "--set", values, *parts)
    )
    published = wait_until(lambda: namespace.find("secrets", "kyarn-gateway-conf"), "the gateway's configuration")[
        "data"
    ]
    token = namespace.find("secrets", "kyarn-gateway")["data"]["token"]
    namespace.run_kubectl("rollout", "restart", "deployment/kyarn-gateway")
    namespace.run_kubectl("rollout", "status", "deployment/kyarn-gateway")

    client = ClientPod(namespace, client_pod.name, ("env", "HADOOP_CONF_DIR=/tmp/conf"))
    files = {f"conf/{name}": content for name, content in published.items()} | {"token": token}
    client.run_script(
        "mkdir /tmp/conf; " + "; ".join(f"echo {content} | base64 -d >/tmp/{name}" for name, content in files.items())
    )
    assert "AccessControlException" in client.run_script("! yarn application -list 2>&1")
    ClientPod(namespace, client_pod.name, (*client.command_prefix, "HADOOP_TOKEN_FILE_LOCATION=/tmp/token")).run_java(
        "Burst 4 2"
    )
    app = wait_for_only_application(namespace)
    application_id = app.wait_succeeded()["applicationId"]

    http_token = base64.b64decode(namespace.find("secrets", "kyarn-gateway")["data"]["http-token"]).decode()
    with docs_runner.run_in_background(
        "ui.md", "port-forward service", {"analytics": namespace.name, " 8088": " :8088"}
    ) as forwarding:
        url = f"http://{forwarding.split()[2]}/ws/v1/cluster/apps"
        assert requests.get(url, timeout=60).status_code == 401
        (listed,) = requests.get(url, auth=("anyone", http_token), timeout=60).json()["apps"]["app"]
    assert listed["id"] == application_id

    mounts = yaml.safe_load(get_example("hadoop.md", "volumeMounts:"))
    container = {"name": "client", "image": HADOOP_IMAGE, "command": ["yarn", "application", "-status", application_id]}
    secrets = {"conf": "kyarn-gateway-conf", "credential": "kyarn-gateway"}
    volumes = [{"name": name, "secret": {"secretName": secret}} for name, secret in secrets.items()]
    spec = {"containers": [container | mounts], "volumes": volumes, "restartPolicy": "Never"}
    namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "client"}, "spec": spec})
    wait_until(
        lambda: namespace.find("pods", "client")["status"]["phase"] in {"Succeeded", "Failed"},
        "the client pod to terminate",
    )
    assert "Final-State : SUCCEEDED" in namespace.run_kubectl("logs", "client")

    launch = app.get()["spec"]["master"]["launchContext"]["name"]
    assert namespace.find("secrets", launch)
    namespace.run_kubectl("delete", "yapp", app.name)
    wait_until(lambda: not namespace.find("secrets", launch), "the launch context to be deleted with its application")


def test_an_unmanaged_master_gets_its_token_and_runs_a_container(namespace, client_pod):
    assert client_pod.run_java("Unmanaged").split() == ["5"]
    wait_for_only_application(namespace).wait_succeeded()
