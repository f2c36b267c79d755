"""Fit a stage for each set of views, and keep those that lower the held-out loss."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from foresift.errors import ForesiftError
from foresift.model.scorers import ExternalScorer, PresenceScorer, Scorer, SvmScorer, Views, WordScorer
from foresift.model.stages import HeldOut, RowKind, Stage
from foresift.progress import progress
from foresift.svm.tasks import FittedTasks, Tasks, ViewData, fit_tasks
from foresift.training.data.augmentation import typical_square
from foresift.training.data.folds import testable
from foresift.training.fitting.calibrating import fit_calibration, held_out_loss
from foresift.training.fitting.novelty import fit_novelty, for_networks
from foresift.training.fitting.pricing import TRIFLE, Pricing, prior_say
from foresift.tree import BinaryTree
from foresift.views.classic import is_grey
from foresift.views.columns import SCORES
from foresift.views.subject.presence import PRESENCE
from foresift.views.view import View

log = logging.getLogger(__name__)

_LEAST_GAIN = 0.02
"""A dearer stage must lower the held-out log loss by this share."""
_WORTH_THE_DETOUR = 0.08
"""The last stage needs the middle stages' dear views only if they lower that loss by this share."""
_ENOUGH_GREY = 0.1
"""A stage that has trained on this share of grey pictures may judge others."""
FEW_EXAMPLES = 5
"""A leaf with fewer examples is judged unfamiliar by its words, not by the distance from them."""


@dataclass(frozen=True, eq=False)
class TrainingRows:
    """Rows to train on, with the arrays of `Tasks`: `targets` is (rows, tasks) and `folds` is (2, rows).

    A view that a row lacks is NaN there.
    """

    features: Views
    targets: np.ndarray
    classes: np.ndarray
    weights: np.ndarray
    folds: np.ndarray

    def __add__(self, other: TrainingRows) -> TrainingRows:
        def rows(part: TrainingRows, name: str, like: np.ndarray) -> np.ndarray:
            missing = np.broadcast_to(np.float32("nan"), (len(part.classes), like.shape[1]))
            return part.features.get(name, missing)

        views = {**other.features, **self.features}
        return TrainingRows(
            {
                name: np.concatenate([rows(self, name, like), rows(other, name, like)])
                for name, like in views.items()
            },
            np.r_[self.targets, other.targets],
            np.r_[self.classes, other.classes],
            np.r_[self.weights, other.weights],
            np.c_[self.folds, other.folds],
        )

    def having(self, names: Sequence[str]) -> np.ndarray:
        """The numbers of the rows that have all these views."""
        if not len(self.classes):
            return self.classes
        return np.flatnonzero(np.all([np.isfinite(self.features[name][:, 0]) for name in names], axis=0))


@dataclass(frozen=True, eq=False)
class Candidate:
    """A stage on the `views` offered, and the held-out `rows` with its scores. `loss` is None if no label tests it."""

    stage: Stage
    views: Sequence[str]
    rows: HeldOut
    loss: float | None


@dataclass(frozen=True, eq=False, kw_only=True)
class StageFitter:
    """What all the stages of a model share. `by_group` says that the scene folds hold out real groups.

    `words` has a scorer for each view that knows them, the dearest last. `empty` numbers the leaves that mean "no
    subject".
    """

    tree: BinaryTree
    views: Sequence[View]
    pricing: Pricing
    external: ExternalScorer | None
    words: Sequence[WordScorer]
    empty: Sequence[int]
    several: bool
    by_group: bool
    compression: Views
    altered: Views
    featureless: Views
    seed: int
    workers: int | None

    def fit(
        self,
        levels: Sequence[Sequence[str]],
        training: TrainingRows,
        rows: HeldOut,
        unlabelled: Views | None = None,
    ) -> list[Candidate]:
        """Fit a stage on each level's views. `rows` are those of `training` to test on, as yet without scores.

        Unlabelled rows join a stage's graph only where that lowers its held-out loss.
        """
        candidates: list[Candidate] = []
        for _, alike in groupby(levels, key=lambda level: training.having(level).tobytes()):
            own = list(alike)
            found = self._fit_alike(own, training, rows, None)
            if unlabelled and any(each.loss is not None and each.stage.weights for each in found):
                others = zip(found, self._fit_alike(own, training, rows, unlabelled), strict=True)
                found = [other if _gain(plain, other) > _LEAST_GAIN else plain for plain, other in others]
            candidates += found
        return candidates

    def _fit_alike(
        self, levels: Sequence[Sequence[str]], training: TrainingRows, rows: HeldOut, unlabelled: Views | None
    ) -> list[Candidate]:
        """Fit the levels that the same rows serve, on shared kernels."""
        used = training.having(levels[0])
        fits = self._fit_svms(levels, training, used, unlabelled)
        candidates = (
            self._candidate(level, fit, training, used, rows) for level, fit in zip(levels, fits, strict=True)
        )
        return [each for each in candidates if each]

    def _fit_svms(
        self,
        levels: Sequence[Sequence[str]],
        training: TrainingRows,
        used: np.ndarray,
        unlabelled: Views | None,
    ) -> Sequence[FittedTasks | None]:
        """Fit each level's SVMs, unless the user's own scores serve every node or words are all there is."""
        tree, classes = self.tree, training.classes[used]
        views = [
            view
            for view in self.views
            if view.name not in (SCORES, PRESENCE) and any(view.name in each for each in levels)
        ]
        unserved = np.setdiff1d(np.arange(len(tree.nodes)), self.external.columns if self.external else [])
        if not len(unserved) and views:
            log.info("The score columns serve every node, so the other columns are not used.")
        if not len(unserved) or len(np.unique(classes[classes >= 0])) < 2:
            return [None] * len(levels)
        if not views:
            yes, no = (
                " or ".join(np.array(tree.leaves)[tree.below[:, 2 * unserved[-1] + side]][:4])
                for side in (0, 1)
            )
            raise ForesiftError(
                f"No score:CONCEPT column tells {yes} from {no}. Add one for either side, or feature columns."
            )
        places = [[place for place, view in enumerate(views) if view.name in level] for level in levels]
        inputs = []
        for view in views:
            own = training.features[view.name]
            if (altered := self.altered.get(view.name)) is not None:  # The labelled items come first.
                altered = np.r_[altered, own[len(altered) :]][used]
            own = own if len(used) == len(own) else own[used]
            rows = np.concatenate([own, unlabelled[view.name]]) if unlabelled else own
            inputs.append(ViewData(view.name, rows, view.family, view.standardize, prior_say(view), altered))
        tasks = Tasks(
            training.targets[used], classes, training.weights[used], training.folds[:, used], self.by_group
        )
        stages = [level or places[1] for level in places]  # Scores alone cannot fill a stage here.
        with progress("Classifiers", 100) as advance:
            fits = fit_tasks(inputs, tasks, stages, self.seed, lambda part: advance(100 * part), self.workers)
        if not all(each.converged for each in fits):
            log.warning(
                "The classifiers did not fully converge. The forecast still measures them as they are."
            )
        return fits

    def _blind_to_grey(self, fit: FittedTasks | None, training: TrainingRows, used: np.ndarray) -> str | None:
        """The stage's view of colour, if it has no network and too few grey examples to judge night frames."""
        names = [view.name for view in fit.scorer.views] if fit else []
        views = {view.name: view for view in self.views if view.name in names and not view.kind.tabular}
        if "color" not in views or any(view.price > TRIFLE for view in views.values()):
            return None
        grey, classes = is_grey(training.features["color"][used]), training.classes[used] + 1
        of_one_leaf = (np.bincount(classes, grey) > np.bincount(classes) / 2).any()
        return None if of_one_leaf or grey.mean() >= _ENOUGH_GREY else "color"

    def _candidate(
        self,
        level: Sequence[str],
        fit: FittedTasks | None,
        training: TrainingRows,
        used: np.ndarray,
        rows: HeldOut,
    ) -> Candidate | None:
        tree, leaves, classes = self.tree, len(self.tree.leaves), training.classes[used]
        words = next((each for each in reversed(self.words) if each.view in level), None)
        others: list[Scorer] = [each for each in (self.external, words) if each]
        width, empty = leaves * (3 if words else 2) - 1, self.empty if PRESENCE in level else ()
        if empty:
            others.append(PresenceScorer(width + np.arange(2), PRESENCE))
        if not (fit or others):
            return None
        scores, distances = np.zeros((len(rows), width + 2 * bool(empty)), np.float32), {}
        places, folding = used.searchsorted(rows.rows), (rows.origin == RowKind.SCENE).astype(int)
        told = testable(classes, training.folds[0, used])[places] if len(rows) else np.zeros(0, bool)
        if fit:  # An SVM that has seen no other example of an item's leaf says nothing of it.
            scores[:, : 2 * leaves - 1] = fit.out_of_fold[folding, places] * told[:, None]
            distances = {name: own[folding, places] for name, own in fit.distances.items()}
        colour = self._blind_to_grey(fit, training, used)
        read = [name for scorer in others for name in scorer.views] + ([colour] if colour else [])
        read += [name for name in self.featureless if name in level]
        features = {name: training.features[name][rows.rows] for name in read if len(rows)}
        for scorer in others if len(rows) else ():
            scores[:, scorer.columns], own = scorer.score(features)
            distances |= own
        present = training.targets[used, len(tree.nodes) :] > 0
        counts = training.weights[used] @ present if fit or self.external else np.zeros(leaves)
        shifts = {
            view.name: typical_square(self.compression[view.name] * view.scale)
            for view in (fit.scorer.views if fit and self.compression else ())
        }
        seen = {name: own[told] for name, own in distances.items() if told.any()}
        few = tuple(np.flatnonzero(counts < FEW_EXAMPLES).tolist()) if words else ()
        novelty = replace(fit_novelty(self.pricing.comparable, seen, shifts), described=few, colour=colour)
        novelty = for_networks(novelty, fit.scorer, self.featureless) if fit else novelty
        svms = [SvmScorer(np.arange(2 * leaves - 1), fit.scorer)] if fit else []
        rows = replace(rows, scores=(scores,), novelty=novelty.score(distances, len(rows))[:, None])
        stage = Stage(
            price=0.0,
            scorers=(*svms, *others),
            calibration=fit_calibration(
                tree, rows, counts, words=bool(words), several=self.several, empty=empty
            ),
            novelty=novelty,
            weights=fit.weights if fit else {},
            solver=fit.solver if fit else "given" if self.external else "words",
        )
        loss = held_out_loss(tree, stage.calibration, rows[told & rows.measured])
        if len(rows):
            rows = replace(rows, novelty=stage.novelty_of(features, scores, distances)[:, None])
        return Candidate(stage, level, rows, loss)


def choose_stages(
    candidates: Sequence[Candidate], pricing: Pricing, views: Sequence[View]
) -> tuple[tuple[Stage, ...], HeldOut]:
    """Keep each candidate that uses a new view and does better for it, and join their held-out rows.

    A built-in network needs no such proof: at another place it is what cheaper views fall back on.
    """
    trusted = {view.name for view in views if prior_say(view) or view.name == PRESENCE}
    candidates = list(candidates)
    fitted_both_ways = len(candidates) > 1 and candidates[-2].views == pricing.levels[-1]
    if fitted_both_ways:
        direct, full = candidates.pop(), candidates.pop()
        candidates.append(full if _gain(direct, full) > _WORTH_THE_DETOUR else direct)
    kept: list[Candidate] = []
    paid: set[str] = set()
    for each in candidates:
        needed = each.stage.calibration.has_words and bool(each.stage.novelty.described)
        new = set(each.stage.views) - paid
        if not kept or needed or new & trusted or (new and _gain(kept[-1], each) > _LEAST_GAIN):
            paid.update(each.stage.views)
            kept.append(replace(each, stage=replace(each.stage, price=pricing.of(sorted(paid)))))
    scores = tuple(each.rows.scores[0] for each in kept)
    novelty = np.hstack([each.rows.novelty for each in kept])
    return tuple(each.stage for each in kept), replace(kept[-1].rows, scores=scores, novelty=novelty)


def _gain(before: Candidate, after: Candidate) -> float:
    """The share by which the held-out loss falls from `before` to `after`.

    Without held-out labels it is 1 if `after` has more views, among them a new one, and otherwise 0.
    """
    if before.loss is None or after.loss is None:
        return float(not set(after.views) <= set(before.views) and len(after.views) > len(before.views))
    return 1 - after.loss / before.loss
