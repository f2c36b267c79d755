"""Notice when the inputs themselves have moved, which no threshold can mend."""

from __future__ import annotations

import logging
from collections import deque
from typing import Any

import numpy as np
from scipy.special import bdtrc

from foresift.model.model import Model
from foresift.model.verdict import Verdict

log = logging.getLogger(__name__)

_USUAL = 0.05
"""The share of training items that count as strange."""
_AUDITED_ALARM = 0.35
_UNFAMILIAR_ALARM = 0.15


class InputWatch:
    """Watches how many items are unfamiliar, and how strange the audited ones are in the dearest view."""

    def __init__(self, model: Model) -> None:
        self.retraining_due = False
        self._strange = float(np.quantile(model.trained.held_out.novelty[:, -1], 1 - _USUAL))
        self._unfamiliar: deque[bool] = deque(maxlen=1_000)
        self._audited: deque[bool] = deque(maxlen=40)

    def observe(self, verdict: Verdict) -> None:
        self._unfamiliar.append(verdict.unfamiliar)
        if verdict.trace is not None and verdict.trace.novelty:
            self._audited.append(verdict.trace.novelty[-1] > self._strange)

    def review(self, count: int) -> None:
        """Warn when the inputs move away, and not again until they have clearly come back."""
        easing = 0.5 if self.retraining_due else 1.0
        signs = ((self._unfamiliar, _UNFAMILIAR_ALARM), (self._audited, _AUDITED_ALARM))
        shares = [
            sum(flags) / len(flags)
            for flags, alarm in signs
            if sum(flags) > easing * alarm * len(flags) and bdtrc(sum(flags) - 1, len(flags), _USUAL) < 1e-4
        ]
        if shares and not self.retraining_due:
            log.warning(
                "Retraining is due: at item %s, %.0f%% of recent items are unlike the training data. "
                "`foresift review` picks the ones most worth labelling.",
                f"{count:,}",
                100 * max(shares),
            )
        elif self.retraining_due and not shares:
            log.info("At item %s the inputs are like the training data again.", f"{count:,}")
        self.retraining_due = bool(shares)

    def state(self) -> list[Any]:
        return [self.retraining_due, list(map(int, self._unfamiliar)), list(map(int, self._audited))]

    def restore(self, state: list[Any]) -> None:
        self.retraining_due = bool(state[0])
        self._unfamiliar.extend(map(bool, state[1]))
        self._audited.extend(map(bool, state[2]))
