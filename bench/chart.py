"""Draws kyarn's speedup over each peer: `python -m bench.chart build/bench.json >CHART.svg`."""

import json
import math
import sys
from collections.abc import Iterator
from pathlib import Path
from xml.sax.saxutils import escape

from tests.support.harness import Json

TICKS = (0.25, 0.5, 1, 2, 5, 10, 20, 50)
WIDTH, LEFT, RIGHT, TOP, ROW_HEIGHT = 860, 400, 60, 50, 18
DEFAULT_COLOUR, TUNED_COLOUR = "#2563eb", "#94a3b8"


def _compute_x(ratio: float) -> float:
    low, high = math.log(TICKS[0]), math.log(TICKS[-1])
    return round(LEFT + (WIDTH - LEFT - RIGHT) * (min(max(math.log(ratio), low), high) - low) / (high - low), 1)


def _format_text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}">{escape(text)}</text>'


def draw_chart(figures: list[Json]) -> Iterator[str]:
    height = TOP + ROW_HEIGHT * len(figures) + 10
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" style="font: 12px sans-serif">'
    yield '<rect width="100%" height="100%" fill="white"/>'
    yield _format_text(
        WIDTH / 2, 18, "How many times better than the peer. Blue: the peer at its defaults. Grey: tuned.", "middle"
    )
    for tick in TICKS:
        yield f'<path d="M{_compute_x(tick)} {TOP - 4}V{height - 8}" stroke="{"black" if tick == 1 else "#e2e8f0"}"/>'
        yield _format_text(_compute_x(tick), TOP - 9, f"{tick:g}x", "middle")
    for row_index, figure in enumerate(figures):
        y, (start, end) = TOP + ROW_HEIGHT * row_index, sorted((_compute_x(1), _compute_x(figure["ratio"])))
        colour = TUNED_COLOUR if "," in figure["peer"] else DEFAULT_COLOUR
        yield _format_text(LEFT - 8, y + 11, f"{figure['name']} / {figure['peer']}", "end")
        yield f'<rect x="{start}" y="{y}" width="{end - start:.1f}" height="{ROW_HEIGHT - 4}" fill="{colour}"/>'
        yield _format_text(end + 4, y + 11, f"{figure['ratio']:.3g}x", "start")
    yield "</svg>"


if __name__ == "__main__":
    measured = [figure for path in sys.argv[1:] for figure in json.loads(Path(path).read_text())["figures"]]
    print(
        *draw_chart(
            [
                figure
                for figure in measured
                if figure["ratio"] and figure["peer"].startswith(("Job", "YARN", "Spark", "Dask", "HyperQueue"))
            ]
        ),
        sep="\n",
    )
