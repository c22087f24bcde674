"""Runs `kyarn install` and `kyarn run` from a wheel outside the checkout, on a new one-node cluster.

The manual's Helm commands then run on the same cluster.
"""

import os
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.harness import ROOT, cluster, run_command
from tests.support.harness.manual import DocsRunner

# Disruptive: the second cluster does not change the first, but its CPU use would make other tests time out.
pytestmark = [pytest.mark.slow, pytest.mark.disruptive, pytest.mark.timeout(900)]


@pytest.fixture
def new_cluster_env(tmp_path):
    """Creates a cluster, and yields the environment variables that select it."""
    name = f"kyarn-new-{os.getpid()}"
    environment = {**os.environ, "KUBECONFIG": str(tmp_path / "kubeconfig"), "KIND_CLUSTER_NAME": name}
    text = (ROOT / "hack/kind.yaml").read_text()
    if Path(os.environ["KYARN_CACHE"], "mode").read_text().strip() == "offline":
        text += (ROOT / "hack/offline/kind.yaml").read_text()
    node = {"role": "control-plane", "labels": {"kyarn.test/stable": "true"}}  # the offline volumes need this label
    config = yaml.safe_dump({**yaml.safe_load(text), "nodes": [node]})
    image = run_command("docker", "inspect", "--format={{.Config.Image}}", cluster.STABLE_NODE).strip()
    options = {"env": environment, "timeout": 300}
    try:
        run_command(
            "kind", "create", "cluster", "--name", name, "--image", image, "--config=-", stdin=config, **options
        )
        run_command("kind", "load", "docker-image", "--name", name, "kyarn:dev", **options)
        run_command(
            "docker",
            "exec",
            f"{name}-control-plane",
            "ctr",
            "-n=k8s.io",
            "images",
            "tag",
            "docker.io/library/kyarn:dev",
            "mirror.test/kyarn:1",
        )
        yield environment
    finally:
        run_command("kind", "delete", "cluster", "--name", name, **options)


def run_documented_helm_commands(admin):
    """Uninstalls kyarn, installs it with Helm, enables the gateway, upgrades, and rolls back."""

    def run_admin_kubectl(*arguments):
        return run_command("kubectl", *arguments, env=admin.env, timeout=150)

    def get_operator_image():
        return run_admin_kubectl("-n=kyarn-system", "get", "deployment/kyarn", "-o=jsonpath={..containers[0].image}")

    admin.run("install.md", "helm uninstall")
    assert "kyarn" not in run_admin_kubectl("get", "crds,namespaces,clusterroles", "-o=name")

    # There is no registry, so the image on the node is tagged with the names that would be pushed.
    node = f"{admin.env['KIND_CLUSTER_NAME']}-control-plane"
    for tag in "0.1.0", "0.2.0":
        run_command(
            "docker",
            "exec",
            node,
            "ctr",
            "-n=k8s.io",
            "images",
            "tag",
            "mirror.test/kyarn:1",
            f"registry.example/kyarn:{tag}",
        )
    admin.run("install.md", "helm install kyarn", before="docker() { :; }")
    run_admin_kubectl("wait", "--for=condition=Complete", "yapp/hello", "--timeout=120s")

    run_admin_kubectl("create", "namespace", "analytics")
    run_admin_kubectl("-n=analytics", "create", "configmap", "hadoop-conf")
    admin.run("hadoop.md", "gateway.enabled=true")
    run_admin_kubectl("-n=analytics", "wait", "--for=create", "secret/kyarn-gateway-conf", "--timeout=120s")

    admin.run("operating.md", "image.tag=0.2.0")
    assert get_operator_image() == "registry.example/kyarn:0.2.0"
    assert run_admin_kubectl("-n=analytics", "get", "deployment/kyarn-gateway")
    admin.run("operating.md", "helm rollback")
    assert get_operator_image() == "registry.example/kyarn:0.1.0"


def test_install_and_run_on_a_new_cluster(new_cluster_env, tmp_path):
    bin_directory = tmp_path / "venv/bin"
    run_command(
        sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", tmp_path, ROOT
    )
    run_command(sys.executable, "-m", "venv", bin_directory.parent)
    # `hack/tools wheels` has fetched the dependencies.
    wheels = Path(os.environ["KYARN_CACHE"], "wheels")
    run_command(
        bin_directory / "pip", "install", "--no-index", "--find-links", wheels, *tmp_path.glob("*.whl"), timeout=240
    )
    options = {"env": new_cluster_env, "cwd": tmp_path, "timeout": 330}

    with pytest.raises(AssertionError, match="run `kyarn install`"):
        run_command(bin_directory / "kyarn", "list", **options)
    run_command(
        bin_directory / "kyarn", "install", "--image", "mirror.test/kyarn:1", "--pull-secret", "mirror", **options
    )
    # An upgrade keeps the image that was chosen.
    run_command(bin_directory / "kyarn", "install", **options)
    (tmp_path / "job.py").write_text("print(6 * 7)")
    assert run_command(bin_directory / "kyarn", "run", "job.py", **options) == "42\n"
    fields = "{.items[0].spec.imagePullSecrets[*].name} {.items[0].spec.containers[0].image}"
    assert (
        run_command("kubectl", "get", "pods", f"--output=jsonpath={fields}", **options) == "mirror mirror.test/kyarn:1"
    )

    run_documented_helm_commands(DocsRunner(cluster.SYSTEM, ROOT, new_cluster_env))
