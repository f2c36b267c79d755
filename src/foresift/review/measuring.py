"""Measure a model on the random checks, and keep the trend of its earlier selves."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from foresift.evaluation.metrics import score_concepts
from foresift.files import write_atomically
from foresift.model.model import CoreModel
from foresift.model.verdict import Verdict
from foresift.review.folder import is_reserved
from foresift.review.labels import Label
from foresift.review.learner import Round, probabilities_of
from foresift.sources.labelled.sheets import RANDOM
from foresift.training.planning.intervals import Sample
from foresift.tree import Concept, Costs, Taxonomy

_TREND_FORMAT = 1
_TREND_ITEMS = 500
"""The trend keeps each earlier model's guess for this many of the reserved items."""
_TREND_GROWTH = 1.2
"""A point is kept for good once the labels have grown by this factor since the last one."""


def checks_of(labels: Mapping[str, Label], taxonomy: Taxonomy) -> dict[str, set[Concept]]:
    """The truth of the random checks. One that was skipped, or given a broader concept, cannot be counted."""
    leaves = set(taxonomy.leaves)
    own = ((id, set(label.concepts)) for id, label in labels.items() if label.how == RANDOM)
    return {id: concepts for id, concepts in own if concepts and concepts <= leaves}


def _share(hits: Sequence[bool]) -> dict[str, float] | None:
    everything = np.ones(len(hits), bool)
    sample = Sample(np.ones(len(hits)), np.arange(len(hits)))
    estimate = sample.rate(np.asarray(hits), everything) if len(hits) else None
    return asdict(estimate) if estimate else None


def measure(
    model: CoreModel, verdicts: Mapping[str, Verdict], checks: Mapping[str, set[Concept]], costs: Costs
) -> dict[str, Any]:
    """Figures with 95% intervals. `costs` are for all leaves of the taxonomy: one that is never given is missed."""
    leaves = model.taxonomy.leaves
    pairs = [(verdicts[id], own) for id, own in checks.items() if id in verdicts and own <= set(leaves)]
    if not pairs:
        return {"checks": 0, "concepts": []}
    names = list(map(model.taxonomy.name, leaves))
    truth = np.array([[leaf in own for leaf in leaves] for _, own in pairs])
    given = np.array([[name in verdict.labels for name in names] for verdict, _ in pairs])
    sample = Sample(np.ones(len(pairs)), np.arange(len(pairs)))
    named = {
        concept: np.array(
            [f"{verdict.concept}/".startswith("/".join((*concept, ""))) for verdict, _ in pairs]
        )
        for concept in model.trained.inner_concepts
    }
    right = _share([model.leaves[int(probabilities_of(each).argmax())] in own for each, own in pairs])
    return {"checks": len(pairs), "right": right} | concept_figures(
        model, leaves, given, truth, costs, sample, named
    )


def concept_figures(
    model: CoreModel,
    leaves: Sequence[Concept],
    given: np.ndarray,
    truth: np.ndarray,
    costs: Costs,
    sample: Sample,
    named: Mapping[Concept, np.ndarray],
) -> dict[str, Any]:
    """The mean cost, and `score_concepts` as plain data in the taxonomy's order."""
    scores = score_concepts(leaves, given, truth, costs, sample, named)
    return {
        "cost": asdict(sample.cost(costs.charge(given, truth), costs.usual_mistake)),
        "concepts": [
            {"path": "/".join(concept), **asdict(scores[concept])}
            for concept in model.taxonomy.concepts
            if concept in scores and (scores[concept].items or scores[concept].given)
        ],
    }


class Trend:
    """Earlier models' best guesses for the reserved items, so that today's checks can measure them all."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._points: list[dict[str, Any]] = []
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):  # It is no loss to start anew.
            stored = json.loads(file.read_bytes())
            self._points = stored["points"] if stored["format"] == _TREND_FORMAT else []

    def note(self, latest: Round) -> None:
        assert latest.model is not None
        leaves = ["/".join(leaf) for leaf in latest.model.leaves]
        reserved = islice(filter(is_reserved, latest.verdicts), _TREND_ITEMS)
        guesses = {id: leaves[int(probabilities_of(latest.verdicts[id]).argmax())] for id in reserved}
        points = [point for point in self._points if point["labels"] < latest.taught]
        if len(points) > 1 and points[-1]["labels"] < _TREND_GROWTH * points[-2]["labels"] + 5:
            points.pop()
        self._save([*points, {"labels": latest.taught, "guesses": guesses}])

    def rename(self, moves: Mapping[Concept, Concept]) -> None:
        paths = {"/".join(old): "/".join(new) for old, new in moves.items()}
        self._save(
            [
                point | {"guesses": {id: paths.get(path, path) for id, path in point["guesses"].items()}}
                for point in self._points
            ]
        )

    def measured(self, checks: Mapping[str, set[Concept]]) -> list[dict[str, float]]:
        """Each point's share of right guesses, on the checks that all of them have a guess for.

        An early point that was made from few items is left out, so that it does not thin the checks of the others.
        """
        truth = {id: set(map("/".join, own)) for id, own in checks.items()}
        known = [truth.keys() & point["guesses"].keys() for point in self._points]
        most = max(map(len, known), default=0)
        kept = [pair for pair in zip(self._points, known, strict=True) if len(pair[1]) >= 0.8 * most]
        common = set(truth).intersection(*(ids for _, ids in kept))
        shares = (_share([point["guesses"][id] in truth[id] for id in common]) for point, _ in kept)
        return [
            share | {"labels": point["labels"]}
            for share, (point, _) in zip(shares, kept, strict=True)
            if share
        ]

    def _save(self, points: list[dict[str, Any]]) -> None:
        write_atomically(self._file, json.dumps({"format": _TREND_FORMAT, "points": points}).encode())
        self._points = points
