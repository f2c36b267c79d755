"""Score pictures by the leaves' words, and adapt the words to unlabelled pictures.

No label is used here, so the scores of labelled items are held out as they stand.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foresift.model.calibration import softmax
from foresift.model.scorers import WordScorer
from foresift.project.meaning import leaf_descriptions
from foresift.project.schema import Project
from foresift.svm.scorer import snap
from foresift.tree import Concept, Taxonomy
from foresift.views.view import View
from foresift.views.words import LOGIT_SCALE, VIEW, embed_concepts

# The weights in `adapt` were chosen on the training photos of the sports and of a camera trap, both whole and cut
# down so that one concept is 80% of them and most are absent. Seeding the SVM's graph with the words did no better.
_WORD_WEIGHT = 0.8
"""The weight of the plain words' logits."""
_PULL = 25.0
"""The weight of a picture's likeness to the mean of a concept's pictures."""
_SHRINKAGE = 5.0
"""That mean counts half when it rests on this many pictures, so an absent concept attracts nothing."""
_LEVELLING = 0.3
"""The part of a text's mean logit on other concepts' pictures that is taken off, as some texts fit everything."""
_SHARE_WEIGHT = 0.75
"""The weight of the log of a concept's estimated count."""
_ROUNDS = 4

_LEAST_COSINE = 0.08
"""A picture that fits no concept's words this well is of none. On both sets, under 0.5% of real ones lie below."""
_USUAL_MARGIN = 0.06
"""Where words fit less well, the limit is this far below the fit that a tenth of the user's pictures reach."""
_TELLING, _FEWEST_TO_TELL = 0.7, 10
"""Words tell if the true leaf beats this share of the others, where chance gives a half, on so many items."""


def knows_words(views: Sequence[View]) -> bool:
    return any(view.name == VIEW for view in views)


def fit_words(
    leaves: Sequence[Concept],
    taxonomy: Taxonomy,
    project: Project,
    labelled: np.ndarray,
    unlabelled: np.ndarray,
) -> WordScorer:
    """`labelled` and `unlabelled` hold the embeddings (items, width) of the user's pictures, and may be empty."""
    texts = embed_concepts(leaves, leaf_descriptions(project, taxonomy), project.context).astype(np.float64)
    weights, offsets, least = LOGIT_SCALE * texts, np.zeros(len(leaves)), _LEAST_COSINE
    if len(unlabelled):
        weights, offsets = adapt(weights, unlabelled.astype(np.float64))
        least = min(least, np.quantile((unlabelled @ texts.T).max(axis=1), 0.9) - _USUAL_MARGIN)
    if len(labelled):  # These are all of some concept, however poorly its words fit.
        fits = (labelled @ texts.T).max(axis=1)
        least = min(
            least, np.quantile(fits, 0.9) - _USUAL_MARGIN, np.quantile(fits, 0.05) - _USUAL_MARGIN / 3
        )
    columns = 2 * len(leaves) - 1 + np.arange(len(leaves))
    return WordScorer(columns, VIEW, snap(texts), snap(weights), offsets, float(least))


def adapt(words: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Refine the linear logits `words` (leaves, width) on unlabelled rows, and give new weights and offsets.

    This is expectation-maximisation for a mixture of round Gaussians, with the words as a further, fixed piece of
    evidence. Means are taken from the centre of the concepts, not of the pictures, which one concept may dominate.
    """
    logits = plain = rows @ words.T
    for _ in range(_ROUNDS):
        chances = softmax(logits)
        counts = chances.sum(axis=0)
        balanced = (chances / (counts + _SHRINKAGE)).sum(axis=1)
        centre, others = balanced @ rows / balanced.sum(), balanced[:, None] * (1 - chances) + 1e-12
        means = chances.T @ (rows - centre) / (counts + _SHRINKAGE)[:, None]
        weights = _WORD_WEIGHT * words + _PULL * means
        halfway = means @ centre + np.square(means).sum(axis=1) / 2
        offsets = _SHARE_WEIGHT * np.log1p(counts) - _PULL * halfway
        offsets -= _WORD_WEIGHT * _LEVELLING * (others * plain).sum(axis=0) / others.sum(axis=0)
        logits = rows @ weights.T + offsets
    return weights, offsets


def are_telling(scores: np.ndarray, truth: np.ndarray) -> bool:
    """Whether the word scores of labelled items (items, leaves) put the true leaves well above the middle.

    Names such as `c07` do not. Too few items cannot show it, and count as a yes.
    """
    rows, leaves = np.nonzero(truth)
    centred = scores - scores.mean(axis=0)
    beaten = (centred[rows] < centred[rows, leaves][:, None]).sum(axis=1) / (scores.shape[1] - 1)
    by_leaf = [beaten[leaves == leaf].mean() for leaf in np.unique(leaves)]
    return len(rows) < _FEWEST_TO_TELL or len(by_leaf) < 2 or bool(np.mean(by_leaf) > _TELLING)
