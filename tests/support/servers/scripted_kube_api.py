"""A scripted API server on the loopback interface, with a certificate for the name `api.test`.

It also has builders for resources in the form that the API server sends.
"""

import base64
import datetime
import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec


def build_application_resource(name="app", spec=None, *, uid="uid-1", **status):
    metadata = {
        "name": name,
        "namespace": "team",
        "uid": uid,
        "resourceVersion": "7",
        "creationTimestamp": "2025-01-01T00:00:00Z",
    }
    return {"metadata": metadata, "spec": spec or {"master": {"script": "true"}}, "status": status}


def build_page(*items, continue_token=""):
    return {"metadata": {"resourceVersion": "7", "continue": continue_token}, "items": list(items)}


def encode_watch_events(*pairs):
    return b"".join(
        json.dumps({"type": event_type, "object": resource}).encode() + b"\n" for event_type, resource in pairs
    )


class ScriptedApiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        url = urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Transfer-Encoding") == "chunked":
            while size := int(self.rfile.readline(), 16):
                body += self.rfile.read(size + 2)[:-2]
            self.rfile.readline()
        query = dict(parse_qsl(url.query))
        request = SimpleNamespace(method=self.command, path=url.path, query=query, headers=self.headers, body=body)
        self.server.requests.append(request)
        reply = self.server.replies.pop(0)
        status, content = reply if isinstance(reply, tuple) else (200, reply)
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PATCH = do_DELETE = handle_request  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture(scope="session")
def server_certificate(tmp_path_factory):
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "api.test")])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    names = x509.SubjectAlternativeName([x509.DNSName("api.test")])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    pem = certificate.public_bytes(serialization.Encoding.PEM)
    path = tmp_path_factory.mktemp("tls") / "server.pem"
    key_format = (serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(pem + key.private_bytes(*key_format))
    return path, base64.b64encode(pem).decode()


@pytest.fixture
def api_server(server_certificate, tmp_path, monkeypatch):
    """Sends `replies` in order and records `requests`. KUBECONFIG names a file from `write_kubeconfig()`."""
    certificate_file, certificate_base64 = server_certificate
    server = ThreadingHTTPServer(("127.0.0.1", 0), ScriptedApiHandler)
    ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ssl_context.load_cert_chain(certificate_file)
    server.socket = ssl_context.wrap_socket(server.socket, server_side=True)
    server.replies, server.requests = [], []

    def write_kubeconfig(name="config", *, user=None, namespace="team", **cluster):
        address = {"server": f"https://127.0.0.1:{server.server_port}", "tls-server-name": "api.test"}
        config = {
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
            "clusters": [
                {"name": name, "cluster": {**address, "certificate-authority-data": certificate_base64, **cluster}}
            ],
            "users": [{"name": name, "user": user or {"token": "secret"}}],
        }
        (tmp_path / name).write_text(json.dumps(config))
        return str(tmp_path / name)

    server.write_kubeconfig = write_kubeconfig
    monkeypatch.setenv("KUBECONFIG", write_kubeconfig())
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
