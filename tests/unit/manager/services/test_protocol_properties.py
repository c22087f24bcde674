"""The AM protocol under lost, repeated and late messages, lost pods, broken connections and operator restarts."""

import contextlib

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

from kyarn.api import amrm
from kyarn.lifecycle.exit_status import ExitStatus
from kyarn.manager import errors
from tests.support.operator.harness import OperatorHarness

indexes = st.integers(0, 1000)


class MasterStateMachine(RuleBasedStateMachine):
    """A correct master: it retries a call until it gets the response, and counts only what it has received."""

    def __init__(self):
        super().__init__()
        self.harness = OperatorHarness({"master": {"script": "am", "mode": "Protocol", "livenessExpirySeconds": 10**6}})
        self.harness.run_until_stable()
        self.asked_count = self.response_id = 0
        self.granted, self.completed, self.released = [], {}, set()
        self.sent_requests = []
        self.register()

    @property
    def held_ids(self):
        return [container_id for container_id in self.granted if container_id not in self.completed]

    def register(self):
        self.pending_request, self.response_id, self.completed_in_session = None, self.response_id + 1, set()
        request = amrm.RegisterRequest(containers=self.held_ids, response_id=self.response_id)
        listed = self.harness.get_master_service().register_immediately(request).containers
        self.unexpected_ids = {container.id for container in listed} - set(self.held_ids)

    def get_pending_request(self):
        if self.pending_request is None:
            self.pending_request = amrm.AllocateRequest(
                response_id=self.response_id,
                asks=[amrm.AskMessage(count=self.asked_count - len(self.granted))],
                release=sorted(self.released - self.completed.keys() | self.unexpected_ids),
            )
            self.sent_requests.append(self.pending_request)
        return self.pending_request

    def deliver_request(self, request):
        service = self.harness.get_master_service()
        return service.apply_request(request) or service.build_response(request.response_id)

    def choose_task_sidecar(self, index):
        task_sidecars = [
            sidecar for sidecar in self.harness.sidecars.values() if sidecar is not self.harness.master_sidecar
        ]
        return task_sidecars[index % len(task_sidecars)] if task_sidecars else None

    @rule(count=st.integers(1, 4))
    def raise_ask_count(self, count):
        self.asked_count += count

    @rule(reply_lost=st.booleans())
    def allocate(self, reply_lost):
        try:
            reply = self.deliver_request(self.get_pending_request())
        except errors.ApplicationMasterNotRegisteredException:
            self.register()
            return
        if reply_lost:
            return
        self.pending_request, self.response_id = None, reply.response_id
        for container in reply.allocated:
            assert container.id not in self.granted, "granted twice"
            self.granted.append(container.id)
        self.unexpected_ids |= {container.id for container in reply.recovered} - set(self.held_ids)
        for status in reply.completed:
            assert status.id not in self.completed_in_session, "reported twice in one registration"
            self.completed_in_session.add(status.id)
            assert status.id in self.granted
            self.completed.setdefault(status.id, status.exit_status)

    @rule()
    def apply_request_without_response(self):
        with contextlib.suppress(errors.ApplicationMasterNotRegisteredException):
            self.harness.get_master_service().apply_request(self.get_pending_request())

    @precondition(lambda self: self.sent_requests)
    @rule(index=indexes)
    def deliver_old_request(self, index):
        with contextlib.suppress(errors.YarnException):
            self.deliver_request(self.sent_requests[index % len(self.sent_requests)])

    @precondition(lambda self: self.held_ids)
    @rule(index=indexes, action=st.sampled_from(["start", "start", "start", "stop", "release"]))
    def act_on_container(self, index, action):
        container_id = self.held_ids[index % len(self.held_ids)]
        with contextlib.suppress(errors.ApplicationMasterNotRegisteredException):
            if action == "start":
                self.harness.get_master_service().start_containers(
                    amrm.StartRequest(containers=[amrm.LaunchMessage(id=container_id, script="work")])
                )
            elif action == "stop":
                self.harness.get_master_service().stop_containers(amrm.ContainersRequest(ids=[container_id]))
            else:
                self.released.add(container_id)

    @rule(
        index=indexes,
        step=st.sampled_from(
            ["connect", "process_commands", "send_statuses", "sync", "sync", "disconnect", "exit", "lose"]
        ),
    )
    def run_sidecar_step(self, index, step):
        if sidecar := self.choose_task_sidecar(index):
            {"exit": lambda: sidecar.exit(0), "lose": lambda: self.harness.delete_pod(sidecar.name)}.get(
                step, getattr(sidecar, step, None)
            )()

    @rule(seconds=st.sampled_from([0, 0, 1, 3]))
    def reconcile(self, seconds):
        self.harness.now += seconds
        self.harness.reconcile()
        self.harness.start_pods()

    @rule(count=st.integers(1, 3))
    def start_containers(self, count):
        """Starts containers, so that the other rules have state to disrupt."""
        self.raise_ask_count(count)
        for _ in range(2):
            self.allocate(False)
            self.harness.run_until_stable()
        self.allocate(False)
        for index in range(len(self.held_ids)):
            self.act_on_container(index, "start")

    @rule()
    def restart_operator(self):
        self.harness.restart()
        self.sent_requests = []  # its connections are closed

    @invariant()
    def check_no_duplicate_launch_or_excess_grant(self):
        assert len(set(self.harness.launches)) == len(self.harness.launches)
        assert len(self.granted) <= self.asked_count

    def teardown(self):
        """Once the faults stop, every ask is granted, every completion is reported, and no task's slot remains."""
        harness = self.harness
        for _ in range(8):
            self.allocate(False)
            for index in range(len(self.held_ids)):
                self.act_on_container(index, "start")
            harness.run_until_stable()
            for sidecar in harness.sidecars.values():
                if sidecar is not harness.master_sidecar:
                    sidecar.exit(0)
            harness.run_until_stable()
        assert len(self.granted) == self.asked_count
        assert self.completed.keys() == set(self.granted)
        launched_ids = {container_id for container_id, _ in harness.launches}
        assert all(
            container_id in launched_ids for container_id, exit_status in self.completed.items() if exit_status == 0
        )
        harness.run_until_stable(5)
        assert [container.is_master for container in harness.app.containers.values()] == [True]
        assert not harness.app.completed
        assert list(harness.pods) == [harness.master_sidecar.name]
        harness.runner.close()


TestProtocol = MasterStateMachine.TestCase
TestProtocol.settings = settings(max_examples=80, stateful_step_count=50)


def test_a_container_is_completed_if_its_pod_is_lost_before_its_first_report():
    master = MasterStateMachine()
    master.start_containers(1)
    for _ in range(9):
        master.restart_operator()
    master.run_sidecar_step(0, "lose")
    master.teardown()
    assert list(master.completed.values()) == [ExitStatus.ABORTED]


def test_a_container_that_is_released_before_its_first_report_is_completed_once():
    master = MasterStateMachine()
    master.start_containers(2)
    master.harness.run_until_stable()
    master.restart_operator()
    master.allocate(False)
    master.act_on_container(0, "release")
    master.allocate(False)
    master.teardown()
    assert [master.completed[container_id] for container_id in master.granted] == [ExitStatus.ABORTED, 0]
