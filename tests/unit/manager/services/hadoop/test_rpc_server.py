"""The operator's Hadoop protocols, over the real ApplicationMasterService."""

import base64

import pytest

from kyarn.api import amrm
from kyarn.hadoop import converters
from kyarn.hadoop import messages as pb
from kyarn.hadoop.credentials import Credentials
from kyarn.hadoop.errors import RemoteError
from kyarn.hadoop.protocols import METHODS
from kyarn.manager import errors
from kyarn.manager.scheduling import resource_profiles
from kyarn.manager.services.client_rm_service import ClientRMService
from kyarn.manager.services.hadoop import application_master_protocol, rpc_server
from kyarn.manager.transitions import am_launcher
from tests.support.operator import harness as operator_harness

MASTER = {"mode": "Protocol", "launchContext": {"name": "launch"}}


class HadoopSidecar(operator_harness.FakeSidecar):
    """Also tracks a Hadoop master's held containers, as the real sidecar does."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.held, self.received_commands = {}, []

    def send(self, message):
        super().send(message)
        self.received_commands.append(message)
        if message["type"] == "hold":
            self.held[message["id"]] = message["started"]
        elif message["type"] == "drop":
            self.held.pop(message["id"], None)

    def get_status(self):
        master_status = {
            "conf": "packed",
            "held": list(self.held),
            "unstarted": [container_id for container_id, started in self.held.items() if not started],
        }
        extra = {"hadoop": master_status} if self.launched_ids[-1] else {}
        return super().get_status() | {"host": f"pod-{self.uid}", "port": 4000} | extra


class HadoopHarness(operator_harness.OperatorHarness):
    def __init__(self, namespace_uid="ns-uid", **spec):
        super().__init__({"master": {"script": "true"}})
        self.issued = ClientRMService(self.context, namespace_uid, "write").create_application_id(amrm.Empty())
        hadoop = {"signedId": self.issued.signed_id, "name": "job", "user": "analyst", "cpuPerVcore": "250m"}
        self.application["spec"] = {"master": MASTER, "hadoop": hadoop, **spec}
        self.restart()
        self.run_until_stable()
        self.response_id = 0

    def restart(self):
        super().restart()
        self.context.capacity.observe_node({"metadata": {"name": "node"}})

    def call(self, token, method, proxy_pod_uid=None, **fields):
        caller = rpc_server.find_caller(self.context, token.identifier, proxy_pod_uid)
        if token.password not in caller.passwords:
            raise PermissionError
        rpc_method = METHODS[caller.protocol][method]
        response = self.runner.run(caller.handle_call(rpc_method.handler_name, rpc_method.request_class(**fields)))
        assert isinstance(response, rpc_method.response_class)
        return response

    def call_as_master(self, method, **fields):
        packed = am_launcher.create_hadoop_credentials(self.context, self.app, self.app.attempt)
        return self.call(Credentials.parse(base64.b64decode(packed)).tokens[b""], method, **fields)

    def register(self, **fields):
        self.response_id = 0
        reply = self.call_as_master("registerApplicationMaster", **fields)
        self.run_until_stable()
        return reply

    def allocate(self, *rows, **fields):
        reply = self.call_as_master("allocate", response_id=self.response_id, ask=rows, **fields)
        self.response_id = reply.response_id
        self.run_until_stable()
        return reply

    def allocate_containers(self, count=1):
        self.allocate(build_request_row(count))
        reply = self.allocate()
        return [GrantedContainer(self, *pair) for pair in zip(reply.allocated_containers, reply.nm_tokens, strict=True)]


class GrantedContainer:
    def __init__(self, harness, container, nm_token):
        self.harness, self.container, self.token = harness, container, nm_token.token
        self.id = str(converters.decode_container_id(container.id))
        (self.sidecar,) = (
            sidecar for sidecar in harness.sidecars.values() if f"pod-{sidecar.uid}" == container.nodeId.host
        )

    def call(self, method, **fields):
        reply = self.harness.call(self.token, method, self.sidecar.uid, **fields)
        self.harness.run_until_stable()
        return reply

    def start(self, token=None, **context):
        request = {"container_token": token or self.container.container_token, "container_launch_context": context}
        return self.call("startContainers", start_container_request=[request])


def build_request_row(count, name="*", memory=1500, **fields):
    size = {"memory": memory, "virtual_cores": 2}
    return {"priority": {"priority": 20}, "resource_name": name, "capability": size, "num_containers": count, **fields}


@pytest.fixture
def create_harness(monkeypatch):
    monkeypatch.setattr(operator_harness, "FakeSidecar", HadoopSidecar)
    monkeypatch.setattr(application_master_protocol, "ALLOCATE_WAIT_SECONDS", 0)
    harnesses = []

    def create(**spec):
        harnesses.append(HadoopHarness(**spec))
        return harnesses[-1]

    yield create
    for harness in harnesses:
        harness.runner.close()


@pytest.fixture
def harness(create_harness):
    harness = create_harness(keepContainers=True)
    harness.register()
    return harness


def get_exception_name(call, *arguments, **fields):
    with pytest.raises(RemoteError) as raised:
        call(*arguments, **fields)
    return raised.value.exception


def test_the_signed_id_becomes_the_applications_and_only_the_sidecar_mounts_the_launch_context(harness):
    assert (harness.status["applicationId"], harness.status["state"]) == (harness.issued.application_id, "RUNNING")
    (pod,) = harness.pods.values()
    mounts = {
        container["name"]: [mount["name"] for mount in container["volumeMounts"]]
        for container in pod["spec"]["containers"]
    }
    assert "kyarn-launch" in mounts["sidecar"] and "kyarn-launch" not in mounts["main"]


def test_an_id_signed_for_another_namespace_is_rejected(create_harness):
    harness = create_harness(namespace_uid="other")
    assert harness.status["state"] == "FAILED" and "a namespace other than ns" in harness.status["diagnostics"]
    assert harness.status["applicationId"] != harness.issued.application_id


def test_a_signed_id_is_valid_for_one_application_and_needs_write_access(harness):
    metadata = {"name": "copy", "creationTimestamp": harness.application["metadata"]["creationTimestamp"]}
    copy = harness.api_server.add(
        operator_harness.APPLICATIONS, "ns", {"metadata": metadata, "spec": harness.application["spec"]}
    )
    harness.event_handlers.on_application_update(copy)
    harness.reconcile()
    assert f"application id {harness.issued.application_id} is already in use" in copy["status"]["diagnostics"]
    assert harness.context.apps_by_id[harness.issued.application_id] is harness.app
    with pytest.raises(errors.InvalidToken):
        ClientRMService(harness.context, "ns-uid", "read").create_application_id(amrm.Empty())


def test_only_the_any_host_row_sets_the_count_and_a_grant_matches_its_ask(harness):
    harness.allocate(
        build_request_row(2, "datanode"),
        build_request_row(2, "/default-rack"),
        build_request_row(2),
        build_request_row(0, memory=99),
    )
    reply = harness.allocate()
    assert len(reply.allocated_containers) == 2 and len(harness.pods) == 3
    for container in reply.allocated_containers:
        assert (container.resource.memory, container.resource.virtual_cores) == (1500, 2)
        assert (container.priority.priority, container.allocation_request_id, container.nodeId.port) == (20, -1, 4000)
    task = list(harness.pods.values())[-1]["spec"]
    assert task["containers"][1]["resources"]["requests"] == {"memory": "1500Mi", "cpu": "500m"}
    assert "affinity" not in task and "kyarn-launch" not in str(task)
    harness.response_id -= 1
    assert harness.allocate() == reply


def test_a_container_is_started_once_stopped_and_reported(harness):
    (grant,) = harness.allocate_containers()
    for _ in range(2):
        assert list(grant.start(command=["sleep", "9"]).succeeded_requests) == [grant.container.id]
    (launch,) = (command for command in grant.sidecar.received_commands if command["type"] == "launch")
    assert (launch["hadoop"]["command"], launch["hadoop"]["conf"]) == ("sleep 9", "packed")
    assert grant.call("getContainerStatuses", container_id=[grant.container.id]).status[0].state == 2
    grant.call("stopContainers", container_id=[grant.container.id])
    assert [status.exit_status for status in harness.allocate().completed_container_statuses] == [-105]
    harness.allocate()
    assert not grant.call("stopContainers", container_id=[grant.container.id]).failed_requests


def test_a_slot_accepts_calls_only_for_its_container(harness):
    first, second = harness.allocate_containers(2)
    for proxy_pod_uid in second.sidecar.uid, None:
        with pytest.raises(PermissionError):
            harness.call(first.token, "stopContainers", proxy_pod_uid)
    assert get_exception_name(first.start, second.container.container_token) == "InvalidToken"
    master = converters.encode_container_id(harness.attempts[0]["masterContainerId"])
    foreign = converters.encode_container_id("container_9_0009_01_000002")
    assert len(first.call("stopContainers", container_id=[second.container.id, master, foreign]).failed_requests) == 3
    assert len(harness.app.containers) == 3


def test_an_unknown_auxiliary_service_fails_that_container(harness):
    (failure,) = harness.allocate_containers()[0].start(service_data=[{"key": "spark_shuffle"}]).failed_requests
    assert failure.exception.class_name.endswith(".InvalidAuxServiceException")


@pytest.mark.parametrize(
    ("fields", "exception"),
    [
        ({"ask": [build_request_row(1, memory=-1)]}, "InvalidResourceRequestException"),
        ({"ask": [build_request_row(1, memory=1 << 40)]}, "InvalidResourceRequestException"),
        ({"ask": [build_request_row(1, node_label_expression="gpu")]}, "InvalidLabelResourceRequestException"),
        ({"scheduling_requests": [{}]}, "InvalidResourceRequestException"),
        ({"blacklist_request": {"blacklist_additions": ["*"]}}, "InvalidResourceBlacklistRequestException"),
        (
            {"release": [converters.encode_container_id("container_9_0009_01_000002")]},
            "InvalidContainerReleaseException",
        ),
        ({"response_id": 5}, "InvalidApplicationMasterRequestException"),
    ],
)
def test_errors_have_yarns_exception_names(harness, fields, exception):
    assert get_exception_name(harness.call_as_master, "allocate", **fields) == exception


def test_a_blacklisted_pod_address_excludes_its_node_even_after_the_pod_is_deleted(harness):
    (grant,) = harness.allocate_containers()
    harness.allocate(blacklist_request={"blacklist_additions": [grant.container.nodeId.host, "unknown"]})
    harness.delete_pod(grant.sidecar.name)
    harness.allocate()
    assert harness.app.attempt.session.blacklist == {"node"}
    harness.allocate(blacklist_request={"blacklist_removals": [grant.container.nodeId.host]})
    assert not harness.app.attempt.session.blacklist


def test_containers_lost_during_a_restart_are_reported_to_the_master(harness):
    running, lost, unstarted = harness.allocate_containers(3)
    running.start(), lost.start()
    harness.delete_pod(lost.sidecar.name)
    harness.restart()
    harness.run_until_stable()
    assert get_exception_name(harness.allocate) == "ApplicationMasterNotRegisteredException"
    assert not harness.register().containers_from_previous_attempts
    completed = harness.allocate().completed_container_statuses
    ended = {str(converters.decode_container_id(status.container_id)): status.exit_status for status in completed}
    assert ended == {lost.id: -100, unstarted.id: -100}
    assert not running.call("stopContainers", container_id=[running.container.id]).failed_requests


@pytest.mark.parametrize("started", [False, True])
def test_logs_are_marked_lost_only_if_a_started_container_vanished_during_a_restart(harness, started):
    (lost,) = harness.allocate_containers()
    if started:
        lost.start()
    del harness.pods[lost.sidecar.name], harness.sidecars[lost.sidecar.name]
    harness.restart()
    harness.run_until_stable()
    harness.register()
    assert harness.status.get("logsLost") == ("TIME_OUT" if started else None)


def test_the_masters_sidecar_is_resynchronized_after_a_partition(harness):
    ended, started = harness.allocate_containers(2)
    ended.start()
    harness.master_sidecar.partitioned = True
    harness.master_sidecar.disconnect()
    (late_grant,) = harness.allocate_containers()
    ended.sidecar.exit(0)
    started.start()
    assert (
        len(harness.allocate().completed_container_statuses),
        len(harness.allocate().completed_container_statuses),
    ) == (1, 0)
    harness.master_sidecar.partitioned = False
    harness.master_sidecar.connect()
    assert harness.master_sidecar.held == {started.id: True, late_grant.id: False}


def test_the_next_attempt_is_given_the_kept_containers_and_tokens_for_them(harness):
    (grant,) = harness.allocate_containers()
    grant.start()
    harness.master_sidecar.exit(1)
    harness.run_until_stable()
    harness.run_until_stable(5)
    reply = harness.register()
    assert [container.id for container in reply.containers_from_previous_attempts] == [grant.container.id]
    grant.token = reply.nm_tokens_from_previous_attempts[0].token
    grant.call("stopContainers", container_id=[grant.container.id])
    assert grant.sidecar.running_id is None


@pytest.mark.parametrize(("stopped", "seconds"), [(True, 5), (False, 62)])
def test_an_idle_slot_lingers_longer_if_a_stop_call_is_expected(harness, stopped, seconds):
    (grant,) = harness.allocate_containers()
    grant.start()
    grant.sidecar.exit(0)
    harness.run_until_stable()
    if stopped:
        grant.call("stopContainers", container_id=[grant.container.id])
    harness.allocate(), harness.allocate()
    harness.run_until_stable(seconds - 1)
    assert grant.sidecar.name in harness.pods
    harness.run_until_stable(2)
    assert grant.sidecar.name not in harness.pods


def test_a_pods_host_name_is_replaced_by_its_address(create_harness):
    harness = create_harness()
    name, address = harness.attempts[0]["podName"], harness.attempts[0]["host"]
    harness.register(host=f"{name}/10.1.1.1", rpc_port=7, tracking_url=f"http://{name}:8")
    assert (harness.attempts[0]["host"], harness.attempts[0]["trackingUrl"]) == (address, f"http://{address}:8")


def test_a_user_can_fail_an_attempt(harness):
    ClientRMService(harness.context, "ns-uid", "write").fail_attempt(
        amrm.AttemptRef(namespace="ns", name="app", attempt=1)
    )
    harness.run_until_stable()
    assert (harness.attempts[0]["state"], harness.status["attempt"]) == ("FAILED", 2)
    assert harness.attempts[0]["podName"] not in harness.pods


def test_a_pool_matches_an_ask_however_its_sizes_are_written(harness):
    def get_shape(resources):
        return resource_profiles.get_ask_template(harness.context, harness.app, None, resources).shape

    requested = converters.decode_resource(pb.Resource(memory=1024, virtual_cores=1), "1")
    assert get_shape(requested) == get_shape({"memory": "1Gi", "cpu": "1"}) != get_shape({"memory": "1G", "cpu": "1"})


def test_an_allocate_waits_only_for_slots_that_are_about_to_be_ready(harness):
    def is_poll_complete():
        return harness.get_master_service().is_poll_complete(harness.app.attempt.session)

    assert is_poll_complete()
    harness.call_as_master("allocate", ask=[build_request_row(2)])
    assert not is_poll_complete()
    harness.reconcile()
    harness.start_pods()
    first, second = (sidecar for sidecar in harness.sidecars.values() if sidecar.slot is None)
    first.sync()
    assert not is_poll_complete()
    unschedulable = {"type": "PodScheduled", "status": "False", "message": "no room"}
    harness.update_pod_status(second.name, conditions=[unschedulable])
    assert is_poll_complete()


def test_allocate_reports_priority_and_preemption(harness):
    (grant,) = harness.allocate_containers()
    assert not harness.allocate().HasField("preempt")
    harness.update_spec(priority=7)
    harness.app.preemption_deadlines = {grant.id: harness.now + 15}
    reply = harness.allocate()
    assert [preempted.id for preempted in reply.preempt.strictContract.container] == [grant.container.id]
    assert reply.application_priority.priority == 7


def test_the_maximum_allocation_is_rounded_down_to_whole_vcores():
    maximum = converters.encode_maximum_allocation({"cpu": "1900m", "memory": "1G"}, "500m")
    assert (maximum.virtual_cores, maximum.memory) == (3, 953)
