import base64
import gzip
import json

import pytest

from kyarn.hadoop.credentials import Credentials
from tests.unit.gateway.fakes import (
    build_numbered_application,
    format_id,
)
from tests.unit.gateway.web.constants import APPS

TRUNCATED_TOKEN = {"credentials": {"tokens": {"entry": {"key": "alias", "value": "CQ"}}}}


def format_submission(fields):
    return json.dumps({"application-id": format_id(9), "unmanaged-AM": True} | fields)


@pytest.mark.parametrize(
    ("query", "numbers"),
    [
        ("", [1, 2, 3]),
        ("states=running,Accepted", [1, 3]),
        ("states=RUNNING&states=FINISHED&limit=1", [1]),
        ("finalStatus=succeeded", [2]),
        ("queue=root.batch&applicationTypes=spark&applicationTags=a,b", [3]),
        ("queue=root.batch.default", []),
        ("name=app-2&user=team&startedTimeBegin=&deSelects=timeouts", [2]),
        (f"finishedTimeBegin=1&finishedTimeEnd={2**63 - 1}", [2]),
        ("startedTimeEnd=5", []),
    ],
)
async def test_the_application_list_is_filtered(send_request, watches, define_queues, query, numbers):
    define_queues(batch=None)
    finished = build_numbered_application(
        2, state="FINISHED", finalStatus="SUCCEEDED", finishTime="2025-01-01T00:01:00Z"
    )
    spark = build_numbered_application(3, {"type": "SPARK", "queue": "batch", "tags": ["b"]}, state="ACCEPTED")
    watches.send_event("applications", "ADDED", build_numbered_application(1), finished, spark)
    assert [info["id"] for info in (await send_request(f"{APPS}?{query}")).json["apps"]["app"]] == list(
        map(format_id, numbers)
    )


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "expected_message"),
    [
        ("GET", "?states=ASLEEP", None, 400, "'ASLEEP' is not a state"),
        ("GET", "?limit=0", None, 400, "greater than 0"),
        ("GET", "?limit=ten", None, 400, "whole number"),
        ("GET", "?startedTimeBegin=9&startedTimeEnd=1", None, 400, "startedTimeEnd"),
        ("GET", "/nightly", None, 400, "not an application id"),
        ("GET", f"/{format_id(9)}", None, 404, "there is no application"),
        ("PUT", f"/{format_id(9)}/state", '{"state": "RUNNING"}', 400, "KILLED"),
        ("PUT", f"/{format_id(9)}/state", "<state/>", 400, "not JSON"),
        ("PUT", f"/{format_id(9)}/priority", '{"priority": true}', 400, "whole number"),
        ("PUT", f"/{format_id(9)}/timeout", '{"type": "LIFETIME", "expiryTime": "2099-01-01T00:00"}', 400, "time zone"),
        ("PUT", f"/{format_id(9)}/timeout", '{"type": "LIFETIME", "expiryTime": "soon"}', 400, "soon"),
        ("GET", f"/{format_id(9)}/appattempts/first", None, 400, "not an attempt id"),
        ("GET", f"/{format_id(9)}/appattempts/appattempt_1_1_1/containers/c", None, 400, "not a container id"),
        ("POST", "", format_submission({"application-id": "nightly"}), 400, "not an application id"),
        ("POST", "", format_submission({"attempt-failures-validity-interval": 2**70}), 400, "out of range"),
        ("POST", "", format_submission({"am-container-spec": TRUNCATED_TOKEN}), 400, "truncated"),
        ("POST", "", "{}", 400, "application-id"),
        ("POST", "", json.dumps({"application-id": format_id(9)}), 400, "command is missing"),
        ("POST", "", '{"am-container-spec": {"environment": {"A": "b"}}}', 400, "environment.A"),
    ],
)
async def test_invalid_input_is_rejected_with_its_cause(send_request, method, path, body, status, expected_message):
    reply = await send_request(APPS + path, method, data=body)
    assert reply.status == status and expected_message in reply.json["RemoteException"]["message"]


async def test_a_submission_creates_the_same_resources_as_rpc_and_can_be_killed(send_request, client):
    issued = (await send_request(f"{APPS}/new-application", "POST")).json
    assert issued["maximum-resource-capability"] == {"memory": 16384, "vCores": 8}
    jar = {"resource": "hdfs://Lake:8020/a%20b.jar", "type": "file", "visibility": "APPLICATION", "size": 1}
    jar["timestamp"] = "1700000000123"
    body = {
        "application-id": issued["application-id"],
        "queue": None,
        "max-app-attempts": "3",
        "resource": {"memory": "512", "vCores": 2},
        "application-tags": {"tag": "One"},
        "am-container-spec": {
            "commands": {"command": "java Master"},
            "local-resources": {"entry": {"key": "app.jar", "value": jar}},
            "environment": {"entry": [{"key": "SIZE", "value": 5}]},
            "credentials": {"tokens": None, "secrets": {"entry": [{"key": "key", "value": "c2VjcmV0MQ"}]}},
        },
    }
    reply = await send_request(APPS, "POST", data=b"\xef\xbb\xbf" + json.dumps(body).encode())
    assert reply.status == 202 and reply.headers["Location"].endswith(f"{APPS}/{issued['application-id']}")
    (created,), (secret,) = client.cluster.get_resources("applications"), client.cluster.get_resources("secrets")
    assert (created["spec"]["queue"], created["spec"]["maxAttempts"], created["spec"]["tags"]) == (
        "default",
        3,
        ["one"],
    )
    assert created["spec"]["master"]["resources"] == {"memory": "512Mi", "cpu": "2000m"}
    launch = json.loads(gzip.decompress(base64.b64decode(*secret["data"].values())))
    assert (launch["command"], launch["env"]) == ("java Master", {"SIZE": "5"})
    (file,) = launch["files"]
    assert (file["url"], file["timestamp"], file["size"]) == ("hdfs://Lake:8020/a b.jar", 1700000000123, 1)
    assert Credentials.parse(base64.b64decode(launch["tokens"])).secrets == {b"key": b"secret1"}

    state = f"{APPS}/{issued['application-id']}/state"
    assert (await send_request(state, "PUT", json={"state": "KILLED"})).status == 202 and created["spec"]["kill"]
    created["status"]["state"] = "KILLED"
    assert (await send_request(state, "PUT", json={"state": "KILLED"})).status == 200
