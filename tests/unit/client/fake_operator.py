"""An in-memory implementation of the operator's ApplicationMaster API, used in place of an Endpoint.

Requests and replies are validated by the API's pydantic models, so a mismatch with the SDK fails a test.
"""

import collections
import itertools
import json
import threading
import time

from kyarn.api import amrm
from kyarn.endpoint import HttpError

TIMEOUT_SECONDS = 30


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def _create_http_error(status, exception, message="refused"):
    return HttpError(status, message, {"exception": exception, "message": message})


class FakeOperator:
    def __init__(self, *, attempt=1, checkpoint=None, on_start=None, max_wait_seconds=TIMEOUT_SECONDS):
        self.condition = threading.Condition()
        self.attempt, self.checkpoint, self.on_start, self.max_wait_seconds = (
            attempt,
            checkpoint,
            on_start,
            max_wait_seconds,
        )
        self.capacity = 1000
        self.is_down = self.ended = self.is_long_polling = False
        self.injected_faults = collections.deque()
        self.reconnecting = set()
        self.calls = collections.Counter()
        self.containers, self.completed, self.launches = {}, {}, {}
        self.granted = 0
        self.final = self.progress = self.summary = None
        self._container_numbers = itertools.count(2)
        self.restart()

    def restart(self):
        with self.condition:
            self.response_id = self.reply = self.woken_response_id = None
            self.asks, self.blacklist = {}, set()
            self.condition.notify_all()

    def set(self, **fields):
        with self.condition:
            vars(self).update(fields)
            self.condition.notify_all()

    def add(self, *, attempt=None, label=None, priority=0, request_id=0):
        container_id = f"container_1_0001_{attempt or self.attempt:02}_{next(self._container_numbers):06}"
        self.containers[container_id] = amrm.ContainerMessage(
            id=container_id,
            host="10.0.0.1",
            node="node",
            pod="pod",
            priority=priority,
            request_id=request_id,
            resources={},
            label=label,
        )
        return self.containers[container_id]

    def complete(self, container_id, exit_status, diagnostics=""):
        with self.condition:
            if container := self.containers.pop(container_id, None):
                self.completed[container_id] = amrm.ContainerStatusMessage(
                    id=container_id,
                    state="COMPLETE",
                    label=container.label,
                    exit_status=exit_status,
                    diagnostics=diagnostics,
                )
                self.condition.notify_all()

    def call(self, method, path, body, timeout):
        name = path.rpartition("/")[2]
        with self.condition:
            self.calls[name] += 1
            fault = self.injected_faults.popleft() if self.injected_faults else None
            if self.is_down or fault == "request":
                raise ConnectionRefusedError
            if fault == "proxy":
                raise HttpError(503, "no endpoints available for service")
            self._check_attempt(name)
            reply = getattr(self, f"_{name}")(json.loads(json.dumps(body))).to_json_dict()
            if fault == "reply":
                raise ConnectionResetError
            return reply

    def _check_attempt(self, name):
        if self.ended and not (name == "finish" and self.final):
            raise _create_http_error(410, "ApplicationAttemptNotFoundException")
        if self.response_id is None and name != "register":
            raise _create_http_error(409, "ApplicationMasterNotRegisteredException")

    def _register(self, body):
        request = amrm.RegisterRequest(**body)
        assert not self.reply, "registered twice"
        self.response_id = request.response_id
        for container_id in set(request.containers) - self.containers.keys() - self.completed.keys():
            self.completed[container_id] = amrm.ContainerStatusMessage(
                id=container_id, state="COMPLETE", exit_status=-100
            )
        return amrm.RegisterResponse(
            application_id="application_1_0001",
            attempt_id=f"appattempt_1_0001_{self.attempt:06}",
            attempt=self.attempt,
            namespace="team",
            name="app",
            queue="default",
            maximum_allocation={},
            containers=list(self.containers.values()),
            completed=list(self.completed.values()),
            checkpoint=self.checkpoint,
        )

    def _save_report(self, report):
        self.checkpoint = report.checkpoint or self.checkpoint
        self.summary = report.summary or self.summary

    def _allocate(self, body):
        request = amrm.AllocateRequest(**body)
        if self.reply and request.response_id == self.response_id - 1:
            return self.reply
        assert request.response_id == self.response_id
        if any(ask.count and ask.profile in ("absent", "task/absent") for ask in request.asks):
            raise _create_http_error(400, "InvalidResourceRequestException", "there is no profile 'absent'")
        for status in self.reply.completed if self.reply else ():
            self.completed.pop(status.id, None)
        self.asks |= {(ask.priority, ask.request_id): ask.count for ask in request.asks}
        for container_id in request.release:
            self.complete(container_id, -100)
        if request.blacklist:
            self.blacklist = self.blacklist.union(request.blacklist.add).difference(request.blacklist.remove)
        self.progress = self.progress if request.progress is None else request.progress
        self._save_report(request)

        def is_reply_ready():
            can_grant = any(self.asks.values()) and len(self.containers) < self.capacity
            return can_grant or self.completed or self.ended or self.response_id in (None, self.woken_response_id)

        self.is_long_polling = True
        self.condition.wait_for(is_reply_ready, min(request.wait_seconds, self.max_wait_seconds))
        self.is_long_polling = False
        self._check_attempt("allocate")
        granted = []
        for key in sorted(self.asks):
            while self.asks[key] and len(self.containers) < self.capacity:
                self.asks[key] -= 1
                granted.append(self.add(priority=key[0], request_id=key[1]))
        self.granted += len(granted)
        self.response_id += 1
        self.reply = amrm.AllocateResponse(
            response_id=self.response_id,
            allocated=granted,
            completed=list(self.completed.values()),
            recovered=[],
            headroom={"cpu": "2"},
        )
        return self.reply

    def _wake(self, body):
        if self.woken_response_id != self.response_id:
            self.set(woken_response_id=amrm.WakeRequest(**body).response_id)
        return amrm.Empty()

    def _finish(self, body):
        self.final = self.final or amrm.FinishRequest(**body)
        self._save_report(self.final)
        self.set(ended=True)
        return amrm.Empty()

    def _find_failures(self, ids):
        failed = {
            container_id: "InvalidContainerException" for container_id in ids if container_id not in self.containers
        }
        failed |= dict.fromkeys(self.reconnecting.intersection(ids), "RetriableException")
        self.reconnecting -= set(ids)
        return {
            container_id: amrm.ContainerError(id=container_id, exception=name, message=container_id)
            for container_id, name in failed.items()
        }

    def _start(self, body):
        launches = amrm.StartRequest(**body).containers
        failed = self._find_failures([launch.id for launch in launches])
        for launch in launches:
            if launch.id not in failed and launch.id not in self.launches:
                self.launches[launch.id] = launch
                self.containers[launch.id].label = launch.label
                if self.on_start:
                    self.on_start(launch)
        return amrm.ContainersResponse(failed=list(failed.values()))

    def _stop(self, body):
        ids = amrm.ContainersRequest(**body).ids
        failed = self._find_failures(ids)
        for container_id in set(ids) - failed.keys():
            self.complete(container_id, -105)
        return amrm.ContainersResponse(failed=list(failed.values()))
