"""A namespace that belongs to one test."""

import json
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from kyarn.api.constants import API_VERSION
from tests.support.harness import kube
from tests.support.harness.application import ApplicationHandle
from tests.support.harness.kube import Json, wait_until


def build_application_manifest(name: str, script: str | None = None, **spec: Any) -> Json:
    """Returns an Application whose spec has the fields in `spec`. `script` is short for master.script."""
    if script is not None:
        spec["master"] = {"script": script, **spec.get("master", {})}
    return {"apiVersion": API_VERSION, "kind": "Application", "metadata": {"name": name}, "spec": spec}


def build_pool_manifest(name: str, size: int, **spec: Any) -> Json:
    return {"apiVersion": API_VERSION, "kind": "SlotPool", "metadata": {"name": name}, "spec": {"size": size, **spec}}


@dataclass(frozen=True)
class NamespaceHandle:
    name: str

    @classmethod
    @contextmanager
    def create_temporary(cls, name_hint: str) -> Iterator[Self]:
        prefix = re.sub("[^a-z0-9]+", "-", name_hint.lower().removeprefix("test_"))[:40].strip("-")
        created = kube.send_request(
            "POST", kube.build_path("namespaces"), {"metadata": {"generateName": f"{prefix}-"}}
        ).json()
        namespace = cls(created["metadata"]["name"])
        try:
            # The API server admits no pod until these two objects exist.
            wait_until(lambda: namespace.find("serviceaccounts", "default"), "the default service account")
            wait_until(lambda: namespace.find("configmaps", "kube-root-ca.crt"), "the cluster's CA")
            yield namespace
        finally:
            if kube.find_resource("namespaces", None, namespace.name):
                kube.send_request("DELETE", kube.build_path("namespaces", None, namespace.name))

    def run_kubectl(self, *arguments: str | Path, **options: Any) -> str:
        return kube.run_kubectl("--namespace", self.name, *arguments, **options)

    def apply(self, *resources: Json) -> None:
        self.run_kubectl(
            "apply", "--filename=-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": resources})
        )

    def apply_file(self, path: Path) -> list[ApplicationHandle]:
        """Applies a manifest, and returns the Applications in it."""
        names = self.run_kubectl("apply", "--filename", path, "--output=name").split()
        return [self.get_application(name.partition("/")[2]) for name in names if name.startswith("application.")]

    def submit(self, name: str, script: str | None = None, **spec: Any) -> ApplicationHandle:
        """Applies the result of build_application_manifest(name, script, **spec)."""
        self.apply(build_application_manifest(name, script, **spec))
        return self.get_application(name)

    def get_application(self, name: str) -> ApplicationHandle:
        return ApplicationHandle(self.name, name)

    def find(self, plural: str, name: str) -> Json | None:
        return kube.find_resource(plural, self.name, name)

    def list_resources(self, plural: str, selector: str = "") -> list[Json]:
        return kube.list_resources(plural, self.name, selector)

    def create_kubeconfig(self, role: str, directory: Path) -> Path:
        """Writes a kubeconfig for a user who has only the ClusterRole `role` (view, edit or admin) here."""
        user = f"{role}-user"
        self.run_kubectl("create", "serviceaccount", user)
        self.run_kubectl("create", "rolebinding", user, f"--clusterrole={role}", f"--serviceaccount={self.name}:{user}")
        config = json.loads(kube.run_kubectl("config", "view", "--minify", "--flatten", "--output=json"))
        config["users"][0]["user"] = {"token": self.run_kubectl("create", "token", user).strip()}
        config["contexts"][0]["context"]["namespace"] = self.name
        path = directory / f"{self.name}-{role}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    @contextmanager
    def forward_port(self, target: str, port: int) -> Iterator[int]:
        """Yields a port on 127.0.0.1 that is forwarded to `port` of `target`, such as pod/NAME or service/NAME."""
        command = ["kubectl", "--namespace", self.name, "port-forward", "--address=127.0.0.1", target, f":{port}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                assert process.stdout
                match = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())
                assert match, f"kubectl could not forward to {target}"
                yield int(match[1])
            finally:
                process.terminate()
