"""A bar chart of speed relative to stock Scrapy, from what `python -m benchmarks --json` saved."""

import json
from argparse import ArgumentParser
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.configs import CONFIGS
from benchmarks.report import speeds

_OURS, _OTHERS, _INK = "#2166ac", "#b0b7bf", "#24292f"
# The server sets the pace of this workload, so its speed says nothing.
_PACED = "stalls"
_STYLE = {
    # Text stays text, and ids stay the same, so the file is small and its diffs are too.
    "svg.fonttype": "none",
    "svg.hashsalt": "benchmarks",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": _INK,
}


def _bars(result: dict) -> dict[str, list[float]]:
    """The speed of every run of each configuration that does the work, with its median first."""
    stock = result["medians"]["stock"]["speed"]
    return {
        name: [result["ratios"][name]["speed"], *(speed / stock for speed in speeds(runs))]
        for name, runs in result["runs"].items()
        if CONFIGS[name].parses
    }


def _draw(axes: Axes, title: str, bars: dict[str, list[float]]) -> None:
    for row, (name, ratios) in enumerate(bars.items()):
        config = CONFIGS[name]
        axes.barh(row, ratios[0], height=0.72, color=_OURS if config.is_ours else _OTHERS)
        axes.plot([min(ratios), max(ratios)], [row, row], color=_INK, linewidth=0.8)
        axes.annotate(
            f"{ratios[0]:.2f}x",
            (max(*ratios, 1), row),
            xytext=(4, 0),
            textcoords="offset points",
            va="center",
        )
    axes.axvline(1, color=_INK, linewidth=0.6, linestyle=":")
    axes.set_yticks(range(len(bars)), [CONFIGS[name].label for name in bars])
    axes.set_ylim(len(bars) - 0.5, -0.5)
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(title, loc="left", fontsize=9.5, fontweight="bold")


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("results", type=Path, metavar="RESULTS.json")
    parser.add_argument("out", type=Path, metavar="OUT.svg")
    parser.add_argument("-w", "--workloads", nargs="+", metavar="NAME", help="(all but stalls)")
    options = parser.parse_args()

    results = json.loads(options.results.read_text())["workloads"]
    panels = {
        result["description"]: _bars(result)
        for name, result in results.items()
        if result["runs"] and (name in options.workloads if options.workloads else name != _PACED)
    }
    if not panels:
        parser.error(f"{options.results} has nothing to draw")

    rows = [len(bars) for bars in panels.values()]
    with matplotlib.rc_context(_STYLE):
        figure = Figure((7.5, 0.2 * sum(rows) + 0.35 * len(rows) + 0.3), layout="constrained")
        grid = figure.subplots(len(rows), sharex=True, squeeze=False, height_ratios=rows)
        for [axes], (title, bars) in zip(grid, panels.items(), strict=True):
            _draw(axes, title, bars)
        figure.supxlabel(
            "Speed relative to stock Scrapy. Lines span the runs, if there are several.", fontsize=9
        )
        figure.savefig(options.out, facecolor="white", metadata={"Date": None})


if __name__ == "__main__":
    main()
