"""Records what the installed kyarn stores, as tests/released/VERSION/: `hack/run python -m tests.released.record`."""

import json
import subprocess
import tempfile
from importlib.metadata import version
from pathlib import Path

from kyarn import Client
from tests.support.harness import NamespaceHandle, build_pool_manifest, cluster, kube, wait_until
from tests.support.harness.queues import QueueFactory

SQUARE = {
    "name": "square",
    "parameters": {"grid": {"N": [2, 3]}},
    "script": 'echo $((N * N)) | tee "$KYARN_OUTPUT_DIR/square"; cat note >&2',
}


def run_sample(namespace, queue):
    namespace.apply(build_pool_manifest("warm", 1, resources={"cpu": 0.1, "memory": "64Mi"}))
    with tempfile.TemporaryDirectory() as directory:
        (note := Path(directory, "note")).write_text("uploaded\n")
        squares = namespace.submit("squares", tasks=[SQUARE], files=[Client(namespace.name).upload(note)], queue=queue)
    failing = namespace.submit("failing", "echo why >&2; exit 3", maxAttempts=2, queue=queue)
    broken = namespace.submit("broken", tasks=[{"name": "bad", "script": "exit 4"}], queue=queue)
    squares.wait_succeeded()
    for app in failing, broken:
        app.wait_failed()
    for app in squares, failing, broken:
        app.wait_logs_stored()
    wait_until(lambda: namespace.list_resources("slotpools")[0].get("status", {}).get("ready"), "the pool")


def main():
    # Fails if the directory exists: a release's record never changes.
    (target := Path(__file__).with_name(version("kyarn"))).mkdir()
    with NamespaceHandle.create_temporary("released") as namespace:
        queues = QueueFactory(namespace)
        try:
            (queue,) = queues.define(team={"max": {"cpu": "50%", "memory": "4Gi"}, "ordering": "Fair"})
            run_sample(namespace, queue)
            resources = [
                item
                for plural in ("applications", "appattempts", "slotpools")
                for item in namespace.list_resources(plural)
            ]
            resources.append(kube.find_resource("queues", None, queue))
        finally:
            queues.remove()
        for resource in resources:
            del resource["metadata"]["managedFields"]
        (target / "resources.jsonl").write_text("".join(f"{json.dumps(resource)}\n" for resource in resources))

        uid = kube.find_resource("namespaces", None, namespace.name)["metadata"]["uid"]
        store = ["kubectl", f"--namespace={cluster.SYSTEM.name}", "exec", "deployment/kyarn-store", "--"]
        with (target / "store.tar.gz").open("wb") as archive:
            subprocess.run([*store, "tar", "-czC/var/lib/kyarn", f"v1/{uid}"], stdout=archive, check=True)


if __name__ == "__main__":
    main()
