import pytest

from kyarn.hadoop import messages as pb
from kyarn.hadoop.errors import RemoteError
from tests.unit.gateway.fakes import (
    submit_over_rpc,
)


@pytest.fixture(autouse=True)
def queues(define_queues):
    define_queues(a=None, b="root", night="b", orphan="missing", child="orphan", left="right", right="left")


@pytest.mark.parametrize(
    ("reference", "name"),
    [("", "default"), ("root.default", "default"), ("Night", "night"), ("root.b.night", "night"), ("b.night", "night")],
)
def test_a_name_or_the_actual_path_selects_the_queue(protocol, client, reference, name):
    submit_over_rpc(protocol, queue=reference)
    assert client.cluster.get_resources("applications")[0]["spec"]["queue"] == name


@pytest.mark.parametrize("path", ["root.a.default", "root.a.night", "root.night", "root.", "root.b.night."])
def test_a_wrong_path_is_rejected_in_a_submission_and_a_move_and_matches_no_queue(protocol, client, path):
    with pytest.raises(RemoteError, match=f"there is no queue {path}"):
        submit_over_rpc(protocol, queue=path)
    assert not client.cluster.get_resources("applications")
    move = pb.MoveApplicationAcrossQueuesRequest(application_id=submit_over_rpc(protocol, queue="a"), target_queue=path)
    with pytest.raises(RemoteError, match=f"there is no queue {path}"):
        protocol.dispatch_call("move_application_across_queues", move)
    assert client.cluster.get_resources("applications")[0]["spec"]["queue"] == "a"
    assert not protocol.dispatch_call("get_queue_info", pb.GetQueueInfoRequest(queueName=path)).HasField("queueInfo")


def test_every_queue_is_listed_whatever_its_parent(protocol, service):
    # As in the scheduler, a queue is at the top level if any of its ancestors is missing.
    expected = ["default", "a", "b", "b.night", "orphan", "child", "left", "right"]
    assert [queue.path for queue in service.get_root_queue().walk_subtree()] == [
        "root",
        *(f"root.{path}" for path in expected),
    ]
    info = protocol.dispatch_call("get_queue_info", pb.GetQueueInfoRequest(queueName="root.b", includeChildQueues=True))
    assert [child.queuePath for child in info.queueInfo.childQueues] == ["root.b.night"]


def test_a_queue_reports_statistics_for_yarn_top(protocol, client):
    client.cluster.get_resources("queues")[0]["status"] = {
        "used": {"memory": "2Gi", "cpu": "2", "pods": "3"},
        "demand": {"memory": "1Gi"},
        "max": {"memory": "8Gi"},
    }
    for queue in "a", "a", "night":
        submit_over_rpc(protocol, queue=queue)
    client.cluster.get_resources("applications")[0]["status"]["state"] = "RUNNING"
    reply = protocol.dispatch_call("get_queue_info", pb.GetQueueInfoRequest(queueName="a"))
    actual = reply.queueInfo.queueStatistics
    assert (actual.numAppsSubmitted, actual.numAppsRunning, actual.numAppsPending) == (2, 1, 1)
    assert (actual.allocatedMemoryMB, actual.pendingMemoryMB, actual.availableMemoryMB) == (2048, 1024, 6144)
    assert (actual.allocatedContainers, actual.availableVCores) == (3, 6)
