"""Client and AsyncClient, against a scripted API server."""

import asyncio
import json
import subprocess
import sys

import pytest

import kyarn
from tests.support.servers.scripted_kube_api import build_application_resource, build_page, encode_watch_events

SUCCEEDED_APPLICATION = build_application_resource(state="FINISHED", finalStatus="SUCCEEDED")


def test_a_create_is_retried_after_a_429_but_not_after_a_500(api_server):
    api_server.replies += [(429, {}), build_application_resource(), (500, {"message": "etcd timed out"})]
    client = kyarn.Client()
    assert client.submit({"master": {"script": "true"}}).name == "app"
    assert api_server.requests[1].query["fieldValidation"] == "Strict"
    with pytest.raises(kyarn.Unavailable, match="etcd timed out"):
        client.submit({"master": {"script": "true"}})
    assert len(api_server.requests) == 3


def test_a_query_through_the_service_proxy_has_no_content_length(api_server):
    api_server.replies += [{"spec": {"store": {"path": "/proxy", "token": "t"}}}, {}]
    kyarn.Client().store().endpoint.call("POST", "/read", [1])
    assert (api_server.requests[1].body, api_server.requests[1].headers["Content-Length"]) == (b"[1]", None)


def test_lists_are_paged(api_server):
    api_server.replies += [
        build_page(build_application_resource("a"), continue_token="next"),
        build_page(build_application_resource("b")),
    ]
    assert [app.name for app in kyarn.Client().list()] == ["a", "b"]
    assert api_server.requests[1].query["continue"] == "next"


def test_wait_survives_an_expired_watch_and_an_outage(api_server):
    running = build_application_resource(state="RUNNING")
    api_server.replies += [
        running,
        build_page(running),
        encode_watch_events(("ERROR", {"code": 410})),
        (503, {}),
        build_page(running),
        encode_watch_events(("MODIFIED", SUCCEEDED_APPLICATION)),
    ]
    assert kyarn.Client().wait("app").succeeded


def test_wait_raises_if_the_application_is_replaced_by_one_with_the_same_name(api_server):
    api_server.replies += [
        build_application_resource(),
        build_page(build_application_resource(uid="uid-2", state="FINISHED", finalStatus="SUCCEEDED")),
    ]
    with pytest.raises(kyarn.NotFound, match="deleted"):
        kyarn.Client().wait("app")


def test_a_wait_times_out(api_server):
    api_server.replies += [build_application_resource(), build_page(build_application_resource(state="ACCEPTED"))]
    with pytest.raises(TimeoutError, match="still ACCEPTED"):
        kyarn.Client().wait("app", timeout=0)


def test_a_name_is_escaped_in_the_url(api_server):
    api_server.replies.append((404, {"message": "no", "details": {"name": "x"}}))
    with pytest.raises(kyarn.NotFound):
        kyarn.Client().get("../../secrets?a=b")
    assert api_server.requests[0].path.endswith("/applications/..%2F..%2Fsecrets%3Fa%3Db")


async def test_the_async_client_gives_the_same_results_and_errors(api_server):
    api_server.replies += [
        build_application_resource(),
        build_page(build_application_resource()),
        encode_watch_events(("MODIFIED", SUCCEEDED_APPLICATION)),
        (403, {"message": "no"}),
    ]
    client = kyarn.AsyncClient()
    app = await client.submit({"master": {"script": "true"}})
    assert (await asyncio.wait_for(client.wait(app), 30)).succeeded
    with pytest.raises(kyarn.Forbidden):
        await client.list()


def test_every_public_name_resolves_and_importing_the_package_loads_none():
    assert [getattr(kyarn, name).__name__ for name in kyarn.__all__] == kyarn.__all__
    script = "import sys, kyarn; print(*(name for name in sys.modules if name.startswith('kyarn')))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["kyarn"]


def test_move_restores_the_queue_only_when_its_own_move_is_refused(api_server):
    initial = build_application_resource(queue="a", refusedQueue="earlier", moveRefusal="about an earlier move")
    refused = build_application_resource(queue="a", refusedQueue="b", moveRefusal="any wording")
    api_server.replies += [initial, initial, build_page(initial), encode_watch_events(("MODIFIED", refused)), refused]
    with pytest.raises(kyarn.Conflict, match="any wording"):
        kyarn.Client().move("app", "b")
    patches = [json.loads(request.body)["spec"] for request in api_server.requests if request.method == "PATCH"]
    assert patches == [{"queue": "b"}, {"queue": "a"}]


MANAGER_ACCESS = {"spec": {"manager": {"path": "/proxy", "token": "namespace-token"}}}


def test_master_endpoint_retries_until_the_attempt_is_launched(api_server):
    new, accepted = build_application_resource(), build_application_resource(state="ACCEPTED", applicationId="id")
    api_server.replies += [new, MANAGER_ACCESS, (404, {}), new, (503, {}), accepted, {"token": "attempt-token"}]
    assert kyarn.Client().master_endpoint("app").token == "attempt-token"


@pytest.mark.parametrize(
    ("http_status", "state", "error_class", "expected"),
    [
        (503, "ACCEPTED", TimeoutError, "still ACCEPTED after 0 seconds"),
        (503, "KILLED", kyarn.Conflict, "is KILLED"),
        (400, "ACCEPTED", kyarn.Invalid, "the operator refused"),
    ],
)
def test_master_endpoint_stops_retrying(api_server, http_status, state, error_class, expected):
    resource = build_application_resource(state=state, applicationId="id")
    api_server.replies += [resource, MANAGER_ACCESS, (http_status, {}), resource]
    with pytest.raises(error_class, match=expected):
        kyarn.Client().master_endpoint("app", timeout=0)
