import pytest

from kyarn.client.models import Application, Attempt
from kyarn.gateway import protobuf_converters, reports
from kyarn.hadoop import messages as pb
from kyarn.lifecycle import rm_app, rm_attempt
from tests.unit.gateway.fakes import (
    build_application,
)

ID = "application_1700000000000_0001"


def build_status(*states):
    return {"state": states[-1], "transitions": [{"state": state, "time": "2025-01-01T00:00:01Z"} for state in states]}


def build_attempt_in_states(*states):
    status = {"attemptId": "appattempt_1700000000000_0001_000001", "host": "10.0.0.1", **build_status(*states)}
    return Attempt.from_resource({"spec": {"number": 1}, "status": status})


@pytest.mark.parametrize(
    ("states", "reported"),
    [
        (["ACCEPTED", "KILLING", "FINAL_SAVING"], "ACCEPTED"),
        (["RUNNING", "FINAL_SAVING", "FINISHING"], "FINISHED"),
        (["RUNNING", "KILLING", "FINAL_SAVING", "KILLED"], "KILLED"),
    ],
)
def test_internal_states_are_reported_as_in_yarn(states, reported):
    assert (
        reports.build_application_report(
            Application.from_resource(build_application(**build_status(*states))), None, ID
        ).state
        == reported
    )


def test_every_state_can_be_encoded():
    for state in rm_app.State:
        report = reports.build_application_report(
            Application.from_resource(build_application(**build_status("NEW", state))), None, ID
        )
        assert protobuf_converters.encode_application_report(report).HasField("yarn_application_state")
    for state in rm_attempt.State:
        message = protobuf_converters.encode_attempt_report(
            reports.build_attempt_report(build_attempt_in_states("NEW", state))
        )
        assert message.HasField("yarn_application_attempt_state")


def test_a_master_has_no_host_until_it_registers():
    assert reports.build_attempt_report(build_attempt_in_states("LAUNCHED")).host is None
    assert reports.build_attempt_report(build_attempt_in_states("LAUNCHED", "RUNNING", "FINISHING")).host == "10.0.0.1"


@pytest.mark.parametrize(
    ("filters", "names"),
    [
        ({}, ["a", "b"]),
        ({"application_types": ["spark"]}, ["a"]),
        ({"application_states": ["FINISHED", "KILLED"]}, ["b"]),
        ({"queues": ["root.night"], "applicationTags": ["daily", "other"]}, ["b"]),
        ({"queues": ["root.batch.night"]}, []),
        ({"users": ["stranger"]}, []),
        ({"start_end": 0}, []),
        ({"limit": 1}, ["a"]),
    ],
)
def test_a_list_is_filtered(client, protocol, define_queues, filters, names):
    define_queues(night=None)
    for number, (name, state, spec) in enumerate(
        [("a", "RUNNING", {"type": "SPARK"}), ("b", "FINISHING", {"queue": "night", "tags": ["daily"]})]
    ):
        body = build_application(name, spec, applicationId=f"application_1_{number}", state=state)
        client.cluster.create(client.cluster.build_path("applications", "team"), body)
    applications = protocol.dispatch_call("get_applications", pb.GetApplicationsRequest(**filters)).applications
    assert [report.name for report in applications] == names


def test_queues_are_under_root_with_capacities_relative_to_their_parents():
    def build_queue(name, parent, guaranteed, used):
        status = {"guaranteed": {"cpu": guaranteed}, "used": {"cpu": used}}
        return {"metadata": {"name": name}, "spec": {"parent": parent}, "status": status}

    queues = [build_queue("night", "batch", "1", "2"), build_queue("batch", None, "4", "2")]
    root = reports.build_root_queue_report(queues, {"used": {"cpu": "2"}}, {"cpu": "8"})
    reported = [(queue.path, queue.capacity, queue.current_capacity) for queue in root.walk_subtree()]
    assert reported == [
        ("root", 1, 0.5),
        ("root.default", 0, 0.25),
        ("root.batch", 0.5, 0.5),
        ("root.batch.night", 0.25, 2),
    ]
