"""Generates chart templates from the CRDs: Helm upgrades templates, but not what is in a chart's crds/ directory.

Usage: chart_crds.py SOURCE TARGET
"""

import sys
from pathlib import Path

import yaml


def build_template(text: str) -> str:
    crd = yaml.safe_load(text)
    # Deleting a CRD would delete every Application with it.
    crd["metadata"].setdefault("annotations", {})["helm.sh/resource-policy"] = "keep"
    body = yaml.safe_dump(crd, sort_keys=False, width=120).replace("{{", '{{ "{{" }}')
    return "{{- /* Written by `make generate`. */ -}}\n{{- if .Values.crds.install }}\n" + body + "{{- end }}\n"


def main(source: Path, target: Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for path in source.glob("*.yaml"):
        (target / path.name).write_text(build_template(path.read_text()))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
