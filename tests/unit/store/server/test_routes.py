import pytest

from kyarn import tokens
from kyarn.endpoint import HttpError
from tests.support.servers.store import APPLICATION_UID, KEY, build_chunk

SHA = "0" * 64
APPLICATION_PATH = f"/v1/applications/{APPLICATION_UID}"


def get_status(endpoint, method, path):
    try:
        endpoint.call(method, path)
    except HttpError as error:
        return error.status
    return 200


def test_namespaces_are_isolated(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"private")))
    sha256 = store.create_client("write").put_upload(b"private")
    for permission in ("read", "write", "run"):
        other = store.create_client(permission, ns="other")
        assert (other.applications(), list(other.logs(APPLICATION_UID)), other.upload_size(sha256)) == ([], [], None)
    store.create_client("write", ns="other").delete(APPLICATION_UID)
    assert store.read_logs() == {(1, "stdout"): b"private"}


@pytest.mark.parametrize(
    ("permission", "method", "path"),
    [
        *(("run", "GET", f"{APPLICATION_PATH}/{part}") for part in ("logs", "outputs")),
        *(("run", "POST", f"{APPLICATION_PATH}/{part}/read") for part in ("logs", "outputs")),
        *((permission, "PUT", f"{APPLICATION_PATH}/logs/slot/1") for permission in ("run", "read", "write")),
        *((permission, "PUT", f"{APPLICATION_PATH}/outputs?key=a") for permission in ("run", "read", "write")),
        *(
            (permission, "DELETE", path)
            for permission in ("run", "read")
            for path in (APPLICATION_PATH, f"{APPLICATION_PATH}/outputs?key=a")
        ),
        *((permission, "DELETE", f"/v1/uploads/{SHA}") for permission in ("run", "read")),
        ("run", "DELETE", "/v1/applications/self"),
        ("read", "PUT", f"/v1/uploads/{SHA}"),
    ],
)
def test_a_token_is_limited_to_its_permission_and_application(store, permission, method, path):
    assert get_status(store.create_endpoint(permission, app="neighbour"), method, path) == 403


def test_a_run_token_lists_only_its_own_application(store):
    store.put_chunk(0, build_chunk((1, "stdout", 0, b"x")))
    assert store.create_client("run", app="neighbour").applications() == []
    assert [record.uid for record in store.create_client("run").applications()] == [APPLICATION_UID]


@pytest.mark.parametrize(
    "token",
    [
        "",
        "nonsense",
        tokens.sign_token(b"another key", {"ns": "ns-uid", "can": "read"}, None),
        tokens.sign_token(KEY, {"ns": "ns-uid", "can": "read"}, 1),
        tokens.sign_token(KEY, {"ns": "ns-uid", "app": APPLICATION_UID}, None),
    ],
)
def test_a_bad_token_reaches_only_the_health_check(store, token):
    endpoint = store.create_endpoint()
    endpoint.token = token
    assert get_status(endpoint, "GET", "/v1/applications") == 401
    with endpoint.request("GET", "/healthz") as response:
        assert response.read() == b"ok"


@pytest.mark.parametrize("uid", ["..", "%2e%2e", "..%2F..%2Fother", "a%2Fb"])
def test_path_traversal_in_a_uid_is_a_404(store, uid):
    assert get_status(store.create_endpoint("write"), "DELETE", f"/v1/applications/{uid}") == 404


@pytest.mark.parametrize("query", ["wait=nan", "wait=-1", "wait=3600", "wait=soon"])
def test_a_bad_query_is_a_400(store, query):
    assert get_status(store.create_endpoint(), "GET", f"{APPLICATION_PATH}/logs?{query}") == 400


@pytest.mark.parametrize("value", ["", None, "../other", "missing"])
@pytest.mark.parametrize(
    ("permission", "claim"), [("read", "ns"), *(("run", name) for name in ("ns", "app", "name", "id", "created"))]
)
def test_a_token_with_an_empty_or_missing_claim_is_rejected(store, permission, claim, value):
    claims = {
        "can": permission,
        "ns": "ns-uid",
        "app": APPLICATION_UID,
        "name": "demo",
        "id": "application_1_0001",
        "created": 1.0,
    }
    endpoint = store.create_endpoint()
    endpoint.token = tokens.sign_token(KEY, claims, None)
    assert endpoint.call("GET", "/v1/usage")["used"] == 0
    claims[claim] = value
    endpoint.token = tokens.sign_token(KEY, {name: field for name, field in claims.items() if field != "missing"}, None)
    with pytest.raises(HttpError, match=rf"claim '{claim}' is missing or invalid.*HTTP 401"):
        endpoint.call("GET", "/v1/usage")
