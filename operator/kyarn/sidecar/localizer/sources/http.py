"""http and https URLs."""

import json
import re
from email.utils import parsedate_to_datetime
from urllib.parse import unquote

from urllib3 import BaseHTTPResponse
from urllib3.util import Url

from kyarn.sidecar.localizer.errors import LocalizationError
from kyarn.sidecar.localizer.sources import SourceContext, SourceFile, http_client
from kyarn.sidecar.localizer.sources.transfer import CACHE_FORMAT, HttpTransfer


def find(url: str, context: SourceContext) -> SourceFile:
    authorization = _get_authorization(http_client.parse_http_url(url), context)
    client = http_client.HttpDownloadClient(
        context.env, http_client.read_extra_ca_certificates(context, "SSL_CERT_FILE"), authorization
    )
    # A server may return different content for different credentials.
    identity = json.dumps([url, authorization, CACHE_FORMAT])
    try:
        with client.request("HEAD", url) as (response, final_url):
            version, size = _get_version(response, final_url), _get_size(response)
    except http_client.HttpSourceError:
        # Signed URLs, and many small servers, accept only GET. Its body is not read.
        with client.request("GET", url) as (response, final_url):
            version, size = _get_version(response, final_url), _get_size(response)
    return SourceFile(identity, version, size, HttpTransfer(client, lambda: url, _get_version).read)


def _get_authorization(url: Url, context: SourceContext) -> str | None:
    if token := context.read_credential("token"):
        if not re.fullmatch(r"[ -~]+", token):
            raise LocalizationError("the token in its credentials is not one line of ASCII")
        return f"Bearer {token.strip()}"
    if username := context.read_credential("username"):
        return http_client.encode_basic_authorization(f"{username}:{context.read_credential('password') or ''}")
    if context.credentials_dir and not context.read_credential("ca.crt"):
        raise LocalizationError("its credentials have none of the keys token, username and ca.crt")
    return (
        http_client.encode_basic_authorization(unquote(url.auth if ":" in url.auth else url.auth + ":"))
        if url.auth
        else None
    )


def _get_size(response: BaseHTTPResponse) -> int | None:
    headers = response.headers
    text = headers.get("Content-Range", "").rpartition("/")[2] or headers.get("Content-Length", "")
    return int(text) if text.isdecimal() else None


def _get_version(response: BaseHTTPResponse, url: Url) -> str | None:
    headers = response.headers
    etag, last_modified = headers.get("ETag", ""), headers.get("Last-Modified")
    if "no-store" in headers.get("Cache-Control", "").lower():
        return None
    if last_modified:
        # Last-Modified, and the ETags that many servers derive from it, have a resolution of one second. Within that
        # second, a second change is undetectable.
        try:
            if parsedate_to_datetime(headers.get("Date", "")) <= parsedate_to_datetime(last_modified):
                return None
        except TypeError, ValueError:
            last_modified = None
    # Two targets of a redirect, such as two releases behind "latest", may have equal tags.
    location = f"{url.netloc}{url.path}"
    if etag and not etag.startswith("W/"):
        return f"{location} {etag}"
    size = _get_size(response)
    return f"{location} {etag} {last_modified} {size}" if last_modified and size is not None else None
