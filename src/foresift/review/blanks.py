"""Choose the answers that place the cut between the blanks and what is wanted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foresift.model.verdict import Verdict
from foresift.sources.sequences import Shot, number_sequences


def choose_cut_checks(verdicts: Sequence[Verdict], labelled: np.ndarray) -> list[int]:
    """Give the numbers of the items that are not `labelled` (items,), in the order in which to ask for them.

    The `verdicts` are in capture order, with their shots. A promise counts visits, so each visit gets an answer before
    any gets another. Within that the order is random, since answers that were picked by score would flatter the cut.
    """
    shots = (each.trace.shot if each.trace and each.trace.shot else Shot(each.origin) for each in verdicts)
    visits = list(number_sequences(shots))
    answers, turns = Counter(visit for visit, known in zip(visits, labelled, strict=True) if known), {}
    for row in np.random.default_rng(0).permutation(len(verdicts)).tolist():
        if verdicts[row].error is None and not labelled[row]:
            turns[row] = answers[visits[row]]
            answers[visits[row]] += 1
    return sorted(turns, key=turns.__getitem__)
