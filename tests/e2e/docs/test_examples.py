"""Extracts commands and manifests from the manual's pages, and runs them on the cluster.

test_console_sessions.py runs the tutorial. tests/e2e/hadoop/ runs the examples that need Hadoop's clients, and
tests/e2e/cli/test_install.py runs the Helm commands.
"""

import gzip
import json
import re
from concurrent.futures import ThreadPoolExecutor

import requests
import yaml

from kyarn.api.constants import POOL_LABEL
from tests.docs import pages
from tests.support.archives import build_entry, build_symlink, build_tar
from tests.support.harness import ROOT, NamespaceHandle, cluster, wait_until
from tests.support.harness.manual import HELM_DRY_RUN_FUNCTION, get_example
from tests.support.harness.web import UiServer
from tests.support.servers.seaweed import start_seaweedfs
from tests.support.servers.web import start_http_server

READ_ONLY_VERBS = {"get", "logs", "explain", "events", "wait"}
# The value of --dry-run for each kubectl verb that writes.
DRY_RUN_MODES = {"apply": "server", "create": "server", "patch": "server", "scale": "server", "delete": "client"}

TRAIN_SCRIPT = """
import os, pathlib, sys
result = " ".join(["trained", *sys.argv[1:], *(os.environ[name] for name in ("LR", "SEED") if name in os.environ)])
print(result)
pathlib.Path(os.environ["KYARN_OUTPUT_DIR"], "model").write_text(result)
"""


def build_virtualenv_archive(**modules):
    """Return a tar archive with venv-pack's layout. `modules` maps module names to their source."""
    return build_tar(
        build_entry("pyvenv.cfg", b"home = /usr/bin\n"),
        build_symlink("bin/python", "/usr/local/bin/python3"),
        *(build_entry(f"lib/python3.15/site-packages/{name}.py", text.encode()) for name, text in modules.items()),
    )


def build_resource(kind, name, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **fields}


def test_api_server_accepts_every_manifest(namespace):
    items = [manifest for _, manifest in pages.list_manifests()]
    for index, item in enumerate(items):
        item["metadata"] = {"name": f"docs-{index}"}
    list_json = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    accepted = namespace.run_kubectl(
        "create", "--dry-run=server", "--validate=strict", "--filename=-", "-o=name", stdin=list_json
    )
    assert len(accepted.split()) == len(items) > 20


def test_application_pool_and_inline_kubectl_examples(namespace, docs_runner):
    def count_ready_slots():
        return namespace.find("slotpools", "warm").get("status", {}).get("ready")

    docs_runner.apply("pools.md", "kind: SlotPool")
    wait_until(lambda: count_ready_slots() == 2, "the pool's slots")
    pool_pods = {pod["metadata"]["name"] for pod in namespace.list_resources("pods", POOL_LABEL)}
    hello = docs_runner.submit("applications.md", "echo hello")
    docs_runner.run("applications.md", "kubectl wait")
    assert hello.wait_for_master_pod() in pool_pods
    hello.wait_log("hello")
    assert docs_runner.run("applications.md", "kubectl logs") == ["hello\n"]
    assert "hello" in docs_runner.run("applications.md", "kyarn logs hello")[0].splitlines()
    assert "SUCCEEDED" in docs_runner.run("applications.md", "kyarn status hello")[0]
    docs_runner.run("pools.md", "kubectl scale")
    wait_until(lambda: count_ready_slots() == 3, "a larger pool")

    commands = set()
    for _, words in pages.list_commands("kubectl", languages=()):
        verb, *rest = words[2:] if words[0] == "-n" else words
        if rest and verb in READ_ONLY_VERBS:
            commands.add(tuple(words))
        elif rest and verb in DRY_RUN_MODES:
            index = words.index(verb) + 1
            commands.add((*words[:index], f"--dry-run={DRY_RUN_MODES[verb]}", *words[index:]))
    assert len(commands) > 5
    with ThreadPoolExecutor(4) as executor:
        list(executor.map(lambda words: namespace.run_kubectl(*words, cwd=ROOT), commands))

    docs_runner.run("applications.md", "kubectl delete")
    assert not hello.get()
    hello = namespace.submit("hello", master={"mode": "Unmanaged"})
    docs_runner.run("applications.md", "kubectl patch")
    hello.wait_state("KILLED")
    assert "Killed on request" in docs_runner.run("applications.md", "jsonpath")[0]


def test_pod_template_example(namespace, docs_runner):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}
    namespace.apply(
        build_resource("ServiceAccount", "analytics"), build_resource("PersistentVolumeClaim", "data", spec=claim)
    )
    script = "grep -q ' /data ' /proc/mounts && test -s /var/run/secrets/kubernetes.io/serviceaccount/token"
    app = docs_runner.submit("applications.md", "podTemplate:", master={"script": script})
    app.wait_succeeded()
    assert [pod["spec"]["serviceAccountName"] for pod in app.list_pods()] == ["analytics"]


def test_command_line_examples(docs_runner):
    (docs_runner.directory / "train.py").write_text(TRAIN_SCRIPT)
    (docs_runner.directory / "data.csv").write_text("a,b\n")
    report_source = "import sys; print('<p>' + open(sys.argv[1]).read(), end='')"
    (docs_runner.directory / "environment.tar.gz").write_bytes(
        gzip.compress(build_virtualenv_archive(report=report_source))
    )
    script_output, module_output, _, _ = docs_runner.run(
        "cli.md", "--venv environment.tar.gz", {"python:3.15": "kyarn-test/python:1"}
    )
    assert (script_output, module_output) == ("trained --epochs 3\n", "trained\n")
    models = {path.read_text() for path in docs_runner.directory.glob("results/run/*/model")}
    assert models == {f"trained {rate} {seed}" for rate in ("1e-3", "1e-4") for seed in range(1, 6)}
    applications = docs_runner.namespace.list_resources("applications")
    (name,) = (app["metadata"]["name"] for app in applications if "data.csv >" in json.dumps(app))
    docs_runner.run_kyarn("get", name, "report")
    assert (docs_runner.directory / "report/report.html").read_text() == "<p>a,b\n"

    completion_script = 'COMP_WORDS=(kyarn status) COMP_CWORD=1; _kyarn_completion kyarn; echo "${COMPREPLY[@]}"'
    assert docs_runner.run("cli.md", "bash_source", after=completion_script)[-1] == "status\n"


def test_logs_troubleshooting_and_monitoring_examples(namespace, docs_runner):
    script = 'seq 60; echo "gc $KYARN_TASK_INDEX" >"$KYARN_LOG_DIR/gc.log"; [ $KYARN_TASK_INDEX != 3 ]'
    train = namespace.submit("train", tasks=[{"name": "fit", "instances": 18, "parallelism": 2, "script": script}])
    write_log_files = (
        'cd "$KYARN_LOG_DIR"; for name in app.log gc.log notes.txt; do echo "in $name" >$name; done; echo out'
    )
    filtered = docs_runner.submit("logs.md", "policy:", master={"script": write_log_files})
    train.wait_failed()
    train.wait_logs_stored()

    all_logs, master_logs, instance_logs, _ = docs_runner.run("logs.md", "--am --follow")
    assert all_logs.splitlines().count("60") == 18
    assert train.list_attempts()[0]["masterContainerId"] in master_logs and "60" not in master_logs.splitlines()
    assert re.findall(r"^\d+$", instance_logs, re.MULTILINE) == [str(number) for number in range(41, 61)]
    assert (docs_runner.directory / "gc.log").read_text() == "gc 17\n"

    status, attempts, containers, tails, events = docs_runner.run("troubleshooting.md", "kyarn attempts train")
    assert "fit/3" in status
    assert train.list_attempts()[0]["attemptId"] in attempts
    assert re.findall(r"fit/\d+", containers) == ["fit/3"]
    assert (tails.splitlines().count("11"), tails.splitlines().count("10")) == (18, 0)
    assert "Accepted as application_" in events

    pods, lease, operator_log, _ = docs_runner.run("troubleshooting.md", "get lease", admin=True)
    (leader,) = (pod["metadata"]["name"] for pod in cluster.SYSTEM.list_resources("pods", "kyarn.dev/leader"))
    assert leader in pods and leader in lease and '"level"' in operator_log
    assert "\nkyarn_leader 1.0\n" in docs_runner.run("monitoring.md", "/proxy/metrics", admin=True)[0]
    lines = map(json.loads, docs_runner.run("monitoring.md", "--tail 1000", admin=True)[0].splitlines())
    assert train.get_status()["state"] in [line["state"] for line in lines if line["namespace"] == namespace.name]

    filtered.wait_logs_stored()
    stored_logs = docs_runner.run_kyarn("logs", filtered.name, "--raw")
    assert sorted(stored_logs.splitlines()) == ["in app.log", "out"]


def test_task_examples(docs_runner):
    squares, service_app = (
        docs_runner.submit("tasks.md", "name: squares"),
        docs_runner.submit("tasks.md", "service: true"),
    )
    squares.wait_succeeded()
    assert "\n4\n9\n16\n" in docs_runner.run("tasks.md", "kyarn logs squares")[0]
    service_app.wait_succeeded()
    assert "200 OK" in docs_runner.run_kyarn("logs", service_app.name, "--task=use")


def test_files_example(namespace, docs_runner, host_address, tmp_path):
    with start_http_server(host_address) as http_server, start_seaweedfs(tmp_path, host_address) as s3:
        s3.put("envs/torch.tar.zst", build_virtualenv_archive())
        namespace.apply(
            build_resource("Secret", "s3-keys", stringData=s3.env),
            build_resource("ConfigMap", "settings", data={"a": "b"}),
        )
        http_server.add("/train.csv", b"x,y\n1,2\n")
        app = docs_runner.submit(
            "files.md", "s3://ml/", {"s3://ml/": f"s3://{s3.bucket}/", "https://example.com": http_server.url}
        )
        app.wait_succeeded()
    assert app.wait_log("x,y") == "x,y\n\n"


def test_master_registers_with_curl(namespace):
    app = namespace.submit(
        "curl", get_example("masters.md", "curl --cacert") + "echo; sleep 600", master={"mode": "Protocol"}
    )
    assert app.wait_log(app.wait_state("RUNNING")["applicationId"])


def test_queue_and_move_examples(namespace, docs_runner, queues):
    (speech,) = queues.define(speech={})
    vision = queues.reserve_name("vision")
    docs_runner.apply("queues.md", "kind: Queue", {"{name: vision}": f"{{name: {vision}}}"})
    assert queues.wait(vision, state="RUNNING")["max"] == {"nvidia.com/gpu": "16"}
    assert "may not submit" in namespace.submit("forbidden", "true", queue=vision).wait_failed()["diagnostics"]
    with NamespaceHandle.create_temporary("vision") as allowed_namespace:
        allowed_namespace.submit("allowed", "true", queue=vision).wait_succeeded()

    train = namespace.submit("train", "sleep 600")
    train.wait_state("RUNNING")
    docs_runner.run("queues.md", "kyarn move train", {"speech": speech})
    queues.wait(speech, runningApplications=1)
    assert train.get()["spec"].items() >= {"priority": 10, "lifetimeSeconds": 6 * 3600}.items()
    assert re.search(rf"{speech} +RUNNING +1 ", docs_runner.run("queues.md", "kyarn queues")[0])


def test_ui_rest_api_and_runtime_examples(namespace, docs_runner, capsys):
    images = {"registry.example.com/spark:4": "kyarn:dev", "registry.example.com/hadoop:3.5.0": "kyarn-test/bash:1"}
    docs_runner.apply("hadoop.md", "name: kyarn-runtimes", images)
    with docs_runner.run_in_background("ui.md", "kyarn ui -n", {"analytics": f"{namespace.name} --port 0"}) as link:
        ui = UiServer(link)
        assert "<title>" in requests.get(link, timeout=60).text
        example_globals = {"token": ui.token}
        exec(get_example("rest.md", "ResourceManager(", {"http://127.0.0.1:8088": ui.origin}), example_globals)
        assert "'apps'" in capsys.readouterr().out
        yarn = example_globals["yarn"]
        spark = {"application-type": "SPARK", "application-tags": {"tag": ["gpu"]}}
        spark["am-container-spec"] = {"commands": {"command": "true"}}
        spark["application-id"] = yarn.cluster_new_application().data["application-id"]
        yarn.cluster_submit_application(spark | {"resource": {"memory": 64, "vCores": 1}})
    plain, gpu = sorted(namespace.list_resources("applications"), key=lambda app: app["status"]["applicationId"])
    namespace.get_application(plain["metadata"]["name"]).wait_state("KILLED")
    assert (plain["spec"]["image"], plain["spec"]["master"]["resources"]["cpu"]) == ("kyarn-test/bash:1", "500m")
    assert (gpu["spec"]["image"], gpu["spec"]["podTemplate"]["spec"]["nodeSelector"]) == ("kyarn:dev", {"pool": "gpu"})


def test_s3_store_example(namespace, docs_runner):
    """Helm runs with --dry-run, because the bucket does not exist."""
    replacements = {"-n kyarn-system create": f"-n {namespace.name} create"}
    _, release = docs_runner.run("install.md", "store.s3.url", replacements, admin=True, before=HELM_DRY_RUN_FUNCTION)
    assert namespace.find("secrets", "s3")["data"].keys() == {"AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"}
    objects = yaml.safe_load_all(release.partition("\nMANIFEST:\n")[2].partition("\nNOTES:\n")[0])
    (store,) = (
        item for item in objects if item and (item["kind"], item["metadata"]["name"]) == ("Deployment", "kyarn-store")
    )
    (container,) = store["spec"]["template"]["spec"]["containers"]
    assert {"name": "KYARN_STORE_URL", "value": "s3://bucket/kyarn"} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "s3"}}]
