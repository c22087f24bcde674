"""Selects a proxy from the environment. Downloads and calls to the API server share one rule for `no_proxy`."""

import re
from collections.abc import Mapping
lazy import ipaddress

_ENTRY_WITH_PORT = re.compile(r"(?P<host>\[.*\]|[^:]*):(?P<port>[0-9]+)")


def get_configured_proxy(scheme: str, env: Mapping[str, str]) -> str | None:
    """The proxy for `scheme` before `no_proxy` is applied, with curl's order of variables."""
    name = f"{scheme}_proxy"
    return _add_scheme(_get_variable(env, name, name.upper(), "all_proxy", "ALL_PROXY"))


def get_download_proxy(scheme: str, host: str, port: int, env: Mapping[str, str]) -> str | None:
    """As curl: lower-case variables take precedence, and `all_proxy` is the default."""
    proxy = get_configured_proxy(scheme, env)
    return proxy if proxy and not is_excluded(host, port, _get_variable(env, "no_proxy", "NO_PROXY")) else None


def get_api_server_proxy(scheme: str, host: str, port: int, env: Mapping[str, str]) -> str | None:
    """As kubectl: upper-case variables take precedence, and loopback addresses are never proxied."""
    name = f"{scheme}_proxy"
    proxy = _add_scheme(_get_variable(env, name.upper(), name))
    no_proxy = "localhost,127.0.0.0/8,::1," + _get_variable(env, "NO_PROXY", "no_proxy")
    return proxy if proxy and not is_excluded(host, port, no_proxy) else None


def is_excluded(host: str, port: int, no_proxy: str) -> bool:
    """Whether an entry of `no_proxy` matches. Every form that curl or Go accepts is accepted.

    An entry is `*`, a CIDR range, or an IP address or domain with an optional port. A domain may start with `.` or
    `*.`, and matches itself and its subdomains. Host names are not resolved, so a range matches only IP literals.
    """
    host = host.strip("[]").rstrip(".").lower()
    return any(_matches_entry(host, port, entry) for entry in no_proxy.lower().replace(",", " ").split())


def _matches_entry(host: str, port: int, entry: str) -> bool:
    if entry == "*":
        return True
    if match := _ENTRY_WITH_PORT.fullmatch(entry):
        if int(match["port"]) != port:
            return False
        entry = match["host"]
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        domain = entry.removeprefix("*.").strip(".")
        return host == domain or host.endswith(f".{domain}")
    try:
        return address in ipaddress.ip_network(entry.replace("[", "").replace("]", ""), strict=False)
    except ValueError:
        return False


def _get_variable(env: Mapping[str, str], *names: str) -> str:
    return next((value for name in names if (value := env.get(name, "").strip())), "")


def _add_scheme(proxy: str) -> str | None:
    if not proxy:
        return None
    return proxy if "://" in proxy else f"http://{proxy}"
