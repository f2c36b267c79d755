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
_CENTRING = 0.12
"""The part of a text's mean logit on other components' pictures that is taken off, as some texts fit everything."""
_SHARE_WEIGHT, _REST_WEIGHT = 0.3, 0.5
"""The weights of the logs of a component's count, and of the share that is of no leaf."""
_PRIOR_SHARE = 0.3
"""The leaves count as if this share of the pictures more were theirs, so that one which turns up later is given."""
_OF_THINGS, _OF_PLACES, _OF_ABSENT = 1.2, -1.0, -2.0
"""Offsets for the background. A thing that is in the folder is a real rival, a place is behind every subject."""
_SHARPNESS = 2.0
"""The factor on the logits when pictures are shared out, so that a mean rests on its surer pictures."""
_ALIKE, _ALL_BUT_THE_SAME = 0.6, 0.8
"""The `likeness` of two leaves' texts at which their levelling starts, and at which it is full."""
_USUAL_LEAD, _BY_LEAD, _BEST_PICTURES = 4.0, 0.8, 3
"""The logits by which a leaf's best pictures usually beat the background, and the part of any excess taken off."""
_LEAST_LEAD, _MOST_STRICTER = 1.5, 2.5
"""A leaf whose best pictures lead by less may well be absent. No leaf loses more than the second."""
_CLEAR_WIN, _BY_DOUBT = 1.8, 3.0
"""The plain logits by which a present leaf's best pictures beat every unrelated entry, and the factor on a shortfall.
Chosen on a camera trap's early months and a second site, with absent names added to lists of present ones."""
_MOST_COVERAGE = 0.6
"""From this `Entries.coverage` on no name is held back: in a longer list, its pictures would only go to another."""
_MOST_KINDS = 12
"""A leaf with more entries is broad."""
_ROUNDS, _LEVELLING_ROUNDS = 2, 15


def adapt(entries: Entries, rows: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the embeddings (items, width) of pictures, give the entries' weights (entries, width) and offsets.

    `seen` (leaves,) marks the leaves that labels have shown to be there.
    """
    words = LOGIT_SCALE * entries.texts
    fits = rows @ words.T - entries.handicaps
    present, parts, firsts = _components(entries, fits)
    plain = np.column_stack([log_total(fits[:, present[parts == part]]) for part in range(len(firsts))])
    named, background = firsts < entries.leaves, entries.background[firsts]
    named &= ~background
    rest = entries.owners[firsts] == (entries.leaves if entries.rest is None else entries.rest)

    levels, siblings = np.zeros(len(firsts)), np.eye(named.sum())
    if named.any():
        levels[named], siblings = _level(softmax(plain), named, entries.texts[firsts[named]])
    if rest.any():
        levels[named] += softmax(plain)[:, rest].sum(axis=1).mean() ** 2 * _by_lead(plain, named, background)
    levels[named] -= (~seen * _doubts(entries, fits + entries.handicaps))[firsts[named]]
    fixed = _WORD_WEIGHT * levels + ~named * np.where(entries.places[firsts], _OF_PLACES * rest, _OF_THINGS)

    logits = plain + levels
    for _ in range(_ROUNDS):
        chances = softmax(_SHARPNESS * logits)
        counts = chances.sum(axis=0)
        # Means are taken from the centre of the components, not of the pictures, which one concept may dominate.
        balanced = chances @ (1 / (counts + _SHRINKAGE))
        balanced /= balanced.sum()
        centre, others = balanced @ rows, balanced[:, None] * (1 - chances) + 1e-12
        means = chances.T @ (rows - centre) / (counts + _SHRINKAGE)[:, None]
        halfway = means @ centre + np.square(means).sum(axis=1) / 2
        unnamed = (counts[rest].sum() + _SHRINKAGE) / (len(rows) + _SHRINKAGE)
        counts[named] = siblings @ counts[named] + _PRIOR_SHARE * len(rows) / max(named.sum(), 1)
        offsets = fixed + _SHARE_WEIGHT * np.log1p(counts) + _REST_WEIGHT * np.log(unnamed) * rest
        offsets -= _PULL * halfway + _CENTRING * (others * plain).sum(axis=0) / others.sum(axis=0)
        logits = _WORD_WEIGHT * plain + _PULL * rows @ means.T + offsets

    weights, shifts = _WORD_WEIGHT * words, _OF_ABSENT - _CENTRING * balanced @ fits
    weights[present] += _PULL * means[parts]
    shifts[present] = offsets[parts]
    return weights, shifts - _WORD_WEIGHT * entries.handicaps


def _components(entries: Entries, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Give the numbers of the entries that take part, each one's component, and each component's first entry.

    The entries of the background and of a broad leaf, such as `person`, show things that look unlike. Each that
    fits some picture best by `fits` (items, entries) is a component, and the others are absent.
    """
    numbers, broad = np.arange(len(entries.owners)), np.bincount(entries.owners) > _MOST_KINDS
    apart = entries.background | (broad[entries.owners] & (numbers >= entries.leaves))
    present = np.flatnonzero(~apart | np.isin(numbers, fits.argmax(axis=1)))
    firsts, parts = np.unique(np.where(apart, numbers, entries.owners)[present], return_inverse=True)
    return present, parts, firsts


def _by_lead(logits: np.ndarray, named: np.ndarray, background: np.ndarray) -> np.ndarray:
    """Offsets for the `named` columns of `logits` (items, components), where most pictures are of no leaf.

    A name that its best pictures fit far better than the background also draws their look-alikes, and one that they
    barely fit, such as a small animal's, loses the others. A name that clearly wins nowhere is held back.
    """
    leads = np.sort(logits[:, named] - log_total(logits[:, background]), axis=0)[-_BEST_PICTURES:].mean(
        axis=0
    )
    return np.maximum(np.minimum(_BY_LEAD * (_USUAL_LEAD - leads), leads - _LEAST_LEAD), -_MOST_STRICTER)


def _doubts(entries: Entries, logits: np.ndarray) -> np.ndarray:
    """How far to hold back each leaf (leaves,) that may be absent, by the pictures' plain `logits` (items, entries).

    Such a name only ever ties with the names of its look-alikes, and adapting would then hand it all of them. A name
    that the vocabulary lacks is spared, since its best rival may be the same thing.
    """
    doubts, say = np.zeros(entries.leaves), max(0, 1 - entries.coverage / _MOST_COVERAGE)
    for leaf in range(entries.leaves if say else 0):
        own, rivals = entries.owners == leaf, entries.background[entries.leaves :] & ~entries.related[leaf]
        if own.sum() > 1 and rivals.any():
            leads = logits[:, own].max(axis=1) - logits[:, entries.leaves :][:, rivals].max(axis=1)
            doubts[leaf] = _BY_DOUBT * (_CLEAR_WIN - np.sort(leads)[-_BEST_PICTURES:].mean())
    return say * doubts.clip(0, _MOST_STRICTER)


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
