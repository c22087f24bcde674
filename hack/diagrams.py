"""Redraw the state diagrams in docs/internals/lifecycle.md from the transition tables."""

import argparse
import re
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from kyarn.lifecycle import nm_app, nm_container, rm_app, rm_attempt, rm_container, slot
from kyarn.lifecycle.state_machine import StateMachine

PAGE = Path(__file__).resolve().parent.parent / "docs" / "internals" / "lifecycle.md"
MACHINES: list[StateMachine[Any, Any]] = [
    rm_app.MACHINE,
    rm_attempt.MACHINE,
    rm_container.MACHINE,
    nm_app.MACHINE,
    nm_container.MACHINE,
    slot.MACHINE,
]


def draw_diagram(machine: StateMachine[Any, Any]) -> str:
    # An arc through FINAL_SAVING is drawn straight to its target: a node for that state would merge unrelated paths.
    saving_states = {state for _, _, path in machine.iter_arcs() for state in path[:-1]}
    labels = defaultdict(list)
    for state, event, path in machine.iter_arcs():
        if state not in saving_states and event != "RECOVER":
            labels[state, path[-1]].append(f"{event} (saved)" if len(path) > 1 else event)
    lines = [
        f"[*] --> {machine.initial}",
        *(f"{source} --> {target}: {', '.join(events)}" for (source, target), events in labels.items()),
        *(f"{state} --> [*]" for state in sorted(machine.final)),
    ]
    return "```mermaid\nstateDiagram-v2\n" + "".join(f"    {line}\n" for line in lines) + "```\n"


def redraw_diagrams(text: str) -> str:
    for machine in MACHINES:
        start, end = f"<!-- diagram {machine.name} -->\n", f"<!-- end {machine.name} -->"
        text, block_count = re.subn(f"{start}.*?{end}", start + draw_diagram(machine) + end, text, flags=re.DOTALL)
        if block_count != 1:
            sys.exit(f"The page needs exactly one block from {start.strip()} to {end}")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("page", nargs="?", type=Path, default=PAGE)
    parser.add_argument("--check", action="store_true", help="change nothing, and fail if a diagram is out of date")
    arguments = parser.parse_args()
    current = arguments.page.read_text(encoding="utf-8")
    expected = redraw_diagrams(current)
    if expected == current:
        return
    if arguments.check:
        sys.exit(f"{arguments.page} differs from the transition tables: run `hack/run python hack/diagrams.py`")
    arguments.page.write_text(expected, encoding="utf-8")


if __name__ == "__main__":
    main()
