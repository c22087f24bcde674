"""An in-memory cluster under the real SDK, and builders for its resources. The end-to-end tests cover the real one."""

import copy
import itertools
import queue
import threading

from kyarn.client.client import Client
from kyarn.client.errors import Conflict, NotFound, Unavailable
from kyarn.client.kube_client import KubeClient
from kyarn.hadoop import messages as pb
from tests.support.servers.process import CACHE_DIRECTORY

_CLASS_PATH = f"$HADOOP_CONF_DIR:{CACHE_DIRECTORY}/jars/hdfs/*"
YARN_CLI = f'java -XX:TieredStopAtLevel=1 -cp "{_CLASS_PATH}" org.apache.hadoop.yarn.client.cli'


def format_id(number):
    return f"application_1700000000000_{number:04}"


def build_application(name="app", spec=None, *, uid="uid-1", **status):
    metadata = {"name": name, "namespace": "team", "uid": uid, "creationTimestamp": "2025-01-01T00:00:00Z"}
    return {"metadata": metadata, "spec": spec or {"master": {"script": "true"}}, "status": status}


def build_numbered_application(number, spec=None, **status):
    """By default it is RUNNING, in its first attempt."""
    status = {"state": "RUNNING", "attempt": 1, "applicationId": format_id(number)} | status
    return build_application(f"app-{number}", spec, uid=f"uid-{number}", **status)


def build_attempt(number):
    """Returns the running first attempt of `build_numbered_application(number)`."""
    transitions = [{"state": "RUNNING", "time": "2025-01-01T00:00:01Z"}]
    status = {"state": "RUNNING", "transitions": transitions, "host": f"10.0.0.{number}", "podName": f"pod-{number}"}
    return {"metadata": {"ownerReferences": [{"uid": f"uid-{number}"}]}, "spec": {"number": 1}, "status": status}


def request_application_id(protocol):
    return protocol.dispatch_call("get_new_application", pb.GetNewApplicationRequest()).application_id


def submit_over_rpc(protocol, **fields):
    """`fields` are those of an ApplicationSubmissionContext. Returns the application id."""
    if "application_id" not in fields:
        fields["application_id"] = request_application_id(protocol)
    context = {"resource": {"memory": 1024, "virtual_cores": 1}, "am_container_spec": {"command": ["run"]}} | fields
    protocol.dispatch_call("submit_application", pb.SubmitApplicationRequest(application_submission_context=context))
    return fields["application_id"]


class ScriptedWatches:
    """Namespace watches whose events a test sends. Each call returns once the watcher has processed its event."""

    def __init__(self):
        self._queues = {"applications": queue.Queue(), "appattempts": queue.Queue()}
        self._failed_queues = set()
        for events in self._queues.values():
            events.put(("LISTED", []))

    def iter_events(self, plural, transform):
        events = self._queues[plural]
        if events in self._failed_queues:
            self._failed_queues.remove(events)
            events.task_done()
        while not isinstance(event := events.get(), Exception):
            event_type, resources = event
            yield event_type, list(map(transform, resources))
            events.task_done()
        self._failed_queues.add(events)
        raise event

    def send_event(self, plural, event_type, *resources):
        self._queues[plural].put((event_type, list(resources)))
        self._queues[plural].join()

    def send_error(self, plural, error):
        self._queues[plural].put(error)
        self._queues[plural].join()


class InMemoryCluster(KubeClient):
    def __init__(self):
        self.resources_by_path = {}
        self.create_errors = {}
        """The exception that `create` raises, by resource plural."""
        self.scripted_watches = None
        self.watched_plurals = []

    def get_resources(self, plural):
        return [body for path, body in self.resources_by_path.items() if path.split("/")[-2] == plural]

    def create(self, collection, body, dry_run=False):
        if error := self.create_errors.get(collection.rpartition("/")[2]):
            raise error
        body = copy.deepcopy(body)
        metadata = body["metadata"]
        if f"{collection}/{metadata['name']}" in self.resources_by_path:
            raise Conflict("it exists")
        metadata |= {
            "namespace": "team",
            "uid": f"uid-{len(self.resources_by_path)}",
            "creationTimestamp": "2025-01-01T00:00:00Z",
        }
        if hadoop := body.get("spec", {}).get("hadoop"):
            body["status"] = {"state": "ACCEPTED", "applicationId": hadoop["signedId"].removeprefix("signed ")}
        self.resources_by_path[f"{collection}/{metadata['name']}"] = body
        return body

    def apply(self, collection, body):
        self.resources_by_path[f"{collection}/{body['metadata']['name']}"] = body

    def get(self, path):
        if path not in self.resources_by_path:
            raise NotFound(f"no {path}")
        return self.resources_by_path[path]

    def patch(self, path, body):
        self.get(path)["spec"] |= body["spec"]
        return self.get(path)

    def delete(self, path):
        del self.resources_by_path[path]

    def list_items(self, path, labels=None, fields=None):
        application_id = (fields or "").removeprefix("status.applicationId=")
        resources = self.get_resources(path.rpartition("/")[2])
        return (body for body in resources if not application_id or body["status"]["applicationId"] == application_id)

    def watch(self, collection, name, deadline):
        yield self.get(f"{collection}/{name}")
        raise Unavailable("this fake sends no further event")

    def list_and_watch(self, collection, transform):
        """Without `scripted_watches`, sends the initial list and no further event."""
        plural = collection.rpartition("/")[2]
        self.watched_plurals.append(plural)
        if self.scripted_watches:
            yield from self.scripted_watches.iter_events(plural, transform)
        yield "LISTED", list(map(transform, self.get_resources(plural)))
        threading.Event().wait()


class InMemoryClient(Client):
    def __init__(self):
        self.cluster, self.namespace = InMemoryCluster(), "team"
        self._application_numbers = itertools.count(1)

    def call_operator(self, route, body, *, write=False):
        if route in {"offer-launch", "default-queue"}:
            return {}
        if route == "new-application":
            application_id = format_id(next(self._application_numbers))
            return {"applicationId": application_id, "signedId": f"signed {application_id}"}
        assert route == "cluster"
        node = {"name": "worker", "allocatable": {"cpu": "8", "memory": "32Gi"}, "used": {}, "containers": 0}
        return {
            "schedulerAddress": "kyarn:8030",
            "maximumAllocation": {"cpu": "8", "memory": "16Gi"},
            "nodes": [node],
            "runtimes": [{"image": "chart"}],
        }
