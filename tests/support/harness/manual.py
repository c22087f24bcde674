"""Runs the manual's examples as a user would.

A test selects an example by its page's file name and a snippet of its text. Both must be string literals, because
tests/docs/test_pages.py searches for them and fails if a block has no test. `replacements` maps text in the example,
such as a namespace, to the test's own value.
"""

import os
import re
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml

from tests.docs import pages
from tests.support.harness import kube
from tests.support.harness.application import ApplicationHandle
from tests.support.harness.kube import Json
from tests.support.harness.namespace import NamespaceHandle

HELM_DRY_RUN_FUNCTION = 'helm() { command helm "$@" --dry-run=server; }'
type Replacements = Mapping[str, str] | None


def get_example(page: str, snippet: str, replacements: Replacements = None) -> str:
    """Return the text of the example that contains `snippet`, with `replacements` applied."""
    text = pages.find_example(page, snippet)
    for old, new in (replacements or {}).items():
        assert old in text, f"{page} does not contain {old!r} in:\n{text}"
        text = text.replace(old, new)
    return text


def _split_commands(text: str) -> list[str]:
    commands = re.findall(r"^[^\s#](?:\\\n|.)*", text, re.MULTILINE)
    assert commands and not text.startswith("$ "), f"expected an `sh` block, got:\n{text}"
    return commands


@dataclass(frozen=True)
class DocsRunner:
    """Runs examples in `directory`, with the kubeconfig that `env` names."""

    namespace: NamespaceHandle
    directory: Path
    env: Mapping[str, str]

    @classmethod
    def create(cls, namespace: NamespaceHandle, directory: Path) -> Self:
        """Create a runner with the `edit` role in `namespace`, and an empty working directory under `directory`."""
        (directory / "work").mkdir()
        env = os.environ | {"KUBECONFIG": os.fspath(namespace.create_kubeconfig("edit", directory))}
        return cls(namespace, directory / "work", env)

    def run(
        self,
        page: str,
        snippet: str,
        replacements: Replacements = None,
        *,
        admin: bool = False,
        before: str = "",
        after: str = "",
    ) -> list[str]:
        """Run the example's commands, and then `after`. Return each command's stdout. All commands must succeed.

        `before` is shell code that runs first. With `admin`, the commands run in the repository's root, as the
        cluster administrator.
        """
        commands = _split_commands(f"{get_example(page, snippet, replacements)}\n{after}")
        script = "\n".join([before, *(f"{command}\nprintf '\\0'" for command in commands)])
        options = {"cwd": kube.ROOT} if admin else {"cwd": self.directory, "env": self.env}
        return kube.run_command("bash", "-eo", "pipefail", "-c", script, stdin="", timeout=280, **options).split("\0")[
            :-1
        ]

    @contextmanager
    def run_in_background(self, page: str, snippet: str, replacements: Replacements = None) -> Iterator[str]:
        """Run the example's command until the context exits. Yield the first line of its stdout."""
        command = ["bash", "-c", f"exec {get_example(page, snippet, replacements)}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=self.directory, env=self.env) as process:
            try:
                assert process.stdout
                yield process.stdout.readline().strip()
            finally:
                process.terminate()

    def apply(self, page: str, snippet: str, replacements: Replacements = None, **spec: Any) -> Json:
        """Apply the example's manifest, with `spec` merged into its spec. A fragment is completed first."""
        resource: Json = pages.complete_manifest(yaml.safe_load(get_example(page, snippet, replacements)))
        if spec:
            resource["spec"] |= spec
        # Only an administrator may write Queues.
        env = None if resource["kind"] == "Queue" else self.env
        self.namespace.run_kubectl("apply", "--filename=-", stdin=yaml.safe_dump(resource), env=env)
        return resource

    def submit(self, page: str, snippet: str, replacements: Replacements = None, **spec: Any) -> ApplicationHandle:
        return self.namespace.get_application(self.apply(page, snippet, replacements, **spec)["metadata"]["name"])

    def run_kyarn(self, *arguments: str) -> str:
        return kube.run_command("kyarn", *arguments, cwd=self.directory, env=self.env)
