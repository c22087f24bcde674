"""The node's tree cache: large files are unpacked once on a node, and each pod sees only its own, read-only."""

import pytest

from tests.e2e.files.test_files import CHECK_DATA, DATA, ONE_NODE
from tests.support.archives import build_entry, build_symlink, build_tar
from tests.support.harness import build_pool_manifest, cluster, run_command, wait_until
from tests.support.harness.kube import CommandError
from tests.support.harness.masters import read_stdout_by_label

ARCHIVE = build_tar(build_entry("data", DATA))
AS_ROOT = {"spec": ONE_NODE["spec"] | {"securityContext": {"runAsUser": 0}}}
PRINT_INODE = f"cd env && {CHECK_DATA} >/dev/null && stat -c %i data"


@pytest.fixture
def files(http_server):
    cluster.wait_for_tree_cache()
    return [{"name": "env", "url": http_server.add("/env.tar", ARCHIVE), "visibility": "Private"}]


def run_and_read_stdout(namespace, name, script, **spec):
    app = namespace.submit(name, script, maxAttempts=1, **{"podTemplate": ONE_NODE} | spec)
    app.wait_succeeded()
    return read_stdout_by_label(app)[None][0]


def test_the_pods_of_a_namespace_share_one_unpacking(namespace, module_namespace, http_server, files):
    task = {"name": "read", "instances": 3, "gang": True, "script": PRINT_INODE, "files": files}
    app = namespace.submit("first", tasks=[task], podTemplate=ONE_NODE)
    app.wait_succeeded()
    (inode,) = {read_stdout_by_label(app)[f"read/{index}"][0] for index in range(3)}
    assert run_and_read_stdout(namespace, "later", PRINT_INODE, files=files) == inode
    assert len(http_server.list_get_requests("/env.tar")) == 1
    assert run_and_read_stdout(module_namespace, "other-tenant", PRINT_INODE, files=files) != inode


def test_a_pod_sees_no_other_tree_and_cannot_change_its_own(namespace, module_namespace, http_server, files):
    for owner in namespace, module_namespace:
        owner.submit("owner", "echo ready; sleep 300", files=files, podTemplate=ONE_NODE).wait_log("ready")
    own_files = [{"name": "own", "url": http_server.add("/own.tar", ARCHIVE)}]
    script = """cd /kyarn/trees && find . .. -path ../proc -prune -o -path '*trees/*' -type f -print
        ! echo x >>own/data && ! touch new && ! rm own/data && ! ln own/data "$KYARN_WORK_DIR/link" """
    stdout = run_and_read_stdout(namespace, "reader", script, files=own_files, podTemplate=AS_ROOT)
    assert stdout.split() == ["../trees/own/data"]

    volume = {"name": "trees", "persistentVolumeClaim": {"claimName": "kyarn-trees"}}
    spec = {"containers": [{"name": "main", "image": "kyarn:dev"}], "volumes": [volume]}
    with pytest.raises(CommandError, match="must have readOnly: true"):
        namespace.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "writer"}, "spec": spec})
    module_namespace.get_application("owner").delete()


def test_a_shared_environment_is_activated_and_finds_its_siblings(namespace, http_server, files):
    archive = build_tar(
        build_entry("pyvenv.cfg", b"home = /usr/bin\n"),
        build_symlink("bin/python", "/usr/local/bin/python3"),
        build_entry("lib/python3.15/site-packages/packed.py", b"#" * len(DATA)),
    )
    environment = {"name": "venv", "url": http_server.add("/venv.tar", archive), "activate": True}
    script = """python -c 'import packed; print(packed.__file__)'
        cat "$(realpath venv)/../note" && ls "$(dirname "$(realpath note)")/env" """
    stdout = run_and_read_stdout(
        namespace, "app", script, files=[*files, environment, {"name": "note", "content": "sibling\n"}]
    )
    assert stdout.split() == ["/kyarn/trees/venv/lib/python3.15/site-packages/packed.py", "sibling", "data"]


def test_a_recycled_slot_loses_its_view(namespace, files):
    namespace.apply(build_pool_manifest("warm", 1, reusePolicy="Recycle", podTemplate=ONE_NODE))
    stdouts = []
    for name, fields in ("first", {"files": files}), ("second", {}):
        wait_until(lambda: namespace.list_resources("pods", "kyarn.dev/pool"), "the pool's pod")
        wait_until(lambda: namespace.find("slotpools", "warm").get("status", {}).get("ready"), "a ready slot")
        stdouts.append(run_and_read_stdout(namespace, name, "hostname; ls /kyarn/trees", **fields).split())
    assert stdouts == [[stdouts[0][0], "env"], [stdouts[0][0]]]


def test_pods_copy_their_files_where_a_quota_forbids_the_claim(namespace, files):
    namespace.run_kubectl("create", "quota", "no-claims", "--hard=persistentvolumeclaims=0")
    wait_until(lambda: namespace.find("resourcequotas", "no-claims").get("status"), "the quota's status")
    script = f"cd env && {CHECK_DATA} >/dev/null && pwd -P"
    assert run_and_read_stdout(namespace, "app", script, files=files) == "/kyarn/files/work/env\n"


@pytest.mark.disruptive
def test_a_killed_tree_cache_loses_no_file(namespace, files):
    script = f"echo ready; until [ -e /tmp/go ]; do sleep 0.1; done; {PRINT_INODE}"
    running = namespace.submit("running", script, files=files, podTemplate=ONE_NODE, maxAttempts=1)
    running.wait_log("ready")
    (pod,) = (pod for pod in cluster.list_component_pods("trees") if pod["spec"]["nodeName"] == cluster.STABLE_NODE)
    cluster.signal_container(cluster.SYSTEM.name, pod["metadata"]["name"], "trees", "KILL")
    assert run_and_read_stdout(namespace, "meanwhile", PRINT_INODE, files=files)
    cluster.wait_for_tree_cache()
    running.exec("touch", "/tmp/go")
    running.wait_succeeded()

    view = f"/var/lib/kyarn/views/*/{running.list_pods()[0]['metadata']['uid']}"
    list_view = "docker", "exec", cluster.STABLE_NODE, "sh", "-c", f"ls {view} 2>/dev/null; true"
    wait_until(lambda: not run_command(*list_view), "the ended pod's view to be removed")


@pytest.mark.slow
@pytest.mark.disruptive
def test_an_installation_in_a_restricted_namespace_has_no_tree_cache(namespace, files):
    label = "label", "namespace", cluster.SYSTEM.name
    cluster.SYSTEM.run_kubectl(*label, "pod-security.kubernetes.io/enforce=restricted")
    try:
        cluster.SYSTEM.run_kubectl("delete", "daemonset", "kyarn-trees")
        cluster.install_chart("--set", "podAnnotations.restricted=enforced")  # replaces every pod
        script = f"cd env && {CHECK_DATA} >/dev/null && pwd -P"
        assert run_and_read_stdout(namespace, "app", script, files=files) == "/kyarn/files/work/env\n"
        assert not cluster.list_component_pods("trees")
    finally:
        cluster.SYSTEM.run_kubectl(*label, "pod-security.kubernetes.io/enforce-")
        cluster.install_chart()
        cluster.wait_for_tree_cache()
