"""Checks the manual against the code, without a cluster. tests/e2e/docs/ runs the manual's examples."""

import ast
import re

import click
import pytest
import yaml

from kyarn.api.application import ApplicationSpec
from kyarn.api.hadoop import Runtime
from kyarn.api.queue import QueueSpec
from kyarn.api.slot_pool import SlotPoolSpec
from kyarn.cli.main import kyarn
from tests.docs import pages
from tests.support.chart import render_chart

MODELS = {"Application": ApplicationSpec, "SlotPool": SlotPoolSpec, "Queue": QueueSpec}
LANGUAGES = {"sh", "console", "yaml", "python", "dockerfile", "json", "text", "mermaid", ""}
PACKAGE_ROOT = pages.ROOT / "operator/kyarn"
SOURCE_ROOTS = [pages.ROOT, PACKAGE_ROOT]


def find_tested_examples():
    """Yield (page name, snippet) for each call in tests/e2e whose first two arguments are those literals.

    The functions of tests/support/harness/manual.py are called in that way.
    """
    page_names = {page.name for page in pages.PAGES}
    for path in (pages.ROOT / "tests/e2e").rglob("test_*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            match node:
                case ast.Call(args=[ast.Constant(str(name)), ast.Constant(str(snippet)), *_]) if name in page_names:
                    yield name, snippet


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", pages.read_prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_command_block_and_manifest_is_run_by_a_test():
    tested = set(find_tested_examples())
    assert not tested & pages.UNTESTED_BLOCKS.keys()
    covered = {(name, pages.find_example(name, snippet)) for name, snippet in (*tested, *pages.UNTESTED_BLOCKS)}
    uncovered = []
    for page in pages.PAGES:
        # A block of commands with an unknown language tag would escape this check.
        assert pages.list_languages(page) <= LANGUAGES, page.name
        texts = pages.list_blocks(page, "sh", "console")
        # test_chart_accepts_documented_values covers the YAML blocks that are not manifests.
        texts += [
            text
            for text in pages.list_blocks(page, "yaml")
            if any(map(pages.complete_manifest, yaml.safe_load_all(text)))
        ]
        if page.name in pages.SESSION_PAGES:
            covered |= {(page.name, block["text"]) for block in pages.list_session_blocks(page)}
        uncovered += [f"{page.name}: {text}" for text in texts if (page.name, text) not in covered]
    hint = "run these blocks with the `docs_runner` fixture, or add them to UNTESTED_BLOCKS with a reason"
    assert not uncovered, f"{hint}:\n\n" + "\n".join(uncovered)


def test_models_accept_every_manifest():
    kinds = set()
    for _, manifest in pages.list_manifests():
        kinds.add(manifest["kind"])
        if manifest["kind"] in MODELS:
            MODELS[manifest["kind"]].model_validate(manifest["spec"])
        for runtime in yaml.safe_load(manifest.get("data", {}).get("runtimes.yaml", "[]")):
            Runtime.model_validate(runtime)
    assert kinds > MODELS.keys()


@pytest.mark.parametrize(("page", "values"), pages.list_chart_values())
def test_chart_accepts_documented_values(page, values):
    assert render_chart(**values, crds={"install": False})


def test_documented_chart_values_exist():
    top_level_keys = "|".join(pages.CHART_VALUES.keys() - {"crds"})
    pattern = rf"(?:`|--set |,)((?:{top_level_keys})(?:\.\w+)+)"
    value_paths = {value_path for page in pages.PAGES for value_path in re.findall(pattern, page.read_text())}
    assert len(value_paths) > 20
    for value_path in value_paths:
        values = pages.CHART_VALUES
        for key in value_path.split("."):
            assert key in values, value_path
            values = values[key]


def test_documented_commands_and_options_exist():
    invocations = [(page, words) for page, words in pages.list_commands("kyarn") if not words[0].isupper()]
    assert len(invocations) > 50
    for page, (name, *arguments) in invocations:
        assert name in kyarn.commands, page
        command = kyarn.commands[name]
        context = click.Context(command, **command.context_settings)
        try:
            # Run only the parser, because the files and applications that the pages name do not exist.
            command.make_parser(context).parse_args(arguments)
        except click.UsageError as error:
            # A code span may name an option without its value.
            if "requires an argument" not in error.message:
                pytest.fail(f"{page}: kyarn {name}: {error.format_message()}")


def test_link_targets_exist():
    broken_links = []
    for page in pages.PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", pages.read_prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in list_anchors(target)):
                broken_links.append(f"{page.name}: {path}#{anchor}")
    assert not broken_links


def test_readme_links_to_every_page():
    readme = pages.get_page("README.md")
    linked_pages = {pages.ROOT / path for path in re.findall(r"\]\(([^)#]+)\) \|", readme.read_text())}
    assert linked_pages == set(pages.PAGES) - {readme}


def test_documented_source_paths_exist():
    """A code span is a source path if it starts with a directory of a source root, or is a path that ends in `.py`.

    A path with an upper-case placeholder, such as `bench/rows/NAME.py`, is checked up to the placeholder.
    """
    source_directories = {path.name for root in SOURCE_ROOTS for path in root.iterdir() if path.is_dir()} - {"build"}
    paths = set()
    for page in pages.PAGES:
        for span in pages.list_code_spans(page):
            match = re.fullmatch(r"(?P<path>(?P<directory>[\w-]+)/[\w./-]*)(?:[ :].*)?", span)
            if match and (match["directory"] in source_directories or match["path"].endswith(".py")):
                paths.add((page.name, match["path"].partition("NAME")[0]))
    assert len(paths) > 30
    assert not [(name, path) for name, path in paths if not any((root / path).exists() for root in SOURCE_ROOTS)]


def test_documented_definitions_exist():
    """A code span `PATH.py:NAME` must name a function or class in that module."""
    spans = {span for page in pages.PAGES for span in pages.list_code_spans(page)}
    references = [match.groups() for span in spans if (match := re.fullmatch(r"([\w/]+\.py):(\w+)", span))]
    assert len(references) > 20
    for path, name in references:
        source = (PACKAGE_ROOT / path).read_text()
        assert re.search(rf"^ *(async def|def|class) {name}\b", source, re.MULTILINE), f"{path} has no {name}"


def test_troubleshooting_messages_exist_in_the_source():
    trees = (ast.parse(path.read_text()) for path in PACKAGE_ROOT.rglob("*.py"))
    literals = "\n".join(str(node.value) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant))
    cells = re.findall(r"^\| (`.*?`) \|", pages.get_page("troubleshooting.md").read_text(), re.MULTILINE)
    fragments = [part for cell in cells for message in re.findall("`(.*?)`", cell) for part in message.split("...")]
    assert len(cells) > 30
    assert not [fragment for fragment in fragments if fragment not in literals]
