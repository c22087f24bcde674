"""urllib3 pools for a direct connection, or for an HTTP or SOCKS proxy."""

import ssl
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
lazy from urllib3.contrib.socks import SOCKSProxyManager

from kyarn.kube.credentials import encode_basic_auth

_SOCKS_PORT = 1080


def create_pool_manager(ssl_context: ssl.SSLContext, proxy_url: str | None, **options: Any) -> urllib3.PoolManager:
    options |= {"ssl_context": ssl_context, "cert_reqs": ssl_context.verify_mode}
    if not proxy_url:
        return urllib3.PoolManager(**options)
    proxy = urlsplit(proxy_url)
    address = proxy.netloc.rpartition("@")[2]
    username, password = unquote(proxy.username or ""), unquote(proxy.password or "")
    if proxy.scheme.startswith("socks5"):
        # In Go the proxy always resolves the host name, which urllib3 calls socks5h.
        address = address if proxy.port else f"{address}:{_SOCKS_PORT}"
        return SOCKSProxyManager(f"socks5h://{address}", username or None, password or None, **options)
    headers = {"Proxy-Authorization": encode_basic_auth(username, password)} if username else None
    # Go verifies an https proxy against the same authorities as the server.
    proxy_context = ssl_context if proxy.scheme == "https" else None
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{address}", proxy_headers=headers, proxy_ssl_context=proxy_context, **options
    )
