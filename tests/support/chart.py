"""Renders the Helm chart and reads its resources. Needs helm on PATH: run with `make unit` or `hack/run pytest`."""

import json
import subprocess
from pathlib import Path

import yaml

from kyarn.api.settings import Settings

ROOT = Path(__file__).parents[2]
WORKLOADS = ("Deployment/kyarn", "Deployment/kyarn-store", "DaemonSet/kyarn-cache")


def run_helm_template(values):
    command = ["helm", "template", "kyarn", ROOT / "charts/kyarn", "--namespace=kyarn-system", "--values=-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True, check=False)


def render_chart(**values):
    """Returns the rendered resources by KIND/NAME."""
    result = run_helm_template(values)
    assert result.returncode == 0, result.stderr
    resources = filter(None, yaml.load_all(result.stdout, yaml.CSafeLoader))
    return {f"{resource['kind']}/{resource['metadata']['name']}": resource for resource in resources}


def get_pod_spec(workload):
    return workload["spec"]["template"]["spec"]


def get_environment(workload):
    return {variable["name"]: variable.get("value") for variable in get_pod_spec(workload)["containers"][0]["env"]}


def parse_settings(chart):
    return Settings.model_validate_json(get_environment(chart["Deployment/kyarn"])["KYARN_SETTINGS"])


def get_permissions(role):
    return {(resource, verb) for rule in role["rules"] for resource in rule["resources"] for verb in rule["verbs"]}
