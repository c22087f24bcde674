"""Runs a kubeconfig's `exec` credential plugin, by the protocol client.authentication.k8s.io."""

import base64
import json
import math
import os
import shutil
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import datetime
from typing import IO, Any

from kyarn.kube.credentials import Credential, CredentialError
from kyarn.kube.kubeconfig import KubeconfigSection

_API_VERSIONS = ("client.authentication.k8s.io/v1", "client.authentication.k8s.io/v1beta1")
_INTERACTIVE_MODES = ("Never", "IfAvailable", "Always")
_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "proxy-url", "disable-compression")
_STDERR_TAIL_BYTES = 2000
_STDERR_TIMEOUT_SECONDS = 1


class ExecPlugin:
    def __init__(self, plugin: KubeconfigSection, cluster: KubeconfigSection) -> None:
        self._api_version = plugin.get("apiVersion", str)
        if self._api_version not in _API_VERSIONS:
            raise plugin.create_error(f"apiVersion is {self._api_version!r}, not {' or '.join(_API_VERSIONS)}")
        self._interactive_mode = plugin.get("interactiveMode", str) or "IfAvailable"
        if self._interactive_mode not in _INTERACTIVE_MODES:
            raise plugin.create_error(f"interactiveMode must be one of {', '.join(_INTERACTIVE_MODES)}")
        if not (command := plugin.get("command", str)):
            raise plugin.create_error("command is not set")
        self._command = str(plugin.get_path("command")) if os.sep in command else command
        self._arguments = plugin.get_strings("args")
        self._env = {item.get("name", str): item.get("value", str) for item in plugin.get_sections("env")}
        if not all(name and "=" not in name for name in self._env):
            raise plugin.create_error("an item of env has no valid name")
        self._install_hint = plugin.get("installHint", str)
        self._cluster_spec = {"cluster": _describe_cluster(cluster)} if plugin.get("provideClusterInfo", bool) else {}

    def fetch_credential(self) -> Credential:
        output = self._run_command()
        try:
            return self._parse_output(json.loads(output))
        except ValueError, KeyError, TypeError, AttributeError:
            raise self._create_error("did not print a valid ExecCredential with a status") from None

    def _create_error(self, problem: str) -> CredentialError:
        message = f"the kubeconfig's credential plugin failed: {self._command} {problem}"
        return CredentialError(" ".join(message.split()))

    def _run_command(self) -> bytes:
        is_interactive = self._interactive_mode != "Never" and os.isatty(0)
        if self._interactive_mode == "Always" and not is_interactive:
            raise self._create_error("has interactiveMode: Always, and standard input is not a terminal")
        # client-go searches its own PATH, not the one in the plugin's env.
        if not (executable := shutil.which(self._command)):
            raise self._create_error(f"was not found, or is not executable. {self._install_hint}")
        spec = {"interactive": is_interactive, **self._cluster_spec}
        request = {"apiVersion": self._api_version, "kind": "ExecCredential", "spec": spec}
        try:
            process = subprocess.Popen(
                [executable, *self._arguments],
                env={**os.environ, **self._env, "KUBERNETES_EXEC_INFO": json.dumps(request, default=str)},
                stdin=None if is_interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=None if os.isatty(2) else subprocess.PIPE,
                bufsize=0,
            )
        except OSError as error:
            raise self._create_error(f"could not be started: {error.strerror}") from None
        stderr_tail = bytearray()
        # A daemon thread, since a browser that the plugin starts may keep the pipe open.
        forwarder = threading.Thread(target=_forward_stderr, args=(process.stderr, stderr_tail), daemon=True)
        forwarder.start()
        assert process.stdout
        with process.stdout:
            output: bytes = process.stdout.read()
        exit_status = process.wait()
        forwarder.join(_STDERR_TIMEOUT_SECONDS)
        if exit_status:
            raise self._create_error(f"exited with status {exit_status}. {stderr_tail.decode(errors='replace')}")
        return output

    def _parse_output(self, response: dict[str, Any]) -> Credential:
        if response["apiVersion"] != self._api_version:
            raise self._create_error(f"returned apiVersion {response['apiVersion']}, not {self._api_version}")
        token, certificate, key, expiry = (
            response["status"].get(name) or ""
            for name in ("token", "clientCertificateData", "clientKeyData", "expirationTimestamp")
        )
        if bool(certificate) != bool(key) or not (token or certificate):
            raise self._create_error("must return a token, or both clientCertificateData and clientKeyData")
        credential = Credential.from_token(token, datetime.fromisoformat(expiry).timestamp() if expiry else math.inf)
        return replace(credential, client_certificate=f"{certificate}\n{key}".encode()) if key else credential


def _describe_cluster(cluster: KubeconfigSection) -> dict[str, Any]:
    description = {name: value for name in _CLUSTER_FIELDS if (value := cluster.fields.get(name))}
    if ca_data := cluster.read_data("certificate-authority"):
        description["certificate-authority-data"] = base64.b64encode(ca_data).decode()
    extensions = {item.get("name", str): item.fields.get("extension") for item in cluster.get_sections("extensions")}
    return {**description, "config": extensions.get(_CONFIG_EXTENSION)}


def _forward_stderr(pipe: IO[bytes] | None, tail: bytearray) -> None:
    """Forwards stderr as it arrives, because a plugin prints its login URL or device code there and then waits."""
    if pipe is None:
        return
    with pipe:
        while data := pipe.read(_STDERR_TAIL_BYTES):
            tail[:] = (tail + data)[-_STDERR_TAIL_BYTES:]
            print(data.decode(errors="replace"), end="", file=sys.stderr, flush=True)
