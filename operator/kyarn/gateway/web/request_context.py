"""What the HTTP handlers share: the parsed request, input validation, and the thread pool in which they block."""

import asyncio
import json
import re
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from kyarn.api.constants import Json
from kyarn.api.ids import ApplicationId, AttemptId, ContainerId
from kyarn.client.errors import Invalid

_EXECUTOR = ThreadPoolExecutor(16)


@contextmanager
def reject_invalid_input() -> Iterator[None]:
    """Wrap the parsing of a caller's input in this: it turns a ValueError into a 400. Any other is a bug, and a 500."""
    try:
        yield
    except ValueError as error:
        raise Invalid(str(error)) from None


def parse_integer(value: object, name: str) -> int:
    """As in YARN, `value` may be a number or a string."""
    if not re.fullmatch("-?[0-9]{1,19}", text := str(value).strip()):
        raise Invalid(f"{name} must be a whole number, not {text[:100]!r}")
    return int(text)


class RequestContext(NamedTuple):
    """A fully read request, which a worker thread can use. Its accessors raise Invalid for malformed input."""

    path_parameters: Mapping[str, str]
    query: Mapping[str, list[str]]
    body: bytes
    origin: str
    """This server's URL, from the request's Host header."""

    @classmethod
    async def from_request(cls, request: web.Request) -> RequestContext:
        query = {name: request.query.getall(name) for name in request.query}
        return cls(request.match_info, query, await request.read(), f"http://{request.host}")

    @property
    def application_id(self) -> str:
        with reject_invalid_input():
            return str(ApplicationId.parse(self.path_parameters["app"]))

    @property
    def attempt_id(self) -> AttemptId:
        with reject_invalid_input():
            attempt_id = AttemptId.parse(self.path_parameters["attempt"])
        if str(attempt_id.application) != self.application_id:
            raise Invalid(f"{attempt_id} does not belong to {self.application_id}")
        return attempt_id

    @property
    def container_id(self) -> ContainerId:
        with reject_invalid_input():
            return ContainerId.parse(self.path_parameters["container"])

    def get_query_string(self, name: str) -> str | None:
        return self.query.get(name, [""])[0] or None

    def get_query_integer(self, name: str) -> int | None:
        return parse_integer(text, name) if (text := self.get_query_string(name)) else None

    def get_query_list(self, *names: str) -> list[str]:
        """A parameter may be repeated, and each value may be a comma-separated list."""
        values = (value for name in names for value in self.query.get(name, ()))
        return [item.strip() for value in values for item in value.split(",") if item.strip()]

    def parse_json_body(self) -> Json:
        try:
            body = json.loads(self.body)
        except (ValueError, RecursionError) as error:
            raise Invalid(f"the body is not JSON: {error}") from None
        if not isinstance(body, dict):
            raise Invalid("the body must be a JSON object")
        return body


def wrap_blocking_handler(handler: Callable[[RequestContext], object]) -> Handler:
    """Runs `handler` in a worker thread. It returns either a response, or a value to send as JSON."""

    def build_response(request: RequestContext) -> web.StreamResponse:
        result = handler(request)
        if isinstance(result, web.StreamResponse):
            return result
        return web.json_response(text=json.dumps(result, separators=(",", ":")))

    async def handle_request(request: web.Request) -> web.StreamResponse:
        context = await RequestContext.from_request(request)
        return await asyncio.get_running_loop().run_in_executor(_EXECUTOR, build_response, context)

    return handle_request
