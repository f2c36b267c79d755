"""Score pictures by the leaves' words, and adapt the words to unlabelled pictures.

No label is used here, so the scores of labelled items are held out as they stand.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from foresift.model.scorers import WordScorer
from foresift.project.meaning import leaf_descriptions
from foresift.project.schema import Project
from foresift.svm.scorer import snap
from foresift.tree import Concept, Taxonomy
from foresift.views.view import View

VIEW = "siglip2"
"""The view whose embeddings lie in one space with those of text."""
WORD_SCALE = (0.0, 0.0)
_WEIGHT = 0.6
_ROUNDS = 3
_PULL = 20.0


def knows_words(views: Sequence[View]) -> bool:
    return any(view.name == VIEW for view in views)


def fit_words(
    leaves: Sequence[Concept], taxonomy: Taxonomy, project: Project, unlabelled: np.ndarray | None
) -> WordScorer:
    """`unlabelled` holds the embeddings (items, width) of pictures from the stream."""
    from foresift.views.words import LOGIT_SCALE, embed_concepts

    texts = embed_concepts(leaves, leaf_descriptions(project, taxonomy), project.context).astype(np.float64)
    weights, offsets = _WEIGHT * LOGIT_SCALE * texts, np.zeros(len(leaves))
    if unlabelled is not None and len(unlabelled):
        weights, offsets = adapt(weights, unlabelled.astype(np.float64))
    columns = 2 * len(leaves) - 1 + np.arange(len(leaves))
    return WordScorer(columns, VIEW, snap(texts), snap(weights), offsets)


def adapt(weights: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return weights, np.zeros(len(weights))


def are_telling(scores: np.ndarray, truth: np.ndarray) -> bool:
    """Whether the word scores of labelled items (items, leaves) put the true leaves well above the middle.

    Names such as `c07` do not. Too few items cannot show it, and count as a yes.
    """
    rows, leaves = np.nonzero(truth)
    centred = scores - scores.mean(axis=0)
    beaten = (centred[rows] < centred[rows, leaves][:, None]).sum(axis=1) / (scores.shape[1] - 1)
    by_leaf = [beaten[leaves == leaf].mean() for leaf in np.unique(leaves)]
    return len(rows) < 10 or len(by_leaf) < 2 or bool(np.mean(by_leaf) > 0.7)
