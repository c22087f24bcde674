"""The HTTP listener and its authentication.

There are no cookies, so a browser adds no credential to a cross-site request. The UI's script keeps the token in its
origin's storage and sends it as a header. Masters' web UIs are on other origins: see proxy.py.
"""

import base64
import errno
import hmac
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from kyarn.client.errors import Forbidden, Invalid, KyarnError, NotFound, NotInstalled, Unavailable
from kyarn.gateway.client_rm_service import ClientService
from kyarn.gateway.submissions import SubmitFunction
from kyarn.gateway.web.logs import ContainerLogsApi
from kyarn.gateway.web.proxy import MasterUiProxy
from kyarn.gateway.web.request_context import reject_invalid_input
from kyarn.gateway.web.rest import RestApi
from kyarn.gateway.web.ui_api import UiApi
from kyarn.hadoop.errors import RemoteError
from kyarn.server import listener as listeners

MAX_BODY_BYTES = 16 << 20
_STATIC_DIRECTORY = Path(__file__).with_name("static")
_CONTENT_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_UI_PATHS = "/", "/cluster", "/cluster/{rest:.*}", "/proxy/{rest:.*}"
_LOOPBACK_HOSTS = {"127.0.0.1", "localhost", "::1"}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_SECURITY_HEADERS = {
    "Content-Security-Policy": _CONTENT_SECURITY_POLICY,
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_STATUS_BY_ERROR: dict[type[Exception], int] = {NotFound: 404, Forbidden: 403, Unavailable: 503, NotInstalled: 503}
_EXCEPTION_BY_STATUS = {400: "BadRequest", 401: "Authorization", 403: "Forbidden", 404: "NotFound"}


def _build_error_response(status: int, message: str) -> web.Response:
    name = f"{_EXCEPTION_BY_STATUS.get(status, 'WebApp')}Exception"
    error = {"exception": name, "message": message, "javaClassName": f"org.apache.hadoop.yarn.webapp.{name}"}
    # Never Basic: a browser would prompt for the password, and then add it to cross-site requests too.
    headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else None
    return web.json_response({"RemoteException": error}, status=status, headers=headers)


@web.middleware
async def _translate_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except KyarnError as error:
        status = next(
            (status for error_class, status in _STATUS_BY_ERROR.items() if isinstance(error, error_class)), 400
        )
        return _build_error_response(status, f"{error}; {error.hint}" if error.hint else str(error))
    except RemoteError as error:
        return _build_error_response(400, str(error))
    except web.HTTPClientError as error:
        return _build_error_response(error.status, error.text or error.reason)


def _get_request_token(request: web.Request) -> bytes:
    scheme, _, credentials = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2].strip()
    return credentials.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""


def build_web_app(service: ClientService, submit: SubmitFunction, token: str, advertised_host: str) -> web.Application:
    proxy, allowed_hosts = MasterUiProxy(service, token), _LOOPBACK_HOSTS | {advertised_host.lower()}
    files = {
        path.name: (path.read_bytes(), _CONTENT_TYPES[path.suffix])
        for path in _STATIC_DIRECTORY.iterdir()
        if path.suffix in _CONTENT_TYPES
    }

    async def serve_static_file(request: web.Request) -> web.Response:
        """Needs no token, because static files contain no cluster data."""
        if not (file := files.get(request.match_info.get("file", "index.html"))):
            raise web.HTTPNotFound
        content, content_type = file
        return web.Response(body=content, content_type=content_type, charset="utf-8")

    @web.middleware
    async def authenticate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        with reject_invalid_input():  # a malformed Host header
            host = request.url.host
        if proxy.is_proxy_request(request):
            return await proxy.handle_request(request)
        if host not in allowed_hosts:
            raise Forbidden(
                "the Host header does not name this gateway", "use 127.0.0.1, or the name given as --advertise"
            )
        origin = request.headers.get("Origin")
        if origin not in (None, f"http://{request.host}", f"https://{request.host}"):
            raise Forbidden("another site's page may not call this gateway")
        if (
            hmac.compare_digest(_get_request_token(request), token.encode())
            or request.match_info.handler is serve_static_file
        ):
            return await handler(request)
        if (
            request.method == "GET"
            and request.path.startswith("/node/")
            and "text/html" in request.headers.get("Accept", "")
        ):
            # A browser has followed a link to a log. The UI's script will request it again, with the token.
            return web.Response(body=files["index.html"][0], content_type="text/html")
        return _build_error_response(
            401, "give the gateway's token, as `Authorization: Bearer TOKEN` or as the password"
        )

    async def add_security_headers(request: web.Request, response: web.StreamResponse) -> None:
        if not proxy.is_proxy_request(request):
            response.headers.update(_SECURITY_HEADERS)

    async def run_cache(_: web.Application) -> AsyncIterator[None]:
        service.cache.start()
        yield
        service.cache.close()

    web_app = web.Application(middlewares=[_translate_errors, authenticate_request], client_max_size=MAX_BODY_BYTES)
    for api in RestApi(service, submit), ContainerLogsApi(service), UiApi(service, proxy):
        web_app.add_routes(api.get_routes())
    web_app.add_routes(web.get(path, serve_static_file) for path in (*_UI_PATHS, "/static/{file}"))
    web_app.on_response_prepare.append(add_security_headers)
    web_app.cleanup_ctx.append(run_cache)
    return web_app


def build_keyed_web_app(key: str, routes: list[web.RouteDef]) -> web.Application:
    """Serves `routes` under /`key`, for a client that cannot send an Authorization header."""

    @web.middleware
    async def authenticate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not hmac.compare_digest(request.match_info.get("key", "").encode(errors="replace"), key.encode()):
            raise web.HTTPNotFound
        return await handler(request)

    web_app = web.Application(middlewares=[_translate_errors, authenticate_request])
    web_app.add_routes(
        web.route(route.method, "/{key}" + route.path, route.handler, **route.kwargs) for route in routes
    )
    return web_app


@asynccontextmanager
async def serve_web_app(web_app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    # Without handler_cancellation, a handler that follows an idle log would not notice that its client disconnected.
    runner = web.AppRunner(web_app, access_log=None, handler_cancellation=True, shutdown_timeout=0.5)
    async with AsyncExitStack() as stack:
        try:
            listener = await stack.enter_async_context(
                listeners.serve_http(runner, host, port, per_peer=listeners.MAX_CONNECTIONS_PER_PROXY)
            )
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise Invalid(f"port {port} is in use", "choose another; 0 takes any free one") from None
            raise
        yield listener.port
