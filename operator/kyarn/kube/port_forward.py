"""A connection to a pod's port, over the API server's WebSocket protocol."""

import socket

import websocket
from kubernetes.stream.ws_client import V4_CHANNEL_PROTOCOL, PortForward

from kyarn.kube.kubeconfig import ConfigError
from kyarn.kube.transport import READ_TIMEOUT_SECONDS, Transport


class HandshakeError(ConnectionError):
    def __init__(self, status: int) -> None:
        super().__init__(f"the API server answered HTTP {status}")
        self.status = status


def open_port_forward(transport: Transport, pod_path: str, port: int) -> socket.socket:
    """The library's own handshake would drop the impersonation headers, and make its own TLS and proxy decisions."""
    if (transport.config.proxy_url or "").startswith("https:"):
        # PortForward waits with select, which does not see data that is buffered between two layers of TLS.
        raise ConfigError("port forwarding through an https proxy (proxy-url or HTTPS_PROXY) is not supported")
    identity = transport.authenticator.get_identity()
    connection = transport.open_socket(identity)
    connection.settimeout(READ_TIMEOUT_SECONDS)
    tunnel = websocket.WebSocket()
    try:
        tunnel.connect(  # type: ignore[no-untyped-call]
            f"ws{transport.config.server.removeprefix('http')}{pod_path}/portforward?ports={port}",
            socket=connection,
            header=[f"{name}: {value}" for name, value in identity.headers],
            subprotocols=[V4_CHANNEL_PROTOCOL],  # the latest version that supports port forwarding
            redirect_limit=0,
        )
    except websocket.WebSocketBadStatusException as error:
        raise HandshakeError(error.status_code) from error
    except websocket.WebSocketException as error:
        raise ConnectionError(str(error)) from error
    forwarded: socket.socket = PortForward(tunnel, [port]).socket(port)
    return forwarded
