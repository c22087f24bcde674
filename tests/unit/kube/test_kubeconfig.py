"""Finding, merging and validating kubeconfigs, and the pod's service account."""

import json
import os

import pytest
import yaml

import kyarn
from kyarn.client.kube_client import KubeClient
from tests.unit.kube import clients

PLUGIN = {"apiVersion": "client.authentication.k8s.io/v1", "command": "true"}


@pytest.fixture
def service_account(api_server, ca, tmp_path, monkeypatch):
    directory = tmp_path / "serviceaccount"
    directory.mkdir()
    for name, text in {"ca.crt": ca.pem, "token": "first", "namespace": "pod-namespace"}.items():
        (directory / name).write_text(text)
    monkeypatch.setattr("kyarn.kube.config.SERVICE_ACCOUNT_DIRECTORY", directory)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(api_server.server_port))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    monkeypatch.delenv("POD_NAMESPACE", raising=False)
    return directory


@pytest.mark.parametrize("call", [clients.call_with_kubectl, clients.call_with_request, clients.call_with_operator])
def test_the_first_definition_wins_and_its_paths_start_at_its_own_file(
    api_server, write_kubeconfig, tmp_path, monkeypatch, call
):
    second = write_kubeconfig(user={"token": "second"})
    third = write_kubeconfig(user={"token": "third"}, name="third")
    first = tmp_path / "first"
    first.write_text(yaml.safe_dump({"current-context": "", "users": [{"name": "config", "user": {"tokenFile": "t"}}]}))
    (tmp_path / "t").write_text("first")
    (tmp_path / "comments").write_text("# nothing\n")
    paths = ["", tmp_path / "absent", tmp_path / "comments", first, second, third, first]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, paths)))
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Bearer first"


@pytest.mark.parametrize("call", [clients.call_with_kubectl, clients.call_with_request])
@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_a_file_from_windows_powershell(api_server, write_kubeconfig, call, encoding):
    path = write_kubeconfig()
    path.write_text(yaml.safe_dump(json.loads(path.read_text())), encoding, newline="\r\n")
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Bearer secret"


def test_an_explicit_path_is_one_file(write_kubeconfig):
    path = write_kubeconfig(name="arn:aws:eks")
    assert KubeClient(kubeconfig=str(path)).context == "arn:aws:eks"
    with pytest.raises(kyarn.Invalid, match="there is no kubeconfig at"):
        KubeClient(kubeconfig=f"{path}-absent")


@pytest.mark.parametrize(
    ("cluster", "user", "expected"),
    [
        ({"server": ""}, {}, "server of cluster 'config' .* is not a URL"),
        ({"server": "https://127.0.0.1:port"}, {}, "server of cluster 'config' .* is not a URL"),
        ({"server": "https://a:b@127.0.0.1"}, {}, "server must not contain a login"),
        ({"proxy-url": "socks4://127.0.0.1"}, {}, "proxy-url .* is not a URL"),
        ({"server": "http://127.0.0.1", "proxy-url": "https://127.0.0.1"}, {}, "http server behind an https proxy"),
        ({"insecure-skip-tls-verify": True}, {}, "certificate-authority and insecure-skip-tls-verify are both set"),
        ({"insecure-skip-tls-verify": "false"}, {}, "insecure-skip-tls-verify must be true or false"),
        ({"certificate-authority": "ca.pem"}, {}, "certificate-authority and certificate-authority-data are both"),
        ({"certificate-authority-data": "DATA+OMITTED"}, {}, "certificate-authority contains no valid PEM"),
        ({"certificate-authority-data": "-----BEGIN"}, {}, "certificate-authority-data is not base64"),
        ({}, {"as-groups": ["viewers"]}, "require the field `as`"),
        ({}, {"as": "a", "as-groups": "viewers"}, "as-groups must be a list"),
        ({}, {"as": "a\nb"}, "control character"),
        ({}, {"token": "a\nb"}, "token is not one line"),
        ({}, {"token": "a", "username": "b"}, "a token and username or password are both set"),
        ({}, {"tokenFile": "absent"}, "cannot read tokenFile"),
        ({}, {"client-certificate": "absent"}, "cannot read client-certificate"),
        ({}, {"client-certificate-data": "YQ=="}, "requires client-key"),
        ({}, {"client-certificate-data": "YQ==", "client-key-data": "YQ=="}, "not an unencrypted PEM key pair"),
        ({}, {"auth-provider": {"name": "azure"}}, "provider 'azure' is not supported"),
        ({}, {"auth-provider": {"name": "gcp"}}, "provider 'gcp' is not supported"),
        ({}, {"auth-provider": {"name": "oidc"}, "exec": PLUGIN}, "exec and auth-provider are both set"),
        ({}, {"exec": PLUGIN | {"apiVersion": "client.authentication.k8s.io/v1alpha1"}}, "apiVersion is .*v1alpha1"),
        ({}, {"exec": PLUGIN | {"command": ""}}, "command is not set"),
        ({}, {"exec": PLUGIN | {"args": [1]}}, "args must be a list of strings"),
        ({}, {"exec": PLUGIN | {"env": [{"value": "a"}]}}, "env has no valid name"),
        ({}, {"exec": PLUGIN | {"interactiveMode": "Sometimes"}}, "interactiveMode must be one of"),
    ],
)
def test_an_unusable_field_is_named(write_kubeconfig, cluster, user, expected):
    write_kubeconfig(cluster, user)
    with pytest.raises(kyarn.Invalid, match=expected):
        KubeClient()


@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        ({"users": []}, "has no user named 'config'"),
        ({"clusters": None}, "has no cluster named 'config'"),
        ({"users": [{"name": "config"}] * 2}, "users has the name 'config' twice"),
        ({"users": {"name": "config"}}, "users must be a list"),
        ({"current-context": ""}, "sets no current context"),
    ],
)
def test_an_inconsistent_document_is_rejected(write_kubeconfig, replacement, expected):
    path = write_kubeconfig()
    path.write_text(json.dumps(json.loads(path.read_text()) | replacement))
    with pytest.raises(kyarn.Invalid, match=expected):
        KubeClient()


def test_a_syntax_error_does_not_quote_the_token(write_kubeconfig):
    write_kubeconfig().write_text("users:\n- user: {token: secret-token: x}\n")
    with pytest.raises(kyarn.Invalid, match=r"not valid YAML.*line 2") as raised:
        KubeClient()
    assert "secret-token" not in str(raised.value)


def test_a_401_reloads_the_same_context(api_server, write_kubeconfig, monkeypatch):
    other = write_kubeconfig(user={"token": "other"}, name="other")
    path = write_kubeconfig(user={"token": "expired"})
    cluster = KubeClient()
    write_kubeconfig(user={"token": "renewed"})
    monkeypatch.setenv("KUBECONFIG", f"{other}{os.pathsep}{path}")
    api_server.responses.append((401, {}))
    cluster.get("/api")
    assert [request.headers["Authorization"] for request in api_server.requests] == ["Bearer expired", "Bearer renewed"]


@pytest.mark.parametrize("call", [*clients.KYARN_CLIENTS, clients.call_with_generated_client])
def test_a_service_account_with_a_legacy_ca(api_server, service_account, call):
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Bearer first"


def test_a_service_accounts_token_is_read_again(api_server, service_account, monkeypatch):
    monkeypatch.setattr("kyarn.kube.credentials.TOKEN_FILE_CACHE_SECONDS", 0)
    cluster = KubeClient()
    (service_account / "token").write_text("second")
    cluster.get("/api")
    (service_account / "token").unlink()
    cluster.get("/api")
    assert [request.headers["Authorization"] for request in api_server.requests] == ["Bearer second"] * 2


def test_a_pods_namespace_is_the_default(service_account, write_kubeconfig, monkeypatch):
    assert KubeClient().namespace == "pod-namespace"
    write_kubeconfig()
    monkeypatch.setenv("POD_NAMESPACE", "from-variable")
    assert KubeClient().namespace == "from-variable"


@pytest.mark.parametrize(("no_proxy", "expected"), [(".svc,10.96.0.0/12", None), (".svc", "http://127.0.0.1:3128")])
def test_no_proxy_matches_the_api_servers_service_address(service_account, monkeypatch, no_proxy, expected):
    from kyarn.kube.config import load_config

    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "10.96.0.1")
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert load_config().proxy_url == expected


@pytest.mark.parametrize("call", [clients.call_with_kubectl, clients.call_with_request])
def test_json_with_tabs(api_server, write_kubeconfig, call):
    path = write_kubeconfig()
    path.write_text(json.dumps(json.loads(path.read_text()), indent="\t"))
    call()
    assert api_server.requests[-1].headers["Authorization"] == "Bearer secret"
