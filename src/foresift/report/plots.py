"""Draw curves as inline SVG. No plot holds a user's words: the page sets those as text around it."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Sequence

import matplotlib.style
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from scipy.special import ndtri

from foresift.evaluation.findings import Findings
from foresift.evaluation.gates import Curve

_BLUE, _ORANGE, _GREY = "#1f6fb2", "#d9662b", "#59636e"
_STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.edgecolor": "#c5ccd3",
    "axes.labelcolor": _GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8ebee",
    "xtick.labelcolor": _GREY,
    "ytick.labelcolor": _GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
}
_EDGE = 0.0002
"""Rates nearer than this to 0 or 1 are drawn on the edge of a DET plot, whose scale never reaches them."""
_TICKS = {0.0: "0", 0.01: "1%", 0.1: "10%", 0.5: "50%", 0.9: "90%", 1.0: "100%"}


def det_plot(curve: Curve, name: str) -> Markup:
    """Misses against false alarms on normal-deviate axes, with the operating point. `name` is unique."""

    def draw(axes: Axes) -> None:
        axes.plot(_deviate(curve.false_alarms), _deviate(curve.misses), color=_BLUE, linewidth=1.8)
        point = _deviate([curve.false_alarm]), _deviate([curve.miss])
        axes.plot(*point, "o", color=_ORANGE, markersize=8, markeredgecolor="white", clip_on=False, zorder=5)
        ticks, reach = _deviate(list(_TICKS)), 0.2 - float(_deviate([0.0])[0])
        axes.set_xticks(ticks[:-1], list(_TICKS.values())[:-1])
        axes.set_yticks(ticks[:-1], list(_TICKS.values())[:-1])
        top = min(reach, max(1.6, float(np.max(point)) + 0.3))
        axes.set(xlim=(-reach, top), ylim=(-reach, top), xlabel="False alarms", ylabel="Missed")

    alternative = f"{curve.miss:.1%} missed at {curve.false_alarm:.2%} false alarms"
    return _svg(draw, (2.4, 2.2), (0.22, 0.19, 0.75, 0.78), name, alternative)


def compute_plot(findings: Findings) -> Markup:
    """Cost against compute: as measured here, as training expected, and the flat baseline's level."""
    comparison = findings.comparison

    def draw(axes: Axes) -> None:
        for points, label, look in (
            (findings.model["curve"], "Expected from training", {"color": "#a9c6e0", "linestyle": "--"}),
            (findings.compute, "On this data", {"color": _BLUE, "marker": "o", "markersize": 3.5}),
        ):
            axes.plot(
                *zip(*sorted((each["price"], each["cost"]) for each in points), strict=True),
                label=label,
                **look,
            )
        if comparison.baseline:
            level = comparison.rivals[-1].cost.value
            axes.axhline(level, color=_GREY, linestyle=":", linewidth=1.2, label="Flat baseline")
        own = [findings.price], [comparison.own.cost.value]
        axes.plot(*own, "o", color=_ORANGE, markersize=9, markeredgecolor="white", label="This model")
        axes.set(xlim=(0, 1.03), xlabel="Compute, as a share of all views", ylabel="Cost per item")
        axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(loc="best")

    return _svg(draw, (4.8, 3.0), (0.13, 0.15, 0.84, 0.82), "compute", "Cost per item against compute")


def _deviate(rates: Sequence[float] | np.ndarray) -> np.ndarray:
    return ndtri(np.clip(rates, _EDGE, 1 - _EDGE))


def _svg(
    draw: Callable[[Axes], None],
    inches: tuple[float, float],
    frame: tuple[float, float, float, float],
    name: str,
    alternative: str,
) -> Markup:
    """The salt makes the ids the same on every run, and different in each plot of the page."""
    text = io.StringIO()
    with matplotlib.style.context(["default", _STYLE | {"svg.hashsalt": name}]):
        figure = Figure(inches)
        draw(figure.add_axes(frame))
        figure.savefig(text, format="svg", transparent=True)
    body = text.getvalue().partition("</metadata>")[2]
    body = re.sub(r'<g id="[^"]*"|<style.*?</style>', lambda found: "<g" * found[0].startswith("<g"), body)
    body = re.sub(r"font-family: [^;\"]*;? ?", "", " ".join(body.split()))
    width, height = (math.ceil(72 * side) for side in inches)
    return Markup(f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(alternative)}">{body}')
