"""A mock API server that records who calls it, and HTTP and SOCKS proxies that lead only to it."""

import base64
import datetime
import hashlib
import ipaddress
import json
import select
import socket
import socketserver
import ssl
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

WEBSOCKET_GUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"


def issue_certificate(common_name, issuer=None, hosts=()):
    """Without key identifiers or key usage, as on clusters created with Kubernetes 1.16. A CA if `issuer` is None."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, common_name)])
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    issuer_name, issuer_key = (issuer.name, issuer.key) if issuer else (name, key)
    builder = x509.CertificateBuilder(
        issuer_name, name, key.public_key(), x509.random_serial_number(), now - day, now + day
    ).add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
    if hosts:
        names = [
            x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host) for host in hosts
        ]
        builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=False)
    pem = serialization.Encoding.PEM
    return SimpleNamespace(
        name=name,
        key=key,
        pem=builder.sign(issuer_key, hashes.SHA256()).public_bytes(pem).decode(),
        key_pem=key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()).decode(),
    )


def encode_base64(text):
    return base64.b64encode(text.encode()).decode()


class _ApiHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        certificate = self.connection.getpeercert() if isinstance(self.connection, ssl.SSLSocket) else None
        request = SimpleNamespace(
            path=self.path,
            headers=self.headers,
            body=self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(),
            common_name=certificate["subject"][0][0][1] if certificate else None,
        )
        self.server.requests.append(request)
        if self.headers.get("Upgrade") == "websocket":
            self.accept_port_forward()
            return
        status, content = self.server.responses.pop(0) if self.server.responses else (200, self.get_default_content())
        data = json.dumps(content).encode() + b"\n"
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = handle_request  # noqa: N815

    def get_default_content(self):
        if "watch=" in self.path:
            return {"type": "ADDED", "object": {"metadata": {"uid": "2", "resourceVersion": "2"}}}
        return self.server.documents.get(
            self.path.partition("?")[0], {"metadata": {"resourceVersion": "1"}, "items": []}
        )

    def accept_port_forward(self):
        digest = hashlib.sha1((self.headers["Sec-WebSocket-Key"] + WEBSOCKET_GUID).encode()).digest()
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", base64.b64encode(digest).decode())
        self.send_header("Sec-WebSocket-Protocol", "v4.channel.k8s.io")
        self.end_headers()
        port = int(self.path.rpartition("=")[2]).to_bytes(2, "little")
        for payload in (b"\0" + port, b"\1" + port, b"\0hello"):
            self.wfile.write(bytes([0x82, len(payload)]) + payload)
        self.rfile.read(8)  # the client's close frame
        self.close_connection = True

    def log_message(self, *_):
        pass


class _Server(ThreadingHTTPServer):
    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


@contextmanager
def _serve(handler, ssl_context):
    with _Server(("127.0.0.1", 0), handler) as server:
        if ssl_context:
            server.socket = ssl_context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
        server.address = f"127.0.0.1:{server.server_port}"
        server.url = f"{'https' if ssl_context else 'http'}://{server.address}"
        server.requests, server.responses, server.documents = [], [], {}
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def run_api_server(ssl_context=None):
    """Sends each (status, JSON) of `responses`, and then the JSON in `documents` for the path, or an empty list."""
    return _serve(_ApiHandler, ssl_context)


def run_proxy(api_server, ssl_context=None):
    """Records each (host, login) in `requests`, and connects to `api_server` whatever the host."""

    class ProxyHandler(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection(api_server.server_address) as upstream:
                if self.rfile.peek(1).startswith(b"\5"):
                    self.accept_socks()
                else:
                    self.accept_http(upstream)
                peers = {upstream: self.connection, self.connection: upstream}
                while (ready := select.select(peers, [], [], 10)[0]) and (data := ready[0].recv(65536)):
                    peers[ready[0]].sendall(data)

        def read_string(self):
            return self.rfile.read(self.rfile.read(1)[0])

        def accept_socks(self):
            self.rfile.read(1)
            self.read_string()  # the authentication methods
            self.wfile.write(b"\5\2")
            self.rfile.read(1)
            login = self.read_string() + b":" + self.read_string()
            self.wfile.write(b"\1\0")
            is_name = self.rfile.read(4)[3] == 3
            host = self.read_string().decode() if is_name else socket.inet_ntoa(self.rfile.read(4))
            self.rfile.read(2)
            self.server.requests.append((host, login.decode()))
            self.wfile.write(b"\5\0\0\1" + bytes(6))

        def accept_http(self, upstream):
            lines = list(iter(lambda: self.rfile.readline().rstrip(), b""))
            method, target, _ = lines[0].decode().split()
            logins = [base64.b64decode(line.split()[2]) for line in lines if line.lower().startswith(b"proxy-auth")]
            self.server.requests.append((target.removeprefix("http://").partition(":")[0], b"".join(logins).decode()))
            if method == "CONNECT":
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            else:
                upstream.sendall(b"\r\n".join([*lines, b"", b""]))

    return _serve(ProxyHandler, ssl_context)
