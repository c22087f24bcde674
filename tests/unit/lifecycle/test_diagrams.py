import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/internals/lifecycle.md").read_text()


def run_diagrams_script(*arguments):
    return subprocess.run(
        [sys.executable, ROOT / "hack/diagrams.py", *arguments], capture_output=True, text=True, check=False
    )


def test_drift_is_reported_and_then_repaired(tmp_path):
    page = tmp_path / "page.md"
    stale = PAGE.replace("    RUNNING --> FINISHING: ATTEMPT_UNREGISTERED (saved)\n", "")
    page.write_text(stale)

    result = run_diagrams_script("--check", page)
    assert result.returncode == 1
    assert "differs from the transition tables" in result.stderr
    assert page.read_text() == stale

    assert run_diagrams_script(page).returncode == 0
    assert page.read_text() == PAGE
    assert run_diagrams_script("--check", page).returncode == 0


def test_a_missing_marker_is_an_error_and_leaves_the_page_unchanged(tmp_path):
    page = tmp_path / "page.md"
    broken = PAGE.replace("<!-- end RMApp -->", "")
    page.write_text(broken)
    assert "<!-- end RMApp -->" in run_diagrams_script(page).stderr
    assert page.read_text() == broken
