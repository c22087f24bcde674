"""`kyarn install`: installs the Helm chart that this package includes."""

import json
import os
import re
import shutil
lazy import subprocess
lazy import tempfile
lazy from importlib import resources

import click

from kyarn.api.constants import Json
from kyarn.cli.cluster_options import add_cluster_options, get_cluster_option
from kyarn.cli.control import parse_duration
from kyarn.cli.output import print_message
from kyarn.client.errors import Invalid, KyarnError

RELEASE_NAME = "kyarn"
DEFAULT_NAMESPACE = "kyarn-system"

_IMAGE_PATTERN = re.compile(r"(?P<repository>[^\s@]+?)(:(?P<tag>\w[-.\w]*))?(@(?P<digest>\w+:[0-9a-f]+))?")


def build_image_values(image: str | None, pull_secrets: tuple[str, ...]) -> Json:
    values: Json = {"pullSecrets": list(pull_secrets)} if pull_secrets else {}
    if image is not None:
        if not (match := _IMAGE_PATTERN.fullmatch(image)) or "://" in image:
            raise Invalid(f"{image!r} is not an image's name", "write it as registry.example.com/kyarn:0.1.0")
        values |= {"repository": match["repository"], "tag": match["tag"] or "latest", "digest": match["digest"] or ""}
    return {"image": values} if values else {}


def _run_helm(command: list[str], image_values_json: str) -> subprocess.CompletedProcess[str]:
    """Helm inherits stdin, and stderr if that is a terminal, because a credential plugin may prompt the user."""
    # HELM_KUBECONTEXT, HELM_KUBEAPISERVER and the like would select another cluster or user than kyarn's commands use.
    env = {name: value for name, value in os.environ.items() if not name.startswith("HELM_KUBE")}
    with tempfile.NamedTemporaryFile("w", suffix=".json", delete_on_close=False) as file:
        file.write(image_values_json)
        file.close()
        return subprocess.run(
            [*command, f"--values={file.name}"],
            env=env,
            stdout=subprocess.PIPE,
            stderr=None if os.isatty(2) else subprocess.PIPE,
            text=True,
            check=False,
        )


@click.command(name="install")
@click.option("--image", help="kyarn's image. The cluster's nodes must be able to pull it. Default: this release's.")
@click.option(
    "--pull-secret",
    multiple=True,
    metavar="NAME",
    help="An image pull Secret. It must exist in every namespace that uses kyarn.",
)
@click.option("--set", "settings", multiple=True, metavar="KEY=VALUE", help="A chart value.")
@click.option(
    "-f", "--values", multiple=True, type=click.Path(exists=True, dir_okay=False), help="A file of chart values."
)
@click.option(
    "--timeout",
    type=parse_duration,
    metavar="DURATION",
    default="5m",
    show_default=True,
    help="How long to wait until kyarn is ready.",
)
@click.option("--dry-run", is_flag=True, help="Print the manifests, and do not change the cluster.")
@add_cluster_options
def install_chart(
    image: str | None,
    pull_secret: tuple[str, ...],
    settings: tuple[str, ...],
    values: tuple[str, ...],
    timeout: int,
    dry_run: bool,
) -> None:
    """Install kyarn on the cluster, or upgrade it and keep the previous chart values.

    Requires Helm 3.14 or later, and cluster administrator permissions.
    """
    image_values_json = json.dumps(build_image_values(image, pull_secret))
    if not (helm := shutil.which("helm")):
        raise KyarnError("helm is not on PATH", "install it as https://helm.sh/docs/intro/install/ describes")
    namespace = get_cluster_option("namespace") or DEFAULT_NAMESPACE
    arguments = [f"--namespace={namespace}", *(f"--values={file}" for file in values)]
    arguments += [f"--set={setting}" for setting in settings]
    arguments += [
        f"--{flag}={get_cluster_option(key)}"
        for key, flag in (("kubeconfig", "kubeconfig"), ("context", "kube-context"))
        if get_cluster_option(key)
    ]
    if dry_run:
        subcommand = ["template"]
    else:
        subcommand = [
            "upgrade",
            "--install",
            "--create-namespace",
            "--reset-then-reuse-values",
            "--wait",
            f"--timeout={timeout}s",
        ]
        print_message(f"Installing kyarn in namespace {namespace}, and waiting until it is ready.")
    chart = resources.files("kyarn") / "chart"
    result = _run_helm([helm, *subcommand, RELEASE_NAME, str(chart), *arguments], image_values_json)
    if result.returncode:
        cause = " ".join((result.stderr or "").rpartition("Error: ")[2].split()) or f"exit status {result.returncode}"
        raise KyarnError(
            f"helm failed: {cause}", f"if the pods do not start, see `kubectl -n {namespace} get pods` and --image"
        )
    if dry_run:
        click.echo(result.stdout, nl=False)
    else:
        print_message("kyarn is ready. Try: kyarn run echo hello")


COMMANDS = (install_chart,)
