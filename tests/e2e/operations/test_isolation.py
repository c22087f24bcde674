"""Tenant isolation: each of kyarn's ports is called with every credential that another tenant's pod can obtain."""

import asyncio
import base64
import contextlib
import functools
import hashlib
import http.client
import json
import ssl
from dataclasses import dataclass

import pytest
from pydantic import TypeAdapter

from kyarn import Client
from kyarn.api import constants
from kyarn.filecache.cache_server import CacheServer
from kyarn.filecache.shuffle_server import ShuffleServer
from kyarn.hadoop import shuffle
from kyarn.hadoop.credentials import Credentials, Token
from kyarn.hadoop.protocols import MASTER_PROTOCOL, NODE_PROTOCOL
from kyarn.hadoop.writable import encode_text
from kyarn.manager.security.signing_keys import KeyGeneration, SigningKeys
from kyarn.manager.services import http_server
from kyarn.manager.services.client_rm_service import ClientRMService
from kyarn.manager.services.routes import ROUTES
from kyarn.store.server import routes as server
from kyarn.treecache.tree_server import TreeServer
from tests.support.hadoop_rpc import HadoopRpcClient, RpcResponseError
from tests.support.harness import ApplicationHandle, NamespaceHandle, build_pool_manifest, cluster, wait_until
from tests.support.harness.masters import build_protocol_master, read_stdout_by_label

JOB, MAP = "job_1_0001", "attempt_1_0001_m_000000_0"
# Any pod template can request a projected token with the same audience as the sidecar's.
POD_TOKEN = {
    "volumes": [
        {
            "name": "token",
            "projected": {
                "sources": [{"serviceAccountToken": {"audience": constants.TOKEN_AUDIENCE, "path": "token"}}]
            },
        }
    ],
    "containers": [{"name": "main", "volumeMounts": [{"name": "token", "mountPath": "/token"}]}],
}


class PortClient:
    """Calls kyarn's ports. A port-forward ends when a connection is reset, so each connection has its own."""

    def __init__(self, stack):
        self._stack = stack
        self._tls = ssl.create_default_context()
        self._tls.check_hostname, self._tls.verify_mode = False, ssl.CERT_NONE
        self._connections = {}
        cache = cluster.list_component_pods("cache")[0]["metadata"]["name"]
        self._targets = {"manager": "service/kyarn", "store": "service/kyarn-store", "cache": f"pod/{cache}"}
        cluster.wait_for_tree_cache()
        self._targets["trees"] = f"pod/{cluster.list_component_pods('trees')[0]['metadata']['name']}"

    def forward(self, service, port):
        return self._stack.enter_context(cluster.SYSTEM.forward_port(self._targets[service], port))

    def _connect_tls(self, service, port):
        connection = http.client.HTTPSConnection("127.0.0.1", self.forward(service, port), context=self._tls)
        self._stack.callback(connection.close)
        return connection

    def call(self, service, token, method, path, body=None, **headers):
        """Returns the response's status and body."""
        if service not in self._connections:
            self._connections[service] = self._connect_tls(service, 8443)
        connection, payload = self._connections[service], json.dumps(body) if isinstance(body, dict) else body
        return self._send_request(
            connection, method, path, payload, headers | ({constants.TOKEN_HEADER: token} if token else {})
        )

    def fetch_map(self, secret):
        path = f"/mapOutput?job={JOB}&reduce=0&map={MAP}"
        signature_header = {"UrlHash": shuffle.JobToken(JOB, secret).sign(f"{shuffle.PORT}{path}")} if secret else {}
        connection = http.client.HTTPConnection("127.0.0.1", self.forward("cache", shuffle.PORT))
        with contextlib.closing(connection):
            return self._send_request(connection, "GET", path, None, shuffle.VERSION_HEADERS | signature_header)

    @staticmethod
    def _send_request(connection, *request):
        connection.request(*request)
        reply = connection.getresponse()
        return reply.status, reply.read()

    def connect_as_sidecar(self, token, last_container_id=""):
        """Returns the operator's `refused` or `assign` message, or None if the real sidecar reconnected first."""
        connection = self._connect_tls("manager", 8031)
        connection.connect()
        with contextlib.suppress(OSError), contextlib.closing(connection), connection.sock.makefile("rw") as lines:
            hello = {"version": constants.SIDECAR_PROTOCOL, "token": token, "ticket": None}
            print(json.dumps(hello), file=lines, flush=True)
            if (reply := json.loads(lines.readline()))["type"] != "welcome":
                return reply
            status = {
                "type": "status",
                "host": "",
                "port": 0,
                "node": "",
                "last": last_container_id,
                "idle": False,
                "spent": False,
            }
            status |= {"containers": [], "logs": ["RUNNING", ""], "closed": None}
            print(json.dumps(status), file=lines, flush=True)
            return next((command for command in map(json.loads, lines) if command["type"] == "assign"), None)


@dataclass
class Tenant:
    namespace: NamespaceHandle
    secret: bytes
    app: ApplicationHandle
    uid: str
    container: str
    tokens: dict

    @classmethod
    def start(cls, namespace, ports):
        secret = namespace.name.encode()[-20:]
        master = {"mode": "Protocol", "script": f"echo {secret.decode()}; sleep 900"}
        app = namespace.submit("app", master=master, maxAttempts=1, podTemplate={"spec": POD_TOKEN})
        app.wait_log(secret.decode())
        wait_until(lambda: app.list_pods()[0]["status"]["phase"] == "Running", "the pod to run")
        container = app.list_attempts()[0]["masterContainerId"]
        master_token, pod_token = (app.exec("cat", path) for path in (f"{constants.TOOLS_DIR}/token", "/token/token"))
        assignment = wait_until(lambda: ports.connect_as_sidecar(pod_token, container), "an assignment")
        tokens = {"manager": master_token, "pod": pod_token} | {
            service: assignment[service]["token"] for service in ("store", "cache", "trees")
        }
        return cls(namespace, secret, app, app.get()["metadata"]["uid"], container, tokens)


@pytest.fixture(scope="module")
def ports():
    with contextlib.ExitStack() as stack:
        yield PortClient(stack)


@pytest.fixture(scope="module")
def tenants(ports):
    with NamespaceHandle.create_temporary("owner") as first, NamespaceHandle.create_temporary("intruder") as second:
        yield Tenant.start(first, ports), Tenant.start(second, ports)


def list_routes(application):
    parts = {"application": "self", "slot": "a", "pod": "a", "number": "1", "sha256": "0" * 64}
    parts |= {"visibility": "Public", "key": "0" * 64, "map": MAP, "id": "application_1_0001"}
    all_routes = {(route.method, route.resource.canonical.format(**parts)) for route in application.router.routes()}
    return sorted(route for route in all_routes if route[1] != "/healthz")


def assert_invalid_tokens_are_rejected(ports, tenant):
    stored = base64.b64decode(cluster.SYSTEM.find("secrets", "kyarn-keys")["data"]["generations"])
    keys = SigningKeys(TypeAdapter(tuple[KeyGeneration, ...]).validate_json(stored), 0, 0)
    cache = CacheServer(None, None).build_application()
    cache.add_routes(ShuffleServer(None, None).build_routes())
    for service, application in (
        ("manager", http_server.create_api_application(None)),
        ("store", server.build_application(None, None)),
        ("cache", cache),
        ("trees", TreeServer(None, None, None).build_application()),
    ):
        claims, _ = json.loads(base64.urlsafe_b64decode(tenant.tokens[service].partition(".")[0]))
        other_tokens = [token for name, token in tenant.tokens.items() if name != service]
        expected_errors = dict.fromkeys(other_tokens, b"not valid") | {
            None: b"no token",
            keys.sign_token(service, claims, 1): b"expired",
        }
        route_count = len(list_routes(application))
        assert route_count == 5 if service == "trees" else route_count > 5
        for method, path in list_routes(application):
            for token, reason in expected_errors.items():
                status, body = ports.call(service, token, method, path)
                assert status == 401 and (reason in body or method == "HEAD"), (service, method, path, body)
    assert ports.fetch_map(None)[0] == 401
    for token in "", tenant.tokens["manager"], tenant.namespace.run_kubectl("create", "token", "default").strip():
        assert ports.connect_as_sidecar(token)["type"] == "refused"
    unbound = tenant.namespace.run_kubectl(
        "create", "token", "default", f"--audience={constants.TOKEN_AUDIENCE}"
    ).strip()
    assert "not bound" in ports.connect_as_sidecar(unbound)["reason"]


def assert_operator_is_isolated(ports, owner, intruder):
    assert intruder.app.exec("sh", "-c", f"ls -d {constants.PRIVATE_DIR} /var/run/secrets/* 2>/dev/null; true") == ""
    target_fields = {
        "namespace": owner.namespace.name,
        "name": "app",
        "attempt": 1,
        "ids": [owner.container],
        "signal": "KILL",
    }
    write_token = intruder.namespace.find("writetokens", constants.ACCESS_NAME)["spec"]["manager"]["token"]
    assert ports.call("manager", intruder.tokens["manager"], "POST", "/v1/register", {})[0] == 200
    for route in ROUTES:
        body = {field: target_fields[field] for field in target_fields.keys() & route.request.model_fields.keys()}
        if route.service is ClientRMService:
            for token in intruder.tokens["manager"], *([write_token] if body else []):
                assert ports.call("manager", token, "POST", route.path, body)[0] == 401, route.path
        elif "ids" in body:
            assert b"InvalidContainer" in ports.call("manager", intruder.tokens["manager"], "POST", route.path, body)[1]


def assert_store_is_isolated(ports, owner, intruder):
    call_as_owner, call_as_intruder = (
        functools.partial(ports.call, "store", tenant.tokens["store"]) for tenant in (owner, intruder)
    )
    upload = f"/v1/uploads/{hashlib.sha256(owner.secret).hexdigest()}"
    assert call_as_owner("PUT", upload, owner.secret)[0] == 204
    assert (call_as_owner("GET", upload), call_as_intruder("GET", upload)[0]) == ((200, owner.secret), 404)
    logs = f"/v1/applications/{owner.uid}/logs"
    wait_until(lambda: owner.container.encode() in call_as_owner("GET", logs)[1], "the owner's logs")
    for method, path in list_routes(server.build_application(None, None)):
        if "/self" in path:
            assert call_as_intruder(method, path.replace("/self", f"/{owner.uid}") + "?key=a")[0] == 403, path
    assert owner.uid.encode() not in call_as_intruder("GET", "/v1/applications")[1]
    assert list(Client(intruder.namespace.name).store().logs(owner.uid)) == []


def assert_cache_and_shuffle_are_isolated(ports, owner, intruder):
    call_as_owner, call_as_intruder = (
        functools.partial(ports.call, "cache", route.tokens["cache"]) for route in (owner, intruder)
    )
    for number, visibility in enumerate(["Application", "Private", "Public"]):
        path = f"/v1/files/{visibility}/{number:064}"
        assert call_as_owner("PUT", path, owner.secret)[0] == 204
        assert call_as_intruder("GET", path)[0] == 404
        assert call_as_intruder("PUT", path, intruder.secret)[0] == 204
        assert call_as_owner("GET", path) == (200, owner.secret)

    assert call_as_intruder("POST", "/v1/shuffle", {"ended": [owner.uid]})[0] == 401
    for tenant, call in (owner, call_as_owner), (intruder, call_as_intruder):
        job = {
            shuffle.JOB_TOKEN_HEADER: base64.b64encode(
                encode_text(encode_text(JOB.encode())) + encode_text(tenant.secret)
            ).decode()
        }
        output = shuffle.INDEX_RECORD.pack(0, len(tenant.secret), len(tenant.secret)) + tenant.secret
        assert call("PUT", f"/v1/shuffle/{MAP}?reducers=1", output, **job)[0] == 204
    for tenant in owner, intruder:
        assert ports.fetch_map(tenant.secret)[1].endswith(tenant.secret)


# One test, because each xdist worker that runs one of a module's tests would start its own tenants.
def test_a_tenant_accesses_only_its_own_data_and_every_port_requires_a_token(ports, tenants):
    owner, intruder = tenants
    assert_invalid_tokens_are_rejected(ports, intruder)
    assert_operator_is_isolated(ports, owner, intruder)
    assert_store_is_isolated(ports, owner, intruder)
    assert_cache_and_shuffle_are_isolated(ports, owner, intruder)
    assert [attempt["state"] for attempt in owner.app.list_attempts()] == ["LAUNCHED"]


async def allocate_over_hadoop_rpc(namespace, open_port):
    """Runs an Unmanaged master over Hadoop RPC until it is granted a container.

    Returns the pod's metadata, the container, the AMRM token, the NM token and the last response id.
    """
    client = Client(namespace.name)
    issued = client.call_operator("new-application", {}, write=True)
    hadoop = {"signedId": issued["signedId"], "name": "job", "user": "analyst", "cpuPerVcore": "10m"}
    app = namespace.submit("legacy", master={"mode": "Unmanaged"}, hadoop=hadoop)
    client.master_endpoint("legacy", timeout=120)
    credentials = client.call_operator("attempt-token", {"namespace": namespace.name, "name": "legacy"}, write=True)
    token = Credentials.parse(base64.b64decode(credentials["hadoopCredentials"])).tokens[b""]
    size = {"memory": 64, "virtual_cores": 1}
    ask = [{"priority": {"priority": 0}, "resource_name": "*", "capability": size, "num_containers": 1}]
    async with await HadoopRpcClient.open(open_port()) as wire:
        await wire.log_in(token)
        await wire.call(MASTER_PROTOCOL, "registerApplicationMaster")
        reply = await wire.call(MASTER_PROTOCOL, "allocate", response_id=0, ask=ask)
        async with asyncio.timeout(120):
            while not reply.allocated_containers:
                await asyncio.sleep(0.2)
                reply = await wire.call(MASTER_PROTOCOL, "allocate", response_id=reply.response_id)
    (pod,) = app.list_pods()
    return pod["metadata"], reply.allocated_containers[0], token, reply.nm_tokens[0].token, reply.response_id


async def test_hadoop_tokens_are_rejected_for_another_tenants_master_and_sidecar(namespace, module_namespace, ports):
    open_port = functools.partial(ports.forward, "manager", 8030)
    pod, container, master_token, node_token, _ = await allocate_over_hadoop_rpc(namespace, open_port)
    other_pod, _, other_master_token, other_node_token, last_response_id = await allocate_over_hadoop_rpc(
        module_namespace, open_port
    )

    async def call_rpc(open_port, token, method, preface=b"", protocol=NODE_PROTOCOL, **fields):
        async with await HadoopRpcClient.open(open_port()) as wire:
            await wire.log_in(token, preface)
            return await wire.call(protocol, method, **fields)

    async def assert_token_is_rejected(open_port, identifier, password, preface=b""):
        with pytest.raises(RpcResponseError, match="InvalidToken"):
            await call_rpc(
                open_port, Token(identifier.identifier, password.password, b"", b""), "stopContainers", preface
            )

    target_fields = {"container_id": [container.id]}
    await assert_token_is_rejected(open_port, master_token, other_master_token)
    for identifier in node_token, other_node_token:
        await assert_token_is_rejected(open_port, identifier, other_node_token, b"slot" + pod["uid"].encode())
    response = await call_rpc(
        open_port, other_node_token, "stopContainers", b"slot" + other_pod["uid"].encode(), **target_fields
    )
    assert (len(response.succeeded_requests), len(response.failed_requests)) == (0, 1)
    with pytest.raises(RpcResponseError, match="InvalidContainerRelease"):
        await call_rpc(
            open_port,
            other_master_token,
            "allocate",
            protocol=MASTER_PROTOCOL,
            response_id=last_response_id,
            release=[container.id],
        )
    with contextlib.ExitStack() as stack:

        def forward_sidecar_port():
            return stack.enter_context(namespace.forward_port(f"pod/{pod['name']}", container.nodeId.port))

        for identifier, password in (
            (node_token, other_node_token),
            (other_node_token, other_node_token),
            (other_master_token, other_master_token),
        ):
            await assert_token_is_rejected(forward_sidecar_port, identifier, password)
        start = {"container_token": container.container_token, "container_launch_context": {"command": ["true"]}}
        assert (
            await call_rpc(forward_sidecar_port, node_token, "startContainers", start_container_request=[start])
        ).succeeded_requests


PROGRAM = """
    from kyarn import ApplicationMaster, Launch

    with ApplicationMaster() as master:
        master.ask(1)
        for events in master:
            for container in events.allocated:
                master.start(Launch(container.id, "id -u", label="child"))
            if events.completed:
                break
"""


def test_every_kind_of_application_runs_under_the_restricted_level(namespace, docs_runner):
    namespace.run_kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    documented = docs_runner.submit("security.md", "runAsNonRoot", image="kyarn-test/busybox:1")
    shared_spec = {field: documented.get()["spec"][field] for field in ("image", "podTemplate")}
    documented.wait_ended()
    namespace.apply(build_pool_manifest("warm", 1, **shared_spec))
    wait_until(lambda: namespace.find("slotpools", "warm").get("status", {}).get("ready"), "the pool's slot")
    (pool_pod,) = namespace.list_resources("pods", constants.POOL_LABEL)
    files = [{"name": "note", "content": "from a file"}]
    pooled = namespace.submit("pooled", "id -u; cat note", master={"files": files}, **shared_spec)
    tasks = namespace.submit("tasks", tasks=[{"name": "who", "script": "id -u"}], **shared_spec)
    master = namespace.submit("master", master=build_protocol_master(PROGRAM))
    root_image_app = namespace.submit("root-image", "true", image=shared_spec["image"])
    root_user_app = namespace.submit("root-user", "true", podTemplate={"spec": {"securityContext": {"runAsUser": 0}}})
    assert read_stdout_by_label(pooled) == {None: ["1000\nfrom a file"]}
    assert pooled.wait_for_master_pod() == pool_pod["metadata"]["name"]
    assert read_stdout_by_label(tasks)["who/0"] == ["1000\n"]
    assert read_stdout_by_label(master)["child"] == ["65532\n"]
    for app in documented, pooled, tasks, master:
        app.wait_succeeded()
    root_image_app.wait_diagnostics("image will run as root")
    root_user_app.wait_diagnostics("violates PodSecurity")
