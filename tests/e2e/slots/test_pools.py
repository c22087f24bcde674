"""SlotPool: pods that are started before an application requests them."""

from kyarn.api.constants import POOL_LABEL
from tests.support.harness import build_pool_manifest, wait_until
from tests.support.harness.masters import read_stdout_by_label

IMAGE = "kyarn-test/busybox:1"


def resize_pool(namespace, size, **spec):
    """Sets the pool's size, waits until its pods are ready, and returns their names."""
    namespace.apply(build_pool_manifest("warm", size, **{"image": IMAGE} | spec))

    def find_ready_pods():
        pods = [pod["metadata"] for pod in namespace.list_resources("pods", POOL_LABEL)]
        names = {pod["name"] for pod in pods if pod["ownerReferences"][0]["kind"] == "SlotPool"}
        ready = namespace.find("slotpools", "warm").get("status", {}).get("ready")
        return names if len(names) == ready == size else None

    return wait_until(find_ready_pods, f"{size} ready slots")


def test_masters_and_tasks_adopt_pool_slots_of_their_shape_and_the_pool_refills(namespace):
    pool_pods = resize_pool(namespace, 2)
    other_shape = namespace.submit("unlike", "true", image=IMAGE, master={"resources": {"memory": "99Mi"}})
    other_shape.wait_succeeded()
    assert other_shape.wait_for_master_pod() not in pool_pods

    first = namespace.submit("first", 'echo "$GREETING"', image=IMAGE, env=[{"name": "GREETING", "value": "hello"}])
    first.wait_succeeded()
    assert first.wait_for_master_pod() in pool_pods
    assert read_stdout_by_label(first) == {None: ["hello\n"]}
    (owner,) = namespace.find("pods", first.wait_for_master_pod())["metadata"]["ownerReferences"]
    assert (owner["kind"], owner["name"]) == ("Application", "first")

    pool_pods = resize_pool(namespace, 2)
    assert first.wait_for_master_pod() not in pool_pods
    tasks = namespace.submit(
        "tasks", image=IMAGE, tasks=[{"name": "who", "script": 'echo "$(hostname) ${GREETING-unset}"'}]
    )
    tasks.wait_succeeded()
    pod, greeting = read_stdout_by_label(tasks)["who/0"][0].split()
    assert pod in pool_pods and greeting == "unset"

    assert pod not in resize_pool(namespace, 1)
    namespace.run_kubectl("delete", "slotpool", "warm")
    masters = {app.wait_for_master_pod() for app in (other_shape, first, tasks)}
    wait_until(
        lambda: {pod["metadata"]["name"] for pod in namespace.list_resources("pods")} == masters,
        "the pool's pods to be deleted",
    )


def test_an_adopted_slot_has_the_current_config_map_and_secret(namespace):
    def apply_sources(version):
        namespace.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "settings"}, "data": {"key": version[0]}},
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}, "stringData": {"key": version[1]}},
        )

    fields = {
        "env": [{"name": "SECRET", "valueFrom": {"secretKeyRef": {"name": "keys", "key": "key"}}}],
        "files": [{"name": "setting", "configMap": {"name": "settings", "key": "key"}}],
    }
    apply_sources("aa")
    for version, uses_pool in ("aa", True), ("ba", False), ("bb", False):
        pool_pods = resize_pool(namespace, 1, **fields)
        apply_sources(version)
        app = namespace.submit(version, 'echo "$(cat setting)$SECRET"', image=IMAGE, maxAttempts=1, **fields)
        app.wait_succeeded()
        assert read_stdout_by_label(app) == {None: [f"{version}\n"]}
        assert (app.wait_for_master_pod() in pool_pods) == uses_pool
