import json
import os
import ssl

import pytest

from tests.support.servers.kube_api import encode_base64, issue_certificate, run_api_server


@pytest.fixture(autouse=True)
def _clear_environment(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith("KUBERNETES_"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def ca():
    return issue_certificate("kubernetes")


@pytest.fixture
def server_ssl_context(ca, tmp_path):
    certificate = issue_certificate("apiserver", ca, ["127.0.0.1", "api.test"])
    (tmp_path / "server.pem").write_text(certificate.pem + certificate.key_pem)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")
    context.load_verify_locations(cadata=ca.pem)
    context.verify_mode = ssl.CERT_OPTIONAL
    return context


@pytest.fixture
def api_server(server_ssl_context):
    with run_api_server(server_ssl_context) as server:
        yield server


@pytest.fixture
def write_kubeconfig(api_server, ca, tmp_path, monkeypatch):
    """Writes the file, and sets KUBECONFIG to it."""

    def write(cluster=None, user=None, name="config"):
        defaults = {"server": api_server.url, "certificate-authority-data": encode_base64(ca.pem)}
        cluster = {key: value for key, value in (defaults | (cluster or {})).items() if value is not None}
        document = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": "secret"} if user is None else user}],
        }
        path = tmp_path / "kube" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(json.dumps(document))
        monkeypatch.setenv("KUBECONFIG", str(path))
        return path

    return write
