"""Score pictures by the leaves' words and the background vocabulary.

Labels only loosen the limits here, so the scores of labelled items are held out as they stand.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from foresift.model.scorers import TAG_TEMPERATURE, Tags, WordScorer
from foresift.svm.scorer import snap
from foresift.training.fitting.adaptation import adapt
from foresift.training.fitting.kinship import Entries, likeness
from foresift.views.view import View
from foresift.views.words import LOGIT_SCALE, VIEWS

_LEAST_COSINE = 0.08
"""A picture that fits no concept's words this well is of none. On both sets, under 0.5% of real ones lie below."""
_USUAL_MARGIN = 0.06
"""Where words fit less well, the limit is this far below the fit that a tenth of the user's pictures reach."""
_LABELLED_LEADS = {0.1: 2.0, 0.5: 4.0}
"""However poorly their words fit, all but these shares of the labelled pictures beat `NONE` by these log odds."""
_TELLING, _FEWEST_TO_TELL = 0.7, 10
"""Words tell if the true leaf beats this share of the others, where chance gives a half, on so many items."""

# Chosen by benchmarks/open_world.py, on the mean of landscapes, everyday scenes, sports and two camera traps.
_TAG_LEAD = 3.75
"""The logits by which a tag must beat the vocabulary's soft mean."""
_BY_LIKENESS, _MOST_LIKENESS = 9.0, 0.55
"""A rival's logit counts this much more for each unit of its `likeness` to the tag, up to a limit."""
_OF_A_TAGS_KINDS = 4.0
"""A further handicap for a tag's kinds, since no sibling's kinds offset them."""


def knows_words(views: Sequence[View]) -> bool:
    return any(view.name in VIEWS for view in views)


def fit_words(
    entries: Entries,
    view: str,
    labelled: np.ndarray,
    unlabelled: np.ndarray,
    *,
    seen: np.ndarray,
    none: int | None,
    tags: bool,
) -> WordScorer:
    """`labelled` and `unlabelled` hold the `view` (items, width) of the user's pictures, and may be empty.

    `seen` (leaves,) marks the leaves that have examples, and `none` is the number of the leaf `NONE`, if there is one.
    With `tags`, each leaf gets log odds of its own.
    """
    leaves, rest = entries.leaves, entries.rest
    weights, offsets = LOGIT_SCALE * entries.texts, -entries.handicaps
    if tags:
        offsets = offsets - _OF_A_TAGS_KINDS * (np.arange(len(offsets)) >= leaves)
    elif len(unlabelled):
        weights, offsets = adapt(entries, unlabelled.astype(np.float64), seen)
    order = np.argsort(entries.owners, kind="stable")
    order = order if tags else order[entries.owners[order] < leaves]
    texts = entries.texts[:leaves]
    words = WordScorer(
        columns=2 * leaves - 1 + np.arange(leaves),
        view=view,
        texts=snap(texts),
        weights=snap(weights[order]),
        offsets=offsets[order],
        least_cosine=_least_cosine(labelled, unlabelled, texts) if rest is None else -1.0,
        starts=entries.owners[order].searchsorted(np.unique(entries.owners[order])),
        tags=_tags(entries, order) if tags else None,
    )
    if none is None or tags or not len(labelled):
        return words
    logits = words.score({view: labelled})[0]
    lead = np.logaddexp.reduce(np.delete(logits, none, axis=1), axis=1) - logits[:, none]
    lacking = max(0, *(least - np.quantile(lead, share) for share, least in _LABELLED_LEADS.items()))
    return replace(words, offsets=words.offsets - lacking * (entries.owners[order] == none))


def _least_cosine(labelled: np.ndarray, unlabelled: np.ndarray, texts: np.ndarray) -> float:
    """Where no leaf takes the vocabulary, the fit to its best text below which a picture is unfamiliar."""
    least = [_LEAST_COSINE]
    if len(unlabelled):
        least.append(np.quantile((unlabelled @ texts.T).max(axis=1), 0.9) - _USUAL_MARGIN)
    if len(labelled):  # These are all of some concept, however poorly its words fit.
        fits = (labelled @ texts.T).max(axis=1)
        least += [np.quantile(fits, 0.9) - _USUAL_MARGIN, np.quantile(fits, 0.05) - _USUAL_MARGIN / 3]
    return float(min(least))


def _tags(entries: Entries, order: np.ndarray) -> Tags:
    """Each leaf's rivals are the vocabulary, less its kin. `order` lists the entries as the scorer holds them."""
    texts, known = np.split(entries.texts, [entries.leaves])
    leads = _TAG_LEAD + _BY_LIKENESS * np.clip(likeness(texts, known), 0, _MOST_LIKENESS)
    rivalry = ~entries.related * np.exp(leads / TAG_TEMPERATURE) / len(known)
    return Tags(np.argsort(order)[entries.leaves :], rivalry.astype(np.float32), entries.rest)


def are_telling(scores: np.ndarray, truth: np.ndarray) -> bool:
    """Whether the word scores of labelled items (items, leaves) put the true leaves well above the middle.

    Names such as `c07` do not. Too few items cannot show it, and count as a yes.
    """
    rows, leaves = np.nonzero(truth)
    centred = scores - scores.mean(axis=0)
    beaten = (centred[rows] < centred[rows, leaves][:, None]).sum(axis=1) / (scores.shape[1] - 1)
    by_leaf = [beaten[leaves == leaf].mean() for leaf in np.unique(leaves)]
    return len(rows) < _FEWEST_TO_TELL or len(by_leaf) < 2 or bool(np.mean(by_leaf) > _TELLING)
