"""Files from real servers, through the sidecar and the node cache."""

import base64
import functools
import threading

import pytest

from tests.support.archives import build_entry, build_symlink, build_tar, build_zip, compute_sha256
from tests.support.harness import build_application_manifest, cluster, run_command, wait_until
from tests.support.servers.hdfs import start_hdfs
from tests.support.servers.seaweed import SECRET_KEY, start_seaweedfs
from tests.support.servers.web import close_connection

ONE_NODE = {"spec": {"nodeSelector": {"kubernetes.io/hostname": cluster.STABLE_NODE}}}
DATA = bytes(range(256)) * 8192
CHECK_DATA = f"echo '{compute_sha256(DATA)}  data' | sha256sum -c"


def build_resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def read_pod_logs(namespace, app):
    wait_until(
        lambda: app.list_pods()[0]["status"]["phase"] in ("Succeeded", "Failed"), "the kubelet to report the end"
    )
    return namespace.run_kubectl("logs", app.wait_for_master_pod(), "--all-containers")


def build_venv_archive():
    """Returns an archive like venv-pack's, in which bin/python3 is a link to the image's interpreter."""
    module = b"import sys; print('packed', sys.prefix != sys.base_prefix)"
    return build_tar(
        build_entry("pyvenv.cfg", b"home = /usr/bin\n"),
        build_symlink("bin/python3", "/usr/local/bin/python3"),
        build_symlink("bin/python", "python3"),
        build_entry("bin/tool", b'#!/bin/sh\nexec "${0%/*}/python" -m packed\n', mode=0o700),
        build_entry("lib/python3.15/site-packages/packed.py", module, mode=0o600),
        build_symlink("lib64", "lib"),
    )


def test_every_kind_of_file_reaches_a_container_of_another_user(namespace, http_server):
    binary = {"conf.zip": base64.b64encode(build_zip(build_entry("a.xml", b"zipped "))).decode()}
    namespace.apply(
        build_resource("Secret", "login", stringData={"token": "hush\n"}),
        build_resource("Secret", "key", stringData={"pem": "secret "}),
        build_resource("ConfigMap", "conf", data={"plain": "mapped "}, binaryData=binary),
    )
    data = http_server.add("/data", DATA, authorization="Bearer hush", faults=[503, close_connection])
    jar = http_server.add("/job.jar", build_zip(build_entry("lib/x", b"matched "), build_entry("other", b"!")))
    files = [
        {"name": "data", "url": data, "sha256": compute_sha256(DATA), "credentials": {"name": "login"}},
        {"name": "env", "url": http_server.add("/env.tar", build_venv_archive())},
        {"name": "deep/er/job", "url": jar, "type": "Pattern", "pattern": "lib/.*"},
        {"name": "conf/*", "configMap": {"name": "conf", "key": "conf.zip"}},
        {"name": "map", "configMap": {"name": "conf"}},
        {"name": "pem", "secret": {"name": "key", "key": "pem"}},
        {"name": "copied", "url": "file:///mnt/plain"},
        {"name": "run.sh", "content": "#!/bin/sh\ncat deep/er/job/lib/x conf/a.xml map/plain pem copied\n"},
    ]
    main = {"name": "main", "securityContext": {"runAsUser": 1234, "runAsGroup": 1234}}
    main["volumeMounts"] = [{"name": "mine", "mountPath": "/mnt"}]
    template = {"spec": {"containers": [main], "volumes": [{"name": "mine", "configMap": {"name": "conf"}}]}}
    script = f"""set -e
        {CHECK_DATA}; env/bin/tool; ./run.sh; ls deep/er/job
        if (echo x >>data) 2>/dev/null; then exit 1; fi
        if grep -rqs hus[h] /kyarn/credentials /kyarn/mounts; then exit 2; fi"""
    app = namespace.submit("all", script, image="kyarn-test/python:1", files=files, podTemplate=template, maxAttempts=1)
    app.wait_succeeded()
    app.wait_log("data: OK\npacked True\nmatched zipped mapped secret mapped job.jar\nlib\n")


def test_bad_files_fail_the_container_and_name_the_cause(namespace, http_server):
    login = http_server.add("/login", authorization="Bearer other").replace("//", "//me:hush@") + "?signature=hush"
    pinned = {"url": http_server.add("/changed", b"new"), "sha256": compute_sha256(b"old")}
    cases = {
        "missing": ({"url": f"{http_server.url}/absent"}, "404 Not Found"),
        "login": ({"url": login}, "401 Unauthorized"),
        "digest": (pinned, f"expected {compute_sha256(b'old')}, but the source has {compute_sha256(b'new')}"),
        "corrupt": ({"url": http_server.add("/a.zip", b"<html>")}, "the archive is corrupt"),
        "escape": ({"url": http_server.add("/a.tar", build_tar(build_entry("../x")))}, "'../x' leaves its directory"),
        "outside": ({"url": "file:///etc/passwd"}, "outside the volumes"),
    }
    namespace.apply(
        *(
            build_application_manifest(name, "true", files=[{"name": "input", **file}], maxAttempts=1)
            for name, (file, _) in cases.items()
        )
    )
    for name, (_, cause) in cases.items():
        diagnostics = namespace.get_application(name).wait_failed()["diagnostics"]
        assert "LOCALIZATION_FAILED: file 'input' from " in diagnostics and cause in diagnostics
        assert namespace.get_application(name).list_attempts()[0]["exitStatus"] == -1000
    app = namespace.get_application("login")
    assert "hush" not in f"{app.get_status()} {app.list_attempts()} {app.list_events()} {read_pod_logs(namespace, app)}"


def test_s3_with_keys_from_secrets(namespace, host_address, tmp_path):
    with start_seaweedfs(tmp_path, host_address) as s3:
        s3.put("data", DATA)
        s3.put("dir/sub/a", b"listed\n")
        wrong = {**s3.env, "AWS_SECRET_ACCESS_KEY": SECRET_KEY + "x"}
        namespace.apply(
            build_resource("Secret", "s3", stringData=s3.env), build_resource("Secret", "wrong", stringData=wrong)
        )
        env = [{"name": name, "valueFrom": {"secretKeyRef": {"name": "s3", "key": name}}} for name in s3.env]
        files = [{"name": "data", "url": "s3a://private/data"}, {"name": "dir", "url": "s3://private/dir"}]
        valid = namespace.submit("good", f"{CHECK_DATA} && grep listed dir/sub/a", files=files, env=env, maxAttempts=1)
        invalid = namespace.submit("bad", "true", files=[{**files[0], "credentials": {"name": "wrong"}}], maxAttempts=1)
        valid.wait_succeeded()
        diagnostics = invalid.wait_failed()["diagnostics"]
    assert "SignatureDoesNotMatch" in diagnostics and SECRET_KEY not in diagnostics


@pytest.mark.slow
def test_hdfs(namespace, host_address, tmp_path):
    with start_hdfs(tmp_path, host_address) as server:
        server.put("/user/ada/data", DATA, permission=0o600)
        server.client.set_owner("/user/ada/data", "ada")
        server.put("/apps/env.tar", build_venv_archive())
        paths = {"data": "/user/ada/data", "env": "/apps/env.tar", "dir": "/apps"}
        files = [{"name": name, "url": server.url + path} for name, path in paths.items()]
        script = f"{CHECK_DATA} && env/bin/tool && test -s dir/env.tar"
        ada = namespace.submit(
            "ada", script, files=files, env=[{"name": "HADOOP_USER_NAME", "value": "ada"}], maxAttempts=1
        )
        other = namespace.submit("other", "true", files=files[:1], maxAttempts=1)
        ada.wait_succeeded()
        assert "Permission denied" in other.wait_failed()["diagnostics"]


def test_an_uploaded_file_is_localized(namespace, tmp_path):
    (tmp_path / "code.zip").write_bytes(build_zip(build_entry("data", DATA)))
    upload = f"import kyarn; print(kyarn.Client({namespace.name!r}).upload({str(tmp_path / 'code.zip')!r})['url'])"
    files = [{"name": "*", "url": run_command("python", "-c", upload).strip()}]
    namespace.submit("upload", CHECK_DATA, files=files, maxAttempts=1).wait_succeeded()


def test_the_cache_shares_files_by_visibility_and_never_serves_a_stale_one(namespace, module_namespace, http_server):
    files = [
        {
            "name": "data",
            "url": http_server.add("/public", DATA),
            "visibility": "Public",
            "sha256": compute_sha256(DATA),
        },
        {"name": "private", "url": http_server.add("/private", b"one"), "visibility": "Private"},
        {"name": "own", "url": http_server.add("/own", b"own")},
    ]

    def run_and_count_downloads(namespace, name, expected):
        script = f"{CHECK_DATA} && grep {expected} private"
        app = namespace.submit(name, script, files=files, podTemplate=ONE_NODE, maxAttempts=1)
        app.wait_succeeded()
        return [len(http_server.list_get_requests(path)) for path in ("/public", "/private", "/own")]

    assert run_and_count_downloads(namespace, "first", "one") == [1, 1, 1]
    assert run_and_count_downloads(namespace, "second", "one") == [1, 1, 2]
    assert run_and_count_downloads(module_namespace, "other-tenant", "one") == [1, 2, 3]
    http_server.add("/private", b"two")
    http_server.add("/public", DATA, headers={"ETag": '"touched"'})
    assert run_and_count_downloads(namespace, "changed", "two") == [2, 3, 4]


def test_another_pod_takes_over_a_download_whose_pod_is_killed(namespace, http_server):
    stalled, release = threading.Event(), threading.Event()
    url = http_server.add("/data", DATA, faults=[lambda: stalled.set() or release.wait()])
    files = [{"name": "data", "url": url, "visibility": "Private"}]
    submit = functools.partial(namespace.submit, script=CHECK_DATA, files=files, podTemplate=ONE_NODE, maxAttempts=1)
    try:
        downloader = submit("downloader")
        wait_until(stalled.is_set, "the first download")
        waiters = [submit(f"waiter-{number}") for number in range(2)]
        wait_until(lambda: len(http_server.requests) >= 4, "the others to check the source")
        assert len(http_server.list_get_requests("/data")) == 1
        cluster.signal_container(namespace.name, downloader.wait_for_master_pod(), "sidecar", "KILL")
        for waiter in waiters:
            waiter.wait_succeeded()
    finally:
        release.set()
    assert len(http_server.list_get_requests("/data")) == 2


@pytest.mark.disruptive
def test_files_are_localized_on_a_node_without_a_cache(namespace, http_server):
    def set_cache_node(node):
        patch = '{"spec": {"template": {"spec": {"nodeSelector": {"kubernetes.io/hostname": %s}}}}}'
        cluster.SYSTEM.run_kubectl("patch", "daemonset/kyarn-cache", "--patch", patch % node)
        cluster.SYSTEM.run_kubectl("rollout", "status", "daemonset/kyarn-cache")

    set_cache_node(f'"{cluster.SPARE_NODE}"')
    try:
        wait_until(lambda: len(cluster.list_component_pods("cache")) == 1, "the other caches to stop")
        files = [{"name": "data", "url": http_server.add("/data", DATA), "visibility": "Public"}]
        app = namespace.submit("alone", CHECK_DATA, files=files, podTemplate=ONE_NODE, maxAttempts=1)
        app.wait_succeeded()
        assert "continuing without the node cache" in read_pod_logs(namespace, app)
    finally:
        set_cache_node("null")
