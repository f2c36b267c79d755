"""Draw curves as inline SVG. No plot holds a user's words: the page sets those as text around it."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import matplotlib.style
import numpy as np
from markupsafe import Markup, escape
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, PercentFormatter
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
_DOT: dict[str, Any] = {
    "marker": "o",
    "linestyle": "",
    "color": _ORANGE,
    "markersize": 8,
    "markeredgecolor": "white",
    "clip_on": False,
    "zorder": 5,
}
_WIDE = (4.8, 3.0), (0.13, 0.15, 0.82, 0.82)
"""The inches of a large plot, and the part of them that its axes take."""
_EDGE = 0.0002
"""Rates nearer than this to 0 or 1 are drawn on the edge of a DET plot, whose scale never reaches them."""
_TICKS = {0.0: "0", 0.01: "1%", 0.1: "10%", 0.5: "50%", 0.9: "90%", 1.0: "100%"}


def det_plot(curve: Curve, name: str) -> Markup:
    """Misses against false alarms on normal-deviate axes, with the operating point. `name` is unique."""

    def draw(axes: Axes) -> None:
        axes.plot(_deviate(curve.false_alarms), _deviate(curve.misses), color=_BLUE, linewidth=1.8)
        point = _deviate([curve.false_alarm]), _deviate([curve.miss])
        axes.plot(*point, **_DOT)
        ticks, reach = _deviate(list(_TICKS)), 0.2 - float(_deviate([0.0])[0])
        axes.set_xticks(ticks[:-1], list(_TICKS.values())[:-1])
        axes.set_yticks(ticks[:-1], list(_TICKS.values())[:-1])
        top = min(reach, max(1.6, float(np.max(point)) + 0.3))
        axes.set(xlim=(-reach, top), ylim=(-reach, top), xlabel="False alarms", ylabel="Missed")

    alternative = f"{curve.miss:.1%} missed at {curve.false_alarm:.2%} false alarms"
    return _svg(draw, (2.4, 2.2), (0.22, 0.19, 0.75, 0.78), name, alternative)


def drop_plot(curve: Curve) -> Markup:
    """The share of the ignored items dropped against that of the wanted ones lost, with the operating point."""

    def draw(axes: Axes) -> None:
        axes.plot(curve.false_alarms, 1 - curve.misses, color=_BLUE, linewidth=1.8)
        axes.plot([curve.false_alarm], [1 - curve.miss], **_DOT)
        axes.set(xlabel="Wanted items lost", ylabel="Ignored items dropped")
        axes.set(xlim=(0, min(1, max(0.1, 2 * curve.false_alarm))), ylim=(0, 1))
        axes.xaxis.set(
            major_locator=MaxNLocator(5, steps=(1, 2, 5, 10)), major_formatter=PercentFormatter(1, 0)
        )
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    alternative = (
        f"{1 - curve.miss:.1%} of the ignored items dropped, {curve.false_alarm:.1%} of the wanted lost"
    )
    return _svg(draw, *_WIDE, "drops", alternative)


def compute_plot(findings: Findings, noun: str) -> Markup:
    """Cost against speed, or against compute for a table: as measured here, and as training expected."""
    comparison, timed = findings.comparison, bool(findings.milliseconds)
    along = "items_per_second" if timed else "price"

    def draw(axes: Axes) -> None:
        for points, label, look in (
            (findings.model["curve"], "Expected from training", {"color": "#a9c6e0", "linestyle": "--"}),
            (findings.compute, "On this data", {"color": _BLUE, "marker": "o", "markersize": 3.5}),
        ):
            if known := sorted(
                (each[along], each["cost"]) for each in points if each[along] and each["cost"] is not None
            ):
                axes.plot(*zip(*known, strict=True), label=label, **look)
        if comparison.baseline:
            level = comparison.rivals[-1].cost.value
            axes.axhline(level, color=_GREY, linestyle=":", linewidth=1.2, label="Flat baseline")
        own = 1000 / findings.milliseconds if findings.milliseconds else findings.price
        axes.plot([own], [comparison.own.cost.value], label="This model", **_DOT)
        if timed:
            axes.set(xscale="log", xlabel=f"{noun.capitalize()} a second on one core")
            axes.xaxis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}")
            axes.minorticks_off()
        else:
            axes.set(xlim=(0, 1.03), xlabel="Compute, as a share of all views")
            axes.xaxis.set_major_formatter(PercentFormatter(1))
        axes.set(ylim=(0, 1.1 * axes.get_ylim()[1]), ylabel="Cost per item")
        axes.legend(loc="best")

    return _svg(draw, *_WIDE, "compute", f"Cost per item against {'speed' if timed else 'compute'}")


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
