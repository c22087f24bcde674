"""`exec` plugins and `auth-provider: oidc`."""

import base64
import json
import os
import sys
import time
from urllib.parse import parse_qsl

import pytest
import yaml

import kyarn
from kyarn.client.kube_client import KubeClient
from kyarn.endpoint import Endpoint
from kyarn.kube.async_client import PODS, AsyncKubeClient
from tests.support.servers.kube_api import encode_base64, issue_certificate, run_api_server
from tests.unit.kube import clients

API_VERSION = "client.authentication.k8s.io/v1"
PLUGIN_SCRIPT = """#!/bin/sh
directory=$(dirname "$0")
printf '{"cwd": "%s", "variable": "%s", "argument": "%s", "request": %s}\\n' \\
  "$(pwd -P)" "$VARIABLE" "$1" "$(echo "$KUBERNETES_EXEC_INFO")" >>"$directory/calls"
echo "enter the code 1234" >&2
cat "$directory/output"
"""


class Plugin:
    def __init__(self, directory):
        directory.mkdir(parents=True)
        self.directory = directory
        (directory / "plugin").write_text(PLUGIN_SCRIPT)
        (directory / "plugin").chmod(0o755)
        self.config = {"apiVersion": API_VERSION, "command": "bin/plugin", "interactiveMode": "Never"}
        self.set_status(token="issued")

    def set_status(self, **status):
        output = {"apiVersion": API_VERSION, "kind": "ExecCredential", "status": status}
        (self.directory / "output").write_text(json.dumps(output))

    def get_calls(self):
        return [json.loads(line) for line in (self.directory / "calls").read_text().splitlines()]


@pytest.fixture
def plugin(tmp_path):
    return Plugin(tmp_path / "kube/bin")


def create_id_token(expiry):
    return "e30." + base64.urlsafe_b64encode(json.dumps({"exp": expiry}).encode()).decode().rstrip("=") + ".x"


def test_a_plugin_gets_the_same_input_as_from_kubectl(write_kubeconfig, plugin):
    extensions = [{"name": "client.authentication.k8s.io/exec", "extension": {"audience": "a"}}]
    options = {"args": ["a b"], "env": [{"name": "VARIABLE", "value": "c"}], "provideClusterInfo": True}
    cluster = {"tls-server-name": "api.test", "disable-compression": True, "extensions": extensions}
    write_kubeconfig(cluster, {"exec": plugin.config | options})
    clients.call_with_kubectl()
    clients.call_with_request()
    expected, actual = plugin.get_calls()
    assert actual == expected
    assert (actual["cwd"], actual["request"]["spec"]["cluster"]["config"]) == (os.getcwd(), {"audience": "a"})


def test_a_plugins_prompt_is_shown(write_kubeconfig, plugin, capfd):
    write_kubeconfig(user={"exec": plugin.config})
    KubeClient()
    assert capfd.readouterr().err == "enter the code 1234\n"


@pytest.mark.parametrize("call", [clients.call_with_kubectl, clients.call_with_request])
def test_a_client_certificate_takes_precedence_over_a_plugin(api_server, write_kubeconfig, plugin, ca, call):
    user = issue_certificate("alice", ca)
    pair = {"client-certificate-data": encode_base64(user.pem), "client-key-data": encode_base64(user.key_pem)}
    write_kubeconfig(user={"exec": plugin.config, **pair})
    call()
    assert (api_server.requests[-1].common_name, api_server.requests[-1].headers["Authorization"]) == ("alice", None)


def test_a_credential_is_reused_until_it_expires(write_kubeconfig, plugin):
    plugin.set_status(token="issued", expirationTimestamp=time.strftime("%FT%TZ", time.gmtime(time.time() + 200)))
    write_kubeconfig(user={"exec": plugin.config})
    clients.call_with_watch()
    assert len(plugin.get_calls()) == 1


async def test_an_expired_certificate_is_replaced_on_kept_connections(api_server, write_kubeconfig, plugin, ca):
    def set_certificate(name, expiry):
        user = issue_certificate(name, ca)
        plugin.set_status(clientCertificateData=user.pem, clientKeyData=user.key_pem, expirationTimestamp=expiry)

    async def call_on_each_path():
        cluster.get("/api")
        endpoint.call("GET", "/proxy")
        await kube.get(PODS, "team", "a")

    set_certificate("first", "2000-01-01T00:00:00Z")
    write_kubeconfig(user={"exec": plugin.config})
    cluster, kube = KubeClient(), await AsyncKubeClient.connect()
    endpoint = Endpoint(cluster.server, "", connect=cluster.connect)
    await call_on_each_path()
    set_certificate("second", None)
    await call_on_each_path()
    await kube.close()
    assert [request.common_name for request in api_server.requests] == ["first"] * 3 + ["second"] * 3


async def test_the_operator_fetches_a_new_credential_after_a_401(api_server, write_kubeconfig, plugin):
    write_kubeconfig(user={"exec": plugin.config})
    kube = await AsyncKubeClient.connect()
    plugin.set_status(token="renewed")
    api_server.responses.append((401, {"message": "Unauthorized"}))
    await kube.create(PODS, "team", {})
    await kube.close()
    assert [json.loads(request.body)["kind"] for request in api_server.requests] == ["Pod"] * 2
    assert [request.headers["Authorization"] for request in api_server.requests] == ["Bearer issued", "Bearer renewed"]


@pytest.mark.parametrize(
    ("options", "status", "expected"),
    [
        ({"command": "absent-plugin", "installHint": "see the wiki"}, {}, "absent-plugin was not found.*see the wiki"),
        ({"interactiveMode": "Always"}, {"token": "a"}, "standard input is not a terminal"),
        ({"apiVersion": f"{API_VERSION}beta1"}, {"token": "a"}, "returned apiVersion"),
        ({"command": sys.executable, "args": ["-c", "print('a token')"]}, {}, "did not print a valid ExecCredential"),
        ({}, {"clientKeyData": "a"}, "both clientCertificateData and clientKeyData"),
        ({}, {}, "must return a token"),
    ],
)
def test_a_plugins_failure_is_named(write_kubeconfig, plugin, options, status, expected):
    plugin.set_status(**status)
    write_kubeconfig(user={"exec": plugin.config | options})
    with pytest.raises(kyarn.Forbidden, match=expected):
        KubeClient()


@pytest.fixture
def issuer(server_ssl_context):
    with run_api_server(server_ssl_context) as server:
        server.responses.append((200, {"token_endpoint": f"{server.url}/token"}))
        yield server


@pytest.fixture
def oidc_user(issuer, ca):
    config = {
        "idp-issuer-url": issuer.url,
        "idp-certificate-authority-data": encode_base64(ca.pem),
        "client-id": "kubernetes",
        "id-token": create_id_token(1),
        "refresh-token": "first",
    }
    return {"auth-provider": {"name": "oidc", "config": config}}


@pytest.mark.parametrize("call", [clients.call_with_kubectl, clients.call_with_request, clients.call_with_operator])
def test_an_id_token_is_refreshed_once_and_saved(api_server, write_kubeconfig, issuer, oidc_user, call):
    id_token = create_id_token(int(time.time()) + 3600)
    tokens = {"access_token": "unused", "id_token": id_token, "refresh_token": "second"}
    issuer.responses += [(401, {"error": "invalid_client"}), (200, tokens)]
    path = write_kubeconfig(user=oidc_user)
    path.chmod(0o640)
    call()
    call()
    assert [request.headers["Authorization"] for request in api_server.requests] == [f"Bearer {id_token}"] * 2
    _, with_header, with_form = issuer.requests
    assert with_header.headers["Authorization"] == "Basic " + encode_base64("kubernetes:")
    expected_form = {"grant_type": "refresh_token", "refresh_token": "first", "client_id": "kubernetes"}
    assert dict(parse_qsl(with_form.body)) == expected_form
    assert yaml.safe_load(path.read_text())["users"][0]["user"]["auth-provider"]["config"]["refresh-token"] == "second"
    assert path.stat().st_mode & 0o777 == 0o640


def test_the_issuers_certificate_is_verified(write_kubeconfig, issuer, oidc_user):
    del oidc_user["auth-provider"]["config"]["idp-certificate-authority-data"]
    write_kubeconfig(user=oidc_user)
    with pytest.raises(kyarn.Forbidden, match="certificate verify failed"):
        KubeClient()
    assert not issuer.requests


def test_the_issuers_error_is_named(write_kubeconfig, issuer, oidc_user):
    issuer.responses += [(400, {"error": "invalid_grant"})] * 2
    write_kubeconfig(user=oidc_user)
    with pytest.raises(kyarn.Forbidden, match=r"could not be refreshed.*400: invalid_grant"):
        KubeClient()
