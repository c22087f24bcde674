"""Runs a job in Spark's own Kubernetes mode, with the same image, HDFS and JVM options as on kyarn."""

import json
import shlex
from dataclasses import replace

from tests.support.harness.hadoop import CPU_PER_VCORE, SPARK_IMAGE, USER, ClientPod, HdfsCluster
from tests.support.harness.jobs import read_spark_report

# PyPI's Spark has no entry point for containers. Spark passes the role as an argument, and the rest as variables.
_ENTRY_POINT = """
if [[ $1 == driver ]]; then
  exec spark-submit --conf "spark.driver.bindAddress=$SPARK_DRIVER_BIND_ADDRESS" --deploy-mode client "${@:2}"
fi
for name in ${!SPARK_JAVA_OPT_@}; do options+=("${!name}"); done
exec java "${options[@]}" "-Xms$SPARK_EXECUTOR_MEMORY" "-Xmx$SPARK_EXECUTOR_MEMORY" \\
  -cp "$SPARK_CONF_DIR:$SPARK_HOME/jars/*:$HADOOP_CONF_DIR" \\
  org.apache.spark.scheduler.cluster.k8s.KubernetesExecutorBackend \\
  --driver-url "$SPARK_DRIVER_URL" --executor-id "$SPARK_EXECUTOR_ID" --cores "$SPARK_EXECUTOR_CORES" \\
  --app-id "$SPARK_APPLICATION_ID" --hostname "$SPARK_EXECUTOR_POD_IP" \\
  --resourceProfileId "$SPARK_RESOURCE_PROFILE_ID" --podName "$SPARK_EXECUTOR_POD_NAME"
"""


def run_spark_sums_on_kubernetes(client_pod: ClientPod, hdfs_cluster: HdfsCluster, jvm_options: str) -> None:
    """`client_pod` is kyarn's, whose service account may create pods."""
    env = {"JAVA_TOOL_OPTIONS": jvm_options, "HADOOP_USER_NAME": USER}
    container = {
        "name": "spark",
        "command": ["bash", "-c", _ENTRY_POINT, "entry-point"],
        "env": [{"name": name, "value": value} for name, value in env.items()],
        "volumeMounts": [{"name": "programs", "mountPath": "/programs"}],
    }
    volume = {"name": "programs", "configMap": {"name": f"{client_pod.name}-programs"}}
    template = {"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [container], "volumes": [volume]}}
    settings = {
        "container.image": SPARK_IMAGE,
        "namespace": client_pod.namespace.name,
        "authenticate.driver.serviceAccountName": client_pod.name,
    }
    for role in "driver", "executor":
        settings |= {f"{role}.podTemplateFile": "pod.json", f"{role}.request.cores": CPU_PER_VCORE}
    options = " ".join(f"--conf=spark.kubernetes.{name}={value}" for name, value in settings.items())
    directory = hdfs_cluster.create_directory()
    replace(client_pod, command_prefix=()).run_script(
        f"echo {shlex.quote(json.dumps(template))} >pod.json; JAVA_TOOL_OPTIONS={shlex.quote(jvm_options)} spark-submit"
        f" --master=k8s://https://kubernetes.default.svc --deploy-mode=cluster {options}"
        f" local:///programs/sums.py {directory} plain"
    )
    read_spark_report(hdfs_cluster, directory)
