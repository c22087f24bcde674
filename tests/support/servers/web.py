"""A real HTTP server that supports validators and ranges, records its requests, and can inject faults."""

import hashlib
import re
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit


@dataclass
class Page:
    body: bytes = b""
    headers: dict | None = None
    """None sends an ETag that is computed from the body."""
    status: int = 200
    authorization: str | None = None
    takes_head: bool = True
    takes_ranges: bool = True
    faults: list = field(default_factory=list)
    """One entry for each successive GET: a status code to return, or a function that is called when half of the body
    has been sent and returns whether to send the rest.
    """
    first_request_time: float = 0
    first_response_end_time: float = 0


def close_connection():
    return False


class RecordingHttpServer(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, host):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_address[1]}"
        self.pages = {}
        self.requests = []
        self.targets = []

    def add(self, path, body=b"", **options):
        self.pages[path] = Page(body, **options)
        return self.url + path

    def list_get_requests(self, path):
        """Returns the headers of each GET request for `path`."""
        return [headers for method, request_path, headers in self.requests if (method, request_path) == ("GET", path)]

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), OSError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append((self.command, path, self.headers))
        self.server.targets.append(self.path)
        page = self.server.pages.get(path)
        if page is None:
            return self._send_headers(404)
        page.first_request_time = page.first_request_time or time.time()
        if page.authorization not in (None, self.headers["Authorization"]):
            return self._send_headers(401)
        if self.command == "HEAD" and not page.takes_head:
            return self._send_headers(403)
        fault = page.faults.pop(0) if page.faults and self.command == "GET" else None
        if isinstance(fault, int):
            return self._send_headers(fault)
        status, body = page.status, memoryview(page.body)
        headers = {"ETag": f'"{hashlib.sha256(body).hexdigest()}"'} if page.headers is None else dict(page.headers)
        if page.takes_ranges and (range_match := re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))):
            headers["Content-Range"] = f"bytes {range_match[1]}-{len(body) - 1}/{len(body)}"
            status, body = 206, body[int(range_match[1]) :]
        self._send_headers(status, headers, len(body))
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if fault and not fault():
                self.close_connection = True
            else:
                self.wfile.write(body[len(body) // 2 :])
                page.first_response_end_time = page.first_response_end_time or time.time()
        return None

    def do_HEAD(self):
        self.do_GET()

    def _send_headers(self, status, headers=None, length=0):
        self.send_response(status)
        for name, value in {**(headers or {}), "Content-Length": length}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def start_http_server(host="127.0.0.1", tls=None):
    with RecordingHttpServer(host) as site:
        if tls:
            site.socket = tls.wrap_socket(site.socket, server_side=True)
            site.url = site.url.replace("http:", "https:")
        threading.Thread(target=site.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield site
        finally:
            site.shutdown()
