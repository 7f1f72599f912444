"""The report's charts, as SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

Series = Mapping[str, Sequence[tuple[float, float]]]  # points by name

_STYLE: dict[Any, Any] = {
    "font.size": 9,
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "report",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "axes.prop_cycle": cycler(
        color=["#555d66", "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"]
    ),
}
_LABEL_LETTERS = 30


def curves(series: Series, label: str) -> bytes:
    def plot(axes: Axes) -> None:
        for points in series.values():
            axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "", ms=3)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
        axes.set(xlabel="step", ylabel=label, xlim=(0, None), ylim=(0, None))

    return _chart(plot, list(series))


def ap_by_training_count(series: Series) -> bytes:
    def plot(axes: Axes) -> None:
        for points in series.values():
            axes.plot(*zip(*points, strict=True), "o", ms=4, alpha=0.6, mew=0, clip_on=False)
        axes.set_xscale("symlog", linthresh=1, linscale=0.3)  # a class may have no training pair
        axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        most = max(count for points in series.values() for count, _ in points)
        axes.set(xlabel="training labels of the class", ylabel="AP")
        axes.set(xlim=(0, max(1.2 * most, 10)), ylim=(0, 100))

    return _chart(plot, list(series))


def against_threshold(series: Series, threshold: float) -> bytes:
    def plot(axes: Axes) -> None:
        for points, colour in zip(series.values(), ("C1", "C2"), strict=True):
            axes.plot(*zip(*points, strict=True), color=colour, clip_on=False)
        axes.axvline(threshold, color="C0", lw=0.8)
        axes.margins(x=0)
        axes.set(xlabel="threshold", ylabel="percent", ylim=(0, 100))

    return _chart(plot, list(series))


def few_shot_curve(
    stops: Sequence[str], arms: Mapping[str, Sequence[Sequence[float | None]]], label: str
) -> bytes:
    """Each arm has a mean, a low and a high at each stop."""

    def plot(axes: Axes) -> None:
        for number, points in enumerate(arms.values()):
            means, lows, highs = np.array(points, float).T
            # Side by side, or one arm's interval would hide another's.
            places = np.arange(len(stops)) + 0.16 * ((number + 0.5) / len(arms) - 0.5)
            (line,) = axes.plot(places, means, "o-", ms=4)
            axes.vlines(places, lows, highs, color=line.get_color(), lw=1, alpha=0.6)
        axes.set_xticks(range(len(stops)), stops)
        axes.set(xlabel="training pairs a verb", ylabel=label)

    return _chart(plot, list(arms), (6, 3.6))


def _chart(
    plot: Callable[[Axes], None], names: list[str], inches: tuple[float, float] = (3.9, 2.9)
) -> bytes:
    with matplotlib.rc_context(_STYLE):
        figure = Figure(figsize=inches)
        axes = figure.add_axes((0.15, 0.16, 0.82, 0.81))
        plot(axes)
        if len(names) > 1:
            # The end of a path tells more than its start. A label must not start with "_".
            labels = [" " + name[-_LABEL_LETTERS:] for name in names]
            lines = axes.lines[: len(names)]
            axes.legend(lines, labels, fontsize=8, edgecolor="none", handletextpad=0.2)
        figure.savefig(output := io.BytesIO(), format="svg", metadata={"Date": None})
    return output.getvalue()
