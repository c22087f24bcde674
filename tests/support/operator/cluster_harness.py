"""Several applications on two nodes, with a fake kube-scheduler that always binds the oldest pod first."""

from kyarn.api import amrm
from kyarn.kube.async_client import APPLICATIONS
from kyarn.manager.controllers.scheduling_monitor import SchedulingMonitor
from kyarn.manager.pods.cluster_capacity import compute_pod_size
from kyarn.scheduler import resource_math
from tests.support.operator.harness import OperatorHarness, allocate, define_queue

UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "message": "0/2 nodes are available: 2 Insufficient cpu."}


class ClusterHarness(OperatorHarness):
    """Its first application, in queue red, has a master that asks for containers until it holds `target_count`."""

    def __init__(self, **queues):
        super().__init__({"master": {"script": "am", "mode": "Protocol"}, "queue": "red" if queues else "default"})
        for name, spec in queues.items():
            self.event_handlers.on_queue_update(define_queue(self, name, **spec))
        self.add_node("x")
        self.add_node("y")
        self.start_monitor()
        self.target_count, self.held_ids, self.exit_statuses = 0, set(), []
        self.run_until_stable()
        self.get_master_service().register_immediately(amrm.RegisterRequest())

    def start_monitor(self):
        self.monitor = SchedulingMonitor(self.context)
        self.monitor.recover_usage()

    def add_node(self, name):
        metadata = {"name": name, "labels": {"kubernetes.io/os": "linux", "node": name}}
        self.context.capacity.observe_node({"metadata": metadata, "status": {"allocatable": {"cpu": "4"}}})

    def submit(self, name, cpu, **spec):
        return self.create(APPLICATIONS, name, spec | {"master": {"script": "x", "resources": {"cpu": cpu}}})

    def reconcile(self, only=None):
        """Also delivers the deletions of pods that never started."""
        super().reconcile(only)
        for slot in [slot for slot in self.context.slots.values() if slot.name not in self.pods]:
            self.event_handlers.on_pod_delete(slot.uid)

    def list_pending_pods(self):
        return [name for name, pod in self.pods.items() if "nodeName" not in pod["spec"]]

    def _fits_node(self, node, spec):
        used = resource_math.sum_resources(
            compute_pod_size(pod["spec"]) for pod in self.pods.values() if pod["spec"].get("nodeName") == node.name
        )
        return node.accepts_pod(spec) and not resource_math.find_insufficient_resource(
            compute_pod_size(spec), node.allocatable, used
        )

    def start_pods(self):
        for name in self.list_pending_pods():
            spec, nodes = self.pods[name]["spec"], self.context.capacity.nodes.values()
            if node := next((node for node in nodes if self._fits_node(node, spec)), None):
                spec["nodeName"] = node.name
                self.start_pod(name)
            else:
                self.update_pod_status(name, conditions=[UNSCHEDULABLE])

    def run(self, seconds):
        """Each second, the master allocates and starts containers, and a scheduling cycle runs."""
        for _ in range(seconds):
            ask = {"count": self.target_count - len(self.held_ids), "resources": {"cpu": "1050m"}}
            reply = allocate(self, asks=[ask])
            launches = [{"id": container.id, "script": "x"} for container in reply.allocated]
            self.get_master_service().start_containers(amrm.StartRequest(containers=launches))
            self.held_ids |= {container.id for container in reply.allocated}
            self.held_ids -= {status.id for status in reply.completed}
            self.exit_statuses += [status.exit_status for status in reply.completed]
            self.monitor.run_scheduling_cycle()
            self.run_until_stable(1)
