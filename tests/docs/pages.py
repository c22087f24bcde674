"""Extracts code blocks, manifests and commands from the manual's pages."""

import re
import shlex
import textwrap
from pathlib import Path

import yaml

from kyarn.api.constants import API_VERSION

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
CHART_VALUES = yaml.safe_load((ROOT / "charts/kyarn/values.yaml").read_text())
_CODE_BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
_SESSION_BLOCK = re.compile(
    r"(?:`(?P<file>[\w./]+\.\w+)`:\n\n)?^```(?P<language>\w+)\n(?P<text>.*?)^```$", re.MULTILINE | re.DOTALL
)
_SHELL_OPERATORS = {"|", ">", "&&", "&"}

# tests/e2e/docs/test_console_sessions.py runs these pages in order: it saves their files and runs their console blocks.
SESSION_PAGES = ["README.md", "tutorial.md", "sdk.md"]
# The blocks that no test runs, as (page name, snippet): reason.
UNTESTED_BLOCKS = {
    ("README.md", "make demo"): "creates and deletes the cluster that the tests run on; its targets are checked",
    ("development.md", "make up test-images"): "starts the tests themselves",
    ("migrating.md", "docker push"): "needs a registry; `make test-images` builds the same directory",
}


def get_page(page_name):
    """Return the path of the page with this file name, which must be unique in the manual."""
    (page,) = (page for page in PAGES if page.name == page_name)
    return page


def read_prose(page):
    """Return the page's text without its code blocks."""
    return _CODE_BLOCK.sub("", page.read_text())


def list_code_spans(page):
    return re.findall(r"`([^`]+)`", read_prose(page))


def list_languages(page):
    return {language for language, _ in _CODE_BLOCK.findall(page.read_text())}


def list_blocks(page, *languages):
    return [textwrap.dedent(text) for language, text in _CODE_BLOCK.findall(page.read_text()) if language in languages]


def find_example(page_name, snippet):
    """Return the text of the only code block that contains `snippet`, or else of the only such code span."""
    page = get_page(page_name)
    examples = [textwrap.dedent(text) for _, text in _CODE_BLOCK.findall(page.read_text()) if snippet in text]
    examples = examples or [span for span in set(list_code_spans(page)) if snippet in span]
    assert len(examples) == 1, f"{page_name} has {len(examples)} examples that contain {snippet!r}"
    return examples[0]


def list_session_blocks(page):
    """Return a match for each console block, and for each block that follows a line ending in "`FILE`:"."""
    blocks = _SESSION_BLOCK.finditer(page.read_text())
    return [block for block in blocks if block["file"] or block["language"] == "console"]


def complete_manifest(document):
    """Wrap a YAML fragment in a minimal resource. Return None if `document` holds chart values."""
    if "kind" in document:
        return document
    if document.keys() <= CHART_VALUES.keys():
        return None
    if "volumeMounts" in document:
        volumes = [{"name": mount["name"], "emptyDir": {}} for mount in document["volumeMounts"]]
        spec = {"containers": [{"name": "main", "image": "any", **document}], "volumes": volumes}
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "fragment"}, "spec": spec}
    spec = document.get("spec", document)
    spec = spec if "tasks" in spec else {"master": {"script": "true"}} | spec
    return {"apiVersion": API_VERSION, "kind": "Application", "metadata": {"name": "fragment"}, "spec": spec}


def _load_yaml_documents():
    texts = [(page.name, text) for page in PAGES for text in list_blocks(page, "yaml")]
    texts += [(path.name, path.read_text()) for path in sorted((ROOT / "examples").glob("*.yaml"))]
    return [(file_name, document) for file_name, text in texts for document in yaml.safe_load_all(text)]


def list_manifests():
    """Return (file name, resource) for each manifest in the pages and in examples/."""
    documents = _load_yaml_documents()
    return [(file_name, resource) for file_name, document in documents if (resource := complete_manifest(document))]


def list_chart_values():
    """Return (file name, values) for each YAML document that holds chart values."""
    return [(file_name, document) for file_name, document in _load_yaml_documents() if not complete_manifest(document)]


def list_commands(program, languages=("sh", "console")):
    """Return (page name, arguments) for each invocation of `program`, in code spans and in blocks of `languages`.

    The arguments end at the first shell operator.
    """
    commands = []
    for page in PAGES:
        # A span such as `kyarn is not installed` quotes an error message.
        lines = [span for span in list_code_spans(page) if not span.startswith(f"{program} is ")]
        lines += [line for text in list_blocks(page, *languages) for line in text.replace("\\\n", " ").splitlines()]
        for line in lines:
            if line.removeprefix("$ ").startswith(f"{program} "):
                arguments = shlex.split(line.removeprefix("$ "), comments=True)[1:]
                end = next((index for index, word in enumerate(arguments) if word in _SHELL_OPERATORS), None)
                commands.append((page.name, arguments[:end]))
    return commands
