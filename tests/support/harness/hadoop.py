"""Runs Hadoop's clients, on this machine or in a pod, against kyarn or a real YARN, with the same configuration."""

import base64
import os
import shlex
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self
from xml.sax.saxutils import escape

import yaml

from kyarn.api.constants import SLOT_LABEL
from tests.support.harness import cluster, kube
from tests.support.harness.application import ApplicationHandle
from tests.support.harness.kube import ROOT, Json, run_command, wait_until
from tests.support.harness.namespace import NamespaceHandle, build_pool_manifest
from tests.support.servers.hdfs import Hdfs, start_hdfs
from tests.support.servers.process import CACHE_DIRECTORY

PROGRAMS_DIRECTORY = ROOT / "tests/support/hadoop_programs"
SPARK_HOME = CACHE_DIRECTORY / "programs/spark/pyspark"
FLINK_HOME = CACHE_DIRECTORY / "programs/flink/pyflink"
HADOOP_IMAGE, SPARK_IMAGE = "kyarn-test/hadoop:1", "kyarn-test/spark:1"
# Differs from both HDFS's superuser and the namespace's name, so that a test fails if either is used instead.
USER = "analyst"
# Reduces the start-up cost of many short-lived JVMs on few cores.
JVM_OPTIONS = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -XX:-UsePerfData"
CPU_PER_VCORE = "50m"
JOB_SECONDS = 420.0

_HDFS_SETTINGS = {
    "dfs.replication": "1",
    # If close() precedes the DataNode's block report, it is retried after 400 ms by default, which would be much of a
    # benchmark's variance.
    "dfs.client.block.write.locateFollowingBlock.initial.delay.ms": "10",
    "dfs.client.block.write.locateFollowingBlock.retries": "11",
}
_MAPREDUCE_SETTINGS = {
    "mapreduce.framework.name": "yarn",
    "mapreduce.task.io.sort.mb": "4",
    "mapreduce.map.memory.mb": "512",
    "mapreduce.reduce.memory.mb": "512",
    "yarn.app.mapreduce.am.resource.mb": "768",
    "yarn.app.mapreduce.am.command-opts": "-Xmx256m",
}
_SPARK_SETTINGS = {
    "spark.master": "yarn",
    "spark.yarn.jars": "local:/opt/spark/jars/*",
    "spark.driver.memory": "512m",
    "spark.executor.memory": "512m",
    "spark.executor.instances": "2",
}
_SPREAD_CONSTRAINT = {
    "maxSkew": 1,
    "topologyKey": "kubernetes.io/hostname",
    "whenUnsatisfiable": "DoNotSchedule",
    "nodeTaintsPolicy": "Honor",
    "labelSelector": {"matchExpressions": [{"key": SLOT_LABEL, "operator": "Exists"}]},
}
# The spread constraint makes every job run on both workers.
RUNTIME: Json = {
    "env": [{"name": "JAVA_TOOL_OPTIONS", "value": JVM_OPTIONS}],
    "podTemplate": {"spec": {"topologySpreadConstraints": [_SPREAD_CONSTRAINT]}},
}


def _format_site_xml(settings: dict[str, str]) -> str:
    rows = (
        f"<property><name>{name}</name><value>{escape(value)}</value></property>" for name, value in settings.items()
    )
    return f"<configuration>{''.join(rows)}</configuration>"


def build_jar(jar: Path, sources: Path, libraries: Path) -> Path:
    classes = jar.with_suffix("")
    assert libraries.is_dir(), f"{libraries} is missing: run `hack/tools jars flink`"
    options = ("-J-XX:TieredStopAtLevel=1", "--release=17", "-proc:none", "-cp", f"{libraries}/*", "-d", classes)
    run_command("javac", *options, *sources.glob("*.java"))
    run_command("jar", "--create", "--file", jar, "-C", classes, ".")
    return jar


@dataclass(frozen=True)
class HdfsCluster:
    """An HDFS that pods can reach, and a configuration directory for its clients."""

    hdfs: Hdfs
    conf: Path

    @classmethod
    @contextmanager
    def start(cls, directory: Path) -> Iterator[Self]:
        with start_hdfs(directory, cluster.get_host_address()) as server:
            yield cls.configure(server, directory / "conf", {})

    @classmethod
    def configure(cls, server: Hdfs, conf: Path, hdfs_settings: dict[str, str]) -> Self:
        for path in "/tmp", f"/user/{USER}":
            server.client.mkdirs(path, 0o755, create_parent=True)
            server.client.set_owner(path, USER)
        conf.mkdir()
        for name, content in {
            "core-site.xml": _format_site_xml({"fs.defaultFS": server.url}),
            "hdfs-site.xml": _format_site_xml(_HDFS_SETTINGS | hdfs_settings),
            "mapred-site.xml": _format_site_xml(_MAPREDUCE_SETTINGS),
            "spark-defaults.conf": "".join(f"{name} {value}\n" for name, value in _SPARK_SETTINGS.items()),
            "log4j.properties": (ROOT / "images/hadoop/log4j.properties").read_text(),
        }.items():
            (conf / name).write_text(content)
        return cls(server, conf)

    def create_directory(self) -> str:
        """Creates a directory that USER owns, and returns its path."""
        path = f"/user/{USER}/{uuid.uuid4().hex}"
        self.hdfs.client.mkdirs(path, 0o755, create_parent=False)
        self.hdfs.client.set_owner(path, USER)
        return path

    def list_names(self, directory: str) -> list[str]:
        return sorted(Path(status.path).name for status in self.hdfs.client.list_status(directory, recursive=False))

    def read_parts(self, directory: str) -> list[str]:
        """Returns the text of each part-* file below `directory`."""
        paths = sorted(status.path for status in self.hdfs.client.list_status(directory, recursive=True))
        return [self.read_text(path) for path in paths if Path(path).name.startswith("part-")]

    def read_text(self, path: str) -> str:
        with self.hdfs.client.read(path) as file:
            return bytes(file.read()).decode()

    def build_client_environment(self, namespace: NamespaceHandle, directory: Path) -> dict[str, str]:
        """Returns the variables for a client on this machine, whose user has only the `edit` role in `namespace`."""
        return os.environ | {
            "KUBECONFIG": os.fspath(namespace.create_kubeconfig("edit", directory)),
            "HADOOP_CONF_DIR": os.fspath(self.conf),
            "HADOOP_USER_NAME": USER,
            "JAVA_TOOL_OPTIONS": JVM_OPTIONS,
            "SPARK_CONF_DIR": os.fspath(self.conf),
            "SPARK_HOME": os.fspath(SPARK_HOME),
            "SPARK_LOCAL_IP": "127.0.0.1",
        }


def _create_config_map(namespace: NamespaceHandle, name: str, files: dict[str, bytes]) -> None:
    data = {key: base64.b64encode(content).decode() for key, content in files.items()}
    kube.send_request(
        "POST", kube.build_path("configmaps", namespace.name), {"metadata": {"name": name}, "binaryData": data}
    )


def set_runtimes(namespace: NamespaceHandle) -> None:
    common_fields = {**RUNTIME, "cpuPerVcore": CPU_PER_VCORE}
    runtimes = [{"types": ["SPARK"], "image": SPARK_IMAGE, **common_fields}, {"image": HADOOP_IMAGE, **common_fields}]
    body = {"metadata": {"name": "kyarn-runtimes"}, "data": {"runtimes.yaml": yaml.safe_dump(runtimes)}}
    kube.send_request("POST", kube.build_path("configmaps", namespace.name), body)


def build_slot_pool(image: str, memory: str, size: int, **spec: object) -> Json:
    """Returns the manifest of a SlotPool for containers with `memory` and one virtual core."""
    spec |= {**RUNTIME, "image": image, "resources": {"memory": memory, "cpu": CPU_PER_VCORE}}
    return build_pool_manifest(memory.lower(), size, **spec)


def wait_for_only_application(namespace: NamespaceHandle) -> ApplicationHandle:
    (application,) = wait_until(lambda: namespace.list_resources("applications"), "the submission", JOB_SECONDS)
    return namespace.get_application(application["metadata"]["name"])


@dataclass(frozen=True)
class ClientPod:
    """A pod with Hadoop's and Spark's clients. /programs contains programs.jar, examples.jar and sums.py."""

    namespace: NamespaceHandle
    name: str
    command_prefix: tuple[str, ...]

    @classmethod
    def start_for_kyarn(cls, namespace: NamespaceHandle, hdfs_cluster: HdfsCluster, jar: Path) -> Self:
        set_runtimes(namespace)
        client_pod = cls(namespace, "client-pod", ("/opt/kyarn/bin/kyarn", "exec", "--"))
        namespace.run_kubectl("create", "serviceaccount", "client-pod")
        namespace.run_kubectl(
            "create", "rolebinding", "client-pod", "--clusterrole=edit", f"--serviceaccount={namespace.name}:client-pod"
        )
        # kyarn is copied in as the pod starts, so that no large image must be rebuilt when kyarn's source changes.
        init_container = {
            "name": "kyarn",
            "image": "kyarn:dev",
            "command": ["cp", "-R", "/opt/kyarn/.", "/copy"],
            "volumeMounts": [{"name": "kyarn", "mountPath": "/copy"}],
        }
        client_pod._start(hdfs_cluster, jar, serviceAccountName="client-pod", initContainers=[init_container])
        return client_pod

    @classmethod
    def start_with_real_yarn(
        cls,
        namespace: NamespaceHandle,
        hdfs_cluster: HdfsCluster,
        jar: Path,
        nodes: int = 2,
        name: str = "yarn",
        settings: Json | None = None,
        jvm_options: str = JVM_OPTIONS,
    ) -> Self:
        """YARN runs in the client's pod, so its containers have the same image and JVM as kyarn's containers."""
        client_pod = cls(namespace, name, ())
        client_pod._start(hdfs_cluster, jar, jvm_options)
        namespace.run_kubectl("cp", "--container=client", CACHE_DIRECTORY / "jars/yarn", f"{name}:/tmp/jars")
        # The shaded jars lack the shuffle handler, so the image's jars follow them on the classpath.
        # TieredStopAtLevel=4 gives the server the optimizing JIT compiler.
        classpath = "/programs/programs.jar:/tmp/jars/*:$(hadoop classpath)"
        options = "-XX:TieredStopAtLevel=4 --add-opens=java.base/java.lang=ALL-UNNAMED"
        pairs = " ".join(f"{key}={value}" for key, value in (settings or {}).items())
        script = f"""java {options} -Xmx1g -cp "{classpath}" RealYarn {nodes} {pairs} >yarn.log 2>&1 </dev/null &
            echo $! >yarn.pid
            until [ -e ready ]; do kill -0 $! || {{ tail -n 50 yarn.log; exit 1; }}; sleep 0.2; done"""
        run_command(*client_pod._build_exec_command(script))
        return client_pod

    def _start(self, hdfs_cluster: HdfsCluster, jar: Path, jvm_options: str = JVM_OPTIONS, **spec: Any) -> None:
        (examples,) = (CACHE_DIRECTORY / "jars/examples").glob("*.jar")
        programs = {"programs.jar": jar, "examples.jar": examples, "sums.py": PROGRAMS_DIRECTORY / "sums.py"}
        _create_config_map(
            self.namespace, f"{self.name}-programs", {name: path.read_bytes() for name, path in programs.items()}
        )
        _create_config_map(
            self.namespace, f"{self.name}-conf", {path.name: path.read_bytes() for path in hdfs_cluster.conf.iterdir()}
        )
        env = {
            "HADOOP_CONF_DIR": "/conf",
            "SPARK_CONF_DIR": "/conf",
            "HADOOP_USER_NAME": USER,
            "JAVA_TOOL_OPTIONS": jvm_options,
        }
        container = {
            "name": "client",
            "image": SPARK_IMAGE,
            "command": ["bash", "-c", "sleep infinity & wait"],
            "resources": {"requests": {"cpu": CPU_PER_VCORE}},  # without one, other pods could starve it
            "env": [{"name": name, "value": value} for name, value in env.items()],
            "volumeMounts": [
                {"name": Path(path).name, "mountPath": path} for path in ("/conf", "/programs", "/opt/kyarn")
            ],
        }
        volumes = [{"name": name, "configMap": {"name": f"{self.name}-{name}"}} for name in ("conf", "programs")]
        spec |= {"containers": [container], "volumes": [*volumes, {"name": "kyarn", "emptyDir": {}}]}
        pod = {"metadata": {"name": self.name}, "spec": {"terminationGracePeriodSeconds": 1, **spec}}
        kube.send_request("POST", kube.build_path("pods", self.namespace.name), pod)
        self.namespace.run_kubectl("wait", "--for=condition=Ready", f"pod/{self.name}", "--timeout=110s")

    def _build_exec_command(self, script: str, *options: str) -> list[str]:
        return [
            "kubectl",
            "exec",
            "-n",
            self.namespace.name,
            self.name,
            "-c",
            "client",
            *options,
            "--",
            "bash",
            "-ec",
            script,
        ]

    def run_script(self, script: str) -> str:
        """Runs `script` with Hadoop's clients configured for this pod's cluster, and returns its standard output."""
        return run_command(
            *self._build_exec_command(shlex.join([*self.command_prefix, "bash", "-ec", script])), timeout=JOB_SECONDS
        )

    def run_java(self, arguments: str) -> str:
        """Runs a main class of programs.jar, and returns its standard output."""
        return run_command(*self.build_java_command(arguments), stdin="", timeout=JOB_SECONDS)

    def build_java_command(self, arguments: str) -> list[str]:
        script = f'java -cp "/programs/programs.jar:$(hadoop classpath)" {arguments}'
        return self._build_exec_command(shlex.join([*self.command_prefix, "bash", "-ec", script]), "--stdin")
