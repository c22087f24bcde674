"""Controls the development cluster for end-to-end tests and benchmarks.

Writes go through kubectl and Helm, as a user's do. Reads go directly to the API server, because polling with kubectl
would use the CPU that the cluster needs.
"""

from tests.support.harness import cluster, kube
from tests.support.harness.application import ApplicationHandle
from tests.support.harness.kube import ROOT, Json, run_command, run_kubectl, wait_until
from tests.support.harness.namespace import NamespaceHandle, build_application_manifest, build_pool_manifest

__all__ = [
    "ROOT",
    "ApplicationHandle",
    "Json",
    "NamespaceHandle",
    "build_application_manifest",
    "build_pool_manifest",
    "cluster",
    "kube",
    "run_command",
    "run_kubectl",
    "wait_until",
]
