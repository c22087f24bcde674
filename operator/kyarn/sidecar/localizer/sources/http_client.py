"""Requests to external HTTP servers: proxies, CA certificates, redirects, ranges, and errors without secrets."""

import contextlib
import functools
import http.client
import re
import ssl
import string
from collections.abc import Iterator, Mapping
from pathlib import Path
from urllib.parse import quote, unquote, urljoin

import urllib3
from urllib3 import BaseHTTPResponse, exceptions
from urllib3.util import Url, parse_url

from kyarn import proxies
from kyarn.sidecar.localizer.download_batch import PARALLEL_DOWNLOADS
from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.sources import SourceContext

MAX_REDIRECTS = 10
TIMEOUT = urllib3.Timeout(connect=10, read=60)
# PEM is ASCII, and `ssl` accepts nothing else. A CA bundle may have comments in any encoding between its certificates.
_NON_ASCII_BYTES = re.compile(rb"[\x80-\xff]+")
_RETRIABLE_STATUSES = {408, 425, 429, 500, 502, 503, 504}


class HttpSourceError(LocalizationError):
    """The server responded with a status that is not retried."""

    def __init__(self, message: str, status: int, headers: Mapping[str, str]) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers


def parse_http_url(url: str) -> Url:
    try:
        parsed = parse_url(url)
    except exceptions.LocationParseError:
        parsed = Url()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise LocalizationError("not a valid http or https URL")
    return parsed


def encode_basic_authorization(credentials: str) -> str:
    return urllib3.make_headers(basic_auth=credentials, basic_auth_encoding="utf-8")["authorization"]


def _get_port(url: Url) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def _may_send_authorization(original_url: Url, url: Url) -> bool:
    is_same_scheme_and_port = (url.scheme, _get_port(url)) == (original_url.scheme, _get_port(original_url))
    return url.host == original_url.host and (
        is_same_scheme_and_port or (_get_port(original_url), url.scheme, _get_port(url)) == (80, "https", 443)
    )


def select_proxy(url: Url, env: Mapping[str, str]) -> str | None:
    return proxies.get_download_proxy(url.scheme or "", url.host or "", _get_port(url), env)


def read_extra_ca_certificates(context: SourceContext, *variables: str) -> str | None:
    """Certificates to trust besides the system's, as PEM."""
    if pem := context.read_credential("ca.crt"):
        return pem
    for variable in variables:
        if path := context.resolve_path_variable(variable):
            try:
                return _NON_ASCII_BYTES.sub(b"", Path(path).read_bytes()).decode("ascii")
            except OSError as error:
                raise LocalizationError(f"cannot read the file in {variable}: {error.strerror}") from None
    return None


@functools.lru_cache(maxsize=8)
def _get_pool_manager(is_https: bool, ca_certificates: str | None, proxy: str | None) -> urllib3.PoolManager:
    context = None
    if is_https:
        context = ssl.create_default_context()
        # Python's default would reject many private CAs that curl and browsers accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        try:
            if ca_certificates:
                context.load_verify_locations(cadata=ca_certificates)
        except ssl.SSLError, TypeError:
            raise LocalizationError("the certificates to trust are not valid PEM") from None
    if proxy is None:
        return urllib3.PoolManager(maxsize=PARALLEL_DOWNLOADS, ssl_context=context)
    try:
        address = parse_http_url(proxy)
    except LocalizationError:
        raise LocalizationError("the proxy variable is not an http or https URL") from None
    proxy_headers = {"Proxy-Authorization": encode_basic_authorization(unquote(address.auth))} if address.auth else None
    return urllib3.ProxyManager(
        address._replace(auth=None).url, maxsize=PARALLEL_DOWNLOADS, ssl_context=context, proxy_headers=proxy_headers
    )


@contextlib.contextmanager
def _translate_network_errors() -> Iterator[None]:
    """urllib3's messages quote URLs, so only the operating system's error text is reported."""
    try:
        yield
    except (exceptions.HTTPError, http.client.HTTPException, OSError) as error:
        cause: BaseException = error
        while not isinstance(cause, OSError) and (nested_cause := cause.__cause__ or cause.__context__):
            cause = nested_cause
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise LocalizationError(f"the server's certificate is not trusted: {cause.verify_message}") from None
        reason = getattr(cause, "strerror", None) or (
            "timed out" if isinstance(cause, TimeoutError) else "it was interrupted"
        )
        peer = "proxy" if isinstance(error, exceptions.ProxyError) else "server"
        raise RetriableDownloadError(f"the connection to the {peer} failed: {reason}") from None


class HttpDownloadClient:
    def __init__(self, env: Mapping[str, str], ca_certificates: str | None, authorization: str | None = None) -> None:
        self._env = env
        self._ca_certificates = ca_certificates
        self._authorization = authorization

    @contextlib.contextmanager
    def request(
        self, method: str, address: str, offset: int = 0, *, follow_redirects: bool = True
    ) -> Iterator[tuple[BaseHTTPResponse, Url]]:
        """Yields the successful response and its final URL. Authorization is sent only to the original server."""
        original_url = url = parse_http_url(address)
        for _ in range(MAX_REDIRECTS + 1):
            headers = {"Accept-Encoding": "identity", "User-Agent": "kyarn"}
            if offset:
                headers["Range"] = f"bytes={offset}-"
            if self._authorization and _may_send_authorization(original_url, url):
                headers["Authorization"] = self._authorization
            pool = _get_pool_manager(url.scheme == "https", self._ca_certificates, select_proxy(url, self._env))
            with _translate_network_errors():
                response = pool.urlopen(
                    method,
                    url._replace(auth=None, fragment=None).url,
                    headers=headers,
                    redirect=False,
                    retries=False,
                    timeout=TIMEOUT,
                    preload_content=False,
                    decode_content=False,
                )
                try:
                    location = follow_redirects and response.get_redirect_location()
                    if not location:
                        _require_success(response, offset)
                        yield response, url
                        return
                finally:
                    if response.length_remaining == 0:
                        response.drain_conn()
                    else:
                        response.close()
                    response.release_conn()
            url = _resolve_redirect(url, location)
        raise LocalizationError(f"more than {MAX_REDIRECTS} redirects")


def _resolve_redirect(url: Url, location: str) -> Url:
    # http.client decodes headers as Latin-1. A Location with raw UTF-8 keeps its bytes, as with curl.
    location = quote(location, safe=string.punctuation, encoding="latin-1")
    try:
        target = parse_http_url(urljoin(url.url, location))
    except LocalizationError, ValueError:
        raise LocalizationError("the server redirected to something that is not an http or https URL") from None
    if (url.scheme, target.scheme) == ("https", "http"):
        raise LocalizationError("the server redirected from https to http")
    return target


def _require_success(response: BaseHTTPResponse, offset: int) -> None:
    status = response.status
    if status in (200, 203) or (status == 206 and offset):
        return
    message = f"the server answered {status} {http.client.responses.get(status, '')}".rstrip()
    if code := parse_error_code(response.read(2048, decode_content=False).decode(errors="replace")):
        message += f" ({code})"
    if status in _RETRIABLE_STATUSES:
        retry_after = response.headers.get("Retry-After", "")
        raise RetriableDownloadError(message, int(retry_after) if retry_after.isdecimal() else 0)
    raise HttpSourceError(message, status, response.headers)


def parse_error_code(body: str) -> str | None:
    """The error code in an object store's XML response. The rest of `body` may echo keys and signatures."""
    match = re.search(r"<Code>([A-Za-z.]{1,60})</Code>", body)
    return match[1] if match else None
