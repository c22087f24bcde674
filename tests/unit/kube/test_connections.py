"""Each field of a kubeconfig, on every path to the API server. kubectl must pass the same assertions."""

import asyncio
import json
import subprocess
import sys
from urllib.parse import urlsplit

import kopf
import pytest

import kyarn
from kyarn.client.kube_client import KubeClient
from kyarn.kube.async_client import AsyncKubeClient
from kyarn.manager.runtime.kopf_login import register_login
from tests.support.servers.kube_api import encode_base64, issue_certificate, run_api_server, run_proxy
from tests.unit.kube import clients

IMPERSONATION = {
    "as": "jürgen",
    "as-uid": "17",
    "as-groups": ["viewers", "a,b"],
    "as-user-extra": {"example.test/scope%": ["x", "y"]},
}
IMPERSONATION_HEADERS = [
    ("impersonate-extra-example.test%2fscope%25", "x"),
    ("impersonate-extra-example.test%2fscope%25", "y"),
    ("impersonate-group", "a,b"),
    ("impersonate-group", "viewers"),
    ("impersonate-uid", "17"),
    ("impersonate-user", "jürgen"),
]
for_all_clients = pytest.mark.parametrize("call", clients.ALL_CLIENTS)


def get_impersonation_headers(request):
    headers = [(name.lower(), value.encode("latin-1").decode()) for name, value in request.headers.items()]
    return sorted(header for header in headers if header[0].startswith("impersonate-"))


@for_all_clients
def test_impersonation_with_a_legacy_ca(api_server, write_kubeconfig, call):
    write_kubeconfig(user={"token": "secret", **IMPERSONATION})
    call()
    assert get_impersonation_headers(api_server.requests[-1]) == IMPERSONATION_HEADERS
    assert api_server.requests[-1].headers.get_all("Authorization") == ["Bearer secret"]


@for_all_clients
@pytest.mark.parametrize("mismatch", ["chain", "host"])
def test_the_chain_and_the_host_are_verified(api_server, write_kubeconfig, call, mismatch):
    other_ca = {"certificate-authority-data": encode_base64(issue_certificate("other").pem)}
    write_kubeconfig(other_ca if mismatch == "chain" else {"tls-server-name": "other.test"})
    with pytest.raises(Exception, match=r"(?i)certificate verify failed|kubectl.*exit status 1"):
        call()
    assert not api_server.requests


@for_all_clients
def test_insecure_skip_tls_verify(api_server, write_kubeconfig, call):
    write_kubeconfig(
        {"certificate-authority-data": None, "insecure-skip-tls-verify": True, "tls-server-name": "x.test"}
    )
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Bearer secret"


@for_all_clients
def test_relative_paths_and_a_client_certificate(api_server, write_kubeconfig, ca, call):
    directory = write_kubeconfig(
        {"certificate-authority-data": "", "certificate-authority": "ca.pem", "tls-server-name": "api.test"},
        {"client-certificate": "user.pem", "client-key": "../user.key", "token": "stale", "tokenFile": "token"},
    ).parent
    user = issue_certificate("alice", ca)
    for name, text in {"ca.pem": ca.pem, "user.pem": user.pem, "../user.key": user.key_pem, "token": "new\n"}.items():
        (directory / name).write_text(text)
    call()
    request = api_server.requests[-1]
    assert (request.common_name, request.headers["Authorization"]) == ("alice", "Bearer new")


@for_all_clients
def test_a_plugin_returns_a_token_and_a_certificate(api_server, write_kubeconfig, ca, call):
    user = issue_certificate("alice", ca)
    version = "client.authentication.k8s.io/v1beta1"
    status = {"token": "issued", "clientCertificateData": user.pem, "clientKeyData": user.key_pem}
    output = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status})
    write_kubeconfig(user={"exec": {"apiVersion": version, "command": "printf", "args": ["%s", output]}})
    call()
    request = api_server.requests[-1]
    assert (request.common_name, request.headers["Authorization"]) == ("alice", "Bearer issued")


@for_all_clients
def test_username_and_password(api_server, write_kubeconfig, call):
    write_kubeconfig(user={"username": "alice", "password": "pä:ss"})
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Basic " + encode_base64("alice:pä:ss")


@pytest.mark.parametrize("call", clients.KYARN_CLIENTS)  # kubectl's --raw replaces the path
def test_a_server_url_with_a_path(api_server, write_kubeconfig, call):
    write_kubeconfig({"server": f"{api_server.url}/k8s/clusters/c-1/?ignored=1"})
    call()
    assert api_server.requests[-1].path.startswith("/k8s/clusters/c-1/api")
    assert "ignored" not in api_server.requests[-1].path


@for_all_clients
def test_disable_compression(api_server, write_kubeconfig, call):
    write_kubeconfig({"disable-compression": True})
    call()
    assert {request.headers.get("Accept-Encoding", "identity") for request in api_server.requests} == {"identity"}


@for_all_clients
@pytest.mark.parametrize("has_proxy", [False, True])
def test_an_http_server_gets_impersonation_but_no_credentials(write_kubeconfig, call, has_proxy):
    with run_api_server() as server, run_proxy(server) as proxy:
        cluster = {"server": server.url, "proxy-url": proxy.url if has_proxy else None}
        write_kubeconfig(cluster, {"token": "secret", **IMPERSONATION})
        call()
    assert server.requests[-1].headers["Authorization"] is None
    assert ("impersonate-user", "jürgen") in get_impersonation_headers(server.requests[-1])
    assert bool(proxy.requests) == has_proxy


@for_all_clients
@pytest.mark.parametrize("scheme", ["http", "https", "socks5"])
def test_proxy_url(api_server, write_kubeconfig, server_ssl_context, monkeypatch, call, scheme):
    monkeypatch.setenv("NO_PROXY", "*")
    is_unsupported = (scheme, call) == ("https", clients.call_with_port_forward) or (
        scheme == "socks5" and call in clients.OPERATOR_CLIENTS
    )
    with run_proxy(api_server, server_ssl_context if scheme == "https" else None) as proxy:
        write_kubeconfig({"proxy-url": f"{scheme}://me:p%40ss@{proxy.address}", "tls-server-name": "api.test"})
        if is_unsupported:
            with pytest.raises(Exception, match="proxy-url"):
                call()
            return
        call()
    assert set(proxy.requests) == {("127.0.0.1", "me:p@ss")}
    assert api_server.requests[-1].headers["Proxy-Authorization"] is None


@for_all_clients
def test_https_proxy_from_the_environment(api_server, write_kubeconfig, monkeypatch, call):
    with run_proxy(api_server) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        write_kubeconfig({"server": "https://api.test"})
        call()
    assert set(proxy.requests) == {("api.test", "")}
    assert api_server.requests[-1].headers["Host"] == "api.test"


@for_all_clients
def test_a_cidr_range_in_no_proxy(api_server, write_kubeconfig, monkeypatch, call):
    with run_proxy(api_server) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", proxy.url)
        monkeypatch.setenv("NO_PROXY", ".svc,127.0.0.0/8")
        write_kubeconfig()
        call()
    assert api_server.requests and not proxy.requests


def test_install_uses_the_kubeconfigs_cluster_and_user(api_server, write_kubeconfig, monkeypatch):
    path = write_kubeconfig({"server": f"{api_server.url}/prefix"}, {"token": "secret", **IMPERSONATION})
    monkeypatch.setenv("HELM_KUBECONTEXT", "other")
    monkeypatch.setenv("HELM_KUBEASUSER", "other")
    api_server.responses += [(403, {})] * 20
    command = [sys.executable, "-c", "from kyarn.cli.main import main; main()", "install", "--kubeconfig", path]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "helm failed" in result.stderr
    assert urlsplit(api_server.requests[0].path).path == "/prefix/version"
    assert get_impersonation_headers(api_server.requests[0]) == IMPERSONATION_HEADERS


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (500, "etcdserver: request is too large"),
        (
            500,
            "rpc error: code = ResourceExhausted desc = trying to send message larger than max (2200000 vs. 2097152)",
        ),
        (413, "Request entity too large: limit is 3145728"),
    ],
)
def test_an_object_that_is_too_large_is_invalid(api_server, write_kubeconfig, status, message):
    write_kubeconfig({"certificate-authority-data": None, "insecure-skip-tls-verify": True})
    api_server.responses.append((status, {"message": message}))
    with pytest.raises(kyarn.Invalid, match="the object is too large") as raised:
        KubeClient().create("/applications", {})
    assert "1280 KiB" in raised.value.hint


def test_a_request_over_the_api_servers_limit_is_not_sent(api_server, write_kubeconfig):
    write_kubeconfig()
    with pytest.raises(kyarn.Invalid, match="too large: it has 4096 KiB"):
        KubeClient().create("/applications", {"data": "x" * (4 << 20)})
    assert not api_server.requests


async def test_kopf_watches_with_impersonation_despite_a_401(api_server, write_kubeconfig):
    write_kubeconfig(user={"token": "secret", **IMPERSONATION})
    pods = {"name": "pods", "singularName": "pod", "kind": "Pod", "namespaced": True, "verbs": ["list", "watch"]}
    pod = {"metadata": {"name": "a", "namespace": "team", "uid": "1", "resourceVersion": "1"}}
    api_server.responses.append((401, {}))
    api_server.documents |= {
        "/api": {"versions": ["v1"]},
        "/apis": {"groups": []},
        "/api/v1": {"resources": [pods, pods | {"name": "namespaces", "singularName": "", "kind": "Namespace"}]},
        "/api/v1/pods": {"metadata": {"resourceVersion": "1"}, "items": [pod]},
    }
    kube, registry, settings = await AsyncKubeClient.connect(), kopf.OperatorRegistry(), kopf.OperatorSettings()
    settings.scanning.disabled, settings.posting.enabled = True, False
    register_login(registry, kube)
    has_seen_pod = asyncio.Event()

    @kopf.on.event("v1", "pods", registry=registry)
    async def record_event(**_):
        has_seen_pod.set()

    options = {"registry": registry, "settings": settings, "standalone": True, "clusterwide": True}
    await asyncio.wait_for(kopf.operator(**options, stop_flag=has_seen_pod), 60)
    await kube.close()
    assert has_seen_pod.is_set()
    assert all(get_impersonation_headers(request) == IMPERSONATION_HEADERS for request in api_server.requests)
