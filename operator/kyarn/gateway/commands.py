"""The three commands that run a gateway: `kyarn exec`, `kyarn ui` and `kyarn gateway`."""

import asyncio
import base64
import hmac
import os
import secrets
import shutil
import signal
import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from kyarn.client.client import Client
from kyarn.client.errors import Invalid, NotFound
from kyarn.gateway.configuration import client_settings, frameworks
from kyarn.gateway.configuration.conf_directories import find_hadoop_directories
from kyarn.gateway.server import Gateway, format_address
from kyarn.hadoop import configuration

LOOPBACK = "127.0.0.1"
TOKEN_VARIABLE = "HADOOP_TOKEN_FILE_LOCATION"
TOKEN_KEY, HTTP_TOKEN_KEY = "token", "http-token"
COMMAND_NOT_EXECUTABLE, COMMAND_NOT_FOUND = 126, 127


def _build_spark_host_env(environ: Mapping[str, str]) -> dict[str, str]:
    """A driver in a pod would advertise the pod's host name, which no other pod can resolve."""
    if "KUBERNETES_SERVICE_HOST" in environ and not {"SPARK_LOCAL_HOSTNAME", "SPARK_LOCAL_IP"} & environ.keys():
        with suppress(OSError):
            return {"SPARK_LOCAL_HOSTNAME": str(socket.getaddrinfo(socket.gethostname(), None)[0][4][0])}
    return {}


def _is_in_foreground() -> bool:
    with suppress(OSError), open("/dev/tty") as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False


def _read_user_token_file(environ: Mapping[str, str]) -> bytes:
    return Path(environ[TOKEN_VARIABLE]).read_bytes() if environ.get(TOKEN_VARIABLE) else b""


def _is_yarn_logs(command: Sequence[str]) -> bool:
    return [Path(command[0]).name, *command[1:2]] == ["yarn", "logs"]


async def run_with_command(gateway: Gateway, command: Sequence[str], user: str, warn: Callable[[str], None]) -> int:
    """`kyarn exec`. Serves while `command` runs, and returns its exit status as a shell would report it."""
    frameworks.check_command(command)
    async with AsyncExitStack() as stack:
        private_directory = stack.enter_context(tempfile.TemporaryDirectory(prefix="kyarn-exec-"))
        # The token is outside conf_dir, because Spark ships every file of that directory to its containers.
        conf_dir, token_path = Path(private_directory, "conf"), Path(private_directory, TOKEN_KEY)
        os.mkdir(conf_dir)
        user_conf_dirs = find_hadoop_directories(os.environ, command[0])
        token, overrides = await stack.enter_async_context(
            gateway.serve_rpc(LOOPBACK, 0, advertised_host=LOOPBACK, user_conf_dirs=user_conf_dirs, conf_dir=conf_dir)
        )
        if _is_yarn_logs(command):
            await stack.enter_async_context(gateway.serve_yarn_logs(LOOPBACK, conf_dir))
        try:
            client_settings.write_private_file(
                token_path, client_settings.build_token_file(token, _read_user_token_file(os.environ))
            )
        except ValueError as error:
            raise Invalid(f"{TOKEN_VARIABLE} names a file that cannot be used: {error}") from None
        env = os.environ | _build_spark_host_env(os.environ)
        env |= {"HADOOP_USER_NAME": user, TOKEN_VARIABLE: os.fspath(token_path)}
        env |= dict.fromkeys(("HADOOP_CONF_DIR", "YARN_CONF_DIR"), os.fspath(conf_dir))
        try:
            env |= frameworks.redirect_frameworks(os.environ, command[0], overrides, Path(private_directory))
            command = frameworks.redirect_command(command, overrides, Path(private_directory))
        except (OSError, ValueError) as error:
            raise Invalid(f"cannot read the client's configuration: {error}") from None
        if "HADOOP_CLASSPATH" in env:
            # Flink users set this to `hadoop classpath`, which starts with the user's configuration directory.
            env["HADOOP_CLASSPATH"] = f"{conf_dir}{os.pathsep}{env['HADOOP_CLASSPATH']}"
        try:
            child = await asyncio.create_subprocess_exec(*command, env=env, close_fds=False)
        except OSError as error:
            warn(f"cannot run {command[0]}: {error.strerror}")
            return COMMAND_NOT_FOUND if isinstance(error, FileNotFoundError) else COMMAND_NOT_EXECUTABLE

        def forward_signal(signal_number: signal.Signals) -> None:
            # The terminal sends Ctrl-C and Ctrl-\ to the whole foreground process group, which includes the command.
            if not (signal_number in {signal.SIGINT, signal.SIGQUIT} and _is_in_foreground()):
                with suppress(ProcessLookupError):
                    child.send_signal(signal_number)

        # Keep serving until the command exits, because its shutdown hook may kill its application.
        for signal_number in signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(signal_number, forward_signal, signal_number)
        gateway.warm_up()
        exit_code = await child.wait()
        return exit_code if exit_code >= 0 else 128 - exit_code


class DirectoryPublisher:
    """Publishes the configuration and tokens to a local directory, as conf/, token and http-token."""

    def __init__(self, path: Path) -> None:
        self._path = path.absolute()

    def read_previous_token_file(self) -> bytes:
        self._path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if (self._path / "conf").exists() and not (self._path / TOKEN_KEY).exists():
            raise Invalid(f"{self._path} has a conf that no gateway wrote", "give a new or empty directory")
        with suppress(FileNotFoundError):
            return (self._path / TOKEN_KEY).read_bytes()
        return b""

    def publish_files(self, conf_dir: Path, token_file: bytes, http_token: str) -> str:
        """Returns instructions for clients."""
        target = self._path / "conf"
        if any(directory.resolve() == target.resolve() for directory in find_hadoop_directories(os.environ)):
            raise Invalid(f"HADOOP_CONF_DIR is {target}, which the gateway writes", "point it at your own, or unset it")
        client_settings.write_private_file(self._path / TOKEN_KEY, token_file)
        client_settings.write_private_file(self._path / HTTP_TOKEN_KEY, http_token.encode())
        shutil.rmtree(target, ignore_errors=True)
        shutil.copytree(conf_dir, target, symlinks=True)
        return f"HADOOP_CONF_DIR={target} {TOKEN_VARIABLE}={self._path / TOKEN_KEY}"


class SecretPublisher:
    """Publishes to the Secrets NAME and NAME-conf. The latter is a Secret since a configuration often has keys."""

    def __init__(self, client: Client, name: str) -> None:
        self._cluster, self._namespace, self._name = client.cluster, client.namespace, name

    def read_previous_token_file(self) -> bytes:
        with suppress(NotFound):
            secret = self._cluster.get(self._cluster.build_path("secrets", self._namespace, self._name, api="v1"))
            return base64.b64decode(secret.get("data", {}).get(TOKEN_KEY, ""))
        return b""

    def _apply_secret(self, name: str, files: Mapping[str, bytes]) -> None:
        data = {key: base64.b64encode(content).decode() for key, content in files.items()}
        body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}
        self._cluster.apply(self._cluster.build_path("secrets", self._namespace, api="v1"), body)

    def publish_files(self, conf_dir: Path, token_file: bytes, http_token: str) -> str:
        """Returns instructions for clients."""
        self._apply_secret(self._name, {TOKEN_KEY: token_file, HTTP_TOKEN_KEY: http_token.encode()})
        self._apply_secret(f"{self._name}-conf", configuration.read_shareable_files(conf_dir))
        return f"the Secrets {self._name}-conf as HADOOP_CONF_DIR and {self._name} ({TOKEN_KEY}) as {TOKEN_VARIABLE}"


async def _wait_for_stop_signal() -> None:
    stop = asyncio.Event()
    for signal_number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(signal_number, stop.set)
    await stop.wait()


async def serve_ui(gateway: Gateway, port: int, print_link: Callable[[str], None]) -> None:
    """`kyarn ui`. The token is in the link's fragment, which a browser sends to no server."""
    token = secrets.token_hex(24)
    async with gateway.serve_http(LOOPBACK, port, advertised_host=LOOPBACK, token=token) as bound_port:
        print_link(f"http://{LOOPBACK}:{bound_port}/cluster#token={token}")
        await _wait_for_stop_signal()


async def serve_forever(
    gateway: Gateway,
    publisher: DirectoryPublisher | SecretPublisher,
    host: str,
    port: int,
    advertised_host: str,
    print_message: Callable[[str], None],
    http_address: tuple[str, int] | None = None,
) -> None:
    """`kyarn gateway`. Serves until SIGINT or SIGTERM."""
    await gateway.wait_for_operator()
    async with AsyncExitStack() as stack:
        with tempfile.TemporaryDirectory(prefix="kyarn-gateway-") as conf_dir:
            rpc_server = gateway.serve_rpc(
                host,
                port,
                advertised_host=advertised_host,
                user_conf_dirs=find_hadoop_directories(os.environ),
                conf_dir=Path(conf_dir),
                previous_token_file=publisher.read_previous_token_file(),
            )
            token, _ = await stack.enter_async_context(rpc_server)
            # Derived from the RPC token, so that both survive a restart and both are rotated together.
            http_token = hmac.new(token.password, b"http", "sha256").hexdigest()
            if http_address:
                http_server = gateway.serve_http(*http_address, advertised_host=advertised_host, token=http_token)
                http_port = await stack.enter_async_context(http_server)
                url = f"http://{format_address(advertised_host, http_port)}"
                print_message(f"the REST API and the web UI are at {url}, with {HTTP_TOKEN_KEY}")
            instructions = publisher.publish_files(Path(conf_dir), client_settings.build_token_file(token), http_token)
            print_message(f"ready; clients use {instructions}")
        await _wait_for_stop_signal()
