"""aiohttp sessions for the API server, for the operator's own calls and for kopf's watches."""

import asyncio

import aiohttp
from yarl import URL

from kyarn.kube.authenticator import Authenticator, ClientIdentity
from kyarn.kube.kubeconfig import ConfigError

_READ_BUFFER_BYTES = 2 << 20  # a watch event is one line, which may be twice this size


async def get_identity(authenticator: Authenticator) -> ClientIdentity:
    return authenticator.get_cached_identity() or await asyncio.to_thread(authenticator.get_identity)


def create_session(
    authenticator: Authenticator, identity: ClientIdentity, connection_limit: int
) -> aiohttp.ClientSession:
    """Each request gets the current headers. `identity` gives the default TLS context. A limit of 0 is no limit."""
    config = authenticator.config
    if (config.proxy_url or "").startswith("socks"):
        raise ConfigError("the operator does not support a SOCKS proxy in proxy-url or HTTPS_PROXY")
    server = URL(config.server)

    async def authenticate_request(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        if (request.url.scheme, request.url.host, request.url.port) != (server.scheme, server.host, server.port):
            return await send(request)  # a redirect to another origin gets no credentials
        request.server_hostname = config.tls_server_name
        response = await send_with_identity(request, send)
        if response.status != 401:
            return response
        # Retried here, because on a 401 kopf closes the session and with it the responses that it is still reading.
        response.close()
        authenticator.invalidate()
        return await send_with_identity(request, send)

    async def send_with_identity(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.headers.update((await get_identity(authenticator)).headers)
        return await send(request)

    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=connection_limit, ssl=identity.ssl_context),
        headers={"Accept-Encoding": "gzip" if config.compression else "identity", "User-Agent": "kyarn-operator"},
        middlewares=[authenticate_request],
        proxy=config.proxy_url,
        read_bufsize=_READ_BUFFER_BYTES,
    )
