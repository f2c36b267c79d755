"""The commented project file that `foresift init` writes."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from foresift.project.meaning import EMPTY_NAMES
from foresift.tree import Concept, Taxonomy
from foresift.tree.taxonomy import fold

_SETTINGS = """
# A change to the concepts, `context`, `descriptions` or `views` needs `foresift train`.
# `foresift tune` applies any other in seconds, with no data.

# What mistakes cost. A concept without costs of its own takes its parent's, or else the default.
costs:
  default: {{miss: 1, false_alarm: 1}}
  # {first}: {{miss: 10}}    # missing one is ten times as bad as a false alarm
  # {last}: ignore    # something to discard: it is never given as a label

# The lowest precision or recall that you accept. It is promised with 90% confidence, or refused.
# targets:
#   {first}: {{precision: 0.95}}

# How common concepts are in the data that you will sort, where that differs from the training data.
# shares:
#   {last}: 0.8

# Pictures are also matched against words, so a concept needs no examples. Say what all the pictures are, and
# describe any concept whose name does not say what it looks like.
# context: a camera trap photo
# descriptions:
#   {first}: a few words on what it looks like

# The features to learn from.
# views: [{views}]

# A limit on the average compute per item, as a share of running every stage.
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
        "# What to sort into. Nest concepts to any depth; the data's labels are matched by name.",
        "concepts:",
    ]
    for concept in taxonomy.concepts:
        count = f"    # {counts[concept]:,} labelled" if counts[concept] else ""
        lines.append(f"{'  ' * len(concept)}{_quoted(concept[-1])}:{count}")
    lines += [f"{key}: {json.dumps(value, ensure_ascii=False)}" for key, value in layout.items()]
    # The examples ignore the last leaf, which should be the blanks if there are any.
    leaves = sorted(taxonomy.leaves, key=lambda leaf: fold(leaf[-1]) in EMPTY_NAMES)
    first, last = (_quoted(taxonomy.name(leaves[index])) for index in (0, -1))
    settings = _SETTINGS.format(first=first, last=last, views=", ".join(map(_quoted, views)))
    return "\n".join([*lines, settings])
