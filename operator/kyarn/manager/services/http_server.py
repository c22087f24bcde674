"""The JSON API over HTTPS, and the HTTP port for probes and metrics. The rules are in the services."""

import functools
import inspect
from collections.abc import Awaitable, Callable

from aiohttp import web
from pydantic import ValidationError

from kyarn import tokens
from kyarn.api import amrm, constants
from kyarn.api.base import ApiModel
from kyarn.api.constants import Json
from kyarn.manager import errors
from kyarn.manager.services.application_master_service import ApplicationMasterService
from kyarn.manager.services.client_rm_service import ClientRMService
from kyarn.manager.services.routes import ROUTES, Route, build_openapi
from kyarn.manager.state.context import RMContext
from kyarn.server import monitoring


def _build_response(model: ApiModel, status: int = 200) -> web.Response:
    return web.Response(text=model.model_dump_json(exclude_none=True), status=status, content_type="application/json")


def _verify_token(context: RMContext, request: web.Request) -> Json:
    try:
        return tokens.verify_token(
            context.keys.get_accepted_keys("manager"), request.headers.get(constants.TOKEN_HEADER), context.now()
        )
    except tokens.InvalidTokenError as error:
        raise errors.InvalidToken(f"{error}: send it in the header {constants.TOKEN_HEADER}") from None


async def _handle_call(context: RMContext, route: Route, request: web.Request) -> web.Response:
    claims = _verify_token(context, request)
    caller, content_length = claims.get("app") or claims["ns"], request.content_length
    # A call through the API server's proxy has no Content-Length, so it is charged an estimate until it is read.
    charged_bytes = (
        amrm.MAX_REQUEST_BYTES // 16 if content_length is None else min(content_length, amrm.MAX_REQUEST_BYTES)
    )

    async def call_service() -> web.Response:
        try:
            return await _dispatch_call(context, route, claims, request)
        finally:
            if content_length is None:
                context.rate_limiter.adjust_charge(caller, request.content.total_bytes - charged_bytes)

    response = await context.rate_limiter.run_call(caller, charged_bytes, call_service)
    if not context.is_leader():
        raise errors.RetriableException("this operator no longer leads")
    return response


async def _dispatch_call(context: RMContext, route: Route, claims: Json, request: web.Request) -> web.Response:
    if ("attempt" in claims) != (route.service is ApplicationMasterService):
        raise errors.InvalidToken(f"this call needs {'a namespace' if 'attempt' in claims else 'an attempt'}'s token")
    try:
        message = route.request.model_validate_json(await request.read() or b"{}")
    except ValidationError as error:
        raise errors.InvalidApplicationMasterRequestException(errors.format_validation_error(error)) from None
    except web.HTTPRequestEntityTooLarge:
        limit = amrm.MAX_REQUEST_BYTES >> 20
        raise errors.InvalidApplicationMasterRequestException(f"a request may have at most {limit} MiB") from None
    if route.service is ApplicationMasterService:
        result = route.method(ApplicationMasterService(context, claims["app"], claims["attempt"]), message)
    else:
        result = route.method(ClientRMService(context, claims["ns"], claims["can"]), message)
    return _build_response(await result if inspect.isawaitable(result) else result)


@web.middleware
async def _translate_errors(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except errors.YarnException as error:
        return _build_response(amrm.Error(exception=type(error).__name__, message=str(error)), error.http_status)


def create_api_application(context: RMContext) -> web.Application:
    async def serve_openapi(request: web.Request) -> web.Response:
        _verify_token(context, request)
        return web.json_response(build_openapi())

    application = web.Application(client_max_size=amrm.MAX_REQUEST_BYTES, middlewares=[_translate_errors])
    application.router.add_get("/v1/openapi.json", serve_openapi)
    for route in ROUTES:
        route.request.model_rebuild()  # at start-up, so that no master's first call pays for it
        route.response.model_rebuild()
        application.router.add_post(route.path, functools.partial(_handle_call, context, route))
    return application


def create_health_application(*, is_alive: Callable[[], bool], is_ready: Callable[[], bool]) -> web.Application:
    async def serve_probe(check: Callable[[], bool], _: web.Request) -> web.Response:
        return web.Response(text="ok\n") if check() else web.Response(text="not ok\n", status=503)

    application = web.Application()
    application.router.add_get("/healthz", functools.partial(serve_probe, is_alive))
    application.router.add_get("/readyz", functools.partial(serve_probe, is_ready))
    application.router.add_get("/metrics", monitoring.handle_metrics)
    return application
