"""The validation that the API server performs with only the CRDs."""

import pytest

from tests.support.harness import ROOT, build_application_manifest, run_kubectl
from tests.support.harness.kube import CommandError

TASK = {"name": "a", "script": "true"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({}, "exactly one of master and tasks"),
        ({"master": {"script": "true"}, "tasks": [TASK]}, "exactly one of master and tasks"),
        ({"master": {"script": "true", "command": ["true"]}}, "exactly one of script and command"),
        ({"master": {"script": "true", "mode": "Unmanaged"}}, "remove script and command"),
        ({"master": {"script": "true", "resources": {"memory": "1GB"}}}, "memory"),
        ({"master": {"script": "true"}, "maxAttempts": 0}, "maxAttempts"),
        ({"master": {"script": "true"}, "maxAttempt": 3}, "unknown field"),
        ({"tasks": [TASK], "files": [{"name": "f"}]}, "exactly one of url, content, configMap and secret"),
        ({"tasks": [TASK], "podTemplate": {"spec": {"shareProcessNamespace": True}}}, "remove shareProcessNamespace"),
        ({"tasks": [TASK], "podTemplate": {"spec": {"restartPolicy": "Always"}}}, "remove restartPolicy"),
    ],
)
def test_an_invalid_application_is_rejected_with_the_cause(module_namespace, spec, message):
    with pytest.raises(CommandError, match=message):
        module_namespace.apply(build_application_manifest("bad", **spec))
    assert module_namespace.get_application("bad").get() is None


def test_only_the_mutable_fields_change(module_namespace):
    # Unmanaged, so that no pod is created.
    app = module_namespace.submit("fixed", master={"mode": "Unmanaged"}, env=[{"name": "A", "value": "1"}])
    changes = {
        "master": {"livenessExpirySeconds": 5},
        "env": [{"name": "A", "value": "2"}],
        "image": "other:1",
        "maxAttempts": 5,
    }
    for field, value in changes.items():
        with pytest.raises(CommandError, match=f"spec.{field} is immutable: delete the Application"):
            app.patch(**{field: value})

    app.patch(lifetimeSeconds=3600, ttlSecondsAfterFinished=3600, kill=True)
    with pytest.raises(CommandError, match="a kill cannot be taken back"):
        app.patch(kill=False)


def test_explain_describes_fields():
    assert "A script for sh" in run_kubectl("explain", "yapp.spec.master.script")
    assert "exit code" in run_kubectl("explain", "yattempt.status.exitStatus")


def test_the_crds_fit_a_client_side_apply():
    # The API server checks the size of kubectl's last-applied-configuration annotation.
    applied = run_kubectl(
        "apply", "--filename", ROOT / "crds", "--server-side=false", "--dry-run=server", "--output=name"
    )
    assert len(applied.split()) == len(list((ROOT / "crds").glob("*.yaml")))
