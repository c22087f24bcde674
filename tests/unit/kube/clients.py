"""One function for each way in which kyarn calls the API server, and one for kubectl, which is the reference."""

import asyncio
import contextlib
import subprocess

import kopf

from kyarn.client.kube_client import KubeClient
from kyarn.endpoint import Endpoint
from kyarn.kube.async_client import PODS, AsyncKubeClient


def call_with_kubectl():
    subprocess.run(["kubectl", "get", "--raw", "/api/v1/pods"], check=True, capture_output=True, input=b"")


def call_with_request():
    assert KubeClient().get("/api/v1/pods")["items"] == []


def call_with_watch():
    with contextlib.closing(KubeClient().list_and_watch("/api/v1/pods", dict)) as events:
        assert [next(events)[0], next(events)[0]] == ["LISTED", "ADDED"]


def call_with_service_proxy():
    cluster = KubeClient()
    endpoint = Endpoint(f"{cluster.server}/api/v1/proxy", "", connect=cluster.connect)
    assert endpoint.call("GET", "/files")["items"] == []


def call_with_port_forward():
    with KubeClient().forward("team", "master", 8080) as connection:
        connection.settimeout(30)
        assert connection.recv(5) == b"hello"


def call_with_generated_client():
    from kubernetes import client

    from kyarn.kube.generated_client import create_api_client

    with create_api_client() as api_client:
        assert client.CustomObjectsApi(api_client).list_cluster_custom_object("g", "v1", "things")["items"] == []


def call_with_operator():
    async def call():
        kube = await AsyncKubeClient.connect()
        try:
            assert [pod async for pod in kube.list_items(PODS)] == []
        finally:
            await kube.close()

    asyncio.run(call())


def call_with_kopf():
    from kopf._cogs.clients.auth import APIContext

    from kyarn.manager.runtime.kopf_login import register_login

    async def call():
        kube, registry = await AsyncKubeClient.connect(), kopf.OperatorRegistry()
        register_login(registry, kube)
        (handler,) = registry._activities.get_all_handlers()
        context = APIContext(await handler.fn())
        try:
            async with context.session.get(f"{context.server}/api/v1/pods") as response:
                assert (await response.json())["items"] == []
        finally:
            await context.close()
            await kube.close()

    asyncio.run(call())


CLI_CLIENTS = [call_with_request, call_with_watch, call_with_service_proxy, call_with_port_forward]
OPERATOR_CLIENTS = [call_with_operator, call_with_kopf]
KYARN_CLIENTS = [*CLI_CLIENTS, *OPERATOR_CLIENTS]
ALL_CLIENTS = [call_with_kubectl, *KYARN_CLIENTS]
