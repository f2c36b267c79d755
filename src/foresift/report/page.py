"""Fill the report's template, and write the page."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Sequence
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined

from foresift.evaluation.evaluation import Evaluation
from foresift.evaluation.findings import Findings, gather_findings
from foresift.evaluation.gates import Flow
from foresift.evaluation.metrics import SURE
from foresift.outputs import Output
from foresift.report.plots import compute_plot, det_plot, drop_plot
from foresift.report.thumbnails import thumbnail
from foresift.sources.item import Item
from foresift.sources.media.formats import printable

_OPEN_GATES = 64
"""The tree starts unfolded to the depth at which it shows at most this many gates."""


def write_report(
    evaluation: Evaluation,
    path: str | os.PathLike[str],
    *,
    workers: int | None = None,
    overwrite: bool = False,
) -> Findings:
    """Write one self-contained HTML page about `model.evaluate(data, thorough=True)`, and give its figures.

    Unless `overwrite` is set, the page replaces only an earlier report that is unchanged.
    """
    output = Output(path, overwrite)
    findings = gather_findings(evaluation, workers)
    output.write(render(findings).encode(errors="backslashreplace"))
    return findings


def render(findings: Findings) -> str:
    """The page, as text."""
    environment = Environment(
        loader=PackageLoader("foresift.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "amount": _amount,
        "percent": _percent,
        "count": "{:,}".format,
        "price": "{:g}".format,
        "threshold": _threshold,
        "short_name": _short_name,
    }
    weights = [stage["weights"] for stage in findings.model["stages"]]
    page = environment.get_template("page.html").render(
        vars(findings),
        sure=SURE,
        open_depth=_open_depth(findings.flows),
        widest_flow=_widest(findings.flows),
        used_graphs={graph for each in weights for parts in each.values() for graph in parts},
        det_plot=det_plot,
        drop_plot=drop_plot,
        compute_plot=partial(compute_plot, findings),
        thumbnail=lambda item: thumbnail(item, findings.reading),
    )
    return re.sub(r"\n\s+", "\n", page)


def _open_depth(flows: Sequence[Flow]) -> int:
    depth, shown = 0, len(flows)
    while flows := [each for flow in flows if not flow.ignored for each in flow.below]:
        if (shown := shown + len(flows)) > _OPEN_GATES:
            break
        depth += 1
    return depth


def _widest(flows: Sequence[Flow]) -> int:
    shown = (flow for flow in flows if not flow.ignored)
    return max((max(flow.belong + flow.strays, _widest(flow.below)) for flow in shown), default=0)


def _amount(value: float | None, largest: float | None = None) -> str:
    """Three decimals, or what suits the `largest` value of a column: more if it is tiny, fewer if large."""
    if value is None:
        return "\N{EN DASH}"
    scale = abs(value if largest is None else largest)
    size = math.floor(math.log10(scale)) if scale > 1e-12 else 0
    return f"{value:,.{min(3, max(0, 3 - size)) if size >= -2 else 1 - size}f}"


def _percent(share: float | None, decimals: int = 0) -> str:
    """Only nothing reads 0%, and only everything 100%."""
    if share is None:
        return "\N{EN DASH}"
    step = 10.0 ** (-2 - decimals)
    if 1e-7 < share < step / 2:
        return f"<{step:.{decimals}%}"
    return f">{1 - step:.{decimals}%}" if 1e-7 < 1 - share <= step / 2 else f"{abs(share):.{decimals}%}"


def _threshold(value: float) -> str:
    return f"{value:.3g}" if math.isfinite(value) else "closed" if value > 0 else "open"


def _short_name(item: Item) -> str:
    """The end of an item's id and, where a table gave the id, the name of its file."""
    if isinstance(item.content, str) and printable(item.content) != item.id:
        return f"{item.id} ({printable(os.path.basename(item.content))})"
    return "/".join(re.split(r"[/\\]", item.id)[-2:])
