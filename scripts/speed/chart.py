"""The chart of the performance page."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib as mpl
from matplotlib.figure import Figure

SERIES = {"the fastest peer": "#9aa3af", "cranelift": "#7fa8e6", "llvm": "#1d5cc0"}


def draw(speeds: Mapping[str, tuple[float, float, float]], path: Path) -> None:
    """Each case has the GB/s of each series."""
    figure = Figure((8, 0.55 * len(speeds) + 1), layout="constrained")
    axes = figure.subplots()
    for number, (label, colour) in enumerate(SERIES.items()):
        places = [row + 0.27 * (number - 1) for row in range(len(speeds))]
        bars = axes.barh(places, [own[number] for own in speeds.values()], 0.27, color=colour, label=label)
        axes.bar_label(bars, fmt="%.1f", padding=3, fontsize=8)
    axes.set_yticks(range(len(speeds)), list(speeds))
    axes.set(xlabel="GB/s of the wide tensor, on one thread", ylim=(len(speeds) - 0.5, -0.5))
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(SERIES), frameon=False)
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})
