"""The gateway's listeners: Hadoop RPC and HTTP. Each accepts only the gateway's one credential.

The service and its pydantic models are imported lazily, so that `kyarn exec` can start its command first.
"""

import asyncio
import contextlib
import functools
import os
import socket
import tempfile
import threading
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from kyarn.client.client import Client
from kyarn.client.errors import Invalid, Unavailable
from kyarn.gateway.configuration import client_settings
from kyarn.gateway.configuration.conf_directories import find_hadoop_directories
from kyarn.hadoop import configuration, ipc
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Token
from kyarn.hadoop.protocols import CLIENT_PROTOCOL
lazy from kyarn.gateway import connectivity_check, submissions
lazy from kyarn.gateway.application_client_protocol import ClientProtocol
lazy from kyarn.gateway.client_rm_service import ClientService, HadoopSubmission
lazy from kyarn.gateway.web import server, yarn_logs  # `kyarn exec` does not need aiohttp

RPC_THREAD_COUNT = 16
DEFAULT_MAX_ATTEMPTS = 2
OPERATOR_TIMEOUT_SECONDS = 45
_HINT = "A kyarn gateway needs its credential: run the client under `kyarn exec`, or set HADOOP_TOKEN_FILE_LOCATION."


class ClientConfiguration(NamedTuple):
    """The result of writing the Hadoop configuration for this gateway's clients."""

    overrides: dict[str, str]
    """The properties that point a client at this gateway."""
    packed_conf: str
    """The configuration for the containers of submitted applications."""
    default_max_attempts: int


def format_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _write_client_configuration(
    user_conf_dirs: Sequence[Path], conf_dir: Path, gateway_address: str, scheduler_address: str
) -> ClientConfiguration:
    overrides = client_settings.build_overrides(gateway=gateway_address, scheduler=scheduler_address)
    try:
        client_settings.write_conf(user_conf_dirs, conf_dir, overrides)
        yarn_site, packed_conf = (
            configuration.read_property_file(conf_dir / client_settings.YARN_SITE),
            configuration.pack_directory(conf_dir),
        )
    except ValueError as error:
        raise Invalid(str(error)) from None
    max_attempts = yarn_site.get("yarn.resourcemanager.am.max-attempts", "")
    default_max_attempts = int(max_attempts) if max_attempts.isdecimal() else DEFAULT_MAX_ATTEMPTS
    return ClientConfiguration(overrides, packed_conf, default_max_attempts)


class Gateway:
    def __init__(
        self, client: Client, create_service: Callable[[], ClientService], user: str, warn: Callable[[str], None]
    ) -> None:
        self._client = client
        self._create_service_once = functools.cache(create_service)
        self._service_lock = threading.Lock()
        self._user = user
        self._warn = warn
        self._executor = ThreadPoolExecutor(RPC_THREAD_COUNT)
        self._connectivity_checks: set[asyncio.Task[None]] = set()
        self._token: Token | None = None
        self._client_configuration: ClientConfiguration | None = None
        """This and `_token` are set by `serve_rpc`."""
        self._protocol_override: ClientProtocol | None = None
        """Set by `serve_yarn_logs`."""

    def _get_service(self) -> ClientService:
        with self._service_lock:
            return self._create_service_once()

    def _fetch_scheduler_address(self) -> str:
        return str(self._client.call_operator("cluster", {})["schedulerAddress"])

    def warm_up(self) -> None:
        """Loads the service in the background, while the client's JVM starts."""
        loop = asyncio.get_running_loop()

        def load_service() -> None:
            self._get_protocol(loop)
            self._get_service().warm_up()

        self._executor.submit(load_service)

    async def wait_for_operator(self) -> None:
        """A gateway that the chart installs may start before the operator. After a timeout, `serve_rpc` raises."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(OPERATOR_TIMEOUT_SECONDS):
                while True:
                    with contextlib.suppress(Unavailable):
                        await asyncio.to_thread(self._fetch_scheduler_address)
                        return
                    await asyncio.sleep(1)

    def _find_caller(self, identifier: bytes, _: str | None) -> ipc.RpcCaller | None:
        if self._token is None or identifier != self._token.identifier:
            return None
        return ipc.RpcCaller([self._token.password], CLIENT_PROTOCOL, self._handle_call)

    def _get_protocol(self, loop: asyncio.AbstractEventLoop) -> ClientProtocol:
        service = self._get_service()
        return self._protocol_override or ClientProtocol(service, functools.partial(self._submit_application, loop))

    async def _handle_call(self, handler_name: str, request: Message) -> Message:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(
            self._executor, lambda: self._get_protocol(loop).dispatch_call(handler_name, request)
        )

    def _load_client_configuration(self) -> ClientConfiguration:
        """Without an RPC port, the Hadoop configuration is read at each submission: a read-only user needs none."""
        if self._client_configuration:
            return self._client_configuration
        with tempfile.TemporaryDirectory(prefix="kyarn-ui-") as conf_dir:
            user_conf_dirs, scheduler_address = find_hadoop_directories(os.environ), self._fetch_scheduler_address()
            return _write_client_configuration(user_conf_dirs, Path(conf_dir), "localhost:8032", scheduler_address)

    def _submit_application(self, loop: asyncio.AbstractEventLoop, context: pb.ApplicationSubmissionContext) -> None:
        """Runs in a worker thread."""
        _, packed_conf, default_max_attempts = self._load_client_configuration()
        submission = submissions.submit_context(
            self._get_service(), context, packed_conf=packed_conf, default_max_attempts=default_max_attempts
        )
        loop.call_soon_threadsafe(self._start_connectivity_check, submission)

    def _start_connectivity_check(self, submission: HadoopSubmission) -> None:
        task = asyncio.create_task(connectivity_check.check_connectivity(self._get_service(), submission, self._warn))
        self._connectivity_checks.add(task)
        task.add_done_callback(self._connectivity_checks.discard)

    @contextlib.asynccontextmanager
    async def serve_rpc(
        self,
        host: str,
        port: int,
        *,
        advertised_host: str,
        user_conf_dirs: Sequence[Path],
        conf_dir: Path,
        previous_token_file: bytes = b"",
    ) -> AsyncIterator[tuple[Token, dict[str, str]]]:
        """Listens, and writes the clients' configuration to `conf_dir`. Yields their token and property overrides."""
        scheduler_address = await asyncio.to_thread(self._fetch_scheduler_address)
        listener = await ipc.listen(self._find_caller, host, port, hint=_HINT)
        try:
            service_addresses = await _resolve_service_addresses(advertised_host, listener.port)
            self._client_configuration = _write_client_configuration(
                user_conf_dirs, conf_dir, format_address(advertised_host, listener.port), scheduler_address
            )
            try:
                self._token = client_settings.create_gateway_token(self._user, service_addresses, previous_token_file)
            except ValueError as error:
                raise Invalid(str(error)) from None
            yield self._token, self._client_configuration.overrides
        finally:
            listener.close()
            self._executor.shutdown(wait=False, cancel_futures=True)

    @contextlib.asynccontextmanager
    async def serve_http(self, host: str, port: int, *, advertised_host: str, token: str) -> AsyncIterator[int]:
        """Serves the REST API and the web UI. Yields the bound port."""
        submit = functools.partial(self._submit_application, asyncio.get_running_loop())
        web_app = server.build_web_app(self._get_service(), submit, token, advertised_host)
        async with server.serve_web_app(web_app, host, port) as bound_port:
            yield bound_port

    @contextlib.asynccontextmanager
    async def serve_yarn_logs(self, host: str, conf_dir: Path) -> AsyncIterator[None]:
        """Use inside `serve_rpc`. From then on, RPC calls get the responses that are meant for `yarn logs` only."""
        submit = functools.partial(self._submit_application, asyncio.get_running_loop())
        async with yarn_logs.serve_logs(self._get_service(), submit, self._user, host, conf_dir) as protocol:
            self._protocol_override = protocol
            yield


async def _resolve_service_addresses(advertised_host: str, port: int) -> list[str]:
    """Hadoop selects a token by the server's IP address, unless it is configured to use host names. Return both."""
    try:
        address_infos = await asyncio.get_running_loop().getaddrinfo(advertised_host, port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise Invalid(f"cannot resolve {advertised_host}: {error.strerror}", "check --advertise") from None
    hosts = {advertised_host, *(str(socket_address[0]) for *_, socket_address in address_infos)}
    return [f"{host}:{port}" for host in sorted(hosts)]
