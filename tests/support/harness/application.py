"""One Application on the cluster."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from kyarn.api.constants import APPLICATION_LABEL, shorten_name
from tests.support.harness import kube
from tests.support.harness.kube import TIMEOUT_SECONDS, Json, wait_until


def get_true_conditions(resource: Json) -> set[str]:
    """Returns the types of the resource's conditions whose status is True."""
    return {
        condition["type"]
        for condition in resource.get("status", {}).get("conditions", ())
        if condition["status"] == "True"
    }


@dataclass(frozen=True)
class ApplicationHandle:
    namespace: str
    name: str

    def get(self) -> Json | None:
        return kube.find_resource("applications", self.namespace, self.name)

    def get_status(self) -> Json:
        application = self.get()
        assert application, f"{self.name} does not exist"
        status: Json = application.get("status", {})
        return status

    def patch(self, **spec: Any) -> None:
        self._run_kubectl("patch", "yapp", self.name, "--type=merge", "--patch", json.dumps({"spec": spec}))

    def delete(self) -> None:
        self._run_kubectl("delete", "yapp", self.name, "--ignore-not-found", "--wait=false")

    def wait(self, predicate: Callable[[Json], object], description: str, timeout: float = TIMEOUT_SECONDS) -> Json:
        """Returns the first status for which `predicate` is true. `description` goes into the timeout's message."""
        return wait_until(
            lambda: status if predicate(status := self.get_status()) else None, f"{self.name}: {description}", timeout
        )

    def wait_state(self, *states: str, timeout: float = TIMEOUT_SECONDS) -> Json:
        """Waits for one of `states`. Fails immediately if the application ends in another state."""
        status = self.wait(
            lambda current: current.get("state") in states or current.get("conditions"), "/".join(states), timeout
        )
        assert status["state"] in states, f"{self.name} ended {status['state']}: {status.get('diagnostics')}"
        return status

    def wait_diagnostics(self, text: str) -> Json:
        return self.wait(lambda status: text in status.get("diagnostics", ""), f"{text!r} in diagnostics")

    def wait_ended(self, timeout: float = TIMEOUT_SECONDS) -> Json:
        return self.wait(lambda status: get_true_conditions({"status": status}), "a final state", timeout)

    def wait_succeeded(self, timeout: float = TIMEOUT_SECONDS) -> Json:
        status = self.wait_ended(timeout)
        assert get_true_conditions({"status": status}) == {"Complete"}, (
            f"{self.name} failed: {status.get('diagnostics')}"
        )
        return status

    def wait_failed(self, timeout: float = TIMEOUT_SECONDS) -> Json:
        """Waits for the application to end, and fails if it succeeded."""
        status = self.wait_ended(timeout)
        assert get_true_conditions({"status": status}) == {"Failed"}, f"{self.name} succeeded"
        return status

    def wait_logs_stored(self, timeout: float = TIMEOUT_SECONDS) -> Json:
        return self.wait(lambda status: status.get("logAggregationStatus") == "SUCCEEDED", "log aggregation", timeout)

    def list_attempts(self) -> list[Json]:
        """Returns the status of each attempt, oldest first."""
        attempts = sorted(self._list_owned("appattempts"), key=lambda attempt: attempt["spec"]["number"])
        return [attempt.get("status", {}) for attempt in attempts]

    def list_pods(self) -> list[Json]:
        return self._list_owned("pods")

    def wait_for_master_pod(self, attempt: int = 1) -> str:
        """Waits until attempt number `attempt` has a master pod, and returns the pod's name."""

        def find_pod_name() -> str | None:
            attempts = self.list_attempts()
            return attempts[attempt - 1].get("podName") if len(attempts) >= attempt else None

        return wait_until(find_pod_name, f"{self.name}: the pod of attempt {attempt}")

    def read_logs(self, attempt: int = 1) -> str:
        """Returns the output of `kubectl logs` for the master pod of attempt number `attempt`."""
        return self.wait_log("", attempt)

    def wait_log(self, text: str, attempt: int = 1) -> str:
        """Waits until the master of attempt number `attempt` has printed `text`, and returns its complete output."""
        url = kube.build_path("pods", self.namespace, self.wait_for_master_pod(attempt)) + "/log"

        def has_printed() -> bool:
            try:
                return text.encode() in kube.send_request("GET", url, fields={"container": "main"}).data
            except kube.ApiRequestError as error:
                # The API server returns 400 until the kubelet has reported that the container started.
                if error.status != 400:
                    raise
                return False

        wait_until(has_printed, f"{self.name}: {text!r} in the log of attempt {attempt}")
        return self._run_kubectl("logs", self.wait_for_master_pod(attempt))

    def exec(self, *command: str, container: str = "main", attempt: int = 1) -> str:
        return self._run_kubectl("exec", self.wait_for_master_pod(attempt), "--container", container, "--", *command)

    def list_events(self) -> list[Json]:
        return [
            event
            for event in kube.list_resources("events", self.namespace)
            if event["involvedObject"]["name"] == self.name
        ]

    def _list_owned(self, plural: str) -> list[Json]:
        return kube.list_resources(plural, self.namespace, f"{APPLICATION_LABEL}={shorten_name(self.name)}")

    def _run_kubectl(self, *arguments: str) -> str:
        return kube.run_kubectl("--namespace", self.namespace, *arguments)
