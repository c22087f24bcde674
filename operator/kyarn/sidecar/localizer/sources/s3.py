"""s3 and s3a URLs. obstore resolves credentials, signs URLs and lists keys.

Objects are read by signed URL with the HTTP source's client, which unlike obstore's sends no session token after a
redirect.
"""

import contextlib
import re
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import TYPE_CHECKING, Literal

import obstore
from obstore.exceptions import BaseError
from obstore.store import S3Store
from urllib3 import BaseHTTPResponse
from urllib3.util import Url

from kyarn import proxies
from kyarn.sidecar.localizer.errors import LocalizationError, RetriableDownloadError
from kyarn.sidecar.localizer.local_resource import split_url
from kyarn.sidecar.localizer.sources import SourceContext, SourceDirectory, SourceFile, http_client
from kyarn.sidecar.localizer.sources.transfer import CACHE_FORMAT, HttpTransfer

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Config

_INVALID_KEY_MESSAGE = "a key has an empty, '.' or '..' part, or a control character"
_SIGNATURE_LIFETIME = timedelta(minutes=15)  # also the clock skew that S3 allows


def find(url: str, context: SourceContext) -> SourceFile | SourceDirectory:
    _, name, path = split_url(url)
    if not re.fullmatch(r"[\w.-]+", name):
        raise LocalizationError("not a valid bucket name; keys belong in credentials or AWS_* variables")
    if re.search(r"//|/\.\.?(/|$)|[\x00-\x1f\x7f]", path):
        raise LocalizationError(_INVALID_KEY_MESSAGE)
    bucket = _Bucket(name, context)
    try:
        return bucket.find(path[1:])
    except http_client.HttpSourceError as error:
        region = error.headers.get("x-amz-bucket-region", "")
        if region == bucket.region or not re.fullmatch(r"[a-z0-9-]{1,40}", region):
            raise
    return _Bucket(name, context, region).find(path[1:])


def _get_etag(response: BaseHTTPResponse, _: Url) -> str | None:
    return response.headers.get("ETag", "").strip('"') or None


def _get_setting(context: SourceContext, *names: str) -> str | None:
    values = [context.read_credential(name) for name in names] + [context.env.get(name) for name in names]
    return next((value.strip() for value in values if value), None)


def _get_credentials(context: SourceContext) -> S3Config | None:
    """A complete set of credentials, or None.

    With an incomplete set, obstore would query the node's metadata service and use the node's identity instead of the
    tenant's.
    """
    env = context.env
    get_value = context.read_credential if context.read_credential("AWS_ACCESS_KEY_ID") else env.get
    key, secret, token = (
        (get_value(name) or "").strip() for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    )
    if key and secret:
        keys: S3Config = {"access_key_id": key, "secret_access_key": secret}
        return {**keys, "session_token": token} if token else keys
    if key or secret or context.read_credential("AWS_SECRET_ACCESS_KEY"):
        raise LocalizationError("AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY must be given together")
    if env.get("AWS_ROLE_ARN") and env.get("AWS_WEB_IDENTITY_TOKEN_FILE"):
        role: S3Config = {
            "role_arn": env["AWS_ROLE_ARN"],
            "web_identity_token_file": _resolve_token_file(context, "AWS_WEB_IDENTITY_TOKEN_FILE"),
        }
        return {**role, "sts_endpoint": env["AWS_ENDPOINT_URL_STS"]} if env.get("AWS_ENDPOINT_URL_STS") else role
    if env.get("AWS_CONTAINER_CREDENTIALS_FULL_URI") and env.get("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"):
        return {
            "container_credentials_full_uri": env["AWS_CONTAINER_CREDENTIALS_FULL_URI"],
            "container_authorization_token_file": _resolve_token_file(
                context, "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"
            ),
        }
    return None


def _resolve_token_file(context: SourceContext, variable: str) -> str:
    if path := context.resolve_path_variable(variable):
        return path
    raise LocalizationError(f"{variable} names no file on a volume that the container mounts")


def get_proxy_options(server: Url, region: str, env: Mapping[str, str]) -> ClientConfig:
    """obstore has its own syntax for exclusions, so it is given the hosts that `no_proxy` matches, by name."""
    sts_server = http_client.parse_http_url(env.get("AWS_ENDPOINT_URL_STS") or f"https://sts.{region}.amazonaws.com")
    proxy = proxies.get_configured_proxy(server.scheme or "", env) or http_client.select_proxy(sts_server, env)
    if not proxy:
        return {}
    direct_urls = [url for url in (server, sts_server) if not http_client.select_proxy(url, env)]
    if agent_url := env.get("AWS_CONTAINER_CREDENTIALS_FULL_URI"):  # on the node, so no proxy can reach it
        direct_urls.append(http_client.parse_http_url(agent_url))
    return {"proxy_url": proxy, "proxy_excludes": ",".join((url.host or "").strip("[]") for url in direct_urls)}


@contextlib.contextmanager
def _translate_errors() -> Iterator[None]:
    """obstore's messages quote entire responses, which may echo keys. Its errors can be classified only by text."""
    try:
        yield
    except (BaseError, OSError, ValueError) as error:
        text = str(error)
        status = re.search(r"status code: (\d{3})", text)
        code = http_client.parse_error_code(text)
        if status:
            message = f"the server answered {status[1]}" + (f" ({code})" if code else "")
            if status[1] == "429" or status[1].startswith("5"):
                raise RetriableDownloadError(message) from None
            raise http_client.HttpSourceError(message, int(status[1]), {}) from None
        if "HTTP error" in text:
            raise RetriableDownloadError(
                "the connection to S3, or to the service that issues its credentials, failed"
            ) from None
        if "path" in text.lower():
            raise LocalizationError(_INVALID_KEY_MESSAGE) from None
        raise LocalizationError("the AWS_* settings were not accepted") from None


class _Bucket:
    def __init__(self, name: str, context: SourceContext, region: str | None = None) -> None:
        self.region = region or _get_setting(context, "AWS_REGION", "AWS_DEFAULT_REGION") or "us-east-1"
        endpoint = _get_setting(context, "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        config: S3Config = {"region": self.region, "metadata_endpoint": "none:"}
        if _get_setting(context, "AWS_VIRTUAL_HOSTED_STYLE_REQUEST") == "true":
            config["virtual_hosted_style_request"] = True
        if endpoint:
            config["endpoint"] = endpoint.rstrip("/")
        subdomain = f"{name}." if config.get("virtual_hosted_style_request") else ""
        try:
            server = http_client.parse_http_url(endpoint or f"https://{subdomain}s3.{self.region}.amazonaws.com")
        except LocalizationError:
            raise LocalizationError("AWS_ENDPOINT_URL is not an http or https URL") from None
        options: ClientConfig = {"allow_http": server.scheme == "http"}
        ca_certificates = http_client.read_extra_ca_certificates(context, "AWS_CA_BUNDLE", "SSL_CERT_FILE")
        if ca_certificates:
            options["root_certificate"] = ca_certificates
        options.update(get_proxy_options(server, self.region, context.env))
        credentials = _get_credentials(context)
        self._is_anonymous = credentials is None
        if credentials is None:
            # obstore needs keys to build URLs. `_sign_url` removes the signature.
            credentials = {"skip_signature": True, "access_key_id": "none", "secret_access_key": "none"}
        with _translate_errors():
            self._store = S3Store(
                name, config={**config, **credentials}, client_options=options, retry_config={"max_retries": 0}
            )
        self._http_client = http_client.HttpDownloadClient(context.env, ca_certificates)
        self._identity_prefix = f"s3 {CACHE_FORMAT} {endpoint} {name} "

    def find(self, key: str) -> SourceFile | SourceDirectory:
        try:
            return self._find_object_or_directory(key)
        except http_client.HttpSourceError as error:
            if self._is_anonymous and error.status in (401, 403):
                raise http_client.HttpSourceError(
                    f"{error}, and no AWS credentials were given", error.status, error.headers
                ) from None
            raise

    def _find_object_or_directory(self, key: str) -> SourceFile | SourceDirectory:
        source_file = self._head_object(key) if key and not key.endswith("/") else None
        if source_file and source_file.size:
            return source_file
        # An empty object may be a directory's marker.
        try:
            directory = self._list_directory(key.rstrip("/"))
        except http_client.HttpSourceError as error:
            if source_file:
                return source_file
            if key and not key.endswith("/") and error.status == 403:
                # Unlike HEAD, its response has an error code.
                with self._http_client.request("GET", self._sign_url("GET", key)):
                    pass
            raise
        if source := directory or source_file:
            return source
        raise LocalizationError("no such object, and none under it as a directory")

    def _head_object(self, key: str) -> SourceFile | None:
        try:
            with self._http_client.request("HEAD", self._sign_url("HEAD", key)) as (response, url):
                return self._to_source_file(
                    key, _get_etag(response, url), int(response.headers.get("Content-Length", 0))
                )
        except http_client.HttpSourceError as error:
            # To a reader who may list only some prefixes, S3 reports a missing key as forbidden.
            if error.status in (403, 404):
                return None
            raise

    def _require_no_redirect(self) -> None:
        """obstore lists with its own client, which would follow a redirect with the session token.

        So the same request is first sent unsigned. Even an error response shows whether the bucket is at this endpoint,
        and its region.
        """
        bucket = self._sign_url("GET", "x").partition("?")[0].removesuffix("/x")
        try:
            with self._http_client.request("GET", f"{bucket}?list-type=2&max-keys=1", follow_redirects=False):
                pass
        except http_client.HttpSourceError as error:
            if error.status < 400 or error.headers.get("x-amz-bucket-region", self.region) != self.region:
                message = f"the bucket is elsewhere ({error.status}); set AWS_REGION or AWS_ENDPOINT_URL"
                raise http_client.HttpSourceError(message, 301, error.headers) from None

    def _list_directory(self, prefix: str) -> SourceDirectory:
        self._require_no_redirect()
        directory = SourceDirectory()
        prefix_length = len(prefix) + 1 if prefix else 0
        with _translate_errors():
            for page in obstore.list(self._store, prefix or None, chunk_size=1000):
                for item in page:
                    if name := item["path"][prefix_length:]:
                        etag = (item["e_tag"] or "").strip('"') or None
                        directory.add(name, self._to_source_file(item["path"], etag, item["size"]))
        # The library drops the final slash that marks a directory, which then looks like an empty file.
        parents = {name[: slash.start()] for name in directory for slash in re.finditer("/", name)}
        for name, entry in directory.items():
            key = f"{prefix}/{name}" if prefix else name
            if isinstance(entry, SourceFile) and not entry.size and (name in parents or not self._head_object(key)):
                directory[name] = None
        return directory

    def _to_source_file(self, key: str, etag: str | None, size: int) -> SourceFile:
        transfer = HttpTransfer(self._http_client, lambda: self._sign_url("GET", key), _get_etag)
        return SourceFile(self._identity_prefix + key, etag, size, transfer.read)

    def _sign_url(self, method: Literal["GET", "HEAD"], key: str) -> str:
        with _translate_errors():
            url = obstore.sign(self._store, method, key, _SIGNATURE_LIFETIME)
        return url.partition("?")[0] if self._is_anonymous else url
