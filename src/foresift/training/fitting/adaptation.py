"""Refine the words' logits on unlabelled pictures.

This is expectation-maximisation for a mixture of round Gaussians, with the words as a further, fixed piece of
evidence. Each leaf is one component, and so is each background entry: blanks and things that the user did not name
gather round means of their own, and are not pulled into a leaf.
"""

from __future__ import annotations

import numpy as np

from foresift.model.calibration import log_total, softmax
from foresift.training.fitting.kinship import Entries, likeness
from foresift.views.words import LOGIT_SCALE

# Chosen by benchmarks/open_world.py, on sets that are whole and sets in which one concept is most and many are absent.
_WORD_WEIGHT = 0.8
"""The weight of the plain words' logits."""
_PULL = 45.0
"""The weight of a picture's likeness to the mean of a component's pictures."""
_SHRINKAGE = 6.0
"""That mean counts half when it rests on this many pictures, so an absent concept attracts nothing."""
_CENTRING = 0.15
"""The part of a text's mean logit on other components' pictures that is taken off, as some texts fit everything."""
_SHARE_WEIGHT, _REST_WEIGHT = 0.3, 0.5
"""The weights of the logs of a component's count, and of the share that is of no leaf."""
_PRIOR_SHARE = 0.3
"""The leaves count as if this share of the pictures more were theirs, so that one which turns up later is given."""
_OF_THINGS, _OF_PLACES, _OF_ABSENT = 1.2, -1.5, -2.0
"""Offsets for the background. A thing that is in the folder is a real rival, a place is behind every subject."""
_SHARPNESS = 2.0
"""The factor on the logits when pictures are shared out, so that a mean rests on its surer pictures."""
_ALIKE, _ALL_BUT_THE_SAME = 0.6, 0.8
"""The `likeness` of two leaves' texts at which their levelling starts, and at which it is full."""
_USUAL_LEAD, _BY_LEAD, _BEST_PICTURES = 4.0, 0.8, 3
"""The logits by which a leaf's best pictures usually beat the background, and the part of any excess taken off."""
_LEAST_LEAD, _MOST_STRICTER = 1.5, 2.5
"""A leaf whose best pictures lead by less may well be absent. No leaf loses more than the second."""
_ROUNDS, _LEVELLING_ROUNDS = 2, 15


def adapt(entries: Entries, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the embeddings (items, width) of pictures, give the entries' weights (entries, width) and offsets."""
    words, numbers = LOGIT_SCALE * entries.texts, np.arange(len(entries.owners))
    fits = rows @ words.T - entries.handicaps
    # Background entries that fit no picture best are absent. Each other component is known by its first entry.
    present = ~entries.background | np.isin(numbers, fits.argmax(axis=1))
    firsts, parts = np.unique(
        np.where(entries.background, numbers, entries.owners)[present], return_inverse=True
    )
    order = np.argsort(parts, kind="stable")
    plain = np.logaddexp.reduceat(
        fits[:, present][:, order], parts[order].searchsorted(np.unique(parts)), axis=1
    )
    unnamed = entries.leaves if entries.rest is None else entries.rest
    named, rest = ~entries.background[firsts], entries.owners[firsts] == unnamed

    levels, siblings = np.zeros(len(firsts)), np.eye(named.sum())
    if named.any():
        levels[named], siblings = _level(softmax(plain), named, entries.texts[firsts[named]])
    if rest.any():
        levels[named] += _by_lead(plain, named, rest)
    fixed = _WORD_WEIGHT * levels + ~named * np.where(entries.places[firsts], _OF_PLACES * rest, _OF_THINGS)
    logits = plain + levels
    for _ in range(_ROUNDS):
        chances = softmax(_SHARPNESS * logits)
        counts = chances.sum(axis=0)
        # Means are taken from the centre of the components, not of the pictures, which one concept may dominate.
        balanced = chances @ (1 / (counts + _SHRINKAGE))
        centre, others = balanced @ rows / balanced.sum(), balanced[:, None] * (1 - chances) + 1e-12
        means = chances.T @ (rows - centre) / (counts + _SHRINKAGE)[:, None]
        offsets = fixed + _REST_WEIGHT * rest * np.log(
            (counts[rest].sum() + _SHRINKAGE) / (len(rows) + _SHRINKAGE)
        )
        counts[named] = siblings @ counts[named] + _PRIOR_SHARE * len(rows) / max(named.sum(), 1)
        offsets += _SHARE_WEIGHT * np.log1p(counts) - _PULL * (
            means @ centre + np.square(means).sum(axis=1) / 2
        )
        offsets -= _WORD_WEIGHT * _CENTRING * (others * plain).sum(axis=0) / others.sum(axis=0)
        logits = _WORD_WEIGHT * plain + _PULL * rows @ means.T + offsets

    weights, shifts = (
        _WORD_WEIGHT * words,
        _OF_ABSENT - _WORD_WEIGHT * _CENTRING * balanced @ fits / balanced.sum(),
    )
    weights[present] += _PULL * means[parts]
    shifts[present] = offsets[parts]
    return weights, shifts - _WORD_WEIGHT * entries.handicaps


def _by_lead(logits: np.ndarray, named: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Offsets for the `named` columns of `logits` (items, components), in a folder that is mostly of the `rest`.

    A name that its best pictures fit far better than the background also draws their look-alikes, and one that they
    barely fit, such as a small animal's, loses the others. A name that clearly wins nowhere is held back.
    """
    leads = np.sort(logits[:, named] - log_total(logits[:, ~named]), axis=0)[-_BEST_PICTURES:].mean(axis=0)
    offsets = np.maximum(np.minimum(_BY_LEAD * (_USUAL_LEAD - leads), leads - _LEAST_LEAD), -_MOST_STRICTER)
    return softmax(logits)[:, rest].sum(axis=1).mean() ** 2 * offsets


def _level(chances: np.ndarray, named: np.ndarray, texts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keep a popular text from swallowing the leaves whose texts are alike, by making those equally common.

    `named` marks the columns of `chances` (items, components) that are leaves, with these `texts`. Give the leaves'
    offsets, and the matrix (leaves, leaves) that averages their counts. Both do less the more uneven the unlike
    leaves are: where one concept fills a folder, its sibling is probably absent, and not swallowed.
    """
    alike = np.clip((likeness(texts, texts) - _ALIKE) / (_ALL_BUT_THE_SAME - _ALIKE), 0, 1)
    alike /= alike.sum(axis=1, keepdims=True)
    own, rest = chances[:, named], chances[:, ~named].sum(axis=1)
    shares = alike @ own.sum(axis=0) + 1e-9
    shares /= shares.sum()
    evenness, offsets = (np.exp(-shares @ np.log(shares)) / len(shares)) ** 2, np.zeros(len(shares))
    for _ in range(_LEVELLING_ROUNDS):
        factors = np.exp(offsets)
        counts = factors * (1 / (own @ factors + rest) @ own) + 0.5
        offsets += np.log(alike @ counts / counts)
    return evenness * offsets, evenness * alike + (1 - evenness) * np.eye(len(alike))
