"""Upgrades, key rotations and configuration changes while applications run.

With KYARN_UPGRADE_FROM set to a git revision, the earlier release is that revision's code and chart. Otherwise it is a
copy of the working tree.
"""

import base64
import json
import os
import shutil
import socket
import ssl

import pytest
import requests

from kyarn import Client, tokens
from kyarn.manager.controllers.key_rotation import PROPAGATION_SECONDS
from kyarn.manager.security.signing_keys import KeyGeneration
from tests.support.harness import ROOT, NamespaceHandle, cluster, kube, run_command, wait_until
from tests.support.harness.masters import (
    WAIT_FOR_GO_FILE,
    build_protocol_master,
    create_go_file,
    read_stdout_by_label,
    wait_for_running_containers,
)

pytestmark = [pytest.mark.disruptive, pytest.mark.slow, pytest.mark.timeout(900)]

EARLIER_IMAGE = "kyarn-test/earlier:1"
NEW_FIELD = "logAggregationDiagnostics"
ROTATION_TIMEOUT_SECONDS = 2 * PROPAGATION_SECONDS
WAITING_SCRIPT = f"echo began; {WAIT_FOR_GO_FILE}; echo ended"
SEQUENTIAL_MASTER = f"""
    from kyarn import ApplicationMaster, Launch

    print("began")
    with ApplicationMaster() as master:
        for label, script, memory in ("first", {WAITING_SCRIPT!r}, "64Mi"), ("second", "echo began", "65Mi"):
            master.ask(1, resources={{"memory": memory}})
            for events in master:
                for container in events.allocated:
                    master.start(Launch(container.id, script, label=label))
                if events.completed:
                    break
"""


class RunningWork:
    """Tasks and a Protocol master. Each runs one container that waits, and then a second in a new pod."""

    def __init__(self, namespace):
        second = {"name": "second", "script": "echo began", "dependsOn": ["first"], "resources": {"memory": "65Mi"}}
        tasks = [{"name": "first", "script": WAITING_SCRIPT}, second]
        self.namespace = namespace
        self.tasks = namespace.submit("tasks", tasks=tasks, maxAttempts=1)
        self.master = namespace.submit("master", master=build_protocol_master(SEQUENTIAL_MASTER), maxAttempts=1)
        self.waiting_pods = [wait_for_running_containers(app, 1)[0].pod for app in (self.tasks, self.master)]

    def finish(self):
        """Lets the waiting containers exit. Checks that each command started once, and that its stdout is stored."""
        for pod in self.waiting_pods:
            create_go_file(self.namespace, pod)
        assert [app.wait_succeeded()["attempt"] for app in (self.tasks, self.master)] == [1, 1]
        two_lines, one_line = ["began\nended\n"], ["began\n"]
        assert {label: stdout for label, stdout in read_stdout_by_label(self.tasks).items() if label} == {
            "first/0": two_lines,
            "second/0": one_line,
        }
        assert read_stdout_by_label(self.master) == {None: one_line, "first": two_lines, "second": one_line}


def build_earlier_release(directory):
    """Builds EARLIER_IMAGE, and returns the path of the earlier chart, whose CRD lacks NEW_FIELD."""
    context, chart = directory / "earlier", directory / "charts/kyarn"
    context.mkdir()
    if revision := os.environ.get("KYARN_UPGRADE_FROM"):
        run_command(
            "git", "archive", f"--output={directory}/source.tar", revision, "charts", "operator", "hack", cwd=ROOT
        )
        run_command("tar", "--extract", "--file=source.tar", cwd=directory)
    else:
        shutil.copytree(ROOT / "charts", directory / "charts")
        shutil.copytree(ROOT / "hack", directory / "hack")
        shutil.copytree(ROOT / "operator", directory / "operator", symlinks=True)
    shutil.copytree(
        directory / "operator/kyarn", context / "kyarn", ignore=shutil.ignore_patterns("chart", "__pycache__")
    )
    (context / "Dockerfile").write_text(
        "FROM kyarn:dev\nUSER 0\nCOPY kyarn /earlier\n"
        "RUN cd /opt/kyarn/lib/*/site-packages && rm -r kyarn && mv /earlier kyarn && python -m compileall -q kyarn\n"
        "USER 65532:65532\n"
    )
    run_command(ROOT / "hack/image", context, timeout=300)
    crd = chart / "templates/crds/applications.yaml"
    crd.write_text(crd.read_text().replace(f"{NEW_FIELD}:", "formerField:"))
    return chart


def has_new_field():
    return NEW_FIELD in kube.run_kubectl("get", "crd/applications.kyarn.dev", "--output=json")


def get_sidecar_image(namespace, pod):
    return namespace.find("pods", pod)["spec"]["containers"][0]["image"]


def wait_for_one_operator():
    wait_until(lambda: len(cluster.list_component_pods("operator")) == 1, "the previous operator to be deleted")


def wait_for_activated_keys():
    """Waits until the newest generation of keys signs tokens, and returns all generations."""

    def find_activated_generations():
        generations = cluster.read_key_generations()
        return generations if generations[-1]["activated"] else None

    return wait_until(find_activated_generations, "the newest keys to be activated", ROTATION_TIMEOUT_SECONDS)


def start_key_rotation(generations):
    """Backdates the newest of `generations`, so that the operator adds another. Returns the generations after that."""
    backdated = json.dumps([*generations[:-1], generations[-1] | {"created": 0}]).encode()
    patch = json.dumps({"data": {"generations": base64.b64encode(backdated).decode()}})
    cluster.SYSTEM.run_kubectl("patch", "secret/kyarn-keys", "--patch-file=/dev/stdin", stdin=patch)
    wait_until(lambda: cluster.read_key_generations()[-1]["seed"] != generations[-1]["seed"], "a new generation")
    return cluster.read_key_generations()


def assert_newest_keys_are_used(namespace, generations):
    """Checks that the newest generation signs tokens, and that clients of either of the last two CAs can connect."""
    previous, newest = map(KeyGeneration.model_validate, generations[-2:])
    script = 'cat "$KYARN_TOKEN_FILE"; exit 1'
    app = namespace.submit("print-token", master={"mode": "Protocol", "script": script}, maxAttempts=1)
    assert (
        tokens.verify_token(newest.derive_token_key("manager"), read_stdout_by_label(app)[None][0], 0)["attempt"] == 1
    )
    for service in "kyarn", "kyarn-store", "kyarn-cache":
        for generation in newest, previous:
            context = ssl.create_default_context(cadata=generation.certificate.decode())
            with cluster.SYSTEM.forward_port(f"service/{service}", 8443) as port:
                connection = socket.create_connection(("127.0.0.1", port))
                with context.wrap_socket(connection, server_hostname=f"{service}.kyarn-system.svc") as verified:
                    assert verified.getpeercert()


@pytest.mark.timeout(1500)
def test_running_work_a_key_rotation_and_logs_survive_an_upgrade_and_a_reinstall(namespace, tmp_path):
    chart, (repository, tag) = build_earlier_release(tmp_path), EARLIER_IMAGE.split(":")
    helm = "helm", "--namespace=kyarn-system"
    try:
        values = f"--values={tmp_path}/hack/values.yaml", f"--set-string=image.repository={repository},image.tag={tag}"
        run_command(*helm, "upgrade", "kyarn", chart, *values, "--force-conflicts", "--wait", timeout=240)
        wait_for_one_operator()
        assert not has_new_field()
        generations = wait_for_activated_keys()
        finished, deleted = (namespace.submit(name, f"echo {name}") for name in ("finished", "deleted"))
        work = RunningWork(namespace)
        assert {get_sidecar_image(namespace, pod) for pod in work.waiting_pods} == {EARLIER_IMAGE}
        finished.wait_logs_stored()
        deleted.wait_logs_stored()
        # Without the Application and its pod, the only copy of these logs is the one that the earlier store wrote.
        deleted.delete()
        wait_until(lambda: not deleted.get() and not deleted.list_pods(), "the application and its pod to be deleted")
        # The running pods trust only the earlier CAs, so they depend on the new CA's cross-signed certificate.
        mid_rotation = start_key_rotation(generations)
        assert mid_rotation[-1]["activated"] is None

        cluster.install_chart()
        wait_for_one_operator()
        assert has_new_field()
        assert [wait_for_running_containers(app, 1)[0].pod for app in (work.tasks, work.master)] == work.waiting_pods
        # The new operator has rewritten the Secret as it started, and must have preserved every field.
        assert cluster.read_key_generations() == mid_rotation
        finished_status = finished.get_status()

        run_command(*helm, "uninstall", "kyarn", "--wait")
        wait_until(lambda: not cluster.SYSTEM.list_resources("pods"), "kyarn's pods to be deleted")
        assert finished.get_status() == finished_status
    finally:
        cluster.install_chart()
    generations = wait_for_activated_keys()
    assert [generations[-2], generations[-1] | {"activated": None}] == mid_rotation[-2:]
    work.finish()
    assert_newest_keys_are_used(namespace, generations)
    assert (finished.get_status(), read_stdout_by_label(finished)) == (finished_status, {None: ["finished\n"]})
    assert (
        run_command("kyarn", "logs", "deleted", "--namespace", namespace.name, "--file=stdout", "--raw") == "deleted\n"
    )
    after = namespace.submit("after", "true")
    after.wait_succeeded()
    assert get_sidecar_image(namespace, after.wait_for_master_pod()) == "kyarn:dev"


def test_running_work_continues_through_a_key_rotation(namespace):
    generations = wait_for_activated_keys()
    work = RunningWork(namespace)
    start_key_rotation(generations)
    generations = wait_for_activated_keys()
    # The next pods of the running masters get tokens that the new keys signed, as does a new application.
    work.finish()
    assert_newest_keys_are_used(namespace, generations)


def test_a_limited_install_serves_only_its_namespaces(namespace, module_namespace, tmp_path):
    def is_allowed(account, *action):
        user = f"--as=system:serviceaccount:kyarn-system:{account}"
        try:
            return kube.run_kubectl("auth", "can-i", user, *action).strip() == "yes"
        except kube.CommandError:
            return False

    with NamespaceHandle.create_temporary("deleted") as deleted_namespace:
        values = f"namespaces={{{namespace.name},{deleted_namespace.name}}},networkPolicy.enabled=true"
        with cluster.upgrade_temporarily("--set", f"{values},gateway.enabled=true,gateway.namespace={namespace.name}"):
            wait_for_one_operator()
            for account, plural in ("kyarn", "pods"), ("kyarn", "yapp"), ("kyarn-store", "yapp"):
                assert [
                    is_allowed(account, "list", plural, f"--namespace={target.name}")
                    for target in (namespace, module_namespace)
                ] == [
                    True,
                    False,
                ]
            outside, work = module_namespace.submit("outside", "true"), RunningWork(namespace)

            (tmp_path / "note").write_text("uploaded")
            inside = namespace.submit("inside", "cat note", files=[Client(namespace.name).upload(tmp_path / "note")])
            assert read_stdout_by_label(inside) == {None: ["uploaded"]}
            inside.wait_log("uploaded")  # the kubelet reports the start later than the sidecar does
            assert "without the node cache" not in namespace.run_kubectl(
                "logs", inside.wait_for_master_pod(), "--container=sidecar"
            )
            password = base64.b64decode(namespace.find("secrets", "kyarn-gateway")["data"]["http-token"]).decode()
            with namespace.forward_port("service/kyarn-gateway", 8088) as port:
                url, options = f"http://127.0.0.1:{port}/ws/v1/cluster/apps", {"auth": ("", password), "timeout": 60}
                assert len(requests.get(url, **options).json()["apps"]["app"]) == 3
                assert requests.post(f"{url}/new-application", **options).json()["application-id"]
            assert "cannot" not in cluster.SYSTEM.run_kubectl("logs", "deployment/kyarn-store")

            kube.send_request("DELETE", kube.build_path("namespaces", None, deleted_namespace.name))
            expected_message = f"not serving {deleted_namespace.name}"
            wait_until(
                lambda: expected_message in cluster.SYSTEM.run_kubectl("logs", "deployment/kyarn"),
                "the operator to notice",
            )
            work.finish()
            assert (outside.get_status(), outside.list_pods()) == ({}, [])
    outside.wait_succeeded()
