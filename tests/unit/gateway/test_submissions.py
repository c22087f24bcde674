import base64
import gzip
import json
import random

import pytest

from kyarn.api.application import ApplicationSpec
from kyarn.client.errors import Forbidden, Unavailable
from kyarn.gateway.configuration import client_settings
from kyarn.hadoop.credentials import Credentials
from kyarn.hadoop.errors import RemoteError
from tests.unit.gateway.fakes import (
    request_application_id,
    submit_over_rpc,
)


def test_a_submission_becomes_an_application_that_owns_its_launch_context(protocol, client, define_queues):
    define_queues(batch=None, night="batch")
    token_file = client_settings.build_token_file(client_settings.create_gateway_token("analyst", []))
    fields = {
        "application_name": "Word count: été/1",
        "queue": "root.Batch.Night",
        "applicationType": "Apache Flink",
        "applicationTags": ["Daily"],
        "attempt_failures_validity_interval": 1500,
        "application_timeouts": [{"application_timeout_type": 1, "timeout": 60}],
        "am_container_spec": {"command": ["java", "-Dkey=secret-value"], "tokens": token_file},
    }
    submit_over_rpc(protocol, application_id=submit_over_rpc(protocol, **fields), **fields)
    (app,), (secret,) = client.cluster.get_resources("applications"), client.cluster.get_resources("secrets")
    spec = ApplicationSpec.model_validate(app["spec"])
    assert app["metadata"]["name"] == "word-count-t-1-1700000000000-0001"
    assert (spec.queue, spec.type, spec.tags, spec.image) == ("night", "Apache Flink", ["daily"], "chart")
    assert (spec.max_attempts, spec.attempt_failures_validity_seconds, spec.lifetime_seconds) == (4, 2, 60)
    assert spec.master.resources == {"memory": "1024Mi", "cpu": "1000m"}
    assert "secret-value" not in json.dumps(app)
    assert secret["metadata"]["name"] == spec.master.launch_context.name
    assert secret["metadata"]["ownerReferences"][0]["uid"] == app["metadata"]["uid"]
    launch = json.loads(gzip.decompress(base64.b64decode(*secret["data"].values())))
    assert (launch["command"], launch["conf"]) == ("java -Dkey=secret-value", "packed")
    assert Credentials.parse(base64.b64decode(launch["tokens"])).tokens == {}


def test_an_unmanaged_master_needs_no_secret(protocol, client):
    submit_over_rpc(protocol, unmanaged_am=True)
    assert (
        ApplicationSpec.model_validate(client.cluster.get_resources("applications")[0]["spec"]).master.mode
        == "Unmanaged"
    )
    assert not client.cluster.get_resources("secrets")


@pytest.mark.parametrize(
    ("fields", "exception", "expected_message"),
    [
        ({"application_id": {"id": 9, "cluster_timestamp": 9}}, "YarnException", "did not issue"),
        ({"resource": {"memory": 1 << 20}}, "InvalidResourceRequestException", "maximum allocation"),
        ({"resource": None}, "InvalidResourceRequestException", "no resources"),
        ({"node_label_expression": "gpu"}, "InvalidLabelResourceRequestException", "podTemplate"),
        ({"am_container_spec": {"command": [random.Random(0).randbytes(1 << 20).hex()]}}, "YarnException", "1 MiB"),
    ],
)
def test_a_rejected_submission_creates_no_resource(protocol, client, fields, exception, expected_message):
    with pytest.raises(RemoteError, match=expected_message) as raised:
        submit_over_rpc(protocol, **fields)
    assert raised.value.exception == exception
    assert not client.cluster.resources_by_path


def test_an_application_is_deleted_if_its_secret_is_forbidden(protocol, client):
    client.cluster.create_errors["secrets"] = Forbidden("quota exceeded")
    with pytest.raises(RemoteError, match="quota exceeded"):
        submit_over_rpc(protocol)
    assert not client.cluster.resources_by_path


def test_a_retry_completes_a_submission_that_an_outage_interrupted(protocol, client):
    application_id = request_application_id(protocol)
    client.cluster.create_errors["secrets"] = Unavailable("the API server is down")
    with pytest.raises(RemoteError) as raised:
        submit_over_rpc(protocol, application_id=application_id)
    assert raised.value.exception == "RetriableException"
    client.cluster.create_errors.clear()
    submit_over_rpc(protocol, application_id=application_id)
    assert len(client.cluster.get_resources("applications")) == len(client.cluster.get_resources("secrets")) == 1
