"""The commented project file that `foresift init` writes."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from foresift.tree import Concept, Taxonomy

_SETTINGS = """
# What mistakes cost. A concept hands its costs down, and the nearest statement wins.
# `foresift tune` applies a change to any key below, but `context`, `descriptions` and `views`, with no data.
costs:
  default: {{miss: 1, false_alarm: 1}}
  # {first}: {{miss: 10}}    # missing one is ten times as bad as a false alarm
  # {last}: ignore    # learned as background, never given as a label

# A least precision or recall, held with 90% confidence.
# targets:
#   {first}: {{precision: 0.95}}

# How common concepts are in the real stream, where that differs from the training data.
# shares:
#   {last}: 0.8

# Pictures are also matched against words, so a concept needs no examples. Say what all the pictures are, and
# describe any concept whose name does not say what it looks like.
# context: a camera trap photo
# descriptions:
#   {last}: an empty forest with no animal

# The features to learn from.
# views: [{views}]

# A cap on the mean compute per item, as a share of computing every view.
# budget: 0.45    # or a time, such as 40ms

# scoring: joint    # or local
# strategy: auto    # or myopic, foresighted, centralized, exact
# unfamiliar: true    # give no label to items unlike the training data
# one_label: false    # give at most one label per item
"""


def _quoted(name: str) -> str:
    plain = re.fullmatch(r"[^\W\d](?:[\w ./-]*\w)?", name)
    if plain and name.lower() not in ("null", "yes", "no", "on", "off", "true", "false"):
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def project_template(
    taxonomy: Taxonomy, counts: Counter[Concept], views: Sequence[str], layout: Mapping[str, Any]
) -> str:
    """Write a project file for a taxonomy, with the number of examples beside each concept.

    `layout` holds the keys that say how the data was read.
    """
    lines = [
        "# The taxonomy. Nest concepts to any depth; the data's labels are matched by name.",
        "concepts:",
    ]
    for concept in taxonomy.concepts:
        count = f"    # {counts[concept]:,} labelled" if counts[concept] else ""
        lines.append(f"{'  ' * len(concept)}{_quoted(concept[-1])}:{count}")
    lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in layout.items()]
    first, last = (_quoted(taxonomy.name(taxonomy.leaves[index])) for index in (0, -1))
    settings = _SETTINGS.format(first=first, last=last, views=", ".join(map(_quoted, views)))
    return "\n".join([*lines, settings])
