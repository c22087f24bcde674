"""The settings for one API server, from a kubeconfig's context or from the pod's service account."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import SplitResult, quote, urlsplit

from kyarn import proxies
from kyarn.kube.credentials import Credential, CredentialSource, StaticSource, TokenFileSource, encode_basic_auth
from kyarn.kube.kubeconfig import ConfigError, Kubeconfig, KubeconfigSection
lazy from kyarn.kube.exec_plugin import ExecPlugin
lazy from kyarn.kube.oidc import OidcProvider

SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
DEFAULT_PORTS = {"http": 80, "https": 443}
_PROXY_SCHEMES = ("http", "https", "socks5", "socks5h")
_HEADER_NAME_PUNCTUATION = "!#$&'*+-.^_`|~"


@dataclass(frozen=True)
class ClusterConfig:
    server: str
    """The URL, which may have a path, without a trailing slash."""
    context: str | None = None
    namespace: str = "default"
    ca_data: bytes = field(default=b"", repr=False)
    """PEM. If empty, the system's authorities are trusted."""
    verify_tls: bool = True
    tls_server_name: str | None = None
    proxy_url: str | None = field(default=None, repr=False)
    compression: bool = True
    impersonation_headers: tuple[tuple[str, str], ...] = ()
    client_certificate: bytes = field(default=b"", repr=False)
    """The certificate chain and its key, as PEM."""
    credential_source: CredentialSource = field(default_factory=lambda: StaticSource(Credential()))


def load_config(context: str | None = None, kubeconfig: str | None = None) -> ClusterConfig:
    merged = Kubeconfig(kubeconfig)
    context = context or merged.current_context
    in_cluster = bool(os.environ.get("KUBERNETES_SERVICE_HOST")) and (SERVICE_ACCOUNT_DIRECTORY / "token").is_file()
    if in_cluster and not (context or kubeconfig):
        return load_service_account_config()
    if not merged.files:
        raise ConfigError(f"there is no kubeconfig at {merged.search_path}")
    if not context:
        raise ConfigError(f"{merged.search_path} sets no current context")
    entry = merged.get_entry("context", context)
    namespace = entry.get("namespace", str) or (_get_pod_namespace() if in_cluster else "default")
    cluster = merged.get_entry("cluster", entry.get("cluster", str))
    config = replace(_read_cluster(cluster), context=context, namespace=namespace)
    if not (user_name := entry.get("user", str)):
        return config
    user = merged.get_entry("user", user_name)
    config = replace(config, impersonation_headers=_read_impersonation(user))
    # kubectl sends no credentials without TLS.
    return _add_credentials(config, cluster, user, user_name) if config.server.startswith("https:") else config


def load_service_account_config() -> ClusterConfig:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT") or "443"
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    ca_file = SERVICE_ACCOUNT_DIRECTORY / "ca.crt"
    return ClusterConfig(
        server,
        namespace=_get_pod_namespace(),
        ca_data=ca_file.read_bytes() if ca_file.exists() else b"",
        proxy_url=_get_environment_proxy(_parse_url(server, "KUBERNETES_SERVICE_HOST", ("https",))),
        credential_source=TokenFileSource(SERVICE_ACCOUNT_DIRECTORY / "token"),
    )


def _get_pod_namespace() -> str:
    file = SERVICE_ACCOUNT_DIRECTORY / "namespace"
    return os.environ.get("POD_NAMESPACE") or (file.read_text().strip() if file.exists() else "") or "default"


def _parse_url(text: str, label: str, schemes: tuple[str, ...]) -> SplitResult:
    try:
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0:
            return url
    except ValueError:
        pass
    # The value is not quoted, since it may contain a password.
    raise ConfigError(f"{label} is not a URL with a host and one of the schemes {', '.join(schemes)}")


def _get_environment_proxy(server: SplitResult) -> str | None:
    port = server.port or DEFAULT_PORTS[server.scheme]
    if proxy := proxies.get_api_server_proxy(server.scheme, server.hostname or "", port, os.environ):
        _parse_url(proxy, f"{server.scheme.upper()}_PROXY", _PROXY_SCHEMES)
    return proxy


def _read_cluster(cluster: KubeconfigSection) -> ClusterConfig:
    address, label = cluster.get("server", str), f"of {cluster.label} in {cluster.file}"
    server = _parse_url(address if "://" in address else f"http://{address}", f"server {label}", ("http", "https"))
    if server.username is not None:
        raise cluster.create_error("server must not contain a login; set the user's username and password")
    proxy_url = cluster.get("proxy-url", str) or _get_environment_proxy(server)
    proxy = _parse_url(proxy_url, f"proxy-url {label}", _PROXY_SCHEMES) if proxy_url else None
    if proxy and (server.scheme, proxy.scheme) == ("http", "https"):
        raise cluster.create_error("an http server behind an https proxy (proxy-url or HTTP_PROXY) is not supported")
    ca_data, is_insecure = cluster.read_data("certificate-authority"), cluster.get("insecure-skip-tls-verify", bool)
    if ca_data and is_insecure:
        raise cluster.create_error("certificate-authority and insecure-skip-tls-verify are both set")
    return ClusterConfig(
        f"{server.scheme}://{server.netloc}{server.path.rstrip('/')}",
        ca_data=ca_data,
        verify_tls=not is_insecure,
        tls_server_name=cluster.get("tls-server-name", str) or None,
        proxy_url=proxy_url,
        compression=not cluster.get("disable-compression", bool),
    )


def _read_impersonation(user: KubeconfigSection) -> tuple[tuple[str, str], ...]:
    headers = [("Impersonate-Uid", uid)] if (uid := user.get("as-uid", str)) else []
    headers += [("Impersonate-Group", group) for group in user.get_strings("as-groups")]
    extra = user.get_section("as-user-extra")
    for key in extra.fields:
        name = "Impersonate-Extra-" + quote(str(key), safe=_HEADER_NAME_PUNCTUATION)
        headers += [(name, value) for value in extra.get_strings(key)]
    if user_name := user.get("as", str):
        headers.insert(0, ("Impersonate-User", user_name))
    elif headers:
        raise user.create_error("as-uid, as-groups and as-user-extra require the field `as`")
    if not all(value.isprintable() for _, value in headers):
        raise user.create_error("a value of as, as-uid, as-groups or as-user-extra has a control character")
    return tuple(headers)


def _add_credentials(
    config: ClusterConfig, cluster: KubeconfigSection, user: KubeconfigSection, user_name: str
) -> ClusterConfig:
    if certificate := user.read_data("client-certificate"):
        if not (key := user.read_data("client-key")):
            raise user.create_error("client-certificate requires client-key or client-key-data")
        config = replace(config, client_certificate=certificate + b"\n" + key)
    token, token_file = user.get("token", str), user.get_path("tokenFile")
    username, password = user.get("username", str), user.get("password", str)
    has_plugin, has_provider = (user.fields.get(key) is not None for key in ("exec", "auth-provider"))
    if (token or token_file) and (username or password):
        raise user.create_error("a token and username or password are both set")
    if has_plugin and has_provider:
        raise user.create_error("exec and auth-provider are both set")
    source: CredentialSource
    if token_file:
        source = TokenFileSource(token_file, token)
    elif token:
        source = StaticSource(Credential.from_token(token))
    elif username:
        source = StaticSource(Credential(encode_basic_auth(username, password)))
    elif has_provider:
        source = OidcProvider(user.get_section("auth-provider"), user_name)
    elif has_plugin and not certificate:
        source = ExecPlugin(user.get_section("exec"), cluster)
    else:
        return config
    return replace(config, credential_source=source)
