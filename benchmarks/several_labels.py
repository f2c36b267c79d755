"""Several labels on an item: beside one logistic regression a label on SigLIP 2, and on data with one label each.

python benchmarks/several_labels.py SCENES SPORTS

SCENES holds train.csv and test.csv. SPORTS holds train/ and test/.
"""

from __future__ import annotations

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from harness import print_table
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV

import foresift
from foresift.training.data.dataset import read_dataset
from foresift.training.data.labels import mark_leaves
from foresift.views.words import VIEW


def regressions(model: foresift.Model, train: Path, test: Path) -> float:
    views = [view for view in model.trained.views if view.name == VIEW]
    sets = [
        replace(read_dataset([data], model.project), reading=model.reading).with_views(views)
        for data in (train, test)
    ]
    centred = [each.features[VIEW] - sets[0].features[VIEW].mean(axis=0) for each in sets]
    rows = [each / np.linalg.norm(each, axis=1, keepdims=True) for each in centred]
    truth = [mark_leaves(each.truth, model.leaves) for each in sets]
    search = GridSearchCV(
        LogisticRegression(max_iter=1000), {"C": [3, 10, 30, 100, 300]}, scoring="neg_log_loss"
    )
    labels = np.column_stack([search.fit(rows[0], present).predict(rows[1]) for present in truth[0].T])
    return float(model.costs.charge(labels, truth[1]).mean())


def main(scenes: Path, sports: Path) -> None:
    model, test = foresift.train(scenes / "train.csv"), scenes / "test.csv"
    one, several = (
        foresift.train(sports / "train", several_labels=mode).evaluate(sports / "test")
        for mode in (False, True)
    )
    pairs = {
        ("Scenes", "A regression for each label"): (
            model.evaluate(test).cost,
            regressions(model, scenes / "train.csv", test),
        ),
        ("Sports, `several_labels: true`", "The default"): (several.cost, one.cost),
    }
    rows = [
        (data, f"{own:.3f}", peer, f"{theirs:.3f}", f"{own / theirs:.2f}")
        for (data, peer), (own, theirs) in pairs.items()
    ]
    print_table(("Data", "Cost", "Peer", "Its cost", "Ratio"), rows)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
