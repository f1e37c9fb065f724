"""The chart of the performance page."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

SERIES = {"the fastest peer": "#9aa3af", "cranelift": "#7fa8e6", "llvm": "#1d5cc0"}


Speeds = Mapping[str, tuple[float, float, float]]
"""For each case, the speed of each series."""


def draw_bars(axes: Axes, speeds: Speeds, unit: str, digits: int) -> None:
    for number, (label, colour) in enumerate(SERIES.items()):
        places = [row + 0.27 * (number - 1) for row in range(len(speeds))]
        bars = axes.barh(places, [own[number] for own in speeds.values()], 0.27, color=colour, label=label)
        axes.bar_label(bars, fmt=f"%.{digits}f", padding=3, fontsize=8)
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.set(xlabel=f"{unit} of the wide tensor, on one thread", ylim=(len(speeds) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)


def draw(plain: Speeds, searched: Speeds, path: Path) -> None:
    """The plain cases are in GB/s, and those that search in MB/s."""
    counts = [len(plain), len(searched)]
    figure = Figure((8, 0.55 * sum(counts) + 1.6), layout="constrained")
    upper, lower = figure.subplots(2, height_ratios=counts)
    draw_bars(upper, plain, "GB/s", 1)
    figure.legend(loc="outside upper center", ncols=len(SERIES), frameon=False)
    draw_bars(lower, searched, "MB/s", 0)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
