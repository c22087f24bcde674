"""Times Applications and Jobs in the same way: from the first create call to the watch event of the last Complete."""

import re
import time
import uuid

from tests.support.harness import Json, NamespaceHandle, cluster, kube, wait_until
from tests.support.harness.application import get_true_conditions

IMAGE = "kyarn:dev"


def generate_name(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def time_completion(namespace: NamespaceHandle, *resources: Json, timeout: float = 900) -> float:
    """Also waits, unmeasured, for the applications' pods to terminate, so that they do not slow down the next run."""
    plural, names = f"{resources[0]['kind'].lower()}s", [resource["metadata"]["name"] for resource in resources]
    with kube.watch_resources(plural, namespace.name, names[0] if len(names) == 1 else None, timeout) as versions:
        start, waiting = time.perf_counter(), set(names)
        for resource in resources:
            kube.send_request("POST", kube.build_path(plural, namespace.name), resource)
        while waiting:
            version = next(versions)
            assert "Failed" not in get_true_conditions(version), (
                f"{version['metadata']['name']} failed: {version['status']}"
            )
            if "Complete" in get_true_conditions(version):
                waiting.discard(version["metadata"]["name"])
        seconds = time.perf_counter() - start
    for name in names if plural == "applications" else ():
        _wait_for_cleanup(namespace, name)
    return seconds


def _wait_for_cleanup(namespace: NamespaceHandle, name: str) -> None:
    application = namespace.get_application(name)
    application.wait_logs_stored()
    wait_until(lambda: all(pod["status"]["phase"] == "Succeeded" for pod in application.list_pods()), "its pods to end")


def count_api_writes() -> float:
    """Returns the number of the operator's writes to the Kubernetes API, excluding Events and its Lease."""
    counts = {
        sample: count
        for sample, count in cluster.read_operator_metrics().items()
        if sample.startswith("kyarn_api_writes_total")
    }
    assert counts, "the operator reports no writes"
    return sum(count for sample, count in counts.items() if not re.search('resource="(events|leases)"', sample))
