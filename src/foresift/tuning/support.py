"""Say what the labels can promise in place of a target, and how many more the target itself would need."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from foresift.tuning.targets import Support, Target

_RATES = (*(percent / 100 for percent in range(1, 100)), 0.995, 0.998, 0.999)
_MOST_COPIES = 100
"""No more than this many times the present labels are asked for."""


def find_support(target: Target, count: int, passes: Callable[[Target], bool]) -> Support:
    """Search by `passes`, which puts a target to the whole test. Its concept has `count` labelled items.

    The highest rate is one that has passed, so it is accepted when it is asked for next.
    """
    holds = passes(target)
    rates = [rate for rate in _RATES if (rate > target.least if holds else rate < target.least)]
    low, high = -1, len(rates)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if passes(replace(target, least=rates[middle])) else (low, middle)
    highest = rates[low] if low >= 0 else target.least if holds else None
    promise = f"A {target.measure} of {highest:g}" if highest else f"No {target.measure}"
    more, need = (0, "") if holds else _labels_needed(target, count, passes)
    return Support(holds, highest, more, f"{need} {promise} can be promised now.".strip())


def _labels_needed(target: Target, count: int, passes: Callable[[Target], bool]) -> tuple[int | None, str]:
    """How many more labels would pass the test if they fared like the present ones, within 3%."""
    if not count:
        fewest = math.ceil(math.log(1 - target.confidence) / math.log(target.least))
        return fewest, f"It has no labelled items, and needs at least {fewest:,} more."

    def suffice(more: int) -> bool:
        return passes(replace(target, copies=1 + more / count))

    too_few, enough = 0, math.ceil(_MOST_COPIES * count + 10 / (1 - target.least))
    if not suffice(enough):
        return (
            None,
            f"More labels like its {count:,} would not help: the scores do not set it apart well enough.",
        )
    while enough - too_few > max(1, 0.03 * too_few):
        middle = max(too_few + 1, math.isqrt(max(too_few, 1) * enough))
        too_few, enough = (too_few, middle) if suffice(middle) else (middle, enough)
    rest = ", with the other concepts in proportion" if target.measure == "precision" else ""
    return enough, f"It has {count:,} labelled items, and needs about {enough:,} more{rest}."
