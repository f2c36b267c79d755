"""Choose the labelled items that can test a model fairly, and classify them for an `Evaluation`."""

from __future__ import annotations

import logging
import os
import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from foresift.errors import ForesiftError
from foresift.evaluation.classifying import classify_dataset
from foresift.evaluation.evaluation import Evaluation
from foresift.evaluation.spool import Spool
from foresift.model.model import CoreModel
from foresift.sources.kinds import SOUND
from foresift.sources.labelled import Data
from foresift.sources.layout import BACKGROUND
from foresift.training.data.dataset import Dataset, read_test_set
from foresift.training.data.fingerprints import are_learned, are_recoded, fingerprints_of
from foresift.training.data.sequences import find_sequences
from foresift.training.data.spans import cut_spans
from foresift.tree import NONE, Taxonomy
from foresift.views.words import is_catch_all

log = logging.getLogger(__name__)

_NAMED_ERRORS = 20


def evaluate(model: CoreModel, data: Data, thorough: bool, workers: int | None, **layout: Any) -> Evaluation:
    """Do `Model.evaluate`. `layout` holds project keys that say how this data is laid out."""
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else "the data"
    whole = read_test_set([data], model.project.changed(**layout), model.reading, model.taxonomy)
    whole = cut_spans(whole, background=any(leaf[-1:] == BACKGROUND for leaf in model.leaves))
    leaves = {*model.taxonomy.leaves, *whole.taxonomy.leaves}
    judged = whole[[row for row, concepts in enumerate(whole.truth) if leaves.issuperset(concepts)]]
    if not judged:
        raise ForesiftError(f"No item in {name} is labelled with a leaf, so there is nothing to count.")
    judged, unnamed = _in_open_world(model, judged)
    fair = judged[[row for row, example in enumerate(judged.examples) if not example.picked]]
    if not fair:
        raise ForesiftError(
            f"The items of {name} were picked for labelling, so they do not stand for the rest. Only random checks "
            "count: label the rows whose `how` is `random`, or do random checks in `foresift label`."
        )
    if model.trained.fingerprints is None and model.trained.counts.any():
        log.warning(
            "This model does not record its examples, so none can be left out. Train it again to mend that."
        )
    # The very same files are known without their pictures, and so need not be classified.
    new = fair[_unseen(model, fair, name)]
    with tempfile.TemporaryFile() as file:
        thumbnails = Spool(file)
        read, verdicts, unread, failures = classify_dataset(model, new, thumbnails, thorough, workers)
        if not verdicts:
            raise ForesiftError(f"No item in {name} could be read. {failures[0].id}: {failures[0].error}")
        for verdict in failures[:_NAMED_ERRORS]:
            log.warning("%s: %s", verdict.id, verdict.error)
        rows, counted = np.arange(len(read)), read
        if (thumbnails or model.kind is SOUND) and len(rows := _unseen(model, read, name, thumbnails)) < len(
            read
        ):
            thumbnails.keep(rows if thumbnails else rows[:0])
            counted = _closed_up(read, rows)
        sequences = find_sequences(counted, thumbnails, with_motion=model.trained.pooling is not None)
    return Evaluation(
        model,
        counted,
        [verdicts[row] for row in rows],
        sequences,
        failures,
        partial=len(whole) - len(judged),
        unread=unread.truth,
        trained_on=len(fair) - len(new) + len(read) - len(rows),
        not_random=len(judged) - len(fair),
        unnamed=unnamed,
    )


def _in_open_world(model: CoreModel, data: Dataset) -> tuple[Dataset, Counter[str]]:
    """Where a model can say that an item is none of its concepts, that is the truth for those that it lacks.

    Give the data with that truth, and how often each such concept occurs. One below a known parent stays a miss.
    """
    rest = next(
        (leaf for leaf in model.leaves if leaf == NONE or (len(leaf) == 1 and is_catch_all(leaf))), None
    )
    if rest is None:
        return data, Counter()
    foreign = {leaf for leaf in data.taxonomy.leaves if leaf[:1] not in model.taxonomy.children}
    unnamed = Counter(data.taxonomy.name(leaf) for own in data.truth for leaf in own if leaf in foreign)
    truth = [tuple(leaf for leaf in own if leaf not in foreign) or (rest,) for own in data.truth]
    known = Taxonomy(tuple(each for each in data.taxonomy.concepts if each[:1] in model.taxonomy.children))
    return replace(data, truth=truth, taxonomy=known), unnamed


def _closed_up(data: Dataset, rows: np.ndarray) -> Dataset:
    """`data[rows]` for ascending rows, made by overwriting the features of `data`: a copy would double the memory."""
    for values in data.features.values():
        for place, row in enumerate(rows):
            values[place] = values[row]
    features = {name: values[: len(rows)] for name, values in data.features.items()}
    return replace(replace(data, features={})[rows], features=features)


def _unseen(model: CoreModel, data: Dataset, name: str, thumbnails: Sequence[np.ndarray] = ()) -> np.ndarray:
    """The places of the items that the model has not learned. `ForesiftError` if there are none."""
    if (examples := model.trained.fingerprints) is None:
        return np.arange(len(data))
    learned = are_learned(fingerprints_of(data, model.trained.columns, thumbnails), examples)
    heard = {
        view: own for view, own in model.trained.sample.items() if view in data.features and len(own) > 1
    }
    if model.kind is SOUND and heard:
        learned |= are_recoded(data.features, heard)
    if learned.all():
        raise ForesiftError(
            f"The model was trained on all of {name}: on the same items, on copies, or on other photos of the same "
            "bursts. That would flatter it. Give labelled data from other visits, days or sites."
        )
    return np.flatnonzero(~learned)
