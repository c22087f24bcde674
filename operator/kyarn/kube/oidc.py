"""A kubeconfig's `auth-provider: oidc`: an ID token that is renewed with a refresh token."""

import base64
import json
import os
import time
from typing import Any
from urllib.parse import quote_plus, urlencode, urlsplit

import urllib3

from kyarn import proxies
from kyarn.kube.credentials import Credential, CredentialError, encode_basic_auth
from kyarn.kube.kubeconfig import Kubeconfig, KubeconfigSection, save_auth_provider_config
from kyarn.kube.pools import create_pool_manager
from kyarn.kube.tls import create_ssl_context

_EXPIRY_MARGIN_SECONDS = 10
_TIMEOUT_SECONDS = 30


class OidcProvider:
    def __init__(self, provider: KubeconfigSection, user_name: str) -> None:
        if (name := provider.get("name", str)) != "oidc":
            raise provider.create_error(
                f"the provider {name!r} is not supported, here or by kubectl since 1.26; "
                "use an exec plugin, such as gke-gcloud-auth-plugin or kubelogin"
            )
        self._settings = provider.get_section("config")
        self._user_name = user_name

    def fetch_credential(self) -> Credential:
        if self._get_expiry() <= time.time():
            # Another process may have used the refresh token, which some issuers accept only once.
            user = Kubeconfig(self._settings.file).get_entry("user", self._user_name)
            self._settings = user.get_section("auth-provider").get_section("config")
        if self._get_expiry() <= time.time():
            tokens = self._refresh_tokens()
            self._settings.fields.update(tokens)
            save_auth_provider_config(self._settings.file, self._user_name, tokens)
        return Credential.from_token(self._settings.get("id-token", str), self._get_expiry())

    def _get_expiry(self) -> float:
        if not (token := self._settings.get("id-token", str)):
            return 0
        try:
            _, claims, _ = token.split(".")
            return float(json.loads(base64.urlsafe_b64decode(claims + "==")).get("exp", 0)) - _EXPIRY_MARGIN_SECONDS
        except ValueError, TypeError, AttributeError:
            raise self._settings.create_error("id-token is not a valid JWT") from None

    def _refresh_tokens(self) -> dict[str, str]:
        issuer, client_id, client_secret, refresh_token = (
            self._settings.get(key, str) for key in ("idp-issuer-url", "client-id", "client-secret", "refresh-token")
        )
        if not (issuer and client_id and refresh_token):
            raise _create_error("that requires idp-issuer-url, client-id and refresh-token")
        status, metadata = self._send_request(f"{issuer.rstrip('/')}/.well-known/openid-configuration")
        if not isinstance(token_url := metadata.get("token_endpoint"), str):
            raise _create_error(f"{issuer} answered HTTP {status} without a token_endpoint")
        # RFC 6749 has two forms of client authentication. client-go tries the header, and then the form fields.
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token}
        authorization = encode_basic_auth(quote_plus(client_id), quote_plus(client_secret))
        status, response = self._send_request(token_url, form, Authorization=authorization)
        if status != 200:
            form |= {"client_id": client_id} | ({"client_secret": client_secret} if client_secret else {})
            status, response = self._send_request(token_url, form)
        if not isinstance(id_token := response.get("id_token"), str):
            raise _create_error(f"{token_url} answered HTTP {status}: {response.get('error', 'no id_token')}")
        return {"id-token": id_token, "refresh-token": response.get("refresh_token") or refresh_token}

    def _send_request(self, url: str, form: dict[str, str] | None = None, **headers: str) -> tuple[int, dict[str, Any]]:
        ssl_context = create_ssl_context(self._settings.read_data("idp-certificate-authority"))
        headers["Accept"] = "application/json"
        if form:
            headers["Content-Type"] = "application/x-www-form-urlencoded"
        try:
            parts = urlsplit(url)
            port = parts.port or (443 if parts.scheme == "https" else 80)
            proxy_url = proxies.get_api_server_proxy(parts.scheme, parts.hostname or "", port, os.environ)
            with create_pool_manager(ssl_context, proxy_url) as pools:
                response = pools.request(
                    "POST" if form else "GET",
                    url,
                    body=urlencode(form) if form else None,
                    headers=headers,
                    retries=urllib3.Retry(connect=0, read=0, other=0, redirect=0 if form else 10),
                    timeout=_TIMEOUT_SECONDS,
                )
        except (urllib3.exceptions.HTTPError, ValueError) as error:
            raise _create_error(f"cannot reach {url}: {getattr(error, 'reason', error)}") from None
        try:
            return response.status, dict(response.json())
        except ValueError, TypeError:
            return response.status, {}


def _create_error(problem: str) -> CredentialError:
    return CredentialError(f"the id-token of the kubeconfig's auth-provider could not be refreshed: {problem}")
