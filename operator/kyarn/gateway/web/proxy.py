"""Proxies each master's web UI on a separate origin: http://TIMESTAMP-SEQUENCE-KEY.localhost:PORT.

KEY is the credential, and is valid for that application only. Requests always go through a port-forward to the master's
pod, whatever address the master has registered. They therefore arrive from loopback, as Hadoop's web filter requires.
"""

import asyncio
import hmac
import http.client
import re
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import SplitResult, urlsplit

from aiohttp import web

from kyarn.api.ids import ApplicationId
from kyarn.client.errors import Forbidden, Invalid, NotFound, Unavailable
from kyarn.gateway.application_cache import CachedApplication
from kyarn.gateway.client_rm_service import ClientService

MAX_RESPONSE_BYTES = 64 << 20
READ_TIMEOUT_SECONDS = 60
_PROXY_HOST = re.compile(r"([0-9]{1,19})-([0-9]{1,19})-([0-9a-f]{24})\.localhost")
_REQUEST_HEADERS = (
    "Host",
    "Accept",
    "Accept-Language",
    "Content-Type",
    "Cookie",
    "Origin",
    "Range",
    "User-Agent",
    "X-Requested-With",
)
_CONTENT_HEADERS = (
    "Content-Type",
    "Content-Disposition",
    "Content-Encoding",
    "Content-Range",
    "Cache-Control",
    "Set-Cookie",
)
_RESPONSE_HEADERS = {name.lower() for name in (*_CONTENT_HEADERS, "Content-Security-Policy", "X-Content-Type-Options")}
_SECURITY_HEADERS = {
    "Referrer-Policy": "same-origin",
    "X-Frame-Options": "SAMEORIGIN",
    "Cross-Origin-Resource-Policy": "same-origin",
}
# Spark links to each container's logs at the address of its pod, which a browser cannot reach.
_LOG_LINK = re.compile(rb"(?:https?:)?//[-\w.:\[\]]{1,300}(?=/node/containerlogs/)")
_PAGE_TYPES = "text/html", "application/json"


def _parse_tracking_url(entry: CachedApplication) -> SplitResult | None:
    text = entry.report.tracking_url or ""
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")  # YARN allows a URL without a scheme
        return url if url.scheme in {"http", "https"} and url.hostname and url.port != 0 else None
    except ValueError:
        return None


def _is_master_host(entry: CachedApplication, url: SplitResult) -> bool:
    pod = entry.current_attempt.pod if entry.current_attempt else None
    return bool(pod) and url.hostname in (pod, entry.report.host, "localhost", "127.0.0.1", "0.0.0.0")


def _get_target_pod(entry: CachedApplication, url: SplitResult) -> str | None:
    """Returns the running master's pod if `url` points to it, else None."""
    is_proxied = not entry.report.ended and url.scheme == "http" and _is_master_host(entry, url)
    return entry.current_attempt.pod if is_proxied and entry.current_attempt else None


class MasterUiProxy:
    def __init__(self, service: ClientService, token: str) -> None:
        self._service = service
        self._secret = token.encode()
        # A separate pool, so that an unresponsive master blocks no other request.
        self._executor = ThreadPoolExecutor(16)

    def _compute_key(self, application_id: ApplicationId) -> str:
        return hmac.new(self._secret, str(application_id).encode(), "sha256").hexdigest()[:24]

    def build_link(self, entry: CachedApplication, port: int) -> str | None:
        """Returns the UI's URL: on this proxy, or unchanged if it is outside the pod, such as a history server's."""
        if (url := _parse_tracking_url(entry)) is None:
            return None
        if _get_target_pod(entry, url) is None:
            return None if _is_master_host(entry, url) else url.geturl()
        application_id = ApplicationId.parse(entry.report.id)
        host = (
            f"{application_id.timestamp}-{application_id.sequence}-{self._compute_key(application_id)}.localhost:{port}"
        )
        return url._replace(netloc=host, path=url.path or "/").geturl()

    @staticmethod
    def is_proxy_request(request: web.Request) -> bool:
        return request.host.partition(":")[0].endswith(".localhost")

    async def handle_request(self, request: web.Request) -> web.Response:
        host_match = _PROXY_HOST.fullmatch(request.url.host or "")
        application_id = ApplicationId(int(host_match[1]), int(host_match[2])) if host_match else None
        if not (
            host_match and application_id and hmac.compare_digest(host_match[3], self._compute_key(application_id))
        ):
            raise Forbidden("this link is not valid for this gateway", "open the page from the web UI")
        is_navigation = request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document"
        if request.headers.get("Sec-Fetch-Site", "none") not in {"none", "same-origin"} and not is_navigation:
            raise Forbidden("another site's page may not call a master's")
        body = await request.read()
        return await asyncio.get_running_loop().run_in_executor(
            self._executor, self._forward_request, str(application_id), request, body
        )

    def _forward_request(self, application_id: str, request: web.Request, body: bytes) -> web.Response:
        entry, client = self._service.cache.get_entry(application_id), self._service.client
        url = _parse_tracking_url(entry) if entry else None
        if not (entry and url and (pod := _get_target_pod(entry, url))):
            raise NotFound(f"{application_id} has no running master with a page")
        # Hadoop's web UIs prefix their links with /proxy/ID, and expect the proxy to strip it.
        path = "/" + request.raw_path.removeprefix(f"/proxy/{application_id}").removeprefix("/")
        headers = {name: request.headers[name] for name in _REQUEST_HEADERS if name in request.headers}
        connection = http.client.HTTPConnection("localhost")
        try:
            with client.cluster.forward(client.namespace, pod, url.port or http.client.HTTP_PORT) as tunnel:
                tunnel.settimeout(READ_TIMEOUT_SECONDS)
                connection.sock = tunnel
                try:
                    connection.request(request.method, path, body or None, headers | {"Connection": "close"})
                except ValueError as error:
                    raise Invalid(f"the request's path or headers cannot be forwarded: {error}") from None
                with connection.getresponse() as response:
                    content = response.read(MAX_RESPONSE_BYTES + 1)
        except (OSError, http.client.HTTPException) as error:
            raise Unavailable(f"the master's page does not answer on port {url.port}: {error!r}") from None
        if len(content) > MAX_RESPONSE_BYTES:
            raise Unavailable(f"the master's response is over the limit of {MAX_RESPONSE_BYTES >> 20} MiB")
        if response.length:
            raise Unavailable("the master's response was truncated")
        if response.headers.get_content_type() in _PAGE_TYPES:
            content = _LOG_LINK.sub(f"http://127.0.0.1:{request.url.port}".encode(), content)
        response_headers = [(name, value) for name, value in response.getheaders() if name.lower() in _RESPONSE_HEADERS]
        if location := response.getheader("Location"):
            try:
                target = urlsplit(location)
            except ValueError as error:
                raise Unavailable(f"the master's response has an invalid Location: {error}") from None
            # Masters are configured with localhost:8088 as yarn.web-proxy.address.
            if target.netloc in {url.netloc, "localhost:8088"}:
                target = target._replace(netloc=request.host)
            response_headers.append(("Location", target.geturl()))
        return web.Response(
            status=response.status, body=content, headers=[*response_headers, *_SECURITY_HEADERS.items()]
        )
